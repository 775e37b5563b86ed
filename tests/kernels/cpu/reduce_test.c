/* What the verifiable data avoids: wrapping, saturation, rounding, NaNs and infinities. */
#include <string.h>

#include "kernels/cpu/reduce.h"
#include "tests/engine/test_job.h"

TestSuite(reduce, .timeout = 60);
TestSuite(gpu_reduce, .timeout = 120);

enum { RANKS = 3, COUNT = 1031 };

/* Elements as their bits. Every rank's scalar for mulsum is the first rank's input. */
static const struct corner {
    const char *shows;
    muster_type type;
    muster_op op;
    uint64_t inputs[RANKS];
    uint64_t result;
} corner_cases[] = {
    {"bytes wrap", MUSTER_INT8, MUSTER_SUM, {100, 100, 100}, 44},
    {"bytes wrap", MUSTER_UINT8, MUSTER_PROD, {255, 255, 3}, 3},
    {"scaled bytes wrap", MUSTER_UINT8, MUSTER_MULSUM, {16, 17, 2}, 48},
    {"signed integers wrap", MUSTER_INT32, MUSTER_SUM, {0x7fffffff, 1, 1}, 0x80000001},
    {"signed integers wrap", MUSTER_INT64, MUSTER_PROD, {INT64_MAX, 2, 1}, UINT64_MAX - 1},
    {"averages round toward zero", MUSTER_INT8, MUSTER_AVG, {0xfb, 0, 0}, 0xff},
    {"averages round toward zero", MUSTER_INT32, MUSTER_AVG, {0xfffffffe, 0, 0}, 0},
    {"the top bit is no sign", MUSTER_UINT32, MUSTER_AVG, {0xffffffff, 0, 0}, 0x55555555},
    {"the top bit is no sign", MUSTER_UINT64, MUSTER_MAX, {1, UINT64_MAX, 2}, UINT64_MAX},
    {"2048 + 1 + 1 is added in float", MUSTER_HALF, MUSTER_SUM, {0x6800, 0x3c00, 0x3c00}, 0x6801},
    {"256 + 1 + 1 too", MUSTER_BFLOAT16, MUSTER_SUM, {0x4380, 0x3f80, 0x3f80}, 0x4381},
    {"16 + 1 + 1 too", MUSTER_F8E4M3, MUSTER_SUM, {0x58, 0x38, 0x38}, 0x59},
    {"only the quotient must fit", MUSTER_HALF, MUSTER_AVG, {0x7bff, 0x7bff, 0x7bff}, 0x7bff},
    {"half overflows", MUSTER_HALF, MUSTER_SUM, {0x7bff, 0x7bff, 0}, 0x7c00},
    {"fp8 saturates", MUSTER_F8E4M3, MUSTER_SUM, {0xfe, 0xfe, 0xfe}, 0xfe},
    {"fp8 saturates", MUSTER_F8E5M2, MUSTER_PROD, {0x7b, 0x7b, 0x7b}, 0x7b},
    {"subnormals count", MUSTER_FLOAT, MUSTER_SUM, {1, 2, 4}, 7},
    {"subnormals count", MUSTER_HALF, MUSTER_SUM, {1, 2, 4}, 7},
    {"a number beats a NaN", MUSTER_FLOAT, MUSTER_MAX, {0x7fc00000, 5, 0x7fc00000}, 5},
    {"a number beats a NaN", MUSTER_HALF, MUSTER_MIN, {0x7e00, 0x3c00, 0x7e00}, 0x3c00},
    {"infinities order", MUSTER_BFLOAT16, MUSTER_MIN, {0x7f80, 0xff80, 0xff7f}, 0xff80},
};

static void start_corner(struct test_job *job, int rank, const struct corner *corner)
{
    const struct job_rank *self = test_job_select(job, rank);
    const size_t size = type_size(corner->type);
    char elements[COUNT * sizeof(uint64_t)];
    for (size_t i = 0; i < COUNT; i++)
        memcpy(elements + i * size, &corner->inputs[rank], size);
    test_job_copy(job, self, self->registered, elements, COUNT * size);
    REQUIRE_COMM(job, self, muster_group_begin(self->comm));
    REQUIRE_COMM(job, self,
                 muster_all_reduce(self->comm, self->registered, self->registered, COUNT,
                                   corner->type, corner->op, corner->inputs, self->stream));
}

static void check_corner(struct test_job *job, int rank, const struct corner *corner)
{
    const struct job_rank *self = test_job_select(job, rank);
    const size_t size = type_size(corner->type);
    char elements[COUNT * sizeof(uint64_t)];
    test_job_copy(job, self, elements, self->registered, COUNT * size);
    for (size_t i = 0; i < COUNT; i++) {
        uint64_t found = 0;
        memcpy(&found, elements + i * size, size);
        REQUIRE(job, found == corner->result, "%s: element %zu of the %s of %s is %#lx, not %#lx",
                corner->shows, i, op_names[corner->op], type_names[corner->type], found,
                corner->result);
    }
}

static void run_corners(struct test_job *job, const void *context)
{
    (void)context;
    for (size_t i = 0; i < COUNT_OF(corner_cases); i++) {
        for (int rank = 0; rank < RANKS; rank++)
            start_corner(job, rank, &corner_cases[i]);
        test_job_end_groups(job);
        for (int rank = 0; rank < RANKS; rank++)
            check_corner(job, rank, &corner_cases[i]);
    }
}

