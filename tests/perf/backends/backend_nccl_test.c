/* --engine nccl without a GPU: how the library is loaded, and which calls it gets. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/nccl_abi.h"
#include "common/nccl_profiler.h"
#include "perf/backends/backend.h"
#include "tests/mocks/nccl.h"
#include "tests/support/command.h"

static struct backend_library library;
static struct session *session;
static struct mock_nccl *mock;
static muster_error error;

static const struct backend *const nccl = &backend_nccl;

#define SUCCEEDS(args) cr_assert_eq((args), MUSTER_OK, "%s", error.text)

/* Requires these calls, and no others, since it was last asked. */
static void require_calls(const char *calls)
{
    cr_assert_str_eq(mock->call_log, calls, "expected %s, got %s", calls, mock->call_log);
    mock->call_log[0] = '\0';
}

static void connect_rank(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/mocks/libnccl.so", command_build_folder());
    setenv("MUSTER_NCCL_LIB", path, 1);
    SUCCEEDS(nccl->load(&library, &(struct options){0}, &error));
    mock = dlsym(dlopen(path, RTLD_NOW), "mock_nccl");
    session = calloc(1, nccl->session_size);
    cr_assert(mock && session);
    *session = (struct session){.backend = nccl,
                                .library = library.state,
                                .config = {.rank = 2, .ranks = 5},
                                .error = &error};
    muster_id id;
    SUCCEEDS(nccl->id_create(library.state, true, &id, &error));
    SUCCEEDS(nccl->end(session, &id));
    require_calls("CommInitRankConfig(5,first..last,2,nvlinkCentricSched=1 graphUsageMode=0 )");
}

static void disconnect_rank(void)
{
    free(session);
    free(library.state);
}

TestSuite(perf_nccl_calls, .timeout = 30, .init = connect_rank, .fini = disconnect_rank);
TestSuite(perf_nccl_loading, .timeout = 120, .fini = command_clean_up);

static struct op_args call_of(muster_type type, muster_op op)
{
    return (struct op_args){"in", "out", "stream", UINT64_C(5000000000), 0,
                            type, op,    0x3c00,   OPERATION_ALL_REDUCE};
}

static void reduce(muster_type type, muster_op op)
{
    const struct op_args args = call_of(type, op);
    SUCCEEDS(nccl->prepare(session, &args));
    SUCCEEDS(nccl->collective(session, &args));
}

Test(perf_nccl_calls, the_version_is_spelled_out)
{
    cr_assert_str_eq(library.version, "2.32.3");
}

Test(perf_nccl_calls, types_and_operators_have_the_numbers_of_nccl)
{
    reduce(MUSTER_FLOAT, MUSTER_SUM);
    require_calls("AllReduce(in,out,5000000000,7,0,comm,stream)");
    reduce(MUSTER_BFLOAT16, MUSTER_MAX);
    require_calls("AllReduce(in,out,5000000000,9,2,comm,stream)");
    reduce(MUSTER_F8E5M2, MUSTER_AVG);
    require_calls("AllReduce(in,out,5000000000,11,4,comm,stream)");
}

Test(perf_nccl_calls, mulsum_creates_an_operator_and_the_next_reduction_destroys_it)
{
    reduce(MUSTER_HALF, MUSTER_MULSUM);
    require_calls("RedOpCreatePreMulSum(0x3c00,6,1,comm)"
                  "AllReduce(in,out,5000000000,6,77,comm,stream)");
    reduce(MUSTER_INT8, MUSTER_MIN);
    require_calls("RedOpDestroy(77,comm)AllReduce(in,out,5000000000,0,3,comm,stream)");
}

