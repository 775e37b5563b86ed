/* The start-up test of links. */
#include "engine/init/link_selftest.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "engine/comm.h"

enum { SLICE_BYTES = 256 };

/*
 * The buffer holds all sends, then all receives, each by local rank and then by protocol. LL128 has
 * no p2p ops, so its test is an alltoall, whose plan lies after the receives.
 */
struct link_selftest {
    muster_comm *comm;
    int local_ranks;
    int local_rank;
    const struct plan *plan; /* NULL except under LL128 */
    uint32_t slice_bytes;
    size_t per_peer;
    size_t send_bytes; /* of all sends */
    char *device;
    char *host;
    struct p2p_op p2p_ops[2 * BASIC_PROTOCOLS * ISLAND_MAX_RANKS];
};

/* Never zero, so that a byte that was not written cannot pass. */
static char pattern_byte(int from, int to, size_t index)
{
    const uint64_t key = (uint64_t)from << 48 | (uint64_t)to << 32 | index;
    return (char)(1 + (key * UINT64_C(0x9e3779b97f4a7c15) >> 32) % 255);
}

/* Simple goes first: on a dead link it waits without holding up the block's other p2p ops. */
static size_t list_p2p_ops(struct link_selftest *test)
{
    const muster_comm *comm = test->comm;
    const size_t message_bytes = test->per_peer / BASIC_PROTOCOLS;
    size_t count = 0;
    for (int distance = 1; distance < test->local_ranks; distance++) {
        for (int protocol = PROTOCOL_SIMPLE; protocol >= PROTOCOL_LL; protocol--) {
            for (int kind = P2P_OP_SEND; kind <= P2P_OP_RECEIVE; kind++, count++) {
                const int step = kind == P2P_OP_SEND ? distance : test->local_ranks - distance;
                const int peer = (test->local_rank + step) % test->local_ranks;
                const int rank = layout_local_peer(&comm->link_map.layout, comm->rank, peer);
                const struct fifo_link *link =
                    &comm->transports.links.table[TRAFFIC_P2P * comm->ranks + rank];
                test->p2p_ops[count] = (struct p2p_op){
                    .buffer = test->device + kind * test->send_bytes +
                              (peer * BASIC_PROTOCOLS + protocol) * message_bytes,
                    .bytes = message_bytes,
                    .slice_bytes = test->slice_bytes,
                    .after = protocol == PROTOCOL_LL ? count - 1 : 0,
                    .peer = rank,
                    .channels = link->sizes.channels,
                    .operation = OPERATION_P2P,
                    .kind = kind,
                    .protocol = protocol,
                };
            }
        }
    }
    return count;
}

static struct work alltoall_of(const struct link_selftest *test)
{
    struct work work = {.sliced = {*test->plan, test->per_peer, .slice_bytes = test->slice_bytes},
                        .input = test->device,
                        .output = test->device + test->send_bytes,
                        .bytes = test->send_bytes,
                        .channels = test->comm->methods.sizes.channels,
                        .operation = OPERATION_ALLTOALL,
                        .protocol = PROTOCOL_LL128};
    work.sliced.plan.image = test->device + 2 * test->send_bytes;
    return work;
}

static size_t bytes_of(const struct link_selftest *test)
{
    return 2 * test->send_bytes + (test->plan ? plan_image_bytes(test->plan) : 0);
}

static muster_status run_on_device(struct link_selftest *test, muster_error *error)
{
    muster_comm *comm = test->comm;
    const struct work work = test->plan ? alltoall_of(test) : (struct work){0};
    const struct executor_batch batch = {.works = &work,
                                         .work_count = test->plan != NULL,
                                         .p2p_ops = test->p2p_ops,
                                         .p2p_count = test->plan ? 0 : list_p2p_ops(test),
                                         .stream = comm->device.stream};
    TRY(comm_copy(comm, test->device, test->host, bytes_of(test), error));
    TRY(bootstrap_barrier(comm->bootstrap, error));
    TRY(progress_run_selftest(comm, &batch, error));

    /* A copy to the host may wait for other ranks' kernels, so let them all finish first. */
    TRY(bootstrap_barrier(comm->bootstrap, error));
    return comm_copy(comm, test->host, test->device, 2 * test->send_bytes, error);
}

