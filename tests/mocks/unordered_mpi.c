/*
 * Preloaded, it makes MPI_Allreduce a right sum of floats that does not repeat: rank 1 adds the
 * ranks' inputs in reverse order in every second call.
 */
#include <mpi.h>
#include <stdlib.h>

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm)
{
    static int calls;
    if (type != MPI_FLOAT || op != MPI_SUM)
        return PMPI_Allreduce(input, output, count, type, op, comm);
    int rank = 0, ranks = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    float *all = calloc((size_t)ranks * (size_t)count, sizeof *all);
    if (!all)
        return MPI_ERR_NO_MEM;
    const int result =
        MPI_Allgather(input == MPI_IN_PLACE ? output : input, count, type, all, count, type, comm);
    const int reverses = rank == 1 && calls++ % 2;
    for (int i = 0; i < count; i++) {
        float sum = 0;
        for (int turn = 0; turn < ranks; turn++)
            sum += all[(reverses ? ranks - 1 - turn : turn) * count + i];
        ((float *)output)[i] = sum;
    }
    free(all);
    return result;
}
