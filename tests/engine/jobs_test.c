/* Shapes of job: groups of messages, two communicators, processes, windows and slower links. */
#include <pthread.h>
#include <string.h>

#include "engine/api/inspect.h"
#include "kernels/executor.h"
#include "tests/engine/round.h"
#include "tests/support/gpu.h"

TestSuite(engine, .timeout = 120);
TestSuite(gpu_engine, .timeout = 120);
TestSuite(gpu_sanitized, .timeout = 580);

/* Each group is one round. `large` outgrows a FIFO. */
static void play_messages(struct team *team, const void *context)
{
    const size_t large = *(const size_t *)context;
    struct round round = {.team = team};
    struct dice dice = dice_for(team->config.ranks);
    for (int i = 0; i < 5; i++)
        round_add(&round, (struct call){CALL_SHIFT, MUSTER_UINT8, .count = i % 2 ? 3 : large + i,
                                        .placing = i % PLACINGS, .joins = true,
                                        .plain_outputs = i == 2 ? 0 : ALL_RANKS, .distance = 1});
    round_play(&round);

    for (int distance = 0; distance < team->config.ranks; distance++)
        round_add(&round, (struct call){CALL_SHIFT, MUSTER_UINT8, .count = large, .joins = true,
                                        .plain_outputs = 0x5, .distance = distance});
    round_play(&round);

    /* Ranks have lists of different lengths, so their launches end at different messages. */
    _Static_assert(2 * ROUND_MAX_CALLS > 3 * P2P_OPS_PER_LAUNCH, "several launches");
    for (int i = 0; i < ROUND_MAX_CALLS; i++) {
        struct call call = {CALL_SHIFT, MUSTER_UINT8, .joins = true, .uneven = i % 3 > 0};
        call.count = i % 40 == 7 ? large : 1 + dice_below(&dice, 4 * KIB);
        call.distance = (int)dice_below(&dice, team->config.ranks);
        call.plain_outputs = dice_bits(&dice);
        round_add(&round, call);
    }
    round_play(&round);
}

TEST_ON_BOTH(engine, groups_of_large_repeated_and_many_messages_arrive)
{
    const size_t large = gpu ? 4 * MIB : 300 * KIB;
    for (int i = 0; i < 4; i++)
        team_run(&(struct team_config){.gpu = gpu,
                                       .ranks = i < 3 ? 2 + i * i : 5,
                                       .hosts = i < 3 ? NULL : "abacb",
                                       .style = i == 1 ? TEAM_THREADS : TEAM_ONE_THREAD,
                                       .window = i == 0 ? WINDOW_NONE : WINDOW_MUSTER_ALLOC,
                                       .arena_bytes = 16 * large + 2 * MIB,
                                       .protocol = i == 0 ? "LL" : NULL,
                                       .channels = "2"},
                 play_messages, &large);
}

/* A GPU runs two of these in a launch, and its blocks claim the slices of each as they go. */
TEST_ON_BOTH(engine, a_group_of_large_zero_copy_reductions_is_exact)
{
    static const struct call calls[] = {
        {.type = MUSTER_FLOAT, .count = 2 * MIB + 3, .method = "two-shot/zero-copy"},
        {.type = MUSTER_FLOAT, .count = 3 * MIB, .joins = true, .in_place = true},
        {.type = MUSTER_FLOAT, .count = 2 * MIB, .joins = true},
        {.type = MUSTER_FLOAT, .count = MIB + 1, .joins = true},
        {0},
    };
    team_run(&(struct team_config){.gpu = gpu,
                                   .ranks = 2,
                                   .window = WINDOW_MUSTER_ALLOC,
                                   .arena_bytes = 70 * MIB,
                                   .channels = "8"},
             play_calls, calls);
}

