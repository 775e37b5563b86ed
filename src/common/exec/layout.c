/* How a job's ranks are grouped into islands. */
#include "common/exec/layout.h"

#include <string.h>

#include "common/hash.h"

/* Only the job's part of each array is written, so the rest takes neither time nor memory. */
void layout_make(struct layout *layout, const int *keys, int ranks)
{
    int island_keys[ranks];
    uint16_t sizes[ranks];
    int16_t hashed[2 * ranks]; /* islands, by their keys' hashes with linear probing; or -1 */
    memset(hashed, -1, sizeof hashed);
    layout->ranks = layout->min_island_size = ranks;
    layout->islands = layout->max_island_size = 0;
    layout->first[0] = 0;
    layout->pxn_disabled = false;
    for (int rank = 0; rank < ranks; rank++) {
        const int key = keys ? keys[rank] : 0;
        size_t at = hash_word(HASH_START, (uint64_t)key) % COUNT_OF(hashed);
        while (hashed[at] >= 0 && island_keys[hashed[at]] != key)
            at = (at + 1) % COUNT_OF(hashed);
        int island = hashed[at];
        if (island < 0) {
            island = layout->islands++;
            hashed[at] = (int16_t)island;
            island_keys[island] = key;
            sizes[island] = 0;
            layout->ring_returns[island] = false;
        }
        layout->island_of[rank] = island;
        layout->local_rank_of[rank] = sizes[island]++;
    }
    for (int island = 0; island < layout->islands; island++) {
        layout->first[island + 1] = layout->first[island] + sizes[island];
        layout->min_island_size = (int)size_min(layout->min_island_size, sizes[island]);
        layout->max_island_size = (int)size_max(layout->max_island_size, sizes[island]);
    }
    for (int rank = 0; rank < ranks; rank++) {
        const int index = layout->first[layout->island_of[rank]] + layout->local_rank_of[rank];
        layout->order[index] = layout->ring[index] = rank;
        layout->ring_index_of[rank] = index;
    }
}

void layout_set_ring(struct layout *layout, int island, const uint8_t *local_ranks)
{
    for (int index = layout->first[island]; index < layout->first[island + 1]; index++) {
        layout->ring[index] = layout_rank(layout, island, *local_ranks++);
        layout->ring_index_of[layout->ring[index]] = index;
    }
}