Test(perf_nccl_calls, each_collective_has_its_own_call)
{
    static const char *const calls[COLLECTIVE_COUNT] = {
        [OPERATION_ALL_REDUCE] = "AllReduce(in,out,5000000000,7,3,comm,stream)",
        [OPERATION_ALL_GATHER] = "AllGather(in,out,5000000000,7,comm,stream)",
        [OPERATION_REDUCE_SCATTER] = "ReduceScatter(in,out,5000000000,7,3,comm,stream)",
        [OPERATION_ALLTOALL] = "AlltoAll(in,out,5000000000,7,comm,stream)",
        [OPERATION_BROADCAST] = "Broadcast(in,out,5000000000,7,4,comm,stream)",
        [OPERATION_REDUCE] = "Reduce(in,out,5000000000,7,3,4,comm,stream)",
        [OPERATION_GATHER] = "Gather(in,out,5000000000,7,4,comm,stream)",
        [OPERATION_SCATTER] = "Scatter(in,out,5000000000,7,4,comm,stream)",
    };
    struct op_args args = call_of(MUSTER_FLOAT, MUSTER_MIN);
    args.root = 4;
    SUCCEEDS(nccl->prepare(session, &args));
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++) {
        args.operation = (enum operation)operation;
        SUCCEEDS(nccl->collective(session, &args));
        require_calls(calls[operation]);
        cr_assert_null(nccl->last_method(session));
    }
}

static void require_messages(enum operation operation, int root, const char *calls)
{
    char output[] = "AABB";
    const struct op_args args = {"aabb",      output,     "s", 1,        root,
                                 MUSTER_HALF, MUSTER_SUM, 0,   operation};
    char grouped[256];
    snprintf(grouped, sizeof grouped, "GroupStart()%sGroupEnd()", calls);
    SUCCEEDS(nccl->collective(session, &args));
    require_calls(grouped);
    cr_assert_str_eq(nccl->last_method(session), "grouped send/recv");
}

Test(perf_nccl_calls, an_older_library_gets_grouped_messages_in_place_of_the_calls_it_lacks)
{
    struct nccl_functions *functions = library.state;
    functions->allto_all = NULL;
    functions->gather = functions->scatter = NULL;
    session->config = (muster_config){.rank = 1, .ranks = 2};
    require_messages(OPERATION_ALLTOALL, 0,
                     "Send(aabb,1,6,0,comm,s)Recv(AABB,1,6,0,comm,s)"
                     "Send(bb,1,6,1,comm,s)Recv(BB,1,6,1,comm,s)");
    require_messages(OPERATION_GATHER, 0, "Send(aabb,1,6,0,comm,s)");
    require_messages(OPERATION_GATHER, 1,
                     "Recv(AABB,1,6,0,comm,s)Send(aabb,1,6,1,comm,s)Recv(BB,1,6,1,comm,s)");
    require_messages(OPERATION_SCATTER, 0, "Recv(AABB,1,6,0,comm,s)");
    require_messages(OPERATION_SCATTER, 1,
                     "Send(aabb,1,6,0,comm,s)Send(bb,1,6,1,comm,s)Recv(AABB,1,6,1,comm,s)");
}

Test(perf_nccl_calls, sends_and_receives_stand_in_a_group)
{
    const struct op_args args = call_of(MUSTER_DOUBLE, MUSTER_SUM);
    SUCCEEDS(nccl->group_begin(session));
    SUCCEEDS(nccl->send(session, &args, 3));
    SUCCEEDS(nccl->receive(session, &args, 1));
    SUCCEEDS(nccl->group_end(session));
    require_calls("GroupStart()Send(in,5000000000,8,3,comm,stream)"
                  "Recv(out,5000000000,8,1,comm,stream)GroupEnd()");
}

static void use_buffer(enum registration registration)
{
    void *memory = NULL;
    void *handle = NULL;
    session->registration = registration;
    SUCCEEDS(nccl->allocate(session, &memory, 8192));
    SUCCEEDS(nccl->register_buffer(session, memory, 8192, &handle));
    nccl->deregister_buffer(session, handle);
    nccl->release(session, memory);
}

Test(perf_nccl_calls, r1_registers_buffers_and_r2_symmetric_windows)
{
    use_buffer(REGISTER_LOCAL);
    require_calls("MemAlloc(8192)CommRegister(comm,memory,8192)"
                  "CommDeregister(comm,registration)MemFree(memory)");
    use_buffer(REGISTER_SYMMETRIC);
    require_calls("MemAlloc(8192)CommWindowRegister(comm,memory,8192,1)"
                  "CommWindowDeregister(comm,window)MemFree(memory)");
    cr_assert_null(nccl->note(session, 0));
}

