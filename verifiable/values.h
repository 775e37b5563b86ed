/*
 * The data, as pure functions that the host and the GPU share. All of it is integer arithmetic on
 * an element's bits.
 *
 * The result comes first: it is noise, shaped to fit the type, and so costs the same at any number
 * of ranks. The inputs are then cut from it. At each element the ranks stand in a row, rotated
 * with the index. Between neighbours lies a level that both can compute, and a rank's input is the
 * step from the level before it to the level after it: a difference for sums, a quotient for
 * products. The first level is the identity and the last is the result, so the steps reduce to the
 * result. The rank that takes the last step is the element's leader.
 *
 * Noise is drawn a 64-bit word at a time, and each element takes its own bits of the word. `size`
 * is always a constant, so that the compiler can narrow the arithmetic and unroll the loops.
 */
#ifndef MUSTER_VERIFIABLE_VALUES_H
#define MUSTER_VERIFIABLE_VALUES_H

#include "common/sizes.h"
#include "verifiable/recipe.h"

#if defined(__CUDA_ARCH__)
#define SPECIALISED PORTABLE
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define SPECIALISED PORTABLE
#define UNROLLED
#define ROLLED
#else
#define SPECIALISED PORTABLE __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define ROLLED
#endif

/* 2^64 over the golden ratio, whose multiples are as evenly spread as multiples can be. */
#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

/* Below this, a byte's total could not be split among several ranks. */
enum { BYTE_LEAST_TOTAL = 16 };

/* What one element is made from. */
struct draw {
    uint64_t noise;
    uint64_t before; /* the previous rank's `after` */
    uint64_t after;
    uint32_t place; /* in the row */
};

