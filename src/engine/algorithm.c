/* Turning an algorithm into one rank's plan. */
#include "engine/algorithm.h"

#include "common/error.h"

muster_status algorithm_plan(const struct algorithm *algorithm, int rank, int ranks,
                             struct plan *plan, muster_error *error)
{
    if (ranks > algorithm->max_ranks)
        return FAIL(error, MUSTER_UNSUPPORTED, "%s runs with at most %d ranks, not %d",
                    algorithm->name, algorithm->max_ranks, ranks);
    struct plan_builder builder = {.rank = rank};
    algorithm->describe(&builder, rank, ranks);
    return plan_finish(&builder, plan, error);
}