Test(perf_nccl_calls, a_declined_registration_is_noted)
{
    mock->declines = true;
    use_buffer(REGISTER_SYMMETRIC);
    require_calls("MemAlloc(8192)CommWindowRegister(comm,memory,8192,1)MemFree(memory)");
    cr_assert_not_null(strstr(nccl->note(session, 0), "-R has no effect"));
    cr_assert_null(nccl->note(session, 1));
}

Test(perf_nccl_calls, failures_carry_the_words_of_nccl)
{
    const struct op_args args = call_of(MUSTER_FLOAT, MUSTER_SUM);
    mock->later_result = 7;
    SUCCEEDS(nccl->status(session));
    mock->later_result = 6;
    cr_assert_eq(nccl->status(session), MUSTER_PEER);
    cr_assert_not_null(strstr(error.text, "remote process exited"));
    mock->result = 1;
    cr_assert_eq(nccl->collective(session, &args), MUSTER_DEVICE);
    cr_assert_str_eq(error.text,
                     "NCCL cannot start all_reduce: unhandled cuda error: the last warning");
}

Test(perf_nccl_calls, a_finished_run_destroys_the_communicator_and_a_failed_one_aborts_it)
{
    nccl->close(session);
    require_calls("CommDestroy(comm)");
    nccl->abort_own_thread(session);
    require_calls("CommAbort(comm)");
}

Test(perf_nccl_calls, a_shared_gpu_bounds_the_blocks_unless_the_user_has)
{
    unsetenv("NCCL_MULTI_RANK_GPU_ENABLE");
    unsetenv("NCCL_MAX_CTAS");
    nccl->share_gpu(132 / 8);
    cr_assert_str_eq(getenv("NCCL_MULTI_RANK_GPU_ENABLE"), "1");
    cr_assert_str_eq(getenv("NCCL_MAX_CTAS"), "16");
    unsetenv("NCCL_MAX_CTAS");
    nccl->share_gpu(108 / 8);
    cr_assert_str_eq(getenv("NCCL_MAX_CTAS"), "8");
    nccl->share_gpu(132 / 2);
    cr_assert_str_eq(getenv("NCCL_MAX_CTAS"), "8");
}

Test(perf_nccl_calls, x_and_graphs_reach_the_configuration_if_the_library_takes_one)
{
    const muster_id id = {"id"};
    session->cta_policy = 2;
    session->uses_graphs = true;
    SUCCEEDS(nccl->end(session, &id));
    require_calls(
        "CommInitRankConfig(5,id..,2,CTAPolicy=2 nvlinkCentricSched=1 graphUsageMode=1 )");
    ((struct nccl_functions *)library.state)->comm_init_rank_config = NULL;
    SUCCEEDS(nccl->end(session, &id));
    require_calls("CommInitRank(5,id..,2)");
}

static muster_status load_again(struct options options)
{
    free(library.state);
    return nccl->load(&library, &options, &error);
}

Test(perf_nccl_calls, what_an_older_library_would_ignore_is_refused)
{
    mock->version = 22707;
    SUCCEEDS(load_again((struct options){.cta_policy = 1}));
    cr_assert_eq(load_again((struct options){.cta_policy = 2}), MUSTER_INVALID);
    cr_assert_str_eq(error.text, "-x 2 needs NCCL 2.28 or later, and this is 2.27");
    SUCCEEDS(load_again((struct options){.is_comm_ops = 1, .comm.op = COMM_SHRINK}));
    cr_assert_eq(load_again((struct options){.is_comm_ops = 1, .comm.op = COMM_GROW}),
                 MUSTER_INVALID);
}

