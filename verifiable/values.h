/*
 * The data, as pure functions that the host and the GPU share. All of it is integer arithmetic on
 * an element's bits.
 *
 * The result comes first: it is noise, shaped to fit the type, and so costs the same at any number
 * of ranks. The inputs are then derived from it. At each element the ranks have an order, which
 * rotates with the index. Between neighbours lies a level that both can compute, and a rank's input
 * is the step from the level before it to the level after it: a difference for sums, a quotient for
 * products. The first level is the identity and the last is the result, so the steps reduce to the
 * result. The rank that takes the last step is the element's leader.
 *
 * Noise is drawn a 64-bit word at a time, and each element takes its own bits of the word. `size`
 * is always a constant, so that the compiler can narrow the arithmetic and unroll the loops.
 */
#ifndef MUSTER_VERIFIABLE_VALUES_H
#define MUSTER_VERIFIABLE_VALUES_H

#include "common/sizes.h"
#include "verifiable/generator.h"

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
enum { BYTE_MIN_TOTAL = 16 };

/* What one element is made from. */
struct element_noise {
    uint64_t noise;
    uint64_t before; /* the previous rank's `after` */
    uint64_t after;
    uint32_t position; /* this rank's position in the element's order */
};

/* The SplitMix64 generator, which can be entered at any position. */
SPECIALISED uint64_t noise_at(uint64_t key, uint64_t position)
{
    uint64_t bits = key + position * GOLDEN;
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* Derives more noise from good noise, at a third of the cost. */
SPECIALISED uint64_t noise_from(uint64_t key, uint64_t noise)
{
    const uint64_t bits = (noise ^ key) * GOLDEN;
    return bits ^ (bits >> 32);
}

SPECIALISED uint64_t element_bits(unsigned size, uint64_t bits)
{
    return bits & (UINT64_MAX >> (64 - 8 * size));
}

/* Truncates to the machine word that holds an element. A GPU's registers have 32 bits. */
SPECIALISED uint64_t to_word_size(unsigned size, uint64_t bits)
{
    return size == 8 ? bits : (uint32_t)bits;
}

SPECIALISED uint64_t min_of(unsigned size, uint64_t a, uint64_t b)
{
    return size == 8 ? size_min(a, b) : (uint32_t)a < (uint32_t)b ? (uint32_t)a : (uint32_t)b;
}

/* Without a branch, which a CPU would mispredict. */
SPECIALISED uint64_t select_bits(bool first, uint64_t a, uint64_t b)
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
    return 63 - __builtin_clzll(to_word_size(size, bits));
#endif
}

/* The width of the fixed-point arithmetic that replaces division. */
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

/* Any 2n consecutive elements put each of n ranks in every position, by the three-gap theorem. */
SPECIALISED uint32_t position_at(const struct generator *generator, uint32_t index)
{
    const uint32_t angle = index * (uint32_t)(GOLDEN >> 32) + (uint32_t)generator->key;
    const uint32_t position =
        generator->rank + (uint32_t)(((uint64_t)angle * generator->ranks) >> 32);
    return (uint32_t)min_of(4, position, position - generator->ranks);
}

/* Results. */

SPECIALISED uint64_t negate_if(bool negative, uint64_t value)
{
    return negative ? -value : value;
}

SPECIALISED uint32_t byte_magnitude(const struct generator *generator, uint64_t noise)
{
    const uint32_t magnitude = (uint32_t)(noise & ~generator->sign);
    return magnitude < BYTE_MIN_TOTAL ? magnitude + BYTE_MIN_TOTAL : magnitude;
}

SPECIALISED uint64_t byte_total(const struct generator *generator, uint64_t noise)
{
    return negate_if(noise & generator->sign, byte_magnitude(generator, noise));
}

/* The sign and the exponent of float_total. */
SPECIALISED uint64_t float_head(const struct generator *generator, unsigned size, uint64_t noise)
{
    const uint64_t exponent = (noise & generator->exponent_noise) + generator->exponent_lowest;
    return (noise & generator->sign) | min_of(size, exponent, generator->exponent_highest);
}

SPECIALISED uint64_t float_significand(const struct generator *generator, unsigned size,
                                       uint64_t noise)
{
    return to_word_size(size, (noise & generator->mantissa) | (generator->mantissa + 1));
}

SPECIALISED uint64_t float_total(const struct generator *generator, unsigned size, uint64_t noise)
{
    return float_head(generator, size, noise) | (noise & generator->mantissa);
}

SPECIALISED uint64_t integer_average(const struct generator *generator, unsigned size,
                                     uint64_t noise)
{
    const bool negative = noise & generator->sign;
    const uint64_t total = element_bits(size, negate_if(negative, noise));
    const uint64_t estimate =
        times_fraction(size, total, generator->reciprocal); /* at most 1 low */
    const uint32_t remainder = (uint32_t)(total - estimate * generator->ranks);
    return negate_if(negative, estimate + (remainder >= generator->ranks));
}

