/* A benchmark is a small table: its counts, its bus factor, how to call it, what to expect. */
#ifndef MUSTER_PERF_BENCHMARK_H
#define MUSTER_PERF_BENCHMARK_H

#include "perf/engine.h"
#include "verifiable/verifiable.h"

/* One rank's buffers for one size, in elements. None is longer than the size asked for. */
struct shape {
    uint64_t total; /* the size column */
    uint64_t count; /* the count column, and the call's count */
    uint64_t input_count;
    uint64_t output_count;
};

struct benchmark {
    const char *name;
    bool reduces;
    bool unchecked_in_place; /* in place, it overwrites what it has yet to send */

    struct shape (*shape)(uint64_t elements, int ranks);
    double (*bus_factor)(int ranks);
    muster_status (*run)(struct session *session, const struct call *call);

    /* What the output of `rank` must hold from element `at`; asked again where the span ends. */
    struct span (*expect)(const struct pattern *pattern, const struct shape *shape, int rank,
                          uint64_t at);
};

/* Each program defines it, in its file under benchmarks/. */
extern const struct benchmark benchmark;

static inline struct shape shape_whole_buffer(uint64_t elements, int ranks)
{
    (void)ranks;
    return (struct shape){elements, elements, elements, elements};
}

static inline struct span expect_reduction(const struct pattern *pattern, const struct shape *shape,
                                           int rank, uint64_t at)
{
    (void)rank;
    return (struct span){*pattern, SPAN_RESULT, at, shape->output_count - at};
}

#endif
