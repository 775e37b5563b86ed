/* A multicast object of the NVSwitches, with one allocation of each rank of an island bound to it.
 */
#ifndef MUSTER_TRANSPORT_P2P_MULTICAST_H
#define MUSTER_TRANSPORT_P2P_MULTICAST_H

#include "common/exec/layout.h"
#include "transport/bootstrap/bootstrap.h"
#include "transport/p2p/gpu_driver.h"

/* Start from zeros. */
struct multicast {
    const struct gpu_driver *driver;
    char *allocation;
    char *address; /* stands for the start of every rank's allocation; NULL until it is mapped */
    size_t bytes;  /* that are bound, the same on all ranks */
    size_t object_bytes;
    gpu_handle memory;
    gpu_handle object;
    bool has_memory, has_object, bound;
    bool retried; /* the fabric was not ready at first */
};

/*
 * Collective, among ranks that each have a GPU of their own. Each island gets an object, and binds
 * the allocations that hold its ranks' `memory`, up to the size of the smallest. If any rank fails,
 * all return its failure with nothing held, and the job can go on. Memory of a kind that cannot be
 * bound is MUSTER_UNSUPPORTED.
 */
muster_status multicast_open(struct multicast *multicast, struct bootstrap *bootstrap,
                             const struct layout *layout, const struct ipc_memory *ipc,
                             const void *memory, muster_error *error);

/* Involves no other rank, but none may still be using the object. */
void multicast_close(struct multicast *multicast);

/* The multicast address of a buffer, or NULL unless all of it is bound. */
char *multicast_address(const struct multicast *multicast, const void *buffer, size_t bytes);

#endif
