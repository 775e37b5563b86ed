/* Which device each rank gets. */
#ifndef MUSTER_LAUNCH_GPU_ASSIGNMENT_H
#define MUSTER_LAUNCH_GPU_ASSIGNMENT_H

#include "formats/results.h"
#include "perf/cli/options.h"

/* What shows that the machine under `root` ("" for this one) has or had a GPU; NULL if nothing. */
const char *seating_gpu_evidence(const char *root);

/*
 * Decides between GPUs and host memory. `gpu` is NULL in a build without CUDA, and `evidence` comes
 * from seating_gpu_evidence.
 */
muster_status seating_choose(const struct options *options, const struct device_ops *gpu,
                             const char *evidence, const struct device_ops **chosen,
                             muster_error *error);

/* The same for this machine, where a driver's library that loads is evidence too. */
muster_status seating_choose_here(const struct options *options, const struct device_ops **chosen,
                                  muster_error *error);

/*
 * Seats the -t x -g ranks of one process, which is number `process` on its machine. Whether they
 * share GPUs is left to seating_check.
 */
muster_status seating_assign(const struct options *options, const struct device_ops *device,
                             int process, struct seat *seats, muster_error *error);

/* Refuses ranks that share a GPU without --oversubscribe. `seats` holds the whole job's. */
muster_status seating_check(const struct options *options, const struct seat *seats, int processes,
                            muster_error *error);

/* How many of `count` seats use the same memory as `seat`: its GPU's, or its host's. */
int seating_sharers(const struct seat *seats, int count, const struct seat *seat);

/* The most that any of the seats has. */
int seating_most_sharers(const struct seat *seats, int count);

/* NCCL_MAX_CTAS, if it bounds NCCL's ranks on a GPU that they share; otherwise 0. */
int seating_nccl_blocks(const struct options *options, const struct seat *seats, int ranks);

#endif
