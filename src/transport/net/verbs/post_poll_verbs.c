/*
 * Posting frames to a QP, and polling their completions.
 *
 * A sender keeps at most VERBS_WINDOW frames under way, so each frame finds a free entry in the
 * ring and a posted receive. Every immediate tells how many of the peer's frames this end has
 * released. When half a window is released and not yet announced, a bare credit announces it. Two
 * credits can be under way, and two more can be polled but their receives not yet replaced. That
 * makes the four spare receives.
 *
 * A completion does not prove that bytes have reached a GPU, but a read from the GPU through the
 * same NIC cannot overtake them. So a frame for the GPU, and all frames behind it, wait for a read
 * that was posted after its completion. One read at a time covers all frames that have completed by
 * then.
 *
 * A distant NIC sends from the mirror of the GPU's memory, and receives into it. A frame is copied
 * to the mirror when it is queued, and from the mirror before it is delivered. Both copies end
 * within the call, so none can outlast its conn and overwrite a slot that has been used again.
 */
#include <arpa/inet.h>
#include <sched.h>
#include <string.h>

#include "common/clock.h"
#include "common/format.h"
#include "transport/net/verbs/internal_verbs.h"

/* Completions free the send queue, and on a slow link they also show that it works. */
enum { SIGNAL_WRS = 16, SIGNAL_BYTES = 1 << 20, POLL_BATCH = 128 };

/* An immediate holds a kind, and the low bytes of the counts of frames sent and frames released. */
enum { IMMEDIATE_FRAME = 0x4652, IMMEDIATE_CREDIT = 0x4352 };

/* A wr_id holds a count, the conn's index in its pool, and a kind. Failed WCs keep only it. */
enum wr_kind { WR_SEND, WR_RECEIVE, WR_FLUSH };
enum { ID_KINDS = 4, ID_COUNT_UNIT = ID_KINDS * VERBS_POOL_MAX_CONNS };

static uint64_t make_wr_id(const struct verbs_conn *conn, enum wr_kind kind, uint64_t count)
{
    return count * ID_COUNT_UNIT + (uint64_t)(conn - conn->pool->conns) * ID_KINDS + kind;
}

void verbs_mark_busy(struct verbs_conn *conn)
{
    struct verbs_provider *provider = conn->pool->port->provider;
    if (conn->state.is_busy)
        return;
    conn->state.is_busy = true;
    conn->state.next_busy = provider->busy;
    provider->busy = conn;
}

__attribute__((format(printf, 2, 3))) static void break_conn(struct verbs_conn *conn,
                                                             const char *format, ...)
{
    if (conn->state.cause[0])
        return;
    FORMAT_INTO(conn->state.cause, format);
    verbs_mark_busy(conn);
}

void verbs_break_pool(struct verbs_cq_pool *pool, const char *cause)
{
    for (int i = 0; i < pool->size; i++)
        if (pool->conns[i].state.started)
            break_conn(&pool->conns[i], "%s", cause);
}

/* ---- Sending */

/* The index of the region that a frame's bytes are sent from; or -1 if they lie outside it. */
static int find_source(const struct verbs_conn *conn, const struct net_frame *frame)
{
    if (frame->region == REGION_PADDING)
        return frame->length == PADDING_BYTES ? 0 : -1;
    const struct net_remote_range *range = net_range_at(conn->range, frame->range);
    if (!range)
        return -1;
    const int index = net_range_region(range, frame->region);
    const struct net_region *region = &conn->pool->port->provider->regions[index];
    const uint64_t from = (uintptr_t)frame->source - (uintptr_t)region->start;
    const bool fits = frame->length <= NET_MESSAGE_MAX_BYTES &&
                      net_lies_within(frame->offset, frame->length,
                                      conn->state.peer_ranges[frame->range][frame->region].bytes) &&
                      net_lies_within(from, frame->length, region->bytes);
    return fits ? index : -1;
}

