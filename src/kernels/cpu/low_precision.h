/*
 * Converting half, bfloat16 and fp8 to and from float, rounding to nearest even as a GPU does.
 * Written with selections in place of branches, so that loops over them vectorise.
 */
#ifndef MUSTER_KERNELS_CPU_LOW_PRECISION_H
#define MUSTER_KERNELS_CPU_LOW_PRECISION_H

#include <stdint.h>
#include <string.h>

struct low_precision_format {
    uint32_t exponent_bits;
    uint32_t fraction_bits;
    uint32_t largest;   /* the bits of the largest finite value */
    uint32_t overflow;  /* what larger values become: infinity, or `largest` */
    uint32_t first_nan; /* NaN from here up; between `largest` and this is infinity */
};

static const struct low_precision_format format_half = {5, 10, 0x7bff, 0x7c00, 0x7c01};
static const struct low_precision_format format_e4m3 = {4, 3, 0x7e, 0x7e, 0x7f};
static const struct low_precision_format format_e5m2 = {5, 2, 0x7b, 0x7b, 0x7d};

enum { FLOAT_FRACTION = 23, FLOAT_BIAS = 127, FLOAT_INFINITY = 0x7f800000, FLOAT_NAN = 0x7fc00000 };

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double double_from(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t select_bits(uint32_t condition, uint32_t yes, uint32_t no)
{
    return no ^ ((yes ^ no) & -condition);
}

/* The float exponent field of the format's smallest normal value. */
static inline uint32_t smallest_normal(struct low_precision_format format)
{
    return FLOAT_BIAS + 2 - (1U << (format.exponent_bits - 1));
}

static inline float low_precision_widen(struct low_precision_format format, uint32_t bits)
{
    const uint32_t sign_at = format.exponent_bits + format.fraction_bits;
    const uint32_t magnitude = bits & ((1U << sign_at) - 1);
    const uint32_t normal = (magnitude << (FLOAT_FRACTION - format.fraction_bits)) +
                            ((smallest_normal(format) - 1) << FLOAT_FRACTION);
    const float unit =
        float_from((smallest_normal(format) - format.fraction_bits) << FLOAT_FRACTION);
    uint32_t result = select_bits(magnitude >> format.fraction_bits != 0, normal,
                                  float_bits((float)(int32_t)magnitude * unit));
    result = select_bits(magnitude > format.largest, FLOAT_INFINITY, result);
    result = select_bits(magnitude >= format.first_nan, FLOAT_NAN, result);
    return float_from(result | bits >> sign_at << 31);
}

static inline uint32_t shift_to_even(uint32_t bits, uint32_t shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static inline uint32_t low_precision_round(struct low_precision_format format, float value)
{
    const uint32_t sign_at = format.exponent_bits + format.fraction_bits;
    const uint32_t dropped = FLOAT_FRACTION - format.fraction_bits;
    const uint32_t magnitude = float_bits(value) & 0x7fffffff;
    const uint32_t normal =
        shift_to_even(magnitude - ((smallest_normal(format) - 1) << FLOAT_FRACTION), dropped);

    /* Adding a float whose last place is the format's smallest value makes the adder round. */
    const uint32_t anchor = (smallest_normal(format) + dropped) << FLOAT_FRACTION;
    const uint32_t subnormal = float_bits(float_from(magnitude) + float_from(anchor)) - anchor;

    uint32_t result =
        select_bits(magnitude >> FLOAT_FRACTION >= smallest_normal(format), normal, subnormal);
    result = select_bits(result > format.largest, format.overflow, result);
    result |= float_bits(value) >> 31 << sign_at;
    return select_bits(magnitude > FLOAT_INFINITY, (1U << sign_at) - 1, result);
}

static inline float bfloat16_widen(uint32_t bits)
{
    return float_from(bits << 16);
}

static inline uint32_t bfloat16_round(float value)
{
    const uint32_t bits = float_bits(value);
    return select_bits((bits & 0x7fffffff) > FLOAT_INFINITY, 0x7fff, shift_to_even(bits, 16));
}

#endif
