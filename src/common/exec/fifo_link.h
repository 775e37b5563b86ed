/*
 * The layout of a FIFO link. It is the same in peer memory, in shared memory and in front of a
 * proxy.
 *
 * A rank owns one FIFO for every peer, traffic class and channel. Only that peer writes the FIFO,
 * and only the owner reads it. Every word has a single writer and is polled locally, so links need
 * no atomic read-modify-write, which PCIe lacks. A FIFO holds the slots that the peer fills, and
 * the credits that the peer returns for the slots that the owner filled in the opposite FIFO.
 *
 * A FIFO has two regions. The control region is a fifo_ctrl, followed by the LL and LL128 slots.
 * The Simple buffers lie apart from it: on a network link they may be in GPU memory for a NIC,
 * while the proxy needs the control region in host memory.
 *
 * Every slot's header and every entry message holds the sender's call hash: a hash of the arguments
 * of the current call and of all earlier calls. The receiver compares it with its own call hash
 * before it sends the headers of the data that it forwards. So once the calls of two ranks have
 * differed, neither takes data from the other again.
 */
#ifndef MUSTER_COMMON_EXEC_FIFO_LINK_H
#define MUSTER_COMMON_EXEC_FIFO_LINK_H

#include "common/exec/plan.h"

/* Tests use fewer bits, so that the flags wrap within a few operations. */
#ifndef MUSTER_FLAG_BITS
#define MUSTER_FLAG_BITS 32
#endif

/*
 * Separate traffic classes let a collective overtake a message that has been sent but not yet
 * received. TRAFFIC_SHARDS exists only across a network, for the collectives that run there as p2p
 * ops.
 */
enum traffic_class { TRAFFIC_COLLECTIVE, TRAFFIC_P2P, TRAFFIC_SHARDS, TRAFFIC_CLASS_COUNT };

/* Ranks compare this as they connect. Increase it with every change to what a link carries. */
enum { FIFO_LINK_VERSION = 4 << 8 | MUSTER_FLAG_BITS };

enum { HEADER_LENGTH_BITS = 20, HEADER_FLAG_BITS = 4, FIFO_CTRL_BYTES = 1024 };

/* An entry message: what ranks tell each other before they touch each other's buffers. */
enum entry_field { ENTRY_INPUT, ENTRY_OUTPUT, ENTRY_SCALAR, ENTRY_CALL_HASH, ENTRY_FIELDS };

/* Eight bytes of data under LL. Each word holds four and a flag, so 8-byte atomicity is enough. */
struct ll_line {
    uint64_t words[2];
};

/*
 * Under LL128, a line of 128 bytes ends in one flag, which counts the link's slots in 64 bits and
 * so never wraps. A GPU relies on the line arriving in one piece, which only NVLink and its own
 * memory ensure. Slots are made of tiles. A tile is the lines that a warp moves at once.
 */
enum {
    LL128_LINE = 128,
    LL128_LINE_DATA = LL128_LINE - 8,
    LL128_TILE = 8 * LL128_LINE,
    LL128_TILE_DATA = 8 * LL128_LINE_DATA
};

/* The start of a control region. Words that are written at different times are 128 bytes apart. */
struct fifo_ctrl {
    uint64_t headers[32];                 /* see fifo_ctrl_header */
    uint64_t credits[PROTOCOL_COUNT][16]; /* word 0 counts the slots that the peer has read */
    uint64_t exits[16];                   /* word 0 counts the peer's exit messages */

    /* Two are enough: a peer can send entry message k + 2 only after this rank has read k. */
    struct ll_line entry_messages[2][2 * ENTRY_FIELDS];
};

/* The sizes are the same at both ends of a link. A slot's size counts only its data. */
struct fifo_sizes {
    uint32_t channels; /* 0 for a link that does not exist */
    uint32_t slot_bytes[PROTOCOL_COUNT];
    uint32_t ctrl_bytes; /* the control region of one channel */
};

/* The two regions of a FIFO. In a fifo_link it is channel 0's, and the other channels follow. */
struct fifo_view {
    struct fifo_ctrl *ctrl;
    char *simple_buffers;
};

/* One traffic class with one peer: the FIFOs that this rank reads, and the FIFOs that it writes. */
struct fifo_link {
    struct fifo_view local_fifo;
    struct fifo_view remote_fifo;
    struct fifo_sizes sizes;
    struct fifo_cursor *cursors; /* by channel; only in a job of several islands */
};

/* A rank's counters for one channel of a link. In device memory, so graphs replay correctly. */
struct fifo_cursor {
    uint64_t sent[PROTOCOL_COUNT];
    uint64_t received[PROTOCOL_COUNT];
    uint64_t entries_sent;
    uint64_t entries_received;
    uint64_t call_hashes[2];         /* of the p2p ops that were sent, and that were received */
    uint64_t credit[PROTOCOL_COUNT]; /* as last read, which spares a CPU most of its cache misses */
};

PORTABLE struct fifo_sizes fifo_sizes_of(uint32_t channels, uint32_t ll_slot_bytes,
                                         uint32_t simple_slot_bytes)
{
    const struct fifo_sizes sizes = {channels,
                                     {ll_slot_bytes, simple_slot_bytes, 0},
                                     FIFO_CTRL_BYTES + FIFO_DEPTH * 2 * ll_slot_bytes};
    return sizes;
}

/* The LL128 slots come last in the control region, and start on a line boundary. */
PORTABLE uint32_t ll128_slots_start(const struct fifo_sizes *sizes)
{
    return size_round_up(FIFO_CTRL_BYTES + FIFO_DEPTH * 2 * sizes->slot_bytes[PROTOCOL_LL],
                         LL128_LINE);
}

