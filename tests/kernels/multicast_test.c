/*
 * Executors run the plans for an NVSwitch. The CPU executor emulates the switch by itself. A GPU's
 * kernels get an emulated switch, and its queued works get those plans whatever the engine chose.
 */
#include "engine/comm.h"
#include "tests/engine/call_list.h"
#include "tests/kernels/cuda/emulated_switch.h"

TestSuite(multicast_plans, .timeout = 240);
TestSuite(gpu_multicast_plans, .timeout = 120);

enum { OPERATIONS = OPERATION_REDUCE_SCATTER + 1 };

static struct test_job_config test_job_of(bool gpu, int ranks, size_t arena_bytes)
{
    return (struct test_job_config){.gpu = gpu,
                                    .ranks = ranks,
                                    .window = WINDOW_MUSTER_ALLOC,
                                    .arena_bytes = arena_bytes,
                                    .protocol = "Simple",
                                    .channels = "3",
                                    .same_gpu = true};
}

/* Some calls are made of whole vectors, and some take several slices of the long plans. */
static struct test_call random_call(struct rng *rng, int ranks)
{
    struct test_call call = {.operation = rng_below(rng, OPERATIONS)};
    do {
        call.type = rng_below(rng, TYPE_COUNT);
        call.op = rng_below(rng, OP_COUNT);
    } while (!multicast_reduces(call.type, call.op));
    const size_t largest =
        (call.operation == OPERATION_ALL_REDUCE ? 600 * KIB : 600 * KIB / ranks) /
        type_size(call.type);
    call.count = 1 + rng_below(rng, rng_one_in(rng, 3) ? largest : rng_one_in(rng, 3) ? 8 : 2000);
    call.count = rng_one_in(rng, 2) ? size_round_up(call.count, 8) : call.count;
    call.placement = rng_one_in(rng, 2) ? PLACE_ALIGNED : rng_below(rng, PLACEMENT_COUNT);
    call.in_place = rng_one_in(rng, 2);
    call.plain_outputs = rng_one_in(rng, 2) ? 0 : rng_one_in(rng, 2) ? ALL_RANKS : 2;
    return call;
}

static void run_random_calls(struct test_job *job, const void *context)
{
    (void)context;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(job->config.ranks);
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 12; i++)
            call_list_add(&list, random_call(&rng, job->config.ranks));
        call_list_run(&list);
    }
}

Test(multicast_plans, random_calls_are_exact_on_one_host_and_across_hosts)
{
    static const char *const layouts[] = {"a", "aa", "aaaaa", "aabb", "abaab", "aabbbccdd"};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct test_job_config config = test_job_of(false, (int)strlen(layouts[i]), 16 * MIB);
        config.hosts = layouts[i];
        config.algorithm = strchr(layouts[i], 'b') ? "NVLSTree" : "NVLS";
        config.style = i == 2 || i == 3 ? TEST_JOB_THREADS : TEST_JOB_ONE_THREAD;
        test_job_run(&config, run_random_calls, NULL);
    }
}

Test(multicast_plans, host_memory_runs_them_when_they_are_asked_for)
{
    struct test_call calls[3 * OPERATIONS + 1] = {0};
    for (int i = 0; i < 3 * OPERATIONS; i++)
        calls[i] = (struct test_call){.type = MUSTER_HALF,
                                      .count = 70000 + (i % 3 == 1),
                                      .operation = i / 3,
                                      .plain_inputs = i % 3 == 2 ? ALL_RANKS : 0,
                                      .method = i % 3 ? "NVLS/Simple" : "NVLS/zero-copy"};
    struct test_job_config config = test_job_of(false, 3, 8 * MIB);
    config.algorithm = "NVLS";
    test_job_run(&config, call_list_run_array, calls);

    for (int i = 0; i < 3; i++)
        calls[i].method = i ? "NVLSTree/Simple" : "NVLSTree/zero-copy";
    calls[3].count = 0;
    config.ranks = 4;
    config.hosts = "aabb";
    config.algorithm = "NVLSTree";
    test_job_run(&config, call_list_run_array, calls);
}

/* ---- On a GPU. The scratch is the start of each rank's registered arena. */

/* A slice is longer than the worker warps take in one pass, and there are more slices than blocks.
 */
enum {
    SLICE_BYTES = 65 * KIB,
    SCRATCH_SLOTS = 2 * EMULATED_SWITCH_RANKS,
    SCRATCH_BYTES = 3 * SCRATCH_SLOTS * SLICE_BYTES
};

static struct sliced_plan sliced_plan_of(const muster_comm *comm, const struct algorithm *algorithm,
                                         const struct work *work)
{
    int index = 0;
    while (algorithms[index] != algorithm)
        index++;
    const struct plan *plan = comm->methods.plans[index];
    const uint64_t chunk = size_divide_up(work->bytes, plan->chunks);
    return (struct sliced_plan){
        *plan, work->operation == OPERATION_ALL_REDUCE ? size_round_up(chunk, 16) : chunk,
        .slice_bytes = SLICE_BYTES};
}

/* As the engine does, this gives zero-copy only whole vectors, and fewer channels. */
static void use_multicast_plans(const muster_comm *comm, struct work *work)
{
    static const struct algorithm *const plans[OPERATIONS][2] = {
        [OPERATION_ALL_REDUCE] = {&all_reduce_nvls, &all_reduce_nvls_interleaved},
        [OPERATION_ALL_GATHER] = {&all_gather_nvls, &all_gather_nvls_staged},
        [OPERATION_REDUCE_SCATTER] = {&reduce_scatter_nvls, &reduce_scatter_nvls_staged}};
    const bool whole = work->bytes % ((uint64_t)comm->ranks * MULTICAST_VECTOR) == 0;
    work->staged = sliced_plan_of(comm, plans[work->operation][1], work);
    work->sliced = sliced_plan_of(comm, plans[work->operation][!whole], work);
    work->sliced.idle_channels = whole && work->channels > 1;
}

