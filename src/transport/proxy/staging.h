/*
 * The memory between an executor and the network. The fifo_ctrls are always in pinned host memory.
 * The Simple buffers are in GPU memory if the NICs can reach it (GPUDirect RDMA), and otherwise in
 * host memory too.
 *
 * Buffers in GPU memory have a mirror in host memory if distant NICs stand by. Only the GPU's copy
 * engines can fill it: the kernel that wrote a slot may have ended, and the near NIC may be dead.
 * A copy waits if another thread holds the driver while that thread waits for a kernel. So the
 * mirror is used only where the link would otherwise fail, and all its resources are made together
 * with the memory that it mirrors.
 */
#ifndef MUSTER_TRANSPORT_PROXY_STAGING_H
#define MUSTER_TRANSPORT_PROXY_STAGING_H

#include "common/device/device.h"
#include "transport/net/message.h"

/* Start from zeros, with the fields before `regions` set. */
struct staging {
    const struct device_ops *device;

    /* NULL where GPU memory cannot become a dma-buf. */
    muster_status (*export_dma_buf)(void *memory, size_t bytes, int *descriptor,
                                    muster_error *error);
    muster_status (*reg_mr)(void *context, enum net_region_kind kind,
                            const struct net_region *region, muster_error *error);
    void *context;
    uint64_t copy_timeout_ns; /* for the mirror; 0 if there is to be none */

    struct net_region regions[REGION_COUNT];
    char *on_device[REGION_COUNT]; /* the regions' starts, as the executor sees them */
    void *gpu_allocation;
    muster_error no_gdr_reason; /* why the data is in host memory in spite of `use_gdr` */

    muster_error no_mirror_reason;
    char *mirror_on_device;
    void *copy_stream; /* a thread that makes progress must have the stream's device current */
    muster_status copy_status; /* the first failure of a copy, after which none is tried */
    muster_error copy_error;

    /* Each later segment is a staging with one region, which copies by the first one's stream. */
    struct staging *later[REGION_COUNT]; /* the newest of each kind */
    struct staging *earlier, *first;     /* of a later segment */
    int segment;
    uint64_t taken[REGION_COUNT];       /* of its own regions */
    uint64_t total_bytes[REGION_COUNT]; /* of all segments */
};

/* A place in a segment of each kind. */
struct staging_place {
    char *in_host[REGION_COUNT]; /* as in net_region.start */
    char *on_device[REGION_COUNT];
    uint64_t offsets[REGION_COUNT];
    uint8_t segments[REGION_COUNT];
};

/* Close the staging whether or not this succeeds, after the network has released the memory. */
muster_status staging_open(struct staging *staging, const uint64_t bytes[REGION_COUNT],
                           bool use_gdr, muster_error *error);
void staging_close(struct staging *staging);

/*
 * Finds room for `bytes`, and adds segments where there is none. A new segment has room to spare,
 * but is not larger than `most`. It cannot be the first of its kind. This frees nothing, even after
 * a failure, because freeing waits for the GPU's kernels.
 */
muster_status staging_take(struct staging *staging, const uint64_t bytes[REGION_COUNT],
                           const uint64_t most[REGION_COUNT], struct staging_place *place,
                           muster_error *error);

/* Both act on the current GPU. Their addresses are NULL in a build without CUDA. */
bool staging_has_dma_buf(void) __attribute__((weak));
muster_status staging_export_dma_buf(void *memory, size_t bytes, int *descriptor,
                                     muster_error *error) __attribute__((weak));

#endif
