/*
 * GEMMs whose product is exact, and the checksum that proves it. Host and device code share this.
 *
 * The product is transpose(A) x B. Each input is a random integer that is a pure function of the
 * seed and its place. The integers are so small that no partial sum is rounded, in whatever order
 * the library adds. So there is one right answer, bit for bit.
 *
 * The check is Freivalds': with an odd weight for each row, the weighted sum of a column of the
 * product equals (A x weights) . (that column of B), modulo 2^64. Integer units compute the right
 * side from the seed, so it owes nothing to the units and the memory under test. A wrong element
 * always changes the left side, because an odd weight has an inverse modulo 2^64.
 */
#ifndef MUSTER_TOOLS_BURN_GEMM_H
#define MUSTER_TOOLS_BURN_GEMM_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "common/sizes.h"

enum gemm_format {
    GEMM_FP64,
    GEMM_FP32,
    GEMM_TF32,
    GEMM_FP16,
    GEMM_BF16,
    GEMM_FP8, /* e4m3 */
    GEMM_INT8,
    GEMM_FORMATS
};

struct gemm_traits {
    unsigned input_size, output_size;
    int exponent_bits, fraction_bits; /* of an input in memory */
    int input_bits;                   /* an input's magnitude is at most 2^input_bits */
    int product_bits;                 /* likewise for the product of two inputs */
    uint32_t gpu_side, gpu_depth;     /* the product is square */
    int first_capability;             /* of the GPUs that have the format, such as 80 */
};

/*
 * fp64 and int8 are exact for any signs. The other formats rely on the random signs. The limit of
 * an fp32 accumulator, 2^24, is over 20 standard deviations of a sum. The fp8 accumulator of Ada
 * and Hopper keeps only 14 bits, until the library adds it to an fp32 sum. Even if the library
 * never did that, 2^14 would be over 9 standard deviations.
 *
 * The depth makes a GEMM last about 3 ms on an H100, which reads the product in 0.1 ms.
 */
PORTABLE struct gemm_traits gemm_traits(enum gemm_format format)
{
    const struct gemm_traits table[GEMM_FORMATS] = {
        {8, 8, 11, 52, 32, 40, 4096, 8192, 0}, {4, 4, 8, 23, 12, 14, 4096, 8192, 0},
        {4, 4, 8, 23, 11, 14, 8192, 8192, 80}, {2, 4, 5, 10, 11, 14, 8192, 16384, 53},
        {2, 4, 8, 7, 8, 14, 8192, 16384, 80},  {1, 4, 4, 3, 4, 4, 8192, 32768, 89},
        {1, 4, 0, 0, 7, 14, 8192, 32768, 61}};
    return table[format];
}

/*
 * B has this many spare columns, and each GEMM starts at another one, its `shift`. So every
 * element differs from one GEMM to the next, without the cost of new inputs.
 */
enum { GEMM_SHIFTS = 64 };

enum gemm_operand { GEMM_A, GEMM_B };

/* A column of an operand is `depth` adjacent inputs, and a column of the product is `side`. */
struct gemm {
    enum gemm_format format;
    uint32_t side, depth;
    uint64_t seed;
    int bits[2]; /* of each operand's magnitudes */

    /* In the device's memory. */
    void *operands[2], *product;
    uint64_t *weighted_a; /* A x weights */
    uint64_t *checksums;  /* for each column of B */
};

/* The output function of SplitMix64. */
PORTABLE uint64_t gemm_random(uint64_t seed, uint64_t index)
{
    uint64_t word = seed + index * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
    return word ^ word >> 31;
}

/* The seed also divides the product's bits between the operands, so each gets a full mantissa. */
PORTABLE void gemm_set_seed(struct gemm *gemm, uint64_t number)
{
    const struct gemm_traits traits = gemm_traits(gemm->format);
    const unsigned choices = (unsigned)(2 * traits.input_bits - traits.product_bits + 1);
    gemm->seed = gemm_random(0, number + 1);
    gemm->bits[GEMM_A] = traits.input_bits - (int)(gemm->seed % choices);
    gemm->bits[GEMM_B] = traits.product_bits - gemm->bits[GEMM_A];
}

PORTABLE uint32_t gemm_weight(uint32_t row)
{
    const uint32_t word = (row + 1) * 0x9e3779b1u;
    return (word ^ word >> 15) | 1;
}