/* More launches than a stream can queue, and each waits for the ranks that come later. */
static void play_long_group(struct team *team, const void *context)
{
    (void)context;
    enum { CALLS = 5000 };
    int32_t values[CALLS];
    for (int i = 0; i < team->count; i++) {
        const struct player *player = team_player(team, i);
        for (int call = 0; call < CALLS; call++)
            values[call] = call << player->rank;
        team_copy(team, player, player->plain, values, sizeof values);
    }
    for (int i = 0; i < team->count; i++) {
        const struct player *player = team_player(team, i);
        int32_t *value = (int32_t *)player->plain;
        REQUIRE_COMM(team, player, muster_group_begin(player->comm));
        for (int call = 0; call < CALLS; call++, value++)
            REQUIRE_COMM(team, player,
                         muster_all_reduce(player->comm, value, value, 1, MUSTER_INT32, MUSTER_SUM,
                                           NULL, player->stream));
    }
    team_end_groups(team);
    for (int i = 0; i < team->count; i++) {
        const struct player *player = team_player(team, i);
        team_copy(team, player, values, player->plain, sizeof values);
        for (int call = 0; call < CALLS; call++)
            REQUIRE(team, values[call] == 7 * call, "call %d gave %d", call, values[call]);
    }
}

TEST_ON_BOTH(engine, one_thread_ends_a_group_of_thousands_of_calls_on_all_ranks)
{
    team_run(&(struct team_config){.gpu = gpu, .ranks = 3, .arena_bytes = MIB}, play_long_group,
             NULL);
}

static void *allocate_in_new_thread(void *context)
{
    const struct device_ops *device = context;
    void *memory = NULL;
    if (muster_alloc(&memory, MIB, 0, NULL) != MUSTER_OK || device->save())
        return "muster_alloc failed, or left a context current";
    muster_free(memory, 0);
    if (device->save())
        return "muster_free left a context current";
    void *own = device->select(0, NULL) == MUSTER_OK ? device->save() : NULL;
    if (!own || muster_alloc(&memory, MIB, 0, NULL) != MUSTER_OK)
        return "the thread cannot choose a GPU afterwards";
    muster_free(memory, 0);
    return device->save() == own ? NULL : "the thread lost its context";
}

Test(gpu_engine, calls_leave_a_threads_context_as_they_found_it)
{
    require_gpu();
    pthread_t thread;
    void *complaint = NULL;
    cr_assert_eq(pthread_create(&thread, NULL, allocate_in_new_thread, (void *)&device_cuda), 0);
    pthread_join(thread, &complaint);
    cr_expect_null(complaint, "%s", (const char *)complaint);
}

static void play_without_a_context(struct team *team, const void *context)
{
    (void)context;
    const struct player *player = team_player(team, 0);
    int32_t value = 3 + player->rank;
    team_copy(team, player, player->plain, &value, sizeof value);
    team_settle(team);
    team->device->restore(NULL);
    REQUIRE_COMM(team, player,
                 muster_all_reduce(player->comm, player->plain, player->plain, 1, MUSTER_INT32,
                                   MUSTER_SUM, NULL, player->stream));
    REQUIRE(team, !team->device->save(), "the operation left a context current");
    player = team_player(team, 0);
    team_settle(team);
    team_copy(team, player, &value, player->plain, sizeof value);
    REQUIRE(team, value == 7, "the sum is %d", value);
}

Test(gpu_engine, a_thread_without_a_context_can_call_an_operation)
{
    team_run(
        &(struct team_config){.gpu = true, .ranks = 2, .style = TEAM_THREADS, .arena_bytes = MIB},
        play_without_a_context, NULL);
}

