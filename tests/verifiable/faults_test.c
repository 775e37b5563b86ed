/*
 * Each fault of a backend shows within the number of elements that docs/internals/verification.md
 * states.
 */
#include <criterion/criterion.h>
#include <string.h>

#include "common/exec/plan.h"
#include "tests/verifiable/sample.h"

TestSuite(verifiable_faults, .timeout = 120);
TestSuite(slow_verifiable_faults, .timeout = 600);

enum { STATED_CHUNK = 64, BYTE_AVERAGE_RANKS = 64 };

static const struct reference_style plain = {0};

static bool is_byte_average(const struct pattern *pattern)
{
    return pattern->op == MUSTER_AVG && type_size(pattern->type) == 1;
}

/* With more ranks, an average of 8-bit integers is zero for most sums, and then for all. */
static bool is_covered(const struct pattern *pattern)
{
    return !is_byte_average(pattern) || reference_is_float(pattern->type) ||
           pattern->ranks <= BYTE_AVERAGE_RANKS;
}

static uint64_t stated_length(const struct pattern *pattern)
{
    return (is_byte_average(pattern) ? 64 : 2) * (uint64_t)pattern->ranks + STATED_CHUNK;
}

static void expect_caught(struct wrong_elements verdict, const struct pattern *pattern,
                          const char *fault)
{
    cr_assert_gt(verdict.wrong, 0, PATTERN_FORMAT ": %s went unseen", PATTERN_WORDS(pattern),
                 fault);
}

/* Reduces with `rank` sending the data of another span, then puts its own back. */
static struct wrong_elements reduce_with_input(struct sample *sample, int rank, struct span wrong)
{
    struct span right = sample->result;
    right.rank = wrong.rank = rank;
    fill_on_host(sample_input(sample, rank), &wrong);
    const struct wrong_elements verdict = sample_reduce(sample, plain, NO_RANK, NO_RANK);
    fill_on_host(sample_input(sample, rank), &right);
    return verdict;
}

static void catches_faults_of(struct sample *sample, int rank)
{
    const struct pattern *pattern = &sample->result.pattern;
    const int neighbour = (rank + 1) % pattern->ranks;
    expect_caught(sample_reduce(sample, plain, rank, NO_RANK), pattern, "a dropped rank");
    if (pattern->op != MUSTER_MIN && pattern->op != MUSTER_MAX)
        expect_caught(sample_reduce(sample, plain, NO_RANK, rank), pattern, "a doubled rank");
    if (neighbour != rank)
        expect_caught(sample_reduce(sample, plain, rank, neighbour), pattern, "a mistaken rank");
    if (pattern->op == MUSTER_AVG)
        expect_caught(
            sample_reduce(sample, (struct reference_style){.premultiply = true}, rank, NO_RANK),
            pattern, "a rank dropped after scaling");

    struct span stale = sample->result;
    stale.pattern.iteration++;
    expect_caught(reduce_with_input(sample, rank, stale), pattern, "a stale input");
    struct span misplaced = sample->result;
    misplaced.first += misplaced.count;
    expect_caught(reduce_with_input(sample, rank, misplaced), pattern, "a misplaced input");
}

static void catches_contribution_faults(const struct pattern *pattern)
{
    if (!is_covered(pattern))
        return;
    struct sample sample = sample_create(pattern, 77 * pattern->seed, stated_length(pattern));
    if (pattern->ranks > 8)
        catches_faults_of(&sample, (int)(pattern->seed % pattern->ranks));
    else
        for (int rank = 0; rank < pattern->ranks; rank++)
            catches_faults_of(&sample, rank);
    sample_destroy(&sample);
}

Test(verifiable_faults, a_wrong_contribution_from_any_rank_shows)
{
    for_each_reduction((int[]){1, 2, 3, 8, 0}, catches_contribution_faults);
}

Test(slow_verifiable_faults, a_wrong_contribution_among_many_shows)
{
    for_each_reduction((int[]){17, 63, 64, 150, 0}, catches_contribution_faults);
}

/* Under max, the result is the leader's input and nobody else's. */
Test(verifiable_faults, every_rank_leads_within_twice_as_many_elements)
{
    for (int ranks = 1; ranks <= 1024; ranks += 1 + ranks / 3) {
        const struct pattern pattern = {ranks, 0, MUSTER_UINT8, MUSTER_MAX, true, ranks, false};
        struct sample sample = sample_create(&pattern, UINT32_MAX - ranks, 2 * (uint64_t)ranks);
        fill_on_host(sample.output, &sample.result);
        int leaders = 0;
        uint64_t is_leader = 0;
        for (int rank = 0; rank < ranks; rank++) {
            const uint64_t earlier = is_leader;
            for (uint64_t i = 0; i < sample.bytes; i++)
                is_leader += sample_input(&sample, rank)[i] == sample.output[i];
            leaders += is_leader > earlier;
        }
        cr_assert_eq(leaders, ranks);
        cr_assert_eq(is_leader, sample.result.count);
        sample_destroy(&sample);
    }
}

Test(slow_verifiable_faults, a_dropped_rank_among_1024_shows_in_the_narrowest_type)
{
    for (int op = 0; op < OP_COUNT; op++) {
        const struct pattern pattern = {op, 0, MUSTER_F8E5M2, op, true, 1024, false};
        struct sample sample = sample_create(&pattern, 0, 2 * 1024 + STATED_CHUNK);
        expect_caught(sample_reduce(&sample, plain, 200 * op, NO_RANK), &pattern, "a dropped rank");
        sample_destroy(&sample);
    }
}

