/* What must hold of the engine's choices however the cost model is tuned. */
#include <criterion/criterion.h>
#include <string.h>

#include "engine/algorithms/plan_store.h"
#include "engine/tuning/select_algorithm.h"
#include "engine/tuning/select_p2p.h"
#include "kernels/executor.h"
#include "tests/engine/plan/plan_fixture.h"
#include "tests/support/rng.h"
#include "tests/transport/p2p/link_map_fixture.h"

TestSuite(methods, .timeout = 120);

struct machine {
    enum p2p_type worst; /* of one pair; the others are as good as they can be */
    struct gpu_sharing gpu_sharing;
    int family; /* -1 for any, like the next */
    int protocol;
    struct settings settings;
    struct methods methods;
    enum operation operation;
    uint64_t bytes;
    bool windows;
};

static void require(const struct machine *machine, bool holds, const char *what)
{
    if (!holds)
        cr_assert_fail(
            "%s fails: %s, reach %d, %d ranks, %d blocks, at most %d channels, algorithm %d, "
            "protocol %d, %lu bytes, %s windows",
            what, operation_names[machine->operation], machine->worst, machine->methods.ranks,
            machine->gpu_sharing.blocks, machine->settings.max_channels, machine->family,
            machine->protocol, machine->bytes, machine->windows ? "with" : "without");
}

#define HOLDS(condition) require(machine, condition, #condition)

/* A lone rank on a GPU has no link but to itself. */
static bool may_be_zero_copy(const struct machine *machine)
{
    return machine->windows && machine->protocol != PROTOCOL_LL &&
           (machine->worst <= P2P_TYPE_NVLINK || machine->worst == P2P_TYPE_CPU ||
            machine->methods.ranks == 1);
}

static void check_fifo_sizes(const struct machine *machine)
{
    const struct fifo_sizes *sizes = &machine->methods.sizes;
    const int limit = machine->settings.max_channels;
    HOLDS(sizes->channels >= 1 && sizes->channels <= size_max(machine->gpu_sharing.blocks, 1));
    HOLDS(limit == 0 || sizes->channels <= (uint32_t)limit);
    for (int protocol = 0; protocol <= PROTOCOL_SIMPLE; protocol++) {
        const uint32_t slot = sizes->slot_bytes[protocol];
        HOLDS(slot > 0 && slot % 16 == 0 && slot < 1U << HEADER_LENGTH_BITS);
    }
    HOLDS(sizes->ctrl_bytes % 128 == 0 &&
          sizes->ctrl_bytes >= FIFO_CTRL_BYTES + FIFO_DEPTH * 2 * sizes->slot_bytes[PROTOCOL_LL]);
    HOLDS(machine->worst != P2P_TYPE_CPU ||
          (sizes->channels == 1 && sizes->slot_bytes[PROTOCOL_LL] <= CPU_LL_SLOT_BYTES));
}

/* Cuts at multiples of 16 bytes split no element, and keep an aligned buffer aligned. */
static void check_sliced_plan(const struct machine *machine, const struct sliced_plan *sliced,
                              int protocol)
{
    HOLDS(sliced->plan.chunks * sliced->chunk_bytes >= machine->bytes);
    HOLDS(sliced->slice_bytes > 0 && sliced->slice_bytes % 16 == 0);
    HOLDS(collective_buffers(machine->operation).is_sharded
              ? sliced->chunk_bytes * machine->methods.ranks == machine->bytes
              : sliced->chunk_bytes % 16 == 0);
    HOLDS(sliced->plan.zero_copy || machine->methods.ranks == 1 ||
          sliced->slice_bytes <= machine->methods.sizes.slot_bytes[protocol]);
}

static void check_choice(const struct machine *machine, uint32_t channels, int protocol)
{
    HOLDS(channels >= 1 && channels <= machine->methods.sizes.channels);
    HOLDS(machine->protocol < 0 || machine->protocol == protocol);
}

static bool same_sliced_plan(const struct sliced_plan *a, const struct sliced_plan *b)
{
    return a->plan.image == b->plan.image && a->chunk_bytes == b->chunk_bytes &&
           a->slice_bytes == b->slice_bytes;
}

