/*
 * Sends and receives on a GPU. In each block, thread i looks after transfer i. The block goes round
 * and round: those threads look, without waiting, whether their next slice can move, and then all
 * threads move the slices that can. So no transfer ever holds up another.
 */
#include <stddef.h>

#include "kernels/cuda/move_ll.cuh"

enum phase {
    PHASE_QUEUED,  /* behind an earlier transfer on the same link */
    PHASE_OFFER,   /* a sender, until it learns where the receiver's buffer is */
    PHASE_STAGED,  /* slices go through the link's slots */
    PHASE_DIRECT,  /* slices go straight to `target` */
    PHASE_WRITTEN, /* a receiver, until the sender has finished with its buffer */
    PHASE_DONE
};

/* One transfer's progress in this channel. */
struct flow {
    box inbox;
    box outbox;
    link_geometry geometry;
    cursor *counters;
    char *target;
    uint64_t offset;
    uint32_t slice_bytes;
    uint64_t sequence; /* of slots; of offers in the phases that use no slots */
    uint64_t expected; /* this and `seen` describe the last look that found nothing */
    uint64_t seen;
    enum awaited awaited;
    enum phase phase;
};

/* The block's shared memory. A transfer with nothing to move has empty extents. */
struct board {
    extent sources[BASIC_PROTOCOLS][TRANSFERS_PER_LAUNCH];
    extent destinations[BASIC_PROTOCOLS][TRANSFERS_PER_LAUNCH];
    flow flows[TRANSFERS_PER_LAUNCH];
    bool done[TRANSFERS_PER_LAUNCH]; /* changes only where no thread is reading it */
};

enum look { LOOK_NOTHING, LOOK_READY, LOOK_MISMATCH };

DEVICE look found_nothing(flow &mine, awaited what, uint64_t expected, uint64_t seen)
{
    mine.awaited = what;
    mine.expected = expected;
    mine.seen = seen;
    return LOOK_NOTHING;
}

DEVICE look found_mismatch(flow &mine, awaited what, uint64_t expected, uint64_t seen)
{
    found_nothing(mine, what, expected, seen);
    return LOOK_MISMATCH;
}

DEVICE uint32_t next_length(const transfer &item, const flow &mine)
{
    return (uint32_t)size_min(mine.slice_bytes, item.bytes - mine.offset);
}

DEVICE uint64_t *slot_counter(const transfer &item, const flow &mine)
{
    return item.kind == TRANSFER_SEND ? &mine.counters->sent[item.protocol]
                                      : &mine.counters->received[item.protocol];
}

DEVICE void use_slots(const transfer &item, flow &mine)
{
    mine.sequence = load_relaxed(slot_counter(item, mine));
    mine.phase = PHASE_STAGED;
}

/* An offer needs no fence: the kernels that used the buffer before this one have completed. */
DEVICE void make_offer(const transfer &item, flow &mine)
{
    const uint64_t sequence = load_relaxed(&mine.counters->greetings_sent);
    ll_line *lines = mine.outbox.port->greetings[sequence % 2];
    store_line(&lines[GREET_OUTPUT], (uint64_t)item.partner, slot_flag(sequence));
    store_line(&lines[GREET_SIGNATURE], item.bytes, slot_flag(sequence));
    mine.counters->greetings_sent = mine.sequence = sequence + 1;
    mine.phase = PHASE_WRITTEN;
    if (!item.partner)
        use_slots(item, mine);
}

DEVICE look take_offer(const transfer &item, flow &mine)
{
    const ll_line *lines = mine.inbox.port->greetings[mine.sequence % 2];
    const ll_line target = load_line(&lines[GREET_OUTPUT]);
    const ll_line bytes = load_line(&lines[GREET_SIGNATURE]);
    const uint32_t flag = slot_flag(mine.sequence);
    if (!line_has(target, flag) || !line_has(bytes, flag))
        return found_nothing(mine, AWAIT_GREETING, flag, flag_of(target.words[0]));
    if (line_data(bytes) != item.bytes)
        return found_mismatch(mine, AWAIT_GREETING, item.bytes, line_data(bytes));
    mine.counters->greetings_received = ++mine.sequence;
    mine.target = (char *)line_data(target);
    mine.phase = PHASE_DIRECT;
    if (mine.target) {
        mine.offset *= item.offered;
        mine.slice_bytes *= item.offered;
    } else {
        use_slots(item, mine);
    }
    return LOOK_READY;
}

