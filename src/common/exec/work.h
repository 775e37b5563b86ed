/* What the engine hands to an executor. */
#ifndef MUSTER_COMMON_EXEC_WORK_H
#define MUSTER_COMMON_EXEC_WORK_H

#include "common/exec/executor_status.h"
#include "common/exec/fifo_link.h"
#include "common/hash.h"
#include "common/types.h"

/* A plan laid over a buffer. Channel c takes slices c, c + channels, ... of every chunk. */
struct sliced_plan {
    struct plan plan;
    uint64_t chunk_bytes;
    uint32_t slice_bytes;
};

/*
 * A work's buffers at their multicast addresses, each like `input` or `output`; NULL where there is
 * none. Ranks whose keys are equal have them at the same places of the same multicast objects. If
 * any key differs, or is 0, the operands stand for the peers' own buffers.
 */
struct multicast_view {
    const char *input;
    char *output;
    uint64_t key;
};

/* Whether a switch can do this reduction. It cannot scale, so its sum could overflow an average. */
PORTABLE bool multicast_reduces(muster_type type, muster_op op)
{
    if (type == MUSTER_FLOAT || type == MUSTER_DOUBLE)
        return op == MUSTER_SUM;
    return type_size(type) > 1 && (op == MUSTER_SUM || op == MUSTER_MIN || op == MUSTER_MAX);
}

/* One collective. With no channels it has no plan, and the engine runs it as messages. */
struct work {
    struct sliced_plan sliced;
    struct sliced_plan
        staged; /* replaces a direct route when some rank's buffers are not in windows */

    /* Where chunk 0 lies, or would lie: a rank may hold only the chunks that the plans name. */
    const char *input;
    char *output;

    /* By rank, what to add to a buffer's address to get that rank's; NULL outside a window. */
    const uint64_t *input_peer_offsets;
    const uint64_t *output_peer_offsets;
    struct multicast_view multicast;

    uint64_t bytes; /* of all chunks; the last ones may be short or empty */
    union {
        uint64_t scalar;         /* the bits of mulsum's scalar */
        uint64_t scalar_address; /* if scalar_is_address */
        uint64_t multicast_key;  /* in the launch of a multicast plan; see work_for_launch */
    };
    uint64_t signature; /* from work_sign */
    uint64_t number;    /* counts this rank's operations, for reports */
    uint16_t channels;
    uint16_t root;
    uint8_t operation;
    uint8_t type;
    uint8_t op;
    uint8_t protocol;
    uint8_t empty_calls;    /* collectives of no elements since the work before, modulo 256 */
    uint8_t method;         /* an index into the flight record's names */
    bool scalar_is_address; /* a GPU then reads the scalar there, as the work runs */
};

enum p2p_op_kind { P2P_OP_SEND, P2P_OP_RECEIVE, P2P_OP_LOCAL };

/*
 * One send, one receive, or a rank's message to itself. When `offered`, the receiver first tells
 * the sender where its buffer is; if that is in a window, the sender writes it directly.
 */
struct p2p_op {
    char *buffer;
    char *target; /* local: the destination; receive: the buffer as the sender sees it, or NULL */
    uint64_t bytes;
    uint32_t slice_bytes;
    uint32_t after; /* 1 + the index of the previous p2p op in this direction of this link, or 0 */
    uint16_t peer;
    uint8_t channels;
    uint8_t first_block; /* on a GPU, of those that run its channels */
    uint8_t operation;   /* OPERATION_P2P, or the collective of which it is a share */
    uint8_t kind : 2;
    uint8_t protocol : 2;
    uint8_t in_place : 1; /* a receive into the buffer of the send before it, to the same peer */
    uint8_t zero_copy_slices; /* 0, or how many slices a GPU then writes as one */
    uint8_t empty_calls;      /* messages of no bytes since the one before it, modulo 256 */
};

PORTABLE enum traffic_class p2p_op_traffic_class(const struct p2p_op *p2p_op)
{
    return p2p_op->operation == OPERATION_P2P ? TRAFFIC_P2P : TRAFFIC_SHARDS;
}

/* A GPU's blocks share out a zero-copy plan's slices by a counter, one for each work of a launch.
 */
