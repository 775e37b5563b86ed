/* Communicators from a split: who ends up where, and that they work beside each other. */
#include <string.h>

#include "engine/comm.h"
#include "tests/engine/team.h"

TestSuite(engine_split, .timeout = 60);
TestSuite(gpu_engine_split, .timeout = 120);

enum { RANKS = 6, COUNT = 1 << 20 };

/* Rank 5 is alone, and ranks 0 and 4 have the same key. */
static const int colors[RANKS] = {7, -3, 7, -3, 7, 0};
static const int keys[RANKS] = {5, 9, -1, 2, 5, 0};
static const int places[RANKS] = {1, 1, 0, 0, 2, 0};
static const int sizes[RANKS] = {3, 2, 3, 2, 3, 1};
static const int32_t members[RANKS][3] = {{2, 0, 4}, {3, 1}, {2, 0, 4}, {3, 1}, {2, 0, 4}, {5}};

static void split(struct team *team, muster_comm **children)
{
    for (int i = 0; i < team->count; i++) {
        const struct player *player = &team->players[i];
        REQUIRE_COMM(team, player,
                     muster_comm_split_begin(player->comm, colors[player->rank], keys[player->rank],
                                             &children[i]));
        REQUIRE(team, muster_comm_rank(children[i]) == -1, "a child has a rank before its end");
    }
    for (int i = 0; i < team->count; i++) {
        const int rank = team->players[i].rank;
        REQUIRE(team, muster_comm_end(children[i]) == MUSTER_OK, "%s",
                muster_comm_error(children[i]));
        REQUIRE(team,
                muster_comm_rank(children[i]) == places[rank] &&
                    muster_comm_ranks(children[i]) == sizes[rank],
                "rank %d became %d of %d", rank, muster_comm_rank(children[i]),
                muster_comm_ranks(children[i]));
    }
    team_settle(team);
}

/* The reduction takes every channel, which on a shared GPU must leave room for the other groups. */
static void play_in_groups(struct team *team, const void *context)
{
    const int damaged = *(const int *)context;
    muster_comm *children[RANKS] = {0};
    split(team, children);
    for (int i = 0; i < team->count; i++) {
        const struct player *player = team_player(team, i);
        team_copy(team, player, player->plain, &(int32_t){player->rank}, sizeof(int32_t));
    }
    team_settle(team);
    for (int i = 0; i < team->count; i++) {
        const struct player *player = team_player(team, i);
        REQUIRE(team,
                muster_group_begin(children[i]) == MUSTER_OK &&
                    muster_all_reduce(children[i], player->registered, player->registered, COUNT,
                                      MUSTER_INT32, MUSTER_SUM, NULL,
                                      player->stream) == MUSTER_OK &&
                    muster_all_gather(children[i], player->plain, player->plain + 64,
                                      sizeof(int32_t), player->stream) == MUSTER_OK,
                "%s", muster_comm_error(children[i]));
    }
    REQUIRE(team, muster_group_end(children, team->count) == MUSTER_OK, "%s",
            muster_comm_error(children[0]));
    team_settle(team);
    for (int i = 0; i < team->count; i++) {
        const struct player *player = team_player(team, i);
        int32_t seen[3];
        const size_t bytes = sizes[player->rank] * sizeof *seen;
        team_copy(team, player, seen, player->plain + 64, bytes);
        REQUIRE(team, muster_comm_status(children[i]) == MUSTER_OK, "%s",
                muster_comm_error(children[i]));
        REQUIRE(team,
                (memcmp(seen, members[player->rank], bytes) != 0) == (player->rank == damaged),
                "rank %d gathered %d first", player->rank, seen[0]);
    }
    team_settle(team);
    for (int i = 0; i < team->count; i++)
        muster_comm_destroy(children[i]);
}

TEST_ON_BOTH(engine_split, groups_are_ordered_by_key_run_at_once_and_inherit_a_drill)
{
    struct team_config config = {
        .gpu = gpu, .ranks = RANKS, .arena_bytes = COUNT * sizeof(int32_t)};
    team_run(&config, play_in_groups, &(int){-1});
    config.hosts = "aabbcc";
    team_run(&config, play_in_groups, &(int){-1});
    config.hosts = NULL;
    config.style = TEAM_THREADS;
    setenv("MUSTER_FAULT", "corrupt:4", 1);
    team_run(&config, play_in_groups, &(int){4});
}

/* Rank 1 never splits, so only the abort can end rank 0's wait. */
static void play_lonely_split(struct team *team, const void *context)
{
    (void)context;
    muster_comm *parent = team->players[0].comm;
    muster_comm *child = NULL;
    REQUIRE(team, muster_comm_split_begin(parent, 0, 0, &child) == MUSTER_OK, "cannot split");
    REQUIRE(team,
            muster_group_begin(parent) == MUSTER_INVALID &&
                strstr(muster_comm_error(parent), "its child first"),
            "the parent took a call during the split");
    muster_comm_abort(child);
    REQUIRE(team, muster_comm_end(child) == MUSTER_ABORTED, "%s", muster_comm_error(child));
    muster_comm_destroy(child);
}

Test(engine_split, aborting_a_child_ends_its_wait_for_the_parents_other_ranks)
{
    team_run(&(struct team_config){.ranks = 2, .arena_bytes = MIB, .timeout_seconds = 1000},
             play_lonely_split, NULL);
}
