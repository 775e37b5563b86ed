/* Jobs whose ranks count as several hosts, so that their links go through the proxy and TCP. */
#include <string.h>

#include "common/clock.h"
#include "engine/api/inspect.h"
#include "engine/comm.h"
#include "tests/engine/round.h"

TestSuite(engine_hosts, .timeout = 240);
TestSuite(gpu_engine_hosts, .timeout = 240);

static struct team_config across(bool gpu, const char *hosts, size_t arena_bytes)
{
    return (struct team_config){.gpu = gpu,
                                .ranks = (int)strlen(hosts),
                                .arena_bytes = arena_bytes,
                                .hosts = hosts,
                                .timeout_seconds = 60};
}

/* Each setting meets another layout, and the seed turns that pairing. */
TEST_ON_BOTH(engine_hosts, random_calls_are_exact_under_every_algorithm_and_protocol)
{
    static const char *const layouts[] = {"ab",      "aabb", "abcde", "abaab",
                                          "aaabbcc", "abb",  "aabbcc"};
    static const char *const algorithms[] = {NULL, "ring", "tree", "hierarchical"};
    static const char *const protocols[] = {NULL, "LL", "Simple"};
    for (size_t i = 0; i < COUNT_OF(algorithms) * COUNT_OF(protocols); i++) {
        const uint64_t turn = i + dice_seed();
        const bool only_ll = i % COUNT_OF(protocols) == 1;
        const struct random_rounds rounds = {i, 2, 12, (only_ll ? 16 * KIB : MIB) * (gpu ? 8 : 1)};
        struct team_config config =
            across(gpu, layouts[turn % COUNT_OF(layouts)], 8 * rounds.largest + MIB);
        config.style = turn % 2 ? TEAM_THREADS : TEAM_ONE_THREAD;
        config.window = turn % 5 == 0 ? WINDOW_MUSTER_ALLOC : WINDOW_NONE;
        config.algorithm = algorithms[i % COUNT_OF(algorithms)];
        config.protocol = protocols[i % COUNT_OF(protocols)];
        team_run(&config, play_random_rounds, &rounds);
    }
}

/* The largest takes every slot more than once. */
static void play_every_collective(struct team *team, const void *context)
{
    const size_t largest = *(const size_t *)context;
    const int ranks = team->config.ranks;
    struct round round = {.team = team};
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++) {
        for (int i = 0; i < 4; i++)
            round_add(&round, (struct call){.type = MUSTER_FLOAT,
                                            .count = (largest >> 5 * i) / sizeof(float) / ranks + 1,
                                            .operation = operation,
                                            .root = (operation + i) % ranks,
                                            .in_place = i & 1});
        round_play(&round);
    }
}

TEST_ON_BOTH(engine_hosts, every_collective_is_exact_between_processes)
{
    const size_t largest = gpu ? 64 * MIB : 12 * MIB;
    struct team_config config = across(gpu, gpu ? "ab" : "aabbb", 3 * largest);
    config.style = TEAM_PROCESSES;
    setenv("NCCL_SOCKET_NTHREADS", "2", 1);
    team_run(&config, play_every_collective, &largest);
}

/* As in a large job, where the links for messages have fewer channels than a launch has blocks. */
static void play_on_narrow_links(struct team *team, const void *context)
{
    const int ranks = team->config.ranks;
    for (int i = 0; i < team->count; i++)
        for (int link = TRAFFIC_P2P * ranks; link < TRAFFIC_CLASS_COUNT * ranks; link++)
            team->players[i].comm->links.table[link].sizes.channels = 1 + link / ranks % 2;
    play_every_collective(team, context);
    play_random_rounds(team, &(struct random_rounds){0, 3, 16, MIB});
}

Test(gpu_engine_hosts, messages_to_different_peers_take_different_blocks)
{
    const size_t largest = 16 * MIB;
    const struct team_config config = across(true, "abcde", 3 * largest);
    team_run(&config, play_on_narrow_links, &largest);
}

