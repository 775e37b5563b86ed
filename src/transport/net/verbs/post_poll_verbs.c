/*
 * Frames over a queue pair.
 *
 * A sender keeps at most VERBS_WINDOW frames under way, so each finds a free entry in the ring and
 * a posted receive. Every immediate tells how many of the peer's frames this end has released. When
 * half a window is untold, a bare credit tells it. Two of those can be on their way, and two more
 * be polled but not yet replaced: hence the four spare receives.
 *
 * A completion does not prove that bytes have reached a GPU, but a read from the GPU through the
 * same NIC cannot overtake them. So such a frame, and all behind it, wait for a read that was
 * posted after it completed. One read at a time covers all that have completed by then.
 */
#include <arpa/inet.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "transport/net/verbs/internal_verbs.h"

/* Completions free the send queue, and on a slow link they are also its sign of life. */
enum { SIGNAL_REQUESTS = 16, SIGNAL_BYTES = 1 << 20, POLL_BATCH = 32 };

/* An immediate is a kind, the low byte of the frames sent before it, and that of those released. */
enum { IMMEDIATE_FRAME = 0x4652, IMMEDIATE_CREDIT = 0x4352 };

/* A request's id is a count, its strand's index in the pool, and a kind. Failures keep only that.
 */
enum request_kind { REQUEST_SEND, REQUEST_RECEIVE, REQUEST_FLUSH };
enum { ID_KINDS = 4, ID_COUNT_UNIT = ID_KINDS * VERBS_POOL_MOST };

static uint64_t request_id(const struct verbs_strand *strand, enum request_kind kind,
                           uint64_t count)
{
    return count * ID_COUNT_UNIT + (uint64_t)(strand - strand->pool->strands) * ID_KINDS + kind;
}

void verbs_attend(struct verbs_strand *strand)
{
    struct verbs_driver *driver = strand->pool->port->driver;
    if (strand->flow.is_busy)
        return;
    strand->flow.is_busy = true;
    strand->flow.next_busy = driver->busy;
    driver->busy = strand;
}

