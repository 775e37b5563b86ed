/* The memory of a link map's tables. */
#include "transport/p2p/link_map.h"

#include <stdlib.h>

#include "common/error.h"

/* One block holds all tables, in the order of their alignment. */
muster_status link_map_open(struct link_map *map, int ranks, int width, muster_error *error)
{
    link_map_close(map);
    map->p2p_type = calloc((size_t)ranks, 2 * sizeof(void *) + sizeof *map->host_of +
                                              width * (sizeof(struct gpu_path) + sizeof(uint8_t)));
    if (!map->p2p_type)
        return FAIL_MEMORY(error, "out of memory");
    map->gpu_paths = (struct gpu_path **)(map->p2p_type + ranks);
    struct gpu_path *paths = (struct gpu_path *)(map->gpu_paths + ranks);
    map->host_of = (uint16_t *)(paths + (size_t)ranks * width);
    uint8_t *types = (uint8_t *)(map->host_of + ranks);
    for (int rank = 0; rank < ranks; rank++) {
        map->gpu_paths[rank] = paths + (size_t)rank * width;
        map->p2p_type[rank] = types + (size_t)rank * width;
    }
    return MUSTER_OK;
}

void link_map_close(struct link_map *map)
{
    free(map->p2p_type);
    map->p2p_type = NULL;
}
