/* One rank's plans, for every algorithm and root. */
#ifndef MUSTER_ENGINE_ALGORITHMS_PLAN_STORE_H
#define MUSTER_ENGINE_ALGORITHMS_PLAN_STORE_H

#include "common/device/device.h"
#include "engine/algorithms/algorithm.h"

/* Start from zeros. */
struct plan_store {
    struct plan *plans;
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

/* Marks every rank that any plan names. Call it before the upload. */
void plan_store_peers(const struct plan_store *store, bool peers[]);

/* Moves the images to the current device, and the plans' pointers with them. */
muster_status plan_store_upload(struct plan_store *store, const struct device_ops *device,
                                void *stream, uint64_t timeout_ns, muster_error *error);

/* Call it whether or not the functions above succeeded. */
void plan_store_free(struct plan_store *store, const struct device_ops *device);

#endif
