/* A communicator's operations keep their order across streams and graphs. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/sizes.h"
#include "tests/nccl/nccl_fixture.h"

TestSuite(gpu_nccl_order, .timeout = 120, .init = fixture_on_gpu, .fini = fixture_clean_up);

#define CUDA(call) \
    cr_assert_eq((call), cudaSuccess, "%s: %s", #call, cudaGetErrorString(cudaGetLastError()))

enum { COUNT = 1 << 18 };

static int32_t *data[JOB_RANKS];
static void *others[JOB_RANKS];

static void open_with_two_streams_each(void)
{
    fixture_init_comms();
    EACH_RANK (rank) {
        data[rank] = fixture_new_series(COUNT, rank, 1);
        others[rank] = fixture_new_stream();
    }
}

static void sleep_briefly(void *unused)
{
    (void)unused;
    clock_sleep(100 * NS_PER_MS);
}

/* Neither order of these two gives the other's result. */
static void sum_on(void *const *on)
{
    IN_ONE_GROUP(ncclAllReduce(data[rank], data[rank], COUNT, INT, SUM, comms[rank], on[rank]));
}

static void broadcast_on(void *const *on)
{
    IN_ONE_GROUP(ncclBcast(data[rank], COUNT, INT, 2, comms[rank], on[rank]));
}

Test(gpu_nccl_order, a_call_waits_for_the_one_before_even_if_its_stream_is_destroyed)
{
    void *short_lived[JOB_RANKS];
    open_with_two_streams_each();
    EACH_RANK (rank) {
        CUDA(cudaStreamCreateWithFlags((cudaStream_t *)&short_lived[rank], cudaStreamNonBlocking));
        CUDA(cudaLaunchHostFunc(short_lived[rank], sleep_briefly, NULL));
    }
    sum_on(short_lived);
    EACH_RANK (rank)
        CUDA(cudaStreamDestroy(short_lived[rank]));
    broadcast_on(streams);
    fixture_require_series(data[0], COUNT, 3, 3);
}

Test(gpu_nccl_order, a_group_waits_for_all_its_streams_and_they_for_it)
{
    int32_t *late[JOB_RANKS], *copies[JOB_RANKS];
    open_with_two_streams_each();
    EACH_RANK (rank) {
        late[rank] = fixture_new_series(COUNT, 0, 0);
        copies[rank] = fixture_new_series(COUNT, 0, 0);
    }
    OK(ncclGroupStart());
    sum_on(streams);
    IN_ONE_GROUP(ncclAllReduce(late[rank], late[rank], COUNT, INT, SUM, comms[rank], others[rank]));
    CUDA(cudaLaunchHostFunc(others[0], sleep_briefly, NULL));
    CUDA(cudaMemsetAsync(late[0], 1, sizeof(int32_t[COUNT]), others[0]));
    OK(ncclGroupEnd());
    CUDA(cudaMemcpyAsync(copies[1], late[1], sizeof(int32_t[COUNT]), cudaMemcpyDefault, others[1]));
    fixture_require_series(copies[1], COUNT, 0x01010101, 0);
}

Test(gpu_nccl_order, a_graph_orders_its_branches_and_takes_its_place_among_plain_calls)
{
    cudaGraphExec_t graphs[JOB_RANKS];
    cudaEvent_t event = NULL;
    open_with_two_streams_each();
    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    EACH_RANK (rank) {
        CUDA(cudaStreamBeginCapture(streams[rank], cudaStreamCaptureModeGlobal));
        CUDA(cudaEventRecord(event, streams[rank]));
        CUDA(cudaStreamWaitEvent(others[rank], event, 0));
        CUDA(cudaLaunchHostFunc(others[rank], sleep_briefly, NULL));
    }
    sum_on(others);
    broadcast_on(streams);
    cudaGraph_t captured[JOB_RANKS];
    EACH_RANK (rank)
        CUDA(cudaStreamEndCapture(streams[rank], &captured[rank]));
    EACH_RANK (rank) {
        CUDA(cudaGraphInstantiateWithFlags(&graphs[rank], captured[rank], 0));
        CUDA(cudaGraphUpload(graphs[rank], streams[rank]));
    }
    fixture_require_series(data[1], COUNT, 1, 1);
    EACH_RANK (rank)
        CUDA(cudaGraphLaunch(graphs[rank], streams[rank]));
    sum_on(others);
    EACH_RANK (rank)
        CUDA(cudaGraphLaunch(graphs[rank], streams[rank]));
    fixture_require_series(data[0], COUNT, 27, 27);
}

