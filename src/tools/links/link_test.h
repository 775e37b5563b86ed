/*
 * A bout measures one tie by one method. Its two ranks run the same steps, and after each they swap
 * how it went over a socket of their own, the line. So both always decide alike, and a failure of
 * either ends the bout for both, and for nobody else.
 */
#ifndef MUSTER_TOOLS_LINKS_LINK_TEST_H
#define MUSTER_TOOLS_LINKS_LINK_TEST_H

#include "tools/links/rank_state.h"

/* `count` messages of `bytes`, in each direction that is set. Each lands on the one before. */
struct shipment {
    bool ways[2];
    uint64_t bytes, count;
};

struct bout;

/* How bytes cross a tie. Times are by direction, and stay 0 for one that this rank does not time.
 */
struct carrier_ops {
    /* Sets the bout's memory, and ends with a swap, so that it fails at both ends or neither. */
    muster_status (*open)(struct bout *bout, muster_error *error);

    /* The mean time of a few tiny messages, one after another. */
    muster_status (*tap)(struct bout *bout, uint64_t ns[2], muster_error *error);

    /* The sender times it, until it knows that all has landed. */
    muster_status (*ship)(struct bout *bout, const struct shipment *shipment, uint64_t ns[2],
                          muster_error *error);

    /* Also after a failed open. */
    void (*close)(struct bout *bout);
};

extern const struct carrier_ops carrier_copy, carrier_strand, carrier_engine;

enum { TAP_BYTES = 8, TAPS = 4 };

/* Start from zeros, with the first group set. */
struct bout {
    struct outpost *outpost;
    const struct tie *tie;
    enum tie_method method;
    uint32_t serial; /* the same at both ends, and never used twice */
    bool alone;      /* nothing else may run, not even the siblings of a rail */

    int end;  /* that this rank is at, which is also the direction in which it sends */
    int line; /* -1 for a tie with one rank */
    const struct carrier_ops *carrier;
    void *state; /* the carrier's */

    /* By direction; NULL where that is another rank's. */
    char *sources[2], *landings[2];
    uint64_t bytes;

    uint64_t shipments, volume; /* so far, and of the last */
    bool counts_segments;       /* the carrier keeps those of its own direction in `ways` */
    struct reading ways[2];
    muster_status status; /* the first failure stands, and later calls do nothing */
    muster_error error;
};

void bout_open(struct bout *bout);

/* Takes the figures that have a bit (see figure_bit), each over `span_ns` or more. */
void bout_measure(struct bout *bout, unsigned figures, uint64_t span_ns);
void bout_close(struct bout *bout);

/* ---- For carriers */

static inline int bout_peer(const struct bout *bout)
{
    return bout->tie->ranks[!bout->end];
}

/* Sends from a depot and receives into it, unless it is lacking. */
muster_status bout_use(struct bout *bout, const struct depot *depot, muster_error *error);

/* ---- control_socket.c */

/* A socket to the peer: between the tie's NICs if `pinned`, and else by any way. */
muster_status line_connect(const struct bout *bout, bool pinned, int *socket, muster_error *error);

/*
 * Tells the peer `status`, and replaces `data` with the peer's; with zeros if there is no peer.
 * Both get the same failure if either has one. `error` holds the text of `status`.
 */
muster_status line_swap(struct bout *bout, muster_status status, void *data, size_t bytes,
                        muster_error *error);

#endif
