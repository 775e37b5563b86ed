/*
 * The states of a NIC pair: started, tested, lost and closed.
 *
 * A NIC pair is up once each conn has carried padding both ways. So a pair that passes only small
 * packets, or only a few packets, never gets a fragment.
 *
 * A fragment that seems lost may have arrived, or may still arrive, so nothing is resent on a
 * guess. An end that loses a NIC pair closes the pair's conns, drops the fragments that came by the
 * pair and still await their turn, and sends FRAME_CLOSED. The other end does the same, and
 * answers. Like every frame, these frames say how many fragments were received. So each end knows
 * that its fragments beyond that count which went by the pair are lost for good, and it resends
 * exactly those fragments.
 *
 * FRAME_CLOSED states a fact that stays true. It can therefore go by all live NIC pairs at once,
 * and by each pair that starts before the answer comes. Copies, and two frames that cross, do no
 * harm. If no other NIC pair is left, the frame goes by the next generation of the same pair.
 */
#include <stdio.h>
#include <unistd.h>

#include "common/sizes.h"
#include "transport/net/bond/internal.h"

#define FIRST_RETRY_NS (250 * NS_PER_MS)
enum { MAX_RETRY_DOUBLINGS = 4 };

/* A tentative pair that has never been up may join isolated rails, so it is tried ever less often.
 */
#define FIRST_TENTATIVE_RETRY_NS (4 * NS_PER_S)
enum { MAX_TENTATIVE_DOUBLINGS = 8 };

/* How long a tentative pair may stay silent after a fallback is up, before the fallback is used. */
#define CROSS_RAIL_WAIT_NS (500 * NS_PER_MS)

/* Frames of padding for each conn. A pair that has failed must pass more, if another pair is up. */
enum { FIRST_PADDING = 8, RETURN_PADDING = 64 };

/* A NIC pair that keeps failing within this time is left unused for as long, then longer. */
#define FLAP_NS (60 * NS_PER_S)
enum { FLAPS_TO_HOLD = 4, MAX_HOLD_DOUBLINGS = 4 };

/* Time for the answer to a goodbye to leave, before its conn is closed. */
#define LINGER_NS (100 * NS_PER_MS)

static uint32_t bit_of(const struct bond_pair *pair)
{
    return UINT32_C(1) << (pair - pair->peer->pairs);
}

static void discard(const struct bond *bond, struct net_conn *net_conn, int socket)
{
    bond->config.ops->conn_close(net_conn);
    close(socket);
}

void bond_pair_drop_pending(struct bond_pair *pair)
{
    for (int i = 0; i < pair->conn_count; i++) {
        struct bond_conn *conn = &pair->conns[i];
        if (conn->pending_conn)
            discard(pair->peer->bond, conn->pending_conn, conn->pending_socket);
        conn->pending_conn = NULL;
    }
    pair->pending_count = 0;
}

void bond_pair_close_conns(struct bond_pair *pair)
{
    for (int i = 0; i < pair->conn_count; i++) {
        if (pair->conns[i].net_conn)
            pair->peer->bond->config.ops->conn_close(pair->conns[i].net_conn);
        pair->conns[i].net_conn = NULL;
    }
}

void bond_pair_mark_failed(struct bond_pair *pair, enum pair_failure_cause loss, const char *cause)
{
    /* A port that goes down also breaks conns, and is the better explanation. */
    if (pair->failed ? loss != LOSS_PORT_DOWN
                     : !bond_pair_is_live(pair) && pair->state != PAIR_DIALLING)
        return;
    const struct bond_config *config = &pair->peer->bond->config;
    pair->failed = true;
    pair->failed_at = config->clock(config->context);
    pair->silent_ns = 0;
    bond_peer_wake_for_update(pair->peer);
    /* The cause of a loss says more than the causes of the failed attempts that follow it. */
    if (pair->was_up && pair->state != PAIR_UP && loss != LOSS_PORT_DOWN)
        return;
    pair->loss = loss;
    snprintf(pair->cause, sizeof pair->cause, "%s", cause ? cause : bond_loss_causes[loss]);
}

static void count_flap(struct bond_pair *pair)
{
    const uint64_t now = pair->peer->bond->now;
    pair->flaps = now - pair->up_at < FLAP_NS ? pair->flaps + 1 : 1;
    pair->held_until = 0;
    if (pair->flaps >= FLAPS_TO_HOLD)
        pair->held_until =
            now + (FLAP_NS << size_min(pair->flaps - FLAPS_TO_HOLD, MAX_HOLD_DOUBLINGS));
}

