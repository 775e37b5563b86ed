/* The GPU makes the same data as the host, and reaches the same verdicts. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/device/device.h"
#include "tests/support/gpu.h"
#include "tests/verifiable/sample.h"

TestSuite(gpu_verifiable, .timeout = 300);

enum { MARGIN = 32, UNTOUCHED = 0xa5 };

#define STREAM_TIMEOUT_NS UINT64_C(60000000000)

/* The same bytes on the GPU and, twice, on the host. */
static struct {
    void *stream;
    void *scratch;
    uint8_t *device;
    uint8_t *host;
    uint8_t *fetched;
    muster_error error;
} fixture;

#define MUST(call) cr_assert_eq(call, MUSTER_OK, "%s", fixture.error.text)

static void fixture_open(uint64_t device_bytes, uint64_t host_bytes)
{
    require_gpu();
    MUST(device_cuda.stream_create(&fixture.stream, &fixture.error));
    MUST(verifiable_cuda.open(&fixture.scratch, &fixture.error));
    void *device = NULL;
    MUST(device_cuda.allocate(&device, device_bytes, &fixture.error));
    fixture.device = device;
    fixture.host = malloc(host_bytes);
    fixture.fetched = malloc(host_bytes);
    cr_assert(fixture.host && fixture.fetched);
}

static void fixture_close(void)
{
    free(fixture.fetched);
    free(fixture.host);
    device_cuda.release(fixture.device);
    verifiable_cuda.close(fixture.scratch);
    device_cuda.stream_destroy(fixture.stream);
}

static void copy(void *to, const void *from, size_t bytes)
{
    MUST(device_cuda.copy(to, from, bytes, fixture.stream, &fixture.error));
    MUST(device_wait(&device_cuda, fixture.stream, STREAM_TIMEOUT_NS, &fixture.error));
}

static void expect_verdict(const void *memory, const struct span *span,
                           struct wrong_elements expected)
{
    MUST(verifiable_cuda.check(fixture.scratch, memory, span, fixture.stream, &fixture.error));
    MUST(device_wait(&device_cuda, fixture.stream, STREAM_TIMEOUT_NS, &fixture.error));
    const struct wrong_elements verdict = verifiable_cuda.verdict(fixture.scratch);
    cr_assert_arr_eq(&verdict, &expected, sizeof(verdict),
                     PATTERN_FORMAT ", rank %d, %lu elements: %lu wrong from %lu, not %lu from %lu",
                     PATTERN_WORDS(&span->pattern), span->rank, span->count, verdict.wrong,
                     verdict.index, expected.wrong, expected.index);
}

/* Leaves the span on both sides, `offset` bytes in. */
static void expect_same_write(const struct span *span, size_t offset, bool poison)
{
    const size_t bytes = offset + span->count * type_size(span->pattern.type) + MARGIN;
    memset(fixture.host, UNTOUCHED, bytes);
    copy(fixture.device, fixture.host, bytes);
    MUST((poison ? verifiable_host.poison : verifiable_host.fill)(fixture.host + offset, span, NULL,
                                                                  &fixture.error));
    MUST((poison ? verifiable_cuda.poison : verifiable_cuda.fill)(fixture.device + offset, span,
                                                                  fixture.stream, &fixture.error));
    copy(fixture.fetched, fixture.device, bytes);
    cr_assert_eq(memcmp(fixture.fetched, fixture.host, bytes), 0,
                 PATTERN_FORMAT ", rank %d, %lu elements at offset %zu",
                 PATTERN_WORDS(&span->pattern), span->rank, span->count, offset);
}

/* Flips the top bit of an element on the GPU. Returns the verdict for this fault alone. */
static struct wrong_elements write_wrong_elements(uint8_t *memory, muster_type type, uint64_t index)
{
    const size_t size = type_size(type);
    struct wrong_elements verdict = {.wrong = 1, .index = index};
    copy(&verdict.expected, memory + index * size, size);
    verdict.found = verdict.expected ^ UINT64_C(1) << (8 * size - 1);
    copy(memory + index * size, &verdict.found, size);
    return verdict;
}

