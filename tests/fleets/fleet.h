/* Generated fleets, on which the real isolation plans its rounds and is scored. */
#ifndef MUSTER_TESTS_FLEETS_FLEET_H
#define MUSTER_TESTS_FLEETS_FLEET_H

#include "tests/support/rng.h"
#include "tools/judge/fleet/isolation.h"

enum { MAX_FLEET_HOSTS = 2000, MAX_FLEET_RAILS = 8, MAX_FLEET_FAULTS = 32 };

/* The first kinds are of one host, and `where` is that host. */
enum fleet_fault_kind {
    FLEET_HOST_DOWN,
    FLEET_HOST_HANGS,
    FLEET_HOST_DIES_LATER,
    FLEET_HANGS_COLLECTIVES,
    FLEET_SLOWS_COLLECTIVES,
    FLEET_SLOW_HOST,
    FLEET_SLOW_NIC,
    FLEET_DEAD_NIC,
    FLEET_CORRUPTING_NIC,
    FLEET_SLOW_LEAF,
    FLEET_CHOKED_LEAF_TRUNK,
    FLEET_CHOKED_POD_TRUNK,
    FLEET_SLOW_RAIL,
    FLEET_FAULT_KINDS
};

extern const char *const fleet_fault_names[FLEET_FAULT_KINDS];

struct fleet_fault {
    enum fleet_fault_kind kind;
    int where; /* a host, a leaf or a pod */
    uint64_t rails;
    double level; /* the share of its rate that is left */
    int round;    /* from which a host is dead */
};

struct fleet {
    int hosts, rails;
    int leaf_size, pod_size; /* in hosts; a pod may be larger than the fleet */
    double blocking;         /* of the leaves' uplinks, as built */
    bool is_hashed;          /* flows pick their uplinks at random, and may collide */
    bool is_rated, has_layout, is_shuffled;
    int max_ranks;
    int place[MAX_FLEET_HOSTS]; /* of each host of the list, in the racks */
    struct fleet_fault faults[MAX_FLEET_FAULTS];
    int fault_count;
    struct rng rng;

    int domains[2][MAX_FLEET_HOSTS];
    int largest_job; /* in hosts */
};

/* A healthy fleet in rack order, with a layout, 8 ranks a host and uplinks that do not block. */
void fleet_make(struct fleet *fleet, int hosts, int leaf_size, int rails);
void fleet_generate(struct fleet *fleet, uint64_t seed, int number, int most_hosts);

/* Where flows are hashed, the user gives twice the ratio for the leaves, and three times above. */
static inline double fleet_given_blocking(const struct fleet *fleet, int level)
{
    const bool is_above = (level > 0 || !fleet->has_layout) && fleet->pod_size < fleet->hosts;
    return fleet->blocking * (!fleet->is_hashed ? 1 : is_above ? 3 : 2);
}

/* Whether the host is the faulty part, or hangs on it. */
bool fleet_fault_touches(const struct fleet *fleet, const struct fleet_fault *fault, int host);

/* Runs all rounds. The caller closes the isolation. */
void fleet_simulate(struct fleet *fleet, struct isolation *isolation);

enum fleet_naming { FLEET_NOT_SERIOUS, FLEET_NOT_NAMED, FLEET_NAMED_LOOSELY, FLEET_NAMED_EXACTLY };

enum fleet_naming fleet_score_fault(const struct fleet *fleet, const struct fleet_fault *fault,
                                    const struct isolation *isolation);

/* Whether a finding without doubt is about a part that has no fault. */
bool fleet_is_false_blame(const struct fleet *fleet, const struct fleet_finding *finding);

static inline double fleet_uniform(struct fleet *fleet)
{
    return (double)(rng_bits(&fleet->rng) >> 11) / (double)(UINT64_C(1) << 53);
}

#endif
