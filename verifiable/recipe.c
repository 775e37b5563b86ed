/* Choosing the rule and the constants for a span. values.h explains the scheme. */
#include "verifiable/recipe.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/exec/plan.h"
#include "verifiable/format.h"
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

/* Never 1, so that a scalar left out shows; always one that an input can be divided by exactly. */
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

static void choose_keys(struct recipe *recipe, const struct pattern *pattern)
{
    const uint64_t kind = pattern->type + TYPE_COUNT * (pattern->reduced ? pattern->op + 1 : 0);
    const uint64_t key = noise_at(noise_at(noise_at(pattern->seed, 1), pattern->iteration), kind);
    recipe->key_before = noise_at(key, recipe->rank);
    recipe->key_after = noise_at(key, (recipe->rank + 1) % recipe->ranks);
    recipe->key = pattern->reduced ? key : recipe->key_before;
}

static void describe_type(struct recipe *recipe, muster_type type)
{
    const struct format *format = &verifiable_formats[type];
    recipe->sign = sign_bit(type);
    if (format->mantissa_bits == 0)
        return;
    const uint64_t binade = UINT64_C(1) << format->mantissa_bits;
    recipe->mantissa_bits = format->mantissa_bits;
    recipe->mantissa = binade - 1;
    recipe->exponent_noise = (format->exponents - 1) * binade;
    recipe->exponent_lowest = format->lowest * binade;
    recipe->exponent_highest = format->highest * binade;
}

/* As many ranks as possible, up to `most`, share a total that is never below `least_total`. */
static void choose_shares(struct recipe *recipe, uint64_t least_total, uint64_t most)
{
    recipe->contributors = size_min(recipe->ranks, size_min(least_total, most));
    recipe->share = least_total >> log2_up(recipe->contributors);
}

static void plan_integer_sum(struct recipe *recipe, const struct span *span)
{
    const bool result = span->rank == SPAN_RESULT;
    const bool bytes = recipe->size == 1 && span->pattern.op != MUSTER_AVG;
    if (result)
        recipe->rule = bytes ? RULE_BYTE_TOTAL : RULE_NOISE;
    else
        recipe->rule = bytes ? RULE_BYTE_SHARE : RULE_WRAPPING_SHARE;
    if (bytes)
        choose_shares(recipe, BYTE_LEAST_TOTAL, recipe->ranks);

    recipe->unscale = 1;
    if (span->pattern.op == MUSTER_MULSUM)
        recipe->unscale = odd_inverse(8, verifiable_scalar(&span->pattern, (int)recipe->rank));
    if (span->pattern.op == MUSTER_AVG && result) {
        recipe->rule = RULE_INTEGER_AVERAGE;
        recipe->reciprocal = UINT64_MAX / recipe->ranks;
    }
}

static void plan_float_average(struct recipe *recipe, const struct span *span)
{
    /* The smallest share must stay a normal number in an engine that divides before it adds. */
    recipe->ranks_log2 = log2_up(recipe->ranks);
    const uint64_t lowest = recipe->mantissa_bits + 1 + recipe->ranks_log2;
    recipe->exponent_lowest = size_max(recipe->exponent_lowest, lowest << recipe->mantissa_bits);

    /*
     * Dividing by a power of two is exact. Otherwise such an engine rounds every share and every
     * partial sum, and only with two shares is the error sure to stay within the tolerance.
     */
    const bool exact = recipe->ranks == 1U << recipe->ranks_log2;
    if (!exact)
        choose_shares(recipe, recipe->mantissa + 1, 2);

    /* The exponent's highest bit is the only one that no other element takes from the noise. */
    recipe->large_mark = span->pattern.sum_fits ? 0 : recipe->sign / 2 | (recipe->mantissa + 1);
    recipe->exponent_top = (uint64_t)verifiable_formats[span->pattern.type].top
                           << recipe->mantissa_bits;
    recipe->contributors_log2 = log2_up(recipe->contributors);
    recipe->rule = RULE_AVERAGE_SHARE;
    if (span->rank != SPAN_RESULT)
        return;
    recipe->rule = RULE_FLOAT_AVERAGE;
    recipe->reciprocal = (uint64_t)(((__uint128_t)1 << (63 + recipe->ranks_log2)) / recipe->ranks);
    recipe->tolerance = exact ? 0 : AVERAGE_TOLERANCE;
}

