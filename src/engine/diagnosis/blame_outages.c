/* Network links that deliver nothing. Where all of them end at one host, that host is named. */
#include <stdio.h>

#include "common/clock.h"
#include "engine/diagnosis/diagnosis_internal.h"

/* One end of a silent link. */
struct end {
    int rank;
    const char *nics;
};

struct outage {
    struct end ends[2];
    const char *cause;
    bool given_up;
};

/* Walks through the outages of all witnesses. Start from zeros. */
struct walk {
    int rank, index;
    struct outage at;
};

/* A busy machine makes short ones, so an outage must be old enough to have caused the stall. */
static bool counts(const struct inquiry *inquiry, const struct record_outage *outage)
{
    return outage->given_up || (inquiry->stalled && outage->silent_ns > 0 &&
                                outage->silent_ns >= inquiry->longest_wait_ns / 4);
}

static bool next_outage(const struct inquiry *inquiry, struct walk *walk)
{
    for (; walk->rank < inquiry->evidence->ranks; walk->rank++, walk->index = 0) {
        const struct testimony *witness = witness_of(inquiry, walk->rank);
        while (witness && walk->index < RECORD_OUTAGES) {
            const struct record_outage *seen = &witness->front.network.outages[walk->index++];
            walk->at =
                (struct outage){{{walk->rank, seen->nics}, {(int)seen->peer, seen->peer_nics}},
                                seen->cause,
                                seen->given_up};
            if (counts(inquiry, seen))
                return true;
        }
    }
    return false;
}

static bool same_host(const struct inquiry *inquiry, int one, int other)
{
    const struct record_seat *seats = inquiry->evidence->seats;
    return strcmp(seats[one].host, seats[other].host) == 0;
}

/* Every outage has one end at that rank's host, and the other ends are at several hosts. */
static bool is_common_end(const struct inquiry *inquiry, int rank)
{
    int first_far = -1;
    bool several = false;
    for (struct walk walk = {0}; next_outage(inquiry, &walk);) {
        const struct end *ends = walk.at.ends;
        const bool second = same_host(inquiry, rank, ends[1].rank);
        if (second == same_host(inquiry, rank, ends[0].rank))
            return false;
        first_far = first_far < 0 ? ends[!second].rank : first_far;
        several |= !same_host(inquiry, first_far, ends[!second].rank);
    }
    return several;
}

/* `near` is the end that is blamed, and `far` has rank -1 if it is not blamed too. */
static void add_link(struct inquiry *inquiry, const struct outage *outage,
                     const struct crowd *ranks, const char *preface, struct end near,
                     struct end far)
{
    const struct end *ends = outage->ends;
    char doubt[128] = "";
    if (!witness_of(inquiry, ends[1].rank))
        snprintf(doubt, sizeof doubt, "; or %s is down, for nothing is known of it",
                 inquiry->evidence->seats[ends[1].rank].host);
    struct cause *cause = inquiry_add(
        inquiry, KIND(LINK) | (*doubt ? KIND(DIED) : 0), ranks,
        "%sthe link between %s, NIC %s, and %s, NIC %s, delivers nothing%s%s%s%s", preface,
        name_of(inquiry, ends[0].rank).text, ends[0].nics, name_of(inquiry, ends[1].rank).text,
        ends[1].nics, *outage->cause ? " (" : "", outage->cause, *outage->cause ? ")" : "", doubt);
    if (!cause)
        return;
    cause->no_rail = outage->given_up;
    cause->peer = far.rank;
    snprintf(cause->nics, sizeof cause->nics, "%s", near.nics);
    snprintf(cause->peer_nics, sizeof cause->peer_nics, "%s", far.nics);
}

static void blame_host(struct inquiry *inquiry, const struct outage *example, struct end common)
{
    struct crowd ranks = {0};
    for (struct walk walk = {0}; next_outage(inquiry, &walk);)
        for (int side = 0; side < 2; side++)
            ranks.has[walk.at.ends[side].rank] |=
                same_host(inquiry, common.rank, walk.at.ends[side].rank);
    char preface[256];
    snprintf(preface, sizeof preface, "every silent link ends at %s, NIC %s: for one, ",
             inquiry->evidence->seats[common.rank].host, common.nics);
    add_link(inquiry, example, &ranks, preface, common, (struct end){-1, ""});
}

/* Links between the same two hosts are one cause, and both ends may report each. */
static bool is_between(const struct inquiry *inquiry, const struct outage *a,
                       const struct outage *b)
{
    for (int side = 0; side < 2; side++)
        if (same_host(inquiry, a->ends[0].rank, b->ends[side].rank) &&
            same_host(inquiry, a->ends[1].rank, b->ends[!side].rank))
            return true;
    return false;
}

static void blame_each_pair(struct inquiry *inquiry)
{
    struct outage named[MOST_CAUSES];
    int count = 0;
    for (struct walk walk = {0}; next_outage(inquiry, &walk);) {
        int same = 0;
        while (same < count && !is_between(inquiry, &named[same], &walk.at))
            same++;
        if (same < count)
            continue;
        if (count < MOST_CAUSES)
            named[count++] = walk.at;
        struct crowd ends = {0};
        ends.has[walk.at.ends[0].rank] = ends.has[walk.at.ends[1].rank] = true;
        add_link(inquiry, &walk.at, &ends, "", walk.at.ends[0], walk.at.ends[1]);
    }
}

void blame_outages(struct inquiry *inquiry)
{
    struct walk first = {0};
    if (!next_outage(inquiry, &first))
        return;
    for (int side = 0; side < 2; side++) {
        if (is_common_end(inquiry, first.at.ends[side].rank)) {
            blame_host(inquiry, &first.at, first.at.ends[side]);
            return;
        }
    }
    blame_each_pair(inquiry);
}
