/* The rows of a run. Sizes are below 2^63, so a sum of two cannot overflow. */
#include "perf/sweep.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/types.h"

/* Leaves `bytes` alone when no size follows within `limit`. */
static bool next_size(const struct options *options, uint64_t limit, uint64_t *bytes)
{
    const uint64_t factor = (uint64_t)options->step_factor;
    if (*bytes >= limit || (factor > 1 && *bytes > limit / factor))
        return false;
    const uint64_t next =
        factor > 1 ? size_max(*bytes * factor, 1) : *bytes + (uint64_t)options->step_bytes;
    if (next > limit)
        return false;
    *bytes = next;
    return true;
}

muster_status sweep_validate(const struct options *options, muster_error *error)
{
    if (options->min_bytes > options->max_bytes)
        return FAIL(error, MUSTER_INVALID,
                    "-b (%" PRId64 " bytes) is above -e (%" PRId64 " bytes); both default to 32M",
                    options->min_bytes, options->max_bytes);
    if (options->min_bytes < options->max_bytes && options->step_factor <= 1 &&
        options->step_bytes == 0)
        return FAIL(error, MUSTER_INVALID, "-i 0 never reaches -e; give a step, or -f 2");

    const int per_size =
        (options->type == TYPE_COUNT ? TYPE_COUNT : 1) * (options->op == OP_COUNT ? OP_COUNT : 1);
    uint64_t bytes = (uint64_t)options->min_bytes;
    for (int rows = per_size; rows <= SWEEP_MAX_ROWS; rows += per_size)
        if (!next_size(options, (uint64_t)options->max_bytes, &bytes))
            return MUSTER_OK;
    return FAIL(error, MUSTER_INVALID, "the sweep has more than %d rows; raise -i, or give -f 2",
                SWEEP_MAX_ROWS);
}

uint64_t sweep_top(const struct options *options, uint64_t limit)
{
    uint64_t bytes = (uint64_t)options->min_bytes;
    while (next_size(options, size_min(limit, (uint64_t)options->max_bytes), &bytes))
        continue;
    return bytes;
}

struct sweep_point sweep_first(const struct options *options)
{
    return (struct sweep_point){
        .bytes = (uint64_t)options->min_bytes,
        .type = options->type == TYPE_COUNT ? MUSTER_INT8 : (muster_type)options->type,
        .op = options->op == OP_COUNT ? MUSTER_SUM : (muster_op)options->op,
    };
}

bool sweep_next(const struct options *options, uint64_t top, struct sweep_point *point)
{
    if (next_size(options, top, &point->bytes))
        return true;
    const struct sweep_point first = sweep_first(options);
    point->bytes = first.bytes;
    if (options->op == OP_COUNT && point->op + 1 < OP_COUNT) {
        point->op++;
        return true;
    }
    point->op = first.op;
    if (options->type == TYPE_COUNT && point->type + 1 < TYPE_COUNT) {
        point->type++;
        return true;
    }
    return false;
}
