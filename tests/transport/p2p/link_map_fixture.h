/* Link maps for tests. */
#ifndef MUSTER_TESTS_TRANSPORT_P2P_LINK_MAP_FIXTURE_H
#define MUSTER_TESTS_TRANSPORT_P2P_LINK_MAP_FIXTURE_H

#include <string.h>

#include "tests/support/check.h"
#include "transport/p2p/link_map.h"

/* Opens a map that has its layout, with links of one kind. A static map need not be closed. */
static inline void link_map_fill(struct link_map *map, enum p2p_type type)
{
    const int width = map->layout.max_island_size;
    CHECK(link_map_open(map, map->layout.ranks, width, NULL) == MUSTER_OK);
    for (int rank = 0; rank < map->layout.ranks; rank++)
        memset(map->p2p_type[rank], type, width);
}

#endif
