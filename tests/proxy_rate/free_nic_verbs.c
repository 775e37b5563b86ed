/* The fake libibverbs, with its posting and polling replaced by the least that works. */
#include "tests/proxy_rate/free_nic_verbs.h"

#include <string.h>

#include "common/error.h"
#include "tests/support/check.h"
#include "tests/transport/net/verbs/fake_verbs.h"

/* It is emptied again and again, and then starts from its beginning. */
struct completions {
    int taken, added;
    struct ibv_wc entries[];
};

static struct verbs_library checking_library;

/* The provider uses no completion channel. */
static struct completions *completions_of(const struct ibv_cq *cq)
{
    return (struct completions *)cq->channel;
}

static void complete(const struct ibv_qp *qp, struct ibv_wc wc)
{
    struct completions *queue = completions_of(qp->send_cq);
    CHECK(queue->added < qp->send_cq->cqe);
    queue->entries[queue->added++] = wc;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **rejected)
{
    (void)rejected;
    for (; wr; wr = wr->next) {
        const uint32_t length = wr->num_sge ? wr->sg_list->length : 0;
        if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
            if (length > 0)
                memcpy((void *)wr->wr.rdma.remote_addr, (const void *)wr->sg_list->addr, length);
            complete(qp, (struct ibv_wc){.wr_id = ((struct fake_qp *)qp)->receive_id,
                                         .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                                         .byte_len = length,
                                         .imm_data = wr->imm_data});
        }
        if (wr->send_flags & IBV_SEND_SIGNALED)
            complete(qp, (struct ibv_wc){.wr_id = wr->wr_id});
    }
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **rejected)
{
    (void)rejected;
    ((struct fake_qp *)qp)->receive_id = wr->wr_id;
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *into)
{
    struct completions *queue = completions_of(cq);
    const int count = queue->added - queue->taken < most ? queue->added - queue->taken : most;
    memcpy(into, &queue->entries[queue->taken], (size_t)count * sizeof *into);
    queue->taken += count;
    if (queue->taken == queue->added || queue->taken > cq->cqe / 2) {
        queue->added -= queue->taken;
        memmove(queue->entries, &queue->entries[queue->taken], (size_t)queue->added * sizeof *into);
        queue->taken = 0;
    }
    return count;
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    struct ibv_context *context = checking_library.open_device(device);
    context->ops = (struct ibv_context_ops){
        .poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv};
    return context;
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
                                struct ibv_comp_channel *channel, int vector)
{
    CHECK(!channel);
    void *queue = calloc(1, sizeof(struct completions) + (size_t)size * sizeof(struct ibv_wc));
    CHECK(queue);
    return checking_library.create_cq(context, size, owner, queue, vector);
}

struct net_provider *free_nics_open(int count)
{
    static struct local_settings settings;
    static const struct log silent;
    for (int nic = 0; nic < count; nic++)
        fake_add_infiniband(phrase("mlx5_%d", nic).text);
    fake_load_peermem();
    struct verbs_library library = checking_library = fake_library();
    library.open_device = open_device;
    library.create_cq = create_cq;
    struct net_provider *provider = NULL;
    CHECK(local_settings_read(&settings, NULL) == MUSTER_OK &&
          verbs_open(&provider, &library, &settings, &silent, NULL) == MUSTER_OK);
    return provider;
}

int free_nics_count_qps(void)
{
    int count = 0;
    for (uint32_t number = 0; number <= fake.last_qp_num; number++)
        count += fake.qps[number] != NULL;
    return count;
}
