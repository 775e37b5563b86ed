/* Which NIC pairs to a peer are dialled and when, and when the bond gives up on the peer. */
#include "common/clock.h"
#include "common/error.h"
#include "transport/net/bond/internal.h"

/* The pause between attempts while a peer has no NIC pair. */
#define REDIAL_NS (250 * NS_PER_MS)

/* Time to learn of a peer's death or goodbye, which would explain the loss of its NIC pairs. */
#define GRACE_NS (500 * NS_PER_MS)

static bool has_pair_or_attempt(const struct bond_peer *peer)
{
    return bond_peer_has_pair(peer, PAIR_UP) || bond_peer_has_pair(peer, PAIR_TESTING) ||
           bond_peer_has_pair(peer, PAIR_DIALLING);
}

static void dial(struct bond_pair *pair)
{
    const struct bond_peer *peer = pair->peer;
    const struct bond_config *config = &peer->bond->config;
    const struct connect_request request = {
        .kind = CONNECT_PAIR,
        .peer = peer->rank,
        .pair_index = (int)(pair - peer->pairs),
        .conns = pair->conn_count,
        .generation = ++pair->generation,
        .nic = pair->spec.nics[0],
        .peer_nic = pair->spec.nics[1],
        .repair = (pair->state == PAIR_DOWN || pair->spec.tentative) && !peer->last_try,
        .any_interface = peer->last_try && !peer->up_at};
    pair->state = PAIR_DIALLING;
    config->connect(config->context, &request);
}

static bool has_failed(const struct bond_pair *pair)
{
    return pair->closed > 0 && pair->state != PAIR_UP;
}

static bool has_failed_pair(const struct bond_peer *peer)
{
    for (int i = 0; i < peer->pair_count; i++)
        if (has_failed(&peer->pairs[i]))
            return true;
    return false;
}

/* Whether this end knows a reason to connect a pair that stands by. */
static bool needs_standby(const struct bond_peer *peer)
{
    return !peer->standby_on_demand || peer->wants_standby || peer->bond->config.dials_by_own_nic ||
           has_failed_pair(peer);
}

/* Dials the pairs that either end sends by, a fallback for each failed pair, and one standby. */
static void dial_untried(struct bond_peer *peer)
{
    const bool stands_by = needs_standby(peer);
    int wanted = stands_by && !peer->bond->config.no_bonding;
    for (int i = 0; i < peer->pair_count; i++) {
        const struct bond_pair *pair = &peer->pairs[i];
        if (bond_pair_is_standby(pair))
            wanted -=
                !has_failed(pair) && (pair->state != PAIR_UNTRIED || bond_pair_is_needed(pair));
        else
            wanted += has_failed(pair);
    }
    /* Deadlines must not add up, one NIC pair after another, while nothing moves. */
    if (has_failed_pair(peer) && !bond_peer_has_pair(peer, PAIR_UP))
        wanted = peer->pair_count;

    /* Where other rails have been reached, a tentative pair will probably need no fallbacks. */
    const bool only_senders = !stands_by && peer->bond->has_crossed_rails;
    for (int i = 0; i < peer->pair_count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        if (pair->state == PAIR_UNTRIED && !(only_senders && bond_pair_is_standby(pair)) &&
            (bond_pair_is_needed(pair) || wanted-- > 0))
            dial(pair);
    }
}

/* After the loss of the last NIC pair, dialling lasts as long as a NIC would resend a packet. */
static uint64_t redial_deadline(const struct bond_peer *peer)
{
    const struct bond_config *config = &peer->bond->config;
    const uint64_t span = config->retry_period_ns * (uint64_t)(config->retries + 1);
    return peer->up_at ? clock_add(peer->lost_at, span ? span : config->timeout_ns) : 0;
}

static bool job_has_failed(const struct bond *bond)
{
    return bond->config.job_status(bond->config.context, NULL) != MUSTER_OK;
}

static bool is_due(const struct bond_pair *pair)
{
    const struct bond_peer *peer = pair->peer;
    const uint64_t now = peer->bond->now;
    const bool should_work = pair->was_up || pair->spec.expected;
    if (bond_peer_has_pair(peer, PAIR_UP))
        return (should_work || pair->spec.tentative) && now >= pair->retry_at &&
               now >= pair->held_until;
    return should_work && now >= pair->failed_at + REDIAL_NS && now < redial_deadline(peer) &&
           !job_has_failed(peer->bond);
}