enum { SLICE_COUNTERS = 2 };

/* A rank's end of all its links. The pointers are valid on its device. */
struct endpoint {
    const struct fifo_link *links; /* see endpoint_link */
    struct fifo_cursor *cursors;   /* see endpoint_cursor */
    uint64_t *call_hashes;         /* of all collectives: the same value, MAX_CHANNELS times */
    uint32_t *halted;         /* set after any failure, when the cursors can no longer be trusted */
    uint32_t *slice_counters; /* zero between launches */
    struct executor_status *exec_status;
    struct timestamp *timestamps; /* NULL without a flight record */
    uint64_t timeout_ns;
    struct fifo_sizes sizes; /* of the collective traffic class; no link has more channels */
    uint32_t ranks;
};

PORTABLE const struct fifo_link *endpoint_link(const struct endpoint *endpoint, uint32_t peer,
                                               enum traffic_class traffic_class)
{
    return &endpoint->links[traffic_class * endpoint->ranks + peer];
}

PORTABLE struct fifo_cursor *endpoint_cursor(const struct endpoint *endpoint, uint32_t peer,
                                             enum traffic_class traffic_class, uint32_t channel)
{
    return &endpoint
                ->cursors[(traffic_class * endpoint->sizes.channels + channel) * endpoint->ranks +
                          peer];
}

PORTABLE size_t endpoint_cursor_count(const struct endpoint *endpoint)
{
    return (size_t)TRAFFIC_CLASS_COUNT * endpoint->sizes.channels * endpoint->ranks;
}

/* What ranks must agree on. Flight records hold a hash of these. */
PORTABLE uint64_t work_arguments(const struct work *work)
{
    const uint64_t kind = (uint64_t)work->empty_calls << 28 | (uint64_t)work->root << 12 |
                          work->operation << 8 | work->op << 4 | work->type;
    return work->bytes ^ kind * UINT64_C(0xd6e8feb86659fd93);
}

/* The host does this, because a kernel's first microsecond has no time to spare. */
PORTABLE void work_sign(struct work *work)
{
    work->signature = hash_word(0, hash_word(HASH_START, work_arguments(work)));
}

/*
 * What a p2p op adds to the history of its direction of a link. The share of a collective also
 * adds the endpoint's history. A message does not, since collectives may overtake it.
 */
PORTABLE uint64_t p2p_op_signature(const struct p2p_op *p2p_op)
{
    return hash_word(HASH_START, p2p_op->bytes ^ (uint64_t)p2p_op->empty_calls << 56);
}

/*
 * A direct alltoall in place would overwrite what is yet to be read. So there each copy becomes a
 * swap of its two places: of their first part on the lower of its ranks, and of the rest on the
 * other.
 */
PORTABLE bool work_swaps(const struct work *work, const struct plan *plan)
{
    return plan->zero_copy && work->operation == OPERATION_ALLTOALL && work->input == work->output;
}

PORTABLE uint32_t swap_first_part(uint32_t length)
{
    return length / 2 / 128 * 128;
}

/* Whether a zero-copy plan can run with the buffers of a peer's entry message. */
PORTABLE bool work_allows_zero_copy(const struct work *work, const uint64_t *fields)
{
    return fields[ENTRY_OUTPUT] &&
           (work->operation != OPERATION_ALLTOALL ||
            (work->input == work->output) == (fields[ENTRY_INPUT] == fields[ENTRY_OUTPUT]));
}

/* Where the slice at `offset` of a chunk starts in the buffer. */
PORTABLE uint64_t slice_start(const struct sliced_plan *sliced, uint32_t chunk, uint64_t offset)
{
    return chunk * sliced->chunk_bytes + offset;
}

PORTABLE uint32_t slice_length(const struct sliced_plan *sliced, uint64_t bytes, uint32_t chunk,
                               uint64_t offset)
{
    const uint64_t start = slice_start(sliced, chunk, offset);
    const uint64_t whole = size_min(sliced->slice_bytes, sliced->chunk_bytes - offset);
    return start < bytes ? (uint32_t)size_min(whole, bytes - start) : 0;
}

#endif
