/* Bad arguments and settings are refused with a reason, and leave a communicator usable. */
#include <math.h>
#include <string.h>

#include "tests/engine/call_list.h"

TestSuite(engine_arguments, .timeout = 60);

static void expect_refusal(muster_status status, const char *said, muster_status expected,
                           const char *text)
{
    cr_expect(status == expected && strstr(said, text), "got %d, \"%s\", not %d, \"%s\"", status,
              said, expected, text);
}

static muster_config host_config(int rank, int ranks)
{
    return (muster_config){sizeof(muster_config), rank, ranks, MUSTER_HOST, 20};
}

static muster_id fresh_id(void)
{
    muster_id id;
    muster_error error;
    cr_assert_eq(muster_id_create(&id, &error), MUSTER_OK, "%s", error.text);
    return id;
}

static muster_comm *begin(const muster_id *id, muster_config config)
{
    muster_comm *comm = NULL;
    muster_error error;
    cr_assert_eq(muster_comm_begin(&comm, id, &config, &error), MUSTER_OK, "%s", error.text);
    return comm;
}

static void expect_no_begin(muster_config config, const char *text)
{
    muster_comm *comm = NULL;
    muster_error error = {{0}};
    const muster_status status = muster_comm_begin(&comm, &(muster_id){{0}}, &config, &error);
    expect_refusal(status, error.text, MUSTER_INVALID, text);
    cr_expect_null(comm);
}

static void expect_no_end(muster_comm *comm, muster_status expected, const char *text)
{
    const muster_status status = muster_comm_end(comm);
    expect_refusal(status, muster_comm_error(comm), status == MUSTER_PEER ? status : expected,
                   text);
}

Test(engine_arguments, a_bad_config_or_setting_is_refused_before_connecting)
{
    expect_no_begin((muster_config){8, 0, 1, MUSTER_HOST, 0}, "muster_config.size is 8");
    expect_no_begin(host_config(0, 0), "not 0");
    expect_no_begin(host_config(0, 100000), "not 100000");
    expect_no_begin(host_config(2, 2), "no rank 2 among 2");
    expect_no_begin(host_config(-1, 2), "no rank -1 among 2");
    expect_no_begin((muster_config){sizeof(muster_config), 0, 1, MUSTER_HOST, -1}, "timeout");
    expect_no_begin((muster_config){sizeof(muster_config), 0, 1, MUSTER_HOST, NAN}, "timeout");
    setenv("MUSTER_FAULT", "link:2", 1);
    expect_no_begin(host_config(0, 2), "MUSTER_FAULT names rank 2");
    setenv("NCCL_ALGO", "spiral", 1);
    expect_no_begin(host_config(0, 2), "NCCL_ALGO");
}

Test(engine_arguments, null_is_refused_or_ignored_everywhere)
{
    muster_window *window = NULL;
    muster_comm *comm = NULL;
    void *memory = NULL;
    char byte = 0;
    const muster_status statuses[] = {
        muster_id_create(NULL, NULL),
        muster_comm_begin(NULL, NULL, NULL, NULL),
        muster_comm_end(NULL),
        muster_comm_status(NULL),
        muster_alloc(NULL, 1, MUSTER_HOST, NULL),
        muster_alloc(&memory, 0, MUSTER_HOST, NULL),
        muster_alloc(&memory, SIZE_MAX, MUSTER_HOST, NULL),
        muster_window_begin(NULL, &byte, 1, &window),
        muster_window_end(NULL),
        muster_all_reduce(NULL, &byte, &byte, 1, MUSTER_INT8, MUSTER_SUM, NULL, NULL),
        muster_send(NULL, &byte, 1, 0, NULL),
        muster_recv(NULL, &byte, 1, 0, NULL),
        muster_group_begin(NULL),
        muster_group_end(NULL, 1),
        muster_group_end(&comm, 1),
        muster_group_end(&comm, 0),
    };
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        cr_expect_eq(statuses[i], MUSTER_INVALID, "call %zu gave %d", i, statuses[i]);
    muster_comm_abort(NULL);
    muster_comm_destroy(NULL);
    muster_window_destroy(NULL);
    muster_free(NULL, MUSTER_HOST);
    cr_expect_str_not_empty(muster_comm_error(NULL));
}

