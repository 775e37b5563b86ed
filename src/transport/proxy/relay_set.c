/*
 * All of a rank's mirrors.
 *
 * Each region has a block for every peer, made of parts that each hold all traffic classes. A peer
 * is granted the first part alone: the landings, and the inboxes' bulk. So it can write no header
 * or counter.
 *
 * A large job has thousands of ports, and a scan lies in the path of every hop. So it visits those
 * that moved lately and only a few of the rest, and costs the same in a job of any size.
 */
#include "transport/proxy/relay_set.h"

#include <stdlib.h>

#include "common/error.h"

enum { LANDING_PART, LOCAL_FIFO_PART, REMOTE_FIFO_PART, CONTROL_PARTS };
enum { LOCAL_FIFO_BULK_PART, REMOTE_FIFO_BULK_PART, BULK_PARTS };

enum { PATROLLED_PER_SCAN = 16, SCANS_UNTIL_QUIET = 1024 };

static bool wants_mirror(const struct fifo_link *link)
{
    return link->sizes.channels > 0 && !link->local_fifo.ctrl;
}

static void add_mirror(struct mirror_set *set, const struct fifo_link *link, int peer,
                       enum traffic_class traffic_class)
{
    uint64_t *part = set->grants[peer].bytes;
    struct mirror *mirror = set->by_link[traffic_class * set->ranks + peer] =
        &set->mirrors[set->count++];
    *mirror = (struct mirror){.link = *link,
                              .offsets = {part[REGION_CONTROL], part[REGION_BULK]},
                              .relays = &set->relays[set->port_count * BASIC_PROTOCOLS],
                              .peer = peer,
                              .traffic_class = traffic_class};
    part[REGION_CONTROL] += fifo_ctrl_size(&link->sizes, link->sizes.channels);
    part[REGION_BULK] += fifo_simple_size(&link->sizes, link->sizes.channels);
    for (uint32_t channel = 0; channel < link->sizes.channels; channel++)
        set->lookouts[set->port_count++] = (struct lookout){mirror, .channel = channel};
    set->patrols[traffic_class != TRAFFIC_COLLECTIVE].count += link->sizes.channels;
}

muster_status mirror_set_open(struct mirror_set *set, const struct fifo_link *table, int ranks,
                              uint64_t bytes[REGION_COUNT], muster_error *error)
{
    const size_t links = (size_t)TRAFFIC_CLASS_COUNT * ranks;
    size_t ports = 0;
    for (size_t i = 0; i < links; i++)
        ports += wants_mirror(&table[i]) ? table[i].sizes.channels : 0;
    if (ports == 0)
        return FAIL(error, MUSTER_INVALID, "a proxy was given no link to carry");
    *set = (struct mirror_set){
        .ranks = ranks,
        .mirrors = calloc(links, sizeof *set->mirrors),
        .lookouts = calloc(ports, sizeof *set->lookouts),
        .lively = calloc(ports, sizeof(struct lookout *)),
        .by_link = calloc(links, sizeof(struct mirror *)),
        .relays = calloc(ports, BASIC_PROTOCOLS * sizeof *set->relays),
        .grants = calloc(ranks, sizeof *set->grants),
    };
    if (!set->mirrors || !set->lookouts || !set->lively || !set->by_link || !set->relays ||
        !set->grants)
        return FAIL_MEMORY(error, "out of memory");

    for (size_t i = 0; i < links; i++)
        if (wants_mirror(&table[i]))
            add_mirror(set, &table[i], (int)(i % ranks), i / ranks);
    set->patrols[1].first = set->patrols[0].count;

    bytes[REGION_CONTROL] = bytes[REGION_BULK] = 0;
    for (int peer = 0; peer < ranks; peer++) {
        struct grant *grant = &set->grants[peer];

        for (int kind = 0; kind < REGION_COUNT; kind++) {
            grant->start[kind] = bytes[kind];
            bytes[kind] += grant->bytes[kind] * (kind == REGION_BULK ? BULK_PARTS : CONTROL_PARTS);
        }
    }
    return MUSTER_OK;
}

void mirror_set_close(struct mirror_set *set)
{
    free(set->mirrors);
    free(set->lookouts);
    free(set->lively);
    free(set->by_link);
    free(set->relays);
    free(set->grants);
    *set = (struct mirror_set){0};
}