PORTABLE uint32_t ll128_slot_size(uint32_t slot_bytes)
{
    return (slot_bytes + LL128_TILE_DATA - 1) / LL128_TILE_DATA * LL128_TILE;
}

PORTABLE struct fifo_sizes fifo_sizes_with_ll128(struct fifo_sizes sizes, uint32_t slot_bytes)
{
    sizes.slot_bytes[PROTOCOL_LL128] = slot_bytes;
    sizes.ctrl_bytes = ll128_slots_start(&sizes) + FIFO_DEPTH * ll128_slot_size(slot_bytes);
    return sizes;
}

/* The bytes of the control regions of `channels` channels, and of their Simple buffers. */
PORTABLE size_t fifo_ctrl_size(const struct fifo_sizes *sizes, uint32_t channels)
{
    return (size_t)channels * sizes->ctrl_bytes;
}

PORTABLE size_t fifo_simple_size(const struct fifo_sizes *sizes, uint32_t channels)
{
    return (size_t)channels * FIFO_DEPTH * sizes->slot_bytes[PROTOCOL_SIMPLE];
}

PORTABLE struct fifo_view fifo_view_at(struct fifo_view first, const struct fifo_sizes *sizes,
                                       uint32_t channel)
{
    const struct fifo_view view = {
        (struct fifo_ctrl *)((char *)first.ctrl + fifo_ctrl_size(sizes, channel)),
        first.simple_buffers + fifo_simple_size(sizes, channel)};
    return view;
}

/* The slot for a FIFO's message number `sequence`, under a basic protocol. */
PORTABLE char *fifo_slot_of_size(struct fifo_view view, uint32_t slot_bytes, enum protocol protocol,
                                 uint64_t sequence)
{
    const size_t offset = sequence % FIFO_DEPTH * slot_bytes;
    return protocol == PROTOCOL_LL ? (char *)view.ctrl + FIFO_CTRL_BYTES + 2 * offset
                                   : view.simple_buffers + offset;
}

PORTABLE char *fifo_slot(struct fifo_view view, const struct fifo_sizes *sizes,
                         enum protocol protocol, uint64_t sequence)
{
    return fifo_slot_of_size(view, sizes->slot_bytes[protocol], protocol, sequence);
}

/* This is separate so that fifo_slot stays short for code that picks a protocol at run time. */
PORTABLE char *ll128_slot(struct fifo_view view, const struct fifo_sizes *sizes, uint64_t sequence)
{
    return (char *)view.ctrl + ll128_slots_start(sizes) +
           sequence % FIFO_DEPTH * ll128_slot_size(sizes->slot_bytes[PROTOCOL_LL128]);
}

PORTABLE uint64_t ll128_flag(uint64_t sequence)
{
    return sequence + 1;
}

PORTABLE bool slot_is_free(uint64_t sequence, uint64_t credit)
{
    return sequence < credit + FIFO_DEPTH;
}

PORTABLE uint32_t slot_flag(uint64_t sequence)
{
    return (uint32_t)((sequence + 1) & ((UINT64_C(1) << MUSTER_FLAG_BITS) - 1));
}

/*
 * A line that short messages leave untouched would match again when the flags wrap. So twice in
 * each cycle of the flags, the sender writes the flag into the unused part of every slot.
 */
PORTABLE bool slot_needs_scrub(uint64_t sequence)
{
    const uint64_t period = UINT64_C(1) << (MUSTER_FLAG_BITS - 1);
    return sequence % period >= period - FIFO_DEPTH;
}

PORTABLE uint64_t flagged(uint32_t data, uint32_t flag)
{
    return (uint64_t)flag << 32 | data;
}

PORTABLE uint32_t flag_of(uint64_t word)
{
    return (uint32_t)(word >> 32);
}

/* This is enough if `signature` is well mixed, and it costs a GPU three instructions. */
PORTABLE uint64_t call_hash_next(uint64_t call_hash, uint64_t signature)
{
    return call_hash * UINT64_C(0xd6e8feb86659fd93) + signature;
}

/*
 * The word that announces a slot: from its lowest bit, the length, a flag, and the top bits of the
 * call hash. The receiver computes the same word. A short flag is enough, since every use of a slot
 * rewrites its header.
 */
PORTABLE uint64_t slot_header(uint64_t sequence, uint32_t length, uint64_t call_hash)
{
    enum { CALL_HASH_SHIFT = HEADER_LENGTH_BITS + HEADER_FLAG_BITS };
    const uint32_t flag = (uint32_t)(sequence + 1) % (1U << HEADER_FLAG_BITS);
    return call_hash >> CALL_HASH_SHIFT << CALL_HASH_SHIFT | flag << HEADER_LENGTH_BITS | length;
}

PORTABLE uint32_t header_flag(uint64_t header)
{
    return ((uint32_t)header >> HEADER_LENGTH_BITS) % (1U << HEADER_FLAG_BITS);
}

PORTABLE bool header_announces(uint64_t header, uint64_t sequence)
{
    return header_flag(header) == header_flag(slot_header(sequence, 0, 0));
}

PORTABLE uint64_t *fifo_ctrl_header(struct fifo_ctrl *ctrl, enum protocol protocol,
                                    uint64_t sequence)
{
    return &ctrl->headers[(size_t)protocol * 8 + sequence % FIFO_DEPTH];
}

PORTABLE uint32_t header_length(uint64_t header)
{
    return (uint32_t)header & ((1U << HEADER_LENGTH_BITS) - 1);
}

#endif
