/* An alltoall is right whichever of its ranks work in place. */
#include "common/hash.h"
#include "tests/engine/team.h"

TestSuite(engine_alltoall, .timeout = 120);
TestSuite(gpu_engine_alltoall, .timeout = 120);

enum { RANKS = 3 };

static uint8_t input_byte(int rank, size_t offset)
{
    return (uint8_t)hash_word(hash_word(HASH_START, rank), offset);
}

/* `in_place` has a bit for each rank. */
static void exchange(struct team *team, uint8_t *copy, size_t share, unsigned in_place)
{
    const struct player *player = team_player(team, 0);
    char *input = player->registered;
    char *output = input + (in_place >> player->rank & 1 ? 0 : team->config.arena_bytes / 2);
    for (size_t i = 0; i < RANKS * share; i++)
        copy[i] = input_byte(player->rank, i);
    team_copy(team, player, input, copy, RANKS * share);
    team_meet(team);
    REQUIRE_COMM(team, player, muster_alltoall(player->comm, input, output, share, player->stream));
    team_settle(team);
    REQUIRE_COMM(team, player, muster_comm_status(player->comm));
    team_copy(team, player, copy, output, RANKS * share);
    for (size_t i = 0; i < RANKS * share; i++)
        REQUIRE(team, copy[i] == input_byte((int)(i / share), player->rank * share + i % share),
                "shares of %zu bytes, ranks %#x in place: byte %zu of rank %d is wrong", share,
                in_place, i, player->rank);
}

/* The largest share outgrows every FIFO. */
static void play_placements(struct team *team, const void *context)
{
    (void)context;
    const size_t largest = team->config.arena_bytes / 2 / RANKS;
    uint8_t *copy = malloc(RANKS * largest);
    REQUIRE(team, copy, "out of memory");
    const size_t shares[] = {5, 70001, largest};
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        exchange(team, copy, shares[i], 7);
        exchange(team, copy, shares[i], 3);
    }
    free(copy);
}

TEST_ON_BOTH(engine_alltoall, is_right_in_place_on_all_ranks_or_on_some)
{
    static const char *const hosts[] = {NULL, "aab"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        team_run(&(struct team_config){.gpu = gpu,
                                       .ranks = RANKS,
                                       .style = TEAM_THREADS,
                                       .window = WINDOW_MUSTER_ALLOC,
                                       .arena_bytes = (gpu ? 16 : 5) * MIB * 2 * RANKS,
                                       .hosts = hosts[i]},
                 play_placements, NULL);
}