/* Odd ranks start the two in the other order, so neither can finish unless both run at once. */
static void play_on_two_communicators(struct team *team, const void *context)
{
    (void)context;
    struct team twin;
    team_open_twin(&twin, team);
    struct team *const teams[] = {team, &twin};
    struct dice dice = dice_for(0);
    for (uint64_t turn = 0; turn < 6; turn++) {
        struct round rounds[] = {{team, .number = 2 * turn}, {&twin, .number = 2 * turn + 1}};
        muster_comm *comms[2];
        for (int i = 0; i < 2; i++) {
            round_add(&rounds[i], (struct call){.op = (turn + i) % OP_COUNT,
                                                .count = 1 + dice_below(&dice, 64 << 3 * turn)});
            round_add(&rounds[i],
                      (struct call){CALL_SHIFT, .count = 99 << 2 * turn, .distance = 1});
            round_fill(&rounds[i]);
        }
        for (int i = 0; i < 2; i++) {
            const struct player *player = &teams[i]->players[0];
            comms[(i + player->rank) % 2] = player->comm;
            REQUIRE_COMM(team, player, muster_group_begin(player->comm));
            round_post(&rounds[i], player);
        }
        REQUIRE_COMM(team, &team->players[0], muster_group_end(comms, 2));
        team_settle(&twin);
        round_check(&rounds[0]);
        round_check(&rounds[1]);
    }
    team_close(&twin);
}

/* Each communicator counts on a whole GPU, so ranks that share one must be given few channels. */
TEST_ON_BOTH(engine, two_communicators_run_at_once)
{
    team_run(&(struct team_config){.gpu = gpu,
                                   .ranks = 3,
                                   .style = TEAM_THREADS,
                                   .window = WINDOW_MUSTER_ALLOC,
                                   .arena_bytes = 8 * MIB,
                                   .channels = "4"},
             play_on_two_communicators, NULL);
}

/* Rank 0 ends both groups at once, and rank 1 one after the other. */
static void play_on_one_stream(struct team *team, const void *context)
{
    (void)context;
    struct team twin;
    team_open_twin(&twin, team);
    const struct player *player = team_player(team, 0);
    muster_comm *comms[] = {player->comm, twin.players[0].comm};
    int32_t values[300];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = 1 + player->rank;
    team_copy(team, player, player->plain, values, sizeof values);
    team_settle(team);

    for (int i = 0; i < 2; i++)
        REQUIRE_COMM(team, player, muster_group_begin(comms[i]));
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        int32_t *value = (int32_t *)player->plain + i;
        REQUIRE_COMM(team, player,
                     muster_all_reduce(comms[i == 0], value, value, 1, MUSTER_INT32, MUSTER_SUM,
                                       NULL, player->stream));
    }
    const int together = player->rank == 0 ? 2 : 1;
    for (int i = 0; i < 2; i += together)
        REQUIRE_COMM(team, player, muster_group_end(&comms[i], together));
    team_settle(team);
    team_copy(team, player, values, player->plain, sizeof values);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        REQUIRE(team, values[i] == 3, "call %zu gave %d", i, values[i]);
    team_close(&twin);
}

TEST_ON_BOTH(engine, long_groups_of_two_communicators_keep_their_order_on_one_stream)
{
    team_run(
        &(struct team_config){.gpu = gpu, .ranks = 2, .style = TEAM_THREADS, .arena_bytes = MIB},
        play_on_one_stream, NULL);
}

/* Few, because processes take turns on a GPU. */
static const struct call window_calls[] = {
    {.type = MUSTER_FLOAT, .count = 5},
    {.type = MUSTER_BFLOAT16,
     .op = MUSTER_MULSUM,
     .count = 4 * MIB + 1,
     .placing = PLACE_SCATTERED,
     .method = "two-shot/zero-copy"},
    {.type = MUSTER_INT64, .count = MIB, .plain_inputs = 1},
    {.type = MUSTER_INT64, .count = MIB, .in_place = true, .plain_outputs = 2},
    {CALL_SHIFT, MUSTER_DOUBLE, .count = 2 * MIB, .distance = 1, .method = "send/zero-copy"},
    {0},
};

static struct team_config with_window(bool gpu, enum team_style style, enum team_window window)
{
    return (struct team_config){.gpu = gpu,
                                .ranks = gpu ? 2 : 3,
                                .style = style,
                                .window = window,
                                .arena_bytes = 33 * MIB};
}

TEST_ON_BOTH(engine, processes_share_links_and_windows)
{
    const struct team_config config = with_window(gpu, TEAM_PROCESSES, WINDOW_MUSTER_ALLOC);
    team_run(&config, play_calls, window_calls);
}

