/*
 * A link trial measures one link by one method. Its two ranks run the same steps, and after each
 * step they swap their statuses over a control socket. So both always decide alike, and a failure
 * of either ends the trial for both, and for nobody else.
 */
#ifndef MUSTER_TOOLS_LINKS_LINK_TRIAL_H
#define MUSTER_TOOLS_LINKS_LINK_TRIAL_H

#include "tools/links/rank_state.h"

/* `count` messages of `bytes`, in each direction that is set. Each overwrites the one before. */
struct message_batch {
    bool directions[2];
    uint64_t bytes, count;
};

struct link_trial;

/* How bytes cross a link. Times are by direction, and stay 0 where this rank does not time. */
struct link_trial_ops {
    /* Sets the trial's memory, and ends with a swap, so that it fails at both ends or neither. */
    muster_status (*open)(struct link_trial *trial, muster_error *error);

    /* The mean time of a few tiny messages, one after another. */
    muster_status (*time_latency)(struct link_trial *trial, uint64_t ns[2], muster_error *error);

    /* The sender times it, until it knows that all data has arrived. */
    muster_status (*time_batch)(struct link_trial *trial, const struct message_batch *batch,
                                uint64_t ns[2], muster_error *error);

    /* Also after a failed open. */
    void (*close)(struct link_trial *trial);
};

extern const struct link_trial_ops method_memcpy, method_raw_net, method_engine;

enum { PING_BYTES = 8, PINGS = 4 };

/* Start from zeros, with the first group set. */
struct link_trial {
    struct rank_state *state;
    const struct graph_link *link;
    enum link_method method;
    uint32_t serial; /* the same at both ends, and never used twice */
    bool alone;      /* nothing else may run, not even the siblings of a rail */

    int end;            /* that this rank is at, which is also the direction in which it sends */
    int control_socket; /* -1 for a link with one rank */
    const struct link_trial_ops *ops;
    void *method_state;

    /* By direction; NULL where the memory is the peer's. */
    char *sources[2], *destinations[2];
    uint64_t bytes;

    uint64_t batches, volume; /* the batches so far, and the bytes of the last batch */
    bool counts_segments;     /* the method counts the TCP segments of its own direction */
    struct link_reading directions[2];
    muster_status status; /* the first failure stands, and later calls do nothing */
    muster_error error;
};

void link_trial_open(struct link_trial *trial);

/* Takes the metrics that have a bit (see metric_bit), each over `min_ns` or more. */
void link_trial_measure(struct link_trial *trial, unsigned metrics, uint64_t min_ns);
void link_trial_close(struct link_trial *trial);

/* ---- For methods */

static inline int link_trial_peer(const struct link_trial *trial)
{
    return trial->link->ranks[!trial->end];
}

/* Sends from a buffer and receives into it. Fails if the buffer could not be allocated. */
muster_status link_trial_use_buffer(struct link_trial *trial, const struct trial_buffer *buffer,
                                    muster_error *error);

/* ---- control_socket.c */

/* A socket to the peer: between the link's NICs if `pinned`, and else by any way. */
muster_status control_socket_connect(const struct link_trial *trial, bool pinned, int *socket,
                                     muster_error *error);

/*
 * Tells the peer `status`, and replaces `data` with the peer's; with zeros if there is no peer.
 * Both get the same failure if either has one. `error` holds the text of `status`.
 */
muster_status control_socket_swap(struct link_trial *trial, muster_status status, void *data,
                                  size_t bytes, muster_error *error);

#endif
