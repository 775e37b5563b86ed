/* One rank's plans, for every algorithm and root. */
#include "engine/algorithms/plan_store.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"

static int roots_of(const struct algorithm *algorithm, const struct layout *layout)
{
    if (!algorithm->applies(layout))
        return 0;
    return collective_has_root(algorithm->operation) ? layout->ranks : 1;
}

static void point_plans_at(struct plan_store *store, const char *images)
{
    for (size_t i = 0; i < store->count; i++) {
        store->plans[i].image = images;
        images += plan_image_bytes(&store->plans[i]);
    }
}

static muster_status add_plan(struct plan_store *store, struct plan *plan, muster_error *error)
{
    const size_t bytes = plan_image_bytes(plan);
    char *images = store->images;
    if (store->bytes + bytes > store->capacity) {
        store->capacity = 2 * (store->bytes + bytes);
        images = realloc(images, store->capacity);
    }
    if (images) {
        memcpy(images + store->bytes, plan->image, bytes);
        store->images = images;
        store->bytes += bytes;
        store->plans[store->count++] = *plan;
    }
    plan_free(plan);
    return images ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
}

muster_status plan_store_build(struct plan_store *store, const struct layout *layout, int rank,
                               const struct plan *by_algorithm[ALGORITHM_COUNT],
                               muster_error *error)
{
    size_t count = 0;
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        count += roots_of(algorithms[i], layout);
    store->plans = calloc(count, sizeof *store->plans);
    if (!store->plans)
        return FAIL_MEMORY(error, "out of memory");
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const int roots = roots_of(algorithms[i], layout);
        by_algorithm[i] = roots > 0 ? &store->plans[store->count] : NULL;
        for (int root = 0; root < roots; root++) {
            struct plan plan;
            TRY(algorithm_plan(algorithms[i], layout, rank, root, &plan, error));
            TRY(add_plan(store, &plan, error));
        }
    }
    point_plans_at(store, store->images);
    return MUSTER_OK;
}

void plan_store_peers(const struct plan_store *store, bool peers[])
{
    for (size_t i = 0; i < store->count; i++)
        for (int k = 0; k < store->plans[i].peer_count; k++)
            peers[plan_peers(&store->plans[i])[k]] = true;
}

muster_status plan_store_upload(struct plan_store *store, const struct device_ops *device,
                                void *stream, uint64_t timeout_ns, muster_error *error)
{
    TRY(device->allocate(&store->device_images, store->bytes, error));
    TRY(device->copy(store->device_images, store->images, store->bytes, stream, error));
    TRY(device_wait(device, stream, timeout_ns, error));
    point_plans_at(store, store->device_images);
    free(store->images);
    store->images = NULL;
    return MUSTER_OK;
}

void plan_store_free(struct plan_store *store, const struct device_ops *device)
{
    device->release(store->device_images);
    free(store->images);
    free(store->plans);
    *store = (struct plan_store){0};
}
