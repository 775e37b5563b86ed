/* Logging which rings and trees a rank is in. */
#include <stdio.h>

#include "engine/algorithms/rail_steps.h"
#include "engine/algorithms/rings.h"

/* For a longer ring, only this many ranks at each end are shown. */
enum { SHOWN_AT_EACH_END = 32 };

static void log_ring_order(const struct layout *layout, const struct log *log)
{
    char text[sizeof " | 16383" * 2 * SHOWN_AT_EACH_END + sizeof " ..."] = "";
    size_t used = 0;
    for (int ring_index = 0; ring_index < layout->ranks; ring_index++) {
        const int rank = layout->ring[ring_index];
        if (ring_index < SHOWN_AT_EACH_END || ring_index >= layout->ranks - SHOWN_AT_EACH_END)
            used += snprintf(
                text + used, sizeof text - used, "%s %d",
                ring_index > 0 && ring_index == layout->first[layout->island_of[rank]] ? " |" : "",
                rank);
        else if (ring_index == SHOWN_AT_EACH_END)
            used += snprintf(text + used, sizeof text - used, " ...");
    }
    log_line(log, LOG_INFO, "Ring order:%s", text);
}

static void log_tree(const struct layout *layout, int rank, int tree, const struct log *log)
{
    const int rail = layout->local_rank_of[rank];
    const struct tree_node node = rail_tree_node(layout->islands, tree, layout->island_of[rank]);
    char parent[16] = "none";
    char children[32] = " none";
    size_t used = 0;
    if (node.parent != NO_NODE)
        snprintf(parent, sizeof parent, "%d", layout_rank(layout, node.parent, rail));
    for (int i = 0; i < node.child_count; i++)
        used += snprintf(children + used, sizeof children - used, " %d",
                         layout_rank(layout, node.children[i], rail));
    log_line(log, LOG_INFO, "Rail %d tree %d: parent %s, children%s", rail, tree, parent, children);
}

void algorithms_log(const struct layout *layout, int rank, const struct log *log)
{
    if (rank == 0)
        log_ring_order(layout, log);
    log_line(log, LOG_INFO, "Ring: %d -> %d -> %d", ring_after(layout, rank, -1), rank,
             ring_after(layout, rank, 1));
    if (!rail_steps_apply(layout))
        return;

    const int island = layout->island_of[rank];
    const int rail = layout->local_rank_of[rank];
    if (rail >= rail_count(layout)) {
        log_line(log, LOG_INFO, "Rail: none; the first %d of this island's %d ranks hold the rails",
                 rail_count(layout), layout_island_size(layout, island));
        return;
    }
    log_line(log, LOG_INFO, "Rail %d ring: %d <-> %d <-> %d", rail,
             layout_rank(layout, rank_after(island, -1, layout->islands), rail), rank,
             layout_rank(layout, rank_after(island, 1, layout->islands), rail));
    for (int tree = 0; tree < TREES; tree++)
        log_tree(layout, rank, tree, log);
}

void algorithms_log_rail_rings(const struct layout *layout, int rank, const struct log *log)
{
    for (int index = 0; index < rail_count(layout); index++) {
        struct layout ring;
        rings_make_for_rail(&ring, layout, index);
        log_line(log, LOG_INFO, "Ring %d of %d: %d -> %d -> %d", index, rail_count(layout),
                 ring_source(&ring, rank), rank, ring_target(&ring, rank));
    }
}
