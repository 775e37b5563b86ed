/* The kernels' parameters, and how the host finds a kernel. */
#ifndef MUSTER_KERNELS_CUDA_LAUNCH_H
#define MUSTER_KERNELS_CUDA_LAUNCH_H

#include "kernels/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A block fills an SM. Under Simple, two of its warps move no data; see run_simple.cuh. */
enum { WARP = 32, BLOCK_THREADS = 512, WORKER_THREADS = BLOCK_THREADS - 2 * WARP };

/* What the exchange kernel can take: a pack of eight bytes for each thread. */
enum { PACK = 8, ONE_SHOT_SLICE_BYTES = BLOCK_THREADS * PACK };

/* Each team needs one of a block's 15 spare barriers. More bytes are worth all of its warps. */
enum { MAX_WARP_GROUPS = 15, GROUP_BYTES_PER_WARP = 64 * KIB };

/* Parameters are kept small: 4 KiB of them add most of a microsecond to a launch. */
enum { WORKS_PER_LAUNCH = SLICE_COUNTERS, FEW_P2P_OPS = 16 };

struct launch_head {
    struct endpoint self;
    uint32_t count;
};

struct work_launch {
    struct launch_head head;
    struct work works[WORKS_PER_LAUNCH];
};

/*
 * A multicast plan is launched in its unicast plan. That keeps the mark `multicast` only if this
 * rank could use the switch, and then the key takes the place of the scalar, which only mulsum has.
 */
static inline void work_for_launch(struct work *work, bool can_multicast)
{
    struct plan *plan = &work->sliced.plan;
    if (!plan->multicast)
        return;
    *plan = plan_unicast(plan);
    plan->multicast = can_multicast && plan->zero_copy && work->multicast.key != 0 &&
                      (work->operation == OPERATION_ALL_GATHER ||
                       multicast_reduces((muster_type)work->type, (muster_op)work->op));
    if (plan->multicast)
        work->multicast_key = work->multicast.key;
}

/* A work, less all that follows from its being an exchange with one slice for each channel. */
struct one_shot_launch {
    struct launch_head head;
    const char *input;
    char *output;
    union {
        uint64_t scalar;
        uint64_t scalar_address;
    };
    uint64_t number;
    uint64_t signature;
    uint32_t chunk_bytes; /* of data, and the same for all chunks */
    uint32_t slice_bytes;
    struct one_shot_shape shape;
    uint8_t operation;
    uint8_t type;
    uint8_t op;
    bool scalar_is_address;
};

/* A kernel for fewer p2p ops takes only that much of this structure, as a p2p_op_list. */
struct p2p_op_launch {
    struct launch_head head;
    uint64_t number;
    uint64_t signature; /* the batch's in its first launch, and 0 in the others */
    struct p2p_op p2p_ops[P2P_OPS_PER_LAUNCH];
};

struct delay_launch {
    struct launch_head head;
    uint64_t ns;
};

/* In host memory: a copy of a GPU's stamps, and what its clock said just after. */
struct timestamp_buffer {
    struct timestamp timestamps[TIMESTAMP_COUNT];
    uint64_t clock;
    uint64_t request; /* written last */
};

/* One function for each family, because each has its own file to compile. */
const void *kernel_for_one_shot(muster_type type, muster_op op);
const void *kernel_for_ll(muster_type type, muster_op op);
const void *kernel_for_ll128(muster_type type, muster_op op);
const void *kernel_for_simple(muster_type type, muster_op op);
const void *kernel_for_p2p_blocks(size_t count);

/* Launch it with the same number of warps for each p2p op. */
const void *kernel_for_p2p_warps(void);

/* Takes the address of one byte; launch it with one thread. */
const void *kernel_for_corruption(void);
const void *kernel_for_delay(void);

/* Takes the stamps, a timestamp_buffer and the errand's number; launch it as one block. */
const void *kernel_for_timestamp_copy(void);

#ifdef __cplusplus
}

template <int CAPACITY>
struct p2p_op_list {
    launch_head head;
    uint64_t number;
    uint64_t signature;
    p2p_op p2p_ops[CAPACITY];
};
static_assert(offsetof(p2p_op_list<1>, p2p_ops) == offsetof(p2p_op_launch, p2p_ops), "");
#endif

#endif
