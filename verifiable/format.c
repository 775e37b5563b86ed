/* How each type lays out its bits, and elements as text. */
#include "verifiable/generator.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "verifiable/verifiable.h"

/*
 * Each range of exponents includes the step from 01..1 to 10..0, so that every bit toggles. It
 * starts high enough that half a unit in the last place is still a normal number.
 */
const struct type_format verifiable_formats[TYPE_COUNT] = {
    [MUSTER_INT8] = {.is_signed = true},
    [MUSTER_INT32] = {.is_signed = true},
    [MUSTER_INT64] = {.is_signed = true},
    [MUSTER_HALF] = {true, 10, 12, 16, 30, 30, 4},
    [MUSTER_FLOAT] = {true, 23, 96, 64, 254, 254, 128},
    [MUSTER_DOUBLE] = {true, 52, 992, 64, 2046, 2046, 1024},
    [MUSTER_BFLOAT16] = {true, 7, 96, 64, 254, 254, 128},
    [MUSTER_F8E4M3] = {true, 3, 5, 8, 14, 15, 4},
    [MUSTER_F8E5M2] = {true, 2, 8, 16, 30, 30, 8},
};

/* A wrong element may hold any bits, so this covers what the data itself avoids. */
static double float_magnitude(muster_type type, uint64_t bits)
{
    const int mantissa_bits = verifiable_formats[type].mantissa_bits;
    const int top = (1 << (8 * (int)type_size(type) - 1 - mantissa_bits)) - 1;
    const uint64_t one = UINT64_C(1) << mantissa_bits;
    const uint64_t mantissa = bits & (one - 1);
    const int exponent = (int)(bits >> mantissa_bits) & top;

    if (exponent == top && type != MUSTER_F8E4M3)
        return mantissa ? NAN : INFINITY;
    if (exponent == top && mantissa == one - 1)
        return NAN;
    if (exponent == 0)
        return ldexp((double)mantissa, 1 - top / 2 - mantissa_bits);
    return ldexp((double)(one + mantissa), exponent - top / 2 - mantissa_bits);
}

void verifiable_format(muster_type type, uint64_t bits, char *text, size_t size)
{
    const struct type_format *format = &verifiable_formats[type];
    const int width = 8 * (int)type_size(type);
    const uint64_t mask = UINT64_MAX >> (64 - width);
    bits &= mask;
    const bool negative = format->is_signed && bits >> (width - 1);
    const char *sign = negative ? "-" : "";

    if (format->mantissa_bits == 0) {
        snprintf(text, size, "%s%" PRIu64 " (0x%0*" PRIx64 ")", sign,
                 negative ? -bits & mask : bits, width / 4, bits);
        return;
    }
    const int digits = width == 64 ? 17 : width == 32 ? 9 : 6; /* enough to tell neighbours apart */
    snprintf(text, size, "%s%.*g (0x%0*" PRIx64 ")", sign, digits, float_magnitude(type, bits),
             width / 4, bits);
}
