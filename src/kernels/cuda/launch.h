/* The kernels' parameters, and how the host finds a kernel. */
#ifndef MUSTER_KERNELS_CUDA_LAUNCH_H
#define MUSTER_KERNELS_CUDA_LAUNCH_H

#include "kernels/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A block fills an SM. Under Simple, two of its warps move no data; see run_simple.cuh. */
enum { WARP = 32, BLOCK_THREADS = 512, WORKER_THREADS = BLOCK_THREADS - 2 * WARP };

/* The dynamic shared memory of a launch with bulk loads. It leaves 60 KiB of L1 for other loads. */
enum { BULK_RING_BYTES = 140 * KIB };

enum { VECTOR = 16 }; /* the most that one load or store moves */

/* In a kernel of fixed shape under LL, each thread takes one pack of a slice. */
enum { PACK = FIXED_SHAPE_SLICE_BYTES / BLOCK_THREADS };

/* The longest slice for which small_zero_copy.cuh is faster than the general code. */
enum { SMALL_ZERO_COPY_SLICE_BYTES = 32 * KIB };

/* Each warp group needs one of a block's 15 spare barriers. A longer p2p op gets whole blocks. */
enum { MAX_WARP_GROUPS = 15, GROUP_BYTES_PER_WARP = 64 * KIB };

/* Parameters are kept small: 4 KiB of them add most of a microsecond to a launch. */
enum { WORKS_PER_LAUNCH = SLICE_COUNTERS, FEW_P2P_OPS = 16 };

struct launch_head {
    struct endpoint self;
    uint32_t count;
};

struct work_launch {
    struct launch_head head;
    bool small_zero_copy; /* its only work suits small_zero_copy.cuh */
    struct work works[WORKS_PER_LAUNCH];
};

/* The parts of a work that the one-shot and the two-shot kernel need. */
struct fixed_shape_launch {
    struct launch_head head;
    const char *input;
    char *output;
    union {
        uint64_t scalar;
        uint64_t scalar_address;
    };
    uint64_t number;
    uint64_t signature;
    uint32_t bytes;
    uint32_t chunk_bytes; /* in a one-shot, all chunks are full */
    uint32_t slice_bytes;
    struct fixed_shape shape;
    uint8_t operation;
    uint8_t type;
    uint8_t op;
    bool scalar_is_address;
};

/* A kernel for fewer p2p ops takes only the start of this structure, as a p2p_op_list. */
struct p2p_op_launch {
    struct launch_head head;
    uint64_t number;
    uint64_t signature; /* the batch's signature in its first launch, and 0 in the others */
    struct p2p_op p2p_ops[P2P_OPS_PER_LAUNCH];
};

struct delay_launch {
    struct launch_head head;
    uint64_t ns;
};

/* In host memory: a copy of a GPU's timestamps, and the GPU's clock just after the copy. */
struct timestamp_buffer {
    struct timestamp timestamps[TIMESTAMP_COUNT];
    uint64_t clock;
    uint64_t request; /* written last */
};

/* There is one function for each family of kernels, because each family has its own file. */
const void *kernel_for_one_shot(muster_type type, muster_op op);
const void *kernel_for_two_shot(muster_type type, muster_op op);
const void *kernel_for_ll(muster_type type, muster_op op);
const void *kernel_for_ll128(muster_type type, muster_op op);
const void *kernel_for_simple(muster_type type, muster_op op);
const void *kernel_for_p2p_blocks(size_t count);

/* Launch it with the same number of warps for each p2p op. */
const void *kernel_for_p2p_warps(void);

/* Takes the address of one byte; launch it with one thread. */
const void *kernel_for_corruption(void);
const void *kernel_for_delay(void);

/* Takes the timestamps, a timestamp_buffer and the request's number; launch it as one block. */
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