static void plan_float_sum(struct recipe *recipe, const struct span *span)
{
    const struct pattern *pattern = &span->pattern;
    recipe->rule = span->rank == SPAN_RESULT ? RULE_FLOAT_TOTAL : RULE_FLOAT_SHARE;
    choose_shares(recipe, recipe->mantissa + 1, recipe->ranks);
    if (pattern->op == MUSTER_MULSUM)
        recipe->unscale = float_one(pattern->type) - verifiable_scalar(pattern, (int)recipe->rank);
    if (pattern->op == MUSTER_AVG)
        plan_float_average(recipe, span);
}

static void plan_product(struct recipe *recipe, const struct span *span)
{
    const bool result = span->rank == SPAN_RESULT;
    if (recipe->mantissa_bits == 0) {
        recipe->rule = result ? RULE_NOISE : RULE_INTEGER_FACTOR;
        return;
    }
    recipe->rule = result ? RULE_FLOAT_TOTAL : RULE_FLOAT_FACTOR;
    recipe->contributors = verifiable_formats[span->pattern.type].factors;
}

/* Flipping the sign orders signed values as unsigned ones, but negative floats run backwards. */
static void plan_extreme(struct recipe *recipe, const struct span *span)
{
    recipe->rule = span->rank == SPAN_RESULT ? RULE_EXTREME : RULE_RIVAL;
    recipe->order_negative_flip = recipe->exponent_noise | recipe->mantissa;
    recipe->order_mask = recipe->mantissa_bits ? recipe->sign | recipe->order_negative_flip
                                               : element_bits(recipe->size, UINT64_MAX);
    recipe->order_flip = recipe->sign ^ (span->pattern.op == MUSTER_MIN ? recipe->order_mask : 0);
}

static void choose_rule(struct recipe *recipe, const struct span *span)
{
    const muster_op op = span->pattern.op;
    if (!span->pattern.reduced)
        recipe->rule = recipe->mantissa_bits ? RULE_FLOAT_TOTAL : RULE_NOISE;
    else if (op == MUSTER_MIN || op == MUSTER_MAX)
        plan_extreme(recipe, span);
    else if (op == MUSTER_PROD)
        plan_product(recipe, span);
    else if (recipe->mantissa_bits)
        plan_float_sum(recipe, span);
    else
        plan_integer_sum(recipe, span);
}

static void lay_out(struct recipe *recipe, const void *memory, const struct span *span)
{
    recipe->begin = (uintptr_t)memory % VECTOR_BYTES;
    recipe->end = recipe->begin + span->count * recipe->size;
    recipe->vectors = span->count == 0 ? 0 : size_divide_up(recipe->end, VECTOR_BYTES);

    /* Counted from two words early, since the first vector may start before the first element. */
    const uint64_t lanes = 8 / recipe->size;
    const uint64_t byte = VECTOR_BYTES + span->first % lanes * recipe->size - recipe->begin;
    recipe->first_word = span->first / lanes - 2 + byte / 8;
    recipe->shift = byte % 8 * 8;
}

muster_status recipe_prepare(struct recipe *recipe, const void *memory, const struct span *span,
                             muster_error *error)
{
    TRY(validate(memory, span, error));
    *recipe = (struct recipe){.size = type_size(span->pattern.type),
                              .rank = span->rank == SPAN_RESULT ? 0 : span->rank,
                              .ranks = span->pattern.ranks,
                              .contributors = span->pattern.ranks};
    choose_keys(recipe, &span->pattern);
    describe_type(recipe, span->pattern.type);
    choose_rule(recipe, span);
    lay_out(recipe, memory, span);
    return MUSTER_OK;
}