Test(perf_nccl_calls, a_child_takes_the_operations_until_it_is_destroyed)
{
    const struct backend_comm_ops *ops = nccl->comm_ops;
    const muster_id ids[] = {{"a"}, {"b"}};
    session->id_count = 2;
    session->shares_resources = true;
    SUCCEEDS(nccl->end(session, ids));
    require_calls("CommInitRankScalable(5,2,2,b,splitShare=1 shrinkShare=1 )");
    SUCCEEDS(ops->split(session, 1));
    reduce(MUSTER_INT32, MUSTER_SUM);
    SUCCEEDS(ops->finalize(session));
    SUCCEEDS(ops->destroy(session, false));
    require_calls("CommSplit(comm,1,0,NULL)AllReduce(in,out,5000000000,2,0,child,stream)"
                  "CommFinalize(child)CommDestroy(child)");
    SUCCEEDS(ops->shrink(session, 3, true));
    SUCCEEDS(ops->destroy(session, true));
    SUCCEEDS(ops->destroy(session, true));
    require_calls("CommShrink(comm,3..4,1,NULL)CommAbort(child)CommAbort(comm)");
}

Test(perf_nccl_calls, only_a_rank_that_joins_gives_its_rank_to_grow)
{
    const struct backend_comm_ops *ops = nccl->comm_ops;
    muster_id id;
    session->id_count = 1;
    SUCCEEDS(ops->grow_id(session, &id));
    SUCCEEDS(ops->grow(session, &id, 8));
    require_calls("CommGetUniqueId(comm)CommGrow(comm,8,grown,-1,splitShare=0 shrinkShare=0 )");
    const struct session description = *session;
    memset(session, 0, nccl->session_size);
    *session = description;
    SUCCEEDS(ops->grow(session, &id, 8));
    SUCCEEDS(ops->destroy(session, false));
    require_calls("CommGrow(NULL,8,grown,2,splitShare=0 shrinkShare=0 )CommDestroy(child)");
}

/* Finds the plug-in as NCCL does, and gives it one event of a rank. */
static void report(const char *symbol, int rank, struct nccl_event_v5 event)
{
    cr_assert_str_eq(getenv("NCCL_PROFILER_PLUGIN"), "STATIC_PLUGIN");
    const struct nccl_profiler_v5 *plugin = dlsym(dlopen(NULL, RTLD_NOW), symbol);
    void *context = NULL, *handle = NULL;
    int mask = 0;
    cr_assert(plugin && plugin->init(&context, 7, &mask, NULL, 1, 5, rank, NULL) == 0);
    cr_assert(mask & event.type);
    cr_assert_eq(plugin->start_event(context, &handle, &event), 0);
    cr_assert(plugin->stop_event(handle) == 0 && plugin->finalize(context) == 0);
}

static void require_tuning(const char *expected)
{
    const struct tuning_choice choice = nccl->take_tuning(session);
    char text[256];
    snprintf(text, sizeof text, "%s,%s,%s,%s,%s,%d,%d,%d", choice.implementation, choice.algorithm,
             choice.protocol, choice.kernel_variant, choice.sync_strategy, choice.channels,
             choice.warps, choice.net_chunk_bytes);
    cr_assert_str_eq(text, expected);
}

Test(perf_nccl_calls, u_learns_the_choices_of_rank_0_from_the_profiler)
{
    setenv("NCCL_PROFILER_PLUGIN", "other", 1);
    SUCCEEDS(load_again((struct options){.tuning = 1}));
    cr_assert_not_null(strstr(nccl->note(session, 0), "-U shows N/A"));
    const struct nccl_event_v5 symmetric = {NCCL_EVENT_COLL,
                                            .coll = {.function = "AllReduce",
                                                     .channels = 4,
                                                     .warps = 16,
                                                     .algorithm = "RING",
                                                     .protocol = "LL"},
                                            .kernel_variant = "AllReduce_AGxLL_R",
                                            .is_symmetric = true};
    report("ncclProfiler_v7", 1, symmetric);
    require_tuning(",,,,,0,0,0");
    cr_assert_not_null(strstr(nccl->note(session, 0), "Ignoring NCCL_PROFILER_PLUGIN"));
    report("ncclProfiler_v7", 0, symmetric);
    require_tuning("SYM,,,AGxLL_R,,4,16,0");

    /* An older event ends before the fields that would make it symmetric. */
    report("ncclProfiler_v6", 0, symmetric);
    report("ncclProfiler_v6", 0,
           (struct nccl_event_v5){NCCL_EVENT_PROXY_OP, .proxy_op.chunk_size = 512});
    require_tuning("GEN,RING,LL,,,4,16,512");
    report("ncclProfiler_v6", 0,
           (struct nccl_event_v5){NCCL_EVENT_CE_COLL, .ce_coll.sync_strategy = "MC"});
    require_tuning("CE,,,,MC,0,0,0");
    report("ncclProfiler_v5", 0, (struct nccl_event_v5){NCCL_EVENT_P2P, .p2p.channels = 8});
    report("ncclProfiler_v5", 0, (struct nccl_event_v5){NCCL_EVENT_P2P, .p2p.channels = 1});
    require_tuning("P2P,,,,,8,0,0");
}

