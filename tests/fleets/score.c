/* Comparing the findings with the faults. The help of fleet_campaign states the rules. */
#include <math.h>

#include "tests/fleets/fleet.h"

static const double SERIOUS_LEVEL = 0.8;

static bool is_trunk(const struct fleet_fault *fault)
{
    return fault->kind == FLEET_CHOKED_LEAF_TRUNK || fault->kind == FLEET_CHOKED_POD_TRUNK;
}

static bool is_in_collectives(const struct fleet_fault *fault)
{
    return fault->kind == FLEET_HANGS_COLLECTIVES || fault->kind == FLEET_SLOWS_COLLECTIVES;
}

/* Whether no fault keeps the host from sending at its full rate on all rails but a slow rail. */
static bool can_load(const struct fleet *fleet, int host)
{
    for (const struct fleet_fault *fault = fleet->faults;
         fault < fleet->faults + fleet->fault_count; fault++)
        if (fault->kind <= FLEET_SLOW_LEAF && !is_in_collectives(fault) &&
            fleet_fault_touches(fleet, fault, host))
            return false;
    return true;
}

/* This follows from the truth alone, and not from what the isolation has done. */
static bool is_serious(const struct fleet *fleet, const struct fleet_fault *fault)
{
    for (const struct fleet_fault *other = fleet->faults;
         other < fleet->faults + fleet->fault_count; other++)
        if (is_in_collectives(fault) && !is_in_collectives(other) &&
            fleet_fault_touches(fleet, other, fault->where))
            return false;
    int inside = 0, outside = 0;
    for (int host = 0; host < fleet->hosts; host++)
        *(fleet_fault_touches(fleet, fault, host) ? &inside : &outside) += can_load(fleet, host);
    if (is_trunk(fault)) {
        const int level = fault->kind == FLEET_CHOKED_POD_TRUNK;
        const double capacity =
            fault->level * (level ? fleet->pod_size : fleet->leaf_size / fleet->blocking);
        return capacity * fleet_given_blocking(fleet, level) <=
               SERIOUS_LEVEL * fmin(inside, outside);
    }
    const bool is_slow = fault->kind == FLEET_SLOW_HOST || fault->kind == FLEET_SLOW_NIC ||
                         fault->kind >= FLEET_SLOW_LEAF;
    const bool has_reference =
        fleet->is_rated || outside >= 2 || __builtin_popcountll(fault->rails) < fleet->rails;
    return !is_slow || (fault->level <= SERIOUS_LEVEL && has_reference);
}

struct overlap {
    int shared, only_named, only_faulty;
};

static struct overlap overlap_of(const struct fleet *fleet, const struct fleet_fault *fault,
                                 const struct host_set *named)
{
    struct overlap overlap = {0};
    for (int host = 0; host < fleet->hosts; host++) {
        const bool is_faulty = fleet_fault_touches(fleet, fault, host),
                   is_named = host_set_has(named, host);
        overlap.shared += is_faulty && is_named;
        overlap.only_named += !is_faulty && is_named;
        overlap.only_faulty += is_faulty && !is_named && can_load(fleet, host);
    }
    return overlap;
}

/* A trunk between some hosts and all others is also the trunk of those others, if they are one
 * leaf. */
static struct overlap overlap_of_side(const struct fleet *fleet, const struct fleet_fault *fault,
                                      const struct fleet_finding *finding, int side)
{
    if (side == 0 || finding->blame != BLAME_TRUNK || host_set_count(&finding->hosts[1]) > 0)
        return overlap_of(fleet, fault, &finding->hosts[side]);
    struct host_set others = {0};
    for (int host = 0; host < fleet->hosts; host++)
        if (!host_set_has(&finding->hosts[0], host) && can_load(fleet, host))
            host_set_add(&others, host);
    const struct overlap overlap = overlap_of(fleet, fault, &others);
    return overlap.only_named <= 1 && !fleet->has_layout ? overlap : (struct overlap){0};
}

static bool is_of_kind(const struct fleet_fault *fault, enum blame blame)
{
    return fault->kind < FLEET_SLOW_LEAF    ? blame <= BLAME_HOST
           : fault->kind == FLEET_SLOW_LEAF ? blame == BLAME_SWITCH
           : is_trunk(fault)                ? blame == BLAME_TRUNK
                                            : blame == BLAME_RAIL || blame == BLAME_FABRIC;
}

static bool shares_rails(const struct fleet_fault *fault, const struct fleet_finding *finding)
{
    return !finding->rails || finding->symptom == SYMPTOM_NO_RESULT ||
           finding->rails & fault->rails;
}

/* Without a layout, the middle host of the list sends nothing under load, and may be left out.
 */
enum fleet_naming fleet_score_fault(const struct fleet *fleet, const struct fleet_fault *fault,
                                    const struct isolation *isolation)
{
    if (!is_serious(fleet, fault) ||
        (fault->kind == FLEET_HOST_DIES_LATER && fault->round > isolation->rounds))
        return FLEET_NOT_SERIOUS;
    enum fleet_naming best = FLEET_NOT_NAMED;
    for (int i = 0; i < 2 * isolation->finding_count && best != FLEET_NAMED_EXACTLY; i++) {
        const struct fleet_finding *finding = &isolation->findings[i / 2];
        const struct overlap overlap = overlap_of_side(fleet, fault, finding, i % 2);
        const bool is_same_kind = is_of_kind(fault, finding->blame);
        if (!overlap.shared || !shares_rails(fault, finding) ||
            finding->symptom == SYMPTOM_UNTESTED ||
            (finding->blame <= BLAME_HOST && !is_same_kind) ||
            (is_in_collectives(fault) && finding->kind < JOB_GROUP))
            continue;
        best = is_same_kind && !finding->in_doubt && !overlap.only_named &&
                       overlap.only_faulty <= !fleet->has_layout
                   ? FLEET_NAMED_EXACTLY
                   : FLEET_NAMED_LOOSELY;
    }
    return best;
}

bool fleet_is_false_blame(const struct fleet *fleet, const struct fleet_finding *finding)
{
    for (int i = 0; i < 2 * fleet->fault_count; i++) {
        const struct fleet_fault *fault = &fleet->faults[i / 2];
        const bool is_of_host = fault->kind < FLEET_SLOW_LEAF;
        if (is_of_host == (finding->blame <= BLAME_HOST) && shares_rails(fault, finding) &&
            overlap_of_side(fleet, fault, finding, i % 2).shared > 0)
            return false;
    }
    return !finding->in_doubt && finding->outcome == VERDICT_FAIL;
}