/* Ranks do not know where each other's buffers lie, so that must not change what they choose. */
static void check_work(const struct machine *machine)
{
    static const char *const prefixes[] = {"", "one-shot/", "two-shot/", "ring/", "tree/"};
    static const uint64_t peer_offsets[1];
    struct work plain = {.bytes = machine->bytes,
                         .operation = machine->operation,
                         .root = collective_has_root(machine->operation)
                                     ? machine->bytes % machine->methods.ranks
                                     : 0};
    struct work work = plain;
    work.input_peer_offsets = work.output_peer_offsets = peer_offsets;
    const char *name = select_algorithm_name_for(
        select_algorithm(&machine->methods, machine->windows, &work), &work);
    const char *plain_name = select_algorithm_name_for(
        select_algorithm(&machine->methods, machine->windows, &plain), &plain);
    HOLDS(work.protocol == plain.protocol && work.channels == plain.channels &&
          same_sliced_plan(&work.sliced, &plain.sliced) &&
          same_sliced_plan(&work.staged, &plain.staged));
    const bool has_family =
        machine->operation == OPERATION_ALL_REDUCE || machine->family == ALGORITHM_ONE_SHOT;
    HOLDS(!has_family || strstr(name, prefixes[machine->family + 1]) == name);
    HOLDS(!strstr(plain_name, "zero-copy"));
    HOLDS(!work.sliced.plan.zero_copy || strstr(name, "zero-copy"));
    if (may_be_zero_copy(machine) && machine->bytes >= GIB && machine->methods.ranks > 1 &&
        machine->family < 0)
        HOLDS(work.sliced.plan.zero_copy);
    check_choice(machine, work.channels, work.protocol);
    check_sliced_plan(machine, &work.sliced, work.protocol);
    if (work.sliced.plan.zero_copy) {
        HOLDS(may_be_zero_copy(machine) && work.protocol == PROTOCOL_SIMPLE);
        HOLDS(!work.staged.plan.zero_copy);
        check_sliced_plan(machine, &work.staged, work.protocol);
    }
}

static void check_p2p_ops(const struct machine *machine)
{
    char target = 0;
    struct p2p_op items[] = {{.kind = P2P_OP_SEND},
                             {.kind = P2P_OP_RECEIVE},
                             {.kind = P2P_OP_RECEIVE, .target = &target},
                             {.kind = P2P_OP_LOCAL, .target = &target}};
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        items[i].bytes = machine->bytes;
        select_p2p(&machine->methods, machine->windows, &machine->methods.sizes, false, &items[i]);
        HOLDS(items[i].slice_bytes > 0 && items[i].channels >= 1 &&
              items[i].channels <= machine->methods.sizes.channels);
    }
    const struct p2p_op *send = &items[0];
    check_choice(machine, send->channels, send->protocol);
    HOLDS(send->slice_bytes <= machine->methods.sizes.slot_bytes[send->protocol]);
    HOLDS(!send->zero_copy_slices || may_be_zero_copy(machine));
    HOLDS(!items[3].zero_copy_slices);
    const uint64_t written = (uint64_t)send->zero_copy_slices * send->slice_bytes;
    HOLDS(send->zero_copy_slices <= 1 || written * send->channels <= send->bytes);
    HOLDS(!send->zero_copy_slices || send->bytes < GIB || written >= 28 * KIB);
    for (int i = 1; i <= 2; i++)
        HOLDS(items[i].protocol == send->protocol && items[i].channels == send->channels &&
              items[i].slice_bytes == send->slice_bytes &&
              items[i].zero_copy_slices == send->zero_copy_slices);
}

/* From one byte to a terabyte: about each power of two, and somewhere between. */
static void check_sizes(struct machine *machine, struct rng *rng)
{
    for (uint64_t power = 1; power <= KIB * GIB; power *= 2) {
        machine->bytes = rng_one_in(rng, 2) ? power + rng_below(rng, power)
                                            : size_max(1, power - 1 + rng_below(rng, 3));
        machine->windows = rng_one_in(rng, 2);
        machine->operation = rng_below(rng, COLLECTIVE_COUNT);
        if (collective_buffers(machine->operation).is_sharded)
            machine->bytes = size_round_up(machine->bytes, machine->methods.ranks);
        check_work(machine);
        check_p2p_ops(machine);
    }
}

static void check_machine(struct machine *machine, const struct layout *layout,
                          const struct plan *const *plans, struct rng *rng)
{
    const int ranks = layout->ranks;
    static struct link_map link_map;
    link_map.layout = *layout;
    link_map_fill(&link_map, machine->worst == P2P_TYPE_CPU ? P2P_TYPE_CPU : P2P_TYPE_SAME_GPU);
    if (ranks > 1)
        link_map.p2p_type[ranks - 1][0] = link_map.p2p_type[0][ranks - 1] = machine->worst;

    for (int i = 0; i < (ALGORITHM_TREE + 2) * 3; i++) {
        machine->gpu_sharing.ranks_per_gpu = machine->worst == P2P_TYPE_SAME_GPU ? ranks : 1;
        machine->gpu_sharing.blocks =
            1 + (int)rng_below(rng, 160 / machine->gpu_sharing.ranks_per_gpu);
        machine->family = i / 3 - 1;
        machine->protocol = i % 3 - 1;
        machine->settings = (struct settings){0};
        if (machine->family >= 0)
            machine->settings.algorithms = selection_of(1U << machine->family);
        if (machine->protocol >= 0)
            machine->settings.protocols = selection_of(1U << machine->protocol);
        if (rng_one_in(rng, 3))
            machine->settings.max_channels = 1 + (int)rng_below(rng, 100);
        if (rng_one_in(rng, 3))
            machine->settings.min_ctas = (int)rng_below(rng, 100);
        if (rng_one_in(rng, 3))
            machine->settings.buffer_bytes = 1 + (int)rng_below(rng, 1 << rng_below(rng, 30));
        const struct link_model model =
            link_model_for(&link_map, machine->gpu_sharing, &machine->settings);
        methods_init(&machine->methods, &model, layout, &machine->settings);
        memcpy(machine->methods.plans, plans, sizeof machine->methods.plans);
        for (int k = 0; k < COLLECTIVE_COUNT; k++)
            HOLDS(machine->methods.starts[k] < machine->methods.starts[k + 1]);
        check_fifo_sizes(machine);
        check_sizes(machine, rng);
    }
}

