/* Reading the square matrix of alltoallv_perf, which may come from a script or a spreadsheet. */
#ifndef MUSTER_PERF_WORKLOAD_ALLTOALLV_MATRIX_H
#define MUSTER_PERF_WORKLOAD_ALLTOALLV_MATRIX_H

#include "common/sizes.h"
#include "muster.h"

enum { MATRIX_MAX_WIDTH = 4096 };

#define MATRIX_MAX_FILE_BYTES (256 * MIB)
#define MATRIX_MAX_AMOUNT (1024 * GIB)

/*
 * Checks the whole file, and stores its first `ranks` rows and columns, times `scale`, in
 * `amounts`. Part of a byte counts as one, so only a cell of 0 gives 0. A refusal is
 * MUSTER_INVALID, and gives the line and column but not the path.
 */
muster_status alltoallv_matrix_read(const char *path, double scale, int ranks, uint64_t *amounts,
                                    muster_error *error);

#endif
