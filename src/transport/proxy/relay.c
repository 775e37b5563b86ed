/*
 * Copying the slots and credits of a rank's network links between their two ends.
 *
 * A slot is never reported as free before it has been delivered, even if an executor skipped an
 * empty slot. So a credit also tells the sender that the network has finished with the slot at both
 * ends (see network_send). Until then the sender's remote_fifo holds the slot for a resend.
 */
#include "transport/proxy/relay.h"

#include <stdatomic.h>

enum { WORD_DATA = 4, STREAMING_BYTES = 8 * KIB };

/* A tag's first word is the slot's header. Its second word has these fields above the credit. */
enum {
    CHANNEL_SHIFT = 32,
    TRAFFIC_CLASS_SHIFT = 48,
    PROTOCOL_SHIFT = 56,
    SLOT_SHIFT = 57,
    READY_SHIFT = 58
};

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
    *message = (struct net_message){.source = slot,
                                    .length = header_length(header),
                                    .region = REGION_DATA,
                                    .range = view->relay->range};
    if (view->protocol == PROTOCOL_LL) {
        const uint32_t words = words_for(message->length);
        if (!has_all_words(fifo, (const uint64_t *)slot, words))
            return false;
        first = (const char *)link->remote_fifo.ctrl;
        message->length = words * sizeof(uint64_t);
        message->region = REGION_CONTROL;
    }
    message->offset = slot - first;
    if (message->region == REGION_DATA && view->relay->staged_at) {
        message->region = REGION_CONTROL;
        message->offset += view->relay->staged_at;
    }
    message->tag = tag_of(view, &header);
    fifo->sent++;
    return true;
}

struct net_message relay_readiness(enum traffic_class traffic_class, bool declines)
{
    return (struct net_message){.tag = {{declines, (uint64_t)traffic_class << TRAFFIC_CLASS_SHIFT |
                                                       UINT64_C(1) << READY_SHIFT}}};
}

static bool say_ready(struct relay *relay, uint32_t channel, relay_send_fn *sink, void *context)
{
    const struct relay_view first = view_at(relay, channel, 0);
    if (!relay->peer_ready && !relay_channel_may_have_work(first.fifo, first.remote_fifo.ctrl))
        return false;
    const struct net_message message = relay_readiness(relay->traffic_class, false);
    sink(context, relay->peer, &message);
    relay->said_ready = true;
    return true;
}

bool relay_scan(struct relay *relay, uint32_t channel, relay_send_fn *sink, void *context)
{
    bool moved = !relay->said_ready && say_ready(relay, channel, sink, context);
    for (int protocol = 0; protocol < BASIC_PROTOCOLS && relay->peer_ready; protocol++) {
        const struct relay_view view = view_at(relay, channel, protocol);
        for (struct net_message message; next_slot(&view, &message); moved = true)
            sink(context, relay->peer, &message);
        if (relay_fifo_wants_credit(view.fifo) && credit_due(&view) > view.fifo->credit_sent) {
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

uint32_t relay_tag_traffic_class(struct net_tag tag)
{
    return (uint8_t)(tag.words[1] >> TRAFFIC_CLASS_SHIFT);
}

uint32_t relay_tag_channel(struct net_tag tag)
{
    return (uint16_t)(tag.words[1] >> CHANNEL_SHIFT);
}

bool relay_tag_says_ready(struct net_tag tag)
{
    return tag.words[1] >> READY_SHIFT & 1;
}

bool relay_deliver(struct relay *relay, struct net_tag tag)
{
    const uint64_t word = tag.words[1];
    const uint32_t channel = relay_tag_channel(tag);
    const bool says_ready = relay_tag_says_ready(tag);
    if (channel >= relay->link.sizes.channels || says_ready == relay->peer_ready || relay->declined)
        return false;
    if (says_ready) {
        relay->declined = tag.words[0];
        relay->peer_ready = !relay->declined;
        return true;
    }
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