/*
 * In a quarter of the elements of a float average, every contributor gives a number with the type's
 * top exponent, so that their sum overflows. There is always a power of two of contributors.
 */
SPECIALISED bool is_large(const struct generator *generator, uint64_t noise)
{
    return (generator->large_mark != 0) &
           ((noise & generator->large_mark) == generator->large_mark);
}

SPECIALISED uint64_t large_head(const struct generator *generator, uint64_t noise)
{
    return (noise & generator->sign) | generator->exponent_top;
}

/* Leaves room to round each term up, and avoids the last mantissa, which is f8e4m3's NaN. */
SPECIALISED uint64_t large_significand(const struct generator *generator, unsigned size,
                                       uint64_t noise)
{
    const uint64_t most = 2 * (generator->mantissa + 1) - size_max(generator->contributors, 2);
    return min_of(size, float_significand(generator, size, noise), most);
}

/* The total over the ranks, rounded to nearest. A significand's leading bit adds to the head. */
SPECIALISED uint64_t float_average(const struct generator *generator, unsigned size, uint64_t noise)
{
    const uint32_t top = fraction_bits(size) - 1;
    const uint32_t spare = top - generator->mantissa_bits;
    const bool large = is_large(generator, noise);
    const uint64_t head =
        select_bits(large,
                    large_head(generator, noise) +
                        shift_left(size, generator->contributors_log2, generator->mantissa_bits),
                    float_head(generator, size, noise));
    const uint64_t total = select_bits(large, large_significand(generator, size, noise),
                                       float_significand(generator, size, noise));
    const uint64_t quotient = times_fraction(size, total << spare, generator->reciprocal);
    const uint32_t carry = (uint32_t)(quotient >> top);
    const uint64_t rounded = ((quotient >> (spare - 2 + carry)) + 1) >> 1;
    const uint32_t binades = generator->ranks_log2 + 1 - carry;
    return head - shift_left(size, binades, generator->mantissa_bits) + rounded;
}

/* A score is an unsigned number, and the higher score wins, under min as under max. */
SPECIALISED uint64_t winning_score(const struct generator *generator, uint64_t noise)
{
    const uint64_t score = noise & generator->order_mask;
    return score + (score == 0);
}

SPECIALISED uint64_t value_of_score(const struct generator *generator, unsigned size,
                                    uint64_t score)
{
    const uint64_t bits = to_word_size(size, score ^ generator->order_flip);
    return (bits & generator->sign ? bits ^ generator->order_negative_flip : bits) +
           generator->exponent_lowest;
}

/* Inputs. */

SPECIALISED bool is_leader(const struct generator *generator, struct element_noise input)
{
    return input.position == generator->contributors - 1;
}

SPECIALISED uint64_t wrapping_term(const struct generator *generator, struct element_noise input)
{
    const uint64_t before = input.position == 0 ? 0 : input.before;
    const uint64_t after = is_leader(generator, input) ? input.noise : input.after;
    return (after - before) * generator->unscale;
}

/*
 * A term of `total`, between rising levels. Terms are positive integers, so the sum of any terms is
 * an integer no larger than the total, and fits wherever the total does.
 */
SPECIALISED uint64_t bounded_term(const struct generator *generator, unsigned size,
                                  struct element_noise input, uint64_t total)
{
    const uint64_t level = input.position * generator->term;
    const uint64_t jitter = generator->term - 1;
    const uint64_t before = level - (input.before & min_of(size, level, jitter));
    const uint64_t after = level + generator->term - (input.after & jitter);
    const uint64_t term = select_bits(is_leader(generator, input), total, after) - before;
    return input.position < generator->contributors ? to_word_size(size, term) : 0;
}

/* Sums of bytes never overflow, because Open MPI's vectorised sums saturate instead of wrapping. */
SPECIALISED uint64_t byte_term(const struct generator *generator, struct element_noise input)
{
    const uint64_t term = bounded_term(generator, 1, input, byte_magnitude(generator, input.noise));
    return negate_if(input.noise & generator->sign, term) * generator->unscale;
}

SPECIALISED uint64_t float_term(const struct generator *generator, unsigned size,
                                struct element_noise input)
{
    const uint64_t term =
        bounded_term(generator, size, input, float_significand(generator, size, input.noise));
    const uint32_t binades = generator->mantissa_bits - highest_bit(size, term | 1);
    const uint64_t bits = float_head(generator, size, input.noise) -
                          shift_left(size, binades + 1, generator->mantissa_bits) +
                          shift_left(size, term, binades);
    return term == 0 ? 0 : bits + generator->unscale;
}

/* A large element's total is divided into integer terms, as evenly as possible. */
SPECIALISED uint64_t average_term(const struct generator *generator, unsigned size,
                                  struct element_noise input)
{
    const uint64_t total = large_significand(generator, size, input.noise);
    const uint64_t term = (total + input.position) & ~(uint64_t)(generator->contributors - 1);
    const uint64_t large = large_head(generator, input.noise) | (term & generator->mantissa);
    return select_bits(is_large(generator, input.noise),
                       input.position < generator->contributors ? large : 0,
                       float_term(generator, size, input));
}

