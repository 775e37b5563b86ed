/* The shapes, factors, calls and expectations that several benchmarks have in common. */
#include "perf/workload/shapes.h"

struct buffer_shape shape_whole_buffer(uint64_t elements, struct rank_role role)
{
    return (struct buffer_shape){role,     elements, elements,
                                 elements, elements, .max_count = elements};
}

struct buffer_shape shape_shards(uint64_t elements, struct rank_role role)
{
    const uint64_t unit = SHARD_ALIGNMENT / role.element_size;
    const uint64_t shard = elements / (uint64_t)role.ranks / unit * unit;
    struct buffer_shape shape = shape_whole_buffer(shard * (uint64_t)role.ranks, role);
    shape.count = shard;
    return shape;
}

struct buffer_shape shape_gathering(uint64_t elements, struct rank_role role)
{
    struct buffer_shape shape = shape_shards(elements, role);
    shape.input_count = shape.count;
    shape.input_offset = shape.count * (uint64_t)role.rank;
    return shape;
}

struct buffer_shape shape_scattering(uint64_t elements, struct rank_role role)
{
    struct buffer_shape shape = shape_shards(elements, role);
    shape.output_count = shape.count;
    shape.output_offset = shape.count * (uint64_t)role.rank;
    return shape;
}

double factor_one(int ranks)
{
    (void)ranks;
    return 1;
}

double factor_other_shards(int ranks)
{
    return (double)(ranks - 1) / ranks;
}

struct span expect_reduction(const struct pattern *pattern, const struct buffer_shape *shape,
                             uint64_t at)
{
    return (struct span){*pattern, SPAN_RESULT, at, shape->output_count - at};
}

struct span expect_gathered(const struct pattern *pattern, const struct buffer_shape *shape,
                            uint64_t at)
{
    const uint64_t within = at % shape->count;
    return (struct span){*pattern, (int)(at / shape->count), within, shape->count - within};
}

struct span span_of_own_shard(const struct pattern *pattern, const struct buffer_shape *shape,
                              int source, uint64_t at)
{
    return (struct span){*pattern, source, shape->count * (uint64_t)shape->role.rank + at,
                         shape->count - at};
}

muster_status run_collective(struct session *session, const struct op_args *args,
                             const struct buffer_shape *shape)
{
    (void)shape;
    return session->backend->collective(session, args);
}
