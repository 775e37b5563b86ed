/* What links each pair of ranks. */
#include "transport/p2p/link_map.h"

bool wiring_spans_hosts(const struct wiring *wiring, int rank)
{
    const struct layout *layout = &wiring->layout;
    const int island = layout->island_of[rank];
    for (int seat = 0; seat < layout_size(layout, island); seat++)
        if (wiring->host_of[layout_rank(layout, island, seat)] != wiring->host_of[rank])
            return true;
    return false;
}
