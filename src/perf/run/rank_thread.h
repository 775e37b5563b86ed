/* The thread of one rank: it connects, runs the sweep, and tears down. */
#ifndef MUSTER_PERF_RUN_RANK_THREAD_H
#define MUSTER_PERF_RUN_RANK_THREAD_H

#include "perf/rank.h"

/* A thread's function, given a struct rank. A failure goes to the watchdog. */
void *rank_thread_main(void *argument);

#endif
