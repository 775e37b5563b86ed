/* The kinds of part that a finding can name, and the sets of hosts that it is about. */
#ifndef MUSTER_TOOLS_JUDGE_BLAME_H
#define MUSTER_TOOLS_JUDGE_BLAME_H

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "transport/bootstrap/bootstrap.h"

/* Up to BLAME_FABRIC the parts go from small to large, and each link passes through some. */
enum blame {
    BLAME_GPU,
    BLAME_NIC,
    BLAME_HOST,
    BLAME_RAIL,
    BLAME_FABRIC,
    BLAME_LINK,
    BLAME_SWITCH, /* that several slow or dead NICs or hosts have in common */
    BLAME_TRUNK,  /* whatever carries the traffic between two sets of hosts */
    BLAME_ENGINE,
    BLAME_SOFTWARE, /* NCCL, a driver, a setting, or the way in which the test was started */
    BLAMES
};

static const char *const blame_names[BLAMES] = {"gpu",  "nic",    "host",  "rail",   "fabric",
                                                "link", "switch", "trunk", "engine", "software"};

enum { MOST_HOSTS = BOOTSTRAP_MAX_RANKS };

struct host_set {
    uint64_t words[MOST_HOSTS / 64];
};

static inline void host_set_add(struct host_set *set, int host)
{
    set->words[host / 64] |= UINT64_C(1) << host % 64;
}

static inline bool host_set_has(const struct host_set *set, int host)
{
    return set->words[host / 64] >> host % 64 & 1;
}

static inline int host_set_count(const struct host_set *set)
{
    int count = 0;
    for (int i = 0; i < MOST_HOSTS / 64; i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

#endif
