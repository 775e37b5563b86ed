/* The times of single iterations, for -I: by events on a GPU, and by the clock in host memory. */
#ifndef MUSTER_PERF_MEASURE_ITERATION_TIMER_H
#define MUSTER_PERF_MEASURE_ITERATION_TIMER_H

#include "perf/rank.h"

/* The most iterations between two readings. */
enum { ITERATION_TIMER_INTERVALS = 4096 };

/* The most times of single processes in half a row, which make about 12 MB of JSON. */
enum { ITERATION_TIMER_MAX_PROCESS_TIMES = 1000000 };

/* Whether the file of -J gets each process's times under -I. */
bool iteration_timer_keeps_process_times(const struct job *job);

/* Without -I, these two do nothing and the rank has no timer. */
muster_status iteration_timer_create(struct rank *rank);
void iteration_timer_destroy(struct rank *rank);

/* Forgets the times of this half of the row. */
void iteration_timer_reset(struct rank *rank, enum placement placement);

/* Enqueues a mark: one goes before each iteration, and one after the last. */
muster_status iteration_timer_mark(struct rank *rank);

/* Once the stream is idle, turns the marks into times for one of each iteration's `operations`. */
muster_status iteration_timer_read(struct rank *rank, uint64_t operations);

/* All ranks call it. Gives each iteration's slowest time, in the job and in each process, valid
 * until the next row. */
muster_status iteration_timer_combine(struct rank *rank, struct measurement *measurement);

#endif
