/* Which device each rank gets. */
#ifndef MUSTER_PERF_RUN_GPU_ASSIGNMENT_H
#define MUSTER_PERF_RUN_GPU_ASSIGNMENT_H

#include "formats/results.h"
#include "perf/cli/options.h"

/* What shows that the machine under `root` ("" for this one) has or had a GPU; NULL if nothing. */
const char *gpu_assignment_find_gpu_evidence(const char *root);

/*
 * Decides between GPUs and host memory. `gpu` is NULL in a build without CUDA, and `evidence` comes
 * from gpu_assignment_find_gpu_evidence.
 */
muster_status gpu_assignment_choose_device_with(const struct options *options,
                                                const struct device_ops *gpu, const char *evidence,
                                                const struct device_ops **chosen,
                                                muster_error *error);

/* The same for this machine, where a driver's library that loads is evidence too. */
muster_status gpu_assignment_choose_device(const struct options *options,
                                           const struct device_ops **chosen, muster_error *error);

/*
 * Assigns devices to the -t x -g ranks of one process, which is number `process` on its machine.
 * Whether they share GPUs is left to gpu_assignment_check.
 */
muster_status gpu_assignment_assign(const struct options *options, const struct device_ops *device,
                                    int process, struct rank_info *rank_infos, muster_error *error);

/* Refuses ranks that share a GPU without --oversubscribe. `rank_infos` holds the whole job's. */
muster_status gpu_assignment_check(const struct options *options,
                                   const struct rank_info *rank_infos, int processes,
                                   muster_error *error);

/* How many of `count` ranks use the same memory as `rank_info`: its GPU's, or its host's. */
int gpu_assignment_ranks_on_device(const struct rank_info *rank_infos, int count,
                                   const struct rank_info *rank_info);

/* The largest such number among the ranks. */
int gpu_assignment_max_ranks_on_device(const struct rank_info *rank_infos, int count);

/* NCCL_MAX_CTAS, if it bounds NCCL's ranks on a GPU that they share; otherwise 0. */
int gpu_assignment_nccl_max_ctas(const struct options *options, const struct rank_info *rank_infos,
                                 int ranks);

#endif