Test(methods, every_choice_can_be_run_on_every_class_of_link_with_1_to_128_ranks)
{
    struct rng rng = rng_create(0);
    for (int ranks = 1; ranks <= ISLAND_MAX_RANKS; ranks++) {
        const struct layout layout = one_island(ranks);
        struct plan_store store = {0};
        const struct plan *plans[ALGORITHM_COUNT];
        cr_assert_eq(plan_store_build(&store, &layout, 0, plans, NULL), MUSTER_OK);
        for (int p2p_type = 0; p2p_type < P2P_TYPE_COUNT; p2p_type++)
            check_machine(&(struct machine){.worst = p2p_type}, &layout, plans, &rng);
        plan_store_free(&store, &device_host);
    }
}

static const struct methods *methods_on(enum p2p_type p2p_type, int ranks, int max_channels)
{
    static struct link_map link_map;
    static struct methods methods;
    link_map.layout = one_island(ranks);
    link_map_fill(&link_map, p2p_type);
    const int ranks_per_gpu = p2p_type == P2P_TYPE_SAME_GPU ? ranks : 1;
    const struct settings settings = {.max_channels = max_channels};
    const struct link_model model = link_model_for(
        &link_map, (struct gpu_sharing){ranks_per_gpu, 128 / ranks_per_gpu}, &settings);
    methods_init(&methods, &model, &link_map.layout, &settings);
    return &methods;
}

static const char *message_on(enum p2p_type p2p_type, int ranks, uint64_t bytes)
{
    const struct methods *methods = methods_on(p2p_type, ranks, 0);
    struct p2p_op p2p_op = {.bytes = bytes, .operation = OPERATION_P2P};
    return select_p2p(methods, true, &methods->sizes, false, &p2p_op);
}

static const char *all_reduce_on_one_gpu(int ranks, int channels, bool windows, uint64_t bytes)
{
    const struct work work = {.bytes = bytes, .operation = OPERATION_ALL_REDUCE};
    return select_algorithm_name(
        select_algorithm_fastest(methods_on(P2P_TYPE_SAME_GPU, ranks, channels), windows, &work));
}

/* Each was the fastest by a wide margin when all methods were measured on an H200. */
Test(methods, a_shared_gpu_gets_the_kernels_of_fixed_shape_where_they_are_fastest)
{
    cr_expect_str_eq(all_reduce_on_one_gpu(8, 0, false, 32 * KIB), "one-shot/LL");
    cr_expect_str_eq(all_reduce_on_one_gpu(8, 0, false, 256 * KIB), "two-shot/LL");
    cr_expect_str_eq(all_reduce_on_one_gpu(8, 0, false, 2 * MIB), "two-shot/Simple");
    cr_expect_str_eq(all_reduce_on_one_gpu(4, 0, false, MIB), "two-shot/LL");
    cr_expect_str_eq(all_reduce_on_one_gpu(8, 0, true, 512 * KIB), "two-shot/zero-copy");
    cr_expect_str_eq(all_reduce_on_one_gpu(8, 1, true, 64 * KIB), "two-shot/zero-copy");
    cr_expect_str_eq(all_reduce_on_one_gpu(2, 2, false, 256 * MIB), "two-shot/Simple");
}

Test(methods, a_window_does_not_slow_small_calls_on_plain_buffers)
{
    for (uint64_t bytes = KIB; bytes <= 256 * KIB; bytes *= 2)
        cr_expect_str_eq(all_reduce_on_one_gpu(8, 0, true, bytes),
                         all_reduce_on_one_gpu(8, 0, false, bytes));
}

Test(methods, a_send_uses_ll_while_it_fits_the_slots_and_its_share_of_the_nvlinks)
{
    cr_expect_str_eq(message_on(P2P_TYPE_SAME_GPU, 2, 512 * KIB), "send/LL");
    cr_expect_str_neq(message_on(P2P_TYPE_SAME_GPU, 2, 512 * KIB + 1), "send/LL");
    cr_expect_str_eq(message_on(P2P_TYPE_NVLINK, 8, 128 * KIB), "send/LL");
    cr_expect_str_neq(message_on(P2P_TYPE_NVLINK, 8, 160 * KIB), "send/LL");
    cr_expect_str_eq(message_on(P2P_TYPE_CPU, 2, KIB), "send/Simple");
    cr_expect_str_eq(message_on(P2P_TYPE_CPU, 2, 8 * KIB), "send/zero-copy");
}