static char *part_of(const struct mirror_set *set, const struct mirror *mirror,
                     char *const starts[REGION_COUNT], enum region_kind kind, int part)
{
    const struct grant *grant = &set->grants[mirror->peer];
    return starts[kind] + grant->start[kind] + part * grant->bytes[kind] + mirror->offsets[kind];
}

static struct fifo_link link_in(const struct mirror_set *set, const struct mirror *mirror,
                                char *const starts[REGION_COUNT])
{
    return (struct fifo_link){
        .local_fifo = {(struct fifo_ctrl *)part_of(set, mirror, starts, REGION_CONTROL,
                                                   LOCAL_FIFO_PART),
                       part_of(set, mirror, starts, REGION_BULK, LOCAL_FIFO_BULK_PART)},
        .remote_fifo = {(struct fifo_ctrl *)part_of(set, mirror, starts, REGION_CONTROL,
                                                    REMOTE_FIFO_PART),
                        part_of(set, mirror, starts, REGION_BULK, REMOTE_FIFO_BULK_PART)},
        .sizes = mirror->link.sizes,
    };
}

void mirror_set_place(struct mirror_set *set, const struct staging *staging,
                      struct fifo_link *table)
{
    char *const starts[REGION_COUNT] = {staging->regions[REGION_CONTROL].start,
                                        staging->regions[REGION_BULK].start};
    for (struct mirror *mirror = set->mirrors; mirror < set->mirrors + set->count; mirror++) {
        mirror->link = link_in(set, mirror, starts);
        mirror->landing =
            (struct fifo_ctrl *)part_of(set, mirror, starts, REGION_CONTROL, LANDING_PART);
        table[mirror->traffic_class * set->ranks + mirror->peer] =
            link_in(set, mirror, staging->on_device);
    }
}

static void enliven(struct mirror_set *set, struct lookout *lookout)
{
    lookout->moved_at = set->scans;
    if (!lookout->lively)
        set->lively[set->lively_count++] = lookout;
    lookout->lively = true;
}

static bool visit(struct mirror_set *set, struct lookout *lookout, mirror_sink *sink, void *context)
{
    const bool moved = mirror_scan(lookout->mirror, lookout->channel, sink, context);
    if (moved)
        enliven(set, lookout);
    return moved;
}

/* The smallest collectives use one channel, and must be seen at once after however long a pause. */
static bool has_gone_quiet(const struct mirror_set *set, const struct lookout *lookout)
{
    return set->scans - lookout->moved_at > SCANS_UNTIL_QUIET &&
           (lookout->mirror->traffic_class != TRAFFIC_COLLECTIVE || lookout->channel > 0);
}

bool mirror_set_scan(struct mirror_set *set, bool thorough, mirror_sink *sink, void *context)
{
    bool moved = false;
    set->scans++;
    for (size_t i = set->lively_count; i-- > 0;) {
        struct lookout *lookout = set->lively[i];
        moved |= visit(set, lookout, sink, context);
        if (has_gone_quiet(set, lookout)) {
            lookout->lively = false;
            set->lively[i] = set->lively[--set->lively_count];
        }
    }
    for (struct patrol *patrol = set->patrols; patrol < set->patrols + COUNT_OF(set->patrols);
         patrol++) {
        for (size_t left = thorough ? patrol->count : size_min(patrol->count, PATROLLED_PER_SCAN);
             left > 0; left--) {
            struct lookout *lookout = &set->lookouts[patrol->first + patrol->next];
            patrol->next = patrol->next + 1 < patrol->count ? patrol->next + 1 : 0;
            moved |= !lookout->lively && visit(set, lookout, sink, context);
        }
    }
    return moved;
}

bool mirror_set_deliver(struct mirror_set *set, int peer, struct notice notice)
{
    const unsigned traffic_class = mirror_traffic_class_of(notice);
    struct mirror *mirror = traffic_class < TRAFFIC_CLASS_COUNT
                                ? set->by_link[traffic_class * set->ranks + peer]
                                : NULL;
    if (!mirror || !mirror_deliver(mirror, notice))
        return false;
    enliven(set, &set->lookouts[(mirror->relays - set->relays) / BASIC_PROTOCOLS +
                                mirror_channel_of(notice)]);
    return true;
}
