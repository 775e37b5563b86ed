/*
 * The results of each group of NCCL_TESTS_SPLIT. A table's rows are a mean over all groups, in
 * which one slow group hardly shows. So a run with groups is judged by its slowest group.
 */
#ifndef MUSTER_TOOLS_READERS_GROUP_ROWS_H
#define MUSTER_TOOLS_READERS_GROUP_ROWS_H

#include "tools/readers/saved_run.h"

/* Declares a group, or adds ranks and hosts to it. `host` is that of its first rank, or empty. */
muster_status group_rows_add_members(struct saved_run *run, int group, int ranks, int hosts,
                                     const char *host, muster_error *error);

/* Adds one group's figures for a row, which need not have been added yet. */
muster_status group_rows_add(struct saved_run *run, const struct saved_group_row *row,
                             muster_error *error);

/*
 * Gives each run the figures of its slowest group. Groups with other numbers of ranks or hosts than
 * the first group have another speed, so the slowest of each such kind becomes a run of its own.
 */
muster_status group_rows_apply(struct saved_runs *runs, muster_error *error);

#endif
