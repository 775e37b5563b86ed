/* One rank's plans, for every algorithm and root. */
#include "engine/algorithms/plan_store.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/list.h"
#include "engine/algorithms/rings.h"

static int roots_of(const struct plan_store *store, int index)
{
    const struct algorithm *algorithm = algorithms[index];
    const bool is_optional = algorithm->family == ALGORITHM_RAIL_RINGS ||
                             algorithm->family == ALGORITHM_NVLS_TREE ||
                             algorithm == &alltoall_two_phase;
    if (!algorithm->applies(store->layout) || (is_optional && !store->wanted[index]))
        return 0;
    return collective_has_root(algorithm->operation) ? store->layout->ranks : 1;
}

static bool is_new(const struct plan_store *store, int root)
{
    return store->root_states[root] == ROOT_IN_HOST_MEMORY;
}

/* While the block grows, the `image` of a new plan is only an offset into the block. */
static void move_new_plans(struct plan_store *store, uintptr_t from, uintptr_t to)
{
    for (int index = 0; index < ALGORITHM_COUNT; index++) {
        for (int root = 0, roots = roots_of(store, index); root < roots; root++) {
            struct plan *plan = &store->plans[index][root];
            if (!is_new(store, root))
                continue;
            struct plan *variants = (void *)(store->images + ((uintptr_t)plan->image - from));
            for (int i = 0; i < plan->variants; i++)
                variants[i].image = (const void *)((uintptr_t)variants[i].image - from + to);
            plan->image = (const void *)((uintptr_t)plan->image - from + to);
        }
    }
}

/* Makes room at the end of the block, at the offset `*at`. */
static muster_status extend(struct plan_store *store, size_t bytes, size_t *at, muster_error *error)
{
    *at = size_round_up(store->bytes, _Alignof(struct plan));
    if (*at + bytes >= store->capacity) {
        char *images = realloc(store->images, 2 * (*at + bytes) + 1);
        if (!images)
            return FAIL_MEMORY(error, "no memory for the plans");
        store->images = images;
        store->capacity = 2 * (*at + bytes) + 1;
    }
    store->bytes = *at + bytes;
    return MUSTER_OK;
}

/* The links to other islands have their sizes once the first plans are on the device. */
static muster_status mark_peers(struct plan_store *store, const struct plan *plan, int root,
                                muster_error *error)
{
    for (int i = 0; i < plan->peer_count; i++) {
        const int peer = (int)plan_peers(plan)[i];
        if (store->block_count > 0 && !store->peers[peer] &&
            !layout_same_island(store->layout, store->rank, peer))
            return FAIL(
                error, MUSTER_UNSUPPORTED,
                "a plan for root %d needs a link from rank %d to rank %d, which is not open", root,
                store->rank, peer);
        store->peers[peer] = true;
    }
    return MUSTER_OK;
}

static muster_status add_plan(struct plan_store *store, const struct algorithm *algorithm,
                              const struct layout *layout, int root, struct plan *stored,
                              muster_error *error)
{
    struct plan plan;
    TRY(algorithm_plan(algorithm, layout, store->rank, root, &plan, error));
    size_t at = 0;
    muster_status status =
        algorithm == &alltoall_two_phase ? MUSTER_OK : mark_peers(store, &plan, root, error);
    if (status == MUSTER_OK)
        status = extend(store, plan_image_bytes(&plan), &at, error);
    if (status == MUSTER_OK) {
        memcpy(store->images + at, plan.image, plan_image_bytes(&plan));
        *stored = plan;
        stored->image = (const void *)at;
    }
    plan_free(&plan);
    return status;
}

/* `ring` is the layout of that variant. */
static muster_status add_variant(struct plan_store *store, int index, const struct layout *ring,
                                 int variant, int variants, int root, muster_error *error)
{
    struct plan *whole = &store->plans[index][root], plan;
    TRY(add_plan(store, algorithms[index], ring, root, &plan, error));
    if (variant == 0) {
        size_t at = 0;
        TRY(extend(store, variants * sizeof plan, &at, error));
        *whole = (struct plan){.image = (const void *)at,
                               .chunks = plan.chunks,
                               .variants = variants,
                               .interleaves = plan.interleaves};
    }
    memcpy(store->images + (uintptr_t)whole->image + variant * sizeof plan, &plan, sizeof plan);
    return MUSTER_OK;
}

