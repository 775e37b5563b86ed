/*
 * Finding a bad trunk: two sets of hosts with bad links between them, and none inside the first
 * set.
 */
#ifndef MUSTER_TOOLS_JUDGE_LINKS_TRUNK_SEARCH_H
#define MUSTER_TOOLS_JUDGE_LINKS_TRUNK_SEARCH_H

#include "tools/judge/blame.h"

/* A bad link. The links of one round were measured at the same time. */
struct host_pair {
    int hosts[2]; /* the lower first */
    int round;
};

struct trunk_sides {
    bool found;
    bool is_guess;            /* the links do not show which of their ends belong together */
    struct host_set sides[2]; /* each has two hosts or more */
};

/* A pair may be listed once for each of its rails. */
muster_status trunk_search_run(struct trunk_sides *cut, const struct host_pair *pairs, int count,
                               int host_count, muster_error *error);

static inline bool trunk_search_separates(const struct trunk_sides *cut, int one, int other)
{
    return (host_set_has(&cut->sides[0], one) && host_set_has(&cut->sides[1], other)) ||
           (host_set_has(&cut->sides[0], other) && host_set_has(&cut->sides[1], one));
}

#endif
