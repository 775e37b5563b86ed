/* Averages at both ends of each type's range, by every algorithm and protocol. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/reduce.h"
#include "tests/engine/test_job.h"
#include "tests/support/rng.h"
#include "tests/verifiable/reference.h"

TestSuite(engine_average, .timeout = 120);
TestSuite(gpu_engine_average, .timeout = 240);

enum { MAX_RANKS = 11, SHARD = 203, MAX_BYTES = MAX_RANKS * SHARD * 8 };

/* Values as their bits. f8e4m3 cannot hold 30000, and has 240 instead. */
static const struct real_type {
    muster_type type;
    int mantissa_bits;
    uint64_t largest;
    uint64_t thirty_thousand;
} real_types[] = {
    {MUSTER_HALF, 10, 0x7bff, 0x7753},
    {MUSTER_FLOAT, 23, 0x7f7fffff, 0x46ea6000},
    {MUSTER_DOUBLE, 52, 0x7fefffffffffffff, 0x40dd4c0000000000},
    {MUSTER_BFLOAT16, 7, 0x7f7f, 0x46ea},
    {MUSTER_F8E4M3, 3, 0x7e, 0x77},
    {MUSTER_F8E5M2, 2, 0x7b, 0x77},
};

enum kind {
    EQUAL_LARGEST,
    EQUAL_30000,
    EQUAL_TINY,
    EQUAL_ANY,
    NEARLY_LARGEST,
    LARGE_OF_BOTH_SIGNS,
    TINY,
    ONE_INFINITE,
    ONE_NAN,
    KINDS
};

/* fp8 saturates, and so gets no infinity. */
static enum kind kind_of(const struct real_type *real, size_t index)
{
    const enum kind kind = index % KINDS;
    return kind == ONE_INFINITE && type_size(real->type) == 1 ? NEARLY_LARGEST : kind;
}

struct sample {
    const struct real_type *real;
    int ranks;
    size_t count;
    uint64_t drift; /* the units in the last place that the average of equal inputs may be off by */
    char inputs[MAX_RANKS][MAX_BYTES];
    char outputs[MAX_RANKS][MAX_BYTES];
};

static uint64_t sign_of(muster_type type)
{
    return UINT64_C(1) << (8 * type_size(type) - 1);
}

static uint64_t element(const struct sample *sample, const char *buffer, size_t index)
{
    const size_t size = type_size(sample->real->type);
    uint64_t bits = 0;
    memcpy(&bits, buffer + index * size, size);
    return bits;
}

/* `shared` is the same on all ranks. */
static uint64_t draw_input(const struct real_type *real, enum kind kind, uint64_t shared,
                           bool chosen, struct rng *rng)
{
    const uint64_t sign = sign_of(real->type);
    switch (kind) {
    case EQUAL_LARGEST:
        return (shared & sign) | real->largest;
    case EQUAL_30000:
        return real->thirty_thousand;
    case EQUAL_TINY:
        return (shared & sign) | shared % 8;
    case EQUAL_ANY:
        return (shared & sign) | shared % real->largest;
    case NEARLY_LARGEST:
        return (shared & sign) | (real->largest - rng_below(rng, 2));
    case TINY:
        return rng_below(rng, 16);
    case ONE_INFINITE:
        return real->largest + chosen;
    case ONE_NAN:
        return chosen ? sign - 1 : real->largest;
    default:
        return (rng_bits(rng) & sign) |
               (real->largest - rng_below(rng, UINT64_C(2) << real->mantissa_bits));
    }
}

static void draw_sample(struct sample *sample, const struct real_type *real, int ranks)
{
    struct rng rng = rng_create(real->type);
    const size_t size = type_size(real->type);
    sample->real = real;
    sample->ranks = ranks;
    sample->count = (size_t)ranks * SHARD;
    for (size_t i = 0; i < sample->count; i++) {
        const uint64_t shared = rng_bits(&rng);
        for (int rank = 0; rank < ranks; rank++) {
            const uint64_t bits =
                draw_input(real, kind_of(real, i), shared, shared % ranks == (uint64_t)rank, &rng);
            memcpy(sample->inputs[rank] + i * size, &bits, size);
        }
    }
}