DEVICE void start_flow(const transfer &item, flow &mine)
{
    if (mine.offset >= item.bytes) {
        mine.phase = PHASE_DONE;
    } else if (item.kind == TRANSFER_LOCAL) {
        mine.target = item.partner;
        mine.phase = PHASE_DIRECT;
    } else if (!item.offered) {
        use_slots(item, mine);
    } else if (item.kind == TRANSFER_RECEIVE) {
        make_offer(item, mine);
    } else {
        mine.sequence = load_relaxed(&mine.counters->greetings_received);
        mine.phase = PHASE_OFFER;
    }
}

DEVICE look look_at_slot(const transfer &item, flow &mine, extent &slot)
{
    const protocol kind = (protocol)item.protocol;
    const bool sends = item.kind == TRANSFER_SEND;
    if (sends) {
        const uint64_t credit = load_acquire(mine.inbox.port->credits[kind]);
        if (!slot_is_free(mine.sequence, credit))
            return found_nothing(mine, AWAIT_CREDIT, mine.sequence + 1 - LINK_DEPTH, credit);
    } else {
        const uint64_t expected = slot_header(mine.sequence, slot.length, item.bytes);
        const uint64_t seen =
            load_acquire(&mine.inbox.port->headers[kind][mine.sequence % LINK_DEPTH]);
        if (flag_of(seen) != flag_of(expected))
            return found_nothing(mine, AWAIT_DATA, flag_of(expected), flag_of(seen));
        if (seen != expected)
            return found_mismatch(mine, AWAIT_DATA, expected, seen);
    }
    slot.address = box_slot(sends ? mine.outbox : mine.inbox, &mine.geometry, kind, mine.sequence);
    slot.is_link = true;
    slot.flag = slot_flag(mine.sequence);
    if (sends && kind == PROTOCOL_LL && slot_needs_scrub(mine.sequence))
        scrub_slot(slot.address, slot.length, mine.geometry.slot_bytes[kind], slot.flag);
    return LOOK_READY;
}

/* Takes this thread's transfer as far as it goes without waiting, and puts up its next slice. */
DEVICE look look_at_flow(const transfer &item, flow &mine, board &shared)
{
    if (mine.phase == PHASE_QUEUED && (item.after == 0 || shared.done[item.after - 1]))
        start_flow(item, mine);
    if (mine.phase == PHASE_OFFER) {
        const look offer = take_offer(item, mine);
        if (offer != LOOK_READY)
            return offer;
    }
    if (mine.phase == PHASE_WRITTEN) {
        const uint64_t seen = load_acquire(mine.inbox.port->farewell);
        if (seen < mine.sequence)
            return found_nothing(mine, AWAIT_FAREWELL, mine.sequence, seen);
        mine.phase = PHASE_DONE;
    }
    if (mine.phase == PHASE_QUEUED || mine.phase == PHASE_DONE)
        return mine.phase == PHASE_DONE && !shared.done[threadIdx.x] ? LOOK_READY : LOOK_NOTHING;

    extent own = {};
    own.length = next_length(item, mine);
    extent other = own;
    own.address = item.buffer + mine.offset;
    if (mine.phase == PHASE_DIRECT) {
        other.address = mine.target + mine.offset;
    } else {
        const look slot = look_at_slot(item, mine, other);
        if (slot != LOOK_READY)
            return slot;
    }
    const bool receives = item.kind == TRANSFER_RECEIVE;
    shared.sources[item.protocol][threadIdx.x] = receives ? other : own;
    shared.destinations[item.protocol][threadIdx.x] = receives ? own : other;
    return LOOK_READY;
}

/* Tells the peer about a slot. Under LL the lines vouch for themselves, so it needs no fence. */
DEVICE void publish_slot(const transfer &item, flow &mine)
{
    const bool sends = item.kind == TRANSFER_SEND;
    uint64_t *word = sends ? &mine.outbox.port->headers[item.protocol][mine.sequence % LINK_DEPTH]
                           : mine.outbox.port->credits[item.protocol];
    const uint64_t value =
        sends ? slot_header(mine.sequence, next_length(item, mine), item.bytes) : mine.sequence + 1;
    if (item.protocol == PROTOCOL_LL)
        store_relaxed(word, value);
    else
        store_release(word, value); /* pairs with look_at_slot */
    *slot_counter(item, mine) = ++mine.sequence;
}

DEVICE void finish_slice(const transfer &item, flow &mine)
{
    if (mine.phase == PHASE_STAGED)
        publish_slot(item, mine);
    mine.offset += (uint64_t)item.channels * mine.slice_bytes;
    if (mine.offset < item.bytes)
        return;
    if (mine.phase == PHASE_DIRECT && item.kind == TRANSFER_SEND)
        store_release(mine.outbox.port->farewell, mine.sequence); /* pairs with PHASE_WRITTEN */
    mine.phase = PHASE_DONE;
}

