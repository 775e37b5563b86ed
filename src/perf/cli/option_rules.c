/* Rules for combinations of options, and for options that depend on the device. */
#include "perf/cli/option_rules.h"

#include <inttypes.h>

#include "common/error.h"

muster_status option_rules_check(const struct options *options, muster_error *error)
{
    const int64_t operations = options->iterations * options->aggregated;
    if (options->graph_launches && operations > MAX_GRAPH_OPERATIONS)
        return FAIL(error, MUSTER_INVALID,
                    "-G (--cudagraph) holds at most %d operations in a graph, and -n x -m make "
                    "%" PRId64 "; lower -n and raise -G",
                    MAX_GRAPH_OPERATIONS, operations);
    if (options->per_iteration && options->iterations > MAX_TIMED_ITERATIONS)
        return FAIL(error, MUSTER_INVALID,
                    "-I (--per_iter_timing) keeps the times of at most %d iterations; lower -n",
                    MAX_TIMED_ITERATIONS);
    if (options->per_iteration && options->skipped >= options->iterations)
        return FAIL(error, MUSTER_INVALID,
                    "-K (--per_iter_skip) leaves none of the %" PRId64 " iterations of -n",
                    options->iterations);
    if (options->cta_policy && options->engine != ENGINE_NCCL)
        return FAIL(
            error, MUSTER_INVALID,
            "-x (--cta_policy) can only be 0 without --engine nccl: it sets a policy of NCCL");
    if (options->soak_seconds > 0 && options->checks == 0)
        return FAIL(error, MUSTER_INVALID, "--soak checks every iteration, which -c 0 forbids");
    if (options->soak_seconds > 0 && options->cycles != 1)
        return FAIL(error, MUSTER_INVALID,
                    "--soak and -N (--run_cycles) both say how long to repeat; give one");
    return MUSTER_OK;
}

muster_status option_rules_apply(struct options *options, bool on_gpu, bool shared,
                                 muster_error *error)
{
    if (!on_gpu)
        options->graph_launches = options->null_stream = 0;
    if (options->null_stream && shared)
        return FAIL(error, MUSTER_INVALID,
                    "-y 1 would put ranks that share a GPU and a process in one stream, where the "
                    "first would wait for ever for the second; use -y 0, or a process for each");
    if (options->graph_launches && options->null_stream)
        return FAIL(error, MUSTER_INVALID,
                    "-G cannot be combined with -y 1: CUDA cannot capture the default stream");
    if (options->graph_launches && option_rules_wait_for_each(options))
        return FAIL(error, MUSTER_INVALID,
                    "-G cannot be combined with -z %" PRId64
                    ": the host cannot wait for an operation inside a graph",
                    options->blocking);
    if (options->graph_launches) {
        options->per_iteration = 0;
        options->blocking = BLOCK_NEVER;
    }
    if (!options->per_iteration)
        options->skipped = 0;
    return MUSTER_OK;
}
