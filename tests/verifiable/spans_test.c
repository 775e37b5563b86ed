/* Spans at any alignment and index, what a verdict says, and which spans are invalid. */
#include <criterion/criterion.h>
#include <stdalign.h>
#include <string.h>

#include "tests/verifiable/sample.h"

TestSuite(verifiable_spans, .timeout = 120);

enum { WHOLE = 64, UNTOUCHED = 0xa5 };

/* A part equals the same elements of the whole, and neither fill nor check strays beyond it. */
static bool part_matches(const struct span *whole, const uint8_t *elements, uint64_t skipped,
                         uint64_t count, size_t offset)
{
    const size_t size = type_size(whole->pattern.type);
    const struct span part = {whole->pattern, whole->rank, whole->first + skipped, count};
    alignas(16) uint8_t memory[WHOLE * sizeof(uint64_t)];
    uint8_t expected[sizeof(memory)];
    memset(memory, UNTOUCHED, sizeof(memory));
    memset(expected, UNTOUCHED, sizeof(expected));
    memcpy(expected + offset, elements + skipped * size, count * size);
    fill_on_host(memory + offset, &part);
    return memcmp(memory, expected, sizeof(memory)) == 0 &&
           check_on_host(memory + offset, &part).wrong == 0;
}

static int mismatched_parts(const struct span *whole)
{
    static const uint64_t counts[] = {0, 1, 2, 15, 16, 41};
    alignas(16) uint8_t elements[WHOLE * sizeof(uint64_t)];
    fill_on_host(elements, whole);
    int mismatches = 0;
    for (uint64_t skipped = 0; skipped <= 8; skipped++)
        for (size_t offset = 16; offset < 32; offset += type_size(whole->pattern.type))
            for (size_t i = 0; i < COUNT_OF(counts); i++)
                mismatches += !part_matches(whole, elements, skipped, counts[i], offset);
    return mismatches;
}

static void depends_on_the_index_alone(const struct pattern *pattern)
{
    static const uint64_t firsts[] = {0, (UINT64_C(1) << 32) - 8, UINT64_MAX - WHOLE + 1};
    for (size_t i = 0; i < COUNT_OF(firsts); i++)
        for (int rank = SPAN_RESULT; rank <= 0; rank++)
            cr_assert_eq(mismatched_parts(&(struct span){*pattern, rank, firsts[i], WHOLE}), 0,
                         PATTERN_FORMAT " from %lu", PATTERN_WORDS(pattern), firsts[i]);
}

Test(verifiable_spans, an_element_depends_on_its_index_and_not_on_its_address)
{
    for_each_reduction((int[]){3, 0}, depends_on_the_index_alone);
}

static void reduces_at_large_indices(const struct pattern *pattern)
{
    for (int power = 31; power < 64; power += power < 36 ? 1 : 9) {
        struct sample sample = sample_create(pattern, (UINT64_C(1) << power) - 19, 40);
        cr_assert_eq(sample_reduce(&sample, (struct reference_style){0}, NO_RANK, NO_RANK).wrong, 0,
                     PATTERN_FORMAT " across 2^%d", PATTERN_WORDS(pattern), power);
        sample_destroy(&sample);
    }
}

Test(verifiable_spans, inputs_reduce_to_the_result_past_32_bits)
{
    for_each_reduction((int[]){5, 0}, reduces_at_large_indices);
}

Test(verifiable_spans, a_verdict_counts_all_and_describes_the_first)
{
    for (int type = 0; type < TYPE_COUNT; type++) {
        uint64_t storage[WHOLE + 1];
        uint8_t *memory = (uint8_t *)storage + type_size(type);
        const struct span span = {{.type = type, .ranks = 2}, 1, UINT64_C(1) << 40, WHOLE};
        fill_on_host(memory, &span);
        struct wrong_elements expected = {0};
        for (int index = WHOLE - 1; index >= 0; index -= 1 + index % 2) {
            const uint64_t right = element_get(type, memory, index);
            expected = (struct wrong_elements){expected.wrong + 1, index, right, right ^ 0x81};
            element_set(type, memory, index, expected.found);
            const struct wrong_elements verdict = check_on_host(memory, &span);
            cr_assert_arr_eq(&verdict, &expected, sizeof(verdict), "%s at %d", type_names[type],
                             index);
        }
    }
}

