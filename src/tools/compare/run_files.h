/* The files that a comparison reads. In a fleet, an unreadable file is a node that failed. */
#ifndef MUSTER_TOOLS_COMPARE_RUN_FILES_H
#define MUSTER_TOOLS_COMPARE_RUN_FILES_H

#include "tools/judge/curves/comparison.h"

/* Start from zeros. */
struct run_files {
    struct saved_runs runs;
    struct comparison_input *inputs;
    int count;
    size_t unreadable_count;
};

/* Call this after each attempt to read a file into `runs`. The path must outlive `files`. */
muster_status run_files_add(struct run_files *files, const char *path, muster_status status,
                            const muster_error *cause, muster_error *error);

/* Refuses the first unreadable file, unless the files make a fleet in which it can fail. */
muster_status run_files_check(const struct run_files *files, bool is_fleet, muster_error *error);

void run_files_free(struct run_files *files);

#endif
