/* Which links are measured at the same time. Pure. */
#ifndef MUSTER_TOOLS_LINKS_SCHEDULE_H
#define MUSTER_TOOLS_LINKS_SCHEDULE_H

#include "tools/links/link_graph.h"

/* A tournament in which each of `players` meets every other once. */
static inline int schedule_pairing_rounds(int member_count)
{
    return member_count - 1 + member_count % 2;
}

/* Whom a player meets on that day: itself, if it sits out. */
int schedule_partner(int member_count, int round, int member);

/*
 * Gives each link a round, in which no other uses its ranks, their GPUs or a NIC card that is too
 * slow for both. Pairs without NVLink and copies to host memory also have their host's buses to
 * themselves. Earlier links go first, so those that were added in a tournament's order need no more
 * rounds than it has days. A host's pairs, which must have been added together, get a wave each.
 */
muster_status schedule_rounds(struct link_graph *graph, muster_error *error);

#endif
