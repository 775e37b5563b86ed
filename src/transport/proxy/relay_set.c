/*
 * All of a rank's relays.
 *
 * Each region has a block for every peer, made of parts that each hold all traffic classes. A
 * peer's remote range is only the first part: the bounce buffers, and the incoming Simple buffers.
 * So a peer can write no header or counter.
 *
 * A large job has thousands of channels, and a scan delays every hop. So a scan visits the channels
 * that moved lately and only a few of the rest, and costs the same in a job of any size.
 */
#include "transport/proxy/relay.h"

#include <stdlib.h>

#include "common/error.h"

enum { BOUNCE_PART, LOCAL_FIFO_PART, REMOTE_FIFO_PART, CONTROL_PARTS };
enum { LOCAL_FIFO_DATA_PART, REMOTE_FIFO_DATA_PART, DATA_PARTS };

enum { IDLE_CHANNELS_PER_SCAN = 16, SCANS_UNTIL_IDLE = 1024 };

static bool wants_relay(const struct fifo_link *link)
{
    return link->sizes.channels > 0 && !link->local_fifo.ctrl;
}

static void add_relay(struct relay_set *set, const struct fifo_link *link, int peer,
                      enum traffic_class traffic_class)
{
    uint64_t *part = set->ranges[peer].bytes;
    struct relay *relay = set->by_link[traffic_class * set->ranks + peer] =
        &set->relays[set->count++];
    *relay = (struct relay){.link = *link,
                            .offsets = {part[REGION_CONTROL], part[REGION_DATA]},
                            .fifos = &set->fifos[set->channel_count * BASIC_PROTOCOLS],
                            .peer = peer,
                            .traffic_class = traffic_class};
    part[REGION_CONTROL] += fifo_ctrl_size(&link->sizes, link->sizes.channels);
    part[REGION_DATA] += fifo_simple_size(&link->sizes, link->sizes.channels);
    for (uint32_t channel = 0; channel < link->sizes.channels; channel++)
        set->channels[set->channel_count++] = (struct relay_channel){relay, .channel = channel};
    set->cursors[traffic_class != TRAFFIC_COLLECTIVE].count += link->sizes.channels;
}

muster_status relay_set_open(struct relay_set *set, const struct fifo_link *table, int ranks,
                             uint64_t bytes[REGION_COUNT], muster_error *error)
{
    const size_t links = (size_t)TRAFFIC_CLASS_COUNT * ranks;
    size_t channel_count = 0;
    for (size_t i = 0; i < links; i++)
        channel_count += wants_relay(&table[i]) ? table[i].sizes.channels : 0;
    if (channel_count == 0)
        return FAIL(error, MUSTER_INVALID, "a proxy was given no link to carry");
    *set = (struct relay_set){
        .ranks = ranks,
        .relays = calloc(links, sizeof *set->relays),
        .channels = calloc(channel_count, sizeof *set->channels),
        .active = calloc(channel_count, sizeof(struct relay_channel *)),
        .by_link = calloc(links, sizeof(struct relay *)),
        .fifos = calloc(channel_count, BASIC_PROTOCOLS * sizeof *set->fifos),
        .ranges = calloc(ranks, sizeof *set->ranges),
    };
    if (!set->relays || !set->channels || !set->active || !set->by_link || !set->fifos ||
        !set->ranges)
        return FAIL_MEMORY(error, "out of memory");

    for (size_t i = 0; i < links; i++)
        if (wants_relay(&table[i]))
            add_relay(set, &table[i], (int)(i % ranks), i / ranks);
    set->cursors[1].first = set->cursors[0].count;

    bytes[REGION_CONTROL] = bytes[REGION_DATA] = 0;
    for (int peer = 0; peer < ranks; peer++) {
        struct net_remote_range *range = &set->ranges[peer];

        for (int kind = 0; kind < REGION_COUNT; kind++) {
            range->start[kind] = bytes[kind];
            bytes[kind] += range->bytes[kind] * (kind == REGION_DATA ? DATA_PARTS : CONTROL_PARTS);
        }
    }
    return MUSTER_OK;
}

void relay_set_close(struct relay_set *set)
{
    free(set->relays);
    free(set->channels);
    free(set->active);
    free(set->by_link);
    free(set->fifos);
    free(set->ranges);
    *set = (struct relay_set){0};
}

