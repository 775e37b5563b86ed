/* What the engine hands to an executor. */
#ifndef MUSTER_COMMON_EXEC_WORK_H
#define MUSTER_COMMON_EXEC_WORK_H

#include "common/exec/executor_status.h"
#include "common/exec/fifo_link.h"
#include "common/hash.h"
#include "common/types.h"

/* A plan with the sizes of its chunks and slices. Channel c takes slices c, c + channels, ... */
struct sliced_plan {
    struct plan plan;
    uint64_t chunk_bytes;
    uint32_t slice_bytes;
    uint16_t idle_channels; /* so many of the work's last channels are only for its other plan */
};

/*
 * A work's buffers at their multicast addresses, each like `input` or `output`; NULL where there is
 * none. Ranks whose keys are equal have their buffers at the same offsets in the same multicast
 * objects. If any key differs, or is 0, the staged plan runs.
 */
struct multicast_view {
    const char *input;
    char *output;
    uint64_t key;
};

enum { MULTICAST_VECTOR = 16 }; /* see STEP_NVLS */

/* Whether an NVSwitch can do this reduction. It cannot scale, so an average could overflow. */
PORTABLE bool multicast_reduces(muster_type type, muster_op op)
{
    if (type == MUSTER_FLOAT || type == MUSTER_DOUBLE)
        return op == MUSTER_SUM;
    return type_size(type) > 1 && (op == MUSTER_SUM || op == MUSTER_MIN || op == MUSTER_MAX);
}

/* One collective. With no channels it has no plan, and the engine runs it as p2p ops. */
struct work {
    struct sliced_plan sliced;
    struct sliced_plan
        staged; /* the fallback if the buffers of some rank of the island do not suit */

    /* The address that chunk 0 has, or would have: a rank may hold only the chunks that it uses. */
    const char *input;
    char *output;

    /* By rank, the offset from a buffer to that rank's buffer; NULL outside a window. */
    const uint64_t *input_peer_offsets;
    const uint64_t *output_peer_offsets;
    struct multicast_view multicast;

    uint64_t bytes; /* of all chunks; the last chunks may be short or empty */
    union {
        uint64_t scalar;         /* the bits of mulsum's scalar */
        uint64_t scalar_address; /* if scalar_is_address */
    };
    uint64_t signature; /* from work_sign */
    uint64_t number;    /* counts this rank's operations, for reports */
    uint16_t channels;
    uint16_t root;
    uint8_t operation;
    uint8_t type;
    uint8_t op;
    uint8_t protocol;
    uint8_t empty_calls;    /* empty collectives since the previous work, modulo 256 */
    uint8_t method;         /* an index into the flight record's names */
    bool scalar_is_address; /* a GPU then reads the scalar while the work runs */
    bool bulk_loads;        /* a GPU that has bulk asynchronous copies should load with them */
};

enum p2p_op_kind { P2P_OP_SEND, P2P_OP_RECEIVE, P2P_OP_LOCAL };

/*
 * One send, one receive, or a rank's message to itself. If `zero_copy_slices` is set, the receiver
 * first tells the sender where its buffer is. If that buffer is in a window, the sender writes it
 * directly.
 */
struct p2p_op {
    char *buffer;
    char *target; /* local: the destination; receive: the buffer as the sender sees it, or NULL */
    uint64_t bytes;
    uint32_t slice_bytes;
    uint32_t after; /* 1 + the index of the previous p2p op in this FIFO, or 0 */
    uint16_t peer;
    uint8_t channels;
    uint8_t first_block; /* on a GPU, the block that runs its channel 0 */
    uint8_t operation;   /* OPERATION_P2P, or the collective whose shard it moves */
    uint8_t kind : 2;
    uint8_t protocol : 2;
    uint8_t in_place : 1; /* a receive into the buffer of the send before it, to the same peer */
    uint8_t zero_copy_slices; /* 0, or how many slices a GPU then writes as one */
    uint8_t empty_calls;      /* empty messages since the previous p2p op, modulo 256 */
};

PORTABLE enum traffic_class p2p_op_traffic_class(const struct p2p_op *p2p_op)
{
    return p2p_op->operation == OPERATION_P2P ? TRAFFIC_P2P : TRAFFIC_SHARDS;
}

/* A GPU's blocks take a zero-copy plan's slices from a counter. Each work of a launch has one. */
enum { SLICE_COUNTERS = 2 };