/* It is never 0. */
PORTABLE int64_t gemm_input(const struct gemm *gemm, enum gemm_operand operand, uint32_t column,
                            uint32_t k)
{
    const uint64_t word = gemm_random(gemm->seed, (uint64_t)(2 * column + operand) << 32 | k);
    const int64_t magnitude = (int64_t)(word & ((UINT64_C(1) << gemm->bits[operand]) - 1)) + 1;
    const bool is_negative = word >> 63 || (gemm->format == GEMM_INT8 && magnitude == 128);
    return is_negative ? -magnitude : magnitude;
}

/* The bits of value x 2^scale, which must be a normal number of the format. It truncates. */
PORTABLE uint64_t gemm_encode(enum gemm_format format, int64_t value, int scale)
{
    if (format == GEMM_INT8)
        return (uint8_t)value;
    if (format == GEMM_FP64) {
        const double number = (double)value;
        uint64_t bits;
        memcpy(&bits, &number, sizeof bits);
        return bits + ((uint64_t)scale << 52);
    }
    const struct gemm_traits traits = gemm_traits(format);
    const float number = (float)(int32_t)value;
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    const int rebias = scale + (1 << (traits.exponent_bits - 1)) - 128;
    const uint32_t magnitude = (bits & 0x7fffffff) + ((uint32_t)rebias << 23);
    return bits >> 31 << (8 * traits.input_size - 1) | magnitude >> (23 - traits.fraction_bits);
}

PORTABLE void gemm_store(void *array, unsigned size, uint64_t index, uint64_t bits)
{
    if (size == 1)
        ((uint8_t *)array)[index] = (uint8_t)bits;
    else if (size == 2)
        ((uint16_t *)array)[index] = (uint16_t)bits;
    else if (size == 4)
        ((uint32_t *)array)[index] = (uint32_t)bits;
    else
        ((uint64_t *)array)[index] = bits;
}

/*
 * Writes one input, and returns it. A's input is scaled up by the power of two by which B's input
 * is scaled down, which toggles the exponents and leaves the product as it is.
 */
PORTABLE int64_t gemm_write_input(const struct gemm *gemm, enum gemm_format format,
                                  enum gemm_operand operand, uint32_t column, uint32_t k)
{
    const int64_t value = gemm_input(gemm, operand, column, k);
    const int scale = (int)(gemm_weight(k ^ (uint32_t)gemm->seed) >> 29) - 4;
    gemm_store(gemm->operands[operand], gemm_traits(format).input_size,
               (uint64_t)column * gemm->depth + k,
               gemm_encode(format, value, operand == GEMM_A ? scale : -scale));
    return value;
}

/* The bits of an element of the product that has this value. */
PORTABLE uint64_t gemm_output_bits(enum gemm_format format, int64_t value)
{
    return format == GEMM_INT8 ? (uint32_t)value
                               : gemm_encode(format == GEMM_FP64 ? format : GEMM_FP32, value, 0);
}

/* The reverse. It sets `malformed` unless the bits are those of an integer; -0 is not one. */
PORTABLE int64_t gemm_output_value(enum gemm_format format, uint64_t bits, bool *malformed)
{
    int64_t value = (int32_t)bits;
    if (format == GEMM_FP64) {
        double number;
        memcpy(&number, &bits, sizeof number);
        value = fabs(number) < 0x1p63 ? (int64_t)number : 0;
    } else if (format != GEMM_INT8) {
        const uint32_t word = (uint32_t)bits;
        float number;
        memcpy(&number, &word, sizeof number);
        value = fabsf(number) < 0x1p31f ? (int32_t)number : 0;
    }
    *malformed |= gemm_output_bits(format, value) != bits;
    return value;
}

/* One element of the product, or a part of it, by integer arithmetic. */
PORTABLE int64_t gemm_dot(const struct gemm *gemm, uint32_t row, uint32_t b_column,
                          uint32_t first_k, uint32_t step)
{
    int64_t sum = 0;
    for (uint32_t k = first_k; k < gemm->depth; k += step)
        sum += gemm_input(gemm, GEMM_A, row, k) * gemm_input(gemm, GEMM_B, b_column, k);
    return sum;
}

/* Where B starts for a GEMM. */
PORTABLE const void *gemm_shifted_b(const struct gemm *gemm, uint32_t shift)
{
    return (const char *)gemm->operands[GEMM_B] +
           (uint64_t)shift * gemm->depth * gemm_traits(gemm->format).input_size;
}

#endif