static muster_status fill_run_and_check(struct link_selftest *test, bool inject_fault,
                                        uint8_t *failed, muster_error *error)
{
    const size_t per_peer = test->per_peer;
    if (test->plan)
        memcpy(test->host + 2 * test->send_bytes, test->plan->image, plan_image_bytes(test->plan));
    for (int peer = 0; peer < test->local_ranks; peer++)
        for (size_t i = 0; i < per_peer; i++)
            test->host[peer * per_peer + i] = (char)(pattern_byte(test->local_rank, peer, i) ^
                                                     (inject_fault && i == per_peer - 1));
    TRY(run_on_device(test, error));
    for (int peer = 0; peer < test->local_ranks; peer++)
        for (size_t i = 0; i < per_peer && peer != test->local_rank; i++)
            failed[peer] |= test->host[test->send_bytes + peer * per_peer + i] !=
                            pattern_byte(peer, test->local_rank, i);
    return MUSTER_OK;
}

/* Each channel carries at least one slice under each protocol. */
static muster_status test_links(muster_comm *comm, const struct plan *plan, uint32_t slice_bytes,
                                bool inject_fault, uint8_t *failed, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    struct link_selftest test = {comm, layout_local_ranks(layout, comm->rank),
                                 layout->local_rank_of[comm->rank], plan,
                                 .slice_bytes = slice_bytes};
    test.per_peer =
        (size_t)comm->methods.sizes.channels * slice_bytes * (plan ? 1 : BASIC_PROTOCOLS);
    test.send_bytes = test.per_peer * test.local_ranks;
    test.host = calloc(1, bytes_of(&test));
    if (!test.host)
        return FAIL_MEMORY(error, "out of memory");
    muster_status status =
        comm->device.ops->allocate((void **)&test.device, bytes_of(&test), error);
    if (status == MUSTER_OK)
        status = fill_run_and_check(&test, inject_fault, failed, error);
    comm->device.ops->release(test.device);
    free(test.host);
    return status;
}

/* The job is one island here. A failure is final, since LL128 has no other transport. */
static muster_status test_ll128(muster_comm *comm, uint32_t slice_bytes, muster_error *error)
{
    struct plan plan;
    uint8_t failed[ISLAND_MAX_RANKS] = {0};
    TRY(algorithm_plan(&alltoall_one_shot, &comm->link_map.layout, comm->rank, 0, &plan, error));
    const muster_status status = test_links(comm, &plan, slice_bytes, false, failed, error);
    plan_free(&plan);
    TRY(status);

    /* One lost line holds up the step, and with it the data of healthy peers. */
    const struct stall *stall = executor_status_stall(comm->device.executor->exec_status);
    const uint8_t *wrong = memchr(failed, true, sizeof failed);
    if (!stall && !wrong)
        return MUSTER_OK;
    return FAIL(error, MUSTER_DEVICE,
                "the link from rank %d to rank %d failed its pattern test under LL128, though it "
                "passed under LL and Simple; take LL128 out of NCCL_PROTO",
                stall ? stall->peer : (int)(wrong - failed), comm->rank);
}

muster_status link_selftest_run(muster_comm *comm, bool inject_fault,
                                uint8_t failed[ISLAND_MAX_RANKS], muster_error *error)
{
    TRY(test_links(comm, NULL, SLICE_BYTES, inject_fault, failed, error));
    const uint32_t ll128_bytes = comm->methods.sizes.slot_bytes[PROTOCOL_LL128];
    if (ll128_bytes == 0)
        return MUSTER_OK;

    /* A rank that has found a bad link has halted, and the others would wait for it. */
    int64_t found = memchr(failed, true, ISLAND_MAX_RANKS) != NULL;
    TRY(bootstrap_max(comm->bootstrap, &found, error));
    return found ? MUSTER_OK : test_ll128(comm, size_min(ll128_bytes, LL128_TILE_DATA), error);
}
