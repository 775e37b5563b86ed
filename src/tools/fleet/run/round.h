/* Running the jobs of one round at the same time. */
#ifndef MUSTER_TOOLS_FLEET_RUN_ROUND_H
#define MUSTER_TOOLS_FLEET_RUN_ROUND_H

#include "tools/fleet/run/fleet_run.h"

/*
 * Runs and saves the jobs of the isolation's round that are not saved yet. After a failure or a
 * signal, no job is left running.
 */
muster_status round_run(struct fleet_run *run, muster_error *error);

/* Prints a line of progress. */
void round_print(const struct fleet_run *run, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