/* Levels are odd, because only odd numbers can be divided by when integers wrap. */
SPECIALISED uint64_t integer_factor(const struct generator *generator, unsigned size,
                                    struct element_noise input)
{
    const uint64_t before = input.position == 0 ? 1 : input.before | 1;
    const uint64_t after = is_leader(generator, input) ? input.noise : input.after | 1;
    return after * odd_inverse(size, before);
}

/* 1 or 2, of either sign, as what it adds to the bits of a float that it multiplies. */
SPECIALISED uint64_t float_level(const struct generator *generator, uint32_t position,
                                 uint64_t noise)
{
    const bool doubles = position % 2 == 1 && position < generator->contributors;
    return (position == 0 ? 0 : noise & generator->sign) + (doubles ? generator->mantissa + 1 : 0);
}

/* Only the leader has a mantissa, so no product rounds. Every rank can still flip the sign. */
SPECIALISED uint64_t float_factor(const struct generator *generator, unsigned size,
                                  struct element_noise input)
{
    const uint64_t one = (generator->sign / 2 - 1) & ~generator->mantissa;
    const uint64_t after = select_bits(
        input.position == generator->ranks - 1, float_total(generator, size, input.noise),
        one + float_level(generator, input.position + 1, input.after));
    return after - float_level(generator, input.position, input.before);
}

/* The leader's input wins, and no other input equals it. */
SPECIALISED uint64_t min_max_input(const struct generator *generator, unsigned size,
                                   struct element_noise input)
{
    const uint64_t winner = winning_score(generator, input.noise);
    const uint64_t loser = (winner - 1) & input.before & generator->order_mask;
    return value_of_score(generator, size, is_leader(generator, input) ? winner : loser);
}

/* Bits above the element's are left over from the arithmetic. */
SPECIALISED uint64_t element_by(enum generator_rule rule, const struct generator *generator,
                                unsigned size, struct element_noise input)
{
    switch (rule) {
    case RULE_BYTE_TOTAL:
        return byte_total(generator, input.noise);
    case RULE_FLOAT_TOTAL:
        return float_total(generator, size, input.noise);
    case RULE_INTEGER_AVERAGE:
        return integer_average(generator, size, input.noise);
    case RULE_FLOAT_AVERAGE:
        return float_average(generator, size, input.noise);
    case RULE_MIN_MAX:
        return value_of_score(generator, size, winning_score(generator, input.noise));
    case RULE_WRAPPING_TERM:
        return wrapping_term(generator, input);
    case RULE_BYTE_TERM:
        return byte_term(generator, input);
    case RULE_FLOAT_TERM:
        return float_term(generator, size, input);
    case RULE_AVERAGE_TERM:
        return average_term(generator, size, input);
    case RULE_INTEGER_FACTOR:
        return integer_factor(generator, size, input);
    case RULE_FLOAT_FACTOR:
        return float_factor(generator, size, input);
    case RULE_MIN_MAX_INPUT:
        return min_max_input(generator, size, input);
    default:
        return input.noise;
    }
}

SPECIALISED uint64_t word_by(enum generator_rule rule, const struct generator *generator,
                             unsigned size, uint64_t word)
{
    const unsigned lanes = 8 / size;
    const uint64_t noise = noise_at(generator->key, word);
    const uint64_t before = noise_from(generator->key_before, noise);
    const uint64_t after = noise_from(generator->key_after, noise);
    uint64_t bits = 0;
    UNROLLED
    for (unsigned lane = 0; lane < lanes; lane++) {
        const unsigned shift = 8 * size * lane;
        const struct element_noise input = {element_bits(size, noise >> shift),
                                            element_bits(size, before >> shift),
                                            element_bits(size, after >> shift),
                                            position_at(generator, (uint32_t)word * lanes + lane)};
        bits |= element_bits(size, element_by(rule, generator, size, input)) << shift;
    }
    return bits;
}

/* Eight bytes of the pattern. Each case is compiled for its rule, without the noise it ignores. */
SPECIALISED uint64_t word_at(const struct generator *generator, unsigned size, uint64_t word)
{
#define CASE(rule) \
    case rule:     \
        return word_by(rule, generator, size, word)

    switch (generator->rule) {
        CASE(RULE_BYTE_TOTAL);
        CASE(RULE_FLOAT_TOTAL);
        CASE(RULE_INTEGER_AVERAGE);
        CASE(RULE_FLOAT_AVERAGE);
        CASE(RULE_MIN_MAX);
        CASE(RULE_WRAPPING_TERM);
        CASE(RULE_BYTE_TERM);
        CASE(RULE_FLOAT_TERM);
        CASE(RULE_AVERAGE_TERM);
        CASE(RULE_INTEGER_FACTOR);
        CASE(RULE_FLOAT_FACTOR);
        CASE(RULE_MIN_MAX_INPUT);
    default:
        return noise_at(generator->key, word);
    }
#undef CASE
}

#endif
