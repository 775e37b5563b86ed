/* A rank's links with every other rank of its host: their memory, and the tables that find it. */
#ifndef MUSTER_TRANSPORT_LINKS_H
#define MUSTER_TRANSPORT_LINKS_H

#include "common/work.h"
#include "transport/reach.h"
#include "transport/share.h"

/* How each pair of ranks is linked: an enum reach, symmetric, and the same on every rank. */
struct wiring {
    int ranks;
    uint8_t reach[HOST_MAX_RANKS][HOST_MAX_RANKS];
};

/* A rank keeps the ports of its peer links in GPU memory, and all others in host memory. */
enum arena_kind { ARENA_GPU, ARENA_HOST, ARENA_COUNT };

struct arena {
    const struct shareable_ops *ops;
    void *memory;
    struct share share;
};

/* Start from zeros, with the first three fields set. */
struct links {
    struct bootstrap *bootstrap;
    const struct device_ops *device;
    void *stream;
    struct arena arenas[ARENA_COUNT];
    char *tables; /* on the device */
};

/*
 * Collective. Connects fresh links with the endpoint's geometry, and points the endpoint at them.
 * Close them whether or not it succeeds; they can then be opened again.
 */
muster_status links_open(struct links *links, const struct wiring *wiring,
                         struct endpoint *endpoint, muster_error *error);
void links_close(struct links *links);

#endif
