/* Which links are measured at the same time. Pure. */
#ifndef MUSTER_TOOLS_LINKS_SCHEDULE_H
#define MUSTER_TOOLS_LINKS_SCHEDULE_H

#include "tools/links/link_graph.h"

/* The rounds of a round-robin, which pairs each member with every other member once. */
static inline int schedule_pairing_rounds(int member_count)
{
    return member_count - 1 + member_count % 2;
}

/* A member's partner in that round; the member itself if it has none. */
int schedule_partner(int member_count, int round, int member);

/*
 * Gives each link a round, in which no other link uses its ranks, their GPUs or a NIC card that is
 * too slow for both. Pairs without NVLink and copies to host memory also have their host's buses to
 * themselves. Earlier links go first, so links that were added in round-robin order need no extra
 * rounds. A host's pairs, which must have been added together, each get their own `open_turn`, and
 * so do its links within an NVLink domain.
 */
muster_status schedule_rounds(struct link_graph *graph, muster_error *error);

#endif
