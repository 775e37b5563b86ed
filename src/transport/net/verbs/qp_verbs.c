/* Creating, connecting and destroying a strand's queue pairs. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "transport/net/verbs/internal_verbs.h"

enum {
    CARD_MAGIC = 0x3176554d,
    NUMBER_MASK = 0xffffff, /* queue pairs and packets have numbers of 24 bits */
    FIRST_MULTICAST_LID = 0xc000,
    PAIR_BYTES = 16 << 10, /* about what the queues of a pair lock */
    RNR_TIMER = 12,        /* 0.64 ms */
    RNR_FOR_EVER = 7,
    RESOLVE_TRIES = 3
};

_Static_assert(sizeof(struct verbs_card) <= sizeof(struct strand_card), "a card must fit");

static struct ibv_qp *create_pair(const struct verbs_port *port, struct ibv_cq *completions,
                                  struct ibv_qp_cap room)
{
    room.max_send_sge = room.max_recv_sge = 1;
    struct ibv_qp_init_attr wanted = {
        .send_cq = completions, .recv_cq = completions, .cap = room, .qp_type = IBV_QPT_RC};
    return port->driver->library.create_qp(port->domain, &wanted);
}

static struct ibv_qp_cap room_for_frames(const struct verbs_port *port)
{
    return (struct ibv_qp_cap){.max_send_wr = VERBS_SEND_DEPTH,
                               .max_recv_wr = VERBS_RECEIVE_DEPTH,
                               .max_inline_data = port->inline_bytes};
}

muster_status verbs_try_pair(struct verbs_port *port, muster_error *why)
{
    /* No query gives the limit. 92 bytes fill a request of 128 on ConnectX. */
    static const uint32_t inline_sizes[] = {92, sizeof(struct verbs_entry), 0};
    const struct verbs_library *library = &port->driver->library;
    struct ibv_cq *completions = library->create_cq(port->context, 1, NULL, NULL, 0);
    if (!completions)
        return verbs_fail_to_lock(port, "create a completion queue", PAIR_BYTES, why);

    struct ibv_qp *pair = NULL;
    for (size_t i = 0; i < sizeof inline_sizes / sizeof *inline_sizes && !pair; i++) {
        port->inline_bytes = inline_sizes[i];
        pair = create_pair(port, completions, room_for_frames(port));
    }
    muster_status status = MUSTER_OK;
    if (pair)
        library->destroy_qp(pair);
    else if (errno == EOPNOTSUPP)
        status = FAIL(why, MUSTER_UNSUPPORTED, "no RC queue pairs (measure it with --engine nccl)");
    else
        status = verbs_fail_to_lock(port, "create a queue pair", PAIR_BYTES, why);
    library->destroy_cq(completions);
    return status;
}

static muster_status add_pair(struct verbs_strand *strand, struct ibv_qp **pair,
                              struct ibv_qp_cap room, unsigned access, muster_error *error)
{
    const struct verbs_port *port = strand->pool->port;
    *pair = create_pair(port, strand->pool->completions, room);
    if (!*pair)
        return verbs_fail_to_lock(port, "create a queue pair", PAIR_BYTES, error);
    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT, .port_num = port->number, .qp_access_flags = access};
    if (port->route.infiniband)
        init.pkey_index = (uint16_t)port->driver->settings->ib_pkey;
    const int refused = port->driver->library.modify_qp(
        *pair, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (refused)
        return FAIL(error, MUSTER_DEVICE, "%s cannot initialise a queue pair: %s", port->name,
                    strerror(refused));
    return MUSTER_OK;
}

static struct ibv_ah_attr way_to(const struct verbs_strand *strand, const struct verbs_route *to)
{
    const struct verbs_port *port = strand->pool->port;
    const struct local_settings *settings = port->driver->settings;
    const struct verbs_route *from = &strand->mine.route;
    struct ibv_ah_attr way = {
        .dlid = from->infiniband ? to->lid : 0,
        .sl = (uint8_t)settings->ib_sl,
        .port_num = port->number,
        .is_global = !from->infiniband || from->needs_grh || to->needs_grh ||
                     memcmp(from->gid, to->gid, sizeof to->gid / 2) != 0,
    };
    if (way.is_global) {
        memcpy(way.grh.dgid.raw, to->gid, sizeof to->gid);
        way.grh.sgid_index = from->gid_index;
        way.grh.hop_limit = UINT8_MAX;
        way.grh.traffic_class = from->infiniband ? 0 : (uint8_t)settings->ib_tc;
    }
    return way;
}

