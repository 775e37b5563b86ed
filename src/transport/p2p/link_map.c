/* What links each pair of ranks. */
#include "transport/p2p/link_map.h"

bool wiring_spans_hosts(const struct wiring *wiring, int rank)
{
    const struct layout *layout = &wiring->layout;
    const int island = layout->island_of[rank];
    for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++)
        if (wiring->host_of[layout_rank(layout, island, local_rank)] != wiring->host_of[rank])
            return true;
    return false;
}
