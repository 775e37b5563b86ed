/* Waiting on a GPU: every wait has a deadline, can be aborted, and reports what it waited for. */
#ifndef MUSTER_KERNELS_CUDA_WAIT_CUH
#define MUSTER_KERNELS_CUDA_WAIT_CUH

#include "kernels/cuda/call_hash.cuh"
#include "kernels/cuda/timestamp.cuh"

/* The abort flag is across PCIe, so a wait reads it only this often. */
enum { SPINS_PER_CHECK = 1024, EXIT_DELAY_SLEEP_NS = 100000 };

/* Start from zeros. */
struct spin_state {
    uint32_t spins;
    uint64_t since;
};

DEVICE bool must_stop(const endpoint &self)
{
    return load_relaxed(self.halted) || load_relaxed(&self.exec_status->abort);
}

/* Identifies a wait in reports. */
struct wait_id {
    uint64_t number;
    uint32_t step;
    uint32_t peer;
    enum operation operation;
};

/* Call this after each failed poll, and halt_rank if it is false. Only a long wait calls `who`. */
template <typename Who>
DEVICE bool keep_waiting(const endpoint &self, spin_state &spin, awaited what, Who who)
{
    if (++spin.spins % SPINS_PER_CHECK != 0)
        return true;
    const uint64_t now = gpu_clock();
    if (spin.since == 0 || now < spin.since) /* the driver may set this clock */
        spin.since = now;
    if (now - spin.since >= LONG_WAIT_NS) {
        const wait_id own = who();
        long_wait &shown = self.exec_status->waits[blockIdx.x % MAX_CHANNELS];
        store_relaxed(&shown.number, own.number);
        store_relaxed(&shown.detail,
                      wait_detail(own.peer, what, own.operation, own.step, now - spin.since));
    }
    return now - spin.since < self.timeout_ns && !must_stop(self);
}

/* Halts this rank's running and queued kernels. Reports the first failure, except an abort. */
static __device__ __noinline__ void halt_rank(const endpoint &self, stall report)
{
    if (atomicExch(self.halted, 1U) != 0)
        return;
    if (!load_relaxed(&self.exec_status->abort)) {
        report.channel = blockIdx.x;
        self.exec_status->stall = report;
        store_release(&self.exec_status->stalled, 1U); /* pairs with the host's read of `stalled` */
    }
    while (load_relaxed(&self.exec_status->delays_exit))
        __nanosleep(EXIT_DELAY_SLEEP_NS);
}

DEVICE bool fail_wait(const endpoint &self, const wait_id &who, awaited what, uint64_t expected,
                      uint64_t seen, bool mismatch = false)
{
    halt_rank(self, stall{who.number, expected, seen, who.step, (uint16_t)who.peer, 0,
                          (uint8_t)who.operation, (uint8_t)what, mismatch});
    return false;
}

/* Waits until a counter reaches `expected`, and leaves its value in `seen`. */
DEVICE bool await_counter(const endpoint &self, const wait_id &who, awaited what,
                          const uint64_t *counter, uint64_t expected, uint64_t &seen)
{
    spin_state spin = {};
    while ((seen = load_acquire(counter)) < expected)
        if (!keep_waiting(self, spin, what, [&] { return who; }))
            return fail_wait(self, who, what, expected, seen);
    return true;
}

/* Only a Simple slot's header covers its data. LL and LL128 lines have their own flags. */
template <protocol PROTOCOL>
DEVICE bool await_header(const endpoint &self, const wait_id &who, const uint64_t *header,
                         uint64_t expected)
{
    for (spin_state spin = {};;) {
        const uint64_t seen =
            PROTOCOL == PROTOCOL_SIMPLE ? load_acquire(header) : load_relaxed(header);
        if (header_flag(seen) == header_flag(expected))
            return seen == expected || fail_wait(self, who, AWAIT_DATA, expected, seen, true);
        if (!keep_waiting(self, spin, AWAIT_DATA, [&] { return who; }))
            return fail_wait(self, who, AWAIT_DATA, header_flag(expected), header_flag(seen));
    }
}

#endif
