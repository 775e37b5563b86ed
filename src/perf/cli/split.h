/* NCCL_TESTS_SPLIT: groups of processes that run the benchmark at the same time. */
#ifndef MUSTER_PERF_CLI_SPLIT_H
#define MUSTER_PERF_CLI_SPLIT_H

#include "perf/cli/options.h"

/* A process's place among the groups. Counts and positions are in processes. */
struct split_position {
    int group; /* what the rule makes of the process's rank */
    int first; /* the group's first process */
    int position;
    int size;
    int groups;
    int smallest; /* the size of the smallest group */
    int largest;
};

/* Each makes a rule, which is never negative, from the text of the variable `name`. */
muster_status split_parse(const char *name, const char *text, int64_t *rule, muster_error *error);
muster_status split_parse_mask(const char *name, const char *text, int64_t *rule,
                               muster_error *error);

muster_status split_locate(const struct options *options, int process, int processes,
                           struct split_position *place, muster_error *error);

bool split_shares_group(const struct options *options, int process, int other);

#endif
