/* Only ranks of one machine share anything, so the ranks are sorted by machine first. */
#include "perf/run/rank_places.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "perf/run/gpu_assignment.h"

static int compare_machines(const void *first, const void *second, void *rank_infos)
{
    const int a = *(const int *)first, b = *(const int *)second;
    const struct rank_info *all = rank_infos;
    if (all[a].machine != all[b].machine)
        return all[a].machine < all[b].machine ? -1 : 1;
    return a - b;
}

static struct rank_place place_among(const struct rank_info *rank_infos, int rank,
                                     const int *neighbours, int count)
{
    const struct rank_info *own = &rank_infos[rank];
    struct rank_place place = {0};
    for (int i = count - 1; i >= 0; i--) {
        const struct rank_info *other = &rank_infos[neighbours[i]];
        place.ranks_on_device += gpu_assignment_ranks_on_device(other, 1, own);
        if (other->net_namespace == own->net_namespace)
            place.clock_leader = neighbours[i];
        if (strcmp(other->host, own->host) == 0)
            place.first_of_host = neighbours[i];
    }
    return place;
}

muster_status rank_places_find(const struct rank_info *rank_infos, int ranks,
                               struct rank_place **places, muster_error *error)
{
    int *order = calloc((size_t)ranks, sizeof *order);
    *places = calloc((size_t)ranks, sizeof **places);
    if (!order || !*places) {
        free(order);
        return FAIL_MEMORY(error, "out of host memory");
    }
    for (int rank = 0; rank < ranks; rank++)
        order[rank] = rank;
    qsort_r(order, (size_t)ranks, sizeof *order, compare_machines, (void *)rank_infos);
    for (int first = 0, end = 0; first < ranks; first = end) {
        while (end < ranks && rank_infos[order[end]].machine == rank_infos[order[first]].machine)
            end++;
        for (int i = first; i < end; i++)
            (*places)[order[i]] = place_among(rank_infos, order[i], order + first, end - first);
    }
    free(order);
    return MUSTER_OK;
}
