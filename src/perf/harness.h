/* The harness: runs one benchmark as a whole program. */
#ifndef MUSTER_PERF_HARNESS_H
#define MUSTER_PERF_HARNESS_H

#include "perf/benchmark.h"

/* Returns the exit status. A run that fails midway ends the process instead: see watchdog.h. */
int harness_main(const struct benchmark *measured, int argc, char **argv);

#endif
