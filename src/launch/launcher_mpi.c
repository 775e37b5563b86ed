/* MPI as the launcher's way to hand out the bootstrap's address. */
#include <stdlib.h>
#include <string.h>

#include "common/parse.h"
#include "launch/launcher.h"
#include "launch/mpi_status.h"

#ifdef OPEN_MPI
enum { SPEAKS_PMIX = true };
#else
enum { SPEAKS_PMIX = false };
#endif

/*
 * Open MPI loads and probes the library of every kind of fabric, even for a job on one host. Both
 * variables are needed, since a site's file may have taken shared memory away from ob1.
 */
static void skip_fabric_probing(void)
{
    const char *all = parse_environment("OMPI_COMM_WORLD_SIZE");
    const char *here = parse_environment("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (!all || !here || strcmp(all, here) != 0 || getenv("OMPI_MCA_pml") ||
        getenv("OMPI_MCA_btl") || getenv("OMPI_MCA_mtl"))
        return;
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "^openib,ofi,uct,usnic,smcuda", 0);
}

static muster_status start(bool for_backend, int *process, int *processes, muster_error *error)
{
    if (!for_backend)
        skip_fabric_probing();
    int provided = 0;
    TRY(mpi_status(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided), "start", error));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, process);
    MPI_Comm_size(MPI_COMM_WORLD, processes);
    return MUSTER_OK;
}

static muster_status all_gather(const void *mine, int bytes, void *all, muster_error *error)
{
    return mpi_status(MPI_Allgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, MPI_COMM_WORLD),
                      "hand out the bootstrap's address", error);
}

static void finish(void)
{
    MPI_Finalize();
}

const struct launcher_ops launcher_mpi = {
    .speaks_pmix = SPEAKS_PMIX,
    .start = start,
    .all_gather = all_gather,
    .finish = finish,
};