static muster_status make_ready_to_receive(const struct verbs_strand *strand, struct ibv_qp *pair,
                                           const struct verbs_card *to, muster_error *error)
{
    const struct verbs_port *port = strand->pool->port;
    const struct verbs_route *from = &strand->mine.route;
    struct ibv_qp_attr ready = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = from->mtu < to->route.mtu ? from->mtu : to->route.mtu,
        .dest_qp_num = to->queue_pair,
        .rq_psn = to->first_packet,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = RNR_TIMER,
        .ah_attr = way_to(strand, &to->route),
    };

    /* On RoCE the kernel looks for the peer's MAC address here, and gives up after a second. */
    int refused = ETIMEDOUT;
    for (int tries = 0; tries < RESOLVE_TRIES && refused == ETIMEDOUT; tries++)
        refused = port->driver->library.modify_qp(
            pair, &ready,
            IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (!refused)
        return MUSTER_OK;
    const struct ip_address ends[2] = {verbs_route_address(from), verbs_route_address(&to->route)};
    char texts[2][IP_TEXT_SIZE];
    return FAIL(error, refused == ETIMEDOUT ? MUSTER_TIMEOUT : MUSTER_DEVICE,
                "%s cannot reach %s from its GID %u (%s): %s", port->name,
                ip_text(&ends[1], texts[1]), from->gid_index, ip_text(&ends[0], texts[0]),
                strerror(refused));
}

static muster_status connect_pair(const struct verbs_strand *strand, struct ibv_qp *pair,
                                  const struct verbs_card *to, muster_error *error)
{
    const struct verbs_port *port = strand->pool->port;
    TRY(make_ready_to_receive(strand, pair, to, error));
    struct ibv_qp_attr ready = {
        .qp_state = IBV_QPS_RTS,
        .timeout = (uint8_t)port->driver->settings->ib_timeout,
        .retry_cnt = (uint8_t)port->driver->settings->ib_retry_count,
        .rnr_retry = RNR_FOR_EVER,
        .sq_psn = strand->mine.first_packet,
        .max_rd_atomic = 1,
    };
    const int refused = port->driver->library.modify_qp(
        pair, &ready,
        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
            IBV_QP_MAX_QP_RD_ATOMIC);
    if (refused)
        return FAIL(error, MUSTER_DEVICE, "%s cannot make a queue pair ready to send: %s",
                    port->name, strerror(refused));
    return MUSTER_OK;
}

static muster_status write_card(struct verbs_strand *strand, const struct grant *grant,
                                muster_error *error)
{
    const struct verbs_port *port = strand->pool->port;
    struct verbs_card *card = &strand->mine;

    /* The padding crosses the network too. */
    memset(card, 0, sizeof *card);
    card->magic = CARD_MAGIC;
    muster_error why;
    if (verbs_route_find(port, &card->route, &why) != MUSTER_OK)
        return FAIL(error, MUSTER_DEVICE, "%s: %s", port->name, why.text);

    /* Late packets for an earlier queue pair of the same number must not fit this one's sequence.
     */
    card->first_packet = (uint32_t)(clock_now() * UINT64_C(0x9e3779b97f4a7c15) >> 40);
    card->ring.address = (uintptr_t)strand->mailbox->in;
    card->ring.bytes = sizeof strand->mailbox->in;
    card->ring.key = strand->pool->mr->rkey;
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        const struct region *region = &port->driver->regions[kind];
        if (grant->bytes[kind] == 0)
            continue;
        if (grant->start[kind] > region->bytes ||
            grant->bytes[kind] > region->bytes - grant->start[kind])
            return FAIL(error, MUSTER_INVALID, "a grant lies outside the registered memory");
        card->grants[kind].address = (uintptr_t)region->start + grant->start[kind];
        card->grants[kind].bytes = grant->bytes[kind];
        card->grants[kind].key = port->keys[kind]->rkey;
    }
    return MUSTER_OK;
}

static muster_status equip(struct verbs_strand *strand, const struct grant *grant,
                           muster_error *error)
{
    const struct verbs_port *port = strand->pool->port;
    TRY(write_card(strand, grant, error));
    TRY(add_pair(strand, &strand->pair, room_for_frames(port), IBV_ACCESS_REMOTE_WRITE, error));
    strand->mine.queue_pair = strand->pair->qp_num;
    const int refused = verbs_post_receives(strand, VERBS_RECEIVE_DEPTH);
    if (refused)
        return FAIL(error, MUSTER_DEVICE, "%s cannot post receives: %s", port->name,
                    strerror(refused));
    if (!port->driver->regions[REGION_BULK].on_gpu)
        return MUSTER_OK;

    const struct ibv_qp_cap room = {.max_send_wr = 1, .max_recv_wr = 1};
    TRY(add_pair(strand, &strand->flusher, room, IBV_ACCESS_REMOTE_READ, error));
    struct verbs_card itself = strand->mine;
    itself.queue_pair = strand->flusher->qp_num;
    return connect_pair(strand, strand->flusher, &itself, error);
}

