/* Turning MPI's errors into a status and a sentence. */
#ifndef MUSTER_LAUNCH_MPI_STATUS_H
#define MUSTER_LAUNCH_MPI_STATUS_H

#include <mpi.h>

#include "common/error.h"

/* `action` completes the words "MPI cannot ...". A rank that has died is the usual cause. */
static inline muster_status mpi_status(int result, const char *action, muster_error *error)
{
    if (result == MPI_SUCCESS)
        return MUSTER_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(result, reason, &length);
    return FAIL(error, MUSTER_PEER, "MPI cannot %s: %s", action, reason);
}

#endif