/* The slots of channel 0, which those of the other channels follow. All is zero without NVLS. */
struct scratch {
    char *own;
    char *multicast;
    char *const *of_rank; /* for a CPU, which has no switch: the scratch of each peer */
    uint32_t slots;
    uint32_t slot_bytes;
};

PORTABLE size_t scratch_offset(const struct scratch *scratch, uint32_t channel, uint32_t slot)
{
    return (size_t)(channel * scratch->slots + slot) * scratch->slot_bytes;
}

/* A rank's end of all its links. The pointers are valid on its device. */
struct endpoint {
    const struct fifo_link *links; /* see endpoint_link */
    struct fifo_cursor *cursors;   /* see endpoint_cursor; NULL in a job of several islands */
    uint64_t *call_hashes;         /* of all collectives: one value, repeated MAX_CHANNELS times */
    uint32_t *halted;         /* set after any failure, when the cursors can no longer be trusted */
    uint32_t *slice_counters; /* zero between launches */
    struct executor_status *exec_status;
    struct timestamp *timestamps; /* NULL without a flight record */
    struct scratch scratch;
    uint64_t timeout_ns;
    struct fifo_sizes sizes; /* of the collective traffic class; no link has more channels */
    uint32_t ranks;
};

PORTABLE const struct fifo_link *endpoint_link(const struct endpoint *endpoint, uint32_t peer,
                                               enum traffic_class traffic_class)
{
    return &endpoint->links[traffic_class * endpoint->ranks + peer];
}

/*
 * In one island, the address needs no load from memory. Across islands, most links have one channel
 * or are never used, and a cursor for every rank and channel would take up to 300 MiB.
 */
PORTABLE struct fifo_cursor *endpoint_cursor(const struct endpoint *endpoint, uint32_t peer,
                                             enum traffic_class traffic_class, uint32_t channel)
{
    if (!endpoint->cursors)
        return endpoint_link(endpoint, peer, traffic_class)->cursors + channel;
    return &endpoint
                ->cursors[(traffic_class * endpoint->sizes.channels + channel) * endpoint->ranks +
                          peer];
}

/* The arguments that all ranks must agree on. Flight records hold a hash of them. */
PORTABLE uint64_t work_arguments(const struct work *work)
{
    const uint64_t kind = (uint64_t)work->empty_calls << 28 | (uint64_t)work->root << 12 |
                          work->operation << 8 | work->op << 4 | work->type;
    return work->bytes ^ kind * UINT64_C(0xd6e8feb86659fd93);
}

/* The host computes the signature, to keep that work out of a kernel's first microsecond. */
PORTABLE void work_sign(struct work *work)
{
    work->signature = hash_word(0, hash_word(HASH_START, work_arguments(work)));
}

/*
 * What a p2p op adds to the call hash of its direction of a link. A shard of a collective also adds
 * the endpoint's call hash. A plain message does not, since collectives may overtake it.
 */
PORTABLE uint64_t p2p_op_signature(const struct p2p_op *p2p_op)
{
    return hash_word(HASH_START, p2p_op->bytes ^ (uint64_t)p2p_op->empty_calls << 56);
}

/*
 * A zero-copy alltoall in place would overwrite data that is still to be read. So each copy becomes
 * a swap of its source and destination. The lower of the two ranks swaps the first part, and the
 * other rank swaps the rest.
 */
PORTABLE bool work_swaps(const struct work *work, const struct plan *plan)
{
    return plan->zero_copy && work->operation == OPERATION_ALLTOALL && work->input == work->output;
}

PORTABLE uint32_t swap_first_part(uint32_t length)
{
    return length / 2 / 128 * 128;
}

/* A switch cannot scale, so a multicast plan sends its key in the place of a scalar. */
PORTABLE uint64_t work_entry_scalar(const struct work *work)
{
    return work->sliced.plan.multicast ? work->multicast.key : work->scalar;
}

/*
 * Whether a zero-copy plan can run with the buffers of a peer's entry message. Every rank of the
 * island receives every message, so all decide alike.
 */
PORTABLE bool work_allows_zero_copy(const struct work *work, const uint64_t *fields)
{
    if (work->sliced.plan.multicast)
        return work->multicast.key && fields[ENTRY_SCALAR] == work->multicast.key;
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
