/* Captured calls replay correctly, on fresh data, between calls that are launched as usual. */
#include <cuda_runtime_api.h>

#include "tests/engine/call_list.h"

TestSuite(gpu_graph, .timeout = 120);

/* Enough to take every slot more than once, and to wrap flags of six bits. */
enum { REPLAYS = 24 };

static void require_cuda(const struct test_job *job, cudaError_t result, const char *action)
{
    REQUIRE(job, result == cudaSuccess, "cannot %s a graph: %s", action,
            cudaGetErrorString(result));
}

static void add_every_path(struct call_list *list)
{
    static const struct test_call calls[] = {
        {.type = MUSTER_FLOAT, .count = 3},
        {.type = MUSTER_HALF, .op = MUSTER_MULSUM, .count = 4 * MIB + 1, .in_place = true},
        {.kind = CALL_DEPENDENT, .plain_outputs = ALL_RANKS},
        {.type = MUSTER_INT32, .count = 20001, .placement = PLACE_SCATTERED, .plain_inputs = 1},
        {.operation = OPERATION_BROADCAST, .count = 999, .root = 1},
        {.operation = OPERATION_ALLTOALL, .count = 5001},
        {.operation = OPERATION_REDUCE, .count = MIB / 2, .root = 1},
        {CALL_SHIFT, MUSTER_UINT8, .count = 77, .distance = 1},
        {CALL_SHIFT, MUSTER_UINT8, .count = 8 * MIB, .distance = 1},
        {CALL_SHIFT, MUSTER_UINT8, .count = 8 * MIB, .plain_outputs = ALL_RANKS, .distance = 2,
         .same_group = true},
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        call_list_add(list, calls[i]);
}

/* Uploads the graphs, because a first launch might allocate while another rank's kernel waits. */
static void capture(struct call_list *list, cudaGraphExec_t *graphs)
{
    struct test_job *job = list->job;
    for (int i = 0; i < job->count; i++)
        require_cuda(job,
                     cudaStreamBeginCapture(test_job_select(job, i)->stream,
                                            cudaStreamCaptureModeThreadLocal),
                     "begin");
    call_list_launch(list);
    cudaGraph_t captured[TEST_JOB_MAX_RANKS] = {0};
    for (int i = 0; i < job->count; i++)
        require_cuda(job, cudaStreamEndCapture(test_job_select(job, i)->stream, &captured[i]),
                     "end");
    for (int i = 0; i < job->count; i++) {
        cudaStream_t stream = test_job_select(job, i)->stream;
        require_cuda(job, cudaGraphInstantiateWithFlags(&graphs[i], captured[i], 0), "build");
        require_cuda(job, cudaGraphUpload(graphs[i], stream), "upload");
        require_cuda(job, cudaGraphDestroy(captured[i]), "destroy");
    }
    test_job_sync(job);
}

static void replay(struct test_job *job, const cudaGraphExec_t *graphs)
{
    for (int i = 0; i < job->count; i++)
        require_cuda(job, cudaGraphLaunch(graphs[i], test_job_select(job, i)->stream), "launch");
}

static void run_graph(struct test_job *job, const void *context)
{
    (void)context;
    struct call_list captured = {.job = job};
    cudaGraphExec_t graphs[TEST_JOB_MAX_RANKS] = {0};
    add_every_path(&captured);
    capture(&captured, graphs);

    struct rng rng = rng_create(job->config.ranks);
    for (int turn = 0; turn < REPLAYS; turn++) {
        struct call_list plain = {.job = job, .end = captured.end, .number = REPLAYS + turn};
        call_list_add_random(&plain, &rng, turn % 4, 4 * MIB);
        call_list_fill(&captured);
        call_list_fill(&plain);
        if (turn % 2)
            call_list_launch(&plain);
        replay(job, graphs);
        if (turn % 2 == 0)
            call_list_launch(&plain);
        call_list_check(&captured);
        call_list_check(&plain);
    }
    for (int i = 0; i < job->count; i++)
        require_cuda(job, cudaGraphExecDestroy(graphs[i]), "destroy");
}

Test(gpu_graph, replays_are_exact_between_plain_launches)
{
    static const char *const protocols[] = {NULL, "LL", "Simple"};
    for (size_t i = 0; i < COUNT_OF(protocols); i++)
        test_job_run(&(struct test_job_config){.gpu = true,
                                               .ranks = 4 - (int)i,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 96 * MIB,
                                               .protocol = protocols[i]},
                     run_graph, NULL);
}

/* The host sees no call after the captures, so only a call hash on the GPU can tell. */
static void run_other_graphs(struct test_job *job, const void *context)
{
    (void)context;
    cudaGraphExec_t graphs[2][TEST_JOB_MAX_RANKS] = {0};
    for (int root = 0; root < 2; root++) {
        struct call_list list = {.job = job};
        call_list_add(
            &list, (struct test_call){.operation = OPERATION_BROADCAST, .count = 4, .root = root});
        capture(&list, graphs[root]);
    }
    replay(job, (cudaGraphExec_t[TEST_JOB_MAX_RANKS]){graphs[0][0], graphs[1][1]});
    replay(job, graphs[0]);
    test_job_wait(job);
    REQUIRE(job, muster_comm_status(job->locals[1].comm) == MUSTER_INVALID, "rank 1 says \"%s\"",
            muster_comm_error(job->locals[1].comm));
    for (int i = 0; i < 4; i++)
        require_cuda(job, cudaGraphExecDestroy(graphs[i / 2][i % 2]), "destroy");
}

Test(gpu_graph, ranks_that_have_replayed_different_graphs_take_no_data_from_each_other)
{
    test_job_run(&(struct test_job_config){.gpu = true, .ranks = 2, .arena_bytes = MIB},
                 run_other_graphs, NULL);
}

Test(gpu_graph, replays_are_exact_across_hosts)
{
    static const char *const hosts[] = {"aabb", "abc"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        test_job_run(
            &(struct test_job_config){
                .gpu = true, .ranks = 4 - (int)i, .arena_bytes = 96 * MIB, .hosts = hosts[i]},
            run_graph, NULL);
}

/* A rank that has its process to itself allocates the links of sends and shards in the capture. */
Test(gpu_graph, links_across_hosts_get_their_memory_during_a_capture)
{
    test_job_run(&(struct test_job_config){.gpu = true,
                                           .ranks = 2,
                                           .style = TEST_JOB_PROCESSES,
                                           .arena_bytes = 96 * MIB,
                                           .hosts = "ab"},
                 run_graph, NULL);
}
