/* When a rank is absent, disagrees, aborts or dies, every wait ends and all ranks learn why. */
#include <sched.h>
#include <signal.h>
#include <string.h>

#include "common/clock.h"
#include "engine/comm.h"
#include "tests/engine/round.h"

TestSuite(engine_failure, .timeout = 60);
TestSuite(gpu_engine_failure, .timeout = 120);
TestSuite(engine_death, .timeout = 60);
TestSuite(gpu_engine_death, .timeout = 120);

/* Longer than the tests' own limit: a test that passes has not waited for this. */
enum { PATIENT_SECONDS = 1000 };

/* Its messages outgrow the FIFO of two channels. */
enum { RANKS = 3, COUNT = 1 << 20, BYTES = COUNT * sizeof(float) };

enum misdeed {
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
struct mishap {
    const char *protocol;
    enum team_window window;
    enum misdeed deeds[RANKS];
    muster_status status; /* on the rank that finds out; the others get MUSTER_PEER */
    const char *text;
};

static muster_status perform(const struct player *player, enum misdeed deed)
{
    char *buffer = player->registered;
    switch (deed) {
    case DO_NOTHING:
        return MUSTER_OK;
    case DO_REDUCE_ONE:
        return muster_all_reduce(player->comm, buffer, buffer, 1, MUSTER_FLOAT, MUSTER_SUM, NULL,
                                 player->stream);
    case DO_BROADCAST_0:
    case DO_BROADCAST_1:
        return muster_broadcast(player->comm, buffer, buffer, BYTES, deed == DO_BROADCAST_1,
                                player->stream);
    case DO_SEND:
        return muster_send(player->comm, buffer, BYTES, 2, player->stream);
    case DO_RECV:
    case DO_RECV_LESS:
        return muster_recv(player->comm, buffer, BYTES - (deed == DO_RECV_LESS), 0, player->stream);
    case DO_SEND_SHORT:
        return muster_send(player->comm, buffer, SHORT_BYTES - 1, 2, player->stream);
    case DO_RECV_SHORT:
        return muster_recv(player->comm, buffer, SHORT_BYTES, 0, player->stream);
    case DO_GATHER_SHORT:
        return muster_gather(player->comm, buffer, buffer + BYTES / 2, SHORT_BYTES, 1,
                             player->stream);
    default:
        return muster_all_reduce(player->comm, buffer, buffer, COUNT - (deed == DO_REDUCE_FEWER),
                                 deed == DO_REDUCE_INT32 ? MUSTER_INT32 : MUSTER_FLOAT, MUSTER_SUM,
                                 NULL, player->stream);
    }
}

/* The news may come before the call, during it, or on a GPU after it, so its status is no guide. */
static void attempt(struct team *team, const enum misdeed *deeds)
{
    muster_comm *comms[RANKS];
    int count = 0;
    for (int i = 0; i < team->count; i++) {
        const struct player *player = &team->players[i];
        if (muster_group_begin(player->comm) != MUSTER_OK)
            continue;
        comms[count++] = player->comm;
        (void)perform(player, deeds[player->rank]);
    }
    (void)muster_group_end(comms, count);
    team_wait(team);
}

static bool all_have_failed(const struct team *team)
{
    bool all = true;
    for (int i = 0; i < team->count; i++)
        all &= muster_comm_status(team->players[i].comm) != MUSTER_OK;
    return all;
}

static void require_failure(struct team *team, muster_status cause, const char *text)
{
    const uint64_t deadline = clock_now() + 20 * NS_PER_S;
    while (!all_have_failed(team) && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    bool found_out = false;
    for (int i = 0; i < team->count; i++) {
        const struct player *player = &team->players[i];
        const muster_status status = muster_comm_status(player->comm);
        const char *said = muster_comm_error(player->comm);
        REQUIRE(team, (status == cause || status == MUSTER_PEER) && strstr(said, text),
                "rank %d has status %d, \"%s\", not %d, \"%s\"", player->rank, status, said, cause,
                text);
        REQUIRE(team, perform(player, DO_REDUCE) == status, "a failed rank took another call");
        found_out |= status == cause;
    }
    REQUIRE(team, found_out, "no rank has status %d", cause);
}

/* The timeout is cut only now, because connecting may take longer than these waits need. */
static void play_mishap(struct team *team, const void *context)
{
    const struct mishap *mishap = context;
    for (int i = 0; i < team->count && mishap->status == MUSTER_TIMEOUT; i++) {
        muster_comm *comm = team->players[i].comm;
        comm->timeout_ns = comm->executor->endpoint.timeout_ns = 200 * NS_PER_MS;
    }
    attempt(team, mishap->deeds);
    require_failure(team, mishap->status, mishap->text);
}

static struct team_config fragile_team(bool gpu)
{
    return (struct team_config){.gpu = gpu,
                                .ranks = RANKS,
                                .arena_bytes = BYTES,
                                .algorithm = "two-shot",
                                .channels = "2",
                                .timeout_seconds = gpu ? 20 : PATIENT_SECONDS,
                                .same_gpu = true};
}

static void run_mishaps(bool gpu, const struct mishap *mishaps, size_t count)
{
    struct team_config config = fragile_team(gpu);
    for (size_t i = 0; i < count; i++) {
        config.protocol = mishaps[i].protocol;
        config.window = mishaps[i].window;
        config.algorithm = mishaps[i].deeds[0] == DO_REDUCE_ONE ? "one-shot" : "two-shot";
        team_run(&config, play_mishap, &mishaps[i]);
    }
}

TEST_ON_BOTH(engine_failure, a_timeout_names_the_absent_rank)
{
    static const struct mishap mishaps[] = {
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
    run_mishaps(gpu, mishaps, COUNT_OF(mishaps));
}

TEST_ON_BOTH(engine_failure, across_hosts_an_absent_rank_and_a_disagreement_are_named_too)
{
    static const struct mishap mishaps[] = {
        {NULL, WINDOW_NONE, {[2] = DO_RECV}, MUSTER_TIMEOUT, "data from rank 0 (message 0"},
        {NULL, WINDOW_NONE, {DO_SEND, [2] = DO_RECV_LESS}, MUSTER_INVALID, "another size"},
    };
    struct team_config config = fragile_team(gpu);
    config.hosts = "abc";
    for (size_t i = 0; i < COUNT_OF(mishaps); i++)
        team_run(&config, play_mishap, &mishaps[i]);
}

TEST_ON_BOTH(engine_failure, ranks_that_disagree_are_told_so_without_a_timeout)
{
    static const char reduction[] = "called it with another count, type, operator or root";
    static const char size[] = "called it with another size";
    static const struct mishap mishaps[] = {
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
    run_mishaps(gpu, mishaps, COUNT_OF(mishaps));
}

/* In the first, nobody sends. In the second, the ranks use different protocols. */
TEST_ON_BOTH(engine_failure, so_are_ranks_that_get_no_data_from_each_other)
{
    static const struct mishap mishaps[] = {
        {NULL,
         WINDOW_NONE,
         {DO_BROADCAST_1, DO_BROADCAST_0, DO_BROADCAST_0},
         MUSTER_INVALID,
         "differ in the count, type, operator, root or kind of their collective #1,"},
        {NULL, WINDOW_NONE, {DO_REDUCE, DO_REDUCE_ONE}, MUSTER_INVALID, "their collective #1,"},
    };
    struct team_config config = fragile_team(gpu);
    config.algorithm = "one-shot";
    for (size_t i = 0; i < COUNT_OF(mishaps); i++)
        team_run(&config, play_mishap, &mishaps[i]);
}

static void *abort_soon(void *comm)
{
    clock_sleep(50 * NS_PER_MS);
    muster_comm_abort(comm);
    return NULL;
}

/* Waits that only ran out would leave the same status, so this looks at the clock as well. */
static void play_abort(struct team *team, const void *context)
{
    const uint64_t start = clock_now();
    pthread_t thread;
    REQUIRE(team, pthread_create(&thread, NULL, abort_soon, team->players[0].comm) == 0,
            "cannot start a thread");
    attempt(team, context);
    pthread_join(thread, NULL);
    REQUIRE(team, (double)(clock_now() - start) / NS_PER_S < team->config.timeout_seconds,
            "the waits lasted until their timeout");
    require_failure(team, MUSTER_ABORTED, "the communicator was aborted");
}

TEST_ON_BOTH(engine_failure, an_abort_from_another_thread_ends_the_waits_of_all_ranks)
{
    struct team_config config = fragile_team(gpu);
    team_run(&config, play_abort, (enum misdeed[RANKS]){DO_SEND, DO_REDUCE});
    config.protocol = "LL";
    team_run(&config, play_abort, (enum misdeed[RANKS]){DO_REDUCE, DO_REDUCE});
    config.protocol = "LL128";
    team_run(&config, play_abort, (enum misdeed[RANKS]){DO_REDUCE, DO_REDUCE});
}

/* The abort wakes this thread before it has told the other ranks. ThreadSanitizer is the judge. */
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

static void play_death(struct team *team, const void *context)
{
    (void)context;
    if (team->first_rank == RANKS - 1) {
        clock_sleep(100 * NS_PER_MS);
        (void)raise(SIGKILL);
    }
    attempt(team, (enum misdeed[RANKS]){DO_REDUCE, DO_REDUCE});
    require_failure(team, MUSTER_PEER, "rank 2");
}

/* A suite of its own, because ThreadSanitizer cannot follow a fork. */
TEST_ON_BOTH(engine_death, the_survivors_name_a_rank_that_dies)
{
    struct team_config config = fragile_team(gpu);
    config.style = TEAM_PROCESSES;
    config.window = WINDOW_MUSTER_ALLOC;
    config.loses_last_rank = true;
    team_run(&config, play_death, NULL);
    config.hosts = "abc";
    team_run(&config, play_death, NULL);
}
