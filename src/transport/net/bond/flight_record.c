/*
 * What the bond writes in the flight record: the traffic of each NIC, the links that deliver
 * nothing, and failovers.
 *
 * A NIC pair is busy while the far kernel or NIC has not acknowledged a large amount of data. The
 * bond's own acknowledgements cannot show this: they also wait for the peer's process, and for the
 * slowest NIC pair.
 */
#include <stdio.h>

#include "common/sizes.h"
#include "transport/net/bond/internal.h"

_Static_assert((int)MAX_NICS == (int)RECORD_NICS, "the record has a place for each NIC");

#define OUTAGE_NS (250 * NS_PER_MS)

/* The pause between two samples grows with their cost, which stays below 1% of the time. */
#define MIN_PAUSE_NS (2 * NS_PER_MS)
#define PAUSE_PER_PAIR_NS (5 * NS_PER_US)
#define PAUSE_PER_QUERY_NS (200 * NS_PER_US)

enum { BUSY_MIN_BYTES = 16 << 10 };

struct record_round {
    uint64_t span_ns; /* the time that this sample covers */
    uint64_t pause_ns;
    uint64_t bytes[MAX_NICS];
    uint32_t unacked_nics, busy_nics;
    bool active;
    int outages;
};

static bool is_recording(const struct bond *bond)
{
    return bond->config.record && !record_word(&bond->config.record->front.failure.at_ns);
}

static bool is_busy(const struct bond_pair *pair, struct record_round *round, uint32_t nic_bit)
{
    if (pair->outstanding < BUSY_MIN_BYTES || !bond_pair_is_live(pair))
        return false;
    round->active = true;
    const struct net_provider_ops *ops = pair->peer->bond->config.ops;
    for (int i = 0; i < pair->conn_count; i++) {
        struct net_conn *net_conn = pair->conns[i].net_conn;
        if (pair->conns[i].outstanding == 0)
            continue;
        round->pause_ns += PAUSE_PER_QUERY_NS;
        if (ops->unacked_ns(net_conn) == 0)
            continue;
        round->unacked_nics |= nic_bit;
        if (!ops->is_congested || ops->is_congested(net_conn))
            return true;
    }
    return false;
}

static void sample_pair(struct bond_pair *pair, struct record_round *round)
{
    struct bond *bond = pair->peer->bond;
    const int index = pair->spec.nics[pair->peer->end];
    struct record_nic *nic = &bond->recorded.nics[index];
    const bool first = pair->unrecorded > 0 && !*nic->name;
    round->pause_ns += PAUSE_PER_PAIR_NS;
    round->bytes[index] += pair->unrecorded;
    pair->unrecorded = 0;
    if (is_busy(pair, round, UINT32_C(1) << index)) {
        round->busy_nics |= UINT32_C(1) << index;
        pair->busy_ns += round->span_ns;
    }
    if (!first && pair->busy_ns <= bond->longest_busy_ns[index])
        return;
    bond->longest_busy_ns[index] = pair->busy_ns;
    nic->peer = (uint64_t)pair->peer->rank;
    snprintf(nic->name, sizeof nic->name, "%s", bond_pair_nic_name(pair, true));
    snprintf(nic->peer_nic, sizeof nic->peer_nic, "%s", bond_pair_nic_name(pair, false));
}

static bool is_responsive(const struct bond_pair *pair)
{
    bool all = pair->state == PAIR_UP;
    for (int i = 0; i < pair->conn_count && all; i++) {
        const uint64_t since = pair->conns[i].waiting_since;
        all = !since || pair->peer->bond->now - since < OUTAGE_NS;
    }
    return all;
}

static bool is_healthy(const struct bond_peer *peer)
{
    bool any = false;
    for (int i = 0; i < peer->pair_count; i++)
        any |= is_responsive(&peer->pairs[i]);
    return peer->said_goodbye || peer->acked != peer->acked_seen ||
           (any && peer->acked == peer->queued);
}

