/* The load on the links: all_reduces of all ranks, each on new data, and each checked. */
#ifndef MUSTER_TOOLS_BURN_LINK_LOAD_H
#define MUSTER_TOOLS_BURN_LINK_LOAD_H

#include "tools/burn/results.h"
#include "tools/links/job.h"
#include "verifiable/verifiable.h"

/* Start from zeros, with the first four fields set. */
struct link_load {
    const struct links_job *job;
    int rank;
    void *stream;
    struct load_result *result;

    muster_comm *comm;
    muster_comm *_Atomic abortable; /* the same, until it is aborted or destroyed */
    const struct verifiable_ops *verifier;
    void *scratch, *input, *output;
    uint64_t bytes;
    uint64_t began_ns; /* of the last all_reduce */
};

/* Collective. A load that was never opened may be closed and aborted too. */
muster_status link_load_open(struct link_load *load, struct bootstrap *bootstrap,
                             muster_error *error);
void link_load_close(struct link_load *load);

/* Ends the waits of its kernels. Any thread may call it. */
void link_load_abort(struct link_load *load);

/* Collective. Starts one all_reduce. */
muster_status link_load_begin(struct link_load *load, muster_error *error);

/* Once it is done, this adds it to the result. A wrong value gets the time `seconds`. */
muster_status link_load_poll(struct link_load *load, double seconds, bool *is_done,
                             muster_error *error);

#endif