static void take_down(struct bond_pair *pair)
{
    struct bond_peer *peer = pair->peer;
    const bool up = pair->state == PAIR_UP;
    if (!pair->reported && !pair->has_failover)
        bond_pair_prepare_failover(pair, up ? FAILOVER_LOST : FAILOVER_UNREACHABLE);
    bond_pair_close_conns(pair);
    bond_peer_drop_arrivals(peer, pair);
    if (up) {
        count_flap(pair);
        pair->awaits_resend = true;
        peer->lost_at = peer->bond->now;
    }
    pair->state = PAIR_DOWN;
    pair->failed = pair->is_sender = false;
    pair->closed = pair->generation;
    pair->awaits_close_reply = true;
    pair->retry_at = peer->bond->now + (FIRST_RETRY_NS << pair->retries);
    pair->retries += pair->retries < MAX_RETRY_DOUBLINGS;
    if (pair->spec.tentative && !pair->was_up)
        pair->retry_at =
            peer->bond->now +
            (FIRST_TENTATIVE_RETRY_NS << size_min(pair->generation - 1, MAX_TENTATIVE_DOUBLINGS));
    for (int i = 0; i < peer->pair_count; i++)
        peer->pairs[i].closings_to_send |= bit_of(pair);
    peer->owes_control = true;
}

static void start_pair(struct bond_pair *pair)
{
    struct bond_peer *peer = pair->peer;
    const int padding =
        pair->closed > 0 && bond_peer_has_pair(peer, PAIR_UP) ? RETURN_PADDING : FIRST_PADDING;
    peer->was_connected = true;
    pair->state = PAIR_TESTING;
    pair->generation = pair->pending_generation;
    pair->pending_count = 0;
    pair->closings_to_send = 0;
    for (int i = 0; i < peer->pair_count; i++)
        if (peer->pairs[i].awaits_close_reply)
            pair->closings_to_send |= bit_of(&peer->pairs[i]);
    for (int i = 0; i < pair->conn_count; i++) {
        struct bond_conn *conn = &pair->conns[i];
        const int socket = conn->pending_socket;
        *conn = (struct bond_conn){.pair = pair,
                                   .net_conn = conn->pending_conn,
                                   .outstanding = conn->outstanding,
                                   .owes_ack = true,
                                   .owed_padding = peer->said_goodbye ? 0 : padding,
                                   .owes_probe = true,
                                   .owes_goodbye = peer->said_goodbye};
        conn->net_conn->owner = conn;
        conn->net_conn->use_io_thread = peer->threaded && i > 0;
        peer->bond->config.ops->conn_start(conn->net_conn, socket);
    }
    peer->owes_control = true;
}

static void bring_up(struct bond_pair *pair)
{
    bond_pair_publish_failover(pair);
    if (pair->reported) {
        bond_pair_prepare_failover(pair, FAILOVER_RESTORED);
        bond_pair_publish_failover(pair);
    }
    pair->state = PAIR_UP;
    pair->retries = 0;
    pair->was_up = true;
    pair->peer->bond->has_crossed_rails |= pair->spec.tentative;
    pair->up_at = pair->peer->bond->now;
    pair->peer_loss = LOSS_NONE;
    for (int i = 0; i < pair->conn_count; i++)
        pair->conns[i].stuck_checks = 0;
    if (!pair->peer->up_at)
        pair->peer->up_at = pair->peer->bond->now;
    pair->peer->last_try = false;
}

static bool has_passed_test(const struct bond_pair *pair)
{
    bool proved = pair->state == PAIR_TESTING && !pair->awaits_resend;
    for (int i = 0; i < pair->conn_count; i++)
        proved &= pair->conns[i].echo_received;
    return proved;
}

static void advance_state(struct bond_pair *pair)
{
    const bool all_pending = pair->pending_count == pair->conn_count;
    if (pair->peer_closed >= pair->generation || (all_pending && bond_pair_is_live(pair)))
        bond_pair_mark_failed(pair, LOSS_BROKE, "closed by the peer");
    if (pair->failed)
        take_down(pair);
    if (pair->peer_closed >= pair->closed && pair->peer_closed > 0) {
        pair->closed = pair->peer_closed;
        pair->awaits_close_reply = false;
        if (pair->awaits_resend)
            bond_peer_resend(pair->peer, pair);
        pair->awaits_resend = false;
        if (pair->state == PAIR_UNTRIED)
            pair->state = PAIR_DOWN;
    }
    if (has_passed_test(pair))
        bring_up(pair);
    if (pair->pending_generation <= pair->closed)
        bond_pair_drop_pending(pair);
    else if (all_pending)
        start_pair(pair);
}

/*
 * Where rails are joined, a tentative pair answers as soon as a fallback does. If it stays silent
 * they are probably isolated, unless this rank has already reached another rail. Once a NIC is
 * known to be cut off, waiting for each further peer only adds delay.
 */
static bool is_awaited(const struct bond_pair *pair)
{
    const struct bond_peer *peer = pair->peer;
    const struct bond *bond = peer->bond;
    if (!pair->spec.awaited || bond->reported_isolated >> pair->spec.nics[peer->end] & 1)
        return false;
    return bond->has_crossed_rails || pair->unanswered_ns < CROSS_RAIL_WAIT_NS;
}

