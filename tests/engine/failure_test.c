/* When a rank is absent, disagrees, aborts or dies, every wait ends and all ranks learn why. */
#include <sched.h>
#include <signal.h>
#include <string.h>

#include "common/clock.h"
#include "engine/comm.h"
#include "tests/engine/call_list.h"

TestSuite(engine_failure, .timeout = 60);
TestSuite(gpu_engine_failure, .timeout = 120);
TestSuite(engine_death, .timeout = 60);
TestSuite(gpu_engine_death, .timeout = 120);

/* Longer than the tests' own limit: a test that passes has not waited for this. */
enum { LONG_TIMEOUT_SECONDS = 1000 };

enum { RANKS = 3, COUNT = 1 << 21, BYTES = COUNT * sizeof(float) };
_Static_assert(BYTES >= 2 * FIFO_DEPTH << HEADER_LENGTH_BITS,
               "a message outgrows any FIFO of two channels");

enum action {
    DO_NOTHING,
    DO_REDUCE,
    DO_REDUCE_ONE,
    DO_REDUCE_FEWER,
    DO_REDUCE_INT32,
    DO_BROADCAST_0,
    DO_BROADCAST_1,
    DO_SEND,
    DO_RECV,
    DO_RECV_LESS,
    DO_SEND_SHORT,
    DO_RECV_SHORT,
    DO_GATHER_SHORT
};

/* So short that a GPU runs it in a kernel of fixed shape. */
enum { SHORT_BYTES = 1000 };

/* Messages go from rank 0 to rank 2. */
struct failure_case {
    const char *protocol;
    enum test_job_window window;
    enum action actions[RANKS];
    muster_status status; /* on the rank that finds out; the others get MUSTER_PEER */
    const char *text;
};

static muster_status perform(const struct job_rank *self, enum action action)
{
    char *buffer = self->registered;
    switch (action) {
    case DO_NOTHING:
        return MUSTER_OK;
    case DO_REDUCE_ONE:
        return muster_all_reduce(self->comm, buffer, buffer, 1, MUSTER_FLOAT, MUSTER_SUM, NULL,
                                 self->stream);
    case DO_BROADCAST_0:
    case DO_BROADCAST_1:
        return muster_broadcast(self->comm, buffer, buffer, BYTES, action == DO_BROADCAST_1,
                                self->stream);
    case DO_SEND:
        return muster_send(self->comm, buffer, BYTES, 2, self->stream);
    case DO_RECV:
    case DO_RECV_LESS:
        return muster_recv(self->comm, buffer, BYTES - (action == DO_RECV_LESS), 0, self->stream);
    case DO_SEND_SHORT:
        return muster_send(self->comm, buffer, SHORT_BYTES - 1, 2, self->stream);
    case DO_RECV_SHORT:
        return muster_recv(self->comm, buffer, SHORT_BYTES, 0, self->stream);
    case DO_GATHER_SHORT:
        return muster_gather(self->comm, buffer, buffer + BYTES / 2, SHORT_BYTES, 1, self->stream);
    default:
        return muster_all_reduce(self->comm, buffer, buffer, COUNT - (action == DO_REDUCE_FEWER),
                                 action == DO_REDUCE_INT32 ? MUSTER_INT32 : MUSTER_FLOAT,
                                 MUSTER_SUM, NULL, self->stream);
    }
}

/* The failure may come before, during or on a GPU after the call, so its status is no guide. */
static void attempt(struct test_job *job, const enum action *actions)
{
    muster_comm *comms[RANKS];
    int count = 0;
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = &job->locals[i];
        if (muster_group_begin(self->comm) != MUSTER_OK)
            continue;
        comms[count++] = self->comm;
        (void)perform(self, actions[self->rank]);
    }
    (void)muster_group_end(comms, count);
    test_job_wait(job);
}

static bool all_have_failed(const struct test_job *job)
{
    bool all = true;
    for (int i = 0; i < job->count; i++)
        all &= muster_comm_status(job->locals[i].comm) != MUSTER_OK;
    return all;
}

static void require_failure(struct test_job *job, muster_status cause, const char *text)
{
    const uint64_t deadline = clock_now() + 20 * NS_PER_S;
    while (!all_have_failed(job) && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    bool found_out = false;
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = &job->locals[i];
        const muster_status status = muster_comm_status(self->comm);
        const char *said = muster_comm_error(self->comm);
        REQUIRE(job, (status == cause || status == MUSTER_PEER) && strstr(said, text),
                "rank %d has status %d, \"%s\", not %d, \"%s\"", self->rank, status, said, cause,
                text);
        REQUIRE(job, perform(self, DO_REDUCE) == status, "a failed rank took another call");
        found_out |= status == cause;
    }
    REQUIRE(job, found_out, "no rank has status %d", cause);
}

