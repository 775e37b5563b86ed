/*
 * The fake libibverbs: queues. WRs are carried out when any CQ is polled. As in Soft-RoCE, a
 * destroyed QP's completions stay where they are.
 */
#include <errno.h>
#include <string.h>

#include "tests/support/check.h"
#include "tests/transport/net/verbs/fake_verbs.h"

struct fake_cq {
    struct ibv_cq cq;
    uint64_t added, taken;
    struct {
        struct ibv_wc wc;
        uint64_t frees; /* its QP's send queue up to here, once it is polled */
    } entries[];
};

static void complete(struct fake_qp *fake_qp, struct ibv_wc wc, uint64_t frees)
{
    struct fake_cq *queue = (struct fake_cq *)fake_qp->qp.send_cq;
    const uint64_t size = (uint64_t)queue->cq.cqe;
    CHECK(queue->added - queue->taken < size);
    wc.qp_num = fake_qp->qp.qp_num;
    queue->entries[queue->added % size].wc = wc;
    queue->entries[queue->added++ % size].frees = frees;
}

/* A failed completion defines no opcode. */
void fake_fail_qp(struct fake_qp *fake_qp, enum ibv_wc_status status)
{
    struct ibv_wc wc = {.status = status, .opcode = IBV_WC_BIND_MW};
    fake_qp->qp.state = IBV_QPS_ERR;
    for (; fake_qp->executed < fake_qp->posted; wc.status = IBV_WC_WR_FLUSH_ERR) {
        wc.wr_id = fake_qp->sends[fake_qp->executed++ % fake_qp->cap.max_send_wr].wr.wr_id;
        complete(fake_qp, wc, fake_qp->executed);
    }
    for (wc.wr_id = fake_qp->receive_id; fake_qp->receives > 0; fake_qp->receives--)
        complete(fake_qp, wc, 0);
}

static char *translate_address(const struct fake_qp *fake_qp, uint32_t number, uint64_t address,
                               uint32_t length, unsigned access, char *on_gpu)
{
    CHECK(number < FAKE_OBJECTS && fake.mrs[number]);
    const struct fake_mr *key = fake.mrs[number];
    const uint64_t offset = address - (uintptr_t)key->mr.addr;
    CHECK(key->mr.pd == fake_qp->qp.pd && (key->access & access) == access);
    CHECK(offset < key->mr.length && length <= key->mr.length - offset);
    return key->mr.addr == fake.gpu ? on_gpu + offset : (char *)address;
}

static const struct fake_port *port_of(const struct fake_qp *fake_qp)
{
    return &fake_device_of(fake_qp->qp.context)->ports[fake_qp->attributes.port_num - 1];
}

/* Another InfiniBand subnet knows a port only by the FLID in its GID 1, if it has that GID. */
static uint16_t lid_for(const struct fake_port *port, const struct fake_port *sender, bool *routed)
{
    const uint8_t *gid = port->gids[1].gid.raw;
    *routed = memcmp(port->gids[0].gid.raw, sender->gids[0].gid.raw, 8) != 0;
    const uint16_t flid = (uint16_t)(gid[4] << 8 | gid[5]);
    return *routed && flid ? flid : port->attributes.lid;
}

static void check_connection(const struct fake_qp *from, const struct fake_qp *to)
{
    const struct ibv_ah_attr *way = &from->attributes.ah_attr;
    const struct fake_port *port = port_of(to);
    CHECK(to->attributes.dest_qp_num == from->qp.qp_num);
    CHECK(to->attributes.rq_psn == from->attributes.sq_psn);
    CHECK(to->attributes.path_mtu == from->attributes.path_mtu);
    CHECK(from->attributes.path_mtu <= port_of(from)->attributes.active_mtu);
    bool routed = false;
    CHECK(way->dlid == lid_for(port, port_of(from), &routed) &&
          way->port_num == from->attributes.port_num);
    CHECK(way->is_global || (port->attributes.link_layer == IBV_LINK_LAYER_INFINIBAND && !routed));
    CHECK(from->ece_options == to->ece_options);
    CHECK(!way->is_global ||
          memcmp(&way->grh.dgid, &port->gids[to->attributes.ah_attr.grh.sgid_index],
                 sizeof way->grh.dgid) == 0);
}