/* `at` is an offset in that data region. */
static bool copy_mirrored(struct verbs_conn *conn, const struct net_region *region, uint64_t at,
                          uint32_t bytes, bool to_gpu)
{
    char *on_gpu = region->start + at, *in_host = region->mirror.start + at;
    const bool copied = region->mirror.copy(region->mirror.context, to_gpu ? on_gpu : in_host,
                                            to_gpu ? in_host : on_gpu, bytes);
    if (!copied)
        break_conn(conn, "cannot copy between the GPU and host memory");
    return copied;
}

static bool has_room(const struct verbs_poll_state *state, unsigned wrs)
{
    return !state->cause[0] && state->queued - state->credited < VERBS_WINDOW &&
           state->reserved + wrs - state->finished <= VERBS_SEND_DEPTH;
}

/*
 * Where a frame's entry is until it has been sent. Posting copies an inline entry, so then the
 * first few entries serve all frames, and stay in the cache.
 */
static struct verbs_ring_entry *outgoing_entry(const struct verbs_conn *conn, uint64_t frame,
                                               uint64_t first_waiting)
{
    const bool is_inline = conn->pool->port->inline_bytes >= sizeof(struct verbs_ring_entry);
    return &conn->memory->out[is_inline ? frame - first_waiting : frame % VERBS_WINDOW];
}

/* The caller fills in the entry. */
static struct verbs_ring_entry *queue_frame(struct verbs_conn *conn, struct verbs_payload payload)
{
    struct verbs_poll_state *state = &conn->state;
    state->payloads[state->queued - state->pushed] = payload;
    state->reserved += payload.length ? 2 : 1;
    return outgoing_entry(conn, state->queued++, state->pushed);
}

static bool send_notice(struct verbs_conn *conn, uint32_t index,
                        const struct net_remote_range *range)
{
    struct verbs_remote_range *own = conn->state.own_ranges[index];
    if (!verbs_describe_range(conn->pool->port, range, own))
        break_conn(conn, "a remote range lies outside the registered memory");
    if (!has_room(&conn->state, 1))
        return false;
    const struct verbs_range_notice notice = {
        {own[0].address, own[1].address}, {own[0].bytes, own[1].bytes}, {own[0].rkey, own[1].rkey}};
    struct verbs_ring_entry *entry = queue_frame(conn, (struct verbs_payload){0});
    *entry = (struct verbs_ring_entry){.range = index};
    memcpy(entry->words, &notice, sizeof notice);
    conn->state.notices_queued |= 1U << index;
    return verbs_push(&conn->base);
}

/* False if a notice must wait for room. */
static bool send_notices(struct verbs_conn *conn)
{
    for (uint32_t index = 1; index < NET_RANGES; index++) {
        const struct net_remote_range *range = net_range_at(conn->range, index);
        if (range && !(conn->state.notices_queued >> index & 1) && !send_notice(conn, index, range))
            return false;
    }
    return true;
}

bool verbs_send(struct net_conn *base, const struct net_frame *frame)
{
    struct verbs_conn *conn = (struct verbs_conn *)base;
    const struct verbs_port *port = conn->pool->port;

    /* The peer's message that it has the range may have overtaken its notice, by another conn. */
    if (!send_notices(conn) || (frame->length && frame->range < NET_RANGES &&
                                !(conn->state.notices_received >> frame->range & 1)))
        return false;
    const int index = frame->length ? find_source(conn, frame) : 0;
    if (index < 0)
        break_conn(conn, "a frame lies outside its region or its remote range");
    if (!has_room(&conn->state, frame->length ? 2 : 1))
        return false;

    const bool has_data = frame->length && frame->region == REGION_DATA;
    const char *source = frame->source;
    if (has_data && port->uses_mirror) {
        const struct net_region *region = &port->provider->regions[index];
        const uint64_t at = source - region->start;
        if (!copy_mirrored(conn, region, at, frame->length, false))
            return false;
        source = region->mirror.start + at;
    }

    struct verbs_ring_entry *entry =
        queue_frame(conn, (struct verbs_payload){source, frame->offset, frame->length,
                                                 frame->region, frame->range, index});
    memcpy(entry->words, frame->words, sizeof entry->words);
    entry->data_end = has_data ? frame->offset + frame->length : 0;
    entry->data_bytes = has_data ? frame->length : 0;
    entry->range = has_data ? frame->range : 0;
    return true;
}

