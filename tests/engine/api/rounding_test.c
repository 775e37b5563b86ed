/* Floats whose reduction is inexact still give the same bits everywhere, and every time. */
#include <string.h>

#include "kernels/cpu/reduce.h"
#include "tests/engine/test_job.h"
#include "tests/support/rng.h"

TestSuite(engine_rounding, .timeout = 120);
TestSuite(gpu_engine_rounding, .timeout = 120);

enum { RANKS = 5, BYTES = 40008 };

static const struct float_layout {
    muster_type type;
    int exponent_bits;
    int fraction_bits;
} layouts[] = {{MUSTER_HALF, 5, 10},    {MUSTER_FLOAT, 8, 23}, {MUSTER_DOUBLE, 11, 52},
               {MUSTER_BFLOAT16, 8, 7}, {MUSTER_F8E4M3, 4, 3}, {MUSTER_F8E5M2, 5, 2}};

struct sample {
    muster_type type;
    muster_op op;
    uint64_t scalars[RANKS];
    uint64_t inputs[RANKS][BYTES / sizeof(uint64_t)];
};

/* Of either sign, from 0.5 up to 2. */
static uint64_t draw_float(struct rng *rng, const struct float_layout *layout)
{
    const uint64_t binade = UINT64_C(1) << layout->fraction_bits;
    const uint64_t half = ((UINT64_C(1) << (layout->exponent_bits - 1)) - 2) * binade;
    const uint64_t sign = rng_below(rng, 2) * binade << layout->exponent_bits;
    return sign | (half + rng_below(rng, 2 * binade));
}

static void draw_sample(struct sample *sample, struct rng *rng, const struct float_layout *layout)
{
    const size_t size = type_size(layout->type);
    sample->type = layout->type;
    for (int rank = 0; rank < RANKS; rank++) {
        sample->scalars[rank] = draw_float(rng, layout);
        for (size_t at = 0; at < BYTES; at += size)
            memcpy((char *)sample->inputs[rank] + at, &(uint64_t){draw_float(rng, layout)}, size);
    }
}

/* Leaves the result in `result`, once it has found it the same on all ranks. */
static void reduce(struct test_job *job, const struct sample *sample, bool registered, char *result)
{
    char *buffers[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        const struct job_rank *self = test_job_select(job, rank);
        buffers[rank] = registered ? self->registered : self->plain;
        test_job_copy(job, self, buffers[rank], sample->inputs[rank], BYTES);
        REQUIRE_COMM(job, self, muster_group_begin(self->comm));
        REQUIRE_COMM(job, self,
                     muster_all_reduce(self->comm, buffers[rank], buffers[rank],
                                       BYTES / type_size(sample->type), sample->type, sample->op,
                                       &sample->scalars[rank], self->stream));
    }
    test_job_end_groups(job);
    for (int rank = 0; rank < RANKS; rank++) {
        char other[BYTES];
        const struct job_rank *self = test_job_select(job, rank);
        test_job_copy(job, self, rank == 0 ? result : other, buffers[rank], BYTES);
        REQUIRE(job, rank == 0 || memcmp(result, other, BYTES) == 0,
                "the %s of %s differs between ranks 0 and %d", op_names[sample->op],
                type_names[sample->type], rank);
    }
}

static void sum_in_rank_order(const struct sample *sample, char *sum)
{
    const char *sources[RANKS];
    const uint64_t *const scalars[RANKS] = {0};
    for (int rank = 0; rank < RANKS; rank++)
        sources[rank] = (const char *)sample->inputs[rank];
    cpu_reduce(&(struct cpu_reduction){sources, scalars, &sum, RANKS, 1, BYTES, sample->type,
                                       MUSTER_SUM, 0, 0, NULL});
}

static void compare_bits(struct test_job *job, const struct sample *sample)
{
    char first[BYTES];
    char second[BYTES];
    reduce(job, sample, true, first);
    reduce(job, sample, false, second);
    REQUIRE(job, memcmp(first, second, BYTES) == 0, "a window changes the %s of %s",
            op_names[sample->op], type_names[sample->type]);
    if (sample->op != MUSTER_SUM || strcmp(job->config.algorithm, "ring") == 0)
        return;
    sum_in_rank_order(sample, second);
    REQUIRE(job, memcmp(first, second, BYTES) == 0, "the sum of %s is not the one in rank order",
            type_names[sample->type]);
}

static void run_inexact_floats(struct test_job *job, const void *context)
{
    (void)context;
    static const muster_op ops[] = {MUSTER_SUM, MUSTER_PROD, MUSTER_AVG, MUSTER_MULSUM};
    static struct sample sample;
    struct rng rng = rng_create(0);
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        draw_sample(&sample, &rng, &layouts[i]);
        for (size_t op = 0; op < COUNT_OF(ops); op++) {
            sample.op = ops[op];
            compare_bits(job, &sample);
        }
    }
}

TEST_ON_BOTH(engine_rounding, all_ranks_get_the_same_bits_in_a_window_or_not)
{
    static const char *const settings[][2] = {
        {"one-shot", "LL"}, {"two-shot", "Simple"}, {"ring", "Simple"}, {"ring", "LL"}};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = RANKS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = BYTES,
                                               .algorithm = settings[i][0],
                                               .protocol = settings[i][1]},
                     run_inexact_floats, NULL);
}