/* Names the silent NIC pairs. Names all pairs if none has been tried, or if all seem to work. */
static void describe_outage(const struct bond_peer *peer, struct record_outage *outage)
{
    *outage = (struct record_outage){.silent_ns = size_max(peer->bond->now - peer->healthy_at, 1),
                                     .peer = (uint32_t)peer->rank,
                                     .given_up = peer->given_up};
    for (int pass = 0; pass < 2 && !*outage->nics; pass++) {
        for (const struct bond_pair *pair = peer->pairs; pair < peer->pairs + peer->pair_count;
             pair++) {
            if (pass == 0 && (pair->state == PAIR_UNTRIED || is_responsive(pair)))
                continue;
            nic_names_append(outage->nics, sizeof outage->nics, bond_pair_nic_name(pair, true));
            nic_names_append(outage->peer_nics, sizeof outage->peer_nics,
                             bond_pair_nic_name(pair, false));
            if (pair->closed == 0 || pair->state == PAIR_UP || *outage->cause)
                continue;
            /* The bond's own error has the whole text of a long cause. */
            if (snprintf(outage->cause, sizeof outage->cause, "%s", bond_pair_cause(pair)) >=
                (int)sizeof outage->cause)
                snprintf(outage->cause, sizeof outage->cause, "%s",
                         pair->was_up ? "the connection broke" : "it cannot be connected");
        }
    }
}

static void sample_peer(struct bond_peer *peer, struct record_round *round)
{
    struct bond *bond = peer->bond;
    for (int i = 0; i < peer->pair_count; i++)
        sample_pair(&peer->pairs[i], round);
    if (is_healthy(peer) || peer->healthy_at > bond->now)
        peer->healthy_at = bond->now;
    peer->acked_seen = peer->acked;
    if (peer->given_up && round->outages == RECORD_OUTAGES)
        round->outages--;
    if ((peer->given_up || bond->now - peer->healthy_at >= OUTAGE_NS) &&
        round->outages < RECORD_OUTAGES)
        describe_outage(peer, &bond->recorded.outages[round->outages++]);
}

static void count_traffic(struct bond *bond, const struct record_round *round)
{
    struct record_network *recorded = &bond->recorded;
    const uint32_t since_ns = (uint32_t)size_min(bond->now - recorded->written_ns, NS_PER_S);
    recorded->active_ns += round->active ? round->span_ns : 0;
    for (uint32_t nic = 0; nic < MAX_NICS; nic++) {
        recorded->nics[nic].unacked_ns += round->unacked_nics >> nic & 1 ? round->span_ns : 0;
        recorded->nics[nic].busy_ns += round->busy_nics >> nic & 1 ? round->span_ns : 0;
        recorded->nics[nic].bytes += round->bytes[nic];
        if (round->bytes[nic] == 0)
            continue;
        RECORD_PUT(bond->config.record->samples[recorded->samples % RECORD_SAMPLES],
                   (struct record_sample){bond->now, round->bytes[nic], since_ns, nic});
        recorded->samples++;
    }
}

void bond_record(struct bond *bond)
{
    struct record_network *recorded = &bond->recorded;
    if (!is_recording(bond)) {
        bond->record_at = UINT64_MAX;
        return;
    }
    /* Time in which this process did not run says nothing about its NICs. */
    struct record_round round = {.span_ns = size_min(bond->now - recorded->written_ns,
                                                     2 * (bond->record_at - recorded->written_ns)),
                                 .pause_ns = MIN_PAUSE_NS};
    memset(recorded->outages, 0, sizeof recorded->outages);
    for (struct bond_peer *peer = bond->first_peer; peer; peer = peer->next_peer)
        sample_peer(peer, &round);
    count_traffic(bond, &round);
    recorded->written_ns = bond->now;
    record_put(&bond->config.record->front.network, recorded, sizeof *recorded);
    bond->record_at = bond->now + round.pause_ns;
}

void bond_record_failover(struct bond *bond, const struct failover *failover)
{
    if (!is_recording(bond))
        return;
    struct record *record = bond->config.record;
    RECORD_PUT(record->failovers[bond->recorded.failovers % RECORD_FAILOVERS], *failover);
    RECORD_PUT(record->front.network.failovers, ++bond->recorded.failovers);
}