/* WRs that share one doorbell. */
struct wr_chain {
    struct ibv_send_wr wrs[2 * VERBS_WINDOW];
    struct ibv_sge sges[2 * VERBS_WINDOW];
    int count;
};

/* The WR's completion covers all WRs since the last signalled WR. */
static void signal_wr(struct verbs_conn *conn, struct ibv_send_wr *wr)
{
    struct verbs_poll_state *state = &conn->state;
    wr->send_flags |= IBV_SEND_SIGNALED;
    wr->wr_id = make_wr_id(conn, WR_SEND, state->posted - state->signalled);
    state->signalled = state->posted;
    state->unsignalled_bytes = 0;
}

static bool post_send(struct verbs_conn *conn, struct wr_chain *chain)
{
    struct ibv_send_wr *bad_wr = NULL;
    const int failure = chain->count ? ibv_post_send(conn->qp, chain->wrs, &bad_wr) : 0;
    if (failure)
        break_conn(conn, "cannot post a write: %s", strerror(failure));
    return !failure;
}

static struct ibv_send_wr *add_write(struct verbs_conn *conn, struct wr_chain *chain,
                                     struct ibv_sge sge, bool on_gpu,
                                     const struct verbs_remote_range *target, uint64_t offset)
{
    struct verbs_poll_state *state = &conn->state;
    const int at = chain->count++;
    const bool is_inline = !on_gpu && sge.length && sge.length <= conn->pool->port->inline_bytes;
    chain->sges[at] = sge;
    chain->wrs[at] = (struct ibv_send_wr){
        .wr_id = make_wr_id(conn, WR_SEND, 0),
        .sg_list = &chain->sges[at],
        .num_sge = sge.length > 0,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = is_inline ? IBV_SEND_INLINE : 0,
        .wr.rdma = {target->address + offset, target->rkey},
    };
    state->posted++;
    state->unsignalled_bytes += sge.length;
    if (state->posted - state->signalled == SIGNAL_WRS || state->unsignalled_bytes >= SIGNAL_BYTES)
        signal_wr(conn, &chain->wrs[at]);
    if (at > 0)
        chain->wrs[at - 1].next = &chain->wrs[at];
    return &chain->wrs[at];
}

/* Without an entry, it is a bare credit. */
static void add_write_with_imm(struct verbs_conn *conn, struct wr_chain *chain,
                               const struct verbs_ring_entry *entry)
{
    struct verbs_poll_state *state = &conn->state;
    const size_t slot = state->pushed % VERBS_WINDOW;
    const uint32_t kind = entry ? IMMEDIATE_FRAME : IMMEDIATE_CREDIT;
    const struct ibv_sge sge = {(uintptr_t)entry, entry ? sizeof *entry : 0, conn->pool->mr->lkey};
    struct ibv_send_wr *wr =
        add_write(conn, chain, sge, false, &conn->theirs.ring, slot * sizeof *entry);
    wr->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    wr->imm_data = htonl(kind << 16 | (uint8_t)state->pushed << 8 | (uint8_t)state->released);
    state->announced = state->released;
}