/* The timeout is cut only now, because connecting may take longer than these waits need. */
static void run_failure_case(struct test_job *job, const void *context)
{
    const struct failure_case *failure = context;
    for (int i = 0; i < job->count && failure->status == MUSTER_TIMEOUT; i++) {
        muster_comm *comm = job->locals[i].comm;
        comm->timeout_ns = comm->device.executor->endpoint.timeout_ns = 200 * NS_PER_MS;
    }
    attempt(job, failure->actions);
    require_failure(job, failure->status, failure->text);
}

static struct test_job_config failure_config(bool gpu)
{
    return (struct test_job_config){.gpu = gpu,
                                    .ranks = RANKS,
                                    .arena_bytes = BYTES,
                                    .algorithm = "two-shot",
                                    .channels = "2",
                                    .timeout_seconds = gpu ? 20 : LONG_TIMEOUT_SECONDS,
                                    .same_gpu = true};
}

static void run_failure_cases(bool gpu, const struct failure_case *failures, size_t count)
{
    struct test_job_config config = failure_config(gpu);
    for (size_t i = 0; i < count; i++) {
        config.protocol = failures[i].protocol;
        config.window = failures[i].window;
        config.algorithm = failures[i].actions[0] == DO_REDUCE_ONE ? "one-shot" : "two-shot";
        test_job_run(&config, run_failure_case, &failures[i]);
    }
}

TEST_ON_BOTH(engine_failure, a_timeout_names_the_absent_rank)
{
    static const struct failure_case failures[] = {
        {"LL", WINDOW_NONE, {DO_REDUCE_ONE, DO_REDUCE_ONE}, MUSTER_TIMEOUT, "from rank 2 (step"},
        {"LL", WINDOW_NONE, {DO_REDUCE, DO_REDUCE}, MUSTER_TIMEOUT, "data from rank 2 (step"},
        {"LL128", WINDOW_NONE, {DO_REDUCE, DO_REDUCE}, MUSTER_TIMEOUT, "data from rank 2 (step"},
        {"Simple", WINDOW_NONE, {DO_REDUCE, DO_REDUCE}, MUSTER_TIMEOUT, "data from rank 2 (step"},
        {NULL, WINDOW_MUSTER_ALLOC, {DO_REDUCE, DO_REDUCE}, MUSTER_TIMEOUT, "arrival of rank 2"},
        {NULL,
         WINDOW_NONE,
         {[1] = DO_BROADCAST_0},
         MUSTER_TIMEOUT,
         "(broadcast) waited 0.2 s for data from rank 0"},
        {NULL, WINDOW_NONE, {DO_SEND}, MUSTER_TIMEOUT, "a free slot at rank 2 (message 0"},
        {NULL, WINDOW_NONE, {[2] = DO_RECV}, MUSTER_TIMEOUT, "data from rank 0 (message 0"},
        {"LL", WINDOW_NONE, {[2] = DO_RECV_SHORT}, MUSTER_TIMEOUT, "data from rank 0 (message 0"},
        {"LL",
         WINDOW_NONE,
         {DO_GATHER_SHORT, DO_GATHER_SHORT},
         MUSTER_TIMEOUT,
         "(gather) waited 0.2 s for data from rank 2 (step 0"},
    };
    run_failure_cases(gpu, failures, COUNT_OF(failures));
}

TEST_ON_BOTH(engine_failure, across_hosts_an_absent_rank_and_a_disagreement_are_named_too)
{
    static const struct failure_case failures[] = {
        {NULL, WINDOW_NONE, {[2] = DO_RECV}, MUSTER_TIMEOUT, "data from rank 0 (message 0"},
        {NULL, WINDOW_NONE, {DO_SEND, [2] = DO_RECV_LESS}, MUSTER_INVALID, "another size"},
    };
    struct test_job_config config = failure_config(gpu);
    config.hosts = "abc";
    for (size_t i = 0; i < COUNT_OF(failures); i++)
        test_job_run(&config, run_failure_case, &failures[i]);
}

TEST_ON_BOTH(engine_failure, ranks_that_disagree_are_told_so_without_a_timeout)
{
    static const char reduction[] = "called it with another count, type, operator or root";
    static const char size[] = "called it with another size";
    static const struct failure_case failures[] = {
        {"Simple", WINDOW_NONE, {DO_REDUCE, DO_REDUCE, DO_REDUCE_FEWER}, MUSTER_INVALID, reduction},
        {NULL,
         WINDOW_MUSTER_ALLOC,
         {DO_REDUCE, DO_REDUCE_INT32, DO_REDUCE},
         MUSTER_INVALID,
         reduction},
        {NULL,
         WINDOW_MUSTER_ALLOC,
         {DO_BROADCAST_0, DO_BROADCAST_1, DO_BROADCAST_0},
         MUSTER_INVALID,
         reduction},
        {"LL", WINDOW_NONE, {DO_SEND, DO_NOTHING, DO_RECV_LESS}, MUSTER_INVALID, size},
        {"LL", WINDOW_NONE, {DO_SEND_SHORT, DO_NOTHING, DO_RECV_SHORT}, MUSTER_INVALID, size},
        {"LL", WINDOW_NONE, {DO_SEND, DO_NOTHING, DO_RECV_SHORT}, MUSTER_INVALID, size},
        {NULL, WINDOW_MUSTER_ALLOC, {DO_SEND, DO_NOTHING, DO_RECV_LESS}, MUSTER_INVALID, size},
    };
    run_failure_cases(gpu, failures, COUNT_OF(failures));
}

