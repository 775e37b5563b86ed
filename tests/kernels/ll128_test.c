/* Collectives under LL128. The tests of failures, and fifo_test.c, have its other cases. */
#include <string.h>

#include "common/clock.h"
#include "engine/comm.h"
#include "tests/engine/round.h"

TestSuite(fifo_ll128, .timeout = 240);
TestSuite(gpu_fifo_ll128, .timeout = 120);

static struct team_config team_of(bool gpu, int ranks, const char *algorithm, size_t arena_bytes)
{
    return (struct team_config){.gpu = gpu,
                                .ranks = ranks,
                                .arena_bytes = arena_bytes,
                                .algorithm = algorithm,
                                .protocol = "LL128",
                                .same_gpu = true};
}

/* Nine ranks take three batches of sources on a GPU. Two channels go round their slots often. */
TEST_ON_BOTH(fifo_ll128, random_calls_are_exact_in_every_algorithm)
{
    static const char *const families[] = {"one-shot", "two-shot", "ring", NULL, NULL};
    static const int ranks[] = {3, 9, 4, 8, 1};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const struct random_rounds rounds = {200 + i, gpu ? 6 : 2, 24, gpu ? 4 * MIB : 16 * KIB};
        struct team_config config = team_of(gpu, ranks[i], families[i], 16 * rounds.largest);
        config.channels = i % 2 ? NULL : "2";
        team_run(&config, play_random_rounds, &rounds);
    }
}

static void play_types_and_lengths(struct team *team, const void *context)
{
    (void)context;
    struct round round = {.team = team};
    struct dice dice = dice_for(0);
    for (int i = 0; i < 2 * TYPE_COUNT * OP_COUNT; i++) {
        struct call call = {.type = i / 2 / OP_COUNT, .op = i / 2 % OP_COUNT};
        call.count = (2 * KIB + dice_below(&dice, 2 * KIB)) / type_size(call.type);
        call.placing = i % 2 ? PLACE_SCATTERED : PLACE_ALIGNED;
        call.in_place = dice_one_in(&dice, 2);
        round_add(&round, call);
    }
    round_play(&round);

    /* Either side of a pack, a vector, a line, half a tile and a tile. */
    static const size_t edges[] = {8, 16, 112, 120, 128, 240, 512, LL128_TILE_DATA};
    for (size_t i = 0; i < 6 * COUNT_OF(edges); i++)
        round_add(&round, (struct call){.type = MUSTER_UINT8,
                                        .count = edges[i / 6] - 1 + i % 3,
                                        .placing = i % 2 ? PLACE_SCATTERED : PLACE_ALIGNED});
    round_play(&round);
}

TEST_ON_BOTH(fifo_ll128, every_type_operator_and_edge_of_a_line_is_exact)
{
    const struct team_config config = team_of(gpu, 5, "one-shot", 2 * MIB);
    team_run(&config, play_types_and_lengths, NULL);
}

/* Rank 0 looks for rank 2's next slot where none will come, which only the LL128 part can see. */
static void play_broken_link(struct team *team, const void *context)
{
    (void)context;
    const struct player *player = team_player(team, 0);
    muster_comm *comm = player->comm;
    uint8_t failed[ISLAND_MAX_RANKS] = {0};
    const uint64_t received = 2;
    if (player->rank == 0) {
        struct fifo_cursor *cursor =
            endpoint_cursor(&comm->executor->endpoint, 2, TRAFFIC_COLLECTIVE, 0);
        team_copy(team, player, &cursor->received[PROTOCOL_LL128], &received, sizeof received);
    }
    team_settle(team);
    if (player->rank == 0)
        comm->timeout_ns = 2 * NS_PER_S;
    const muster_status status = link_test(comm, false, failed, &team->error);
    REQUIRE(team,
            player->rank == 0
                ? status == MUSTER_DEVICE && strstr(team->error.text, "from rank 2 to rank 0") &&
                      strstr(team->error.text, "LL128")
                : status == MUSTER_OK,
            "rank %d has status %d: %s", player->rank, status, team->error.text);
}

TEST_ON_BOTH(fifo_ll128, the_start_up_test_names_a_link_that_loses_its_lines)
{
    struct team_config config = team_of(gpu, 3, NULL, KIB);
    config.style = TEAM_THREADS;
    team_run(&config, play_broken_link, NULL);
}
