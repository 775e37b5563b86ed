/* What links each pair of ranks. */
#include "transport/p2p/link_map.h"

bool link_map_spans_hosts(const struct link_map *link_map, int rank)
{
    const struct layout *layout = &link_map->layout;
    const int island = layout->island_of[rank];
    for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++)
        if (link_map->host_of[layout_rank(layout, island, local_rank)] != link_map->host_of[rank])
            return true;
    return false;
}
