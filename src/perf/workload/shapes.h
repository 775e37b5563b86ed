/* The shapes, factors and expectations that several benchmarks have in common. */
#ifndef MUSTER_PERF_WORKLOAD_SHAPES_H
#define MUSTER_PERF_WORKLOAD_SHAPES_H

#include "perf/benchmark.h"

/* What ranks send each other is rounded down to a multiple of this many bytes. */
enum { SHARE_ALIGNMENT = 16 };

struct shape shape_whole_buffer(uint64_t elements, struct role role);

/* A share for each rank: in both buffers, in the output alone, and in the input alone. */
struct shape shape_shares(uint64_t elements, struct role role);
struct shape shape_gathering(uint64_t elements, struct role role);
struct shape shape_scattering(uint64_t elements, struct role role);

double factor_one(int ranks);

/* Of n shares, one stays where it is. */
double factor_other_shares(int ranks);

struct span expect_reduction(const struct pattern *pattern, const struct shape *shape, uint64_t at);

/* All ranks' inputs, one after another. */
struct span expect_gathered(const struct pattern *pattern, const struct shape *shape, uint64_t at);

/* This rank's share of `source`: a rank's input, or SPAN_RESULT. `at` counts from its start. */
struct span span_of_own_share(const struct pattern *pattern, const struct shape *shape, int source,
                              uint64_t at);

#endif
