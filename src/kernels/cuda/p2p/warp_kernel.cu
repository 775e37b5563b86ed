/*
 * A few sends and receives that are not long, where the rounds of block_kernel.cu would take longer
 * than the data: each holds all p2p ops up for a fence. Here each p2p op has a team of warps,
 * which waits for no other team until it has finished.
 */
#include "kernels/cuda/p2p/channel.cuh"
#include "kernels/cuda/p2p/ll.cuh"

struct team {
    const p2p_op_list<TEAM_P2P_OPS> &launch;
    const endpoint &self;
    const p2p_op &item;
    waiter who;
    uint32_t index;
    uint32_t members;
    uint32_t member;      /* this thread */
    uint64_t collectives; /* from history_of_shares, once it has begun */
};

/* Barrier 0 is the whole block's. */
DEVICE bool all_of(const team &us, bool mine)
{
    uint32_t all;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, %2, %3, p;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(all)
                 : "r"((uint32_t)mine), "r"(us.index + 1), "r"(us.members)
                 : "memory");
    return all;
}

/*
 * Until this, a team may read only what never changes. All of its loads are in flight together.
 * False on a rank that has failed.
 */
DEVICE bool begin(team &us, const flow_counters &counters, flow_start &start)
{
    await_previous_kernel();
    start = load_start(counters);
    const uint64_t before = load_history(us.self);
    const uint32_t halted = load_relaxed(us.self.halted);
    timestamp_start(us.self, us.who.number);
    us.collectives = history_of_shares(us.launch, before);
    return !halted;
}

/* The credit needs no fence: each line was polled until it held its final value. */
DEVICE bool run_short(team &us)
{
    const p2p_op &item = us.item;
    const struct fifo_link ends = *endpoint_link(&us.self, item.peer, p2p_op_traffic_class(&item));
    const uint32_t channel = blockIdx.x - item.first_block; /* wraps for the blocks before */
    const uint32_t start = channel * item.slice_bytes;
    const bool sends = item.kind == P2P_OP_SEND;
    fifo_cursor *counters =
        endpoint_cursor(&us.self, item.peer, p2p_op_traffic_class(&item), channel);
    uint64_t *counter = sends ? &counters->sent[PROTOCOL_LL] : &counters->received[PROTOCOL_LL];
    uint64_t *history = &counters->call_hashes[item.kind];
    const bool has_slice = channel < item.channels && start < item.bytes;
    const uint64_t signature = p2p_op_signature(&item);
    flow_start first;
    bool healthy = begin(us, has_slice ? flow_counters{counter, history} : flow_counters{}, first);
    if (!has_slice)
        return healthy;
    const errand my = {us.self,
                       item,
                       us.who,
                       {item.buffer + start, min(item.slice_bytes, (uint32_t)item.bytes - start)},
                       us.member * PACK,
                       us.members * PACK,
                       first.sequence,
                       call_hash_next(first.history, signature + us.collectives),
                       fifo_view_at(ends.local_fifo, &ends.sizes, channel),
                       fifo_view_at(ends.remote_fifo, &ends.sizes, channel),
                       ends.sizes};
    healthy = healthy && (sends ? send_slice(my) : receive_slice(my));
    if (!all_of(us, healthy))
        return false;
    if (us.member == 0 && !sends)
        store_relaxed(my.remote_fifo.ctrl->credits[PROTOCOL_LL], my.sequence + 1);
    if (us.member == 0) {
        *counter = my.sequence + 1;
        *history = my.history;
    }
    return true;
}

/* False if no slice follows: the flow is done, or has failed. */
DEVICE bool await_slice(const team &us, flow &mine, extent &from, extent &to)
{
    for (patience wait = {};;) {
        const look found = look_at_flow(us.item, mine, from, to);
        if (found == LOOK_READY || mine.phase == PHASE_DONE)
            return found == LOOK_READY;
        if (found == LOOK_MISMATCH ||
            !keep_waiting(us.self, wait, mine.awaited, [&] { return us.who; }))
            return fail_wait(us.self, us.who, mine.awaited, mine.expected, mine.seen,
                             found == LOOK_MISMATCH);
    }
}

/*
 * The first member looks after the flow. The barriers pass its acquires on to the others, and their
 * accesses on to its release.
 */
DEVICE bool run_flow(team &us)
{
    __shared__ flow flows[TEAM_P2P_OPS];
    __shared__ extent slices[TEAM_P2P_OPS][2];
    flow &mine = flows[us.index];
    extent &from = slices[us.index][0], &to = slices[us.index][1];
    const bool leads = us.member == 0;
    if (leads)
        open_flow(us.self, us.item, mine);
    const uint64_t signature = p2p_op_signature(&us.item);
    flow_start first;
    const bool started =
        begin(us, leads ? counters_of(us.item, mine) : flow_counters{}, first) && leads;
    if (started)
        start_flow(us.item, mine, first, signature + us.collectives);
    while (all_of(us, !leads || (started && await_slice(us, mine, from, to)))) {
#pragma unroll 1
        for (uint32_t start = us.member / WARP * TILE; start < from.length;
             start += us.members / WARP * TILE)
            copy_tile(extent(from), extent(to), start);
        all_of(us, true);
        if (leads)
            finish_slice(us.item, mine);
    }
    return !leads || mine.phase == PHASE_DONE;
}

static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    run_teams(const __grid_constant__ p2p_op_list<TEAM_P2P_OPS> launch)
{
    const endpoint &self = launch.head.self;
    const uint32_t members = blockDim.x / launch.head.count;
    const uint32_t index = threadIdx.x / members;
    const p2p_op &item = launch.p2p_ops[index];
    team us = {launch,
               self,
               item,
               {launch.number, index, item.peer, (operation)item.operation},
               index,
               members,
               threadIdx.x % members};
    if (!__syncthreads_and(item.protocol == PROTOCOL_LL ? run_short(us) : run_flow(us)))
        return;
    admit_next_kernel();
    if (launch.signature && threadIdx.x < WARP)
        save_history(self, us.collectives);
    timestamp_end(self, launch.number);
}

const void *kernel_for_teams(void)
{
    return (const void *)run_teams;
}