__attribute__((format(printf, 2, 3))) static void break_strand(struct verbs_strand *strand,
                                                               const char *format, ...)
{
    if (strand->flow.cause[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(strand->flow.cause, sizeof strand->flow.cause, format, arguments);
    va_end(arguments);
    verbs_attend(strand);
}

void verbs_break_pool(struct verbs_pool *pool, const char *cause)
{
    for (int i = 0; i < pool->size; i++)
        if (pool->strands[i].flow.started)
            break_strand(&pool->strands[i], "%s", cause);
}

/* ---- Sending */

static bool fits(const struct verbs_strand *strand, const struct frame *frame)
{
    if (frame->region == REGION_PADDING)
        return frame->length == PADDING_BYTES;
    const uint64_t granted = strand->theirs.grants[frame->region].bytes;
    const struct region *region = &strand->pool->port->driver->regions[frame->region];
    const uint64_t from = (uintptr_t)frame->source - (uintptr_t)region->start;
    return frame->length <= PARCEL_MAX_BYTES && frame->offset <= granted &&
           frame->length <= granted - frame->offset && from <= region->bytes &&
           frame->length <= region->bytes - from;
}

bool verbs_send(struct strand *base, const struct frame *frame)
{
    struct verbs_strand *strand = (struct verbs_strand *)base;
    struct verbs_flow *flow = &strand->flow;
    const unsigned requests = frame->length ? 2 : 1;
    if (frame->length && !fits(strand, frame))
        break_strand(strand, "a frame lies outside its region or its grant");
    if (flow->cause[0] || flow->queued - flow->credited == VERBS_WINDOW ||
        flow->reserved + requests - flow->finished > VERBS_SEND_DEPTH)
        return false;

    const unsigned slot = flow->queued++ % VERBS_WINDOW;
    struct verbs_entry *entry = &strand->mailbox->out[slot];
    memcpy(entry->words, frame->words, sizeof entry->words);
    entry->bulk_end =
        frame->length && frame->region == REGION_BULK ? frame->offset + frame->length : 0;
    flow->loads[slot] =
        (struct verbs_load){frame->source, frame->offset, frame->length, frame->region};
    flow->reserved += requests;
    return true;
}

/* Requests that share one doorbell. */
struct chain {
    struct ibv_send_wr requests[2 * VERBS_WINDOW];
    struct ibv_sge pieces[2 * VERBS_WINDOW];
    int count;
};

/* Its completion stands for all requests since the last such one. */
static void signal_request(struct verbs_strand *strand, struct ibv_send_wr *request)
{
    struct verbs_flow *flow = &strand->flow;
    request->send_flags |= IBV_SEND_SIGNALED;
    request->wr_id = request_id(strand, REQUEST_SEND, flow->posted - flow->signalled);
    flow->signalled = flow->posted;
    flow->unsignalled_bytes = 0;
}

static bool post(struct verbs_strand *strand, struct chain *chain)
{
    struct ibv_send_wr *rejected = NULL;
    const int refused = chain->count ? ibv_post_send(strand->pair, chain->requests, &rejected) : 0;
    if (refused)
        break_strand(strand, "cannot post a write: %s", strerror(refused));
    return !refused;
}

static struct ibv_send_wr *add_write(struct verbs_strand *strand, struct chain *chain,
                                     struct ibv_sge piece, bool on_gpu,
                                     const struct verbs_target *target, uint64_t offset)
{
    struct verbs_flow *flow = &strand->flow;
    const int at = chain->count++;
    const bool copied = !on_gpu && piece.length && piece.length <= strand->pool->port->inline_bytes;
    chain->pieces[at] = piece;
    chain->requests[at] = (struct ibv_send_wr){
        .wr_id = request_id(strand, REQUEST_SEND, 0),
        .sg_list = &chain->pieces[at],
        .num_sge = piece.length > 0,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = copied ? IBV_SEND_INLINE : 0,
        .wr.rdma = {target->address + offset, target->key},
    };
    flow->posted++;
    flow->unsignalled_bytes += piece.length;
    if (flow->posted - flow->signalled == SIGNAL_REQUESTS ||
        flow->unsignalled_bytes >= SIGNAL_BYTES)
        signal_request(strand, &chain->requests[at]);
    if (at > 0)
        chain->requests[at - 1].next = &chain->requests[at];
    return &chain->requests[at];
}

static void add_notice(struct verbs_strand *strand, struct chain *chain, uint32_t kind)
{
    struct verbs_flow *flow = &strand->flow;
    const size_t slot = flow->pushed % VERBS_WINDOW;
    const struct verbs_entry *entry = &strand->mailbox->out[slot];
    const struct ibv_sge piece = {(uintptr_t)entry, kind == IMMEDIATE_FRAME ? sizeof *entry : 0,
                                  strand->pool->mr->lkey};
    struct ibv_send_wr *request =
        add_write(strand, chain, piece, false, &strand->theirs.ring, slot * sizeof *entry);
    request->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    request->imm_data = htonl(kind << 16 | (uint8_t)flow->pushed << 8 | (uint8_t)flow->released);
    flow->announced = flow->released;
}

static void add_frame(struct verbs_strand *strand, struct chain *chain)
{
    const struct verbs_port *port = strand->pool->port;
    const struct verbs_load *load = &strand->flow.loads[strand->flow.pushed % VERBS_WINDOW];
    if (load->region == REGION_PADDING) {
        const struct ibv_sge piece = {(uintptr_t)strand->mailbox->padding, PADDING_BYTES,
                                      strand->pool->mr->lkey};
        add_write(strand, chain, piece, false, &strand->theirs.ring,
                  offsetof(struct verbs_mailbox, padding) - offsetof(struct verbs_mailbox, in));
    } else if (load->length) {
        const struct ibv_sge piece = {(uintptr_t)load->source, load->length,
                                      port->keys[load->region]->lkey};
        add_write(strand, chain, piece, port->driver->regions[load->region].on_gpu,
                  &strand->theirs.grants[load->region], load->offset);
    }
    add_notice(strand, chain, IMMEDIATE_FRAME);
    strand->flow.pushed++;
}

static bool owes_credit(const struct verbs_flow *flow)
{
    return flow->released - flow->announced >= VERBS_WINDOW / 2;
}

bool verbs_push(struct strand *base)
{
    struct verbs_strand *strand = (struct verbs_strand *)base;
    struct verbs_flow *flow = &strand->flow;
    if (flow->cause[0])
        return false;
    struct chain chain;
    chain.count = 0;
    while (flow->pushed < flow->queued)
        add_frame(strand, &chain);

    /* A full send queue holds a signalled request, whose completion brings the strand back here. */
    if (owes_credit(flow) && flow->reserved - flow->finished < VERBS_SEND_DEPTH) {
        flow->reserved++;
        add_notice(strand, &chain, IMMEDIATE_CREDIT);
    }
    return post(strand, &chain);
}

/* The clock starts when this is first asked, so that sending need not read it. */
uint64_t verbs_unanswered(struct strand *base)
{
    struct verbs_strand *strand = (struct verbs_strand *)base;
    struct verbs_flow *flow = &strand->flow;
    if (!verbs_push(base) || flow->finished == flow->posted)
        return 0;

    /* Nothing tells when unsignalled requests finish, so an empty write follows them. */
    if (flow->signalled == flow->finished) {
        struct chain chain;
        chain.count = 0;
        flow->reserved++;
        add_write(strand, &chain, (struct ibv_sge){0}, false, &strand->theirs.ring, 0);
        if (flow->signalled != flow->posted)
            signal_request(strand, &chain.requests[0]);
        post(strand, &chain);
    }
    const uint64_t now = clock_now();
    if (flow->awaited <= flow->finished) {
        flow->awaited = flow->finished + 1;
        flow->awaited_since_ns = now;
    }
    return now - flow->awaited_since_ns;
}

/* ---- Receiving */

int verbs_post_receives(struct verbs_strand *strand, uint32_t count)
{
    struct ibv_recv_wr requests[VERBS_RECEIVE_DEPTH];
    for (uint32_t i = 0; i < count; i++)
        requests[i] = (struct ibv_recv_wr){.wr_id = request_id(strand, REQUEST_RECEIVE, 0),
                                           .next = i + 1 < count ? &requests[i + 1] : NULL};
    struct ibv_recv_wr *rejected = NULL;
    return count ? ibv_post_recv(strand->pair, requests, &rejected) : 0;
}

static void take_immediate(struct verbs_strand *strand, const struct ibv_wc *completion)
{
    struct verbs_flow *flow = &strand->flow;
    const uint32_t immediate = ntohl(completion->imm_data);
    const bool is_frame = immediate >> 16 == IMMEDIATE_FRAME;
    const uint8_t credit = (uint8_t)(immediate - flow->credited);
    if (completion->opcode != IBV_WC_RECV_RDMA_WITH_IMM ||
        (!is_frame && immediate >> 16 != IMMEDIATE_CREDIT) ||
        (uint8_t)(immediate >> 8) != (uint8_t)flow->received ||
        credit > flow->pushed - flow->credited ||
        (is_frame && (completion->byte_len != sizeof(struct verbs_entry) ||
                      flow->received - flow->announced == VERBS_WINDOW))) {
        break_strand(strand, "the peer sent an impossible immediate, %#x", immediate);
        return;
    }
    flow->credited += credit;
    flow->received += is_frame;
    flow->receives_used++;
}

static void take_failure(struct verbs_strand *strand, const char *what, const struct ibv_wc *failed)
{
    /* The library's words for this status tell of the request, and not of the cause. */
    struct verbs_port *port = strand->pool->port;
    if (failed->status == IBV_WC_WR_FLUSH_ERR) {
        break_strand(strand, "%sthe NIC has stopped the queue pair", what);
        port->driver->suspects |= (uint32_t)strand->flow.started << (port - port->driver->ports);
    } else {
        break_strand(strand, "%s%s (vendor error %#x)", what,
                     port->driver->library.wc_status_str(failed->status), failed->vendor_err);
    }
}

static void take_completion(struct verbs_pool *pool, const struct ibv_wc *completion)
{
    struct verbs_strand *strand = &pool->strands[completion->wr_id % ID_COUNT_UNIT / ID_KINDS];
    const enum request_kind kind = completion->wr_id % ID_KINDS;
    strand->flow.lost_receive |=
        kind == REQUEST_RECEIVE && completion->status == IBV_WC_WR_FLUSH_ERR;
    if (strand->flow.cause[0])
        return;
    if (completion->status != IBV_WC_SUCCESS)
        take_failure(strand, kind == REQUEST_FLUSH ? "GPU flush: " : "", completion);
    else if (kind == REQUEST_RECEIVE)
        take_immediate(strand, completion);
    else if (kind == REQUEST_SEND)
        strand->flow.finished += completion->wr_id / ID_COUNT_UNIT;
    else
        strand->flow.flushed = strand->flow.flushing;
    verbs_attend(strand);
}

static void start_flush(struct verbs_strand *strand)
{
    struct verbs_flow *flow = &strand->flow;
    const struct verbs_target *grant = &strand->mine.grants[REGION_BULK];
    uint64_t end = 0;
    for (uint64_t frame = flow->received; !end && frame > flow->delivered; frame--)
        end = strand->mailbox->in[(frame - 1) % VERBS_WINDOW].bulk_end;
    if (end == 0 || end > grant->bytes) {
        break_strand(strand, "the peer sent a frame that lies outside its grant");
        return;
    }

    struct ibv_sge sink = {(uintptr_t)&strand->mailbox->flush_sink, 1, strand->pool->mr->lkey};
    struct ibv_send_wr request = {
        .wr_id = request_id(strand, REQUEST_FLUSH, 0),
        .sg_list = &sink,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {grant->address + end - 1, grant->key},
    };
    struct ibv_send_wr *rejected = NULL;
    const int refused = ibv_post_send(strand->flusher, &request, &rejected);
    if (refused)
        break_strand(strand, "GPU flush: %s", strerror(refused));
    flow->flushing = flow->received;
}

static void deliver(struct verbs_strand *strand, const struct driver_events *events)
{
    struct verbs_flow *flow = &strand->flow;
    while (flow->delivered < flow->received) {
        /* A copy, since the peer can write the ring at any time. */
        const struct verbs_entry entry = strand->mailbox->in[flow->delivered % VERBS_WINDOW];
        if (strand->flusher && entry.bulk_end && flow->delivered >= flow->flushed) {
            if (flow->flushing == flow->flushed && !flow->cause[0])
                start_flush(strand);
            return;
        }
        flow->delivered++;
        events->arrived(events->context, &strand->base, entry.words);
    }
}

static void serve(struct verbs_strand *strand, const struct driver_events *events)
{
    struct verbs_flow *flow = &strand->flow;
    if (!flow->started || flow->reported)
        return;
    deliver(strand, events);
    if (flow->cause[0]) {
        flow->reported = true;
        events->broke(events->context, &strand->base, flow->cause);
        return;
    }
    const int refused = verbs_post_receives(strand, flow->receives_used);
    if (refused)
        break_strand(strand, "cannot post a receive: %s", strerror(refused));
    flow->receives_used = 0;
    flow->released = flow->delivered;
    if (owes_credit(flow))
        verbs_push(&strand->base);
}

static void collect(struct verbs_pool *pool)
{
    struct ibv_wc completions[POLL_BATCH];
    const int count = ibv_poll_cq(pool->completions, POLL_BATCH, completions);
    if (count < 0)
        verbs_break_pool(pool, "the completion queue has failed");
    for (int i = 0; i < count; i++)
        take_completion(pool, &completions[i]);
    pool->drained = count >= 0 && count < POLL_BATCH;
}

bool verbs_await_stop(struct verbs_strand *strand)
{
    const uint64_t deadline = clock_now() + 20 * NS_PER_MS;
    while (!strand->flow.lost_receive && !strand->pool->port->dead && clock_now() < deadline) {
        collect(strand->pool);
        if (strand->pool->drained && !strand->flow.lost_receive)
            sched_yield(); /* a NIC in software needs the core */
    }
    return strand->flow.lost_receive;
}

void verbs_collect(struct verbs_driver *driver)
{
    for (struct verbs_pool *pool = driver->pools; pool; pool = pool->next) {
        verbs_pool_begin_poll(pool);
        if (pool->started || pool->draining)
            collect(pool);
    }
}

bool verbs_serve(struct verbs_driver *driver, const struct driver_events *events)
{
    const bool moved = driver->busy;
    while (driver->busy) {
        struct verbs_strand *strand = driver->busy;
        driver->busy = strand->flow.next_busy;
        strand->flow.is_busy = false;
        serve(strand, events);
    }
    for (struct verbs_pool *pool = driver->pools; pool; pool = pool->next)
        verbs_pool_end_poll(pool);
    return moved;
}