static void post(struct team *team, const struct player *player, int call)
{
    enum { BYTES = 4096 };
    char *buffer = player->plain + (size_t)call * 4 * BYTES;
    char *other = buffer + (size_t)2 * BYTES;
    const int peer = 1 - player->rank;
    REQUIRE_COMM(team, player,
                 call == 0   ? muster_alltoall(player->comm, buffer, other, BYTES, NULL)
                 : call == 1 ? muster_all_gather(player->comm, buffer, other, BYTES, NULL)
                 : peer == 1 ? muster_send(player->comm, buffer, 8, peer, NULL)
                             : muster_recv(player->comm, other, 8, peer, NULL));
    REQUIRE(team, call < 2 || peer == 1 || other[0] == 'a', "the message was overtaken");
}

/* Rank 0 sends first and groups its collectives. Rank 1 does neither. */
static void play_out_of_step(struct team *team, const void *context)
{
    (void)context;
    const struct player *player = &team->players[0];
    memset(player->plain, 'a' + player->rank, team->config.arena_bytes);
    if (player->rank == 0) {
        post(team, player, 2);
        REQUIRE_COMM(team, player, muster_group_begin(player->comm));
    }
    post(team, player, 0);
    post(team, player, 1);
    if (player->rank == 0)
        team_end_groups(team);
    else
        post(team, player, 2);
}

Test(engine_hosts, a_collective_that_runs_as_messages_keeps_its_order_and_passes_a_message)
{
    struct team_config config = across(false, "ab", MIB);
    config.style = TEAM_THREADS;
    team_run(&config, play_out_of_step, NULL);
}

/* The second rail carries an empty chunk, and its sender is late. */
static void play_and_leave(struct team *team, const void *context)
{
    (void)context;
    struct player *player = &team->players[0];
    if (player->rank == 1)
        clock_sleep(200 * NS_PER_MS);
    REQUIRE_COMM(team, player,
                 muster_broadcast(player->comm, player->plain, player->plain, 8, 0, NULL));
    if (player->rank == 1)
        clock_sleep(2 * NS_PER_S);
    REQUIRE_COMM(team, player, muster_comm_status(player->comm));
    muster_comm_destroy(player->comm);
    player->comm = NULL;
}

Test(engine_hosts, a_rank_does_not_leave_before_a_peer_that_has_nothing_for_it_has_said_so)
{
    struct team_config config = across(false, "aabb", MIB);
    config.style = TEAM_THREADS;
    config.algorithm = "hierarchical";
    config.protocol = "LL";
    team_run(&config, play_and_leave, NULL);
}

static void play_and_read_notes(struct team *team, const void *context)
{
    const muster_comm *comm = team->players[0].comm;
    int line = 0;
    for (const char *const *note = context; *note; note++, line++)
        REQUIRE(team, inspect_note(comm, line) && strstr(inspect_note(comm, line), *note),
                "note %d lacks \"%s\"", line, *note);
    play_random_rounds(team, &(struct random_rounds){0, 2, 8, 64 * KIB});
    REQUIRE(team,
            (team->config.gpu
                 ? strstr(inspect_note(comm, line), "No GPUDirect RDMA for 3 of 3") != NULL
                 : !inspect_note(comm, line)),
            "the notes go on wrongly");
    REQUIRE(team, !inspect_degraded(comm) && !inspect_failover(comm, 0, &(struct failover){0}),
            "a healthy job is called degraded");
}

TEST_ON_BOTH(engine_hosts, the_transport_is_stated_and_one_host_uses_it_when_told_to)
{
    struct team_config config = across(gpu, "aab", MIB);
    setenv("NCCL_IB_DISABLE", "1", 1);
    team_run(&config, play_and_read_notes,
             (const char *[]){"Links inside a host use", "2 hosts use TCP", NULL});
    config.hosts = NULL;
    setenv("NCCL_P2P_DISABLE", "1", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
    team_run(&config, play_and_read_notes,
             (const char *[]){"All links use TCP", "NCCL_SHM_DISABLE=1", NULL});
}
