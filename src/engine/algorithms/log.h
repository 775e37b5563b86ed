/* Telling the log which rings and trees a rank is in. */
#ifndef MUSTER_ENGINE_ALGORITHMS_LOG_H
#define MUSTER_ENGINE_ALGORITHMS_LOG_H

#include "common/exec/layout.h"
#include "common/log.h"

/* At INFO: the rank's neighbours in each, and from rank 0 the order of the ring of all ranks. */
void algorithms_log(const struct layout *layout, int rank, const struct log *log);

#endif
