/*
 * Inputs whose reduction depends on its order. All other inputs are exact in any order, so they
 * cannot show that a library changes the order from one call to the next.
 *
 * A sum's element has one large term and its negative, on two ranks that vary with the element. The
 * other terms are so small that they are rounded away while just one large term has been added,
 * even in an accumulator of 32 bits. So the result tells where in the order the large terms were.
 * A product's element has up to eight factors near 1 with full mantissas, and every step rounds.
 */
#include "verifiable/values.h"

enum { FACTORS = 8, SMALL_EXPONENTS = 4, FLOAT_PRECISION = 24 };

bool verifiable_can_be_inexact(const struct pattern *pattern)
{
    return pattern->reduced && verifiable_formats[pattern->type].mantissa_bits > 0 &&
           pattern->op != MUSTER_MIN && pattern->op != MUSTER_MAX;
}

uint64_t verifiable_inexact_input(const struct pattern *pattern, int rank, uint64_t index)
{
    const int mantissa_bits = verifiable_formats[pattern->type].mantissa_bits;
    const uint64_t binade = UINT64_C(1) << mantissa_bits;
    const uint64_t sign = UINT64_C(1) << (8 * type_size(pattern->type) - 1);
    const uint64_t one = (sign / 2 - 1) & ~(binade - 1);
    const uint64_t ranks = (uint64_t)pattern->ranks;
    const uint64_t shared = noise_at(pattern->seed, index);
    const uint64_t own = noise_at(shared, (uint64_t)rank + 1);
    const uint64_t position = ((uint64_t)rank + shared % ranks) % ranks;
    if (pattern->op == MUSTER_PROD)
        return position < FACTORS ? one - position % 2 * binade + (own & (binade - 1)) : one;

    /* Both exponents leave room for mulsum, whose scalar is 1/2, 1 or 2, of either sign. */
    const uint64_t precision = size_max(FLOAT_PRECISION, (uint64_t)mantissa_bits + 1);
    const uint64_t distance = size_min(precision / 2 + 1, one / binade - 2) * binade;
    const uint64_t large_noise = noise_at(shared, 0);
    const uint64_t large = one + distance + (large_noise & (binade - 1));
    const uint64_t partner = 1 + (shared >> 32) % size_max(ranks - 1, 1);
    const uint64_t small = one - distance + (own & (SMALL_EXPONENTS * binade - 1));
    const uint64_t term = position == 0         ? large
                          : position == partner ? large | sign
                                                : small | (own & sign);
    return pattern->op == MUSTER_MULSUM
               ? element_bits(type_size(pattern->type),
                              term + one - verifiable_scalar(pattern, rank))
               : term;
}
