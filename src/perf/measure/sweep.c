/* The rows of a run. Sizes are below 2^63, so a sum of two cannot overflow. */
#include "perf/measure/sweep.h"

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

static muster_status check_sizes(const struct options *options, muster_error *error)
{
    if (options->min_bytes > options->max_bytes)
        return FAIL(error, MUSTER_INVALID,
                    "-b (%" PRId64 " bytes) is above -e (%" PRId64 " bytes); both default to 32M",
                    options->min_bytes, options->max_bytes);
    if (options->min_bytes < options->max_bytes && options->step_factor <= 1 &&
        options->step_bytes == 0)
        return FAIL(error, MUSTER_INVALID, "-i 0 never reaches -e; give a step, or -f 2");
    return MUSTER_OK;
}

static muster_status check_moves_data(const struct sweep *sweep, const struct benchmark *benchmark,
                                      int ranks, const void *state, muster_error *error)
{
    const uint64_t top = sweep_max_size(sweep, UINT64_MAX);
    const struct rank_role role = {0, ranks, 0, type_size(sweep->first.type), state};
    if (benchmark->shape(top / role.element_size, role).total > 0)
        return MUSTER_OK;
    uint64_t least = 1;
    while (benchmark->shape(least, role).total == 0)
        least++;
    return FAIL(error, MUSTER_INVALID,
                "the largest size, %" PRIu64 " bytes, rounds down to 0, so the run would test "
                "nothing; %s of %s on %d rank%s needs a size of at least %" PRIu64 " bytes",
                top, benchmark->name, type_names[sweep->first.type], ranks, ranks == 1 ? "" : "s",
                least * role.element_size);
}

muster_status sweep_init(struct sweep *sweep, const struct options *options,
                         const struct benchmark *benchmark, const void *state, int ranks,
                         int fewest_ranks, muster_error *error)
{
    TRY(check_sizes(options, error));
    if (benchmark->rooted && options->root >= fewest_ranks)
        return FAIL(error, MUSTER_INVALID, "-r (--root) is %" PRId64 ", but the last rank is %d",
                    options->root, fewest_ranks - 1);

    const bool each_type = options->type == TYPE_COUNT;
    const bool each_op = options->op == OP_COUNT;
    const bool each_root = options->root == OPTION_UNSET;
    const struct sweep_point first = {
        .bytes = (uint64_t)options->min_bytes,
        .type = each_type ? MUSTER_INT8 : (muster_type)options->type,
        .op = each_op ? MUSTER_SUM : (muster_op)options->op,
        .root = each_root || !benchmark->rooted ? 0 : (int)options->root,
    };
    const struct sweep_point last = {
        .bytes = (uint64_t)options->max_bytes,
        .type = each_type ? (muster_type)(TYPE_COUNT - 1) : first.type,
        .op = each_op && benchmark->reduces ? (muster_op)(OP_COUNT - 1) : first.op,
        .root = each_root && benchmark->rooted ? fewest_ranks - 1 : first.root,
    };
    *sweep = (struct sweep){options, first, last};
    if (sweep_rows(sweep, last.bytes) > SWEEP_MAX_ROWS)
        return FAIL(error, MUSTER_INVALID,
                    "the sweep has more than %d rows; raise -i, or give -f 2", SWEEP_MAX_ROWS);
    return check_moves_data(sweep, benchmark, ranks, state, error);
}

uint64_t sweep_max_size(const struct sweep *sweep, uint64_t limit)
{
    uint64_t bytes = sweep->first.bytes;
    while (next_size(sweep->options, size_min(limit, sweep->last.bytes), &bytes))
        continue;
    return bytes;
}

/* Stops counting soon after the limit. */
uint64_t sweep_rows(const struct sweep *sweep, uint64_t top)
{
    struct sweep_point point = sweep->first;
    uint64_t rows = 1;
    while (rows <= SWEEP_MAX_ROWS && sweep_next(sweep, top, &point))
        rows++;
    return rows;
}

bool sweep_next(const struct sweep *sweep, uint64_t top, struct sweep_point *point)
{
    if (next_size(sweep->options, top, &point->bytes))
        return true;
    point->bytes = sweep->first.bytes;
    if (point->root++ < sweep->last.root)
        return true;
    point->root = sweep->first.root;
    if (point->op++ < sweep->last.op)
        return true;
    point->op = sweep->first.op;
    return point->type++ < sweep->last.type;
}