/* In the first, nobody sends. In the second, the ranks use different protocols. */
TEST_ON_BOTH(engine_failure, so_are_ranks_that_get_no_data_from_each_other)
{
    static const struct failure_case failures[] = {
        {NULL,
         WINDOW_NONE,
         {DO_BROADCAST_1, DO_BROADCAST_0, DO_BROADCAST_0},
         MUSTER_INVALID,
         "differ in the count, type, operator, root or kind of their collective #1,"},
        {NULL, WINDOW_NONE, {DO_REDUCE, DO_REDUCE_ONE}, MUSTER_INVALID, "their collective #1,"},
    };
    struct test_job_config config = failure_config(gpu);
    config.algorithm = "one-shot";
    for (size_t i = 0; i < COUNT_OF(failures); i++)
        test_job_run(&config, run_failure_case, &failures[i]);
}

static void *abort_soon(void *comm)
{
    clock_sleep(50 * NS_PER_MS);
    muster_comm_abort(comm);
    return NULL;
}

/* Waits that only ran out would leave the same status, so this looks at the clock as well. */
static void run_abort(struct test_job *job, const void *context)
{
    const uint64_t start = clock_now();
    pthread_t thread;
    REQUIRE(job, pthread_create(&thread, NULL, abort_soon, job->locals[0].comm) == 0,
            "cannot start a thread");
    attempt(job, context);
    pthread_join(thread, NULL);
    REQUIRE(job, (double)(clock_now() - start) / NS_PER_S < job->config.timeout_seconds,
            "the waits lasted until their timeout");
    require_failure(job, MUSTER_ABORTED, "the communicator was aborted");
}

TEST_ON_BOTH(engine_failure, an_abort_from_another_thread_ends_the_waits_of_all_ranks)
{
    struct test_job_config config = failure_config(gpu);
    test_job_run(&config, run_abort, (enum action[RANKS]){DO_SEND, DO_REDUCE});
    config.protocol = "LL";
    test_job_run(&config, run_abort, (enum action[RANKS]){DO_REDUCE, DO_REDUCE});
    config.protocol = "LL128";
    test_job_run(&config, run_abort, (enum action[RANKS]){DO_REDUCE, DO_REDUCE});
}

/* The abort wakes this thread before it has told the other ranks. ThreadSanitizer checks that. */
Test(engine_failure, a_communicator_may_be_destroyed_as_soon_as_an_abort_shows)
{
    for (int trial = 0; trial < 20; trial++) {
        const muster_config config = {sizeof config, 0, 1, MUSTER_HOST, 0};
        muster_id id;
        muster_comm *comm = NULL;
        pthread_t thread;
        cr_assert(muster_id_create(&id, NULL) == MUSTER_OK &&
                  muster_comm_begin(&comm, &id, &config, NULL) == MUSTER_OK &&
                  muster_comm_end(comm) == MUSTER_OK);
        cr_assert_eq(pthread_create(&thread, NULL, abort_soon, comm), 0);
        while (muster_comm_status(comm) == MUSTER_OK)
            sched_yield();
        cr_expect_eq(muster_comm_status(comm), MUSTER_ABORTED);
        muster_comm_destroy(comm);
        pthread_join(thread, NULL);
    }
}

static void run_death(struct test_job *job, const void *context)
{
    (void)context;
    if (job->first_rank == RANKS - 1) {
        clock_sleep(100 * NS_PER_MS);
        (void)raise(SIGKILL);
    }
    attempt(job, (enum action[RANKS]){DO_REDUCE, DO_REDUCE});
    require_failure(job, MUSTER_PEER, "rank 2");
}

/* A suite of its own, because ThreadSanitizer cannot follow a fork. */
TEST_ON_BOTH(engine_death, the_survivors_name_a_rank_that_dies)
{
    struct test_job_config config = failure_config(gpu);
    config.style = TEST_JOB_PROCESSES;
    config.window = WINDOW_MUSTER_ALLOC;
    config.loses_last_rank = true;
    test_job_run(&config, run_death, NULL);
    config.hosts = "abc";
    test_job_run(&config, run_death, NULL);
}
