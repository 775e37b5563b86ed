/* One rank's plans, for every algorithm and root. */
#ifndef MUSTER_ENGINE_ALGORITHMS_PLAN_STORE_H
#define MUSTER_ENGINE_ALGORITHMS_PLAN_STORE_H

#include "common/device/device.h"
#include "engine/algorithms/algorithm.h"

/* Start from zeros. */
struct plan_store {
    bool wanted[ALGORITHM_COUNT]; /* the rails' rings and the two-phase alltoall need this set */

    /* The ranks that plans name. Those of the two-phase alltoall are left out: it has many. */
    bool peers[PLAN_MAX_RANKS];

    struct plan *plans; /* a plan with variants has them after its algorithm's other roots */
    size_t count;
    char *images; /* all in one block, in host memory until they are uploaded */
    size_t bytes;
    size_t capacity;
    void *device_images;
};

/* Points each entry of `by_algorithm` at its algorithm's plans by root, or NULL if it has none. */
muster_status plan_store_build(struct plan_store *store, const struct layout *layout, int rank,
                               const struct plan *by_algorithm[ALGORITHM_COUNT],
                               muster_error *error);

/* Moves the images to the current device, and the plans' pointers with them. */
muster_status plan_store_upload(struct plan_store *store, const struct device_ops *device,
                                void *stream, uint64_t timeout_ns, muster_error *error);

/* Call it whether or not the functions above succeeded. */
void plan_store_free(struct plan_store *store, const struct device_ops *device);

#endif