static struct multicast_view emulated_view(const struct job_rank *self, const struct work *work)
{
    const uint64_t offset = EMULATED_SWITCH_BASE - (uintptr_t)self->registered;
    const uint64_t input =
        work->operation == OPERATION_ALL_GATHER ? 0 : (uintptr_t)work->input + offset;
    const uint64_t output =
        work->operation == OPERATION_REDUCE_SCATTER ? 0 : (uintptr_t)work->output + offset;
    const bool suits = work->input_peer_offsets && work->output_peer_offsets &&
                       ((uintptr_t)work->input | (uintptr_t)work->output) % MULTICAST_VECTOR == 0;
    return (struct multicast_view){(const char *)input, (char *)output,
                                   suits ? input << 32 ^ output : 0};
}

static void post_call_list(struct call_list *list, const struct job_rank *self,
                           uint64_t keyless_ranks)
{
    struct group *group = &self->comm->group;
    struct endpoint endpoint = self->comm->device.executor->endpoint;
    endpoint.scratch = (struct scratch){self->registered, (char *)EMULATED_SWITCH_BASE, NULL,
                                        SCRATCH_SLOTS, SLICE_BYTES};
    REQUIRE_COMM(list->job, self, muster_group_begin(self->comm));
    call_list_post(list, self);
    for (struct work *work = group->works; work < group->works + group->work_count; work++) {
        use_multicast_plans(self->comm, work);
        work->multicast = emulated_view(self, work);
        work->multicast.key *= !(keyless_ranks >> self->rank & 1);
        REQUIRE(list->job, emulated_switch_launch(&endpoint, work, self->stream),
                "cannot launch a kernel");
    }
    group->work_count = 0;
}

struct switch_case {
    struct test_call call;
    uint64_t keyless_ranks;
};

/* The last word of a chunk may reach beyond its end. */
static bool is_whole(uint64_t switched, uint64_t whole)
{
    return switched >= whole && switched < whole + 2 * KIB;
}

static void run_case(struct test_job *job, struct switch_case test)
{
    static const struct test_call reductions[] = {{.type = MUSTER_FLOAT, .op = MUSTER_SUM},
                                                  {.type = MUSTER_DOUBLE, .op = MUSTER_SUM},
                                                  {.type = MUSTER_INT32, .op = MUSTER_MIN},
                                                  {.type = MUSTER_UINT32, .op = MUSTER_MAX}};
    struct emulated_switch state = {.ranks = job->config.ranks};
    for (int i = 0; i < job->count; i++)
        state.arenas[i] = job->locals[i].registered;
    REQUIRE(job, emulated_switch_set(&state), "cannot set the switch up");

    struct call_list list = {.job = job, .end = SCRATCH_BYTES};
    uint64_t reduced = 0;
    uint64_t stored = 0;
    for (size_t i = 0; i < OPERATIONS * COUNT_OF(reductions); i++) {
        struct test_call call = test.call;
        call.type = reductions[i / OPERATIONS].type;
        call.op = reductions[i / OPERATIONS].op;
        call.operation = i % OPERATIONS;
        call.in_place = i % 2;
        const uint64_t whole = call.count * type_size(call.type) * state.ranks;
        call.count *= call.operation == OPERATION_ALL_REDUCE ? state.ranks : 1;
        reduced += call.operation == OPERATION_ALL_GATHER ? 0 : whole;
        stored += call.operation == OPERATION_REDUCE_SCATTER ? 0 : whole;
        call_list_add(&list, call);
    }
    call_list_fill(&list);
    for (int i = 0; i < job->count; i++)
        post_call_list(&list, test_job_select(job, i), test.keyless_ranks);
    test_job_end_groups(job);
    call_list_check(&list);
    REQUIRE(job, emulated_switch_get(&state), "cannot read the switch");
    REQUIRE(job, is_whole(state.reduced_bytes, reduced) && is_whole(state.stored_bytes, stored),
            "with %zu elements, the switch reduced %llu bytes of %lu, and stored %llu of %lu",
            test.call.count, state.reduced_bytes, reduced, state.stored_bytes, stored);
}

static void run_with_a_switch(struct test_job *job, const void *context)
{
    (void)context;
    static const struct switch_case cases[] = {
        {{.count = 4}, 0},
        {{.count = 1}, 0},
        {{.count = 80000}, 0},
        {{.count = 160001}, 0},
        {{.count = 80004, .placement = PLACE_SHIFTED_ALIKE}, 0},
        {{.count = 80008, .placement = PLACE_SCATTERED}, 0},
        {{.count = 80012}, 2},
        {{.count = 80016}, ALL_RANKS},
        {{.count = 80020, .plain_outputs = 1}, 0},
        {{.count = 1000}, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        run_case(job, cases[i]);
}

Test(gpu_multicast_plans, a_switch_gets_every_byte_from_the_buffers_or_else_from_scratch)
{
    for (int ranks = 3; ranks <= EMULATED_SWITCH_RANKS; ranks += 5) {
        const struct test_job_config config = test_job_of(true, ranks, 32 * MIB * ranks);
        test_job_run(&config, run_with_a_switch, NULL);
    }
}