Test(verifiable_faults, a_scalar_or_a_division_left_out_shows)
{
    for (int type = 0; type < TYPE_COUNT; type++) {
        for (muster_op op = MUSTER_AVG; op <= MUSTER_MULSUM; op++) {
            const struct pattern pattern = {1, 0, type, op, true, 3, false};
            struct sample sample = sample_create(&pattern, 0, STATED_CHUNK);
            const struct span result = sample.result;
            sample.result.pattern.op = MUSTER_SUM;
            sample_reduce(&sample, plain, NO_RANK, NO_RANK);
            expect_caught(check_on_host(sample.output, &result), &pattern, "a plain sum");
            sample_destroy(&sample);
        }
    }
}

static void expect_other_span_caught(const struct span *span, struct span substitute,
                                     const char *fault)
{
    uint64_t memory[STATED_CHUNK];
    fill_on_host(memory, &substitute);
    expect_caught(check_on_host(memory, span), &span->pattern, fault);
}

static void catches_chunk_faults_in(const struct span *span)
{
    struct span other = *span;
    other.pattern.iteration++;
    expect_other_span_caught(span, other, "a stale chunk");
    other = *span;
    other.pattern.seed++;
    expect_other_span_caught(span, other, "a chunk of another run");
    for (int power = 0; power < 48; power++) {
        other = *span;
        other.first += UINT64_C(1) << power;
        expect_other_span_caught(span, other, "a swapped or repeated chunk");
    }
    other = *span;
    other.rank = span->pattern.ranks - 1;
    if (span->pattern.ranks > 1)
        expect_other_span_caught(span, other, "another rank's input");
}

static void catches_chunk_faults(const struct pattern *pattern)
{
    if (is_covered(pattern))
        catches_chunk_faults_in(&(struct span){*pattern, SPAN_RESULT, 5, STATED_CHUNK});
    struct span moved = {*pattern, 0, 5, STATED_CHUNK};
    moved.pattern.reduced = false;
    if (pattern->op == MUSTER_SUM)
        catches_chunk_faults_in(&moved);
}

Test(verifiable_faults, a_stale_swapped_or_repeated_chunk_shows)
{
    for_each_reduction((int[]){1, 3, 64, 1024, 0}, catches_chunk_faults);
}

static void catches_all_poison(const struct pattern *pattern)
{
    uint64_t memory[257];
    for (int rank = SPAN_RESULT; rank <= 0; rank++) {
        const struct span span = {*pattern, rank, 3, COUNT_OF(memory)};
        cr_assert_eq(verifiable_host.poison(memory, &span, NULL, NULL), MUSTER_OK);
        cr_assert_eq(check_on_host(memory, &span).wrong, span.count, PATTERN_FORMAT,
                     PATTERN_WORDS(pattern));
    }
}

Test(verifiable_faults, poison_fails_in_every_element)
{
    for_each_reduction((int[]){1, 3, 8, 1000, 0}, catches_all_poison);
}

static bool has_tolerance(const struct pattern *pattern)
{
    return pattern->op == MUSTER_AVG && reference_is_float(pattern->type) &&
           (pattern->ranks & (pattern->ranks - 1)) != 0;
}

static void reports_each_flipped_bit(const struct pattern *pattern)
{
    const muster_type type = pattern->type;
    const struct span span = {*pattern, SPAN_RESULT, 11, 67};
    uint64_t memory[67];
    fill_on_host(memory, &span);
    for (unsigned bit = has_tolerance(pattern) ? 2 : 0; bit < 8 * type_size(type); bit++) {
        const uint64_t index = (pattern->seed + 13 * (uint64_t)bit) % span.count;
        const uint64_t right = element_get(type, memory, index);
        const struct wrong_elements expected = {1, index, right, right ^ UINT64_C(1) << bit};
        element_set(type, memory, index, expected.found);
        const struct wrong_elements verdict = check_on_host(memory, &span);
        cr_assert_arr_eq(&verdict, &expected, sizeof(verdict), PATTERN_FORMAT ", bit %u",
                         PATTERN_WORDS(pattern), bit);
        element_set(type, memory, index, right);
    }
}

Test(verifiable_faults, one_flipped_bit_is_reported_exactly)
{
    for_each_reduction((int[]){3, 8, 0}, reports_each_flipped_bit);
}

static void tolerates_what_is_stated(const struct pattern *pattern)
{
    const struct span span = {*pattern, SPAN_RESULT, 0, 1};
    uint64_t right = 0;
    fill_on_host(&right, &span);
    const int tolerance = has_tolerance(pattern) ? 2 : 0;
    for (int error = -3; error <= 3; error++) {
        const uint64_t found = right + error;
        cr_assert_eq(check_on_host(&found, &span).wrong, error < -tolerance || error > tolerance,
                     PATTERN_FORMAT ", off by %d", PATTERN_WORDS(pattern), error);
    }
}

Test(verifiable_faults, only_an_inexact_average_is_allowed_two_ulp)
{
    for_each_reduction((int[]){4, 6, 0}, tolerates_what_is_stated);
}

Test(verifiable_faults, a_write_to_a_guard_band_shows)
{
    uint8_t band[256];
    const struct span guard = verifiable_guard(9, sizeof(band));
    for (uint64_t at = 0; at < sizeof(band); at++) {
        fill_on_host(band, &guard);
        cr_assert_eq(check_on_host(band, &guard).wrong, 0);
        band[at]++;
        const struct wrong_elements verdict = check_on_host(band, &guard);
        cr_assert(verdict.wrong == 1 && verdict.index == at);
    }

    /* The likeliest stray writes: zeros, and data of the same seed. */
    memset(band, 0, sizeof(band));
    cr_assert_gt(check_on_host(band, &guard).wrong, 240);
    fill_on_host(band, &(struct span){{.seed = 9, .type = MUSTER_UINT8, .ranks = 1}, 0, 0, 256});
    cr_assert_gt(check_on_host(band, &guard).wrong, 240);
}