Test(gpu_engine, memory_from_cuda_malloc_makes_windows_between_processes_and_in_one)
{
    struct team_config config = with_window(true, TEAM_PROCESSES, WINDOW_CUDA_MALLOC);
    team_run(&config, play_calls, window_calls);
    config.style = TEAM_ONE_THREAD;
    config.ranks = 4;
    team_run(&config, play_calls, window_calls);
}

struct fallback {
    const char *note;
    bool degraded;
};

static void play_after_fallback(struct team *team, const void *context)
{
    const struct fallback *fallback = context;
    for (int i = 0; i < team->count; i++) {
        const muster_comm *comm = team->players[i].comm;
        bool said = false;
        for (int line = 0; inspect_note(comm, line); line++)
            said |= strstr(inspect_note(comm, line), fallback->note) != NULL;
        REQUIRE(team, said, "no note says \"%s\"", fallback->note);
        REQUIRE(team, inspect_degraded(comm) == fallback->degraded, "wrongly called (un)degraded");
    }
    play_random_rounds(team, &(struct random_rounds){fallback->degraded, 3, 12, 2 * MIB});
}

Test(gpu_engine, links_fall_back_to_host_memory_on_request_and_after_a_failed_test)
{
    const struct team_config config = {.gpu = true,
                                       .ranks = 3,
                                       .window = WINDOW_MUSTER_ALLOC,
                                       .arena_bytes = 16 * MIB,
                                       .same_gpu = true};
    setenv("NCCL_P2P_DISABLE", "1", 1);
    team_run(&config, play_after_fallback,
             &(struct fallback){"All links use host shared memory, because NCCL_P2P", false});
    unsetenv("NCCL_P2P_DISABLE");
    setenv("MUSTER_FAULT", "link:1", 1);
    team_run(&config, play_after_fallback,
             &(struct fallback){"Links 0-1 1-2 use host shared memory, because peer", true});
}

static void play_each_kernel_path(struct team *team, const void *context)
{
    const size_t offered = *(const size_t *)context;
    struct round round = {.team = team};
    for (int i = 0; i < 4; i++)
        round_add(&round, (struct call){.type = i % 2 ? MUSTER_F8E4M3 : MUSTER_FLOAT,
                                        .op = i % 2 ? MUSTER_MULSUM : MUSTER_AVG,
                                        .count = 20001,
                                        .placing = i % 2 ? PLACE_SCATTERED : PLACE_ALIGNED,
                                        .plain_outputs = i / 2});
    for (int operation = OPERATION_ALL_GATHER; operation < COLLECTIVE_COUNT; operation++)
        round_add(&round, (struct call){.operation = operation,
                                        .type = MUSTER_HALF,
                                        .count = 9001,
                                        .root = 1,
                                        .in_place = operation % 2});
    round_add(&round, (struct call){.type = MUSTER_HALF, .count = 33, .placing = PLACE_SCATTERED});
    round_add(&round, (struct call){CALL_SHIFT, .count = offered, .distance = 1});
    for (int i = 0; i < 12; i++)
        round_add(&round, (struct call){CALL_SHIFT, .count = 1 + 999 * i, .placing = i % PLACINGS,
                                        .joins = i > 0, .distance = i % 3});
    round_play(&round);
}

Test(gpu_sanitized, each_kernel_path_keeps_to_its_memory)
{
    static const struct {
        const char *algorithm;
        const char *protocol;
        size_t offered;
    } paths[] = {{"one-shot", "LL", 70001},
                 {"ring", "LL", 1},
                 {"ring", "Simple", 1},
                 {"two-shot", "Simple", 4 * MIB}};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        team_run(&(struct team_config){.gpu = true,
                                       .ranks = 3,
                                       .window = WINDOW_MUSTER_ALLOC,
                                       .arena_bytes = 12 * MIB,
                                       .algorithm = paths[i].algorithm,
                                       .protocol = paths[i].protocol,
                                       .channels = "2",
                                       .timeout_seconds = 120},
                 play_each_kernel_path, &paths[i].offered);
}