static char *part_of(const struct relay_set *set, const struct relay *relay,
                     char *const starts[REGION_COUNT], enum net_region_kind kind, int part)
{
    const struct net_remote_range *range = &set->ranges[relay->peer];
    return starts[kind] + range->start[kind] + part * range->bytes[kind] + relay->offsets[kind];
}

static struct fifo_link link_in(const struct relay_set *set, const struct relay *relay,
                                char *const starts[REGION_COUNT])
{
    return (struct fifo_link){
        .local_fifo = {(struct fifo_ctrl *)part_of(set, relay, starts, REGION_CONTROL,
                                                   LOCAL_FIFO_PART),
                       part_of(set, relay, starts, REGION_DATA, LOCAL_FIFO_DATA_PART)},
        .remote_fifo = {(struct fifo_ctrl *)part_of(set, relay, starts, REGION_CONTROL,
                                                    REMOTE_FIFO_PART),
                        part_of(set, relay, starts, REGION_DATA, REMOTE_FIFO_DATA_PART)},
        .sizes = relay->link.sizes,
    };
}

void relay_set_place(struct relay_set *set, const struct staging *staging, struct fifo_link *table)
{
    char *const starts[REGION_COUNT] = {staging->regions[REGION_CONTROL].start,
                                        staging->regions[REGION_DATA].start};
    for (struct relay *relay = set->relays; relay < set->relays + set->count; relay++) {
        relay->link = link_in(set, relay, starts);
        relay->bounce =
            (struct fifo_ctrl *)part_of(set, relay, starts, REGION_CONTROL, BOUNCE_PART);
        table[relay->traffic_class * set->ranks + relay->peer] =
            link_in(set, relay, staging->on_device);
    }
}

static void mark_active(struct relay_set *set, struct relay_channel *entry)
{
    entry->moved_at = set->scans;
    if (!entry->active)
        set->active[set->active_count++] = entry;
    entry->active = true;
}

static bool scan_channel(struct relay_set *set, struct relay_channel *entry, relay_sink *sink,
                         void *context)
{
    const bool moved = relay_scan(entry->relay, entry->channel, sink, context);
    if (moved)
        mark_active(set, entry);
    return moved;
}

/* The smallest collectives use one channel, and must be seen at once after any pause. */
static bool has_gone_idle(const struct relay_set *set, const struct relay_channel *entry)
{
    return set->scans - entry->moved_at > SCANS_UNTIL_IDLE &&
           (entry->relay->traffic_class != TRAFFIC_COLLECTIVE || entry->channel > 0);
}

bool relay_set_scan(struct relay_set *set, bool scan_all, relay_sink *sink, void *context)
{
    bool moved = false;
    set->scans++;
    for (size_t i = set->active_count; i-- > 0;) {
        struct relay_channel *entry = set->active[i];
        moved |= scan_channel(set, entry, sink, context);
        if (has_gone_idle(set, entry)) {
            entry->active = false;
            set->active[i] = set->active[--set->active_count];
        }
    }
    for (struct relay_poll_cursor *cursor = set->cursors;
         cursor < set->cursors + COUNT_OF(set->cursors); cursor++) {
        for (size_t left = scan_all ? cursor->count
                                    : size_min(cursor->count, IDLE_CHANNELS_PER_SCAN);
             left > 0; left--) {
            struct relay_channel *entry = &set->channels[cursor->first + cursor->next];
            cursor->next = cursor->next + 1 < cursor->count ? cursor->next + 1 : 0;
            moved |= !entry->active && scan_channel(set, entry, sink, context);
        }
    }
    return moved;
}

bool relay_set_deliver(struct relay_set *set, int peer, struct net_tag tag)
{
    const unsigned traffic_class = relay_traffic_class_of(tag);
    struct relay *relay = traffic_class < TRAFFIC_CLASS_COUNT
                              ? set->by_link[traffic_class * set->ranks + peer]
                              : NULL;
    if (!relay || !relay_deliver(relay, tag))
        return false;
    mark_active(
        set, &set->channels[(relay->fifos - set->fifos) / BASIC_PROTOCOLS + relay_channel_of(tag)]);
    return true;
}