static void expect_refused(void *memory, struct span span, const char *words)
{
    muster_error error;
    cr_assert_eq(verifiable_host.fill(memory, &span, NULL, &error), MUSTER_INVALID, "%s", words);
    cr_assert_not_null(strstr(error.text, words), "%s", error.text);
}

Test(verifiable_spans, an_invalid_span_is_refused_with_its_reason)
{
    uint64_t memory[2];
    const struct pattern good = {.type = MUSTER_FLOAT, .reduced = true, .ranks = 2};
    const struct pattern wild = {.type = MUSTER_INT8, .reduced = true, .ranks = 16385};
    expect_refused(memory, (struct span){.pattern = {.ranks = 0}}, "0 ranks");
    expect_refused(memory, (struct span){.pattern = wild}, "16385 ranks");
    expect_refused(memory, (struct span){.pattern = {.type = (muster_type)12}}, "type 12");
    expect_refused(memory, (struct span){.pattern = {.op = (muster_op)6, .reduced = true}},
                   "operator 6");
    expect_refused(memory, (struct span){{.ranks = 2}, SPAN_RESULT, 0, 1}, "no result");
    expect_refused(memory, (struct span){good, 2, 0, 1}, "rank 2 of 2");
    expect_refused(memory, (struct span){good, -2, 0, 1}, "rank -2 of 2");
    expect_refused(memory, (struct span){good, 0, 0, UINT64_MAX}, "elements at once");
    expect_refused((char *)memory + 2, (struct span){good, 0, 0, 1}, "float elements at address");
    expect_refused(NULL, (struct span){good, 0, 0, 1}, "float elements at address");
}

Test(verifiable_spans, elements_print_as_value_and_bits)
{
    static const struct {
        muster_type type;
        uint64_t bits;
        const char *text;
    } cases[] = {
        {MUSTER_INT8, 0x80, "-128 (0x80)"},
        {MUSTER_UINT8, 0x80, "128 (0x80)"},
        {MUSTER_INT32, 0xfffffffe, "-2 (0xfffffffe)"},
        {MUSTER_UINT32, 7, "7 (0x00000007)"},
        {MUSTER_INT64, UINT64_C(1) << 63, "-9223372036854775808 (0x8000000000000000)"},
        {MUSTER_UINT64, UINT64_MAX, "18446744073709551615 (0xffffffffffffffff)"},
        {MUSTER_HALF, 0x7bff, "65504 (0x7bff)"},
        {MUSTER_HALF, 0xfc00, "-inf (0xfc00)"},
        {MUSTER_FLOAT, 0x3fc00000, "1.5 (0x3fc00000)"},
        {MUSTER_FLOAT, 0x3f800001, "1.00000012 (0x3f800001)"},
        {MUSTER_DOUBLE, UINT64_C(0xc004000000000000), "-2.5 (0xc004000000000000)"},
        {MUSTER_BFLOAT16, 0x7fc0, "nan (0x7fc0)"},
        {MUSTER_F8E4M3, 0x7e, "448 (0x7e)"},
        {MUSTER_F8E4M3, 0x7f, "nan (0x7f)"},
        {MUSTER_F8E4M3, 0x02, "0.00390625 (0x02)"},
        {MUSTER_F8E5M2, 0x7c, "inf (0x7c)"},
        {MUSTER_F8E5M2, 0x80, "-0 (0x80)"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[64];
        verifiable_format(cases[i].type, cases[i].bits, text, sizeof(text));
        cr_expect_str_eq(text, cases[i].text);
    }
}
