/* The comments that say what a run does and does not measure. Only rank 0 writes them. */
#ifndef MUSTER_PERF_ANNOTATIONS_NOTES_H
#define MUSTER_PERF_ANNOTATIONS_NOTES_H

#include "perf/rank.h"

/* What is known before the backend starts. */
void notes_on_job(struct job *job);

/* What the backend chose, and the `limit` that memory puts on sizes. */
void notes_on_session(struct job *job, const struct session *session, uint64_t limit);

/* On all ranks, after that: what the backend has to say in groups other than the first. */
muster_status notes_on_other_groups(struct rank *rank);

/* What the benchmark has to say about each rank of the first group. */
void notes_on_row(struct job *job, const struct sweep_point *point);

#endif
