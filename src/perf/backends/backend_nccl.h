/* What `muster accept` needs to know of the library that --engine nccl would load. */
#ifndef MUSTER_PERF_BACKENDS_BACKEND_NCCL_H
#define MUSTER_PERF_BACKENDS_BACKEND_NCCL_H

#include "muster.h"

/* Fails if the library is libmuster-nccl, or would run beside it. */
muster_status backend_nccl_require_real(muster_error *error);

#endif
