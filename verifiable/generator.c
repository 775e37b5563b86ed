/* Choosing the rule and the constants for a span. values.h explains the scheme. */
#include "verifiable/generator.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/exec/plan.h"
#include "verifiable/vectors.h"

enum { AVERAGE_TOLERANCE = 2 };

static uint32_t log2_up(uint32_t value)
{
    return value == 1 ? 0 : highest_bit(4, value - 1) + 1;
}

static uint64_t sign_bit(muster_type type)
{
    return verifiable_formats[type].is_signed ? UINT64_C(1) << (8 * type_size(type) - 1) : 0;
}

static uint64_t float_one(muster_type type)
{
    const int mantissa_bits = verifiable_formats[type].mantissa_bits;
    return (sign_bit(type) / 2 - 1) >> mantissa_bits << mantissa_bits;
}

/* Never 1, so that a missing scalar shows. An input can always be divided by it exactly. */
uint64_t verifiable_scalar(const struct pattern *pattern, int rank)
{
    const int mantissa_bits = verifiable_formats[pattern->type].mantissa_bits;
    if (mantissa_bits == 0)
        return 3 + 2 * (uint64_t)(type_size(pattern->type) == 1 ? rank % 127 : rank);

    const uint64_t one = float_one(pattern->type);
    const uint64_t twice = UINT64_C(1) << mantissa_bits;
    const uint64_t minus = sign_bit(pattern->type);
    const uint64_t scalars[] = {one + twice, minus + one, one - twice, minus + one + twice,
                                minus + one - twice};
    return scalars[(size_t)rank % COUNT_OF(scalars)];
}

struct span verifiable_guard(uint64_t seed, uint64_t bytes)
{
    /* An iteration that no run reaches, so that no data of the same seed resembles a guard. */
    return (struct span){
        .pattern = {.seed = seed, .iteration = UINT64_MAX, .type = MUSTER_UINT8, .ranks = 1},
        .count = bytes};
}

/* The smallest term must stay a normal number in a backend that divides before it adds. */
static int lowest_average_exponent(const struct pattern *pattern)
{
    return verifiable_formats[pattern->type].mantissa_bits + 1 +
           (int)log2_up((uint32_t)pattern->ranks);
}

bool verifiable_supports(const struct pattern *pattern)
{
    const struct type_format *format = &verifiable_formats[pattern->type];
    return !pattern->reduced || pattern->op != MUSTER_AVG || format->mantissa_bits == 0 ||
           lowest_average_exponent(pattern) <= format->highest;
}

static muster_status validate(const void *memory, const struct span *span, muster_error *error)
{
    const struct pattern *pattern = &span->pattern;
    if ((unsigned)pattern->type >= TYPE_COUNT)
        return FAIL(error, MUSTER_INVALID, "cannot verify unknown type %d", (int)pattern->type);
    if (pattern->reduced && (unsigned)pattern->op >= OP_COUNT)
        return FAIL(error, MUSTER_INVALID, "cannot verify unknown operator %d", (int)pattern->op);
    if (pattern->ranks < 1 || pattern->ranks > PLAN_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "cannot verify %d ranks, only 1 to %d", pattern->ranks,
                    PLAN_MAX_RANKS);
    if (!verifiable_supports(pattern))
        return FAIL(error, MUSTER_INVALID, "cannot verify an average of %s over %d ranks",
                    type_names[pattern->type], pattern->ranks);
    if (span->rank == SPAN_RESULT && !pattern->reduced)
        return FAIL(error, MUSTER_INVALID, "data that is only moved has no result: name its rank");
    if (span->rank < SPAN_RESULT || span->rank >= pattern->ranks)
        return FAIL(error, MUSTER_INVALID, "cannot verify rank %d of %d", span->rank,
                    pattern->ranks);
    if (span->count > VERIFIABLE_MAX_COUNT)
        return FAIL(error, MUSTER_INVALID, "cannot verify %" PRIu64 " elements at once",
                    span->count);
    if ((span->count > 0 && !memory) || (uintptr_t)memory % type_size(pattern->type) != 0)
        return FAIL(error, MUSTER_INVALID, "cannot verify %s elements at address %p",
                    type_names[pattern->type], memory);
    return MUSTER_OK;
}

