/*
 * Bulk asynchronous loads (cp.async.bulk, from sm_90) into a ring of buffers in shared memory. One
 * warp issues the loads, and the worker warps take the pieces in the same order. Loads into
 * registers stop at the end of every step, and hold a third as many bytes.
 *
 * A launch has the ring if it has dynamic shared memory. Stores remain ordinary stores, so a step
 * is published in the same way with and without the ring.
 */
#ifndef MUSTER_KERNELS_CUDA_BULK_LOADS_CUH
#define MUSTER_KERNELS_CUDA_BULK_LOADS_CUH

#include "kernels/cuda/load_store.cuh"

/* Before sm_90 no launch has a ring, and the instructions must not reach the assembler. */
#if __CUDA_ARCH__ >= 900
constexpr bool HAS_BULK_LOADS = true;
#else
constexpr bool HAS_BULK_LOADS = false;
#endif
#define BULK_ASM(...)                  \
    do {                               \
        if constexpr (HAS_BULK_LOADS)  \
            asm volatile(__VA_ARGS__); \
    } while (0)

/* A row is one vector for each worker thread. A buffer is a whole number of rows. */
enum { ROW_BYTES = WORKER_THREADS * VECTOR, MAX_BULK_BUFFERS = WARP };

struct bulk_barriers {
    uint64_t full[MAX_BULK_BUFFERS];  /* a phase ends when a piece has arrived */
    uint64_t empty[MAX_BULK_BUFFERS]; /* a phase ends when all worker warps have read the piece */
};

/* A thread's place in the ring. */
struct bulk_ring {
    uint32_t buffers; /* 0 if the launch has no ring */
    uint32_t buffer_bytes;
    uint32_t index;
    uint32_t phase; /* flips with every lap */
};

static __shared__ bulk_barriers bulk_ring_barriers;
extern __shared__ __align__(128) char bulk_ring_memory[];

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Short slices get more buffers, so that as many bytes are in flight. */
DEVICE bulk_ring bulk_ring_for(uint32_t slice_bytes, uint32_t max_rows)
{
    uint32_t bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    if (!HAS_BULK_LOADS || bytes == 0)
        return {};
    const uint32_t rows = min((slice_bytes + ROW_BYTES - 1) / ROW_BYTES, max_rows);
    return {min(bytes / ROW_BYTES / rows, (uint32_t)MAX_BULK_BUFFERS), rows * ROW_BYTES, 0, 0};
}

/* For the warp that issues loads. The workers may use the ring after a barrier with that warp. */
DEVICE void bulk_ring_open(const bulk_ring &ring)
{
    const uint32_t lane = threadIdx.x % WARP;
    if (lane >= ring.buffers)
        return;
    BULK_ASM("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], %2;" ::"r"(
                 shared_address(&bulk_ring_barriers.full[lane])),
             "r"(shared_address(&bulk_ring_barriers.empty[lane])), "n"(WORKER_THREADS / WARP)
             : "memory");
    fence_shared_before_bulk_loads();
}

/* For the same warp, after a barrier that follows the workers' last use of the ring. */
DEVICE void bulk_ring_close(const bulk_ring &ring)
{
    const uint32_t lane = threadIdx.x % WARP;
    if (lane < ring.buffers)
        BULK_ASM("mbarrier.inval.shared.b64 [%0]; mbarrier.inval.shared.b64 [%1];" ::"r"(
                     shared_address(&bulk_ring_barriers.full[lane])),
                 "r"(shared_address(&bulk_ring_barriers.empty[lane]))
                 : "memory");
}

/* It needs no deadline, because it waits only for a load, or for warps that wait for a load. */
DEVICE void await_phase(const uint64_t *barrier, uint32_t phase)
{
    uint32_t ended = 1;
    do // NOLINT(bugprone-infinite-loop): the instruction writes `ended`
        BULK_ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(shared_address(barrier)), "r"(phase)
                 : "memory");
    while (!ended);
}

DEVICE void bulk_ring_advance(bulk_ring &ring)
{
    if (++ring.index == ring.buffers) {
        ring.index = 0;
        ring.phase ^= 1;
    }
}

/*
 * For a whole warp. The address and the length are multiples of a vector. On the first lap the wait
 * is for the phase before the first, which counts as ended.
 */
DEVICE void bulk_ring_load(bulk_ring &ring, const char *address, uint32_t bytes)
{
    await_phase(&bulk_ring_barriers.empty[ring.index], ring.phase ^ 1);
    __syncwarp(); /* once the load is issued, the next phase may end, and a late lane would hang */
    if (threadIdx.x % WARP == 0) /* everything is read once, so it leaves the cache first */
        BULK_ASM("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], policy; }" ::"r"(shared_address(bulk_ring_memory) +
                                                          ring.index * ring.buffer_bytes),
                 "l"(address), "r"(bytes), "r"(shared_address(&bulk_ring_barriers.full[ring.index]))
                 : "memory");
    bulk_ring_advance(ring);
}

/* For every worker warp. Gives the thread its vector of each row of the next piece. */
template <uint32_t ROWS>
DEVICE void bulk_ring_take(bulk_ring &ring, uint32_t bytes, ulonglong2 (&vectors)[ROWS])
{
    const uint32_t first = threadIdx.x * VECTOR;
    const char *own = bulk_ring_memory + ring.index * ring.buffer_bytes + first;
    await_phase(&bulk_ring_barriers.full[ring.index], ring.phase);
#pragma unroll
    for (uint32_t row = 0; row < ROWS; row++)
        if (first + row * ROW_BYTES < bytes)
            vectors[row] = *(const ulonglong2 *)(own + row * ROW_BYTES);
    fence_shared_before_bulk_loads(); /* or the arrival could overtake reads that queue behind
                                         stores */
    __syncwarp();
    if (threadIdx.x % WARP == 0)
        BULK_ASM("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(
                     shared_address(&bulk_ring_barriers.empty[ring.index]))
                 : "memory");
    bulk_ring_advance(ring);
}

#endif
