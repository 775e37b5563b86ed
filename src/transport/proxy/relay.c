/*
 * Copying a link's slots and credits between its two ends.
 *
 * A slot is never told as free before it has been delivered, even where an executor passed over an
 * empty one. So a credit also tells the sender that the network has finished with the slot, at both
 * ends (see network_send), and until then the outbox holds it for a resend.
 */
#include "transport/proxy/relay.h"

#include <stdatomic.h>

enum { WORD_DATA = 4, STREAMING_BYTES = 8 * KIB };

/* A notice's first word is the slot's header. In its second, these lie above the credit. */
enum { CHANNEL_SHIFT = 32, TRAFFIC_CLASS_SHIFT = 48, PROTOCOL_SHIFT = 56, SLOT_SHIFT = 57 };

struct fifo_pair {
    struct mirror *mirror;
    struct relay *relay;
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

static struct fifo_pair pair_at(struct mirror *mirror, uint32_t channel, enum protocol protocol)
{
    const struct fifo_link *link = &mirror->link;
    return (struct fifo_pair){mirror,
                              &mirror->relays[channel * BASIC_PROTOCOLS + protocol],
                              fifo_view_at(link->local_fifo, &link->sizes, channel),
                              fifo_view_at(link->remote_fifo, &link->sizes, channel),
                              channel,
                              protocol};
}

static uint32_t words_for(uint32_t bytes)
{
    return size_divide_up(bytes, WORD_DATA);
}

static uint64_t credit_due(const struct fifo_pair *pair)
{
    const struct relay *relay = pair->relay;
    if (relay->credit_told == relay->delivered)
        return relay->credit_told;
    return size_min(read_word(pair->remote_fifo.ctrl->credits[pair->protocol]), relay->delivered);
}

/* Every notice carries the credit of the opposite direction. */
static struct notice notice_of(const struct fifo_pair *pair, const uint64_t *header)
{
    pair->relay->credit_told = credit_due(pair);
    return (struct notice){
        {header ? *header : 0, (uint32_t)pair->relay->credit_told |
                                   (uint64_t)pair->channel << CHANNEL_SHIFT |
                                   (uint64_t)pair->mirror->traffic_class << TRAFFIC_CLASS_SHIFT |
                                   (uint64_t)pair->protocol << PROTOCOL_SHIFT |
                                   (uint64_t)(header != NULL) << SLOT_SHIFT}};
}

/* An LL slot's header vouches for nothing, so each word must show its own flag. */
static bool has_all_words(struct relay *relay, const uint64_t *words, uint32_t count)
{
    for (; relay->words_seen < count; relay->words_seen++)
        if (flag_of(read_word(&words[relay->words_seen])) != slot_flag(relay->sent))
            return false;
    relay->words_seen = 0;
    return true;
}

static bool next_slot(const struct fifo_pair *pair, struct parcel *parcel)
{
    const struct fifo_link *link = &pair->mirror->link;
    struct relay *relay = pair->relay;
    const uint64_t header =
        read_word(fifo_ctrl_header(pair->remote_fifo.ctrl, pair->protocol, relay->sent));
    if (!header_announces(header, relay->sent))
        return false;

    const char *slot = fifo_slot(pair->remote_fifo, &link->sizes, pair->protocol, relay->sent);
    const char *first = link->remote_fifo.simple_buffers;
    *parcel =
        (struct parcel){.source = slot, .length = header_length(header), .region = REGION_BULK};
    if (pair->protocol == PROTOCOL_LL) {
        const uint32_t words = words_for(parcel->length);
        if (!has_all_words(relay, (const uint64_t *)slot, words))
            return false;
        first = (const char *)link->remote_fifo.ctrl;
        parcel->length = words * sizeof(uint64_t);
        parcel->region = REGION_CONTROL;
    }
    parcel->offset = pair->mirror->offsets[parcel->region] + (slot - first);
    parcel->notice = notice_of(pair, &header);
    relay->sent++;
    return true;
}

/* Small slots are mostly answered, and their credit rides on the answer unless room runs short. */
static bool owes_credit(const struct fifo_pair *pair)
{
    const struct relay *relay = pair->relay;
    return (relay->streaming || relay->delivered - relay->credit_told >= FIFO_DEPTH - 1) &&
           credit_due(pair) > relay->credit_told;
}

bool mirror_scan(struct mirror *mirror, uint32_t channel, mirror_sink *sink, void *context)
{
    bool moved = false;
    for (int protocol = 0; protocol < BASIC_PROTOCOLS; protocol++) {
        const struct fifo_pair pair = pair_at(mirror, channel, protocol);
        for (struct parcel parcel; next_slot(&pair, &parcel); moved = true)
            sink(context, mirror->peer, &parcel);
        if (owes_credit(&pair)) {
            sink(context, mirror->peer, &(struct parcel){.notice = notice_of(&pair, NULL)});
            moved = true;
        }
    }
    return moved;
}

/* A GPU reads whole lines, so the last one is filled up. See also slot_needs_scrub. */
static void copy_lines(const struct fifo_pair *pair, uint32_t length)
{
    const struct fifo_sizes *sizes = &pair->mirror->link.sizes;
    const uint64_t sequence = pair->relay->delivered;
    const struct fifo_view landing =
        fifo_view_at((struct fifo_view){pair->mirror->landing, pair->local_fifo.simple_buffers},
                     sizes, pair->channel);
    const uint64_t *from = (const uint64_t *)fifo_slot(landing, sizes, PROTOCOL_LL, sequence);
    uint64_t *to = (uint64_t *)fifo_slot(pair->local_fifo, sizes, PROTOCOL_LL, sequence);
    const uint32_t words = words_for(length);
    const uint32_t stamped = slot_needs_scrub(sequence) ? words_for(sizes->slot_bytes[PROTOCOL_LL])
                                                        : size_round_up(words, 2);
    for (uint32_t i = 0; i < stamped; i++)
        write_word(&to[i], flagged(i < words ? (uint32_t)from[i] : 0, slot_flag(sequence)),
                   memory_order_relaxed);
}

static bool deliver_slot(const struct fifo_pair *pair, uint64_t header)
{
    struct relay *relay = pair->relay;
    const uint32_t length = header_length(header);
    if (!header_announces(header, relay->delivered) ||
        !slot_is_free(relay->delivered, relay->credit_told) ||
        length > pair->mirror->link.sizes.slot_bytes[pair->protocol])
        return false;
    if (pair->protocol == PROTOCOL_LL)
        copy_lines(pair, length);
    write_word(fifo_ctrl_header(pair->local_fifo.ctrl, pair->protocol, relay->delivered++), header,
               memory_order_release);
    relay->streaming = length >= STREAMING_BYTES;
    return true;
}

unsigned mirror_traffic_class_of(struct notice notice)
{
    return (uint8_t)(notice.words[1] >> TRAFFIC_CLASS_SHIFT);
}

uint32_t mirror_channel_of(struct notice notice)
{
    return (uint16_t)(notice.words[1] >> CHANNEL_SHIFT);
}

bool mirror_deliver(struct mirror *mirror, struct notice notice)
{
    const uint64_t word = notice.words[1];
    const uint32_t channel = mirror_channel_of(notice);
    if (channel >= mirror->link.sizes.channels)
        return false;
    const struct fifo_pair pair = pair_at(mirror, channel, word >> PROTOCOL_SHIFT & 1);
    struct relay *relay = pair.relay;
    const uint32_t freed = (uint32_t)word - (uint32_t)relay->credit_heard;
    if (freed > relay->sent - relay->credit_heard)
        return false;
    if (freed > 0)
        write_word(pair.local_fifo.ctrl->credits[pair.protocol], relay->credit_heard += freed,
                   memory_order_release);
    return !(word >> SLOT_SHIFT & 1) || deliver_slot(&pair, notice.words[0]);
}
