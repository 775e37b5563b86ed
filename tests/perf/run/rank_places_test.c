/* What ranks share, in the largest job. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "perf/cli/split.h"
#include "perf/run/rank_places.h"
#include "transport/bootstrap/bootstrap.h"

enum { RANKS = BOOTSTRAP_MAX_RANKS, MACHINES = RANKS / 8 };

/* Ranks go to the machines in turn. Each machine has two containers, and two ranks on each GPU. */
Test(perf_rank_places, ranks_find_their_neighbours_in_any_order, .timeout = 60)
{
    struct rank_info *infos = calloc(RANKS, sizeof *infos);
    struct rank_place *places = NULL;
    cr_assert_not_null(infos);
    for (int rank = 0; rank < RANKS; rank++) {
        const int local = rank / MACHINES;
        infos[rank].machine = (uint64_t)(rank % MACHINES) * UINT64_C(0x9e3779b97f4a7c15);
        infos[rank].net_namespace = infos[rank].machine + (uint64_t)local / 4;
        infos[rank].info.uuid[0] = (uint8_t)(local / 2);
        snprintf(infos[rank].host, sizeof infos[rank].host, "name%d", local % 2);
    }
    cr_assert_eq(rank_places_find(infos, RANKS, &places, NULL), MUSTER_OK);
    int wrong = 0;
    for (int rank = 0; rank < RANKS; rank++)
        wrong +=
            places[rank].ranks_on_device != 2 ||
            places[rank].clock_leader != rank % MACHINES + rank / MACHINES / 4 * 4 * MACHINES ||
            places[rank].first_of_host != rank % (2 * MACHINES);
    cr_assert_eq(wrong, 0);
    free(places);
    free(infos);
}

Test(perf_rank_places, the_last_process_finds_its_group)
{
    struct options options = {.split_mask = OPTION_UNSET};
    struct split_position place;
    cr_assert_eq(split_parse("rule", "OR 7", &options.split, NULL), MUSTER_OK);
    cr_assert_eq(split_locate(&options, RANKS - 1, RANKS, &place, NULL), MUSTER_OK);
    cr_assert(place.first == RANKS - 8 && place.position == 7 && place.groups == MACHINES);
}
