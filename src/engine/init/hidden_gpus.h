/*
 * Trying peer memory with GPUs that CUDA hides. CUDA_VISIBLE_DEVICES hides only their ordinals, so
 * their memory can still be imported. A device cgroup forbids that too. Only trying shows which.
 */
#ifndef MUSTER_ENGINE_INIT_HIDDEN_GPUS_H
#define MUSTER_ENGINE_INIT_HIDDEN_GPUS_H

#include "muster.h"

/* Collective. Gives NVLink to the pairs with such a GPU, if all of these pairs can use it. */
muster_status hidden_gpus_probe(muster_comm *comm, muster_error *error);

#endif
