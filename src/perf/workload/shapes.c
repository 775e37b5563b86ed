/* The shapes, factors and expectations that several benchmarks have in common. */
#include "perf/workload/shapes.h"

struct shape shape_whole_buffer(uint64_t elements, struct role role)
{
    return (struct shape){role, elements, elements, elements, elements, .extent = elements};
}

struct shape shape_shares(uint64_t elements, struct role role)
{
    const uint64_t unit = SHARE_ALIGNMENT / role.element;
    const uint64_t share = elements / (uint64_t)role.ranks / unit * unit;
    struct shape shape = shape_whole_buffer(share * (uint64_t)role.ranks, role);
    shape.count = share;
    return shape;
}

struct shape shape_gathering(uint64_t elements, struct role role)
{
    struct shape shape = shape_shares(elements, role);
    shape.input_count = shape.count;
    shape.input_at = shape.count * (uint64_t)role.rank;
    return shape;
}

struct shape shape_scattering(uint64_t elements, struct role role)
{
    struct shape shape = shape_shares(elements, role);
    shape.output_count = shape.count;
    shape.output_at = shape.count * (uint64_t)role.rank;
    return shape;
}

double factor_one(int ranks)
{
    (void)ranks;
    return 1;
}

double factor_other_shares(int ranks)
{
    return (double)(ranks - 1) / ranks;
}

struct span expect_reduction(const struct pattern *pattern, const struct shape *shape, uint64_t at)
{
    return (struct span){*pattern, SPAN_RESULT, at, shape->output_count - at};
}

struct span expect_gathered(const struct pattern *pattern, const struct shape *shape, uint64_t at)
{
    const uint64_t within = at % shape->count;
    return (struct span){*pattern, (int)(at / shape->count), within, shape->count - within};
}

struct span span_of_own_share(const struct pattern *pattern, const struct shape *shape, int source,
                              uint64_t at)
{
    return (struct span){*pattern, source, shape->count * (uint64_t)shape->role.rank + at,
                         shape->count - at};
}
