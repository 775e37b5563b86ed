/* Rules for combinations of options, and for options that depend on the device. */
#ifndef MUSTER_PERF_CLI_OPTION_RULES_H
#define MUSTER_PERF_CLI_OPTION_RULES_H

#include "perf/benchmark.h"

enum {
    MAX_GRAPH_OPERATIONS = 100000,
    MAX_TIMED_ITERATIONS = 1000000 /* under -I */
};

/* Refuses options that contradict each other or pass a limit, on any device. */
muster_status option_rules_check(const struct options *options, muster_error *error);

/*
 * Turns off what has no effect on this device, and refuses what cannot work on it. `shared` is true
 * if ranks of one process share a GPU.
 */
muster_status option_rules_apply(struct options *options, bool on_gpu, bool shared,
                                 muster_error *error);

static inline bool option_rules_wait_for_each(const struct options *options)
{
    return options->blocking == BLOCK_WITH_BARRIER || options->blocking == BLOCK_WITHOUT_BARRIER;
}

/* Nothing in a group starts before the group's end, so nothing can be waited for. */
static inline bool option_rules_can_group(const struct options *options,
                                          const struct benchmark *benchmark)
{
    return !benchmark->has_stages && !option_rules_wait_for_each(options);
}

#endif
