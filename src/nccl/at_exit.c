/* Closing the communicators of a process that exits with status 0. */
#include "nccl/at_exit.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "nccl/handle.h"

#define PATIENCE_NS (4 * NS_PER_S)

static bool is_quiet(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    const bool quiet = !comm->taken && handle_is_idle(comm);
    pthread_mutex_unlock(&comm->lock);
    return quiet;
}

/* Closing one waits for the kernels of all. If any is busy, the exit is a loss to the others. */
static void retire_all(int exit_status, void *unused)
{
    (void)unused;
    nccl_comm *const all = handle_newest();
    handle_free_all_streams();
    if (exit_status != 0 || all->pid != getpid())
        return;
    const uint64_t deadline = clock_now() + PATIENCE_NS;
    for (nccl_comm *comm = all; comm && comm->pid == all->pid; comm = comm->older) {
        while (!is_quiet(comm)) {
            if (clock_now() > deadline)
                return;
            clock_sleep(NS_PER_MS);
        }
    }
    for (nccl_comm *comm = all; comm && comm->pid == all->pid; comm = comm->older) {
        handle_take(comm, false);
        if (handle_stage(comm) == STAGE_OPEN)
            (void)handle_finalize(comm, "exit");
        handle_close(comm, STAGE_RETIRED);
        handle_release(comm);
    }
}

static void hook(void)
{
    (void)on_exit(retire_all, NULL);
}

void retirement_prepare(void)
{
    static pthread_once_t hooked = PTHREAD_ONCE_INIT;
    pthread_once(&hooked, hook);
}