static void move_bytes(const struct fake_qp *from, const struct fake_qp *to,
                       const struct fake_wr *request)
{
    const struct ibv_send_wr *wr = &request->wr;
    const struct ibv_sge *sge = &request->sge;
    const bool reads = wr->opcode == IBV_WR_RDMA_READ;
    const unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    CHECK(to->attributes.qp_access_flags & access);
    if (wr->num_sge == 0)
        return;
    char *far = translate_address(to, ~wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, sge->length,
                                  access, fake.gpu_written);
    if (reads) {
        CHECK(from->attributes.max_rd_atomic > 0 &&
              to->attributes.max_dest_rd_atomic >= from->attributes.max_rd_atomic);
        memcpy(translate_address(from, sge->lkey, sge->addr, sge->length, IBV_ACCESS_LOCAL_WRITE,
                                 NULL),
               far, sge->length);
        if (fake.mrs[~wr->wr.rdma.rkey]->mr.addr == fake.gpu)
            memcpy(fake.gpu_visible, fake.gpu_written, fake.gpu_bytes);
    } else if (wr->send_flags & IBV_SEND_INLINE) {
        memcpy(far, request->copy, sge->length);
    } else {
        memcpy(far, translate_address(from, sge->lkey, sge->addr, sge->length, 0, fake.gpu_written),
               sge->length);
    }
}

static bool execute_next(struct fake_qp *fake_qp)
{
    const struct fake_wr *request = &fake_qp->sends[fake_qp->executed % fake_qp->cap.max_send_wr];
    const bool reads = request->wr.opcode == IBV_WR_RDMA_READ;
    struct fake_qp *to = fake.qps[fake_qp->attributes.dest_qp_num];
    if (fake_qp->executed == fake_qp->posted || (reads && fake.holds_reads) ||
        fake_device_of(fake_qp->qp.context)->is_cut)
        return false;
    if (fake.isolates_rails && to && to->qp.context->device != fake_qp->qp.context->device)
        return false;
    if (!to || to->qp.state == IBV_QPS_ERR || (reads && fake.read_status)) {
        fake_fail_qp(fake_qp, reads ? fake.read_status : IBV_WC_RETRY_EXC_ERR);
        return false;
    }
    check_connection(fake_qp, to);
    move_bytes(fake_qp, to, request);
    fake_qp->executed++;
    fake.reads += reads;
    if (request->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        struct ibv_wc wc = {.wr_id = to->receive_id,
                            .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                            .byte_len = request->sge.length,
                            .imm_data = request->wr.imm_data};
        CHECK(to->receives-- > 0);
        if (fake.tamper)
            fake.tamper(&wc);
        complete(to, wc, 0);
    }
    if (request->wr.send_flags & IBV_SEND_SIGNALED)
        complete(fake_qp, (struct ibv_wc){.wr_id = request->wr.wr_id}, fake_qp->executed);
    return true;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *into)
{
    struct fake_cq *queue = (struct fake_cq *)cq;
    if (fake_refuses("poll_cq"))
        return -1;
    pthread_mutex_lock(&fake.lock);
    fake_device_of(cq->context)->polls++;
    const bool has_enough = queue->added - queue->taken >= (uint64_t)most;
    for (uint32_t number = 0; !has_enough && number <= fake.last_qp_num; number++)
        while (fake.qps[number] && execute_next(fake.qps[number]))
            continue;
    int count = 0;
    for (; count < most && queue->taken < queue->added; count++) {
        const uint64_t at = queue->taken++ % (uint64_t)cq->cqe;
        struct fake_qp *fake_qp = fake.qps[queue->entries[at].wc.qp_num];
        into[count] = queue->entries[at].wc;
        if (fake_qp && queue->entries[at].frees)
            fake_qp->freed = queue->entries[at].frees;
    }
    pthread_mutex_unlock(&fake.lock);
    return count;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **rejected)
{
    struct fake_qp *fake_qp = (struct fake_qp *)qp;
    *rejected = wr;
    if (fake_refuses("post_send"))
        return errno;
    pthread_mutex_lock(&fake.lock);
    CHECK(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR);
    for (fake.doorbells++; wr; wr = wr->next) {
        /* ConnectX takes an SGE of no bytes for an SGE of 2 GiB. */
        CHECK(fake_qp->posted - fake_qp->freed < fake_qp->cap.max_send_wr);
        CHECK(wr->num_sge == 0 || (wr->num_sge == 1 && wr->sg_list->length > 0));
        struct fake_wr *request = &fake_qp->sends[fake_qp->posted++ % fake_qp->cap.max_send_wr];
        request->wr = *wr;
        request->sge = wr->num_sge ? *wr->sg_list : (struct ibv_sge){0};
        fake.signals += (wr->send_flags & IBV_SEND_SIGNALED) != 0;
        if (wr->send_flags & IBV_SEND_INLINE) {
            CHECK(wr->num_sge && request->sge.length <= fake_qp->cap.max_inline_data);
            memcpy(request->copy, (const void *)request->sge.addr, request->sge.length);
            fake.inlined++;
        }
    }
    if (qp->state == IBV_QPS_ERR)
        fake_fail_qp(fake_qp, IBV_WC_WR_FLUSH_ERR);
    pthread_mutex_unlock(&fake.lock);
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **rejected)
{
    struct fake_qp *fake_qp = (struct fake_qp *)qp;
    *rejected = wr;
    if (fake_refuses("post_recv"))
        return errno;
    pthread_mutex_lock(&fake.lock);
    CHECK(qp->state != IBV_QPS_RESET);
    for (; wr; wr = wr->next) {
        CHECK(fake_qp->receives++ < fake_qp->cap.max_recv_wr);
        fake_qp->receive_id = wr->wr_id;
    }
    if (qp->state == IBV_QPS_ERR)
        fake_fail_qp(fake_qp, IBV_WC_WR_FLUSH_ERR);
    pthread_mutex_unlock(&fake.lock);
    return 0;
}

