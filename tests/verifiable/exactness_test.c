/* A correct backend always passes, whatever its order of reduction and its way of rounding. */
#include <criterion/criterion.h>

#include "common/exec/plan.h"
#include "tests/verifiable/sample.h"

TestSuite(verifiable_exactness, .timeout = 120);
TestSuite(slow_verifiable_exactness, .timeout = 600);

/* Beyond this, 1/n in f8e4m3 is so coarse a denormal that multiplying by it is no average. */
enum { E4M3_PREMULTIPLY_RANKS = 128 };

static bool can_premultiply(const struct pattern *pattern)
{
    return pattern->type != MUSTER_F8E4M3 || pattern->ranks <= E4M3_PREMULTIPLY_RANKS;
}

/* Only an average of f8e4m3 over more than 1,024 ranks has no exact inputs. */
static bool is_supported(const struct pattern *pattern)
{
    const bool lacks_inputs =
        pattern->type == MUSTER_F8E4M3 && pattern->op == MUSTER_AVG && pattern->ranks > 1024;
    cr_assert_eq(verifiable_supports(pattern), !lacks_inputs, PATTERN_FORMAT,
                 PATTERN_WORDS(pattern));
    return !lacks_inputs;
}

static void passes_in_every_style(const struct pattern *pattern)
{
    if (!is_supported(pattern))
        return;
    const int count = pattern->ranks > 1024 ? 4 : 16 + 2048 / pattern->ranks;
    struct sample sample = sample_create(pattern, 1000003, count);
    const bool averages = pattern->op == MUSTER_AVG && can_premultiply(pattern);
    for (int variant = 0; variant < ORDER_COUNT * (averages ? 4 : 2); variant++) {
        const struct reference_style style = {.order = variant % ORDER_COUNT,
                                              .wide = variant / ORDER_COUNT % 2,
                                              .saturate = variant / ORDER_COUNT % 2,
                                              .premultiply = variant / ORDER_COUNT / 2};
        const struct wrong_elements verdict = sample_reduce(&sample, style, NO_RANK, NO_RANK);
        cr_assert_eq(verdict.wrong, 0, PATTERN_FORMAT ", style %d: expected %#lx, found %#lx",
                     PATTERN_WORDS(pattern), variant, verdict.expected, verdict.found);
    }
    sample_destroy(&sample);
}

Test(verifiable_exactness, every_order_and_rounding_passes)
{
    for_each_reduction((int[]){1, 2, 3, 5, 8, 17, 0}, passes_in_every_style);
}

Test(slow_verifiable_exactness, every_order_and_rounding_passes_with_many_ranks)
{
    for_each_reduction((int[]){63, 64, 72, 128, 129, 300, 1000, 1024, PLAN_MAX_RANKS, 0},
                       passes_in_every_style);
}

static void overflows_if_added_first(const struct pattern *pattern)
{
    if (pattern->op != MUSTER_AVG || !reference_is_float(pattern->type))
        return;
    struct pattern fitting = *pattern;
    for (int fits = 0; fits <= 1; fits++) {
        fitting.sum_fits = fits;
        struct sample sample = sample_create(&fitting, 0, 64);
        const uint64_t wrong =
            sample_reduce(&sample, (struct reference_style){.adds_first = true}, NO_RANK, NO_RANK)
                .wrong;
        cr_assert_eq(wrong == 0, fits, PATTERN_FORMAT ": %lu wrong", PATTERN_WORDS(pattern), wrong);
        sample_destroy(&sample);
    }
}

Test(verifiable_exactness, an_average_that_adds_first_passes_only_where_the_sum_is_to_fit)
{
    for_each_reduction((int[]){2, 3, 8, 17, 64, 0}, overflows_if_added_first);
}

/* Adding zero changes nothing, and leaving zeros out makes a thousand rank counts affordable. */
static uint64_t average_without_zeros(const struct sample *sample, bool premultiply, uint64_t index)
{
    const struct pattern *pattern = &sample->result.pattern;
    uint64_t inputs[PLAN_MAX_RANKS];
    int owners[PLAN_MAX_RANKS];
    int count = 0;
    for (int rank = 0; rank < pattern->ranks; rank++) {
        inputs[count] = element_get(pattern->type, sample_input(sample, rank), index);
        owners[count] = rank;
        count += inputs[count] != 0;
    }
    return reference_reduce(pattern, (struct reference_style){.premultiply = premultiply}, inputs,
                            owners, count, index);
}