static muster_status add_algorithm(struct plan_store *store, int index, muster_error *error)
{
    const struct layout *layout = store->layout;
    const int roots = roots_of(store, index);
    if (roots == 0 || (roots == 1 && !is_new(store, 0)))
        return MUSTER_OK;
    const int variants = algorithms[index]->cost(layout).variants;
    for (int root = 0; root < roots && variants == 0; root++)
        if (is_new(store, root))
            TRY(add_plan(store, algorithms[index], layout, root, &store->plans[index][root],
                         error));

    /* A layout is too large for the stack of an application's thread. */
    struct layout *ring = variants > 0 ? malloc(sizeof *ring) : NULL;
    muster_status status =
        variants > 0 && !ring ? FAIL_MEMORY(error, "no memory for the plans") : MUSTER_OK;
    for (int variant = 0; variant < variants && status == MUSTER_OK; variant++) {
        rings_make_for_rail(ring, layout, variant);
        for (int root = 0; root < roots && status == MUSTER_OK; root++)
            if (is_new(store, root))
                status = add_variant(store, index, ring, variant, variants, root, error);
    }
    free(ring);
    return status;
}

static muster_status build_new_roots(struct plan_store *store, muster_error *error)
{
    for (int index = 0; index < ALGORITHM_COUNT; index++)
        TRY(add_algorithm(store, index, error));
    move_new_plans(store, 0, (uintptr_t)store->images);
    return MUSTER_OK;
}

/*
 * These roots' plans name all the peers on other islands that any root's plans name. The first two
 * islands are leaves in different trees. A chain goes on to the next island unless the root is
 * there, and comes from the island before unless the root is here.
 */
static void choose_first_roots(struct plan_store *store)
{
    const struct layout *layout = store->layout;
    const int own = layout->island_of[store->rank];
    const int islands[] = {0, 1, own, rank_after(own, 1, layout->islands)};
    for (size_t i = 0; i < COUNT_OF(islands); i++)
        store->root_states[layout_rank(layout, islands[i], 0)] = ROOT_IN_HOST_MEMORY;
}

muster_status plan_store_build(struct plan_store *store, const struct layout *layout, int rank,
                               const struct plan *by_algorithm[ALGORITHM_COUNT],
                               muster_error *error)
{
    store->layout = layout;
    store->rank = rank;
    store->peers = calloc((size_t)layout->ranks, sizeof *store->peers);
    store->root_states = calloc((size_t)layout->ranks, sizeof *store->root_states);
    bool allocated = store->peers && store->root_states;
    for (int index = 0; index < ALGORITHM_COUNT; index++) {
        const int roots = roots_of(store, index);
        by_algorithm[index] = store->plans[index] =
            roots > 0 ? malloc(roots * sizeof(struct plan)) : NULL;
        allocated &= roots == 0 || store->plans[index];
    }
    if (!allocated)
        return FAIL_MEMORY(error, "no memory for the plans");
    if (store->defers_roots && layout->islands > 1)
        choose_first_roots(store);
    else
        memset(store->root_states, ROOT_IN_HOST_MEMORY, layout->ranks);
    return build_new_roots(store, error);
}

muster_status plan_store_add_roots(struct plan_store *store, int first, int last,
                                   muster_error *error)
{
    for (int root = first; root <= last; root++)
        if (!plan_store_has_root(store, root))
            store->root_states[root] = ROOT_IN_HOST_MEMORY;
    return build_new_roots(store, error);
}

muster_status plan_store_upload(struct plan_store *store, const struct device_ops *device,
                                void *stream, uint64_t timeout_ns, muster_error *error)
{
    if (!store->images)
        return MUSTER_OK;
    void *block = NULL;
    TRY(device->allocate(&block, store->bytes + 1, error));
    const muster_status status =
        list_append(&store->device_blocks, &store->block_count, &block, sizeof block, error);
    if (status != MUSTER_OK) {
        device->release(block);
        return status;
    }
    move_new_plans(store, (uintptr_t)store->images, (uintptr_t)block);
    TRY(device->copy(block, store->images, store->bytes, stream, error));
    TRY(device_wait(device, stream, timeout_ns, error));
    for (int root = 0; root < store->layout->ranks; root++)
        if (is_new(store, root))
            store->root_states[root] = ROOT_ON_DEVICE;
    store->device_bytes += store->bytes;
    free(store->images);
    store->images = NULL;
    store->bytes = store->capacity = 0;
    return MUSTER_OK;
}

void plan_store_free(struct plan_store *store, const struct device_ops *device)
{
    for (int i = 0; i < store->block_count; i++)
        device->release(store->device_blocks[i]);
    for (int index = 0; index < ALGORITHM_COUNT; index++)
        free(store->plans[index]);
    free(store->device_blocks);
    free(store->images);
    free(store->root_states);
    free(store->peers);
    *store = (struct plan_store){0};
}
