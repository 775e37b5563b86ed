/* A burn's work in host memory. It is small and slow, and exists to test the rest. */
#include <limits.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/burn/kernels.h"

static muster_status open_host(void **marks, struct burn_streams *streams, muster_error *error)
{
    *streams = (struct burn_streams){0};
    *marks = calloc(2, sizeof(uint64_t));
    return *marks ? MUSTER_OK : FAIL_MEMORY(error, "out of host memory");
}

static int capability(void *state)
{
    (void)state;
    return INT_MAX;
}

static muster_status plan(void *state, const struct gemm *gemm, muster_error *error)
{
    (void)state, (void)gemm, (void)error;
    return MUSTER_OK;
}

static muster_status prepare(void *state, const struct gemm *gemm, muster_error *error)
{
    (void)state, (void)error;
    for (uint32_t row = 0; row < gemm->side; row++)
        for (uint32_t k = 0; k < gemm->depth; k++)
            gemm->weighted_a[k] +=
                gemm_weight(row) * (uint64_t)gemm_write_input(gemm, gemm->format, GEMM_A, row, k);
    for (uint32_t column = 0; column < gemm->side + GEMM_SHIFTS; column++) {
        gemm->checksums[column] = 0;
        for (uint32_t k = 0; k < gemm->depth; k++)
            gemm->checksums[column] +=
                gemm->weighted_a[k] *
                (uint64_t)gemm_write_input(gemm, gemm->format, GEMM_B, column, k);
    }
    return MUSTER_OK;
}

static uint64_t load(const void *array, unsigned size, uint64_t index)
{
    return size == 1   ? ((const uint8_t *)array)[index]
           : size == 2 ? ((const uint16_t *)array)[index]
           : size == 4 ? ((const uint32_t *)array)[index]
                       : ((const uint64_t *)array)[index];
}

/* Reads an input from its fields, as a GPU does. tf32 ignores the low 13 bits. */
static double decode(enum gemm_format format, const struct gemm_traits *traits, const void *array,
                     uint64_t index)
{
    const uint64_t bits =
        load(array, traits->input_size, index) & ~(format == GEMM_TF32 ? UINT64_C(0x1fff) : 0);
    if (format == GEMM_INT8)
        return (int8_t)bits;
    const uint64_t one = UINT64_C(1) << traits->fraction_bits;
    const int exponents = 1 << traits->exponent_bits;
    const int exponent = (int)(bits / one) % exponents - (exponents / 2 - 1);
    const double magnitude = ldexp((double)(one + bits % one), exponent - traits->fraction_bits);
    return bits >> (8 * traits->input_size - 1) ? -magnitude : magnitude;
}

/* Each sum is rounded to the format's accumulator. */
static muster_status multiply(void *state, const struct gemm *gemm, uint32_t shift,
                              muster_error *error)
{
    (void)state, (void)error;
    const enum gemm_format format = gemm->format;
    const struct gemm_traits traits = gemm_traits(format);
    const void *a = gemm->operands[GEMM_A], *b = gemm_shifted_b(gemm, shift);
    for (uint64_t index = 0; index < (uint64_t)gemm->side * gemm->side; index++) {
        double sum = 0;
        for (uint32_t k = 0; k < gemm->depth; k++) {
            sum += decode(format, &traits, a, index % gemm->side * gemm->depth + k) *
                   decode(format, &traits, b, index / gemm->side * gemm->depth + k);
            sum = format == GEMM_FP64 || format == GEMM_INT8 ? sum : (float)sum;
        }
        const union {
            double fp64;
            uint64_t bits;
        } wide = {sum};
        const union {
            float fp32;
            uint32_t bits;
        } narrow = {(float)sum};
        gemm_store(gemm->product, traits.output_size, index,
                   format == GEMM_FP64   ? wide.bits
                   : format == GEMM_INT8 ? (uint64_t)(int64_t)sum
                                         : narrow.bits);
    }
    return MUSTER_OK;
}

static muster_status check(void *state, const struct gemm *gemm, uint32_t shift,
                           struct check_memory *checks, muster_error *error)
{
    (void)state, (void)error;
    const unsigned size = gemm_traits(gemm->format).output_size;
    for (uint32_t column = 0; column < gemm->side; column++) {
        const char *elements = (const char *)gemm->product + (uint64_t)column * gemm->side * size;
        uint64_t sum = 0;
        bool malformed = false;
        for (uint32_t row = 0; row < gemm->side; row++)
            sum += gemm_weight(row) *
                   (uint64_t)gemm_output_value(gemm->format, load(elements, size, row), &malformed);
        if ((!malformed && sum == gemm->checksums[column + shift]) || checks->mismatches.columns++)
            continue;
        checks->mismatches.column = column;
        checks->mismatches.shift = shift;
        for (uint32_t row = 0; row < gemm->side; row++)
            checks->found[row] = load(elements, size, row);
    }
    return MUSTER_OK;
}

static muster_status recompute(void *state, const struct gemm *gemm, uint32_t b_column,
                               struct check_memory *checks, muster_error *error)
{
    (void)state, (void)error;
    for (uint32_t row = 0; row < gemm->side; row++)
        checks->exact[row] = gemm_dot(gemm, row, b_column, 0, 1);
    return MUSTER_OK;
}

static muster_status sweep_memory(void *state, const struct memory_sweep *sweep,
                                  struct check_memory *checks, muster_error *error)
{
    (void)state, (void)error;
    struct mismatches *mismatches = &checks->mismatches;
    for (uint64_t word = sweep->first; word < sweep->first + sweep->count; word++) {
        const uint64_t expected = memory_pattern(sweep->pass - 1, word);
        if (sweep->pass > 0 && sweep->words[word] != expected && mismatches->words++ == 0) {
            mismatches->word = word;
            mismatches->expected = expected;
            mismatches->found = sweep->words[word];
        }
        sweep->words[word] = memory_pattern(sweep->pass, word);
    }
    return MUSTER_OK;
}

static muster_status set_mark(void *marks, int mark, muster_error *error)
{
    (void)error;
    ((uint64_t *)marks)[mark] = clock_now();
    return MUSTER_OK;
}

static muster_status elapsed(void *state, double *seconds, muster_error *error)
{
    (void)error;
    const uint64_t *marks = state;
    *seconds = (double)(marks[1] - marks[0]) / NS_PER_S;
    return MUSTER_OK;
}

const struct burn_kernels burn_kernels_host = {
    open_host, free,      capability,   plan,     prepare, multiply,
    check,     recompute, sweep_memory, set_mark, elapsed,
};
