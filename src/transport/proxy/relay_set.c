/*
 * A link's memory in each region is made of parts. The peer's range is only the first part: the
 * bounce buffers, and the incoming Simple buffers. So a peer can write no header or counter. A
 * staged link has all its parts in the control region.
 *
 * A large job has thousands of channels, and a scan delays every hop. So a scan visits the channels
 * that moved lately and only a few of the rest, and costs the same in a job of any size.
 */
#include "transport/proxy/relay_set.h"

#include <stdlib.h>

#include "common/error.h"

enum { BOUNCE_PART, LOCAL_DATA_PART, LOCAL_CTRL_PART, REMOTE_CTRL_PART, REMOTE_DATA_PART, PARTS };

enum { URGENT_CHANNELS_PER_SCAN = 16, OTHER_RELAYS_PER_SCAN = 32, BUSY_SCANS_PER_SWEEP = 4 };

/* A channel stays active for so many scans, or only for a few while many channels are active. */
enum { SCANS_UNTIL_IDLE = 1024, MANY_CHANNELS = 64, SCANS_UNTIL_IDLE_AMONG_MANY = 4 };

_Static_assert(NET_RANGES == 1 + TRAFFIC_CLASS_COUNT, "each traffic class has a later range");

static bool holds_data(int part)
{
    return part == LOCAL_DATA_PART || part == REMOTE_DATA_PART;
}

static enum net_region_kind region_of_part(const struct relay_spec *spec, int part)
{
    return holds_data(part) && !spec->staged ? REGION_DATA : REGION_CONTROL;
}

static uint64_t bytes_of_part(const struct relay_spec *spec, int part)
{
    return (holds_data(part) ? fifo_simple_size : fifo_ctrl_size)(&spec->sizes,
                                                                  spec->sizes.channels);
}

void relay_spec_add_bytes(const struct relay_spec *spec, uint64_t bytes[REGION_COUNT])
{
    for (int part = 0; part < PARTS; part++)
        bytes[region_of_part(spec, part)] += bytes_of_part(spec, part);
}

muster_status relay_set_open(struct relay_set *set, int ranks, muster_error *error)
{
    const size_t links = (size_t)TRAFFIC_CLASS_COUNT * ranks;
    *set = (struct relay_set){.ranks = ranks,
                              .by_link = calloc(links, sizeof(struct relay_entry *)),
                              .requested = calloc(links, sizeof *set->requested),
                              .ranges = calloc(ranks, sizeof *set->ranges)};
    return set->by_link && set->requested && set->ranges ? MUSTER_OK
                                                         : FAIL_MEMORY(error, "out of memory");
}

static void free_entries(struct relay_entry *next)
{
    while (next) {
        struct relay_entry *entry = next;
        next = entry->next;
        free(entry);
    }
}

void relay_set_close(struct relay_set *set)
{
    free_entries(set->urgent.first);
    free_entries(set->others.first);
    free(set->by_link);
    free(set->requested);
    free(set->ranges);
    *set = (struct relay_set){0};
}

static struct fifo_link link_of_parts(char *const parts[PARTS], struct fifo_sizes sizes)
{
    return (struct fifo_link){
        .local_fifo = {(struct fifo_ctrl *)parts[LOCAL_CTRL_PART], parts[LOCAL_DATA_PART]},
        .remote_fifo = {(struct fifo_ctrl *)parts[REMOTE_CTRL_PART], parts[REMOTE_DATA_PART]},
        .sizes = sizes};
}

static void lay_out(struct relay_entry *entry, const struct relay_spec *spec,
                    struct net_remote_range *range, struct staging_place *place)
{
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        range->start[kind] = place->offsets[kind];
        range->segments[kind] = place->segments[kind];
    }
    char *in_host[PARTS], *on_device[PARTS];
    for (int part = 0; part < PARTS; part++) {
        const enum net_region_kind kind = region_of_part(spec, part);
        const uint64_t bytes = bytes_of_part(spec, part);
        in_host[part] = place->in_host[kind];
        on_device[part] = place->on_device[kind];
        place->in_host[kind] += bytes;
        place->on_device[kind] += bytes;
        place->offsets[kind] += bytes;
        range->bytes[kind] += part <= LOCAL_DATA_PART ? bytes : 0;
    }
    entry->on_device = link_of_parts(on_device, spec->sizes);
    entry->relay.link = link_of_parts(in_host, spec->sizes);
    entry->relay.bounce = (struct fifo_ctrl *)in_host[BOUNCE_PART];
    entry->relay.staged_at = spec->staged ? bytes_of_part(spec, BOUNCE_PART) : 0;
}

