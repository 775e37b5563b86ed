/*
 * Copying the slots and credits of a rank's network links between their two ends.
 *
 * A slot is never reported as free before it has been delivered, even if an executor skipped an
 * empty slot. So a credit also tells the sender that the network has finished with the slot at both
 * ends (see network_send). Until then the sender's remote_fifo holds the slot for a resend.
 */
#include "transport/proxy/relay.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/error.h"

enum { WORD_DATA = 4, STREAMING_BYTES = 8 * KIB };

/* A tag's first word is the slot's header. Its second word has these fields above the credit. */
enum { CHANNEL_SHIFT = 32, TRAFFIC_CLASS_SHIFT = 48, PROTOCOL_SHIFT = 56, SLOT_SHIFT = 57 };

struct relay_view {
    struct relay *relay;
    struct relay_fifo *fifo;
    struct fifo_view local_fifo;
    struct fifo_view remote_fifo;
    uint32_t channel;
    enum protocol protocol;
};

static uint64_t read_word(const uint64_t *word)
{
    return atomic_load_explicit((const _Atomic uint64_t *)word, memory_order_acquire);
}

static void write_word(uint64_t *word, uint64_t value, memory_order order)
{
    atomic_store_explicit((_Atomic uint64_t *)word, value, order);
}

static struct relay_view view_at(struct relay *relay, uint32_t channel, enum protocol protocol)
{
    const struct fifo_link *link = &relay->link;
    return (struct relay_view){relay,
                               &relay->fifos[channel * BASIC_PROTOCOLS + protocol],
                               fifo_view_at(link->local_fifo, &link->sizes, channel),
                               fifo_view_at(link->remote_fifo, &link->sizes, channel),
                               channel,
                               protocol};
}

static uint32_t words_for(uint32_t bytes)
{
    return size_divide_up(bytes, WORD_DATA);
}

static uint64_t credit_due(const struct relay_view *view)
{
    const struct relay_fifo *fifo = view->fifo;
    if (fifo->credit_sent == fifo->delivered)
        return fifo->credit_sent;
    return size_min(read_word(view->remote_fifo.ctrl->credits[view->protocol]), fifo->delivered);
}

/* Every tag carries the credit of the opposite direction. */
static struct net_tag tag_of(const struct relay_view *view, const uint64_t *header)
{
    view->fifo->credit_sent = credit_due(view);
    return (struct net_tag){
        {header ? *header : 0, (uint32_t)view->fifo->credit_sent |
                                   (uint64_t)view->channel << CHANNEL_SHIFT |
                                   (uint64_t)view->relay->traffic_class << TRAFFIC_CLASS_SHIFT |
                                   (uint64_t)view->protocol << PROTOCOL_SHIFT |
                                   (uint64_t)(header != NULL) << SLOT_SHIFT}};
}

/* An LL slot's header does not prove that the data is there, so each word's flag is checked. */
static bool has_all_words(struct relay_fifo *fifo, const uint64_t *words, uint32_t count)
{
    for (; fifo->words_seen < count; fifo->words_seen++)
        if (flag_of(read_word(&words[fifo->words_seen])) != slot_flag(fifo->sent))
            return false;
    fifo->words_seen = 0;
    return true;
}

static bool next_slot(const struct relay_view *view, struct net_message *message)
{
    const struct fifo_link *link = &view->relay->link;
    struct relay_fifo *fifo = view->fifo;
    const uint64_t header =
        read_word(fifo_ctrl_header(view->remote_fifo.ctrl, view->protocol, fifo->sent));
    if (!header_announces(header, fifo->sent))
        return false;

    const char *slot = fifo_slot(view->remote_fifo, &link->sizes, view->protocol, fifo->sent);
    const char *first = link->remote_fifo.simple_buffers;
    *message = (struct net_message){
        .source = slot, .length = header_length(header), .region = REGION_DATA};
    if (view->protocol == PROTOCOL_LL) {
        const uint32_t words = words_for(message->length);
        if (!has_all_words(fifo, (const uint64_t *)slot, words))
            return false;
        first = (const char *)link->remote_fifo.ctrl;
        message->length = words * sizeof(uint64_t);
        message->region = REGION_CONTROL;
    }
    message->offset = view->relay->offsets[message->region] + (slot - first);
    if (message->region == REGION_DATA && view->relay->staged_at) {
        message->region = REGION_CONTROL;
        message->offset += view->relay->staged_at;
    }
    message->tag = tag_of(view, &header);
    fifo->sent++;
    return true;
}