static void choose_keys(struct generator *generator, const struct pattern *pattern)
{
    const uint64_t kind = pattern->type + TYPE_COUNT * (pattern->reduced ? pattern->op + 1 : 0);
    const uint64_t key = noise_at(noise_at(noise_at(pattern->seed, 1), pattern->iteration), kind);
    generator->key_before = noise_at(key, generator->rank);
    generator->key_after = noise_at(key, (generator->rank + 1) % generator->ranks);
    generator->key = pattern->reduced ? key : generator->key_before;
}

static void describe_type(struct generator *generator, muster_type type)
{
    const struct type_format *format = &verifiable_formats[type];
    generator->sign = sign_bit(type);
    if (format->mantissa_bits == 0)
        return;
    const uint64_t binade = UINT64_C(1) << format->mantissa_bits;
    generator->mantissa_bits = format->mantissa_bits;
    generator->mantissa = binade - 1;
    generator->exponent_noise = (format->exponents - 1) * binade;
    generator->exponent_lowest = format->lowest * binade;
    generator->exponent_highest = format->highest * binade;
}

/* As many ranks as possible, up to `most`, contribute to a total of at least `min_total`. */
static void choose_terms(struct generator *generator, uint64_t min_total, uint64_t most)
{
    generator->contributors = size_min(generator->ranks, size_min(min_total, most));
    generator->term = min_total >> log2_up(generator->contributors);
}

static void prepare_integer_sum(struct generator *generator, const struct span *span)
{
    const bool result = span->rank == SPAN_RESULT;
    const bool bytes = generator->size == 1 && span->pattern.op != MUSTER_AVG;
    if (result)
        generator->rule = bytes ? RULE_BYTE_TOTAL : RULE_NOISE;
    else
        generator->rule = bytes ? RULE_BYTE_TERM : RULE_WRAPPING_TERM;
    if (bytes)
        choose_terms(generator, BYTE_MIN_TOTAL, generator->ranks);

    generator->unscale = 1;
    if (span->pattern.op == MUSTER_MULSUM)
        generator->unscale =
            odd_inverse(8, verifiable_scalar(&span->pattern, (int)generator->rank));
    if (span->pattern.op == MUSTER_AVG && result) {
        generator->rule = RULE_INTEGER_AVERAGE;
        generator->reciprocal = UINT64_MAX / generator->ranks;
    }
}

static void prepare_float_average(struct generator *generator, const struct span *span)
{
    generator->ranks_log2 = log2_up(generator->ranks);
    const uint64_t lowest = (uint64_t)lowest_average_exponent(&span->pattern);
    generator->exponent_lowest =
        size_max(generator->exponent_lowest, lowest << generator->mantissa_bits);

    /*
     * Dividing by a power of two is exact. Otherwise such a backend rounds every term and every
     * partial sum, and only with two terms is the error sure to stay within the tolerance.
     */
    const bool exact = generator->ranks == 1U << generator->ranks_log2;
    if (!exact)
        choose_terms(generator, generator->mantissa + 1, 2);

    /* The exponent's highest bit is the only one that no other element takes from the noise. */
    generator->large_mark =
        span->pattern.sum_fits ? 0 : generator->sign / 2 | (generator->mantissa + 1);
    generator->exponent_top = (uint64_t)verifiable_formats[span->pattern.type].top
                              << generator->mantissa_bits;
    generator->contributors_log2 = log2_up(generator->contributors);
    generator->rule = RULE_AVERAGE_TERM;
    if (span->rank != SPAN_RESULT)
        return;
    generator->rule = RULE_FLOAT_AVERAGE;
    generator->reciprocal =
        (uint64_t)(((__uint128_t)1 << (63 + generator->ranks_log2)) / generator->ranks);
    generator->tolerance = exact ? 0 : AVERAGE_TOLERANCE;
}