Test(engine_arguments, ranks_that_differ_in_a_setting_are_told_which)
{
    const muster_id id = fresh_id();
    muster_comm *first = begin(&id, host_config(0, 2));
    setenv("NCCL_PROTO", "LL", 1);
    muster_comm *second = begin(&id, host_config(1, 2));
    expect_no_end(first, MUSTER_INVALID, "differ in NCCL_PROTO");
    expect_no_end(second, MUSTER_INVALID, "differ in NCCL_PROTO");
    muster_comm_destroy(first);
    muster_comm_destroy(second);
}

Test(engine_arguments, a_link_that_fails_its_test_in_host_memory_ends_the_job)
{
    setenv("MUSTER_FAULT", "link:1", 1);
    const muster_id id = fresh_id();
    muster_comm *comms[] = {begin(&id, host_config(0, 2)), begin(&id, host_config(1, 2))};
    for (int rank = 0; rank < 2; rank++)
        expect_no_end(comms[rank], MUSTER_DEVICE, "from rank 1 to rank 0 failed its pattern test");
    for (int rank = 0; rank < 2; rank++)
        muster_comm_destroy(comms[rank]);
}

Test(engine_arguments, connecting_ends_by_the_configured_timeout_or_by_a_destroy)
{
    muster_config config = host_config(0, 2);
    config.timeout_seconds = 0.5;
    muster_id id = fresh_id();
    muster_comm *comm = begin(&id, config);
    expect_no_end(comm, MUSTER_TIMEOUT, "rank 1");
    muster_comm_destroy(comm);

    config.timeout_seconds = 1000;
    id = fresh_id();
    comm = begin(&id, config);
    const muster_status status = muster_group_begin(comm);
    expect_refusal(status, muster_comm_error(comm), MUSTER_INVALID, "call muster_comm_end first");
    muster_comm_destroy(comm);
}

static void require_invalid(const struct test_job *job, muster_comm *comm, muster_status status,
                            const char *text)
{
    REQUIRE(job, status == MUSTER_INVALID && strstr(muster_comm_error(comm), text),
            "got %d, \"%s\", not \"%s\"", status, muster_comm_error(comm), text);
}

static void make_bad_calls(const struct test_job *job, muster_comm *comm, char *memory)
{
    static const struct {
        int input; /* offsets, or -1 for NULL */
        int output;
        size_t count;
        int type;
        int op;
        const char *text;
    } reductions[] = {
        {0, 0, 1, TYPE_COUNT, MUSTER_SUM, "12 is not a muster_type"},
        {0, 0, 1, MUSTER_FLOAT, -1, "-1 is not a muster_op"},
        {0, 0, 1, MUSTER_FLOAT, MUSTER_MULSUM, "needs a scalar"},
        {0, 0, SIZE_MAX / 4 + 2, MUSTER_FLOAT, MUSTER_SUM, "no memory holds"},
        {0, 0, (size_t)1 << 52, MUSTER_DOUBLE, MUSTER_SUM, "no memory holds"},
        {-1, 0, 1, MUSTER_FLOAT, MUSTER_SUM, "input is NULL"},
        {0, -1, 1, MUSTER_FLOAT, MUSTER_SUM, "output is NULL"},
        {0, 66, 1, MUSTER_FLOAT, MUSTER_SUM, "aligned to 4 bytes"},
        {0, 4, 2, MUSTER_FLOAT, MUSTER_SUM, "overlap"},
        {4, 0, 2, MUSTER_FLOAT, MUSTER_SUM, "overlap"},
    };
    for (size_t i = 0; i < COUNT_OF(reductions); i++) {
        const char *input = reductions[i].input < 0 ? NULL : memory + reductions[i].input;
        char *output = reductions[i].output < 0 ? NULL : memory + reductions[i].output;
        require_invalid(job, comm,
                        muster_all_reduce(comm, input, output, reductions[i].count,
                                          reductions[i].type, reductions[i].op, NULL, NULL),
                        reductions[i].text);
    }
    require_invalid(job, comm, muster_broadcast(comm, memory, memory, 1, 2, NULL),
                    "no root 2 among 2");
    require_invalid(job, comm, muster_gather(comm, memory, memory, 1, -1, NULL),
                    "no root -1 among 2");
    require_invalid(job, comm, muster_gather(comm, memory, NULL, 1, 0, NULL), "output is NULL");
    require_invalid(job, comm, muster_scatter(comm, memory, NULL, 1, 1, NULL), "buffer is NULL");
    require_invalid(job, comm, muster_all_gather(comm, memory + 8, memory, 8, NULL),
                    "not in place");
    require_invalid(job, comm, muster_alltoall(comm, memory, memory, SIZE_MAX / 2 + 1, NULL),
                    "no memory holds");
    require_invalid(job, comm, muster_comm_split_begin(comm, 0, 0, NULL), "given NULL");
    require_invalid(job, comm, muster_send(comm, memory, 1, 2, NULL), "no rank 2 among 2");
    require_invalid(job, comm, muster_recv(comm, memory, 1, -1, NULL), "no rank -1 among 2");
    require_invalid(job, comm, muster_send(comm, NULL, 1, 1, NULL), "buffer is NULL");
    require_invalid(job, comm, muster_recv(comm, memory, SIZE_MAX, 1, NULL), "no memory holds");
    require_invalid(job, comm, muster_send(comm, memory, 1, 0, NULL), "must be in one group");
    require_invalid(job, comm, muster_comm_end(comm), "called twice");
}

