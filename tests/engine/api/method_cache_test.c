/* A choice that is reused must equal a fresh choice. */
#include <criterion/criterion.h>
#include <string.h>

#include "engine/algorithms/plan_store.h"
#include "engine/api/method_cache.h"
#include "tests/engine/plan/plan_fixture.h"
#include "tests/support/rng.h"
#include "tests/transport/p2p/link_map_fixture.h"

TestSuite(method_cache, .timeout = 60);

struct cache_key {
    struct collective_call call;
    uint64_t bytes;
    bool windows, unbound;
};

static void change_one(struct cache_key *key, int ranks, struct rng *rng)
{
    switch (rng_below(rng, 8)) {
    case 0:
        key->bytes = (uint64_t)ranks * 8 << rng_below(rng, 26);
        break;
    case 1:
        key->call.root = collective_has_root(key->call.operation) ? (int)rng_below(rng, ranks) : 0;
        break;
    case 2:
        key->call.operation = rng_below(rng, COLLECTIVE_COUNT);
        key->call.root = collective_has_root(key->call.operation) ? key->call.root : 0;
        break;
    case 3:
        key->call.type = rng_below(rng, TYPE_COUNT);
        break;
    case 4:
        key->call.op = rng_below(rng, OP_COUNT);
        break;
    case 5:
        key->windows = !key->windows;
        break;
    case 6:
        key->unbound = !key->unbound;
        break;
    default:
        break;
    }
}

static bool equals_fresh_choice(const struct method_cache *cache, const struct methods *methods,
                                const struct cache_key *key)
{
    struct work work = {.bytes = key->bytes,
                        .root = key->call.root,
                        .operation = key->call.operation,
                        .type = key->call.type,
                        .op = key->call.op};
    const struct method_names names = select_algorithm(methods, key->windows, &work);
    const struct work *kept = &cache->work;
    return memcmp(&cache->names, &names, sizeof names) == 0 &&
           work_arguments(kept) == work_arguments(&work) && kept->channels == work.channels &&
           kept->protocol == work.protocol && kept->sliced.plan.image == work.sliced.plan.image &&
           kept->sliced.slice_bytes == work.sliced.slice_bytes &&
           kept->staged.plan.image == work.staged.plan.image;
}

static void check_changes(int ranks)
{
    static struct link_map link_map;
    static struct methods methods;
    link_map.layout = one_island(ranks);
    link_map_fill(&link_map, P2P_TYPE_NVLINK);
    const struct settings settings = {0};
    const struct link_model model =
        link_model_for(&link_map, (struct gpu_sharing){1, 128}, &settings);
    methods_init(&methods, &model, &link_map.layout, &settings);
    methods.multicast = true;
    struct plan_store store = {0};
    cr_assert_eq(plan_store_build(&store, &link_map.layout, 0, methods.plans, NULL), MUSTER_OK);

    struct rng rng = rng_create(0);
    struct method_cache cache = {0};
    struct cache_key key = {.bytes = GIB};
    int through_switch = 0;
    for (int call = 0; call < 20000; call++) {
        change_one(&key, ranks, &rng);
        methods.windows_unbound = key.unbound;
        method_cache_update(&cache, &methods, key.windows, &key.call, key.bytes);
        if (!equals_fresh_choice(&cache, &methods, &key))
            cr_assert_fail("call %d kept %s", call, cache.names.zero_copy);
        through_switch += cache.work.sliced.plan.multicast;
    }
    cr_expect(ranks == 1 || through_switch > 0);
    plan_store_free(&store, &device_host);
}

Test(method_cache, follows_a_change_in_any_part_of_its_key)
{
    check_changes(8);
}

/* A lone rank's zero-copy plans have no peers, and so are not marked as zero-copy. */
Test(method_cache, names_the_method_of_a_lone_rank)
{
    check_changes(1);
}
