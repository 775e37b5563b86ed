/* The texts of --help and --version. */
#ifndef MUSTER_PERF_CLI_HELP_H
#define MUSTER_PERF_CLI_HELP_H

#include "perf/job.h"

/* Prints the text that the options ask for. */
muster_status help_print(const struct job *job, muster_error *error);

#endif
