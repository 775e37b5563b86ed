/*
 * What the bond writes in the flight record: the traffic of each NIC, the links that deliver
 * nothing, and failovers.
 *
 * A rail is busy while the far kernel or NIC owes an answer to bulk. The bond's own
 * acknowledgements would not do: they also wait for the peer's process, and for the slowest rail.
 */
#include <stdio.h>

#include "common/sizes.h"
#include "transport/net/bond/internal.h"

_Static_assert((int)MAX_NICS == (int)RECORD_NICS, "the record has a place for each NIC");

#define OUTAGE_NS (250 * NS_PER_MS)

/* The pause between two looks grows with their work, which stays below a hundredth of the time. */
#define LEAST_PAUSE_NS (2 * NS_PER_MS)
#define PAUSE_PER_RAIL_NS (5 * NS_PER_US)
#define PAUSE_PER_QUESTION_NS (200 * NS_PER_US)

enum { BULK_BYTES = 16 << 10 };

struct look {
    uint64_t span_ns; /* that it stands for */
    uint64_t pause_ns;
    uint64_t bytes[MAX_NICS];
    uint32_t owed_nics, busy_nics;
    bool active;
    int outages;
};

static bool is_open(const struct bond *bond)
{
    return bond->config.record && !record_word(&bond->config.record->front.failure.at_ns);
}

static bool is_busy(const struct rail *rail, struct look *look, uint32_t nic_bit)
{
    if (rail->outstanding < BULK_BYTES || !rail_is_live(rail))
        return false;
    look->active = true;
    const struct driver_ops *ops = rail->link->bond->config.ops;
    for (int i = 0; i < rail->lane_count; i++) {
        struct strand *strand = rail->lanes[i].strand;
        if (rail->lanes[i].outstanding == 0)
            continue;
        look->pause_ns += PAUSE_PER_QUESTION_NS;
        if (ops->unanswered(strand) == 0)
            continue;
        look->owed_nics |= nic_bit;
        if (!ops->labours || ops->labours(strand))
            return true;
    }
    return false;
}

static void look_at_rail(struct rail *rail, struct look *look)
{
    struct bond *bond = rail->link->bond;
    const int index = rail->path.nics[rail->link->end];
    struct record_nic *nic = &bond->recorded.nics[index];
    const bool first = rail->unrecorded > 0 && !*nic->name;
    look->pause_ns += PAUSE_PER_RAIL_NS;
    look->bytes[index] += rail->unrecorded;
    rail->unrecorded = 0;
    if (is_busy(rail, look, UINT32_C(1) << index)) {
        look->busy_nics |= UINT32_C(1) << index;
        rail->busy_ns += look->span_ns;
    }
    if (!first && rail->busy_ns <= bond->longest_busy_ns[index])
        return;
    bond->longest_busy_ns[index] = rail->busy_ns;
    nic->peer = (uint64_t)rail->link->peer;
    snprintf(nic->name, sizeof nic->name, "%s", rail_nic(rail, true));
    snprintf(nic->peer_nic, sizeof nic->peer_nic, "%s", rail_nic(rail, false));
}

static bool answers(const struct rail *rail)
{
    bool all = rail->state == RAIL_UP;
    for (int i = 0; i < rail->lane_count && all; i++) {
        const uint64_t since = rail->lanes[i].waiting_since;
        all = !since || rail->link->bond->now - since < OUTAGE_NS;
    }
    return all;
}

static bool is_sound(const struct bond_link *link)
{
    bool any = false;
    for (int i = 0; i < link->rail_count; i++)
        any |= answers(&link->rails[i]);
    return link->said_goodbye || link->acked != link->acked_seen ||
           (any && link->acked == link->queued);
}

/* Names the rails that are silent; or all, where none has been tried or all seem well. */
static void describe_outage(const struct bond_link *link, struct record_outage *outage)
{
    *outage = (struct record_outage){.silent_ns = size_max(link->bond->now - link->sound_at, 1),
                                     .peer = (uint32_t)link->peer,
                                     .given_up = link->given_up};
    for (int pass = 0; pass < 2 && !*outage->nics; pass++) {
        for (const struct rail *rail = link->rails; rail < link->rails + link->rail_count; rail++) {
            if (pass == 0 && (rail->state == RAIL_UNTRIED || answers(rail)))
                continue;
            nic_names_append(outage->nics, sizeof outage->nics, rail_nic(rail, true));
            nic_names_append(outage->peer_nics, sizeof outage->peer_nics, rail_nic(rail, false));
            if (rail->closed == 0 || rail->state == RAIL_UP || *outage->cause)
                continue;
            /* The link's own error has the whole of a long cause. */
            if (snprintf(outage->cause, sizeof outage->cause, "%s", rail_cause(rail)) >=
                (int)sizeof outage->cause)
                snprintf(outage->cause, sizeof outage->cause, "%s",
                         rail->was_up ? "the connection broke" : "it cannot be connected");
        }
    }
}

static void look_at_link(struct bond_link *link, struct look *look)
{
    struct bond *bond = link->bond;
    for (int i = 0; i < link->rail_count; i++)
        look_at_rail(&link->rails[i], look);
    if (is_sound(link) || link->sound_at > bond->now)
        link->sound_at = bond->now;
    link->acked_seen = link->acked;
    if (link->given_up && look->outages == RECORD_OUTAGES)
        look->outages--;
    if ((link->given_up || bond->now - link->sound_at >= OUTAGE_NS) &&
        look->outages < RECORD_OUTAGES)
        describe_outage(link, &bond->recorded.outages[look->outages++]);
}

static void count_traffic(struct bond *bond, const struct look *look)
{
    struct record_network *told = &bond->recorded;
    const uint32_t since_ns = (uint32_t)size_min(bond->now - told->turn_ns, NS_PER_S);
    told->active_ns += look->active ? look->span_ns : 0;
    for (uint32_t nic = 0; nic < MAX_NICS; nic++) {
        told->nics[nic].owed_ns += look->owed_nics >> nic & 1 ? look->span_ns : 0;
        told->nics[nic].busy_ns += look->busy_nics >> nic & 1 ? look->span_ns : 0;
        told->nics[nic].bytes += look->bytes[nic];
        if (look->bytes[nic] == 0)
            continue;
        RECORD_PUT(bond->config.record->samples[told->samples % RECORD_SAMPLES],
                   (struct record_sample){bond->now, look->bytes[nic], since_ns, nic});
        told->samples++;
    }
}

void bond_record(struct bond *bond)
{
    struct record_network *told = &bond->recorded;
    if (!is_open(bond)) {
        bond->record_at = UINT64_MAX;
        return;
    }
    /* Time in which this process did not run says nothing about its NICs. */
    struct look look = {
        .span_ns = size_min(bond->now - told->turn_ns, 2 * (bond->record_at - told->turn_ns)),
        .pause_ns = LEAST_PAUSE_NS};
    memset(told->outages, 0, sizeof told->outages);
    for (struct bond_link *link = bond->first_link; link; link = link->next_link)
        look_at_link(link, &look);
    count_traffic(bond, &look);
    told->turn_ns = bond->now;
    record_put(&bond->config.record->front.network, told, sizeof *told);
    bond->record_at = bond->now + look.pause_ns;
}

void bond_record_failover(struct bond *bond, const struct failover *news)
{
    if (!is_open(bond))
        return;
    struct record *record = bond->config.record;
    RECORD_PUT(record->failovers[bond->recorded.failovers % RECORD_FAILOVERS], *news);
    RECORD_PUT(record->front.network.failovers, ++bond->recorded.failovers);
}