static void prepare_float_sum(struct generator *generator, const struct span *span)
{
    const struct pattern *pattern = &span->pattern;
    generator->rule = span->rank == SPAN_RESULT ? RULE_FLOAT_TOTAL : RULE_FLOAT_TERM;
    choose_terms(generator, generator->mantissa + 1, generator->ranks);
    if (pattern->op == MUSTER_MULSUM)
        generator->unscale =
            float_one(pattern->type) - verifiable_scalar(pattern, (int)generator->rank);
    if (pattern->op == MUSTER_AVG)
        prepare_float_average(generator, span);
}

static void prepare_product(struct generator *generator, const struct span *span)
{
    const bool result = span->rank == SPAN_RESULT;
    if (generator->mantissa_bits == 0) {
        generator->rule = result ? RULE_NOISE : RULE_INTEGER_FACTOR;
        return;
    }
    generator->rule = result ? RULE_FLOAT_TOTAL : RULE_FLOAT_FACTOR;
    generator->contributors = verifiable_formats[span->pattern.type].factors;
}

/* Flipping the sign makes signed values sort like unsigned values, but negative floats reverse. */
static void prepare_min_max(struct generator *generator, const struct span *span)
{
    generator->rule = span->rank == SPAN_RESULT ? RULE_MIN_MAX : RULE_MIN_MAX_INPUT;
    generator->order_negative_flip = generator->exponent_noise | generator->mantissa;
    generator->order_mask = generator->mantissa_bits
                                ? generator->sign | generator->order_negative_flip
                                : element_bits(generator->size, UINT64_MAX);
    generator->order_flip =
        generator->sign ^ (span->pattern.op == MUSTER_MIN ? generator->order_mask : 0);
}

static void choose_rule(struct generator *generator, const struct span *span)
{
    const muster_op op = span->pattern.op;
    if (!span->pattern.reduced)
        generator->rule = generator->mantissa_bits ? RULE_FLOAT_TOTAL : RULE_NOISE;
    else if (op == MUSTER_MIN || op == MUSTER_MAX)
        prepare_min_max(generator, span);
    else if (op == MUSTER_PROD)
        prepare_product(generator, span);
    else if (generator->mantissa_bits)
        prepare_float_sum(generator, span);
    else
        prepare_integer_sum(generator, span);
}

static void prepare_layout(struct generator *generator, const void *memory, const struct span *span)
{
    generator->begin = (uintptr_t)memory % VECTOR_BYTES;
    generator->end = generator->begin + span->count * generator->size;
    generator->vectors = span->count == 0 ? 0 : size_divide_up(generator->end, VECTOR_BYTES);

    /* Counted from two words early, since the first vector may start before the first element. */
    const uint64_t lanes = 8 / generator->size;
    const uint64_t byte = VECTOR_BYTES + span->first % lanes * generator->size - generator->begin;
    generator->first_word = span->first / lanes - 2 + byte / 8;
    generator->shift = byte % 8 * 8;
}

muster_status generator_prepare(struct generator *generator, const void *memory,
                                const struct span *span, muster_error *error)
{
    TRY(validate(memory, span, error));
    *generator = (struct generator){.size = type_size(span->pattern.type),
                                    .rank = span->rank == SPAN_RESULT ? 0 : span->rank,
                                    .ranks = span->pattern.ranks,
                                    .contributors = span->pattern.ranks};
    choose_keys(generator, &span->pattern);
    describe_type(generator, span->pattern.type);
    choose_rule(generator, span);
    prepare_layout(generator, memory, span);
    return MUSTER_OK;
}
