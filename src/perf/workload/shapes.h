/* The shapes, factors, calls and expectations that several benchmarks have in common. */
#ifndef MUSTER_PERF_WORKLOAD_SHAPES_H
#define MUSTER_PERF_WORKLOAD_SHAPES_H

#include "perf/benchmark.h"

/* What ranks send each other is rounded down to a multiple of this many bytes. */
enum { SHARD_ALIGNMENT = 16 };

struct buffer_shape shape_whole_buffer(uint64_t elements, struct rank_role role);

/* A shard for each rank: in both buffers, in the output alone, and in the input alone. */
struct buffer_shape shape_shards(uint64_t elements, struct rank_role role);
struct buffer_shape shape_gathering(uint64_t elements, struct rank_role role);
struct buffer_shape shape_scattering(uint64_t elements, struct rank_role role);

double factor_one(int ranks);

/* Of n shards, one stays where it is. */
double factor_other_shards(int ranks);

struct span expect_reduction(const struct pattern *pattern, const struct buffer_shape *shape,
                             uint64_t at);

/* All ranks' inputs, one after another. */
struct span expect_gathered(const struct pattern *pattern, const struct buffer_shape *shape,
                            uint64_t at);

/* This rank's shard of `source`: a rank's input, or SPAN_RESULT. `at` counts from its start. */
struct span span_of_own_shard(const struct pattern *pattern, const struct buffer_shape *shape,
                              int source, uint64_t at);

/* The `run` of a benchmark that is one call of a collective. */
muster_status run_collective(struct session *session, const struct op_args *args,
                             const struct buffer_shape *shape);

#endif