muster_status verbs_strand_open(struct driver_base *base, int nic, const struct grant *grant,
                                struct strand **opened, struct strand_card *mine,
                                muster_error *error)
{
    struct verbs_port *port = &((struct verbs_driver *)base)->ports[nic];
    if (port->dead)
        return FAIL(error, MUSTER_DEVICE, "%s has had a fatal error", port->name);
    if (base->refused >> nic & 1)
        return FAIL(error, MUSTER_DEVICE, "%s cannot reach the GPU's memory", port->name);
    verbs_dismantle_stopped(port);
    struct verbs_strand *strand = NULL;
    TRY(verbs_pool_take(port, &strand, error));
    strand->base.owner = NULL;
    const muster_status status = equip(strand, grant, error);
    if (status != MUSTER_OK) {
        verbs_strand_close(&strand->base);
        return status;
    }
    *mine = (struct strand_card){0};
    memcpy(mine->bytes, &strand->mine, sizeof strand->mine);
    *opened = &strand->base;
    return MUSTER_OK;
}

static bool matches(const struct verbs_target *theirs, const struct verbs_target *mine)
{
    return theirs->bytes == mine->bytes && theirs->address <= UINT64_MAX - theirs->bytes;
}

/* What is wrong with the peer's card, or NULL. */
static const char *find_flaw(const struct verbs_card *card, const struct verbs_card *mine)
{
    const struct verbs_route *route = &card->route;
    if (card->magic != CARD_MAGIC)
        return "is not from this version of the verbs driver";
    if (card->queue_pair < 2 || card->queue_pair > NUMBER_MASK || card->first_packet > NUMBER_MASK)
        return "has an impossible queue pair or packet number";
    if (route->mtu < IBV_MTU_256 || route->mtu > IBV_MTU_4096)
        return "has an impossible MTU";
    if (route->infiniband != mine->route.infiniband)
        return "is of another kind: InfiniBand and RoCE cannot talk to each other";
    if (route->infiniband && (route->lid == 0 || route->lid >= FIRST_MULTICAST_LID))
        return "has an impossible LID";
    if (verbs_route_address(route).version != verbs_route_address(&mine->route).version)
        return "has a GID of another IP version";
    if (!matches(&card->ring, &mine->ring) ||
        !matches(&card->grants[REGION_CONTROL], &mine->grants[REGION_CONTROL]) ||
        !matches(&card->grants[REGION_BULK], &mine->grants[REGION_BULK]))
        return "offers memory that does not match this rank's";
    return NULL;
}

muster_status verbs_strand_join(struct strand *base, const struct strand_card *theirs,
                                muster_error *error)
{
    struct verbs_strand *strand = (struct verbs_strand *)base;
    memcpy(&strand->theirs, theirs->bytes, sizeof strand->theirs);
    const char *flaw = find_flaw(&strand->theirs, &strand->mine);
    if (flaw)
        return FAIL(error, MUSTER_PEER, "the peer of %s %s", strand->pool->port->name, flaw);
    return connect_pair(strand, strand->pair, &strand->theirs, error);
}

void verbs_strand_start(struct strand *base, int socket)
{
    struct verbs_strand *strand = (struct verbs_strand *)base;
    if (socket >= 0)
        close(socket);
    strand->flow.started = true;
    strand->pool->started++;

    /* The peer may have started first. */
    verbs_attend(strand);
}

/* Either call alone stops the NIC from touching memory for the pair. */
static void stop(const struct verbs_port *port, struct ibv_qp *pair)
{
    port->driver->library.modify_qp(pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                                    IBV_QP_STATE);
}

static void destroy(const struct verbs_port *port, struct ibv_qp **pair)
{
    if (!*pair)
        return;
    const int refused = port->driver->library.destroy_qp(*pair);
    if (refused)
        log_line(port->driver->log, LOG_WARN, "RDMA: %s cannot destroy a queue pair: %s",
                 port->name, strerror(refused));
    *pair = NULL;
}

static void dismantle(struct verbs_strand *strand)
{
    const struct verbs_port *port = strand->pool->port;
    destroy(port, &strand->pair);
    if (strand->flusher)
        stop(port, strand->flusher);
    destroy(port, &strand->flusher);
    verbs_pool_return(strand);
}

/*
 * Destroying a queue pair is slow, and may wait seconds for packets that a dead port holds. So one
 * that is proved to have stopped is left to the next thread that opens a strand on its port.
 */
void verbs_strand_close(struct strand *base)
{
    struct verbs_strand *strand = (struct verbs_strand *)base;
    struct verbs_port *port = strand->pool->port;
    if (strand->pair)
        stop(port, strand->pair);
    const bool started = strand->flow.started;
    if (started) {
        strand->flow.started = false;
        strand->pool->started--;
    }
    if (!started || !verbs_await_stop(strand)) {
        dismantle(strand);
        return;
    }
    strand->next_stopped = port->stopped;
    while (!atomic_compare_exchange_weak(&port->stopped, &strand->next_stopped, strand))
        continue;
}

void verbs_dismantle_stopped(struct verbs_port *port)
{
    for (struct verbs_strand *strand = atomic_exchange(&port->stopped, NULL), *next; strand;
         strand = next) {
        next = strand->next_stopped;
        dismantle(strand);
    }
}
