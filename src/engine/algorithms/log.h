/* Logging which rings and trees a rank is in. */
#ifndef MUSTER_ENGINE_ALGORITHMS_LOG_H
#define MUSTER_ENGINE_ALGORITHMS_LOG_H

#include "common/exec/layout.h"
#include "common/log.h"

/* Logs at INFO the rank's neighbours in each ring and tree. Rank 0 also logs the ring's order. */
void algorithms_log(const struct layout *layout, int rank, const struct log *log);

#endif
