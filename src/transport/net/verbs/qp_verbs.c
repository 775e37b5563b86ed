/* Creating, connecting and destroying a conn's QPs. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "transport/net/verbs/internal_verbs.h"

enum {
    CONN_INFO_MAGIC = 0x3476554d,
    NUMBER_MASK = 0xffffff, /* QPs and packets have numbers of 24 bits */
    FIRST_MULTICAST_LID = 0xc000,
    QP_LOCKED_BYTES = 48 << 10, /* about how much memory a QP locks */
    RNR_TIMER = 12,             /* 0.64 ms */
    RNR_RETRY_INFINITE = 7,
    RESOLVE_TRIES = 3
};

_Static_assert(sizeof(struct verbs_conn_info) <= sizeof(struct net_conn_info),
               "the conn info must fit");

static struct ibv_qp *create_qp(const struct verbs_port *port, struct ibv_cq *cq,
                                struct ibv_qp_cap cap)
{
    cap.max_send_sge = cap.max_recv_sge = 1;
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = IBV_QPT_RC};
    return port->provider->library.create_qp(port->pd, &attr);
}

static struct ibv_qp_cap frame_qp_cap(const struct verbs_port *port)
{
    return (struct ibv_qp_cap){.max_send_wr = VERBS_SEND_DEPTH,
                               .max_recv_wr = VERBS_RECEIVE_DEPTH,
                               .max_inline_data = port->inline_bytes};
}

muster_status verbs_probe_qp(struct verbs_port *port, muster_error *why)
{
    /* No query gives the limit. 92 bytes fill a WQE of 128 bytes on ConnectX. */
    static const uint32_t inline_sizes[] = {92, sizeof(struct verbs_ring_entry), 0};
    const struct verbs_library *library = &port->provider->library;
    struct ibv_cq *cq = library->create_cq(port->context, 1, NULL, NULL, 0);
    if (!cq)
        return verbs_fail_to_lock(port, "create a completion queue", QP_LOCKED_BYTES, why);

    struct ibv_qp *qp = NULL;
    for (size_t i = 0; i < sizeof inline_sizes / sizeof *inline_sizes && !qp; i++) {
        port->inline_bytes = inline_sizes[i];
        qp = create_qp(port, cq, frame_qp_cap(port));
    }
    muster_status status = MUSTER_OK;
    if (qp)
        library->destroy_qp(qp);
    else if (errno == EOPNOTSUPP)
        status = FAIL(why, MUSTER_UNSUPPORTED, "no RC queue pairs (measure it with --engine nccl)");
    else
        status = verbs_fail_to_lock(port, "create a queue pair", QP_LOCKED_BYTES, why);
    library->destroy_cq(cq);
    return status;
}

static muster_status create_qp_in_init(struct verbs_conn *conn, struct ibv_qp **qp,
                                       struct ibv_qp_cap cap, unsigned access, muster_error *error)
{
    const struct verbs_port *port = conn->pool->port;
    *qp = create_qp(port, conn->pool->cq, cap);
    if (!*qp)
        return verbs_fail_to_lock(port, "create a queue pair", QP_LOCKED_BYTES, error);
    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT, .port_num = port->number, .qp_access_flags = access};
    if (port->address.infiniband)
        init.pkey_index = (uint16_t)port->provider->settings->ib_pkey;
    const int failure = port->provider->library.modify_qp(
        *qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (failure)
        return FAIL(error, MUSTER_DEVICE, "%s cannot initialise a queue pair: %s", port->name,
                    strerror(failure));
    return MUSTER_OK;
}