/* Whether end 0 may have left the fallbacks untried. See dial_untried. */
static bool can_spare_fallbacks(const struct bond_peer *peer)
{
    bool spares = peer->standby_on_demand;
    for (int i = 0; i < peer->pair_count; i++)
        spares &= !peer->pairs[i].spec.tentative || peer->pairs[i].was_up;
    return spares;
}

static bool is_undecided(const struct bond_pair *pair)
{
    const bool spared = bond_pair_is_standby(pair) && can_spare_fallbacks(pair->peer);
    const bool dialled = pair->state != PAIR_UNTRIED || (bond_pair_is_needed(pair) && !spared);
    return (pair->spec.expected || is_awaited(pair)) && dialled && !pair->was_up &&
           (pair->closed == 0 || pair->awaits_close_reply);
}

/*
 * A peer is ready only once all its first NIC pairs are decided, or a short run would end before a
 * dead pair is reported. The wait has no deadline of its own, since only a provider can tell a dead
 * NIC pair from a slow process.
 */
static void check_ready(struct bond_peer *peer)
{
    if (peer->ready || !peer->up_at)
        return;
    for (int i = 0; i < peer->pair_count; i++)
        if (is_undecided(&peer->pairs[i]))
            return;
    peer->ready = true;
    bond_peer_log_pairs(peer);
}

/* Returns how many senders are still missing. */
static int add_senders(struct bond_peer *peer, int missing, bool any)
{
    for (int i = 0; i < peer->pair_count && missing > 0; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        if (!pair->is_sender && pair->state == PAIR_UP &&
            (any || pair->spec.is_fallback[peer->end])) {
            pair->is_sender = true;
            missing--;
        }
    }
    return missing;
}

/* This end's own NIC pairs send, and a fallback for each pair that has failed or is tentative. */
static void choose_senders(struct bond_peer *peer)
{
    int missing = 0;
    for (int i = 0; i < peer->pair_count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        const bool own = pair->spec.sends[peer->end];
        pair->is_sender = own && pair->state == PAIR_UP;
        missing += own && !pair->is_sender && (pair->closed > 0 || pair->spec.tentative);
    }
    add_senders(peer, add_senders(peer, missing, false), true);
}

/* After a goodbye from either end, the loss of a NIC pair is no failure. */
static void update_after_goodbye(struct bond_peer *peer)
{
    const bool over = peer->left_at && peer->bond->now - peer->left_at >= LINGER_NS;
    for (int i = 0; i < peer->pair_count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        if (pair->failed || over) {
            bond_pair_close_conns(pair);
            pair->state = PAIR_DOWN;
            pair->failed = pair->is_sender = false;
        }
        pair->awaits_resend = false;
        if (over)
            bond_pair_drop_pending(pair);
        else if (pair->pending_count == pair->conn_count && !bond_pair_is_live(pair) &&
                 pair->pending_generation > pair->closed)
            start_pair(pair);
        /* This end asks for no answer, and announces no closing that has not happened. */
        pair->closings_to_send = 0;
    }
}

void bond_peer_update(struct bond_peer *peer)
{
    if (peer->said_goodbye) {
        update_after_goodbye(peer);
        peer->needs_update = false;
        return;
    }
    for (int i = 0; i < peer->pair_count; i++)
        advance_state(&peer->pairs[i]);
    peer->needs_update = false;
    check_ready(peer);
    if (peer->ready)
        choose_senders(peer);
    bond_peer_transmit(peer);
    for (int i = 0; i < peer->pair_count; i++)
        if (!peer->pairs[i].awaits_close_reply)
            bond_pair_publish_failover(&peer->pairs[i]);
    bond_peer_dial(peer);
    bond_peer_check_disconnected(peer);
}

static struct bond_pair *pair_for_request(struct bond_peer *peer,
                                          const struct connect_request *request, int conn_index)
{
    if (!peer || request->pair_index >= peer->pair_count)
        return NULL;
    struct bond_pair *pair = &peer->pairs[request->pair_index];
    if (request->nic != pair->spec.nics[peer->end] || conn_index >= pair->conn_count ||
        request->generation <= pair->closed || request->generation < pair->pending_generation)
        return NULL;
    if (request->generation > pair->pending_generation)
        bond_pair_drop_pending(pair);
    pair->pending_generation = request->generation;
    const bool started = bond_pair_is_live(pair) && pair->generation == request->generation;
    return started || pair->conns[conn_index].pending_conn ? NULL : pair;
}

void bond_add_conn(struct bond *bond, const struct connect_request *request, int conn_index,
                   struct net_conn *net_conn, int socket)
{
    struct bond_pair *pair =
        pair_for_request(bond_get_peer(bond, request->peer), request, conn_index);
    if (!pair) {
        discard(bond, net_conn, socket);
        return;
    }
    pair->conns[conn_index].pending_conn = net_conn;
    pair->conns[conn_index].pending_socket = socket;
    pair->pending_count++;
    bond_peer_wake_for_update(pair->peer);
}
