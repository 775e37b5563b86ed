/* The CPU executor's side of a FIFO link. */
#include "kernels/cpu/fifo.h"

#include <string.h>

#include "kernels/cpu/memory_order.h"

enum { WORD_DATA = 4, SHORT_BYTES = 32 };

static bool not_ready(const struct fifo *fifo, struct stall *stall, enum awaited what,
                      uint64_t expected, uint64_t seen)
{
    stall->peer = fifo->peer;
    stall->awaited = what;
    stall->expected = expected;
    stall->seen = seen;
    return false;
}

static bool report_mismatch(const struct fifo *fifo, struct stall *stall, enum awaited what,
                            uint64_t expected, uint64_t seen)
{
    stall->mismatch = true;
    return not_ready(fifo, stall, what, expected, seen);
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

/* Starts at the end: polling words that the peer is still writing would steal their cache line. */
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
                       struct stall *stall)
{
    const uint64_t sequence = fifo->cursor->received[PROTOCOL_LL128];
    for (uint32_t done = 0; done < length; done += LL128_LINE_DATA, line += LL128_LINE) {
        const uint64_t seen = load_acquire((const uint64_t *)(line + LL128_LINE_DATA));
        if (seen != ll128_flag(sequence))
            return not_ready(fifo, stall, AWAIT_DATA, ll128_flag(sequence), seen);
        memcpy(data + done, line, size_min(length - done, LL128_LINE_DATA));
    }
    return true;
}

char *fifo_poll_send_slot(const struct fifo *fifo, char *unpacked, struct stall *stall)
{
    const uint64_t sequence = fifo->cursor->sent[fifo->protocol];
    uint64_t *credit = &fifo->cursor->credit[fifo->protocol];
    if (!slot_is_free(sequence, *credit))
        *credit = load_acquire(
            fifo->local_fifo.ctrl->credits[fifo->protocol]); /* see fifo_return_credit */
    if (!slot_is_free(sequence, *credit)) {
        not_ready(fifo, stall, AWAIT_CREDIT, sequence + 1 - FIFO_DEPTH, *credit);
        return NULL;
    }
    return fifo->protocol != PROTOCOL_SIMPLE
               ? unpacked
               : fifo_slot(fifo->remote_fifo, fifo->sizes, PROTOCOL_SIMPLE, sequence);
}

void fifo_publish(const struct fifo *fifo, const char *data, uint32_t length, uint64_t call_hash)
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
                  slot_header(sequence, length, call_hash));
}

static bool has_header(const struct fifo *fifo, uint32_t length, uint64_t call_hash,
                       struct stall *stall)
{
    const uint64_t sequence = fifo->cursor->received[fifo->protocol];
    const uint64_t expected = slot_header(sequence, length, call_hash);
    const uint64_t seen =
        load_acquire(fifo_ctrl_header(fifo->local_fifo.ctrl, fifo->protocol, sequence));
    if (!header_announces(seen, sequence))
        return not_ready(fifo, stall, AWAIT_DATA, header_flag(expected), header_flag(seen));
    return seen == expected || report_mismatch(fifo, stall, AWAIT_DATA, expected, seen);
}

const char *fifo_poll_receive_slot(const struct fifo *fifo, uint32_t length, uint64_t call_hash,
                                   char *unpacked, struct stall *stall)
{
    const enum protocol protocol = fifo->protocol;
    const uint64_t sequence = fifo->cursor->received[protocol];
    const char *slot = protocol == PROTOCOL_LL128
                           ? ll128_slot(fifo->local_fifo, fifo->sizes, sequence)
                           : fifo_slot(fifo->local_fifo, fifo->sizes, protocol, sequence);
    /* The header and a short slot's only cache line then miss the cache together. */
    if (protocol == PROTOCOL_LL && length <= SHORT_BYTES)
        __builtin_prefetch(slot);
    if (!has_header(fifo, length, call_hash, stall))
        return NULL;
    if (protocol == PROTOCOL_SIMPLE)
        return slot;
    if (protocol == PROTOCOL_LL128)
        return read_lines(fifo, slot, unpacked, length, stall) ? unpacked : NULL;
    uint32_t seen = 0;
    if (read_words((const uint64_t *)slot, unpacked, words_for(length), slot_flag(sequence), &seen))
        return unpacked;
    not_ready(fifo, stall, AWAIT_DATA, slot_flag(sequence), seen);
    return NULL;
}

void fifo_return_credit(const struct fifo *fifo)
{
    /* Pairs with fifo_poll_send_slot. */
    store_release(fifo->remote_fifo.ctrl->credits[fifo->protocol],
                  ++fifo->cursor->received[fifo->protocol]);
}

enum { ENTRY_WORDS = 2 * ENTRY_FIELDS };

/* The first word goes last. It publishes the others, and what the caller wrote to its buffers. */
void fifo_send_entry(const struct fifo *fifo, const uint64_t fields[ENTRY_FIELDS])
{
    const uint64_t sequence = fifo->cursor->entries_sent++;
    const uint32_t flag = slot_flag(sequence);
    uint64_t *words = (uint64_t *)fifo->remote_fifo.ctrl->entry_messages[sequence % 2];
    write_words(words + 1, (const char *)fields + WORD_DATA, ENTRY_WORDS - 1, flag);
    store_release(words, flagged((uint32_t)fields[0], flag)); /* pairs with fifo_poll_entry */
}

bool fifo_poll_entry(const struct fifo *fifo, uint64_t call_hash, uint64_t fields[ENTRY_FIELDS],
                     struct stall *stall)
{
    const uint64_t sequence = fifo->cursor->entries_received;
    const uint32_t flag = slot_flag(sequence);
    const uint64_t *words = (const uint64_t *)fifo->local_fifo.ctrl->entry_messages[sequence % 2];
    uint32_t seen = flag_of(load_acquire(words));
    if (seen != flag || !read_words(words, (char *)fields, ENTRY_WORDS, flag, &seen))
        return not_ready(fifo, stall, AWAIT_ENTRY_BARRIER, flag, seen);
    if (fields[ENTRY_CALL_HASH] != call_hash)
        return report_mismatch(fifo, stall, AWAIT_ENTRY_BARRIER, call_hash,
                               fields[ENTRY_CALL_HASH]);
    fifo->cursor->entries_received++;
    return true;
}

void fifo_send_exit(const struct fifo *fifo)
{
    /* Pairs with fifo_poll_exit. */
    store_release(fifo->remote_fifo.ctrl->exits, fifo->cursor->entries_received);
}

bool fifo_poll_exit(const struct fifo *fifo, struct stall *stall)
{
    const uint64_t seen = load_acquire(fifo->local_fifo.ctrl->exits);
    return seen >= fifo->cursor->entries_sent ||
           not_ready(fifo, stall, AWAIT_EXIT_BARRIER, fifo->cursor->entries_sent, seen);
}
