/* Which rails a link dials and when, and when it gives up. */
#include "common/error.h"
#include "transport/bootstrap/protocol.h"
#include "transport/net/bond/internal.h"

/* Between calls by a link that has no rail. */
#define REDIAL_NS (250 * NS_PER_MS)

/* Time for news of a peer's death or goodbye, which would explain the loss of its rails. */
#define GRACE_NS (500 * NS_PER_MS)

static bool has_hope(const struct bond_link *link)
{
    return link_has_rail(link, RAIL_UP) || link_has_rail(link, RAIL_PROVING) ||
           link_has_rail(link, RAIL_DIALLING);
}

static void dial(struct rail *rail)
{
    const struct bond_link *link = rail->link;
    const struct bond_config *config = &link->bond->config;
    const struct call call = {.kind = CALL_RAIL,
                              .peer = link->peer,
                              .pair_index = (int)(rail - link->rails),
                              .lanes = rail->lane_count,
                              .generation = ++rail->generation,
                              .nic = rail->path.nics[0],
                              .peer_nic = rail->path.nics[1],
                              .repair = (rail->state == RAIL_DOWN || rail->path.tentative) &&
                                        !link->last_try,
                              .loose = link->last_try && !link->up_at};
    rail->state = RAIL_DIALLING;
    config->call(config->context, &call);
}

/* The rails that either end sends by, a stand-in for each that has failed, and one to spare. */
static void dial_untried(struct bond_link *link)
{
    int wanted = !link->bond->config.no_bonding;
    bool any_failed = false;
    for (int i = 0; i < link->rail_count; i++) {
        const struct rail *rail = &link->rails[i];
        const bool failed = rail->closed > 0 && rail->state != RAIL_UP;
        any_failed |= failed;
        if (rail_stands_by(rail))
            wanted -= !failed && (rail->state != RAIL_UNTRIED || rail_is_needed(rail));
        else
            wanted += failed;
    }
    /* Deadlines must not add up, one rail after another, while nothing moves. */
    if (any_failed && !link_has_rail(link, RAIL_UP))
        wanted = link->rail_count;
    for (int i = 0; i < link->rail_count; i++) {
        struct rail *rail = &link->rails[i];
        if (rail->state == RAIL_UNTRIED && (rail_is_needed(rail) || wanted-- > 0))
            dial(rail);
    }
}

/* Until when a link that has lost its last rail dials: as long as a NIC would repeat a packet. */
static uint64_t redial_deadline(const struct bond_link *link)
{
    const struct bond_config *config = &link->bond->config;
    const uint64_t span = config->patience_ns * (uint64_t)(config->retries + 1);
    return link->up_at ? wire_later(link->lost_at, span ? span : config->timeout_ns) : 0;
}

static bool job_has_failed(const struct bond *bond)
{
    return bond->config.job_status(bond->config.context, NULL) != MUSTER_OK;
}

static bool is_due(const struct rail *rail)
{
    const struct bond_link *link = rail->link;
    const uint64_t now = link->bond->now;
    if (!rail->was_up && !rail->path.expected)
        return false;
    if (link_has_rail(link, RAIL_UP))
        return now >= rail->retry_at && now >= rail->held_until;
    return now >= rail->doomed_at + REDIAL_NS && now < redial_deadline(link) &&
           !job_has_failed(link->bond);
}

static void dial_again(struct bond_link *link)
{
    const bool last_try = !has_hope(link) && !link->last_try;
    link->last_try |= last_try;
    for (int i = 0; i < link->rail_count; i++) {
        struct rail *rail = &link->rails[i];
        if (rail->state == RAIL_DOWN && (last_try || is_due(rail)) &&
            !(link->bond->ports_down >> rail->path.nics[0] & 1))
            dial(rail);
    }
}

/* Without bonding, whether a rail that should work does not. */
static bool is_spoilt(const struct bond_link *link)
{
    for (int i = 0; i < link->rail_count && link->bond->config.no_bonding; i++) {
        const struct rail *rail = &link->rails[i];
        if (rail->closed > 0 && (rail->was_up || (rail->path.expected && rail_is_needed(rail))))
            return true;
    }
    return false;
}

void link_make_calls(struct bond_link *link)
{
    const struct bond_config *config = &link->bond->config;
    if (link->bond->status != MUSTER_OK || is_spoilt(link))
        return;
    if (link->end == 0) {
        dial_untried(link);
        dial_again(link);
        return;
    }
    for (int i = 0; i < link->rail_count; i++)
        if (link->rails[i].fresh_generation > 0)
            link->knock = KNOCK_HEARD;
    if (link->knock == KNOCK_NONE) {
        link->knock = KNOCK_PENDING;
        config->call(config->context, &(struct call){.kind = CALL_KNOCK, .peer = link->peer});
    }
}

void bond_call_ended(struct bond *bond, const struct call *call, const char *cause)
{
    struct bond_link *link = bond->links[call->peer];
    if (call->kind == CALL_KNOCK) {
        link->knock = cause ? KNOCK_FAILED : KNOCK_HEARD;
        error_format(&link->knock_failure, "%s", cause ? cause : "");
        link_wake_to_tend(link);
    } else if (call->generation == link->rails[call->pair_index].generation) {
        rail_doom(&link->rails[call->pair_index], LOSS_BROKE, cause);
    }
}

/* The end that does not dial must leave the other the time to. */
static bool has_waited_enough(const struct bond_link *link)
{
    const struct bond *bond = link->bond;
    const uint64_t waited = bond->now - link->stranded_at;
    if (waited < GRACE_NS)
        return false;
    if (link->knock == KNOCK_FAILED || is_spoilt(link) || job_has_failed(bond))
        return true;
    if (link->end == 0)
        return bond->now >= redial_deadline(link);
    if (!link->up_at)
        return waited >= bond->config.timeout_ns;
    return bond->now >= wire_later(redial_deadline(link), CONNECT_NS + GRACE_NS) &&
           (waited >= 3 * CONNECT_NS || !link_has_rail(link, RAIL_UNTRIED));
}

void link_check_stranded(struct bond_link *link)
{
    const struct bond *bond = link->bond;
    const bool spoilt = is_spoilt(link);
    if (!spoilt && (has_hope(link) || link->knock == KNOCK_PENDING)) {
        link->stranded_at = 0;
        return;
    }
    /* A process that ends without closing its communicator says no goodbye. */
    if (bond->config.has_left && bond->config.has_left(bond->config.context, link->peer)) {
        link_take_goodbye(link);
        return;
    }
    if (!link->stranded_at)
        link->stranded_at = bond->now;
    if (!has_waited_enough(link))
        return;
    if (spoilt)
        link_fail(link, "lost a rail, and NCCL_NET_PLUGIN=none forbids failover");
    else
        link_fail(link, link->up_at ? "has no rail left" : "cannot be connected");
}