Test(perf_nccl_loading, the_programs_export_the_profiler)
{
    command_run(0, "nm -D --defined-only \"$BUILD/all_reduce_perf\"");
    REQUIRE(occurrences(command.out, " ncclProfiler_v") == 3);
}

#define ON_MUSTER_NCCL \
    "MUSTER_NCCL_LIB=\"$BUILD/libmuster-nccl.so\" " ALL_REDUCE_CPU " --engine nccl"

Test(perf_nccl_loading, libmuster_nccl_runs_in_host_memory_and_says_what_it_lacks)
{
    command_run(0, ON_MUSTER_NCCL " -g 2 -b 1K -e 1K -n 1 -U 1 -B 1");
    REQUIRE(strstr(command.out, "# -U shows N/A") && strstr(command.out, "0  N/A   N/A   "));
    command_refused(2, "-x 1 needs NCCL itself", ON_MUSTER_NCCL " -x 1");
}

Test(perf_nccl_loading, a_missing_library_is_named)
{
    command_refused(3, "set MUSTER_NCCL_LIB",
                    "MUSTER_NCCL_LIB=\"$TMPDIR/absent.so\" all_reduce_perf --engine nccl");
    REQUIRE(strstr(command.err, "absent.so"));
}

Test(perf_nccl_loading, another_library_is_refused)
{
    command_refused(3, "lacks ncclGetVersion",
                    "MUSTER_NCCL_LIB=libm.so.6 all_reduce_perf --engine nccl");
}

Test(perf_nccl_loading, nccl_never_gets_host_memory)
{
    command_refused(3, "no usable GPU",
                    "MUSTER_NCCL_LIB=\"$BUILD/mocks/libnccl.so\" CUDA_VISIBLE_DEVICES= "
                    "all_reduce_perf --engine nccl");
    command_refused(2, "runs only on GPUs", "MUSTER_NCCL_LIB= " ALL_REDUCE_CPU " --engine nccl");
    command_refused(2, "runs only on GPUs",
                    "MUSTER_NCCL_LIB=\"$BUILD/mocks/libnccl.so\" " ALL_REDUCE_CPU " --engine nccl");
}

#define PRELOADED "LD_PRELOAD=\"$BUILD/libmuster-nccl.so\" "
#define IN_ITS_PLACE "libmuster-nccl is loaded in its place"

Test(perf_nccl_loading, muster_is_not_taken_for_nccl)
{
    command_refused(3, IN_ITS_PLACE, PRELOADED "all_reduce_perf --engine nccl");
    command_refused(3, IN_ITS_PLACE,
                    "env -u MUSTER_NCCL_LIB LD_LIBRARY_PATH=\"$BUILD/muster-nccl\" "
                    "all_reduce_perf --engine nccl");
    command_refused(3, IN_ITS_PLACE,
                    PRELOADED "MUSTER_NCCL_LIB=\"$BUILD/mocks/libnccl.so\" "
                              "all_reduce_perf --engine nccl");
    command_refused(3, IN_ITS_PLACE, PRELOADED "muster accept --quick");
    command_refused(3, IN_ITS_PLACE,
                    "MUSTER_NCCL_LIB=\"$BUILD/libmuster-nccl.so\" muster accept --engine nccl");
}
