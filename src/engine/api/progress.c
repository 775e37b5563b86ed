/* Advancing executors until their batches are done. */
#include "engine/api/progress.h"

#include <sched.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/comm.h"

/*
 * A peer with a core of its own answers within the spins. A peer without one needs this core, and
 * gets it by a yield. A peer that is really late should not cost a core at all.
 */
enum { SPINS = 200, YIELDS = 4000, SLEEP_NS = 100 * NS_PER_US };

/*
 * Where many threads wait for few cores, a yield takes milliseconds, and short sleeps alone fill
 * the cores. So yields also end after a time, and sleeps grow with the wait. They grow so slowly
 * that the sleeps of a whole ring add up to less than the wait that caused them.
 */
#define YIELDING_NS (20 * NS_PER_MS)
#define MAX_SLEEP_NS (10 * NS_PER_MS)
enum { WAIT_TO_SLEEP_RATIO = 1024 };

/*
 * Thousands of waiting ranks on a few cores leave no time for the ranks that have work, and then
 * sleeps end late. So in a large job a sleep is at least twice as long as any has been late.
 */
enum { FEW_RANKS = 256 };
#define CROWDED_SLEEP_NS_FOR_EACH_RANK (100 * NS_PER_US)

/* A poll of the network is a system call, and takes as long as this many spins. */
enum { SPINS_PER_POLL = 20 };

/* After this long, what a peer has not taken is left to the proxy's thread. */
#define FLUSH_NS (20 * NS_PER_MS)

#define SELFTEST_TIMEOUT_NS (10 * NS_PER_S)

struct idle_wait {
    uint64_t polls;
    uint64_t since; /* when the spins of this wait ended, or 0 */
    uint64_t latest_ns;
};

static void back_off(struct idle_wait *wait, int ranks)
{
    if (wait->polls < SPINS) {
        wait->since = 0;
        return;
    }
    const uint64_t now = clock_now();
    wait->since = wait->since ? wait->since : now;
    if (wait->polls < SPINS + YIELDS && now - wait->since < YIELDING_NS) {
        sched_yield();
        return;
    }
    const uint64_t usual =
        size_min(SLEEP_NS + (now - wait->since) / WAIT_TO_SLEEP_RATIO, MAX_SLEEP_NS);
    const uint64_t most = (size_max(ranks, FEW_RANKS) - FEW_RANKS) * CROWDED_SLEEP_NS_FOR_EACH_RANK;
    const uint64_t sleep = size_max(usual, size_min(2 * wait->latest_ns, most));
    clock_sleep(sleep);
    wait->latest_ns = size_max(wait->latest_ns + sleep, clock_now() - now) - sleep;
}

static bool polls_proxy(const muster_comm *comm)
{
    return comm->transports.proxy_started && comm->device.number == MUSTER_HOST;
}

static bool flush(muster_comm *comm)
{
    struct progress_state *state = &comm->dispatch.progress;
    if (proxy_flush(comm->transports.proxy) ||
        (state->flush_until && clock_now() > state->flush_until))
        state->phase = PHASE_DONE;
    else if (!state->flush_until)
        state->flush_until = clock_now() + FLUSH_NS;
    return state->phase == PHASE_DONE;
}

/* True if anything moved. */
static bool advance(muster_comm *comm, progress_refill_fn *refill)
{
    if (comm->dispatch.progress.phase == PHASE_FLUSHING)
        return flush(comm);
    const enum executor_progress progress =
        comm->device.executor_ops->advance(comm->device.executor);
    if (progress != PROGRESS_DONE)
        return (polls_proxy(comm) && proxy_poll(comm->transports.proxy)) ||
               progress == PROGRESS_MOVED;
    if (!refill || !refill(comm))
        comm->dispatch.progress =
            (struct progress_state){.phase = polls_proxy(comm) ? PHASE_FLUSHING : PHASE_DONE};
    return true;
}

void progress_run(muster_comm *const *comms, int count, progress_refill_fn *refill)
{
    uint64_t weight = 1;
    for (int i = 0; i < count; i++) {
        comms[i]->dispatch.progress.phase = PHASE_RUNNING;
        weight = polls_proxy(comms[i]) ? SPINS_PER_POLL : weight;
    }
    struct idle_wait wait = {0};
    for (int left = count; left > 0;) {
        bool moved = false;
        for (int i = 0; i < count; i++) {
            if (comms[i]->dispatch.progress.phase == PHASE_DONE)
                continue;
            moved |= advance(comms[i], refill);

            /* This passes a failure on, which ends the waits of this thread's other ranks. */
            if (comms[i]->dispatch.progress.phase == PHASE_DONE && --left > 0)
                (void)muster_comm_status(comms[i]);
        }
        wait.polls = moved ? 0 : wait.polls + (wait.polls < SPINS ? weight : 1);
        if (!moved)
            back_off(&wait, comms[0]->ranks);
    }
}

/* The timeout is so short that the ranks that did not wait are still there to learn the result. */
muster_status progress_run_selftest(muster_comm *comm, const struct executor_batch *batch,
                                    muster_error *error)
{
    const struct rank_device *device = &comm->device;
    const uint64_t turns =
        device->number == MUSTER_HOST ? size_divide_up(comm->ranks, FEW_RANKS) : 1; /* for cores */
    const uint64_t timeout_ns = size_min(turns * SELFTEST_TIMEOUT_NS, comm->timeout_ns / 2);
    device->executor->endpoint.timeout_ns = timeout_ns;
    TRY(device->executor_ops->submit(device->executor, batch, error));
    progress_run(&comm, 1, NULL);
    return device_wait(device->ops, device->stream, comm->timeout_ns + timeout_ns, error);
}