/* One-shot and two-shot reduce all ranks in one step. */
TEST_ON_BOTH(reduce, corner_cases_give_the_documented_results)
{
    for (int i = 0; i < 2; i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = RANKS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = COUNT * sizeof(uint64_t),
                                               .algorithm = i ? "two-shot" : "one-shot",
                                               .protocol = i ? "Simple" : "LL"},
                     run_corners, NULL);
}

/* A NaN is any magnitude above `largest`. */
static const struct low_precision_type {
    muster_type type;
    uint16_t largest;
} low_precision_types[] = {{MUSTER_UINT8, 0x7f},
                           {MUSTER_F8E4M3, 0x7e},
                           {MUSTER_F8E5M2, 0x7c},
                           {MUSTER_HALF, 0x7c00},
                           {MUSTER_BFLOAT16, 0x7f80}};

enum { VALUES_BYTES = 2 << 16 };

static void check_products(struct test_job *job, struct low_precision_type tested, uint64_t scalar)
{
    static char values[VALUES_BYTES], expected[VALUES_BYTES], found[VALUES_BYTES];
    const struct job_rank *self = test_job_select(job, 0);
    const size_t size = type_size(tested.type);
    const size_t count = size == 1 ? 1 << 8 : 1 << 16;
    for (size_t i = 0; i < count; i++)
        memcpy(values + i * size, &i, size);
    cpu_reduce(&(struct cpu_reduction){(const char *[]){values}, (const uint64_t *[]){&scalar},
                                       (char *[]){expected}, 1, 1, count * size, tested.type,
                                       MUSTER_MULSUM, 0, 0, NULL});
    test_job_copy(job, self, self->plain, values, count * size);
    REQUIRE_COMM(job, self,
                 muster_all_reduce(self->comm, self->plain, self->plain, count, tested.type,
                                   MUSTER_MULSUM, &scalar, self->stream));
    test_job_copy(job, self, found, self->plain, count * size);
    for (size_t i = 0; i < count; i++) {
        size_t is = 0, ought = 0;
        memcpy(&is, found + i * size, size);
        memcpy(&ought, expected + i * size, size);
        REQUIRE(
            job, is == ought || size_min(is % (count / 2), ought % (count / 2)) > tested.largest,
            "%s: %#zx times %#lx is %#zx, not %#zx", type_names[tested.type], i, scalar, is, ought);
    }
}

/* One-byte types are tried with every scalar, and two-byte types with every sign and exponent. */
static void run_products(struct test_job *job, const void *context)
{
    (void)context;
    for (size_t i = 0; i < COUNT_OF(low_precision_types); i++) {
        const bool wide = type_size(low_precision_types[i].type) == 2;
        for (uint64_t top = 0; top < (wide ? 512 : 256); top++)
            check_products(job, low_precision_types[i], wide ? top << 7 | top * 37 % 128 : top);
    }
}

/* A GPU scales them several at a time, and not in float. */
Test(gpu_reduce, every_value_of_a_low_precision_type_is_scaled_as_on_the_cpu)
{
    test_job_run(&(struct test_job_config){.gpu = true, .ranks = 1, .arena_bytes = VALUES_BYTES},
                 run_products, NULL);
}

/* The last destination is `over`, one of the sources. Only one source holds NaNs. */
static void check_pair(muster_type type, muster_op op, int streamed, int over)
{
    uint64_t inputs[2][COUNT], expected[COUNT], other[COUNT];
    const size_t bytes = COUNT * type_size(type);
    for (uint64_t i = 0; i < COUNT; i++) {
        inputs[over][i] = (i + 1) * 0x9e3779b97f4a7c15;
        inputs[!over][i] = (i + 1) * 0xc2b2ae3d27d4eb4f & 0xbfbfbfbfbfbfbfbf;
    }
    struct cpu_reduction job = {.sources = (const char *[]){(char *)inputs[0], (char *)inputs[1]},
                                .scalars = (const uint64_t *[]){NULL, NULL},
                                .destinations = (char *[]){(char *)expected},
                                .source_count = 2,
                                .destination_count = 1,
                                .bytes = bytes,
                                .type = type,
                                .op = op,
                                .divisor = 1}; /* which takes the accumulator */
    cpu_reduce(&job);
    job.destinations = (char *[]){(char *)other, (char *)inputs[over]};
    job.destination_count = 2;
    job.divisor = 0;
    job.streamed = streamed;
    cpu_reduce(&job);
    for (int i = 0; i < 2; i++)
        cr_assert(memcmp(job.destinations[i], expected, bytes) == 0,
                  "destination %d of the %s of %s, with %d streamed", i, op_names[op],
                  type_names[type], streamed);
}

Test(reduce, a_pair_in_one_pass_has_the_bits_of_the_accumulator)
{
    const muster_op ops[] = {MUSTER_SUM, MUSTER_PROD, MUSTER_MAX, MUSTER_MIN};
    for (int type = 0; type < TYPE_COUNT; type++)
        for (size_t op = 0; op < COUNT_OF(ops); op++)
            for (int streamed = 0; streamed <= 2; streamed++)
                for (int over = 0; over < 2; over++)
                    check_pair(type, ops[op], streamed, over);
}