const struct ibv_context_ops fake_operations = {
    .poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv};

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
                                struct ibv_comp_channel *channel, int vector)
{
    CHECK(size > 0 && size <= fake_device_of(context)->attributes.max_cqe && vector == 0);
    if (fake_refuses("create_cq"))
        return NULL;
    struct fake_cq *queue = fake_new(sizeof *queue + (size_t)size * sizeof *queue->entries);
    queue->cq =
        (struct ibv_cq){.context = context, .channel = channel, .cq_context = owner, .cqe = size};
    return &queue->cq;
}

static int destroy_cq(struct ibv_cq *cq)
{
    pthread_mutex_lock(&fake.lock);
    for (uint32_t number = 0; number <= fake.last_qp_num; number++)
        CHECK(!fake.qps[number] || fake.qps[number]->qp.send_cq != cq);
    pthread_mutex_unlock(&fake.lock);
    return fake_delete(cq);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    CHECK(wanted->qp_type == IBV_QPT_RC && wanted->send_cq == wanted->recv_cq);
    CHECK(wanted->send_cq->context == pd->context && wanted->cap.max_send_wr > 0);
    errno = EINVAL;
    if (wanted->cap.max_inline_data > fake_device_of(pd->context)->max_inline ||
        fake_refuses("create_qp"))
        return NULL;
    struct fake_qp *fake_qp =
        fake_new(sizeof *fake_qp + wanted->cap.max_send_wr * sizeof *fake_qp->sends);
    pthread_mutex_lock(&fake.lock);
    CHECK(++fake.last_qp_num < FAKE_OBJECTS);
    fake_qp->qp = (struct ibv_qp){
        .context = pd->context, .pd = pd, .send_cq = wanted->send_cq, .qp_num = fake.last_qp_num};
    fake_qp->cap = wanted->cap;
    fake_qp->ece_offer = fake_device_of(pd->context)->ece.options;
    fake.qps[fake.last_qp_num] = fake_qp;
    pthread_mutex_unlock(&fake.lock);
    return &fake_qp->qp;
}

