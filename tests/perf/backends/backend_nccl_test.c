/* --engine nccl without a GPU: how the library is loaded, and which calls it gets. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/nccl_abi.h"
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
    SUCCEEDS(nccl->load(&library, &error));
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
    require_calls("CommInitRank(5,first..last,2)");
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
    command_refused(2, "runs only on GPUs", ALL_REDUCE_CPU " --engine nccl");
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
