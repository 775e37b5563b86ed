/*
 * One rank's plans, for every algorithm and root.
 *
 * Broadcast and reduce have a plan for each root, and a program uses few roots. So a job of several
 * islands can leave most of those plans until their first use.
 */
#ifndef MUSTER_ENGINE_ALGORITHMS_PLAN_STORE_H
#define MUSTER_ENGINE_ALGORITHMS_PLAN_STORE_H

#include "common/device/device.h"
#include "engine/algorithms/algorithm.h"

enum root_state { ROOT_ABSENT, ROOT_IN_HOST_MEMORY, ROOT_ON_DEVICE };

/* Start from zeros. */
struct plan_store {
    bool
        wanted[ALGORITHM_COUNT]; /* the rails' rings, NVLSTree and the two-phase alltoall need it */
    bool defers_roots;

    /*
     * By rank: some plan names it. For other islands that includes the plans of deferred roots. The
     * two-phase alltoall is left out: it has many peers.
     */
    bool *peers;

    const struct layout *layout;
    int rank;
    uint8_t *root_states;                /* by root: enum root_state */
    struct plan *plans[ALGORITHM_COUNT]; /* by root, for the roots that are not absent */
    char *images; /* and the arrays of variants, in one block until they are uploaded */
    size_t bytes;
    size_t capacity;
    void **device_blocks;
    int block_count;
    size_t device_bytes;
};

/*
 * Points each entry of `by_algorithm` at its algorithm's plans by root, or NULL if it has none. It
 * keeps the layout.
 */
muster_status plan_store_build(struct plan_store *store, const struct layout *layout, int rank,
                               const struct plan *by_algorithm[ALGORITHM_COUNT],
                               muster_error *error);

static inline bool plan_store_has_root(const struct plan_store *store, int root)
{
    return store->root_states[root] != ROOT_ABSENT;
}

/* After an upload, builds the plans of those of the roots `first` to `last` that are absent. */
muster_status plan_store_add_roots(struct plan_store *store, int first, int last,
                                   muster_error *error);

/* Moves the new images to the current device, and the plans' pointers with them. */
muster_status plan_store_upload(struct plan_store *store, const struct device_ops *device,
                                void *stream, uint64_t timeout_ns, muster_error *error);

/* Call it whether or not the functions above succeeded. */
void plan_store_free(struct plan_store *store, const struct device_ops *device);

#endif