static struct ibv_ah_attr make_ah_attr(const struct verbs_conn *conn,
                                       const struct verbs_address *to)
{
    const struct verbs_port *port = conn->pool->port;
    const struct local_settings *settings = port->provider->settings;
    const struct verbs_address *from = &conn->mine.address;
    const bool routed = from->infiniband && !verbs_same_subnet(from, to);
    if (routed && !to->flid)
        log_line(port->provider->log, LOG_WARN,
                 "RDMA: the peer of %s is in another subnet but has no FLID; trying its LID",
                 port->name);
    struct ibv_ah_attr ah = {
        .dlid = routed && to->flid ? to->flid
                : from->infiniband ? to->lid
                                   : 0,
        .sl = (uint8_t)settings->ib_sl,
        .port_num = port->number,
        .is_global = !from->infiniband || from->needs_grh || to->needs_grh || routed,
    };
    if (ah.is_global) {
        memcpy(ah.grh.dgid.raw, to->gid, sizeof to->gid);
        ah.grh.sgid_index = from->gid_index;
        ah.grh.hop_limit = UINT8_MAX;
        ah.grh.traffic_class = from->infiniband ? 0 : (uint8_t)settings->ib_tc;
    }
    return ah;
}

/* Only flush QPs read. */
static uint8_t max_reads(const struct verbs_conn *conn, const struct ibv_qp *qp)
{
    return qp == conn->qp ? 1 : conn->pool->port->max_reads;
}

static muster_status modify_qp_to_rtr(const struct verbs_conn *conn, struct ibv_qp *qp,
                                      const struct verbs_conn_info *to, muster_error *error)
{
    const struct verbs_port *port = conn->pool->port;
    const struct verbs_address *from = &conn->mine.address;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = from->mtu < to->address.mtu ? from->mtu : to->address.mtu,
        .dest_qp_num = to->qp_num,
        .rq_psn = to->psn,
        .max_dest_rd_atomic = max_reads(conn, qp),
        .min_rnr_timer = RNR_TIMER,
        .ah_attr = make_ah_attr(conn, &to->address),
    };

    /* On RoCE the kernel looks for the peer's MAC address here, and gives up after a second. */
    int failure = ETIMEDOUT;
    for (int tries = 0; tries < RESOLVE_TRIES && failure == ETIMEDOUT; tries++)
        failure = port->provider->library.modify_qp(
            qp, &attr,
            IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (!failure)
        return MUSTER_OK;
    const struct ip_address ends[2] = {verbs_address_ip(from), verbs_address_ip(&to->address)};
    char texts[2][IP_TEXT_SIZE];
    return FAIL(error, failure == ETIMEDOUT ? MUSTER_TIMEOUT : MUSTER_DEVICE,
                "%s cannot reach %s from its GID %u (%s): %s", port->name,
                ip_text(&ends[1], texts[1]), from->gid_index, ip_text(&ends[0], texts[0]),
                strerror(failure));
}

static muster_status connect_qp(const struct verbs_conn *conn, struct ibv_qp *qp,
                                const struct verbs_conn_info *to, muster_error *error)
{
    const struct verbs_port *port = conn->pool->port;
    TRY(modify_qp_to_rtr(conn, qp, to, error));
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTS,
        .timeout = (uint8_t)port->provider->settings->ib_timeout,
        .retry_cnt = (uint8_t)port->provider->settings->ib_retry_count,
        .rnr_retry = RNR_RETRY_INFINITE,
        .sq_psn = conn->mine.psn,
        .max_rd_atomic = max_reads(conn, qp),
    };
    const int failure = port->provider->library.modify_qp(
        qp, &attr,
        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
            IBV_QP_MAX_QP_RD_ATOMIC);
    if (failure)
        return FAIL(error, MUSTER_DEVICE, "%s cannot make a queue pair ready to send: %s",
                    port->name, strerror(failure));
    return MUSTER_OK;
}

static muster_status fill_conn_info(struct verbs_conn *conn, const struct net_remote_range *range,
                                    muster_error *error)
{
    const struct verbs_port *port = conn->pool->port;
    struct verbs_conn_info *info = &conn->mine;

    /* The struct's padding crosses the network too. */
    memset(info, 0, sizeof *info);
    info->magic = CONN_INFO_MAGIC;
    muster_error why;
    if (verbs_address_find(port, &info->address, &why) != MUSTER_OK)
        return FAIL(error, MUSTER_DEVICE, "%s: %s", port->name, why.text);

    /* Late packets for an earlier QP of the same number must not fit this QP's sequence. */
    info->psn = (uint32_t)(clock_now() * UINT64_C(0x9e3779b97f4a7c15) >> 40);
    info->ring.address = (uintptr_t)conn->memory->in;
    info->ring.bytes = sizeof conn->memory->in;
    info->ring.rkey = conn->pool->mr->rkey;
    if (!verbs_describe_range(port, range, info->ranges))
        return FAIL(error, MUSTER_INVALID, "a remote range lies outside the registered memory");
    return MUSTER_OK;
}

