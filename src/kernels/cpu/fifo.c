/* One link as a CPU uses it. */
#include "kernels/cpu/fifo.h"

#include <string.h>

#include "kernels/cpu/memory_order.h"

enum { WORD_DATA = 4, SHORT_BYTES = 32 };

static bool lacking(const struct fifo *fifo, struct stall *lack, enum awaited what,
                    uint64_t expected, uint64_t seen)
{
    lack->peer = fifo->peer;
    lack->awaited = what;
    lack->expected = expected;
    lack->seen = seen;
    return false;
}

static bool mismatched(const struct fifo *fifo, struct stall *lack, enum awaited what,
                       uint64_t expected, uint64_t seen)
{
    lack->mismatch = true;
    return lacking(fifo, lack, what, expected, seen);
}

static size_t words_for(size_t bytes)
{
    return (bytes + WORD_DATA - 1) / WORD_DATA;
}

static void write_words(uint64_t *words, const char *data, size_t count, uint32_t flag)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t piece;
        memcpy(&piece, data + i * WORD_DATA, WORD_DATA);
        store_relaxed(&words[i], flagged(piece, flag));
    }
}

/* Starts at the end: polling words that the peer has yet to pass would keep stealing their line. */
static bool read_words(const uint64_t *words, char *data, size_t count, uint32_t flag,
                       uint32_t *seen)
{
    for (size_t i = count; i-- > 0;) {
        const uint64_t word = load_relaxed(&words[i]);
        const uint32_t piece = (uint32_t)word;
        *seen = flag_of(word);
        if (*seen != flag)
            return false;
        memcpy(data + i * WORD_DATA, &piece, WORD_DATA);
    }
    return true;
}

/* A CPU does not write a line in one piece, so its flag is a release; pairs with read_lines. */
static void write_lines(char *line, const char *data, uint32_t length, uint64_t flag)
{
    for (uint32_t done = 0; done < length; done += LL128_LINE_DATA, line += LL128_LINE) {
        memcpy(line, data + done, size_min(length - done, LL128_LINE_DATA));
        store_release((uint64_t *)(line + LL128_LINE_DATA), flag);
    }
}

static bool read_lines(const struct fifo *fifo, const char *line, char *data, uint32_t length,
                       struct stall *lack)
{
    const uint64_t sequence = fifo->cursor->received[PROTOCOL_LL128];
    for (uint32_t done = 0; done < length; done += LL128_LINE_DATA, line += LL128_LINE) {
        const uint64_t seen = load_acquire((const uint64_t *)(line + LL128_LINE_DATA));
        if (seen != ll128_flag(sequence))
            return lacking(fifo, lack, AWAIT_DATA, ll128_flag(sequence), seen);
        memcpy(data + done, line, size_min(length - done, LL128_LINE_DATA));
    }
    return true;
}

char *fifo_free_slot(const struct fifo *fifo, char *unpacked, struct stall *lack)
{
    const uint64_t sequence = fifo->cursor->sent[fifo->protocol];
    uint64_t *credit = &fifo->cursor->credit[fifo->protocol];
    if (!slot_is_free(sequence, *credit))
        *credit =
            load_acquire(fifo->local_fifo.ctrl->credits[fifo->protocol]); /* see fifo_hand_back */
    if (!slot_is_free(sequence, *credit)) {
        lacking(fifo, lack, AWAIT_CREDIT, sequence + 1 - FIFO_DEPTH, *credit);
        return NULL;
    }
    return fifo->protocol != PROTOCOL_SIMPLE
               ? unpacked
               : fifo_slot(fifo->remote_fifo, fifo->sizes, PROTOCOL_SIMPLE, sequence);
}

void fifo_publish(const struct fifo *fifo, const char *data, uint32_t length, uint64_t history)
{
    const uint64_t sequence = fifo->cursor->sent[fifo->protocol]++;
    if (fifo->protocol == PROTOCOL_LL) {
        uint64_t *words =
            (uint64_t *)fifo_slot(fifo->remote_fifo, fifo->sizes, PROTOCOL_LL, sequence);
        write_words(words, data, words_for(length), slot_flag(sequence));
        if (slot_needs_scrub(sequence))
            for (size_t i = words_for(length); i < words_for(fifo->sizes->slot_bytes[PROTOCOL_LL]);
                 i++)
                store_relaxed(&words[i], flagged(0, slot_flag(sequence)));
    } else if (fifo->protocol == PROTOCOL_LL128) {
        write_lines(ll128_slot(fifo->remote_fifo, fifo->sizes, sequence), data, length,
                    ll128_flag(sequence));
    }
    /* Pairs with has_header. */
    store_release(fifo_ctrl_header(fifo->remote_fifo.ctrl, fifo->protocol, sequence),
                  slot_header(sequence, length, history));
}

