/*
 * The layout of a link, the same in peer memory and in shared memory.
 *
 * A rank owns one port for every peer, lane and channel. Only that peer writes it, and only the
 * owner reads it: every word has a single writer and is polled locally, so links need no atomic
 * read-modify-write, which PCIe lacks. A port holds the FIFO slots that the peer fills, and the
 * credits that the peer returns for the slots that the owner filled in the opposite port.
 */
#ifndef MUSTER_COMMON_LINK_H
#define MUSTER_COMMON_LINK_H

#include "common/plan.h"

/* Tests narrow the flags, to make them wrap within a few operations. */
#ifndef MUSTER_FLAG_BITS
#define MUSTER_FLAG_BITS 32
#endif

/* Separate lanes let a collective overtake a message that has been sent but not yet received. */
enum lane { LANE_COLLECTIVE, LANE_TRANSFER, LANE_COUNT };

enum { HEADER_LENGTH_BITS = 20, HEADER_TAG_BITS = 12, PORT_CONTROL_BYTES = 1024 };

/* What ranks tell each other before they touch each other's buffers. */
enum greeting_field { GREET_INPUT, GREET_OUTPUT, GREET_SCALAR, GREET_SIGNATURE, GREETING_FIELDS };

/* Eight bytes under LL. Each word holds four, below a flag, so 8-byte atomicity is enough. */
struct ll_line {
    uint64_t words[2];
};

/* The start of a port. Words that are written at different times have 128 bytes to themselves. */
struct port {
    uint64_t headers[PROTOCOL_COUNT][16]; /* by slot; see slot_header */
    uint64_t credits[PROTOCOL_COUNT][16]; /* word 0 counts the slots that the peer has read */
    uint64_t farewell[16];                /* word 0 counts the peer's finished direct accesses */

    /* By parity: a peer can send greeting k + 2 only after this rank has read greeting k. */
    struct ll_line greetings[2][2 * GREETING_FIELDS];
};

/* The same on all ranks. Both kinds of slot are measured in bytes of data. */
struct link_geometry {
    uint32_t channels;
    uint32_t slot_bytes[PROTOCOL_COUNT];
    uint32_t port_bytes;
};

/* The first of this rank's ports for a peer, and the first of that peer's ports for this rank. */
struct link {
    char *inbox;
    char *outbox;
};

/* A rank's own count of its use of one port. In device memory, so that graphs replay correctly. */
struct cursor {
    uint64_t sent[PROTOCOL_COUNT];
    uint64_t received[PROTOCOL_COUNT];
    uint64_t greetings_sent;
    uint64_t greetings_received;
    uint64_t credit[PROTOCOL_COUNT]; /* as last read, which spares a CPU most of its cache misses */
};

PORTABLE uint32_t port_size(uint32_t ll_slot_bytes, uint32_t simple_slot_bytes)
{
    return PORT_CONTROL_BYTES + LINK_DEPTH * (2 * ll_slot_bytes + simple_slot_bytes);
}

PORTABLE uint32_t port_index(const struct link_geometry *geometry, enum lane lane, uint32_t channel)
{
    return lane * geometry->channels + channel;
}

PORTABLE struct port *port_at(char *first, const struct link_geometry *geometry, uint32_t index)
{
    return (struct port *)(first + (size_t)index * geometry->port_bytes);
}

/* The slot for a FIFO's message number `sequence`. */
PORTABLE char *port_slot(struct port *port, const struct link_geometry *geometry,
                         enum protocol protocol, uint64_t sequence)
{
    const size_t slot = sequence % LINK_DEPTH;
    const size_t ll_bytes = 2 * (size_t)geometry->slot_bytes[PROTOCOL_LL];
    return (char *)port + PORT_CONTROL_BYTES +
           (protocol == PROTOCOL_LL
                ? slot * ll_bytes
                : LINK_DEPTH * ll_bytes + slot * geometry->slot_bytes[PROTOCOL_SIMPLE]);
}

PORTABLE bool slot_is_free(uint64_t sequence, uint64_t credit)
{
    return sequence < credit + LINK_DEPTH;
}

PORTABLE uint32_t slot_flag(uint64_t sequence)
{
    return (uint32_t)((sequence + 1) & ((UINT64_C(1) << MUSTER_FLAG_BITS) - 1));
}

/*
 * A line that short messages leave untouched would match again when the flags wrap. So twice in
 * each cycle of the flags, the sender stamps the unused part of every slot.
 */
PORTABLE bool slot_needs_scrub(uint64_t sequence)
{
    const uint64_t period = UINT64_C(1) << (MUSTER_FLAG_BITS - 1);
    return sequence % period >= period - LINK_DEPTH;
}

PORTABLE uint64_t flagged(uint32_t data, uint32_t flag)
{
    return (uint64_t)flag << 32 | data;
}

PORTABLE uint32_t flag_of(uint64_t word)
{
    return (uint32_t)(word >> 32);
}

/*
 * The word that announces a slot: its flag, its length, and a hash of the operation's signature.
 * The receiver works out the same word, so ranks that disagree about an operation find out.
 */
PORTABLE uint64_t slot_header(uint64_t sequence, uint32_t length, uint64_t signature)
{
    const uint64_t tag = signature * UINT64_C(0x9e3779b97f4a7c15) >> (64 - HEADER_TAG_BITS);
    return flagged((uint32_t)(tag << HEADER_LENGTH_BITS) | length, slot_flag(sequence));
}

#endif