/* Small slots are mostly answered, and the answer carries their credit unless room runs short. */
static bool owes_credit(const struct relay_view *view)
{
    const struct relay_fifo *fifo = view->fifo;
    return (fifo->streaming || fifo->delivered - fifo->credit_sent >= FIFO_DEPTH - 1) &&
           credit_due(view) > fifo->credit_sent;
}

bool relay_scan(struct relay *relay, uint32_t channel, relay_send_fn *sink, void *context)
{
    bool moved = false;
    for (int protocol = 0; protocol < BASIC_PROTOCOLS; protocol++) {
        const struct relay_view view = view_at(relay, channel, protocol);
        for (struct net_message message; next_slot(&view, &message); moved = true)
            sink(context, relay->peer, &message);
        if (owes_credit(&view)) {
            sink(context, relay->peer, &(struct net_message){.tag = tag_of(&view, NULL)});
            moved = true;
        }
    }
    return moved;
}

/* A GPU reads whole lines, so the last line is filled up. See also slot_needs_scrub. */
static void copy_lines(const struct relay_view *view, uint32_t length)
{
    const struct fifo_sizes *sizes = &view->relay->link.sizes;
    const uint64_t sequence = view->fifo->delivered;
    const struct fifo_view bounce =
        fifo_view_at((struct fifo_view){view->relay->bounce, view->local_fifo.simple_buffers},
                     sizes, view->channel);
    const uint64_t *from = (const uint64_t *)fifo_slot(bounce, sizes, PROTOCOL_LL, sequence);
    uint64_t *to = (uint64_t *)fifo_slot(view->local_fifo, sizes, PROTOCOL_LL, sequence);
    const uint32_t words = words_for(length);
    const uint32_t words_to_write = slot_needs_scrub(sequence)
                                        ? words_for(sizes->slot_bytes[PROTOCOL_LL])
                                        : size_round_up(words, 2);
    for (uint32_t i = 0; i < words_to_write; i++)
        write_word(&to[i], flagged(i < words ? (uint32_t)from[i] : 0, slot_flag(sequence)),
                   memory_order_relaxed);
}

static bool deliver_slot(const struct relay_view *view, uint64_t header)
{
    struct relay_fifo *fifo = view->fifo;
    const uint32_t length = header_length(header);
    if (!header_announces(header, fifo->delivered) ||
        !slot_is_free(fifo->delivered, fifo->credit_sent) ||
        length > view->relay->link.sizes.slot_bytes[view->protocol])
        return false;
    if (view->protocol == PROTOCOL_LL)
        copy_lines(view, length);
    write_word(fifo_ctrl_header(view->local_fifo.ctrl, view->protocol, fifo->delivered++), header,
               memory_order_release);
    fifo->streaming = length >= STREAMING_BYTES;
    return true;
}

/* The tag comes from the network, so the channel may be out of range. */
static uint32_t channel_of(struct net_tag tag)
{
    return (uint16_t)(tag.words[1] >> CHANNEL_SHIFT);
}

bool relay_deliver(struct relay *relay, struct net_tag tag)
{
    const uint64_t word = tag.words[1];
    const uint32_t channel = channel_of(tag);
    if (channel >= relay->link.sizes.channels)
        return false;
    const struct relay_view view = view_at(relay, channel, word >> PROTOCOL_SHIFT & 1);
    struct relay_fifo *fifo = view.fifo;
    const uint32_t freed = (uint32_t)word - (uint32_t)fifo->credit_received;
    if (freed > fifo->sent - fifo->credit_received)
        return false;
    if (freed > 0)
        write_word(view.local_fifo.ctrl->credits[view.protocol], fifo->credit_received += freed,
                   memory_order_release);
    return !(word >> SLOT_SHIFT & 1) || deliver_slot(&view, tag.words[0]);
}