static void add_frame(struct verbs_conn *conn, struct wr_chain *chain, uint64_t first_waiting)
{
    const struct verbs_port *port = conn->pool->port;
    const struct verbs_payload *payload = &conn->state.payloads[conn->state.pushed - first_waiting];
    if (payload->region == REGION_PADDING) {
        const struct ibv_sge sge = {(uintptr_t)conn->memory->padding, PADDING_BYTES,
                                    conn->pool->mr->lkey};
        add_write(conn, chain, sge, false, &conn->theirs.ring,
                  offsetof(struct verbs_conn_memory, padding) -
                      offsetof(struct verbs_conn_memory, in));
    } else if (payload->length) {
        const struct ibv_sge sge = {(uintptr_t)payload->source, payload->length,
                                    port->mrs[payload->region_index]->lkey};
        add_write(conn, chain, sge, port->provider->regions[payload->region_index].on_gpu,
                  &conn->state.peer_ranges[payload->range][payload->region], payload->offset);
    }
    add_write_with_imm(conn, chain, outgoing_entry(conn, conn->state.pushed, first_waiting));
    conn->state.pushed++;
}

static bool owes_credit(const struct verbs_poll_state *state)
{
    return state->released - state->announced >= VERBS_WINDOW / 2;
}

bool verbs_push(struct net_conn *base)
{
    struct verbs_conn *conn = (struct verbs_conn *)base;
    struct verbs_poll_state *state = &conn->state;
    if (state->cause[0])
        return false;
    struct wr_chain chain;
    chain.count = 0;
    for (const uint64_t first_waiting = state->pushed; state->pushed < state->queued;)
        add_frame(conn, &chain, first_waiting);

    /* A full send queue holds a signalled WR, whose completion brings the conn back here. */
    if (owes_credit(state) && state->reserved - state->finished < VERBS_SEND_DEPTH) {
        state->reserved++;
        add_write_with_imm(conn, &chain, NULL);
    }
    return post_send(conn, &chain);
}

/* The clock starts when this is first asked, so that sending need not read it. */
uint64_t verbs_unacked_ns(struct net_conn *base)
{
    struct verbs_conn *conn = (struct verbs_conn *)base;
    struct verbs_poll_state *state = &conn->state;
    if (!verbs_push(base) || state->finished == state->posted)
        return 0;

    /* Nothing tells when unsignalled WRs finish, so an empty write follows them. */
    if (state->signalled == state->finished) {
        struct wr_chain chain;
        chain.count = 0;
        state->reserved++;
        add_write(conn, &chain, (struct ibv_sge){0}, false, &conn->theirs.ring, 0);
        if (state->signalled != state->posted)
            signal_wr(conn, &chain.wrs[0]);
        post_send(conn, &chain);
    }
    const uint64_t now = clock_now();
    if (state->awaited <= state->finished) {
        state->awaited = state->finished + 1;
        state->awaited_since_ns = now;
    }
    return now - state->awaited_since_ns;
}

/* ---- Receiving */

int verbs_post_receives(struct verbs_conn *conn, uint32_t count)
{
    struct ibv_recv_wr wrs[VERBS_RECEIVE_DEPTH];
    for (uint32_t i = 0; i < count; i++)
        wrs[i] = (struct ibv_recv_wr){.wr_id = make_wr_id(conn, WR_RECEIVE, 0),
                                      .next = i + 1 < count ? &wrs[i + 1] : NULL};
    struct ibv_recv_wr *bad_wr = NULL;
    return count ? ibv_post_recv(conn->qp, wrs, &bad_wr) : 0;
}

static void handle_immediate(struct verbs_conn *conn, const struct ibv_wc *wc)
{
    struct verbs_poll_state *state = &conn->state;
    const uint32_t immediate = ntohl(wc->imm_data);
    const bool is_frame = immediate >> 16 == IMMEDIATE_FRAME;
    const uint8_t credit = (uint8_t)(immediate - state->credited);
    if (wc->opcode != IBV_WC_RECV_RDMA_WITH_IMM ||
        (!is_frame && immediate >> 16 != IMMEDIATE_CREDIT) ||
        (uint8_t)(immediate >> 8) != (uint8_t)state->received ||
        credit > state->pushed - state->credited ||
        (is_frame && (wc->byte_len != sizeof(struct verbs_ring_entry) ||
                      state->received - state->announced == VERBS_WINDOW))) {
        break_conn(conn, "the peer sent an impossible immediate, %#x", immediate);
        return;
    }
    state->credited += credit;
    state->received += is_frame;
    state->receives_used++;
}