static void count_event_nodes(cudaGraph_t graph, int *waits, int *records)
{
    cudaGraphNode_t nodes[64];
    size_t count = COUNT_OF(nodes);
    CUDA(cudaGraphGetNodes(graph, nodes, &count));
    for (size_t i = 0; i < count; i++) {
        enum cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
        CUDA(cudaGraphNodeGetType(nodes[i], &type));
        *waits += type == cudaGraphNodeTypeWaitEvent;
        *records += type == cudaGraphNodeTypeEventRecord;
    }
}

/* The last call is late, and follows a call of no elements on a second branch. */
static void capture_four_calls(cudaGraphExec_t *graphs, bool allocates)
{
    cudaEvent_t event = NULL;
    void *memory[JOB_RANKS];
    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    EACH_RANK (rank) {
        CUDA(cudaStreamBeginCapture(streams[rank], cudaStreamCaptureModeGlobal));
        if (allocates)
            CUDA(cudaMallocAsync(&memory[rank], 1, streams[rank]));
        CUDA(cudaEventRecord(event, streams[rank]));
        CUDA(cudaStreamWaitEvent(others[rank], event, 0));
        CUDA(cudaLaunchHostFunc(others[rank], sleep_briefly, NULL));
    }
    sum_on(streams);
    IN_ONE_GROUP(ncclBcast(data[rank], 0, INT, 2, comms[rank], others[rank]));
    IN_ONE_GROUP(ncclBcast(data[rank], 0, INT, 2, comms[rank], streams[rank]));
    sum_on(streams);
    cudaGraph_t captured[JOB_RANKS];
    EACH_RANK (rank) {
        if (allocates)
            CUDA(cudaFreeAsync(memory[rank], streams[rank]));
        CUDA(cudaStreamEndCapture(streams[rank], &captured[rank]));
    }
    EACH_RANK (rank) {
        int waits = 0, records = 0;
        count_event_nodes(captured[rank], &waits, &records);
        cr_assert(waits == 1 && records == 1, "%d waits and %d records", waits, records);
        CUDA(cudaGraphInstantiateWithFlags(&graphs[rank], captured[rank], 0));
        CUDA(cudaGraphUpload(graphs[rank], streams[rank]));
    }
}

/* Each sum multiplies by three. The plain calls all use one stream, and must wait all the same. */
static void run_plain_calls_between_launches(bool allocates)
{
    cudaGraphExec_t graphs[JOB_RANKS];
    open_with_two_streams_each();
    sum_on(others);
    fixture_require_series(data[0], COUNT, 3, 3);
    capture_four_calls(graphs, allocates);
    for (int launch = 0; launch < 2; launch++) {
        EACH_RANK (rank)
            CUDA(cudaGraphLaunch(graphs[rank], streams[rank]));
        sum_on(others);
    }
    EACH_RANK (rank)
        CUDA(cudaStreamSynchronize(others[rank]));
    int32_t first = 0;
    CUDA(cudaMemcpy(&first, data[0], sizeof first, cudaMemcpyDefault));
    cr_assert_eq(first, 3 * 27 * 27,
                 "the last plain call did not wait for all the calls before it");
    fixture_require_series(data[0], COUNT, 3 * 27 * 27, 3 * 27 * 27);
}