static void exercise(const struct span *span, size_t offset)
{
    uint8_t *memory = fixture.device + offset;
    expect_same_write(span, offset, true);
    const struct wrong_elements poisoned = check_on_host(fixture.host + offset, span);
    cr_assert_eq(poisoned.wrong, span->count);
    expect_verdict(memory, span, poisoned);

    expect_same_write(span, offset, false);
    expect_verdict(memory, span, (struct wrong_elements){0});
    uint64_t planted = 0;
    for (uint64_t end = span->count; end > 0; end /= 29) {
        struct wrong_elements expected = write_wrong_elements(memory, span->pattern.type, end - 1);
        expected.wrong = ++planted;
        expect_verdict(memory, span, expected);
    }
}

static void agrees_at_odd_places(const struct pattern *pattern)
{
    static const uint64_t counts[] = {0, 1, 3, 17, 255, 4099, 20001};
    const size_t size = type_size(pattern->type);
    for (uint64_t variant = 0; variant < 3; variant++) {
        const uint64_t turn = 3 * pattern->seed + variant;
        struct span span = {.pattern = *pattern,
                            .rank = variant == 0 ? SPAN_RESULT : (int)(turn % pattern->ranks),
                            .first = (turn % 2 << 32) + turn % 11,
                            .count = counts[turn % COUNT_OF(counts)]};
        span.pattern.reduced = variant < 2;
        exercise(&span, MARGIN + turn % 17 * size);
    }
}

Test(gpu_verifiable, agrees_with_the_host_at_odd_alignments_and_counts)
{
    fixture_open(MIB, MIB);
    for_each_reduction((int[]){1, 2, 3, 8, 100, 1024, 0}, agrees_at_odd_places);
    fixture_close();
}

Test(gpu_verifiable, agrees_with_the_host_when_threads_take_several_vectors)
{
    static const muster_type types[] = {MUSTER_F8E4M3, MUSTER_HALF, MUSTER_FLOAT, MUSTER_INT64};
    fixture_open(41 * MIB, 41 * MIB);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const size_t size = type_size(types[i]);
        exercise(
            &(struct span){{1, 2, types[i], MUSTER_SUM, true, 8, false}, 5, 0, 40 * MIB / size + 1},
            MARGIN + size);
    }
    fixture_close();
}

Test(gpu_verifiable, allows_an_inexact_average_two_ulp_and_no_more)
{
    fixture_open(KIB, KIB);
    const struct span span = {{1, 2, MUSTER_HALF, MUSTER_AVG, true, 6, false}, SPAN_RESULT, 0, 7};
    fill_on_host(fixture.host, &span);
    const uint64_t first = element_get(MUSTER_HALF, fixture.host, 0);
    for (uint64_t i = 0; i < span.count; i++)
        element_set(MUSTER_HALF, fixture.host, i,
                    element_get(MUSTER_HALF, fixture.host, i) + i - 3);
    copy(fixture.device, fixture.host, span.count * type_size(MUSTER_HALF));
    expect_verdict(fixture.device, &span, (struct wrong_elements){2, 0, first, first - 3});
    fixture_close();
}

Test(gpu_verifiable, covers_more_than_2_to_the_32_elements)
{
    const struct span span = {{1, 2, MUSTER_INT8, MUSTER_SUM, true, 8, false}, 3, 0, 4 * GIB + KIB};
    fixture_open(span.count, 2 * KIB);
    MUST(verifiable_cuda.fill(fixture.device, &span, fixture.stream, &fixture.error));
    expect_verdict(fixture.device, &span, (struct wrong_elements){0});

    const struct span end = {span.pattern, span.rank, 4 * GIB - KIB, 2 * KIB};
    copy(fixture.fetched, fixture.device + end.first, end.count);
    cr_assert_eq(check_on_host(fixture.fetched, &end).wrong, 0);
    expect_verdict(fixture.device, &span,
                   write_wrong_elements(fixture.device, MUSTER_INT8, 4 * GIB + 5));

    MUST(verifiable_cuda.poison(fixture.device, &span, fixture.stream, &fixture.error));
    uint64_t poison = 0;
    copy(&poison, fixture.device, 1);
    expect_verdict(fixture.device, &span,
                   (struct wrong_elements){span.count, 0, poison ^ 0xff, poison});
    fixture_close();
}
