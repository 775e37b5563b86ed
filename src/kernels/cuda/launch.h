/* The kernels' parameters, and how the host finds a kernel. */
#ifndef MUSTER_KERNELS_CUDA_LAUNCH_H
#define MUSTER_KERNELS_CUDA_LAUNCH_H

#include "kernels/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Two blocks fit on an SM, so that one computes while the other waits. */
#ifndef BLOCKS_PER_SM
#define BLOCKS_PER_SM 1
#endif
enum { BLOCK_THREADS = 512 };

/* Parameters are kept small: 4 KiB of them add most of a microsecond to a launch. */
enum { WORKS_PER_LAUNCH = 2, FEW_TRANSFERS = 16 };

struct launch_head {
    struct endpoint self;
    uint32_t count;
    bool admits_early; /* the next kernel may take its place on the GPU as soon as this one runs */
};

struct work_launch {
    struct launch_head head;
    struct work works[WORKS_PER_LAUNCH];
};

/* A kernel for FEW_TRANSFERS takes only that much of this structure. */
struct transfer_launch {
    struct launch_head head;
    uint64_t number;
    struct transfer transfers[TRANSFERS_PER_LAUNCH];
};

/* One function for each protocol, because each has its own file to compile. */
const void *kernel_for_ll(muster_type type, muster_op op);
const void *kernel_for_simple(muster_type type, muster_op op);
const void *kernel_for_transfers(size_t count);

/* Takes the address of one byte; launch it with one thread. */
const void *kernel_for_damage(void);

#ifdef __cplusplus
}
#endif

#endif
