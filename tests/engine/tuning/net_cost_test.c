/* What the cost model chooses in jobs of several islands. */
#include <criterion/criterion.h>
#include <string.h>

#include "engine/algorithms/plan_store.h"
#include "engine/tuning/select_algorithm.h"
#include "tests/engine/plan/plan_fixture.h"

TestSuite(net_cost, .timeout = 120);

/* The tests have their own model, so that they outlast any tuning of the engine's model. */
static const struct link_model infiniband = {
    .net = {.hop_us = {3, 8},
            .gbps = {10, 48},
            .host_gbps = 380,
            .slot_us = 0.3,
            .slot_bytes = 64 * KIB},
    .paths = {{2, 140, 4 * KIB, .step_bytes = 64 * KIB},
              {5, 300, 7 * KIB, .step_bytes = 784 * KIB},
              [DATA_PATH_ZERO_COPY] = {3.5, 360, 7 * KIB, .step_bytes = 56 * KIB}},
    .local_gbps = 2000,
    .fan_out = 1,
    .channels = 32,
    .budget_bytes = 64 * MIB,
    .ll_slot_bytes = 8 * KIB,
};

static struct link_model over_tcp(void)
{
    struct link_model model = infiniband;
    model.net = (struct net_model){.hop_us = {20, 25},
                                   .gbps = {0.5, 2},
                                   .host_gbps = 2,
                                   .slot_us = 4,
                                   .slot_bytes = 256 * KIB};
    model.channels = 2;
    return model;
}

static const char *const jobs[] = {"2x8",  "16x8",    "128x8",    "2x1",  "2x2",
                                   "64x1", "3x8,1x7", "~1x8,5x2", "2x16", "1x120,600x1"};

struct net_job {
    const char *text;
    struct layout layout;
    struct plan_store store;
    struct methods methods;
};

static struct net_job *job_open(const char *text)
{
    struct net_job *job = calloc(1, sizeof *job);
    cr_assert_not_null(job);
    job->text = text;
    job->layout = islands_of(text);
    job->store.defers_roots = job->layout.ranks > 1024;
    memset(job->store.wanted, true, sizeof job->store.wanted);
    cr_assert_eq(plan_store_build(&job->store, &job->layout, 0, job->methods.plans, NULL),
                 MUSTER_OK);
    return job;
}

static void job_init_methods(struct net_job *job, struct link_model model, struct settings settings)
{
    const struct plan *plans[ALGORITHM_COUNT];
    memcpy(plans, job->methods.plans, sizeof plans);
    methods_init(&job->methods, &model, &job->layout, &settings);
    memcpy(job->methods.plans, plans, sizeof plans);
}

static void job_close(struct net_job *job)
{
    plan_store_free(&job->store, &device_host);
    free(job);
}

static const char *choose(const struct net_job *job, enum operation operation, uint64_t bytes,
                          struct work *work)
{
    const int unit = collective_buffers(operation).is_sharded ? job->layout.ranks : 1;
    *work = (struct work){.bytes = size_round_up(bytes, unit), .operation = operation};
    return select_algorithm(&job->methods, false, work).staged;
}

static const enum operation planned[] = {OPERATION_ALL_REDUCE, OPERATION_ALL_GATHER,
                                         OPERATION_REDUCE_SCATTER, OPERATION_BROADCAST,
                                         OPERATION_REDUCE};

static void expect_runnable(const struct net_job *job, enum operation operation,
                            struct settings settings)
{
    const struct fifo_sizes *sizes = &job->methods.sizes;
    for (uint64_t bytes = 1; bytes <= KIB * GIB; bytes = bytes * 3 + 1) {
        struct work work;
        const char *name = choose(job, operation, bytes, &work);
        const struct sliced_plan *sliced = &work.sliced;
        const uint32_t slot = sizes->slot_bytes[work.protocol];
        const bool is_ll = work.protocol == PROTOCOL_LL;
        const bool fills_slots = sliced->chunk_bytes < (uint64_t)16 * slot * sizes->channels ||
                                 sliced->slice_bytes >= 0.9 * slot;
        if (sliced->plan.zero_copy || sliced->plan.chunks * sliced->chunk_bytes < work.bytes ||
            sliced->slice_bytes == 0 || sliced->slice_bytes % 16 != 0 ||
            sliced->slice_bytes > slot || !fills_slots || work.channels < 1 ||
            work.channels > sizes->channels ||
            strcmp(strchr(name, '/'), is_ll ? "/LL" : "/Simple") != 0 ||
            !selection_allows(&settings.protocols, operation, work.protocol))
            cr_assert_fail("%s of %lu bytes on %s: %s in slices of %u on %d channels",
                           operation_names[operation], bytes, job->text, name, sliced->slice_bytes,
                           work.channels);
    }
}

Test(net_cost, every_choice_can_be_run_and_long_ones_fill_their_slots)
{
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        struct net_job *job = job_open(jobs[i]);
        static const unsigned families[] = {0xff & ~(1 << ALGORITHM_RAIL_RINGS),
                                            1 << ALGORITHM_RING, 1 << ALGORITHM_TREE,
                                            1 << ALGORITHM_RAIL_RINGS | 1 << ALGORITHM_RING};
        static const unsigned protocols[] = {0xff, 1 << PROTOCOL_LL, 1 << PROTOCOL_SIMPLE};
        for (int k = 0; k < 2 * 3 * 4; k++) {
            const struct settings settings = {.algorithms = selection_of(families[k / 2 / 3]),
                                              .protocols = selection_of(protocols[k / 2 % 3])};
            job_init_methods(job, k % 2 ? over_tcp() : infiniband, settings);
            const int *starts = job->methods.starts;
            const bool *sent = job->methods.as_p2p;
            cr_assert(sent[OPERATION_GATHER] && sent[OPERATION_SCATTER]);
            for (size_t n = 0; n < COUNT_OF(planned); n++) {
                cr_assert(starts[planned[n]] < starts[planned[n] + 1]);
                expect_runnable(job, planned[n], settings);
            }
        }
        job_close(job);
    }
}

