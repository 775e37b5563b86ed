/* The harness: runs one benchmark as a whole program. */
#ifndef MUSTER_PERF_RUN_HARNESS_H
#define MUSTER_PERF_RUN_HARNESS_H

#include "perf/benchmark.h"

/* A benchmark and its command line. */
struct invocation {
    const struct benchmark *benchmark;
    int argc;
    char **argv;
    const struct invocation *next; /* NULL, or the rest of a series; see series.h */
};

/* Returns the exit status. A run that fails midway ends the process instead: see watchdog.h. */
int harness_main(const struct invocation *invocation);

#endif