static void handle_failed_wc(struct verbs_conn *conn, const char *what, const struct ibv_wc *failed)
{
    /* The library's text for a flushed WR describes the WR, and not the cause. */
    struct verbs_port *port = conn->pool->port;
    if (failed->status == IBV_WC_WR_FLUSH_ERR) {
        break_conn(conn, "%sthe NIC has stopped the queue pair", what);
        port->provider->suspect_ports |= (uint32_t)conn->state.started
                                         << (port - port->provider->ports);
    } else {
        break_conn(conn, "%s%s (vendor error %#x)", what,
                   port->provider->library.wc_status_str(failed->status), failed->vendor_err);
    }
}

static void handle_wc(struct verbs_cq_pool *pool, const struct ibv_wc *wc)
{
    struct verbs_conn *conn = &pool->conns[wc->wr_id % ID_COUNT_UNIT / ID_KINDS];
    const enum wr_kind kind = wc->wr_id % ID_KINDS;
    if (kind == WR_FLUSH) {
        if (wc->status != IBV_WC_SUCCESS)
            pool->flush_qp_failed = true;
        /* The flush QP outlives the conn, so the read may be that of an earlier conn. */
        if (wc->wr_id / ID_COUNT_UNIT != conn->reuses)
            return;
    }
    conn->state.receive_flushed |= kind == WR_RECEIVE && wc->status == IBV_WC_WR_FLUSH_ERR;
    if (conn->state.cause[0])
        return;
    if (wc->status != IBV_WC_SUCCESS)
        handle_failed_wc(conn, kind == WR_FLUSH ? "GPU flush: " : "", wc);
    else if (kind == WR_RECEIVE)
        handle_immediate(conn, wc);
    else if (kind == WR_SEND)
        conn->state.finished += wc->wr_id / ID_COUNT_UNIT;
    else
        conn->state.flushed = conn->state.flushing;
    verbs_mark_busy(conn);
}

static void start_flush(struct verbs_conn *conn)
{
    struct verbs_poll_state *state = &conn->state;
    struct verbs_ring_entry last = {0};
    for (uint64_t frame = state->received; !last.data_end && frame > state->delivered; frame--)
        last = conn->memory->in[(frame - 1) % VERBS_WINDOW];
    const struct verbs_remote_range *range = &state->own_ranges[last.range][REGION_DATA];
    const uint64_t end = last.data_end;
    if (end == 0 || end > range->bytes) {
        break_conn(conn, "the peer sent a frame that lies outside its remote range");
        return;
    }

    struct ibv_sge sink = {(uintptr_t)&conn->memory->flush_sink, 1, conn->pool->mr->lkey};
    struct ibv_send_wr wr = {
        .wr_id = make_wr_id(conn, WR_FLUSH, conn->reuses),
        .sg_list = &sink,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {range->address + end - 1, range->rkey},
    };
    struct ibv_send_wr *bad_wr = NULL;
    const int failure = ibv_post_send(conn->flush_qp->qp, &wr, &bad_wr);
    if (failure) {
        conn->pool->flush_qp_failed = true;
        break_conn(conn, "GPU flush: %s", strerror(failure));
    }
    state->flushing = state->received;
}

static bool copy_to_gpu(struct verbs_conn *conn, const struct verbs_ring_entry *entry)
{
    const struct net_remote_range *range = net_range_at(conn->range, entry->range);
    const uint64_t end = entry->data_end, bytes = entry->data_bytes;
    if (!range || bytes == 0 || !net_lies_within(end - bytes, bytes, range->bytes[REGION_DATA])) {
        break_conn(conn, "the peer sent a frame that lies outside its remote range");
        return false;
    }
    const struct net_region *region =
        &conn->pool->port->provider->regions[net_range_region(range, REGION_DATA)];
    return copy_mirrored(conn, region, range->start[REGION_DATA] + end - bytes, (uint32_t)bytes,
                         true);
}

