/* Frames in a TCP stream. */
#include "transport/net/tcp/frames.h"

#include <criterion/criterion.h>
#include <string.h>

#include "common/sizes.h"

TestSuite(tcp_frames, .timeout = 10);

static char memory[32];
static const struct net_region regions[REGION_COUNT] = {{.start = memory}, {.start = memory + 16}};
static const struct net_remote_range range = {.start = {4, 4}, .bytes = {8, 8}};

static void add_word(void *context, const uint64_t words[FRAME_WORDS])
{
    uint64_t *digits = context;
    *digits = *digits * 10 + words[FRAME_WORDS - 1];
}

Test(tcp_frames, a_stream_may_be_cut_anywhere)
{
    const struct {
        struct tcp_frame_header empty, full;
        char payload[8];
        struct tcp_frame_header last;
        char byte[8];
    } stream = {{.words[4] = 1},
                {.words[4] = 2, .length = 8},
                {"abcdefgh"},
                {.words[4] = 3, .offset = 7, .length = 1, .region = REGION_DATA},
                "z"};
    const size_t whole = sizeof stream - 7;
    for (size_t step = 1; step <= whole; step++) {
        uint64_t digits = 0;
        struct tcp_reader reader = {
            .regions = regions, .range = &range, .arrived = add_word, .context = &digits};
        memset(memory, '.', sizeof memory);
        for (size_t at = 0; at < whole; at += step)
            cr_assert(
                tcp_reader_feed(&reader, (const char *)&stream + at, size_min(step, whole - at)));
        cr_assert_eq(digits, 123);
        cr_assert_arr_eq(memory, "....abcdefgh...............z....", sizeof memory);
    }
}

Test(tcp_frames, a_frame_that_would_leave_the_range_is_refused)
{
    const struct tcp_frame_header heads[] = {{.length = 9},
                                             {.offset = 8, .length = 1},
                                             {.offset = UINT64_MAX, .length = 2},
                                             {.length = 1, .region = REGION_COUNT}};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        struct tcp_reader reader = {.regions = regions, .range = &range};
        cr_expect_not(tcp_reader_feed(&reader, (const char *)&heads[i], sizeof *heads), "%zu", i);
    }
}