static void dial_again(struct bond_peer *peer)
{
    const bool last_try = !has_pair_or_attempt(peer) && !peer->last_try;
    peer->last_try |= last_try;
    for (int i = 0; i < peer->pair_count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        if (pair->state == PAIR_DOWN && (last_try || is_due(pair)) &&
            !(peer->bond->ports_down >> pair->spec.nics[0] & 1))
            dial(pair);
    }
}

/* Whether bonding is off, and a NIC pair that should work has failed. */
static bool has_forbidden_failover(const struct bond_peer *peer)
{
    for (int i = 0; i < peer->pair_count && peer->bond->config.no_bonding; i++) {
        const struct bond_pair *pair = &peer->pairs[i];
        if (pair->closed > 0 &&
            (pair->was_up || (pair->spec.expected && bond_pair_is_needed(pair))))
            return true;
    }
    return false;
}

void bond_peer_dial(struct bond_peer *peer)
{
    const struct bond_config *config = &peer->bond->config;
    if (peer->bond->status != MUSTER_OK || has_forbidden_failover(peer))
        return;
    if (peer->end == 0) {
        dial_untried(peer);
        dial_again(peer);
        return;
    }
    for (int i = 0; i < peer->pair_count; i++)
        if (peer->pairs[i].pending_generation > 0)
            peer->wakeup = WAKEUP_DELIVERED;
    if (peer->wakeup == WAKEUP_NONE) {
        peer->wakeup = WAKEUP_PENDING;
        config->connect(config->context,
                        &(struct connect_request){.kind = CONNECT_WAKEUP, .peer = peer->rank});
    }

    /* Without this, the other end would find a loss at this end only by its silence. */
    const bool is_cut_off = has_failed_pair(peer) && !has_pair_or_attempt(peer);
    if (peer->standby_on_demand && !peer->wants_standby &&
        (is_cut_off || config->dials_by_own_nic)) {
        peer->wants_standby = true;
        config->connect(config->context, &(struct connect_request){.kind = CONNECT_WAKEUP,
                                                                   .peer = peer->rank,
                                                                   .wants_standby = true});
    }
}

void bond_connect_ended(struct bond *bond, const struct connect_request *request, const char *cause)
{
    struct bond_peer *peer = bond->peers[request->peer];
    if (request->wants_standby)
        return;
    if (request->kind == CONNECT_WAKEUP) {
        peer->wakeup = cause ? WAKEUP_FAILED : WAKEUP_DELIVERED;
        error_format(&peer->wakeup_failure, "%s", cause ? cause : "");
        bond_peer_wake_for_update(peer);
    } else if (request->generation == peer->pairs[request->pair_index].generation) {
        bond_pair_mark_failed(&peer->pairs[request->pair_index], LOSS_BROKE, cause);
    }
}

/* The end that does not dial must give the other end time to dial. */
static bool has_waited_enough(const struct bond_peer *peer)
{
    const struct bond *bond = peer->bond;
    const uint64_t waited = bond->now - peer->disconnected_at;
    if (waited < GRACE_NS)
        return false;
    if (peer->wakeup == WAKEUP_FAILED || has_forbidden_failover(peer) || job_has_failed(bond))
        return true;
    if (peer->end == 0)
        return bond->now >= redial_deadline(peer);
    if (!peer->up_at)
        return waited >= bond->config.timeout_ns;
    return bond->now >= clock_add(redial_deadline(peer), CONNECT_NS + GRACE_NS) &&
           (waited >= 3 * CONNECT_NS || !bond_peer_has_pair(peer, PAIR_UNTRIED));
}

void bond_peer_check_disconnected(struct bond_peer *peer)
{
    const struct bond *bond = peer->bond;
    const bool forbidden = has_forbidden_failover(peer);
    if (!forbidden && (has_pair_or_attempt(peer) || peer->wakeup == WAKEUP_PENDING)) {
        peer->disconnected_at = 0;
        return;
    }
    /* A process that ends without closing its communicator says no goodbye. */
    if (bond->config.has_left && bond->config.has_left(bond->config.context, peer->rank)) {
        bond_peer_handle_goodbye(peer);
        return;
    }
    if (!peer->disconnected_at)
        peer->disconnected_at = bond->now;
    if (!has_waited_enough(peer))
        return;
    if (forbidden)
        bond_peer_fail(peer, "lost a rail, and NCCL_NET_PLUGIN=none forbids failover");
    else
        bond_peer_fail(peer, peer->up_at ? "has no rail left" : "cannot be connected");
}
