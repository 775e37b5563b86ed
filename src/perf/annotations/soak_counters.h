/* The hardware's error counters around a soak. Without --soak, these do nothing. */
#ifndef MUSTER_PERF_ANNOTATIONS_SOAK_COUNTERS_H
#define MUSTER_PERF_ANNOTATIONS_SOAK_COUNTERS_H

#include "perf/rank.h"

/* In all processes, while their group exists. */
muster_status soak_counters_start(struct job *job);

/* In all ranks, before the first row and after the last. The second sets the summary's verdict. */
muster_status soak_counters_begin(struct rank *rank);
muster_status soak_counters_report(struct rank *rank);

/* Prints what this process has seen so far, since an Xid may explain the failure. */
void soak_counters_after_failure(struct job *job);

#endif
