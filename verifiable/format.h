/* How each type lays out its bits, and which part of a floating type's range the data uses. */
#ifndef MUSTER_VERIFIABLE_FORMAT_H
#define MUSTER_VERIFIABLE_FORMAT_H

#include <stdbool.h>

#include "common/types.h"

/* Exponents are biased, as stored. */
struct type_format {
    bool is_signed;
    int mantissa_bits; /* zero for an integer, like all below */
    int lowest;        /* results use `exponents` exponents from here, a power of two of them */
    int exponents;
    int highest; /* the last exponent with which every mantissa is finite */
    int top;     /* the exponent of the largest finite value */
    int factors; /* ranks whose factors, 2 and 1/2 in turn, the rest of the range can absorb */
};

extern const struct type_format verifiable_formats[TYPE_COUNT];

#endif