/* Reads only what never changes, so it runs while the previous kernel finishes. */
DEVICE void open_flow(const endpoint &self, const transfer &item, board &shared)
{
    const struct link ends = *endpoint_link(&self, item.peer, transfer_lane(&item));
    const uint32_t channel = blockIdx.x - item.first_block; /* wraps for the blocks before */
    flow &mine = shared.flows[threadIdx.x];
    mine.offset = item.bytes;
    if (channel < item.channels) {
        mine.inbox = box_at(ends.inbox, &ends.geometry, channel);
        mine.outbox = box_at(ends.outbox, &ends.geometry, channel);
        mine.geometry = ends.geometry;
        mine.counters = endpoint_cursor(&self, item.peer, transfer_lane(&item), channel);
        mine.offset = (uint64_t)channel * item.slice_bytes;
    }
    mine.slice_bytes = item.slice_bytes;
    mine.phase = PHASE_QUEUED;
    shared.done[threadIdx.x] = false;
    for (int kind = 0; kind < BASIC_PROTOCOLS; kind++)
        shared.sources[kind][threadIdx.x] = {};
}

/* The first bytes of a transfer_launch. */
template <int CAPACITY>
struct transfer_list {
    launch_head head;
    uint64_t number;
    transfer transfers[CAPACITY];
};
static_assert(offsetof(transfer_list<1>, transfers) == offsetof(transfer_launch, transfers), "");

/* Moves every slice that is up. An LL slot's header is sent after its lines, but may pass them. */
DEVICE bool move_slices(const launch_head &head, uint64_t number, const transfer *items,
                        const board &shared)
{
    copy_simple<BLOCK_THREADS>({shared.sources[PROTOCOL_SIMPLE],
                                shared.destinations[PROTOCOL_SIMPLE], nullptr, head.count,
                                head.count});
    const operands lines = {shared.sources[PROTOCOL_LL], shared.destinations[PROTOCOL_LL], nullptr,
                            head.count, head.count};
    uint32_t longest = 0;
    for (uint32_t i = threadIdx.x % WARP; i < head.count; i += WARP)
        longest = max(longest, (uint32_t)lines.sources[i].length);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        longest = max(longest, __shfl_xor_sync(~0U, longest, distance));
    const auto who = [&](uint32_t index) {
        return waiter{number, index, items[index].peer, (operation)items->operation};
    };
    const shortfall lack =
        move_ll<reduction<byte_format, FOLD_SUM>>(head.self, lines, longest, true, {}, who);
    if (lack.happened)
        fail_wait(head.self, who(lack.source), AWAIT_DATA, lines.sources[lack.source].flag,
                  lack.seen);
    return __syncthreads_and(!lack.happened);
}

template <int CAPACITY>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    run_transfers(const __grid_constant__ transfer_list<CAPACITY> launch)
{
    __shared__ board shared;
    const endpoint &self = launch.head.self;
    const bool minder = threadIdx.x < launch.head.count;
    const transfer &item = launch.transfers[minder ? threadIdx.x : 0];
    flow &mine = shared.flows[minder ? threadIdx.x : 0];
    if (minder)
        open_flow(self, item, shared);
    await_previous_kernel();
    stamp_start(self, launch.number);

    bool failed = minder && load_relaxed(self.halted);
    for (patience wait = {};;) {
        if (!__syncthreads_or(minder && (failed || mine.phase != PHASE_DONE)))
            return stamp_end(self, launch.number);
        if (__syncthreads_or(failed))
            return;
        const look found = minder ? look_at_flow(item, mine, shared) : LOOK_NOTHING;
        const bool moving = __syncthreads_or(found == LOOK_READY);
        if (moving && !move_slices(launch.head, launch.number, launch.transfers, shared))
            return;
        if (moving)
            wait = {};
        if (!minder)
            continue;

        if (found == LOOK_READY && mine.phase != PHASE_DONE) {
            shared.sources[item.protocol][threadIdx.x] = {};
            finish_slice(item, mine);
        }
        shared.done[threadIdx.x] = mine.phase == PHASE_DONE;
        const bool waiting = !moving && mine.phase != PHASE_QUEUED && mine.phase != PHASE_DONE;
        const auto who = [&] {
            return waiter{launch.number, threadIdx.x, item.peer, (operation)item.operation};
        };
        if (found == LOOK_MISMATCH || (waiting && !keep_waiting(self, wait, mine.awaited, who)))
            failed = !fail_wait(self, who(), mine.awaited, mine.expected, mine.seen,
                                found == LOOK_MISMATCH);
    }
}

const void *kernel_for_transfers(size_t count)
{
    return count <= FEW_TRANSFERS ? (const void *)run_transfers<FEW_TRANSFERS>
                                  : (const void *)run_transfers<TRANSFERS_PER_LAUNCH>;
}
