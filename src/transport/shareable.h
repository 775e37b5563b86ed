/*
 * Memory that other ranks of this host can map. It travels as a file descriptor and has no name, so
 * nothing is left behind however a process ends, and the size of /dev/shm does not matter. What a
 * rank allocates here lives until every importer has let go, so no peer writes to freed memory.
 */
#ifndef MUSTER_TRANSPORT_SHAREABLE_H
#define MUSTER_TRANSPORT_SHAREABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

/* Describes an allocation to the ranks that will map it. */
struct ticket {
    uint64_t base; /* the owner's address of the allocation */
    uint64_t bytes;
    int device;
    int descriptor;      /* in the owner's process; -1 when `ipc_handle` stands in for it */
    char ipc_handle[64]; /* CUDA IPC, for memory from cudaMalloc */
};

enum mapping_kind { MAPPING_NONE, MAPPING_OWN, MAPPING_BORROWED, MAPPING_IPC };

struct mapping {
    char *base; /* of the allocation, as the importer's device sees it */
    char *host; /* what to unmap, where that differs */
    uint64_t bytes;
    enum mapping_kind kind;
};

/* All act on the current device. */
struct shareable_ops {
    muster_status (*allocate)(void **memory, size_t bytes, muster_error *error);
    void (*release)(void *memory);

    /* Finds the allocation that holds `memory`. The caller closes the ticket's descriptor. */
    muster_status (*issue)(const void *memory, struct ticket *ticket, muster_error *error);

    /* The ticket's descriptor must be valid in this process. */
    muster_status (*map)(const struct ticket *ticket, bool same_process, struct mapping *mapping,
                         muster_error *error);
    void (*unmap)(struct mapping *mapping);
};

extern const struct shareable_ops shareable_host;

/* Their addresses are NULL in a build without CUDA. */
extern const struct shareable_ops shareable_gpu __attribute__((weak));

/* Host memory that the GPU can reach, but only through a mapping, which its owner needs too. */
extern const struct shareable_ops shareable_pinned __attribute__((weak));

#endif
