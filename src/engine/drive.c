/* Taking executors forward until their batches are done. */
#include "engine/drive.h"

#include <sched.h>

#include "common/clock.h"
#include "engine/comm.h"

/*
 * A peer with a core of its own answers within the spins. One without needs this core, and gets it
 * by a yield. One that is really late should not cost a core at all.
 */
enum { SPINS = 200, YIELDS = 4000, NAP_NS = 100 * NS_PER_US };

static void back_off(uint64_t fruitless)
{
    if (fruitless < SPINS)
        return;
    if (fruitless < SPINS + YIELDS)
        sched_yield();
    else
        clock_sleep(NAP_NS);
}

void drive_executors(muster_comm *const *comms, int count)
{
    for (int i = 0; i < count; i++)
        comms[i]->driving = true;
    uint64_t fruitless = 0;
    for (int left = count; left > 0;) {
        bool moved = false;
        for (int i = 0; i < count; i++) {
            if (!comms[i]->driving)
                continue;
            const enum progress progress = comms[i]->executor_ops->advance(comms[i]->executor);
            moved |= progress != PROGRESS_BLOCKED;
            if (progress == PROGRESS_DONE) {
                comms[i]->driving = false;
                left--;

                /* Asking passes a failure on, which ends the waits of this thread's other ranks. */
                if (left > 0)
                    (void)muster_comm_status(comms[i]);
            }
        }
        fruitless = moved ? 0 : fruitless + 1;
        if (!moved)
            back_off(fruitless);
    }
}