/* Leaves the whole result in the first of the outputs. */
static void average(struct test_job *job, struct sample *sample, enum operation operation)
{
    const muster_type type = sample->real->type;
    const size_t bytes = sample->count * type_size(type);
    const size_t shard = SHARD * type_size(type);
    const int root = 1 % sample->ranks;
    for (int rank = 0; rank < sample->ranks; rank++) {
        const struct job_rank *self = test_job_select(job, rank);
        char *buffer = self->registered;
        test_job_copy(job, self, buffer, sample->inputs[rank], bytes);
        REQUIRE_COMM(job, self, muster_group_begin(self->comm));
        REQUIRE_COMM(job, self,
                     operation == OPERATION_ALL_REDUCE
                         ? muster_all_reduce(self->comm, buffer, buffer, sample->count, type,
                                             MUSTER_AVG, NULL, self->stream)
                     : operation == OPERATION_REDUCE
                         ? muster_reduce(self->comm, buffer, buffer, sample->count, type,
                                         MUSTER_AVG, NULL, root, self->stream)
                         : muster_reduce_scatter(self->comm, buffer, buffer + rank * shard, SHARD,
                                                 type, MUSTER_AVG, NULL, self->stream));
    }
    test_job_end_groups(job);
    for (int rank = 0; rank < sample->ranks; rank++) {
        const struct job_rank *self = test_job_select(job, rank);
        test_job_copy(job, self, sample->outputs[rank], self->registered, bytes);
        if (operation == OPERATION_REDUCE_SCATTER)
            memmove(sample->outputs[0] + rank * shard, sample->outputs[rank] + rank * shard, shard);
        else if (operation == OPERATION_REDUCE && rank == root)
            memmove(sample->outputs[0], sample->outputs[rank], bytes);
        else if (operation == OPERATION_ALL_REDUCE)
            REQUIRE(job, memcmp(sample->outputs[0], sample->outputs[rank], bytes) == 0,
                    "the average of %s differs between ranks 0 and %d", type_names[type], rank);
    }
}

/* What the inputs of one element are, as numbers. */
struct exact_average {
    long double mean;
    double largest;
    double premultiplied; /* NCCL's result: each input times 1/n, summed in the type */
};

static struct exact_average exact_average_of(const struct sample *sample, size_t index)
{
    const muster_type type = sample->real->type;
    const double factor = reference_round(type, 1.0 / sample->ranks);
    struct exact_average exact = {0};
    for (int rank = 0; rank < sample->ranks; rank++) {
        const double value = reference_value(type, element(sample, sample->inputs[rank], index));
        exact.mean += (long double)value / sample->ranks;
        exact.largest = fmax(exact.largest, fabs(value));
        exact.premultiplied =
            reference_round(type, exact.premultiplied + reference_round(type, value * factor));
    }
    return exact;
}

/* Each hop may round by half a unit in the last place. */
static bool is_right(const struct sample *sample, size_t index, struct exact_average exact)
{
    const struct real_type *real = sample->real;
    const uint64_t found = element(sample, sample->outputs[0], index);
    const long double unit =
        fmax(ldexp(exact.largest, -real->mantissa_bits), reference_value(real->type, 1));
    if (kind_of(real, index) <= EQUAL_ANY)
        return found - element(sample, sample->inputs[0], index) + sample->drift <=
                   2 * sample->drift &&
               isfinite(reference_value(real->type, found));
    if (kind_of(real, index) == ONE_INFINITE)
        return found == real->largest + 1;
    if (kind_of(real, index) == ONE_NAN)
        return found % sign_of(real->type) > real->largest + (real->type != MUSTER_F8E4M3);
    return fabsl(reference_value(real->type, found) - exact.mean) <= unit / 2 * sample->ranks;
}

static void check_sample(struct test_job *job, const struct sample *sample,
                         enum operation operation)
{
    const muster_type type = sample->real->type;
    long double error = 0, premultiplied_error = 0;
    for (size_t i = 0; i < sample->count; i++) {
        const struct exact_average exact = exact_average_of(sample, i);
        const uint64_t found = element(sample, sample->outputs[0], i);
        REQUIRE(job, is_right(sample, i, exact),
                "%s of %s: element %zu, of kind %d, is %g (%#lx), not %Lg",
                operation_names[operation], type_names[type], i, kind_of(sample->real, i),
                reference_value(type, found), found, exact.mean);
        if (kind_of(sample->real, i) != TINY)
            continue;
        error += fabsl(reference_value(type, found) - exact.mean);
        premultiplied_error += fabsl(exact.premultiplied - exact.mean);
    }
    REQUIRE(job, error <= premultiplied_error,
            "%s of tiny %s: the errors add up to %Lg, and NCCL's to %Lg",
            operation_names[operation], type_names[type], error, premultiplied_error);
}

/* Both executors have the same arithmetic, but not the same NaNs. */
static void check_one_step(struct test_job *job, struct sample *sample)
{
    const char *sources[MAX_RANKS];
    struct operand operands[MAX_RANKS];
    for (int rank = 0; rank < sample->ranks; rank++) {
        sources[rank] = sample->inputs[rank];
        operands[rank] = (struct operand){.inputs = 1};
    }
    const muster_type type = sample->real->type;
    cpu_reduce(&(struct cpu_reduction){
        sources, (const uint64_t *[MAX_RANKS]){0}, (char *[]){sample->outputs[1]}, sample->ranks, 1,
        sample->count * type_size(type), type, MUSTER_AVG, sample->ranks, 0, operands});
    for (size_t i = 0; i < sample->count; i++)
        REQUIRE(job,
                kind_of(sample->real, i) == ONE_NAN || element(sample, sample->outputs[0], i) ==
                                                           element(sample, sample->outputs[1], i),
                "element %zu of the average of %s is not the one in rank order", i,
                type_names[type]);
}