/* The SplitMix64 generator, which can be entered at any position. */
SPECIALISED uint64_t noise_at(uint64_t key, uint64_t position)
{
    uint64_t bits = key + position * GOLDEN;
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* Other noise from good noise, at a third of the cost. */
SPECIALISED uint64_t noise_from(uint64_t key, uint64_t noise)
{
    const uint64_t bits = (noise ^ key) * GOLDEN;
    return bits ^ (bits >> 32);
}

SPECIALISED uint64_t element_bits(unsigned size, uint64_t bits)
{
    return bits & (UINT64_MAX >> (64 - 8 * size));
}

/* Cuts to the machine word that holds an element. A GPU's registers have 32 bits. */
SPECIALISED uint64_t narrow(unsigned size, uint64_t bits)
{
    return size == 8 ? bits : (uint32_t)bits;
}

SPECIALISED uint64_t lesser(unsigned size, uint64_t a, uint64_t b)
{
    return size == 8 ? size_min(a, b) : (uint32_t)a < (uint32_t)b ? (uint32_t)a : (uint32_t)b;
}

/* Without a branch, which a CPU would mispredict. */
SPECIALISED uint64_t pick(bool first, uint64_t a, uint64_t b)
{
    return b ^ ((a ^ b) & -(uint64_t)first);
}

SPECIALISED uint64_t shift_left(unsigned size, uint64_t bits, uint32_t count)
{
    return size == 8 ? bits << count : (uint32_t)bits << count;
}

/* `bits` is not zero. */
SPECIALISED uint32_t highest_bit(unsigned size, uint64_t bits)
{
#ifdef __CUDA_ARCH__
    return size == 8 ? 63 - __clzll(bits) : 31 - __clz((uint32_t)bits);
#else
    return 63 - __builtin_clzll(narrow(size, bits));
#endif
}

/* The width of the fixed-point arithmetic that stands in for division. */
SPECIALISED uint32_t fraction_bits(unsigned size)
{
    return size <= 2 ? 32 : 64;
}

/* `fraction` has its point above bit 63. */
SPECIALISED uint64_t times_fraction(unsigned size, uint64_t value, uint64_t fraction)
{
    if (fraction_bits(size) == 32)
        return ((uint32_t)value * (fraction >> 32)) >> 32;
    return (uint64_t)(((__uint128_t)value * fraction) >> 64);
}

/* The inverse of an odd number modulo 2^(8 size). Each Newton step doubles the correct bits. */
SPECIALISED uint64_t odd_inverse(unsigned size, uint64_t odd)
{
    uint64_t inverse = (3 * odd) ^ 2;
    UNROLLED
    for (unsigned correct = 5; correct < 8 * size; correct *= 2)
        inverse *= 2 - odd * inverse;
    return inverse;
}

/* Any 2n consecutive elements put each of n ranks in every place, by the three-gap theorem. */
SPECIALISED uint32_t place_at(const struct recipe *recipe, uint32_t index)
{
    const uint32_t angle = index * (uint32_t)(GOLDEN >> 32) + (uint32_t)recipe->key;
    const uint32_t place = recipe->rank + (uint32_t)(((uint64_t)angle * recipe->ranks) >> 32);
    return (uint32_t)lesser(4, place, place - recipe->ranks);
}

/* Results. */

SPECIALISED uint64_t negate_if(bool negative, uint64_t value)
{
    return negative ? -value : value;
}

SPECIALISED uint32_t byte_magnitude(const struct recipe *recipe, uint64_t noise)
{
    const uint32_t magnitude = (uint32_t)(noise & ~recipe->sign);
    return magnitude < BYTE_LEAST_TOTAL ? magnitude + BYTE_LEAST_TOTAL : magnitude;
}

SPECIALISED uint64_t byte_total(const struct recipe *recipe, uint64_t noise)
{
    return negate_if(noise & recipe->sign, byte_magnitude(recipe, noise));
}

/* The sign and the exponent of float_total. */
SPECIALISED uint64_t float_head(const struct recipe *recipe, unsigned size, uint64_t noise)
{
    const uint64_t exponent = (noise & recipe->exponent_noise) + recipe->exponent_lowest;
    return (noise & recipe->sign) | lesser(size, exponent, recipe->exponent_highest);
}

SPECIALISED uint64_t float_significand(const struct recipe *recipe, unsigned size, uint64_t noise)
{
    return narrow(size, (noise & recipe->mantissa) | (recipe->mantissa + 1));
}

SPECIALISED uint64_t float_total(const struct recipe *recipe, unsigned size, uint64_t noise)
{
    return float_head(recipe, size, noise) | (noise & recipe->mantissa);
}

SPECIALISED uint64_t integer_average(const struct recipe *recipe, unsigned size, uint64_t noise)
{
    const bool negative = noise & recipe->sign;
    const uint64_t total = element_bits(size, negate_if(negative, noise));
    const uint64_t estimate = times_fraction(size, total, recipe->reciprocal); /* at most 1 low */
    const uint32_t remainder = (uint32_t)(total - estimate * recipe->ranks);
    return negate_if(negative, estimate + (remainder >= recipe->ranks));
}

/*
 * In a quarter of the elements of a float average, every contributor gives a number with the type's
 * top exponent, so that their sum overflows. There is always a power of two of contributors.
 */
SPECIALISED bool is_large(const struct recipe *recipe, uint64_t noise)
{
    return (recipe->large_mark != 0) & ((noise & recipe->large_mark) == recipe->large_mark);
}

SPECIALISED uint64_t large_head(const struct recipe *recipe, uint64_t noise)
{
    return (noise & recipe->sign) | recipe->exponent_top;
}

/* Leaves room to round each share up, and avoids the last mantissa, which is f8e4m3's NaN. */
SPECIALISED uint64_t large_significand(const struct recipe *recipe, unsigned size, uint64_t noise)
{
    const uint64_t most = 2 * (recipe->mantissa + 1) - size_max(recipe->contributors, 2);
    return lesser(size, float_significand(recipe, size, noise), most);
}

/* The total over the ranks, rounded to nearest. A significand's leading bit adds to the head. */
SPECIALISED uint64_t float_average(const struct recipe *recipe, unsigned size, uint64_t noise)
{
    const uint32_t top = fraction_bits(size) - 1;
    const uint32_t spare = top - recipe->mantissa_bits;
    const bool large = is_large(recipe, noise);
    const uint64_t head =
        pick(large,
             large_head(recipe, noise) +
                 shift_left(size, recipe->contributors_log2, recipe->mantissa_bits),
             float_head(recipe, size, noise));
    const uint64_t total =
        pick(large, large_significand(recipe, size, noise), float_significand(recipe, size, noise));
    const uint64_t quotient = times_fraction(size, total << spare, recipe->reciprocal);
    const uint32_t carry = (uint32_t)(quotient >> top);
    const uint64_t rounded = ((quotient >> (spare - 2 + carry)) + 1) >> 1;
    const uint32_t binades = recipe->ranks_log2 + 1 - carry;
    return head - shift_left(size, binades, recipe->mantissa_bits) + rounded;
}

/* A score is an unsigned number, and the higher score wins, under min as under max. */
SPECIALISED uint64_t winning_score(const struct recipe *recipe, uint64_t noise)
{
    const uint64_t score = noise & recipe->order_mask;
    return score + (score == 0);
}

SPECIALISED uint64_t value_of_score(const struct recipe *recipe, unsigned size, uint64_t score)
{
    const uint64_t bits = narrow(size, score ^ recipe->order_flip);
    return (bits & recipe->sign ? bits ^ recipe->order_negative_flip : bits) +
           recipe->exponent_lowest;
}

/* Inputs. */

SPECIALISED bool leads(const struct recipe *recipe, struct draw draw)
{
    return draw.place == recipe->contributors - 1;
}

SPECIALISED uint64_t wrapping_share(const struct recipe *recipe, struct draw draw)
{
    const uint64_t before = draw.place == 0 ? 0 : draw.before;
    const uint64_t after = leads(recipe, draw) ? draw.noise : draw.after;
    return (after - before) * recipe->unscale;
}

/*
 * A part of `total` between rising levels. Parts are positive and whole, so the sum of any of them
 * is a whole number no larger than the total, and fits wherever the total does.
 */
SPECIALISED uint64_t bounded_share(const struct recipe *recipe, unsigned size, struct draw draw,
                                   uint64_t total)
{
    const uint64_t level = draw.place * recipe->share;
    const uint64_t jitter = recipe->share - 1;
    const uint64_t before = level - (draw.before & lesser(size, level, jitter));
    const uint64_t after = level + recipe->share - (draw.after & jitter);
    const uint64_t share = pick(leads(recipe, draw), total, after) - before;
    return draw.place < recipe->contributors ? narrow(size, share) : 0;
}

/* Sums of bytes never overflow, because Open MPI's vectorised ones saturate instead of wrapping. */
SPECIALISED uint64_t byte_share(const struct recipe *recipe, struct draw draw)
{
    const uint64_t share = bounded_share(recipe, 1, draw, byte_magnitude(recipe, draw.noise));
    return negate_if(draw.noise & recipe->sign, share) * recipe->unscale;
}

SPECIALISED uint64_t float_share(const struct recipe *recipe, unsigned size, struct draw draw)
{
    const uint64_t share =
        bounded_share(recipe, size, draw, float_significand(recipe, size, draw.noise));
    const uint32_t binades = recipe->mantissa_bits - highest_bit(size, share | 1);
    const uint64_t bits = float_head(recipe, size, draw.noise) -
                          shift_left(size, binades + 1, recipe->mantissa_bits) +
                          shift_left(size, share, binades);
    return share == 0 ? 0 : bits + recipe->unscale;
}

/* A large element's total is dealt in whole parts, as evenly as possible. */
SPECIALISED uint64_t average_share(const struct recipe *recipe, unsigned size, struct draw draw)
{
    const uint64_t total = large_significand(recipe, size, draw.noise);
    const uint64_t share = (total + draw.place) & ~(uint64_t)(recipe->contributors - 1);
    const uint64_t large = large_head(recipe, draw.noise) | (share & recipe->mantissa);
    return pick(is_large(recipe, draw.noise), draw.place < recipe->contributors ? large : 0,
                float_share(recipe, size, draw));
}

/* Levels are odd, because only odd numbers can be divided by when integers wrap. */
SPECIALISED uint64_t integer_factor(const struct recipe *recipe, unsigned size, struct draw draw)
{
    const uint64_t before = draw.place == 0 ? 1 : draw.before | 1;
    const uint64_t after = leads(recipe, draw) ? draw.noise : draw.after | 1;
    return after * odd_inverse(size, before);
}

/* 1 or 2, of either sign, as what it adds to the bits of a float that it multiplies. */
SPECIALISED uint64_t float_level(const struct recipe *recipe, uint32_t place, uint64_t noise)
{
    const bool doubles = place % 2 == 1 && place < recipe->contributors;
    return (place == 0 ? 0 : noise & recipe->sign) + (doubles ? recipe->mantissa + 1 : 0);
}

/* Only the leader has a mantissa, so no product rounds. Every rank can still flip the sign. */
SPECIALISED uint64_t float_factor(const struct recipe *recipe, unsigned size, struct draw draw)
{
    const uint64_t one = (recipe->sign / 2 - 1) & ~recipe->mantissa;
    const uint64_t after =
        pick(draw.place == recipe->ranks - 1, float_total(recipe, size, draw.noise),
             one + float_level(recipe, draw.place + 1, draw.after));
    return after - float_level(recipe, draw.place, draw.before);
}

/* The leader wins, and alone. */
SPECIALISED uint64_t rival(const struct recipe *recipe, unsigned size, struct draw draw)
{
    const uint64_t winner = winning_score(recipe, draw.noise);
    const uint64_t loser = (winner - 1) & draw.before & recipe->order_mask;
    return value_of_score(recipe, size, leads(recipe, draw) ? winner : loser);
}

/* Bits above the element's are left over from the arithmetic. */
SPECIALISED uint64_t element_by(enum rule rule, const struct recipe *recipe, unsigned size,
                                struct draw draw)
{
    switch (rule) {
    case RULE_BYTE_TOTAL:
        return byte_total(recipe, draw.noise);
    case RULE_FLOAT_TOTAL:
        return float_total(recipe, size, draw.noise);
    case RULE_INTEGER_AVERAGE:
        return integer_average(recipe, size, draw.noise);
    case RULE_FLOAT_AVERAGE:
        return float_average(recipe, size, draw.noise);
    case RULE_EXTREME:
        return value_of_score(recipe, size, winning_score(recipe, draw.noise));
    case RULE_WRAPPING_SHARE:
        return wrapping_share(recipe, draw);
    case RULE_BYTE_SHARE:
        return byte_share(recipe, draw);
    case RULE_FLOAT_SHARE:
        return float_share(recipe, size, draw);
    case RULE_AVERAGE_SHARE:
        return average_share(recipe, size, draw);
    case RULE_INTEGER_FACTOR:
        return integer_factor(recipe, size, draw);
    case RULE_FLOAT_FACTOR:
        return float_factor(recipe, size, draw);
    case RULE_RIVAL:
        return rival(recipe, size, draw);
    default:
        return draw.noise;
    }
}

SPECIALISED uint64_t word_by(enum rule rule, const struct recipe *recipe, unsigned size,
                             uint64_t word)
{
    const unsigned lanes = 8 / size;
    const uint64_t noise = noise_at(recipe->key, word);
    const uint64_t before = noise_from(recipe->key_before, noise);
    const uint64_t after = noise_from(recipe->key_after, noise);
    uint64_t bits = 0;
    UNROLLED
    for (unsigned lane = 0; lane < lanes; lane++) {
        const unsigned shift = 8 * size * lane;
        const struct draw draw = {
            element_bits(size, noise >> shift), element_bits(size, before >> shift),
            element_bits(size, after >> shift), place_at(recipe, (uint32_t)word * lanes + lane)};
        bits |= element_bits(size, element_by(rule, recipe, size, draw)) << shift;
    }
    return bits;
}

/* Eight bytes of the pattern. Each case is compiled for its rule, without the noise it ignores. */
SPECIALISED uint64_t word_at(const struct recipe *recipe, unsigned size, uint64_t word)
{
#define CASE(rule) \
    case rule:     \
        return word_by(rule, recipe, size, word)

    switch (recipe->rule) {
        CASE(RULE_BYTE_TOTAL);
        CASE(RULE_FLOAT_TOTAL);
        CASE(RULE_INTEGER_AVERAGE);
        CASE(RULE_FLOAT_AVERAGE);
        CASE(RULE_EXTREME);
        CASE(RULE_WRAPPING_SHARE);
        CASE(RULE_BYTE_SHARE);
        CASE(RULE_FLOAT_SHARE);
        CASE(RULE_AVERAGE_SHARE);
        CASE(RULE_INTEGER_FACTOR);
        CASE(RULE_FLOAT_FACTOR);
        CASE(RULE_RIVAL);
    default:
        return noise_at(recipe->key, word);
    }
#undef CASE
}

#endif
