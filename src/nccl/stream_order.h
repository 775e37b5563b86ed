/*
 * NCCL runs a communicator's operations in the order of their calls, on whatever streams and in
 * whatever graphs they are, and lets one group name several streams. Muster leaves that to its
 * caller, so this does it with events.
 */
#ifndef MUSTER_NCCL_STREAM_ORDER_H
#define MUSTER_NCCL_STREAM_ORDER_H

#include <stdbool.h>

#include "muster.h"

struct stream_order;

/* A group runs on the first of its streams. */
struct stream_list {
    void **list;
    size_t count;
};

struct stream_order_ops {
    muster_status (*open)(struct stream_order **order, int device, muster_error *error);
    void (*close)(struct stream_order *order);

    /* Call these before and after each group. */
    muster_status (*before)(struct stream_order *order, struct stream_list streams,
                            muster_error *error);
    muster_status (*after)(struct stream_order *order, struct stream_list streams,
                           muster_error *error);

    /* Whether all operations have finished. From any thread. */
    muster_status (*query_idle)(struct stream_order *order, bool *idle, muster_error *error);
};

/* Its address is NULL in a build without CUDA. Ranks in host memory need no order. */
extern const struct stream_order_ops stream_order_cuda __attribute__((weak));

#endif