static void run_averages(struct test_job *job, const void *context)
{
    static const enum operation operations[] = {OPERATION_ALL_REDUCE, OPERATION_REDUCE_SCATTER,
                                                OPERATION_REDUCE};
    static struct sample sample;
    sample.drift = context ? *(const uint64_t *)context : 0;
    for (size_t i = 0; i < COUNT_OF(real_types); i++) {
        draw_sample(&sample, &real_types[i], job->config.ranks);
        for (size_t k = 0; k < COUNT_OF(operations); k++) {
            average(job, &sample, operations[k]);
            check_sample(job, &sample, operations[k]);
            if (k == 0 && strstr(job->config.algorithm, "-shot"))
                check_one_step(job, &sample);
        }
    }
}

struct setting {
    const char *algorithm;
    const char *protocol;
    int ranks;
    const char *hosts;
    enum test_job_window window;
};

static void run_settings(bool gpu, const struct setting *settings, size_t count)
{
    for (const struct setting *setting = settings; setting < settings + count; setting++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = setting->ranks,
                                               .window = setting->window,
                                               .arena_bytes = MAX_BYTES,
                                               .algorithm = setting->algorithm,
                                               .protocol = setting->protocol,
                                               .hosts = setting->hosts,
                                               .same_gpu = strcmp(setting->protocol, "LL128") == 0},
                     run_averages, NULL);
}

/* A GPU has other loops for up to 2 sources, up to 4, up to 8, and more. */
TEST_ON_BOTH(engine_average, stays_in_range_on_one_host)
{
    static const struct setting settings[] = {
        {"one-shot", "LL", 1, NULL, WINDOW_NONE},
        {"one-shot", "LL", 7, NULL, WINDOW_NONE},
        {"one-shot", "Simple", 3, NULL, WINDOW_NONE},
        {"two-shot", "LL", 9, NULL, WINDOW_NONE},
        {"two-shot", "Simple", 9, NULL, WINDOW_MUSTER_ALLOC},
        {"two-shot", "LL128", 5, NULL, WINDOW_NONE},
        {"ring", "Simple", 8, NULL, WINDOW_NONE},
        {"ring", "LL", 7, NULL, WINDOW_NONE},
        {"ring", "LL128", 6, NULL, WINDOW_NONE},
        {"tree", "Simple", 7, NULL, WINDOW_NONE},
        {"tree", "LL", 6, NULL, WINDOW_NONE},
    };
    run_settings(gpu, settings, COUNT_OF(settings));
}

TEST_ON_BOTH(engine_average, stays_in_range_across_hosts)
{
    static const struct setting settings[] = {
        {"hierarchical", "Simple", 7, "aabbbcc", WINDOW_NONE},
        {"hierarchical", "LL", 5, "abcde", WINDOW_NONE},
        {"tree", "Simple", 8, "aabbccdd", WINDOW_NONE},
        {"tree", "LL", 7, "aaabbbb", WINDOW_NONE},
        {"ring", "Simple", 5, "aabbb", WINDOW_NONE},
    };
    run_settings(gpu, settings, COUNT_OF(settings));
}

/* The last step has two sources of three inputs each, and rounding has blurred the mean of both. */
TEST_ON_BOTH(engine_average, of_equal_inputs_is_within_one_unit_where_trees_join_odd_parts)
{
    test_job_run(&(struct test_job_config){.gpu = gpu,
                                           .ranks = 6,
                                           .arena_bytes = MAX_BYTES,
                                           .algorithm = "tree",
                                           .hosts = "aaabbb"},
                 run_averages, &(uint64_t){1});
}

/* The arithmetic of a chain of hosts. Only the very first input is `first`. */
static uint64_t chain_average(muster_type type, int hosts, int per_host, uint64_t first,
                              uint64_t rest)
{
    uint64_t partial = 0;
    for (int host = 0; host < hosts; host++) {
        const char *sources[MAX_RANKS];
        struct operand operands[MAX_RANKS];
        for (int i = 0; i <= per_host; i++) {
            sources[i] = (const char *)(i == per_host ? &partial : host + i == 0 ? &first : &rest);
            operands[i] = (struct operand){.inputs = i == per_host ? host * per_host : 1};
        }
        cpu_reduce(&(struct cpu_reduction){sources, (const uint64_t *[MAX_RANKS]){0},
                                           (char *[]){(char *)&partial}, per_host + (host > 0), 1,
                                           type_size(type), type, MUSTER_AVG,
                                           host == hosts - 1 ? hosts * per_host : 0, 0, operands});
    }
    return partial;
}

/* With more ranks than a type has mantissas, each hop can round the same way. */
Test(engine_average, stays_in_range_with_the_most_ranks)
{
    for (const struct real_type *real = real_types; real < real_types + COUNT_OF(real_types);
         real++) {
        for (int per_host = 1; per_host <= 8; per_host++) {
            const int hosts = PLAN_MAX_RANKS / per_host;
            const uint64_t usual = real->thirty_thousand, largest = real->largest;
            cr_expect_eq(chain_average(real->type, hosts, per_host, usual, usual), usual);
            cr_expect_eq(chain_average(real->type, hosts, per_host, largest, largest), largest);
            cr_expect_leq(chain_average(real->type, hosts, per_host, 0, largest), largest,
                          "%s, %d ranks on each host", type_names[real->type], per_host);
        }
    }
}
