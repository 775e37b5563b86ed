/*
 * Finding the NIC pairs that have failed.
 *
 * Fragments are always acknowledged on the conn that brought them, and a quiet conn is probed. So
 * whichever direction is cut, one end waits on a conn and receives nothing. That alone does not
 * fail the NIC pair, because the peer may be frozen or short of CPU: the provider must also find
 * that the far kernel or NIC is silent.
 *
 * Times are in rounds, eight to a period of NCCL_IB_TIMEOUT. A drop is found after at most 3 rounds
 * until a probe, 18 rounds of silence and 1 round to notice it. That is less than three periods,
 * and the NIC has had two periods in which to resend a lost packet.
 *
 * A NIC pair that drops only large packets, or only data in one direction, is not silent. Then only
 * the provider shows that the peer accepts no new data. Congestion can look the same for a while,
 * so this case is given more time.
 */
#include "common/sizes.h"
#include "transport/net/bond/internal.h"

enum {
    ROUNDS_PER_PERIOD = 8,
    BUSY_PROBE_ROUNDS = 2,
    IDLE_PROBE_ROUNDS = 32,
    SILENT_ROUNDS = 18,
    UNACKED_ROUNDS = 14, /* the provider is first asked a round or two into the silence */
    STUCK_ROUNDS = 24
};

#define MIN_ROUND_NS NS_PER_MS
#define MIN_STUCK_NS (3 * NS_PER_S)        /* in which TCP repeats a packet three times */
#define LONGEST_PAUSE_NS (125 * NS_PER_MS) /* between checks, which also drive the retries */

void bond_conn_broke(void *context, struct net_conn *net_conn, const char *cause)
{
    (void)context;
    const struct bond_conn *conn = net_conn->owner;
    bond_pair_mark_failed(conn->pair, LOSS_BROKE, cause);
}

void bond_port_changed(void *context, int nic, bool up)
{
    struct bond *bond = context;
    const uint32_t bit = UINT32_C(1) << nic;
    if (up == !(bond->ports_down & bit))
        return;
    bond->ports_down ^= bit;
    for (struct bond_peer *peer = bond->first_peer; peer; peer = peer->next_peer) {
        for (int i = 0; i < peer->pair_count; i++) {
            struct bond_pair *pair = &peer->pairs[i];
            if (pair->spec.nics[peer->end] != nic)
                continue;
            if (up) {
                pair->retries = 0;
                pair->retry_at = 0;
            } else {
                bond_pair_mark_failed(pair, LOSS_PORT_DOWN, NULL);
            }
        }
    }
}

static uint64_t pause_between_checks(uint64_t round)
{
    return round ? size_min(round, LONGEST_PAUSE_NS) : LONGEST_PAUSE_NS;
}

/*
 * A new conn must deliver all its padding in the time in which any other conn must deliver
 * something. Checks are counted, because the clock also runs while this process is stopped.
 */
static bool is_stuck(struct bond_conn *conn, uint64_t unacked_ns, uint64_t round)
{
    const uint64_t limit = size_max(STUCK_ROUNDS * round, MIN_STUCK_NS);
    const bool testing = conn->pair->state == PAIR_TESTING;
    conn->stuck_checks = unacked_ns > (testing ? 0 : limit) ? conn->stuck_checks + 1 : 0;
    return (uint64_t)conn->stuck_checks > (testing ? limit / pause_between_checks(round) : 1);
}

/* Over TCP, the NIC pair has carried its own handshake. The handshake for RDMA goes over IP. */
static bool passes_small_packets(const struct bond_conn *conn)
{
    return conn->received_at || !conn->pair->peer->bond->config.rdma;
}