/* The masks are those that ibv_modify_qp(3) requires of an RC QP. */
static void make_transition(struct fake_qp *fake_qp, const struct ibv_qp_attr *given, int mask)
{
    struct ibv_qp_attr *set = &fake_qp->attributes;
    const struct fake_device *device = fake_device_of(fake_qp->qp.context);
    CHECK(given->qp_state == IBV_QPS_ERR || given->qp_state == fake_qp->qp.state + 1);
    if (given->qp_state == IBV_QPS_INIT) {
        CHECK(mask == (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
        CHECK(given->port_num >= 1 && given->port_num <= 2);
        fake_qp->physical_port = fake_next_physical_port(fake_qp->qp.context);
        set->port_num = given->port_num;
        set->pkey_index = given->pkey_index;
        set->qp_access_flags = given->qp_access_flags;
    } else if (given->qp_state == IBV_QPS_RTR) {
        CHECK(mask == (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
        CHECK(given->rq_psn < 1 << 24 && given->dest_qp_num < 1 << 24);
        CHECK(given->path_mtu >= IBV_MTU_256 && given->path_mtu <= IBV_MTU_4096);
        CHECK(given->max_dest_rd_atomic <= device->attributes.max_qp_rd_atom);
        if (fake_qp->ece_wanted)
            fake_qp->ece_offer = fake_qp->ece_options = fake_qp->ece_wanted & device->ece.options;
        set->ah_attr = given->ah_attr;
        set->path_mtu = given->path_mtu;
        set->dest_qp_num = given->dest_qp_num % FAKE_OBJECTS;
        set->rq_psn = given->rq_psn;
        set->max_dest_rd_atomic = given->max_dest_rd_atomic;
    } else if (given->qp_state == IBV_QPS_RTS) {
        CHECK(mask == (IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
                       IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT));
        CHECK(given->timeout < 32 && given->retry_cnt < 8 && given->rnr_retry < 8);
        CHECK(given->max_rd_atomic <= device->attributes.max_qp_init_rd_atom);
        set->sq_psn = given->sq_psn;
        set->max_rd_atomic = given->max_rd_atomic;
        set->retry_cnt = given->retry_cnt;
        set->timeout = given->timeout;
    } else {
        CHECK(given->qp_state == IBV_QPS_ERR && mask == 0);
        fake_fail_qp(fake_qp, IBV_WC_WR_FLUSH_ERR);
    }
    fake_qp->qp.state = given->qp_state;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *given, int mask)
{
    CHECK(mask & IBV_QP_STATE);
    if (fake_refuses("modify_qp"))
        return errno;
    pthread_mutex_lock(&fake.lock);
    make_transition((struct fake_qp *)qp, given, mask & ~IBV_QP_STATE);
    pthread_mutex_unlock(&fake.lock);
    return 0;
}

static int query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    const uint32_t vendor = fake_device_of(qp->context)->ece.vendor_id;
    if (!vendor)
        return EOPNOTSUPP;
    *ece = (struct ibv_ece){.vendor_id = vendor, .options = ((struct fake_qp *)qp)->ece_offer};
    return fake_refuses("query_ece") ? errno : 0;
}

/* As in mlx5, the options take effect at RTR, and a query returns none until then. */
static int set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    const uint32_t vendor = fake_device_of(qp->context)->ece.vendor_id;
    CHECK(qp->state <= IBV_QPS_INIT);
    if (!vendor)
        return EOPNOTSUPP;
    if (ece->comp_mask || ece->vendor_id != vendor)
        return EINVAL;
    if (fake_refuses("set_ece"))
        return errno;
    ((struct fake_qp *)qp)->ece_wanted = ece->options;
    ((struct fake_qp *)qp)->ece_offer = 0;
    return 0;
}

static int destroy_qp(struct ibv_qp *qp)
{
    pthread_mutex_lock(&fake.lock);
    fake.qps[qp->qp_num] = NULL;
    pthread_mutex_unlock(&fake.lock);
    return fake_delete(qp);
}

void fake_add_queues(struct verbs_library *library)
{
    library->create_cq = create_cq;
    library->destroy_cq = destroy_cq;
    library->create_qp = create_qp;
    library->modify_qp = modify_qp;
    library->destroy_qp = destroy_qp;
    library->query_ece = query_ece;
    library->set_ece = set_ece;
}
