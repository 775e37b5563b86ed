/* A choice that is reused must be the one that would be made afresh. */
#include <criterion/criterion.h>
#include <string.h>

#include "engine/algorithms/plan_store.h"
#include "engine/api/method_cache.h"
#include "tests/engine/plan/plan_fixture.h"
#include "tests/support/rng.h"

TestSuite(last_choice, .timeout = 60);

static void change_one(struct grounds *grounds, int ranks, struct dice *dice)
{
    switch (dice_below(dice, 8)) {
    case 0:
        grounds->bytes = (uint64_t)ranks * 8 << dice_below(dice, 26);
        break;
    case 1:
        grounds->root = collective_has_root(grounds->operation) ? dice_below(dice, ranks) : 0;
        break;
    case 2:
        grounds->operation = dice_below(dice, COLLECTIVE_COUNT);
        grounds->root = collective_has_root(grounds->operation) ? grounds->root : 0;
        break;
    case 3:
        grounds->type = dice_below(dice, TYPE_COUNT);
        break;
    case 4:
        grounds->op = dice_below(dice, OP_COUNT);
        break;
    case 5:
        grounds->windows = !grounds->windows;
        break;
    case 6:
        grounds->multicast = !grounds->multicast;
        break;
    default:
        break;
    }
}

static bool is_afresh(const struct method_cache *last, const struct methods *methods,
                      struct grounds grounds)
{
    static const uint64_t shifts[1];
    struct work work = {.bytes = grounds.bytes,
                        .root = grounds.root,
                        .operation = grounds.operation,
                        .type = grounds.type,
                        .op = grounds.op};
    const char *staged = select_algorithm(methods, grounds.windows, &work);
    work.input_peer_offsets = work.output_peer_offsets = shifts;
    const char *method = select_algorithm(methods, grounds.windows, &work);
    const struct work *kept = &last->work;
    return last->method == method && last->staged_method == staged &&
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
    memset(link_map.p2p_type, P2P_TYPE_NVLINK, sizeof link_map.p2p_type);
    const struct settings settings = {0};
    const struct link_model model =
        link_model_for(&link_map, (struct gpu_sharing){1, 128}, &settings);
    methods_init(&methods, &model, &link_map.layout, &settings);
    struct plan_store store = {0};
    cr_assert_eq(plan_store_build(&store, &link_map.layout, 0, methods.plans, NULL), MUSTER_OK);

    struct dice dice = dice_for(0);
    struct method_cache last = {0};
    struct grounds grounds = {.bytes = GIB};
    int through_switch = 0;
    for (int call = 0; call < 20000; call++) {
        change_one(&grounds, ranks, &dice);
        methods.multicast = grounds.multicast;
        method_cache_update(&last, &methods, grounds);
        if (!is_afresh(&last, &methods, grounds))
            cr_assert_fail("call %d kept %s", call, last.method);
        through_switch += last.work.sliced.plan.multicast;
    }
    cr_expect(ranks == 1 || through_switch > 0);
    plan_store_free(&store, &device_host);
}

Test(last_choice, follows_a_change_in_any_one_of_its_grounds)
{
    check_changes(8);
}

/* Its zero-copy plans have no peers, and so are not direct. */
Test(last_choice, names_the_method_of_a_lone_rank)
{
    check_changes(1);
}