/*
 * ---- All of a rank's relays
 *
 * Each region has a block for every peer, made of parts that each hold all traffic classes. A
 * peer's remote range is only the first part: the bounce buffers, and the incoming Simple buffers.
 * So a peer can write no header or counter. A staged link has all its parts in the control region.
 *
 * A large job has thousands of channels, and a scan delays every hop. So a scan visits the channels
 * that moved lately and only a few of the rest, and costs the same in a job of any size.
 */
enum { BOUNCE_PART, LOCAL_DATA_PART, LOCAL_CTRL_PART, REMOTE_CTRL_PART, REMOTE_DATA_PART, PARTS };

/* The memory for one peer. */
struct relay_block {
    bool staged;
    uint64_t part_bytes[REGION_COUNT]; /* by kind_of_part */
    uint64_t starts[PARTS];
};

enum { IDLE_CHANNELS_PER_SCAN = 16, SCANS_UNTIL_IDLE = 1024 };

static enum net_region_kind kind_of_part(int part)
{
    return part == LOCAL_DATA_PART || part == REMOTE_DATA_PART ? REGION_DATA : REGION_CONTROL;
}

static enum net_region_kind region_of_part(const struct relay_block *block, int part)
{
    return block->staged ? REGION_CONTROL : kind_of_part(part);
}

static void lay_out_block(struct relay_block *block, struct net_remote_range *range,
                          uint64_t bytes[REGION_COUNT])
{
    *range = (struct net_remote_range){.start = {bytes[REGION_CONTROL], bytes[REGION_DATA]}};
    for (int part = 0; part < PARTS; part++) {
        const enum net_region_kind region = region_of_part(block, part);
        block->starts[part] = bytes[region];
        bytes[region] += block->part_bytes[kind_of_part(part)];
        if (part <= LOCAL_DATA_PART)
            range->bytes[region] = bytes[region] - range->start[region];
    }
}

static bool wants_relay(const struct fifo_link *link)
{
    return link->sizes.channels > 0 && !link->local_fifo.ctrl;
}

static void add_relay(struct relay_set *set, const struct fifo_link *link, int peer,
                      enum traffic_class traffic_class, bool is_urgent)
{
    uint64_t *part = set->blocks[peer].part_bytes;
    struct relay *relay = set->by_link[traffic_class * set->ranks + peer] =
        &set->relays[set->count++];
    *relay = (struct relay){.link = *link,
                            .offsets = {part[REGION_CONTROL], part[REGION_DATA]},
                            .fifos = &set->fifos[set->channel_count * BASIC_PROTOCOLS],
                            .peer = peer,
                            .traffic_class = traffic_class,
                            .is_urgent = is_urgent};
    part[REGION_CONTROL] += fifo_ctrl_size(&link->sizes, link->sizes.channels);
    part[REGION_DATA] += fifo_simple_size(&link->sizes, link->sizes.channels);
    for (uint32_t channel = 0; channel < link->sizes.channels; channel++)
        set->channels[set->channel_count++] = (struct relay_channel){relay, .channel = channel};
    set->cursors[!is_urgent].count += link->sizes.channels;
}

static size_t data_bytes_of(const struct fifo_link *link)
{
    return wants_relay(link) ? fifo_simple_size(&link->sizes, link->sizes.channels) : 0;
}

/*
 * Only the largest links of the collective traffic class are urgent. The smaller links are those of
 * the two-phase alltoall, and a large job has more than a hundred of them.
 */