static void mark_active(struct relay_set *set, struct relay_channel *channel)
{
    channel->last_active_scan = set->scans;
    if (channel->active)
        return;
    channel->active = true;
    channel->next_active = set->first_active;
    set->first_active = channel;
    set->active_count++;
}

/* The channels of a large message start together. */
static void mark_all_active(struct relay_set *set, struct relay_entry *entry)
{
    for (uint32_t i = entry->relay.link.sizes.channels; i-- > 0;)
        mark_active(set, &entry->channels[i]);
}

muster_status relay_set_add(struct relay_set *set, int link, const struct relay_spec *spec,
                            bool from_start, struct staging_place *place, muster_error *error)
{
    const uint32_t channels = spec->sizes.channels;
    struct relay_entry *entry =
        calloc(1, sizeof *entry + channels * (sizeof(struct relay_channel) +
                                              BASIC_PROTOCOLS * sizeof(struct relay_fifo)));
    if (!entry)
        return FAIL_MEMORY(error, "out of memory");
    const int peer = link % set->ranks, traffic_class = link / set->ranks;
    entry->relay = (struct relay){.range = from_start ? 0 : 1 + traffic_class,
                                  .fifos = (struct relay_fifo *)&entry->channels[channels],
                                  .peer = peer,
                                  .traffic_class = traffic_class,
                                  .said_ready = from_start,
                                  .peer_ready = from_start || set->requested[link]};
    lay_out(entry, spec, from_start ? &set->ranges[peer] : &entry->range, place);
    for (uint32_t i = 0; i < channels; i++)
        entry->channels[i] = (struct relay_channel){
            entry, &entry->relay.fifos[(size_t)i * BASIC_PROTOCOLS],
            fifo_view_at(entry->relay.link.remote_fifo, &spec->sizes, i).ctrl, .number = i};
    if (!from_start)
        set->ranges[peer].later[traffic_class] = &entry->range;

    struct relay_cursor *cursor = from_start ? &set->urgent : &set->others;
    entry->next = cursor->first;
    cursor->first = set->by_link[link] = entry;
    cursor->relays++;
    cursor->channels += channels;
    if (set->requested[link])
        mark_active(set, entry->channels);
    return MUSTER_OK;
}

struct scan {
    struct relay_set *set;
    relay_send_fn *sink;
    void *context;
    bool moved;
};

static bool scan_channel(struct scan *scan, struct relay_channel *channel)
{
    struct relay *relay = &channel->entry->relay;
    const bool owes_answer = relay->peer_ready && !relay->said_ready;
    if (!(owes_answer || relay_channel_may_have_work(channel->fifos, channel->remote)) ||
        !relay_scan(relay, channel->number, scan->sink, scan->context))
        return false;
    scan->set->holding += relay_is_holding(relay); /* such a relay sends only once */
    mark_active(scan->set, channel);
    return scan->moved = true;
}

/* The smallest collectives use one channel, and must be seen at once after any pause. */
static bool has_gone_idle(const struct relay_set *set, const struct relay_channel *channel)
{
    const uint64_t quiet = set->scans - channel->last_active_scan;
    if (channel->entry->relay.range == 0)
        return quiet > SCANS_UNTIL_IDLE && channel->number > 0;
    return quiet >
           (set->active_count > MANY_CHANNELS ? SCANS_UNTIL_IDLE_AMONG_MANY : SCANS_UNTIL_IDLE);
}

