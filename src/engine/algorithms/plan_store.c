/* One rank's plans, for every algorithm and root. */
#include "engine/algorithms/plan_store.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "engine/algorithms/rings.h"

static int roots_of(const struct plan_store *store, int index, const struct layout *layout)
{
    const struct algorithm *algorithm = algorithms[index];
    const bool is_optional =
        algorithm->family == ALGORITHM_RAIL_RINGS || algorithm == &alltoall_two_phase;
    if (!algorithm->applies(layout) || (is_optional && !store->wanted[index]))
        return 0;
    return collective_has_root(algorithm->operation) ? layout->ranks : 1;
}

static int variants_of(int index, const struct layout *layout)
{
    return algorithms[index]->applies(layout) ? algorithms[index]->cost(layout).variants : 0;
}

/* While the store grows, a plan's `image` is only an offset into the images or into the plans. */
static void move_plans(struct plan_store *store, uintptr_t images_by, uintptr_t plans_by)
{
    for (struct plan *plan = store->plans; plan < store->plans + store->count; plan++)
        plan->image =
            (const void *)((uintptr_t)plan->image + (plan->variants ? plans_by : images_by));
}

static muster_status add_plan(struct plan_store *store, const struct algorithm *algorithm,
                              const struct layout *layout, int rank, int root, struct plan *stored,
                              muster_error *error)
{
    struct plan plan;
    TRY(algorithm_plan(algorithm, layout, rank, root, &plan, error));
    for (int i = 0; i < plan.peer_count && algorithm != &alltoall_two_phase; i++)
        store->peers[plan_peers(&plan)[i]] = true;
    const size_t bytes = plan_image_bytes(&plan);
    char *images = store->images;
    if (store->bytes + bytes > store->capacity) {
        store->capacity = 2 * (store->bytes + bytes);
        images = realloc(images, store->capacity);
    }
    if (images) {
        memcpy(images + store->bytes, plan.image, bytes);
        *stored = plan;
        stored->image = (const void *)store->bytes;
        store->images = images;
        store->bytes += bytes;
    }
    plan_free(&plan);
    return images ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
}

static muster_status add_algorithm(struct plan_store *store, int index, const struct layout *layout,
                                   int rank, muster_error *error)
{
    const int roots = roots_of(store, index, layout), variants = variants_of(index, layout);
    struct plan *by_root = &store->plans[store->count];
    const size_t first_variant = store->count + roots;
    store->count += (size_t)roots * (1 + variants);
    for (int root = 0; root < roots && variants == 0; root++)
        TRY(add_plan(store, algorithms[index], layout, rank, root, &by_root[root], error));
    for (int variant = 0; variant < variants && roots > 0; variant++) {
        struct layout ring;
        rings_make_for_rail(&ring, layout, variant);
        for (int root = 0; root < roots; root++) {
            const size_t first = first_variant + (size_t)root * variants;
            struct plan *plan = &store->plans[first + variant];
            TRY(add_plan(store, algorithms[index], &ring, rank, root, plan, error));
            by_root[root] = (struct plan){.image = (const void *)(first * sizeof *plan),
                                          .chunks = plan->chunks,
                                          .variants = variants,
                                          .interleaves = plan->interleaves};
        }
    }
    return MUSTER_OK;
}

muster_status plan_store_build(struct plan_store *store, const struct layout *layout, int rank,
                               const struct plan *by_algorithm[ALGORITHM_COUNT],
                               muster_error *error)
{
    size_t count = 0;
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        count += (size_t)roots_of(store, i, layout) * (1 + variants_of(i, layout));
    store->plans = calloc(count, sizeof *store->plans);
    if (!store->plans)
        return FAIL_MEMORY(error, "out of memory");
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        by_algorithm[i] = roots_of(store, i, layout) > 0 ? &store->plans[store->count] : NULL;
        TRY(add_algorithm(store, i, layout, rank, error));
    }
    move_plans(store, (uintptr_t)store->images, (uintptr_t)store->plans);
    return MUSTER_OK;
}

/* The array of plans goes first, because an executor reads a plan's variants from it. */
muster_status plan_store_upload(struct plan_store *store, const struct device_ops *device,
                                void *stream, uint64_t timeout_ns, muster_error *error)
{
    const size_t plans_bytes = store->count * sizeof *store->plans;
    TRY(device->allocate(&store->device_images, plans_bytes + store->bytes, error));
    char *images = (char *)store->device_images + plans_bytes;
    move_plans(store, (uintptr_t)images - (uintptr_t)store->images,
               (uintptr_t)store->device_images - (uintptr_t)store->plans);
    TRY(device->copy(store->device_images, store->plans, plans_bytes, stream, error));
    TRY(device->copy(images, store->images, store->bytes, stream, error));
    TRY(device_wait(device, stream, timeout_ns, error));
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