static void add_relays(struct relay_set *set, const struct fifo_link *table)
{
    const int ranks = set->ranks;
    size_t largest = 0;
    for (int peer = 0; peer < ranks; peer++)
        largest = size_max(largest, data_bytes_of(&table[TRAFFIC_COLLECTIVE * ranks + peer]));
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < TRAFFIC_CLASS_COUNT * ranks; i++) {
            const bool is_urgent =
                i / ranks == TRAFFIC_COLLECTIVE && data_bytes_of(&table[i]) == largest;
            if (wants_relay(&table[i]) && is_urgent == (pass == 0))
                add_relay(set, &table[i], i % ranks, i / ranks, is_urgent);
        }
    }
    set->cursors[1].first = set->cursors[0].count;
}

muster_status relay_set_open(struct relay_set *set, const struct fifo_link *table, int ranks,
                             const bool *staged, uint64_t bytes[REGION_COUNT], muster_error *error)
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
        .blocks = calloc(ranks, sizeof *set->blocks),
    };
    if (!set->relays || !set->channels || !set->active || !set->by_link || !set->fifos ||
        !set->ranges || !set->blocks)
        return FAIL_MEMORY(error, "out of memory");

    add_relays(set, table);

    bytes[REGION_CONTROL] = bytes[REGION_DATA] = 0;
    for (int peer = 0; peer < ranks; peer++) {
        set->blocks[peer].staged = staged[peer];
        lay_out_block(&set->blocks[peer], &set->ranges[peer], bytes);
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
    free(set->blocks);
    *set = (struct relay_set){0};
}

static char *part_of(const struct relay_set *set, const struct relay *relay,
                     char *const starts[REGION_COUNT], int part)
{
    const struct relay_block *block = &set->blocks[relay->peer];
    return starts[region_of_part(block, part)] + block->starts[part] +
           relay->offsets[kind_of_part(part)];
}

static struct fifo_link link_in(const struct relay_set *set, const struct relay *relay,
                                char *const starts[REGION_COUNT])
{
    return (struct fifo_link){
        .local_fifo = {(struct fifo_ctrl *)part_of(set, relay, starts, LOCAL_CTRL_PART),
                       part_of(set, relay, starts, LOCAL_DATA_PART)},
        .remote_fifo = {(struct fifo_ctrl *)part_of(set, relay, starts, REMOTE_CTRL_PART),
                        part_of(set, relay, starts, REMOTE_DATA_PART)},
        .sizes = relay->link.sizes,
    };
}

void relay_set_place(struct relay_set *set, const struct staging *staging, struct fifo_link *table)
{
    char *const starts[REGION_COUNT] = {staging->regions[REGION_CONTROL].start,
                                        staging->regions[REGION_DATA].start};
    for (struct relay *relay = set->relays; relay < set->relays + set->count; relay++) {
        relay->link = link_in(set, relay, starts);
        relay->bounce = (struct fifo_ctrl *)part_of(set, relay, starts, BOUNCE_PART);
        const struct relay_block *block = &set->blocks[relay->peer];
        relay->staged_at = block->staged ? block->part_bytes[REGION_CONTROL] : 0;
        table[relay->traffic_class * set->ranks + relay->peer] =
            link_in(set, relay, staging->on_device);
    }
}

static void mark_active(struct relay_set *set, struct relay_channel *entry)
{
    entry->last_active_scan = set->scans;
    if (!entry->active)
        set->active[set->active_count++] = entry;
    entry->active = true;
}

static bool scan_channel(struct relay_set *set, struct relay_channel *entry, relay_send_fn *sink,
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
    return set->scans - entry->last_active_scan > SCANS_UNTIL_IDLE &&
           (!entry->relay->is_urgent || entry->channel > 0);
}

bool relay_set_scan(struct relay_set *set, bool scan_all, relay_send_fn *sink, void *context)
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
    const unsigned traffic_class = (uint8_t)(tag.words[1] >> TRAFFIC_CLASS_SHIFT);
    struct relay *relay = traffic_class < TRAFFIC_CLASS_COUNT
                              ? set->by_link[traffic_class * set->ranks + peer]
                              : NULL;
    if (!relay || !relay_deliver(relay, tag))
        return false;
    mark_active(set,
                &set->channels[(relay->fifos - set->fifos) / BASIC_PROTOCOLS + channel_of(tag)]);
    return true;
}
