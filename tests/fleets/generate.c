/* Choosing a fleet and its faults. */
#include <math.h>

#include "common/sizes.h"
#include "tests/fleets/fleet.h"

const char *const fleet_fault_names[FLEET_FAULT_KINDS] = {"host down",
                                                          "host hangs",
                                                          "host dies later",
                                                          "host hangs collectives",
                                                          "host slows collectives",
                                                          "slow host",
                                                          "slow NIC",
                                                          "dead NIC",
                                                          "corrupting NIC",
                                                          "slow leaf",
                                                          "choked leaf trunk",
                                                          "choked pod trunk",
                                                          "slow rail"};

void fleet_make(struct fleet *fleet, int hosts, int leaf_size, int rails)
{
    *fleet = (struct fleet){.hosts = hosts,
                            .rails = rails,
                            .leaf_size = leaf_size,
                            .pod_size = MAX_FLEET_HOSTS,
                            .blocking = 1,
                            .is_rated = true,
                            .has_layout = true,
                            .max_ranks = 16384,
                            .rng = rng_create(1)};
    for (int host = 0; host < hosts; host++)
        fleet->place[host] = host;
}

bool fleet_fault_touches(const struct fleet *fleet, const struct fleet_fault *fault, int host)
{
    if (fault->kind < FLEET_SLOW_LEAF)
        return fault->where == host;
    return fault->kind == FLEET_SLOW_RAIL ||
           fleet->place[host] /
                   (fault->kind == FLEET_CHOKED_POD_TRUNK ? fleet->pod_size : fleet->leaf_size) ==
               fault->where;
}

#define PICK(fleet, list) list[rng_below(&(fleet)->rng, COUNT_OF(list))]

static void plant(struct fleet *fleet)
{
    static const double levels[] = {0.05, 0.25, 0.25, 0.5, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9};
    struct rng *rng = &fleet->rng;
    struct fleet_fault fault = {.kind = rng_below(rng, FLEET_FAULT_KINDS)};
    fault.where = (int)rng_below(rng, fleet->hosts);
    fault.rails = UINT64_C(1) << rng_below(rng, fleet->rails);
    fault.level = PICK(fleet, levels);
    fault.round = 2 + (int)rng_below(rng, 3);

    /* The larger parts fail more rarely than hosts do. */
    if (fleet->fault_count >= 3)
        fault.kind = rng_below(rng, FLEET_SLOW_LEAF);
    if (fault.kind == FLEET_CHOKED_POD_TRUNK && fleet->pod_size >= fleet->hosts)
        fault.kind = FLEET_CHOKED_LEAF_TRUNK;
    if (fault.kind >= FLEET_SLOW_LEAF)
        fault.where /= fault.kind == FLEET_CHOKED_POD_TRUNK ? fleet->pod_size : fleet->leaf_size;
    if (fault.kind <= FLEET_SLOW_HOST ||
        (fault.kind >= FLEET_SLOW_LEAF && fault.kind != FLEET_SLOW_RAIL && rng_one_in(rng, 2)))
        fault.rails = (UINT64_C(1) << fleet->rails) - 1;
    fleet->faults[fleet->fault_count++] = fault;
}

void fleet_generate(struct fleet *fleet, uint64_t seed, int number, int most_hosts)
{
    static const int leaf_sizes[] = {4, 8, 16, 18, 32}, rail_counts[] = {1, 2, 4, 8, 8, 8},
                     pod_leaves[] = {4, 8, 1000, 1000};
    fleet_make(fleet, 0, 0, 0);
    struct rng *rng = &fleet->rng;
    rng->state = seed << 32 ^ (uint64_t)number;
    (void)rng_bits(rng);
    const int hosts = (int)lround(4 * pow(most_hosts / 4.0, fleet_uniform(fleet)));
    fleet->hosts = rng_one_in(rng, 50) ? most_hosts : hosts;
    fleet->leaf_size = PICK(fleet, leaf_sizes);
    fleet->rails = PICK(fleet, rail_counts);
    fleet->pod_size = fleet->leaf_size * PICK(fleet, pod_leaves);
    fleet->blocking = rng_one_in(rng, 5) ? 2 : 1;
    fleet->is_hashed = rng_one_in(rng, 5);
    fleet->is_rated = !rng_one_in(rng, 6);
    fleet->has_layout = !rng_one_in(rng, 3);
    fleet->is_shuffled = rng_one_in(rng, 5);
    for (int host = 0; host < fleet->hosts; host++) {
        const int other = fleet->is_shuffled ? (int)rng_below(rng, host + 1) : host;
        fleet->place[host] = fleet->place[other];
        fleet->place[other] = host;
    }
    for (int count = rng_one_in(rng, 3)
                         ? 0
                         : 1 + (int)rng_below(rng, 2 + (fleet->hosts >= 8) + fleet->hosts / 80);
         count > 0; count--)
        plant(fleet);
}