/* A wrong address or key can only fail this end's writes, because the peer's NIC checks them. */
static void take_notice(struct verbs_poll_state *state, const struct verbs_ring_entry *entry)
{
    struct verbs_range_notice notice;
    memcpy(&notice, entry->words, sizeof notice);
    for (int kind = 0; kind < REGION_COUNT; kind++)
        state->peer_ranges[entry->range][kind] = (struct verbs_remote_range){
            notice.addresses[kind], notice.bytes[kind], notice.rkeys[kind]};
    state->notices_received |= 1U << entry->range;
}

static void deliver(struct verbs_conn *conn, const struct net_provider_events *events)
{
    struct verbs_poll_state *state = &conn->state;
    while (state->delivered < state->received) {
        /* A copy, since the peer can write the ring at any time. */
        const struct verbs_ring_entry entry = conn->memory->in[state->delivered % VERBS_WINDOW];
        if (conn->flush_qp && entry.data_end && state->delivered >= state->flushed) {
            if (state->flushing == state->flushed && !state->cause[0])
                start_flush(conn);
            return;
        }
        if (entry.data_end && conn->pool->port->uses_mirror && !copy_to_gpu(conn, &entry))
            return;
        state->delivered++;
        if (entry.range && !entry.data_end)
            take_notice(state, &entry);
        else
            events->arrived(events->context, &conn->base, entry.words);
    }
}

static void report_conn_events(struct verbs_conn *conn, const struct net_provider_events *events)
{
    struct verbs_poll_state *state = &conn->state;
    if (!state->started || state->reported)
        return;
    deliver(conn, events);
    if (state->cause[0]) {
        state->reported = true;
        events->broke(events->context, &conn->base, state->cause);
        return;
    }
    const int failure = verbs_post_receives(conn, state->receives_used);
    if (failure)
        break_conn(conn, "cannot post a receive: %s", strerror(failure));
    state->receives_used = 0;
    state->released = state->delivered;
    if (owes_credit(state))
        verbs_push(&conn->base);
}

static void poll_cq(struct verbs_cq_pool *pool)
{
    struct ibv_wc wcs[POLL_BATCH];
    const int count = ibv_poll_cq(pool->cq, POLL_BATCH, wcs);
    if (count < 0)
        verbs_break_pool(pool, "the completion queue has failed");
    for (int i = 0; i < count; i++)
        handle_wc(pool, &wcs[i]);
    pool->drained = count >= 0 && count < POLL_BATCH;
}

bool verbs_await_qp_stop(struct verbs_conn *conn)
{
    const uint64_t deadline = clock_now() + 20 * NS_PER_MS;
    while (!conn->state.receive_flushed && !conn->pool->port->dead && clock_now() < deadline) {
        poll_cq(conn->pool);
        if (conn->pool->drained && !conn->state.receive_flushed)
            sched_yield(); /* a NIC in software needs the core */
    }
    return conn->state.receive_flushed;
}

void verbs_poll_cqs(struct verbs_provider *provider)
{
    for (struct verbs_cq_pool *pool = provider->pools; pool; pool = pool->next) {
        verbs_pool_begin_poll(pool);
        if (pool->started || pool->draining)
            poll_cq(pool);
    }
}

bool verbs_report_events(struct verbs_provider *provider, const struct net_provider_events *events)
{
    const bool moved = provider->busy;
    while (provider->busy) {
        struct verbs_conn *conn = provider->busy;
        provider->busy = conn->state.next_busy;
        conn->state.is_busy = false;
        report_conn_events(conn, events);
    }
    for (struct verbs_cq_pool *pool = provider->pools; pool; pool = pool->next)
        verbs_pool_end_poll(pool);
    return moved;
}