Test(gpu_nccl_order, a_graph_records_one_event_and_that_follows_its_last_call)
{
    run_plain_calls_between_launches(false);
}

Test(gpu_nccl_order, a_graph_that_allocates_memory_keeps_the_order_too)
{
    run_plain_calls_between_launches(true);
}

Test(gpu_nccl_order, two_communicators_run_at_once_in_opposite_orders)
{
    nccl_comm *second[JOB_RANKS];
    int32_t *more[JOB_RANKS];
    open_with_two_streams_each();
    IN_ONE_GROUP(ncclCommSplit(comms[rank], 0, 0, &second[rank], NULL));
    EACH_RANK (rank)
        more[rank] = fixture_new_series(COUNT, 5, 0);
    EACH_RANK (rank)
        for (int turn = 0; turn < 2; turn++)
            OK((rank + turn) % 2 ? ncclAllReduce(more[rank], more[rank], COUNT, INT, SUM,
                                                 second[rank], others[rank])
                                 : ncclAllReduce(data[rank], data[rank], COUNT, INT, SUM,
                                                 comms[rank], streams[rank]));
    fixture_require_series(data[1], COUNT, 3, 3);
    fixture_require_series(more[2], COUNT, 15, 0);
    IN_ONE_GROUP(ncclCommDestroy(second[rank]));
}

Test(gpu_nccl_order, an_abort_ends_a_kernel_that_waits_and_the_others_learn_of_it)
{
    open_with_two_streams_each();
    OK(ncclAllReduce(data[0], data[0], COUNT, INT, SUM, comms[0], streams[0]));
    sleep_briefly(NULL);
    OK(ncclCommAbort(comms[0]));
    comms[0] = NULL;
    CUDA(cudaStreamQuery(streams[0]));
    REFUSED(NCCL_REMOTE_ERROR, "ncclCommAbort", fixture_wait_result(comms[1]));
}

Test(gpu_nccl_order, a_stalled_operation_holds_its_stream_until_the_abort)
{
    nccl_window *windows[JOB_RANKS];
    nccl_result state = NCCL_SUCCESS;
    setenv("MUSTER_TIMEOUT", "3", 1);
    open_with_two_streams_each();
    IN_ONE_GROUP(
        ncclCommWindowRegister(comms[rank], data[rank], sizeof(int32_t[COUNT]), &windows[rank], 1));
    OK(ncclAllReduce(data[0], data[0], COUNT, INT, SUM, comms[0], streams[0]));
    OK(ncclAllReduce(data[2], data[2], COUNT, INT, SUM, comms[2], streams[2]));
    for (; state == NCCL_SUCCESS; sleep_briefly(NULL))
        OK(ncclCommGetAsyncError(comms[0], &state));
    REFUSED(NCCL_REMOTE_ERROR, "cause: rank 1 (", state);
    cr_assert_eq(cudaStreamQuery(streams[0]), cudaErrorNotReady);
    cr_assert_eq(cudaStreamQuery(streams[2]), cudaErrorNotReady);
    OK(ncclCommWindowDeregister(comms[0], windows[0]));
    OK(ncclCommAbort(comms[0]));
    comms[0] = NULL;
    CUDA(cudaStreamQuery(streams[0]));
}

Test(gpu_nccl_order, a_window_may_be_registered_while_a_graph_is_captured)
{
    nccl_window *windows[JOB_RANKS];
    cudaGraph_t graph = NULL;
    open_with_two_streams_each();
    CUDA(cudaStreamBeginCapture(others[0], cudaStreamCaptureModeGlobal));
    IN_ONE_GROUP(
        ncclCommWindowRegister(comms[rank], data[rank], sizeof(int32_t[COUNT]), &windows[rank], 1));
    CUDA(cudaStreamEndCapture(others[0], &graph));
    sum_on(streams);
    fixture_require_series(data[1], COUNT, 3, 3);
}
