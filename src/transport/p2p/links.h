/* A rank's links: the memory of those inside its island, and the table that finds them all. */
#ifndef MUSTER_TRANSPORT_P2P_LINKS_H
#define MUSTER_TRANSPORT_P2P_LINKS_H

#include "common/exec/work.h"
#include "transport/p2p/ipc_exchange.h"
#include "transport/p2p/link_map.h"

/* A rank keeps the ports of its peer links in GPU memory, and all others in host memory. */
enum arena_kind { ARENA_GPU, ARENA_HOST, ARENA_COUNT };

struct arena {
    struct shareable shareable;
    void *memory;
    struct share share;
};

/* Start from zeros, with the first four fields set. */
struct links {
    struct bootstrap *bootstrap;
    const struct device_ops *device;
    const struct gpu_driver *driver; /* NULL in host memory */
    void *stream;
    struct arena arenas[ARENA_COUNT];
    struct fifo_link
        *table;   /* by traffic class, then by rank; a proxy adds those that leave the island */
    char *tables; /* on the device */
};

/*
 * Collective. Connects fresh links inside the island, with a FIFO sizes for each traffic class, and
 * points the endpoint at them. Close them whether or not it succeeds; they can then be opened
 * again.
 */
muster_status links_open(struct links *links, const struct wiring *wiring,
                         const struct fifo_sizes traffic_classes[TRAFFIC_CLASS_COUNT],
                         struct endpoint *endpoint, muster_error *error);
void links_close(struct links *links);

/* Copies `table` to the device again. */
muster_status links_upload(struct links *links, muster_error *error);

#endif
