/* A generator: the constants of one span, computed once so that each element is cheap. */
#ifndef MUSTER_VERIFIABLE_GENERATOR_H
#define MUSTER_VERIFIABLE_GENERATOR_H

#include "common/types.h"
#include "verifiable/verifiable.h"

#ifdef __cplusplus
extern "C" {
#endif

#include <stdbool.h>

/* A type's bits, and the part of its range that the data uses. Exponents are biased, as stored. */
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

/* Each names a function in values.h. */
enum generator_rule {
    /* Results, and data that is only moved. */
    RULE_NOISE,
    RULE_BYTE_TOTAL,
    RULE_FLOAT_TOTAL,
    RULE_INTEGER_AVERAGE,
    RULE_FLOAT_AVERAGE,
    RULE_MIN_MAX,

    /* Inputs of reductions. */
    RULE_WRAPPING_TERM,
    RULE_BYTE_TERM,
    RULE_FLOAT_TERM,
    RULE_AVERAGE_TERM,
    RULE_INTEGER_FACTOR,
    RULE_FLOAT_FACTOR,
    RULE_MIN_MAX_INPUT
};

struct generator {
    enum generator_rule rule;
    uint32_t size;
    uint32_t rank;
    uint32_t ranks;
    uint32_t tolerance; /* in units of the last place */

    /* Three streams of noise: one for the result, and one shared with each neighbouring rank. */
    uint64_t key;
    uint64_t key_before;
    uint64_t key_after;

    /* The type. Masks and exponents are in place, as in an element's bits. */
    uint32_t mantissa_bits;
    uint64_t sign; /* zero for an unsigned type */
    uint64_t mantissa;
    uint64_t exponent_noise;
    uint64_t exponent_lowest;
    uint64_t exponent_highest;

    /* Sums and products. */
    uint32_t contributors;
    uint64_t term;    /* what a contributor other than the leader gives on average */
    uint64_t unscale; /* undoes the scalar: multiplies an integer, is added to a float's bits */

    /* Averages. */
    uint32_t ranks_log2; /* rounded up */
    uint64_t reciprocal;
    uint32_t contributors_log2;
    uint64_t large_mark;   /* an element is large if its noise has all these bits; never if zero */
    uint64_t exponent_top; /* of a large element's inputs */

    /* Minima and maxima. */
    uint64_t order_mask;
    uint64_t order_flip;
    uint64_t order_negative_flip;

    /*
     * Memory, seen as aligned 16-byte vectors. The span is bytes [begin, end) of them, and the
     * first vector starts `shift` bits into word `first_word` of the pattern.
     */
    uint64_t vectors;
    uint64_t begin;
    uint64_t end;
    uint64_t first_word;
    uint32_t shift;
};

/* Fails for an invalid span, and for memory that is not aligned to its element. */
muster_status generator_prepare(struct generator *generator, const void *memory,
                                const struct span *span, muster_error *error);

#ifdef __cplusplus
}
#endif

#endif