/*
 * ECE has three steps. The dialing end offers its options. The accepting end sets them, connects
 * its QP, and answers with the options that its NIC has accepted. The dialing end sets the answer.
 */
static muster_status check_ece(const struct verbs_conn *conn, int failure, muster_error *error)
{
    if (!failure || failure == EOPNOTSUPP)
        return MUSTER_OK;
    return FAIL(error, MUSTER_DEVICE,
                "%s cannot negotiate ECE: %s (NCCL_IB_ECE_ENABLE=0 turns it off)",
                conn->pool->port->name, strerror(failure));
}

static muster_status query_ece(struct verbs_conn *conn, muster_error *error)
{
    const struct verbs_provider *provider = conn->pool->port->provider;
    if (provider->settings->ib_ece == FEATURE_OFF || !provider->library.query_ece ||
        !provider->library.set_ece)
        return MUSTER_OK;
    struct ibv_ece ece = {0};
    const int failure = provider->library.query_ece(conn->qp, &ece);
    conn->mine.ece =
        failure ? (struct verbs_ece){0} : (struct verbs_ece){ece.vendor_id, ece.options};
    return check_ece(conn, failure, error);
}

/* A NIC refuses the options of another vendor. */
static muster_status set_ece(struct verbs_conn *conn, muster_error *error)
{
    const struct verbs_ece *theirs = &conn->theirs.ece;
    struct ibv_ece ece = {.vendor_id = theirs->vendor, .options = theirs->options};
    const bool shared =
        theirs->options && theirs->vendor && theirs->vendor == conn->mine.ece.vendor;
    const int failure =
        shared ? conn->pool->port->provider->library.set_ece(conn->qp, &ece) : EOPNOTSUPP;
    if (failure)
        conn->mine.ece = (struct verbs_ece){0};
    return check_ece(conn, failure, error);
}

/* Replaces the pool's flush QP. The conns that have the old QP keep it until they close. */
static muster_status renew_flush_qp(struct verbs_conn *conn, muster_error *error)
{
    struct verbs_cq_pool *pool = conn->pool;
    verbs_release_flush_qp(pool->port, &pool->flush_qp);
    struct verbs_flush_qp *flush_qp = pool->flush_qp = calloc(1, sizeof *flush_qp);
    if (!flush_qp)
        return FAIL_MEMORY(error, "no memory for a queue pair of %s", pool->port->name);
    flush_qp->users = 1;
    const struct ibv_qp_cap cap = {.max_send_wr = (uint32_t)pool->size * VERBS_FLUSHES_PER_CONN,
                                   .max_recv_wr = 1};
    TRY(create_qp_in_init(conn, &flush_qp->qp, cap, IBV_ACCESS_REMOTE_READ, error));
    struct verbs_conn_info itself = conn->mine;
    itself.qp_num = flush_qp->qp->qp_num;
    TRY(connect_qp(conn, flush_qp->qp, &itself, error));

    /* Without an address, a QP that could not be connected is never shared. */
    flush_qp->address = conn->mine.address;
    return MUSTER_OK;
}

static muster_status share_flush_qp(struct verbs_conn *conn, muster_error *error)
{
    struct verbs_cq_pool *pool = conn->pool;
    pthread_mutex_lock(&pool->port->provider->pool_lock);
    const bool usable =
        !atomic_exchange(&pool->flush_qp_failed, false) && pool->flush_qp &&
        memcmp(&pool->flush_qp->address, &conn->mine.address, sizeof conn->mine.address) == 0;
    const muster_status status = usable ? MUSTER_OK : renew_flush_qp(conn, error);
    if (status == MUSTER_OK) {
        conn->flush_qp = pool->flush_qp;
        conn->flush_qp->users++;
    }
    pthread_mutex_unlock(&pool->port->provider->pool_lock);
    return status;
}