static bool has_header(const struct fifo *fifo, uint32_t length, uint64_t history,
                       struct stall *lack)
{
    const uint64_t sequence = fifo->cursor->received[fifo->protocol];
    const uint64_t expected = slot_header(sequence, length, history);
    const uint64_t seen =
        load_acquire(fifo_ctrl_header(fifo->local_fifo.ctrl, fifo->protocol, sequence));
    if (!header_announces(seen, sequence))
        return lacking(fifo, lack, AWAIT_DATA, header_flag(expected), header_flag(seen));
    return seen == expected || mismatched(fifo, lack, AWAIT_DATA, expected, seen);
}

const char *fifo_filled_slot(const struct fifo *fifo, uint32_t length, uint64_t history,
                             char *unpacked, struct stall *lack)
{
    const enum protocol protocol = fifo->protocol;
    const uint64_t sequence = fifo->cursor->received[protocol];
    const char *slot = protocol == PROTOCOL_LL128
                           ? ll128_slot(fifo->local_fifo, fifo->sizes, sequence)
                           : fifo_slot(fifo->local_fifo, fifo->sizes, protocol, sequence);
    /* The header and a short slot's only cache line then miss the cache together. */
    if (protocol == PROTOCOL_LL && length <= SHORT_BYTES)
        __builtin_prefetch(slot);
    if (!has_header(fifo, length, history, lack))
        return NULL;
    if (protocol == PROTOCOL_SIMPLE)
        return slot;
    if (protocol == PROTOCOL_LL128)
        return read_lines(fifo, slot, unpacked, length, lack) ? unpacked : NULL;
    uint32_t seen = 0;
    if (read_words((const uint64_t *)slot, unpacked, words_for(length), slot_flag(sequence), &seen))
        return unpacked;
    lacking(fifo, lack, AWAIT_DATA, slot_flag(sequence), seen);
    return NULL;
}

void fifo_hand_back(const struct fifo *fifo)
{
    /* Pairs with fifo_free_slot. */
    store_release(fifo->remote_fifo.ctrl->credits[fifo->protocol],
                  ++fifo->cursor->received[fifo->protocol]);
}

enum { GREETING_WORDS = 2 * ENTRY_FIELDS };

/* The first word goes last. It publishes the others, and what the caller wrote to its buffers. */
void fifo_greet(const struct fifo *fifo, const uint64_t said[ENTRY_FIELDS])
{
    const uint64_t sequence = fifo->cursor->entries_sent++;
    const uint32_t flag = slot_flag(sequence);
    uint64_t *words = (uint64_t *)fifo->remote_fifo.ctrl->greetings[sequence % 2];
    write_words(words + 1, (const char *)said + WORD_DATA, GREETING_WORDS - 1, flag);
    store_release(words, flagged((uint32_t)said[0], flag)); /* pairs with fifo_has_greeting */
}

bool fifo_has_greeting(const struct fifo *fifo, uint64_t history, uint64_t said[ENTRY_FIELDS],
                       struct stall *lack)
{
    const uint64_t sequence = fifo->cursor->entries_received;
    const uint32_t flag = slot_flag(sequence);
    const uint64_t *words = (const uint64_t *)fifo->local_fifo.ctrl->greetings[sequence % 2];
    uint32_t seen = flag_of(load_acquire(words));
    if (seen != flag || !read_words(words, (char *)said, GREETING_WORDS, flag, &seen))
        return lacking(fifo, lack, AWAIT_ENTRY_BARRIER, flag, seen);
    if (said[ENTRY_CALL_HASH] != history)
        return mismatched(fifo, lack, AWAIT_ENTRY_BARRIER, history, said[ENTRY_CALL_HASH]);
    fifo->cursor->entries_received++;
    return true;
}

void fifo_bid_farewell(const struct fifo *fifo)
{
    /* Pairs with fifo_has_farewell. */
    store_release(fifo->remote_fifo.ctrl->farewell, fifo->cursor->entries_received);
}

bool fifo_has_farewell(const struct fifo *fifo, struct stall *lack)
{
    const uint64_t seen = load_acquire(fifo->local_fifo.ctrl->farewell);
    return seen >= fifo->cursor->entries_sent ||
           lacking(fifo, lack, AWAIT_EXIT_BARRIER, fifo->cursor->entries_sent, seen);
}