struct expected_choice {
    const char *job;
    enum operation operation;
    uint64_t bytes;
    const char *name;
    int chunks; /* which tell the forms of a family apart */
};

static void expect_choice(struct expected_choice expected, struct link_model model,
                          struct settings settings)
{
    struct net_job *job = job_open(expected.job);
    struct work work;
    job_init_methods(job, model, settings);
    const char *name = choose(job, expected.operation, expected.bytes, &work);
    name = name ? name : "none";
    cr_expect(strcmp(name, expected.name) == 0 && work.sliced.plan.chunks == expected.chunks,
              "%s of %lu bytes on %s: %s in %d chunks", operation_names[expected.operation],
              expected.bytes, expected.job, name, work.sliced.plan.chunks);
    job_close(job);
}

Test(net_cost, small_operations_take_the_fewest_hops_and_large_ones_the_fewest_bytes)
{
    static const struct expected_choice choices[] = {
        {"2x1", OPERATION_ALL_REDUCE, 8, "one-shot/LL", 1},
        {"2x1", OPERATION_ALL_REDUCE, GIB, "hierarchical/Simple", 6},
        {"2x8", OPERATION_ALL_REDUCE, 8, "tree/LL", 2},
        {"2x8", OPERATION_ALL_REDUCE, GIB, "hierarchical/Simple", 48},
        {"2x8", OPERATION_ALL_GATHER, GIB, "hierarchical/Simple", 16},
        {"16x8", OPERATION_ALL_REDUCE, 8, "tree/LL", 2},
        {"16x8", OPERATION_ALL_REDUCE, GIB, "hierarchical/Simple", 256},
        {"16x8", OPERATION_REDUCE_SCATTER, 8, "hierarchical/LL", 128},
        {"16x8", OPERATION_BROADCAST, 8, "tree/LL", 1},
        {"16x8", OPERATION_BROADCAST, GIB, "hierarchical/Simple", 24},
        {"128x8", OPERATION_ALL_REDUCE, 8, "tree/LL", 2},
        {"128x8", OPERATION_ALL_REDUCE, 16 * MIB, "tree/Simple", 16},
        {"128x8", OPERATION_ALL_REDUCE, 16 * GIB, "hierarchical/Simple", 2048},
        {"128x8", OPERATION_REDUCE, 8, "tree/LL", 1},
        {"128x8", OPERATION_REDUCE, 4 * GIB, "hierarchical/Simple", 24},
        {"64x1", OPERATION_ALL_REDUCE, 8, "tree/LL", 2},
        {"64x1", OPERATION_ALL_REDUCE, 4 * GIB, "hierarchical/Simple", 128},
        {"64x1", OPERATION_BROADCAST, 8, "tree/LL", 1},
        {"64x1", OPERATION_BROADCAST, GIB, "hierarchical/Simple", 3},
        {"3x8,1x7", OPERATION_ALL_REDUCE, 8, "tree/LL", 2},
        {"3x8,1x7", OPERATION_ALL_REDUCE, GIB, "hierarchical/Simple", 56},
        {"3x8,1x7", OPERATION_ALL_GATHER, GIB, "hierarchical/Simple", 31},
        {"1x120,2400x1", OPERATION_ALL_REDUCE, 16 * GIB, "ring/Simple", 2520},
    };
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        expect_choice(choices[i], infiniband, (struct settings){0});
        expect_choice(choices[i], over_tcp(), (struct settings){0});
    }
}

Test(net_cost, a_named_family_binds_all_reduce_and_any_other_collective_that_has_it)
{
    static const struct {
        int family;
        struct expected_choice expected;
    } cases[] = {
        {ALGORITHM_RING, {"2x8", OPERATION_ALL_REDUCE, 8, "ring/LL", 16}},
        {ALGORITHM_TREE, {"2x8", OPERATION_ALL_REDUCE, GIB, "tree/Simple", 16}},
        {ALGORITHM_HIERARCHICAL, {"2x8", OPERATION_BROADCAST, 8, "hierarchical/LL", 8}},
        {ALGORITHM_ONE_SHOT, {"2x2", OPERATION_ALL_REDUCE, GIB, "one-shot/Simple", 1}},
        {ALGORITHM_ONE_SHOT, {"2x8", OPERATION_ALL_REDUCE, 8, "none", 0}},
        {ALGORITHM_TWO_SHOT, {"2x8", OPERATION_ALL_REDUCE, GIB, "none", 0}},
        {ALGORITHM_TREE, {"2x8", OPERATION_ALL_GATHER, GIB, "hierarchical/Simple", 16}},
        {ALGORITHM_TREE, {"1x8", OPERATION_ALL_REDUCE, 8, "tree/LL", 2}},
        {ALGORITHM_HIERARCHICAL, {"1x8", OPERATION_ALL_REDUCE, 8, "none", 0}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_choice(cases[i].expected, infiniband,
                      (struct settings){.algorithms = selection_of(1U << cases[i].family)});
}
