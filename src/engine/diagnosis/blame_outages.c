/* Network links that deliver nothing. Where all of them end at one host, that host is named. */
#include <stdio.h>

#include "common/error.h"
#include "engine/diagnosis/diagnosis_internal.h"

/* One end of a silent link. */
struct outage_end {
    int rank;
    const char *nics;
};

struct link_outage {
    struct outage_end ends[2];
    const char *cause;
    bool given_up;
};

/* Iterates over the outages of all running ranks. Start from zeros. */
struct outage_iterator {
    int rank, index;
    struct link_outage at;
};

/* A busy machine causes short outages, so an outage must be old enough to have caused the stall. */
static bool is_long_enough(const struct diagnosis_ctx *ctx, const struct record_outage *outage)
{
    return outage->given_up ||
           (ctx->stalled && outage->silent_ns > 0 && outage->silent_ns >= ctx->longest_wait_ns / 4);
}

static bool next_outage(const struct diagnosis_ctx *ctx, struct outage_iterator *it)
{
    for (; it->rank < ctx->evidence->ranks; it->rank++, it->index = 0) {
        const struct snapshot *snapshot = running_snapshot(ctx, it->rank);
        while (snapshot && it->index < RECORD_OUTAGES) {
            const struct record_outage *seen = &snapshot->front.network.outages[it->index++];
            it->at =
                (struct link_outage){{{it->rank, seen->nics}, {(int)seen->peer, seen->peer_nics}},
                                     seen->cause,
                                     seen->given_up};
            if (is_long_enough(ctx, seen))
                return true;
        }
    }
    return false;
}

static bool same_host(const struct diagnosis_ctx *ctx, int one, int other)
{
    const struct record_rank_info *rank_infos = ctx->evidence->rank_infos;
    return strcmp(rank_infos[one].host, rank_infos[other].host) == 0;
}

/* Whether every outage has one end at that rank's host, and the other ends are at several hosts. */
static bool is_common_end(const struct diagnosis_ctx *ctx, int rank)
{
    int first_far = -1;
    bool several = false;
    for (struct outage_iterator it = {0}; next_outage(ctx, &it);) {
        const struct outage_end *ends = it.at.ends;
        const bool second = same_host(ctx, rank, ends[1].rank);
        if (second == same_host(ctx, rank, ends[0].rank))
            return false;
        first_far = first_far < 0 ? ends[!second].rank : first_far;
        several |= !same_host(ctx, first_far, ends[!second].rank);
    }
    return several;
}

/* NCCL does not say which NICs a connection uses. */
static muster_error name_end(const struct diagnosis_ctx *ctx, struct outage_end end)
{
    return phrase("%s%s%s%s", name_of(ctx, end.rank).text, *end.nics ? ", NIC " : "", end.nics,
                  *end.nics ? "," : "");
}

static unsigned link_kinds(const struct diagnosis_ctx *ctx, const struct link_outage *outage)
{
    return KIND(LINK) | (running_snapshot(ctx, outage->ends[1].rank) ? 0 : KIND(DIED));
}

/* `near` is the end that is blamed, and `far` has rank -1 if it is not blamed too. */
static void add_link(struct diagnosis_ctx *ctx, const struct link_outage *outage,
                     const struct rank_set *ranks, const char *prefix, struct outage_end near,
                     struct outage_end far)
{
    const struct outage_end *ends = outage->ends;
    char doubt[128] = "";
    if (!running_snapshot(ctx, ends[1].rank))
        snprintf(doubt, sizeof doubt, "; or %s is down, for nothing is known of it",
                 ctx->evidence->rank_infos[ends[1].rank].host);
    struct cause *cause = diagnosis_add_cause(
        ctx, link_kinds(ctx, outage), ranks,
        "%sthe link between %s and %s delivers nothing%s%s%s%s", prefix,
        name_end(ctx, ends[0]).text, name_end(ctx, ends[1]).text, *outage->cause ? " (" : "",
        outage->cause, *outage->cause ? ")" : "", doubt);
    if (!cause)
        return;
    cause->no_rail = outage->given_up;
    cause->peer = far.rank;
    snprintf(cause->nics, sizeof cause->nics, "%s", near.nics);
    snprintf(cause->peer_nics, sizeof cause->peer_nics, "%s", far.nics);
}

static void blame_host(struct diagnosis_ctx *ctx, const struct link_outage *example,
                       struct outage_end common)
{
    struct rank_set ranks = {0};
    for (struct outage_iterator it = {0}; next_outage(ctx, &it);)
        for (int side = 0; side < 2; side++)
            ranks.has[it.at.ends[side].rank] |= same_host(ctx, common.rank, it.at.ends[side].rank);
    char prefix[256];
    snprintf(prefix, sizeof prefix, "every silent link ends at %s%s%s: for one, ",
             ctx->evidence->rank_infos[common.rank].host, *common.nics ? ", NIC " : "",
             common.nics);
    add_link(ctx, example, &ranks, prefix, common, (struct outage_end){-1, ""});
}

/* Links between the same two hosts are one cause, and both ends may report each link. */
static bool is_between(const struct diagnosis_ctx *ctx, const struct link_outage *a,
                       const struct link_outage *b)
{
    for (int side = 0; side < 2; side++)
        if (same_host(ctx, a->ends[0].rank, b->ends[side].rank) &&
            same_host(ctx, a->ends[1].rank, b->ends[!side].rank))
            return true;
    return false;
}

static void blame_each_pair(struct diagnosis_ctx *ctx)
{
    struct link_outage named[MAX_CAUSES];
    int count = 0;
    for (struct outage_iterator it = {0}; next_outage(ctx, &it);) {
        int same = 0;
        while (same < count && !is_between(ctx, &named[same], &it.at))
            same++;
        if (same < count)
            continue;
        if (count == MAX_CAUSES) {
            struct cause *rest = &ctx->diagnosis->rest;
            ctx->diagnosis->causes_left_out++;
            rest->kinds |= link_kinds(ctx, &it.at);
            rest->ranks.has[it.at.ends[0].rank] = rest->ranks.has[it.at.ends[1].rank] = true;
            continue;
        }
        named[count++] = it.at;
        struct rank_set ends = {0};
        ends.has[it.at.ends[0].rank] = ends.has[it.at.ends[1].rank] = true;
        add_link(ctx, &it.at, &ends, "", it.at.ends[0], it.at.ends[1]);
    }
}

void blame_outages(struct diagnosis_ctx *ctx)
{
    struct outage_iterator first = {0};
    if (!next_outage(ctx, &first))
        return;
    for (int side = 0; side < 2; side++) {
        if (is_common_end(ctx, first.at.ends[side].rank)) {
            blame_host(ctx, &first.at, first.at.ends[side]);
            return;
        }
    }
    blame_each_pair(ctx);
}
