/* A rank's FIFO links: the memory of the links inside its island, and the table of all links. */
#ifndef MUSTER_TRANSPORT_P2P_LINK_TABLE_H
#define MUSTER_TRANSPORT_P2P_LINK_TABLE_H

#include "common/exec/work.h"
#include "transport/p2p/ipc_exchange.h"
#include "transport/p2p/link_map.h"

/* A rank keeps the FIFOs of its peer-memory links in GPU memory, and all others in host memory. */
enum arena_kind { ARENA_GPU, ARENA_HOST, ARENA_COUNT };

struct link_arena {
    struct ipc_memory ipc;
    void *memory;
    struct ipc_exchange exchange;
};

/* Start from zeros, with the first four fields set. */
struct link_table {
    struct bootstrap *bootstrap;
    const struct device_ops *device;
    const struct gpu_driver *driver; /* NULL in host memory */
    void *stream;
    struct link_arena arenas[ARENA_COUNT];
    struct fifo_link *table; /* by traffic class, then by rank; also the proxy's links */
    char *tables;            /* on the device */
    uint64_t device_bytes;   /* of the tables, and of the arena in GPU memory */
};

struct link_sizes {
    struct fifo_sizes classes[TRAFFIC_CLASS_COUNT];
};

/*
 * Collective. Connects fresh links inside the island, and points the endpoint at them. Their sizes
 * depend on the distance between the two local ranks, except in the collective traffic class. Close
 * the table whether or not this succeeds. It can then be opened again.
 */
muster_status link_table_open(struct link_table *links, const struct link_map *link_map,
                              const struct link_sizes *by_distance, struct endpoint *endpoint,
                              muster_error *error);
void link_table_close(struct link_table *links);

/* Copies entries of `table` to the device again. Kernels may be reading those that are unchanged.
 */
muster_status link_table_upload(struct link_table *links, size_t first, size_t count,
                                muster_error *error);

#endif