static void both_averages_pass(const struct pattern *pattern)
{
    if (!is_supported(pattern))
        return;
    struct sample sample = sample_create(pattern, 0, 128);
    for (int premultiply = 0; premultiply <= can_premultiply(pattern); premultiply++) {
        for (uint64_t index = 0; index < sample.result.count; index++)
            element_set(pattern->type, sample.output, index,
                        average_without_zeros(&sample, premultiply, index));
        cr_assert_eq(check_on_host(sample.output, &sample.result).wrong, 0,
                     PATTERN_FORMAT ", premultiply %d", PATTERN_WORDS(pattern), premultiply);
    }
    sample_destroy(&sample);
}

Test(slow_verifiable_exactness, both_kinds_of_average_pass_at_every_rank_count_up_to_1024)
{
    for (int type = MUSTER_HALF; type < TYPE_COUNT; type++)
        for (int ranks = 1; ranks <= 1024; ranks++)
            both_averages_pass(&(struct pattern){ranks, 0, type, MUSTER_AVG, true, ranks, false});
}

static void average_is_rounded_to_nearest(const struct pattern *pattern)
{
    if (pattern->op != MUSTER_AVG)
        return;
    struct sample sample = sample_create(pattern, 0, 256);
    sample_reduce(&sample, (struct reference_style){0}, NO_RANK, NO_RANK);
    uint8_t *expected = sample_input(&sample, 0);
    fill_on_host(expected, &sample.result);
    cr_assert_arr_eq(expected, sample.output, sample.bytes, PATTERN_FORMAT, PATTERN_WORDS(pattern));
    sample_destroy(&sample);
}

Test(verifiable_exactness, the_expected_average_is_the_true_quotient)
{
    for_each_reduction((int[]){3, 7, 12, 100, 0}, average_is_rounded_to_nearest);
}

static void uses_every_bit_and_only_plain_numbers(const struct pattern *pattern)
{
    const muster_type type = pattern->type;
    struct sample sample = sample_create(pattern, 0, 256);
    fill_on_host(sample.output, &sample.result);
    uint64_t set = 0;
    uint64_t clear = 0;
    uint64_t strange = 0;
    const uint64_t inputs = sample.result.count * pattern->ranks;
    for (uint64_t i = 0; i < inputs + sample.result.count; i++) { /* the result follows them */
        const uint64_t bits = element_get(type, sample.inputs, i);
        set |= bits;
        clear |= ~bits;
        if (reference_is_float(type) && (bits != 0 || i >= inputs))
            strange += !reference_is_normal(type, bits);
    }
    cr_assert_eq(set & clear, UINT64_MAX >> (64 - 8 * type_size(type)), PATTERN_FORMAT,
                 PATTERN_WORDS(pattern));
    cr_assert_eq(strange, 0, PATTERN_FORMAT, PATTERN_WORDS(pattern));
    sample_destroy(&sample);
}

Test(verifiable_exactness, every_bit_toggles_and_floats_are_normal)
{
    for_each_reduction((int[]){1, 2, 7, 100, 0}, uses_every_bit_and_only_plain_numbers);
}

Test(slow_verifiable_exactness, every_bit_toggles_and_floats_are_normal_with_many_ranks)
{
    for_each_reduction((int[]){1000, 1024, 0}, uses_every_bit_and_only_plain_numbers);
}

Test(verifiable_exactness, scalars_are_never_one_and_differ_between_neighbours)
{
    for (int type = 0; type < TYPE_COUNT; type++) {
        const struct pattern pattern = {.type = type, .op = MUSTER_MULSUM, .reduced = true};
        int bad = 0;
        for (int rank = 0; rank < PLAN_MAX_RANKS; rank++) {
            const uint64_t scalar = verifiable_scalar(&pattern, rank);
            bad += scalar == verifiable_scalar(&pattern, rank + 1);
            bad += reference_is_float(type) ? reference_value(type, scalar) == 1 : scalar == 1;
            bad += type_size(type) < 8 && scalar >> (8 * type_size(type)) != 0;
        }
        cr_assert_eq(bad, 0, "%s", type_names[type]);
    }
}