static bool has_gpu_memory(const struct verbs_port *port, const struct net_remote_range *range)
{
    return port->provider->regions[REGION_DATA].on_gpu && range->bytes[REGION_DATA] > 0;
}

static muster_status create_qps(struct verbs_conn *conn, const struct net_remote_range *range,
                                muster_error *error)
{
    const struct verbs_port *port = conn->pool->port;
    TRY(fill_conn_info(conn, range, error));

    /* A later range may be in GPU memory although range 0 is not. */
    if (port->provider->regions[REGION_DATA].on_gpu && port->mrs[REGION_DATA] && !port->uses_mirror)
        TRY(share_flush_qp(conn, error));
    TRY(create_qp_in_init(conn, &conn->qp, frame_qp_cap(port), IBV_ACCESS_REMOTE_WRITE, error));
    conn->mine.qp_num = conn->qp->qp_num;
    const int failure = verbs_post_receives(conn, VERBS_RECEIVE_DEPTH);
    if (failure)
        return FAIL(error, MUSTER_DEVICE, "%s cannot post receives: %s", port->name,
                    strerror(failure));
    return query_ece(conn, error);
}

muster_status verbs_conn_open(struct net_provider *base, int nic,
                              const struct net_remote_range *range, struct net_conn **opened,
                              struct net_conn_info *mine, muster_error *error)
{
    struct verbs_port *port = &((struct verbs_provider *)base)->ports[nic];
    if (port->dead)
        return FAIL(error, MUSTER_DEVICE, "%s has had a fatal error", port->name);
    if (base->refused >> nic & 1 && has_gpu_memory(port, range))
        return FAIL(error, MUSTER_DEVICE, "%s cannot reach the GPU's memory", port->name);
    verbs_destroy_stopped_conns(port);
    struct verbs_conn *conn = NULL;
    TRY(verbs_pool_acquire(port, &conn, error));
    conn->base.owner = NULL;
    conn->range = range;
    const muster_status status = create_qps(conn, range, error);
    if (status != MUSTER_OK) {
        verbs_conn_close(&conn->base);
        return status;
    }
    verbs_conn_answer(&conn->base, mine);
    *opened = &conn->base;
    return MUSTER_OK;
}

static bool matches(const struct verbs_remote_range *theirs, const struct verbs_remote_range *mine)
{
    return theirs->bytes == mine->bytes && theirs->address <= UINT64_MAX - theirs->bytes;
}

/* What is wrong with the peer's conn info, or NULL. */
static const char *check_conn_info(const struct verbs_conn_info *info,
                                   const struct verbs_conn_info *mine)
{
    const struct verbs_address *port_address = &info->address;
    if (info->magic != CONN_INFO_MAGIC)
        return "is not from this version of the verbs provider";
    if (info->qp_num < 2 || info->qp_num > NUMBER_MASK || info->psn > NUMBER_MASK)
        return "has an impossible queue pair or packet number";
    if (port_address->mtu < IBV_MTU_256 || port_address->mtu > IBV_MTU_4096)
        return "has an impossible MTU";
    if (port_address->infiniband != mine->address.infiniband)
        return "is of another kind: InfiniBand and RoCE cannot talk to each other";
    if (port_address->infiniband &&
        (port_address->lid == 0 || port_address->lid >= FIRST_MULTICAST_LID ||
         port_address->flid >= FIRST_MULTICAST_LID))
        return "has an impossible LID";
    if (verbs_address_ip(port_address).version != verbs_address_ip(&mine->address).version)
        return "has a GID of another IP version";
    if (!matches(&info->ring, &mine->ring) ||
        !matches(&info->ranges[REGION_CONTROL], &mine->ranges[REGION_CONTROL]) ||
        !matches(&info->ranges[REGION_DATA], &mine->ranges[REGION_DATA]))
        return "offers memory that does not match this rank's";
    return NULL;
}