/* A refused call takes its whole group with it, or rank 1 would later find a stray message. */
static void make_bad_groups(const struct test_job *job, const struct job_rank *self)
{
    muster_comm *comm = self->comm;
    muster_window *window = NULL;
    require_invalid(job, comm, muster_group_end(&comm, 1), "has no begin");

    REQUIRE_COMM(job, self, muster_group_begin(comm));
    REQUIRE_COMM(job, self, muster_send(comm, self->plain, 3, 1, NULL));
    require_invalid(job, comm, muster_window_begin(comm, self->plain, 1, &window), "a group");
    require_invalid(job, comm, muster_group_end((muster_comm *[]){comm, comm}, 2), "twice");
    require_invalid(job, comm, muster_send(comm, self->plain, 3, 1, &window), "one stream");
    require_invalid(job, comm, muster_group_end(&comm, 1), "one stream");

    REQUIRE_COMM(job, self, muster_group_begin(comm));
    REQUIRE_COMM(job, self, muster_send(comm, self->plain, 3, 0, NULL));
    REQUIRE_COMM(job, self, muster_recv(comm, self->registered, 4, 0, NULL));
    require_invalid(job, comm, muster_group_end(&comm, 1), "sends itself 3 bytes, but receives 4");
}

/* Only rank 1's memory is at fault, and both ranks must learn of it. */
static void make_bad_window(struct test_job *job, char *memory, size_t bytes, const char *text)
{
    muster_window *windows[2];
    for (int rank = 0; rank < 2; rank++) {
        const struct job_rank *self = &job->locals[rank];
        REQUIRE_COMM(job, self,
                     muster_window_begin(self->comm, rank ? memory : self->registered,
                                         rank ? bytes : 1, &windows[rank]));
    }
    for (int rank = 0; rank < 2; rank++)
        require_invalid(job, job->locals[rank].comm, muster_window_end(windows[rank]), text);
}

static void run_after_refusals(struct test_job *job, const void *context)
{
    make_bad_calls(job, job->locals[0].comm, job->locals[0].plain);
    make_bad_groups(job, &job->locals[0]);
    make_bad_window(job, NULL, 1, "rank 1: a window must not be NULL or empty");
    make_bad_window(job, job->locals[1].plain, 1, "must be from muster_alloc");
    make_bad_window(job, job->locals[1].registered, GIB, "run past the end");
    call_list_run_random(job, context);
}

Test(engine_arguments, refused_calls_say_why_and_leave_the_communicator_usable)
{
    test_job_run(
        &(struct test_job_config){.ranks = 2, .window = WINDOW_MUSTER_ALLOC, .arena_bytes = MIB},
        run_after_refusals, &(struct random_lists){0, 2, 30, 16 * KIB});
}
