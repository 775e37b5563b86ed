/* Closing the communicators of a process that exits with status 0. */
#include "nccl/at_exit.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "nccl/comm_state.h"

#define IDLE_TIMEOUT_NS (4 * NS_PER_S)

static bool is_unused(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    const bool quiet = !comm->acquired && comm_state_is_idle(comm);
    pthread_mutex_unlock(&comm->lock);
    return quiet;
}

/* Closing waits for the kernels of all communicators. If any is busy, none is closed. */
static void close_all(int exit_status, void *unused)
{
    (void)unused;
    nccl_comm *const all = comm_state_newest();
    comm_state_unblock_streams();
    if (exit_status != 0 || all->pid != getpid())
        return;
    const uint64_t deadline = clock_now() + IDLE_TIMEOUT_NS;
    for (nccl_comm *comm = all; comm && comm->pid == all->pid; comm = comm->older) {
        while (!is_unused(comm)) {
            if (clock_now() > deadline)
                return;
            clock_sleep(NS_PER_MS);
        }
    }
    for (nccl_comm *comm = all; comm && comm->pid == all->pid; comm = comm->older) {
        comm_state_acquire(comm, false);
        if (comm_state_stage(comm) == STAGE_OPEN)
            (void)comm_state_finalize(comm, "exit");
        comm_state_close(comm, STAGE_EXITING);
        comm_state_release(comm);
    }
}

static void install(void)
{
    (void)on_exit(close_all, NULL);
}

void at_exit_install(void)
{
    static pthread_once_t hooked = PTHREAD_ONCE_INIT;
    pthread_once(&hooked, install);
}