static enum pair_failure_cause find_loss(struct bond_conn *conn, uint64_t round)
{
    const struct bond *bond = conn->pair->peer->bond;
    const bool testing = conn->pair->state == PAIR_TESTING;
    const uint64_t waited = conn->waiting_since ? bond->now - conn->waiting_since : 0;
    if (!testing && (!round || (waited < round && conn->received_at <= bond->checked_at)))
        return LOSS_NONE;
    const uint64_t unacked_ns = bond->config.ops->unacked_ns(conn->net_conn);
    /* The cut may have come after the last frame passed, so the provider needs another frame. */
    conn->owes_probe |= round && waited >= round && unacked_ns == 0;
    const bool silent =
        round && waited >= SILENT_ROUNDS * round && unacked_ns >= UNACKED_ROUNDS * round;
    if (!silent && !is_stuck(conn, unacked_ns, round))
        return LOSS_NONE;
    return (testing ? passes_small_packets(conn) : !silent) ? LOSS_NO_DATA : LOSS_SILENCE;
}

static bool is_stalled(const struct bond_peer *peer, uint64_t round)
{
    bool stalled = false;
    for (int i = 0; i < peer->pair_count && !peer->said_goodbye; i++) {
        const struct bond_pair *pair = &peer->pairs[i];
        stalled |= pair->awaits_resend;
        for (int j = 0; j < pair->conn_count && bond_pair_is_live(pair); j++) {
            const uint64_t since = pair->conns[j].waiting_since;
            stalled |= since && peer->bond->now - since >= round;
        }
    }
    return stalled;
}

static bool was_used_lately(struct bond_peer *peer, uint64_t round)
{
    if (peer->acked < peer->queued || peer->fragments_seen != peer->queued + peer->received)
        peer->used_at = peer->bond->now;
    peer->fragments_seen = peer->queued + peer->received;
    return peer->used_at && peer->bond->now - peer->used_at <= IDLE_PROBE_ROUNDS * round;
}

static void check_conn(struct bond_conn *conn, bool busy, uint64_t round)
{
    struct bond_pair *pair = conn->pair;
    const struct bond *bond = pair->peer->bond;
    const uint64_t quiet = bond->now - conn->received_at;
    conn->owes_ack |= conn->received_fragment;
    if (round && !conn->waiting_since)
        conn->owes_probe |= quiet >= (busy ? BUSY_PROBE_ROUNDS : IDLE_PROBE_ROUNDS) * round;
    const enum pair_failure_cause loss = pair->failed ? LOSS_NONE : find_loss(conn, round);
    if (loss != LOSS_NONE)
        bond_pair_mark_failed(pair, loss, NULL);
    if (loss == LOSS_SILENCE)
        pair->silent_ns = quiet;
}

/* Like is_stuck, it counts checks. */
static void count_silence(struct bond_pair *pair, uint64_t round)
{
    bool silent = pair->state == PAIR_TESTING && pair->peer->up_at;
    for (int i = 0; i < pair->conn_count; i++)
        silent &= !pair->conns[i].received_at;
    pair->unanswered_ns += silent ? pause_between_checks(round) : 0;
}

void bond_check_health(struct bond *bond)
{
    const uint64_t period = bond->config.retry_period_ns;
    const uint64_t round = period ? size_max(period / ROUNDS_PER_PERIOD, MIN_ROUND_NS) : 0;
    if (bond->now - bond->checked_at < pause_between_checks(round))
        return;
    /* A peer may be idle only because another peer stalls the job. Their delays must not add up. */
    bool stalled = false;
    for (const struct bond_peer *peer = bond->first_peer; peer; peer = peer->next_peer)
        stalled |= is_stalled(peer, round);
    for (struct bond_peer *peer = bond->first_peer; peer; peer = peer->next_peer) {
        const bool busy = was_used_lately(peer, round) || stalled;
        for (int i = 0; i < peer->pair_count && !peer->said_goodbye; i++)
            for (int j = 0; j < peer->pairs[i].conn_count && bond_pair_is_live(&peer->pairs[i]);
                 j++)
                check_conn(&peer->pairs[i].conns[j], busy, round);
        for (int i = 0; i < peer->pair_count && !peer->ready; i++)
            count_silence(&peer->pairs[i], round);
        peer->owes_control = true;
        bond_peer_wake_for_update(peer);
    }
    bond->checked_at = bond->now;
}