static void scan_active(struct scan *scan)
{
    struct relay_set *set = scan->set;
    for (struct relay_channel **at = &set->first_active; *at;) {
        struct relay_channel *channel = *at;
        if (scan_channel(scan, channel) || !has_gone_idle(set, channel)) {
            at = &channel->next_active;
            continue;
        }
        channel->active = false;
        *at = channel->next_active;
        set->active_count--;
    }
}

static void scan_idle_channels(struct scan *scan, struct relay_entry *entry)
{
    for (uint32_t i = 0; i < entry->relay.link.sizes.channels; i++)
        if (!entry->channels[i].active)
            scan_channel(scan, &entry->channels[i]);
}

static void scan_some_urgent(struct scan *scan)
{
    struct relay_cursor *cursor = &scan->set->urgent;
    for (size_t left = size_min(cursor->channels, URGENT_CHANNELS_PER_SCAN); left > 0; left--) {
        if (!cursor->at || ++cursor->turn == cursor->at->relay.link.sizes.channels) {
            cursor->at = cursor->at && cursor->at->next ? cursor->at->next : cursor->first;
            cursor->turn = 0;
        }
        struct relay_channel *channel = &cursor->at->channels[cursor->turn];
        if (!channel->active)
            scan_channel(scan, channel);
    }
}

/* Every message uses channel 0. But channels drift apart, so every other turn tries another. */
static void scan_some_others(struct scan *scan)
{
    struct relay_cursor *cursor = &scan->set->others;
    for (size_t left = size_min(cursor->relays, OTHER_RELAYS_PER_SCAN); left > 0; left--) {
        cursor->at = cursor->at ? cursor->at->next : NULL;
        if (!cursor->at) {
            cursor->at = cursor->first;
            cursor->turn++;
        }
        struct relay_entry *entry = cursor->at;
        const uint32_t channels = entry->relay.link.sizes.channels;
        struct relay_channel *channel =
            &entry->channels[cursor->turn % 2 ? cursor->turn / 2 % channels : 0];
        if (!channel->active && scan_channel(scan, channel)) {
            scan_idle_channels(scan, entry);
            mark_all_active(scan->set, entry);
        }
    }
}

bool relay_set_scan(struct relay_set *set, bool scan_all, relay_send_fn *sink, void *context)
{
    struct scan scan = {set, sink, context, false};
    set->scans++;
    scan_active(&scan);
    if (!scan_all) {
        scan_some_urgent(&scan);
        if (!scan.moved || set->scans % BUSY_SCANS_PER_SWEEP == 0)
            scan_some_others(&scan);
        return scan.moved;
    }
    for (struct relay_entry *entry = set->urgent.first; entry; entry = entry->next)
        scan_idle_channels(&scan, entry);
    for (struct relay_entry *entry = set->others.first; entry; entry = entry->next)
        scan_idle_channels(&scan, entry);
    return scan.moved;
}

void relay_set_decline(struct relay_set *set, relay_send_fn *sink, void *context)
{
    for (int link = 0; link < TRAFFIC_CLASS_COUNT * set->ranks; link++) {
        if (!set->requested[link] || set->by_link[link])
            continue;
        const struct net_message message = relay_readiness(link / set->ranks, true);
        sink(context, link % set->ranks, &message);
        set->requested[link] = false;
    }
}

bool relay_set_deliver(struct relay_set *set, int peer, struct net_tag tag, int *requested)
{
    const uint32_t traffic_class = relay_tag_traffic_class(tag);
    if (traffic_class >= TRAFFIC_CLASS_COUNT)
        return false;
    const int link = (int)traffic_class * set->ranks + peer;
    struct relay_entry *entry = set->by_link[link];
    if (!entry) {
        if (!relay_tag_says_ready(tag) || set->requested[link])
            return false;
        *requested = link;
        return set->requested[link] = true;
    }
    const bool was_holding = relay_is_holding(&entry->relay);
    if (!relay_deliver(&entry->relay, tag))
        return false;
    set->holding -= was_holding;
    if (was_holding)
        mark_all_active(set, entry);
    else
        mark_active(set, &entry->channels[relay_tag_channel(tag)]);
    return true;
}
