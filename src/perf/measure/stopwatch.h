/* The times of single iterations, for -I: by events on a GPU, and by the clock in host memory. */
#ifndef MUSTER_PERF_MEASURE_STOPWATCH_H
#define MUSTER_PERF_MEASURE_STOPWATCH_H

#include "perf/job.h"

/* The most iterations between two readings. */
enum { STOPWATCH_INTERVALS = 4096 };

/* The most times of single processes in half a row, which make about 12 MB of JSON. */
enum { STOPWATCH_MAX_PROCESS_TIMES = 1000000 };

/* Whether the file of -J gets each process's times under -I. */
bool stopwatch_keeps_processes(const struct job *job);

/* Without -I, these two do nothing and the rank has no stopwatch. */
muster_status stopwatch_create(struct rank *rank);
void stopwatch_destroy(struct rank *rank);

/* Forgets the times of this half of the row. */
void stopwatch_reset(struct rank *rank, enum placement placement);

/* Enqueues a mark: one goes before each iteration, and one after the last. */
muster_status stopwatch_mark(struct rank *rank);

/* Once the stream is idle, turns the marks into times for one of each iteration's `operations`. */
muster_status stopwatch_read(struct rank *rank, uint64_t operations);

/* All ranks call it. Gives each iteration's slowest time, in the job and in each process, valid
 * until the next row. */
muster_status stopwatch_combine(struct rank *rank, struct measurement *measurement);

#endif
