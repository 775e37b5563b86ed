/*
 * The start-up test of NVLS. A multicast object that the driver has set up without complaint can
 * still be misrouted in the switches, so an all_reduce runs through one, on every channel.
 */
#include <stdlib.h>

#include "common/error.h"
#include "common/exec/executor_status.h"
#include "engine/comm.h"

enum { SLICE_BYTES = 2048 };

/* Never zero, so that every rank counts; and small enough for the sum to be exact in any order. */
static float pattern_value(int rank, size_t index)
{
    const uint64_t key = (uint64_t)rank << 32 | index;
    return (float)(1 + (key * UINT64_C(0x9e3779b97f4a7c15) >> 48));
}

static size_t share_bytes(const muster_comm *comm)
{
    return (size_t)comm->methods.sizes.channels * SLICE_BYTES;
}

static size_t buffer_bytes(const muster_comm *comm)
{
    return share_bytes(comm) * comm->ranks;
}

static muster_status copy(muster_comm *comm, void *to, const void *from, size_t bytes,
                          muster_error *error)
{
    TRY(comm->device_ops->copy(to, from, bytes, comm->stream, error));
    return device_wait(comm->device_ops, comm->stream, comm->timeout_ns, error);
}

/* The window holds the input, and then the output, which starts as zeros. */
static muster_status fill_window(struct nvls_selftest *test, muster_comm *comm, muster_error *error)
{
    const struct ipc_memory ipc = window_ipc_memory(comm);
    const size_t count = buffer_bytes(comm) / sizeof(float);
    test->window = (muster_window){.comm = comm, .bytes = 2 * buffer_bytes(comm)};
    test->values = calloc(1, test->window.bytes);
    if (!test->values)
        return FAIL_MEMORY(error, "out of memory");
    for (size_t i = 0; i < count; i++)
        test->values[i] = pattern_value(comm->rank, i);
    if (comm->settings.fault == FAULT_NVLS && comm->settings.fault_rank == comm->rank)
        test->values[count - 1] = 0;
    void *memory = NULL;
    TRY(ipc.ops->allocate(&ipc, &memory, test->window.bytes, error));
    test->window.memory = memory;
    return copy(comm, memory, test->values, test->window.bytes, error);
}

muster_status nvls_selftest_prepare(struct nvls_selftest *test, muster_comm *comm,
                                    muster_error *error)
{
    TRY(bootstrap_agree(comm->bootstrap, fill_window(test, comm, error), error));
    TRY(window_map(&test->window, error));
    return window_bind(&test->window, error);
}

static struct work make_work(const struct nvls_selftest *test, const muster_comm *comm)
{
    int index = 0;
    while (algorithms[index]->family != ALGORITHM_NVLS ||
           algorithms[index]->operation != OPERATION_ALL_REDUCE)
        index++;
    const struct sliced_plan sliced = {*comm->methods.plans[index], share_bytes(comm), SLICE_BYTES};
    struct work work = {.sliced = sliced,
                        .staged = sliced,
                        .input = test->window.memory,
                        .output = test->window.memory + buffer_bytes(comm),
                        .bytes = buffer_bytes(comm),
                        .channels = comm->methods.sizes.channels,
                        .operation = OPERATION_ALL_REDUCE,
                        .type = MUSTER_FLOAT,
                        .op = MUSTER_SUM,
                        .protocol = PROTOCOL_SIMPLE};
    window_fill_work(&work, &test->window, &test->window);
    return work;
}

muster_status nvls_selftest_run(struct nvls_selftest *test, muster_comm *comm, muster_error *error)
{
    const struct work work = make_work(test, comm);
    const struct executor_batch batch = {.works = &work, .work_count = 1, .stream = comm->stream};
    const uint64_t deadline = comm_selftest_timeout(comm);
    comm->executor->endpoint.timeout_ns = deadline;
    TRY(comm->executor_ops->submit(comm->executor, &batch, error));
    progress_run(&comm, 1, NULL);
    return device_wait(comm->device_ops, comm->stream, comm->timeout_ns + deadline, error);
}

muster_status nvls_selftest_check(struct nvls_selftest *test, muster_comm *comm,
                                  muster_error *error)
{
    const struct stall *stall = executor_status_stall(comm->executor->exec_status);
    if (stall)
        return FAIL(error, MUSTER_TIMEOUT, "it waited in vain for rank %u", stall->peer);
    const size_t bytes = buffer_bytes(comm);
    TRY(copy(comm, test->values, test->window.memory + bytes, bytes, error));
    for (size_t i = 0; i < bytes / sizeof(float); i++) {
        float sum = 0;
        for (int rank = 0; rank < comm->ranks; rank++)
            sum += pattern_value(rank, i);
        if (test->values[i] != sum)
            return FAIL(error, MUSTER_DEVICE, "it got %.9g for %.9g in the share of rank %zu",
                        test->values[i], sum, i * sizeof(float) / share_bytes(comm));
    }
    return MUSTER_OK;
}

void nvls_selftest_close(struct nvls_selftest *test, const muster_comm *comm)
{
    const struct ipc_memory ipc = window_ipc_memory(comm);
    if (test->window.memory) {
        window_close(&test->window);
        ipc.ops->release(&ipc, test->window.memory);
    }
    free(test->values);
    *test = (struct nvls_selftest){0};
}