muster_status verbs_conn_connect(struct net_conn *base, const struct net_conn_info *theirs,
                                 muster_error *error)
{
    struct verbs_conn *conn = (struct verbs_conn *)base;
    memcpy(&conn->theirs, theirs->bytes, sizeof conn->theirs);
    const char *problem = check_conn_info(&conn->theirs, &conn->mine);
    if (problem)
        return FAIL(error, MUSTER_PEER, "the peer of %s %s", conn->pool->port->name, problem);
    TRY(set_ece(conn, error));
    TRY(connect_qp(conn, conn->qp, &conn->theirs, error));
    if (conn->mine.ece.vendor)
        TRY(query_ece(conn, error));
    const struct verbs_port *port = conn->pool->port;
    log_line(port->provider->log, LOG_TRACE, "RDMA: queue pair %u of %s has the ECE options %#x",
             conn->mine.qp_num, port->name, conn->mine.ece.options);
    return MUSTER_OK;
}

void verbs_conn_answer(const struct net_conn *base, struct net_conn_info *mine)
{
    const struct verbs_conn *conn = (const struct verbs_conn *)base;
    *mine = (struct net_conn_info){0};
    memcpy(mine->bytes, &conn->mine, sizeof conn->mine);
}

void verbs_conn_start(struct net_conn *base, int socket)
{
    struct verbs_conn *conn = (struct verbs_conn *)base;
    if (socket >= 0)
        close(socket);
    memcpy(conn->state.own_ranges[0], conn->mine.ranges, sizeof conn->mine.ranges);
    memcpy(conn->state.peer_ranges[0], conn->theirs.ranges, sizeof conn->theirs.ranges);
    conn->state.notices_queued = conn->state.notices_received = 1;
    conn->state.started = true;
    conn->pool->started++;

    /* The peer may have started first. */
    verbs_mark_busy(conn);
}

/* Either of these two calls alone stops the NIC from touching memory for the QP. */
static void modify_qp_to_error(const struct verbs_port *port, struct ibv_qp *qp)
{
    port->provider->library.modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                                      IBV_QP_STATE);
}

static void destroy_qp(const struct verbs_port *port, struct ibv_qp **qp)
{
    if (!*qp)
        return;
    const int failure = port->provider->library.destroy_qp(*qp);
    if (failure)
        log_line(port->provider->log, LOG_WARN, "RDMA: %s cannot destroy a queue pair: %s",
                 port->name, strerror(failure));
    *qp = NULL;
}

void verbs_release_flush_qp(const struct verbs_port *port, struct verbs_flush_qp **flush_qp)
{
    struct verbs_flush_qp *released = *flush_qp;
    *flush_qp = NULL;
    if (!released || --released->users > 0)
        return;
    if (released->qp)
        modify_qp_to_error(port, released->qp);
    destroy_qp(port, &released->qp);
    free(released);
}

static void destroy_conn(struct verbs_conn *conn)
{
    const struct verbs_port *port = conn->pool->port;
    destroy_qp(port, &conn->qp);
    verbs_release_flush_qp(port, &conn->flush_qp);
    verbs_pool_release(conn);
}

/*
 * Destroying a QP is slow, and may wait seconds for packets that a dead port holds. So a QP that is
 * known to have stopped is left to the next thread that opens a conn on its port.
 */
void verbs_conn_close(struct net_conn *base)
{
    struct verbs_conn *conn = (struct verbs_conn *)base;
    struct verbs_port *port = conn->pool->port;
    if (conn->qp)
        modify_qp_to_error(port, conn->qp);
    const bool started = conn->state.started;
    if (started) {
        conn->state.started = false;
        conn->pool->started--;
    }
    if (!started || !verbs_await_qp_stop(conn)) {
        destroy_conn(conn);
        return;
    }
    conn->next_stopped = port->stopped;
    while (!atomic_compare_exchange_weak(&port->stopped, &conn->next_stopped, conn))
        continue;
}

void verbs_destroy_stopped_conns(struct verbs_port *port)
{
    for (struct verbs_conn *conn = atomic_exchange(&port->stopped, NULL), *next; conn;
         conn = next) {
        next = conn->next_stopped;
        destroy_conn(conn);
    }
}
