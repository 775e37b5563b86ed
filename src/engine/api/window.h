/* Windows: memory that all ranks have registered together, and mapped within each island. */
#ifndef MUSTER_ENGINE_API_WINDOW_H
#define MUSTER_ENGINE_API_WINDOW_H

#include "common/exec/layout.h"
#include "common/exec/work.h"
#include "transport/p2p/ipc_exchange.h"
#include "transport/p2p/multicast.h"

struct muster_window {
    muster_comm *comm;
    muster_window *next;
    char *memory;
    size_t bytes;
    struct ipc_exchange exchange;
    uint64_t *peer_offsets; /* by rank: from a local address to that of each rank of the island */
    uint64_t *device_peer_offsets; /* NULL if the peers have not mapped it */
    struct multicast multicast;
    uint64_t number; /* among the communicator's bound windows, from 1 */
};

/* A communicator's windows. Start from zeros. */
struct window_list {
    muster_window *first;
    muster_window *deferred; /* see comm_control_defer_window_free */
    uint64_t bound;          /* how many have been bound to a multicast object so far */
    muster_error note;       /* about the first window that got a fallback; may be empty */
};

/* The mapped window that holds all of a buffer, or NULL. */
const muster_window *window_find(const struct window_list *windows, const void *buffer,
                                 size_t bytes);

/* Whether operations may be zero-copy. All ranks give the same answer. */
bool window_any_mapped(const struct window_list *windows);

/* Sets a work's peer offsets and multicast view from its buffers' windows, which may be NULL. */
void window_fill_work(struct work *work, const muster_window *input, const muster_window *output);

/* The kind of memory that this communicator's windows need. */
struct ipc_memory window_ipc_memory(const muster_comm *comm);

/* The collective steps of registering. All ranks return the same status, and must always close. */
muster_status window_map(muster_window *window, muster_error *error);
muster_status window_bind(muster_window *window, muster_error *error);
void window_close(muster_window *window);

/* Takes a window off its list, and does not free it. */
void window_unlink(muster_window *window);

void window_free_all(struct window_list *windows);

#endif
