/* A TCP conn's stream, cut into reads of any size: nothing may land outside the remote range. */
#include <stdlib.h>

#include "common/sizes.h"
#include "transport/net/tcp/frames.h"

enum { MARGIN = 64, RANGE_BYTES = 200 };

static void ignore(void *context, const uint64_t words[FRAME_WORDS])
{
    (void)context, (void)words;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct net_remote_range range = {.start = {MARGIN, MARGIN},
                                                  .bytes = {RANGE_BYTES, RANGE_BYTES}};
    char memory[REGION_COUNT][MARGIN + RANGE_BYTES + MARGIN] = {{0}};
    const struct net_region regions[] = {{.start = memory[0]}, {.start = memory[1]}};
    struct tcp_reader reader = {.regions = regions, .range = &range, .arrived = ignore};
    const size_t step = size ? 1U + data[0] : 1;
    for (size_t at = 1; at < size; at += step)
        if (!tcp_reader_feed(&reader, (const char *)data + at, size_min(step, size - at)))
            break;
    for (int kind = 0; kind < REGION_COUNT; kind++)
        for (int i = 0; i < MARGIN; i++)
            if (memory[kind][i] || memory[kind][MARGIN + RANGE_BYTES + i])
                abort();
    return 0;
}
