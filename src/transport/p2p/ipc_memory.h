/*
 * Memory that other ranks can map. It travels as a file descriptor or a fabric handle and has no
 * name, so nothing is left behind however a process ends, and the size of /dev/shm does not matter.
 * What a rank allocates here lives until every importer has let go, so no peer writes to freed
 * memory. That is certain only inside a host.
 */
#ifndef MUSTER_TRANSPORT_P2P_IPC_MEMORY_H
#define MUSTER_TRANSPORT_P2P_IPC_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

enum ticket_kind {
    TICKET_NONE,
    TICKET_DESCRIPTOR,
    TICKET_FABRIC, /* the only kind that means anything on another host */
    TICKET_IPC     /* for memory from cudaMalloc */
};

enum { TICKET_TOKEN_BYTES = 64 };

/* Describes an allocation to the ranks that will map it. */
struct ticket {
    char token[TICKET_TOKEN_BYTES]; /* a fabric or IPC handle */
    uint64_t base;                  /* the owner's address of the allocation */
    uint64_t bytes;
    uint64_t offset; /* of the memory that is meant */
    enum ticket_kind kind;
    int device;
    int descriptor; /* in the owner's process, or -1 */
};

enum mapping_kind { MAPPING_NONE, MAPPING_OWN, MAPPING_BORROWED, MAPPING_IPC };

struct mapping {
    char *base; /* of the allocation, as the importer's device sees it */
    char *host; /* what to unmap, where that differs */
    uint64_t bytes;
    enum mapping_kind kind;
};

/* A kind of such memory. */
struct shareable {
    const struct shareable_ops *ops;
    const struct gpu_driver *driver; /* NULL for ranks in host memory */
    bool fabric;                     /* GPU memory must be able to reach other hosts */
    bool hidden_peers;               /* CUDA does not show all the GPUs whose memory is mapped */
};

/* All act on the current device. */
struct shareable_ops {
    muster_status (*allocate)(const struct shareable *self, void **memory, size_t bytes,
                              muster_error *error);
    void (*release)(const struct shareable *self, void *memory);

    /* Finds the allocation that holds `memory`. The caller closes the ticket's descriptor. */
    muster_status (*issue)(const struct shareable *self, const void *memory, struct ticket *ticket,
                           muster_error *error);

    /* The ticket's descriptor must be valid in this process. */
    muster_status (*map)(const struct shareable *self, const struct ticket *ticket,
                         bool same_process, struct mapping *mapping, muster_error *error);
    void (*unmap)(const struct shareable *self, struct mapping *mapping);
};

extern const struct shareable_ops shareable_host;
extern const struct shareable_ops shareable_gpu;

/* Host memory that the GPU can reach, but only through a mapping, which its owner needs too. */
extern const struct shareable_ops shareable_pinned;

/* The memory of a rank's own device. */
static inline struct shareable shareable_for(const struct gpu_driver *driver, bool fabric)
{
    return (struct shareable){driver ? &shareable_gpu : &shareable_host, driver, fabric, false};
}

static inline enum ticket_kind shareable_ticket_kind(const struct shareable *shareable)
{
    return shareable->fabric ? TICKET_FABRIC : TICKET_DESCRIPTOR;
}

#endif
