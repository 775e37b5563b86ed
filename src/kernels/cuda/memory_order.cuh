/*
 * Every ordering primitive of the GPU executor. All have system scope: peers are other GPUs or host
 * memory, and device scope would pass every test on a single GPU and fail on a server.
 */
#ifndef MUSTER_KERNELS_CUDA_MEMORY_ORDER_CUH
#define MUSTER_KERNELS_CUDA_MEMORY_ORDER_CUH

#include "common/exec/fifo_link.h"

#define DEVICE static __device__ __forceinline__

DEVICE uint64_t load_relaxed(const uint64_t *word)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

DEVICE uint32_t load_relaxed(const uint32_t *word)
{
    uint32_t value;
    asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

/* Pairs with store_release. A block barrier then extends it to the other threads. */
DEVICE uint64_t load_acquire(const uint64_t *word)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

DEVICE void store_relaxed(uint64_t *word, uint64_t value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

DEVICE void store_relaxed(uint32_t *word, uint32_t value)
{
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

DEVICE void fence_system()
{
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Pairs with load_acquire. After a block barrier it publishes the whole block's accesses. */
template <typename Word>
DEVICE void store_release(Word *word, Word value)
{
    fence_system();
    store_relaxed(word, value);
}

/* Each half of a line is atomic, and carries its own flag, so LL needs no fence. */
DEVICE ll_line load_line(const void *address)
{
    ll_line line;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(line.words[0]), "=l"(line.words[1])
                 : "l"(address)
                 : "memory");
    return line;
}

/* The same, and it is an acquire like load_acquire. */
DEVICE ll_line load_line_acquire(const void *address)
{
    ll_line line;
    asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(line.words[0]), "=l"(line.words[1])
                 : "l"(address)
                 : "memory");
    return line;
}

DEVICE void store_line(void *address, uint64_t data, uint32_t flag)
{
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(address),
                 "l"(flagged((uint32_t)data, flag)), "l"(flagged((uint32_t)(data >> 32), flag))
                 : "memory");
}

DEVICE bool line_has(const ll_line &line, uint32_t flag)
{
    return flag_of(line.words[0]) == flag && flag_of(line.words[1]) == flag;
}

DEVICE uint64_t line_data(const ll_line &line)
{
    return line.words[1] << 32 | (uint32_t)line.words[0];
}

/* A thread's part of an LL128 tile: a vector of each half. */
struct tile_part {
    ulonglong2 first, second;
};

/*
 * For a whole warp. PTX promises only that each word of a vector is atomic. But an aligned line
 * that one instruction covers stays whole in a GPU's memory and over NVLink, so one flag can cover
 * it.
 */
DEVICE tile_part load_lines(const char *address)
{
    tile_part own;
    asm volatile("bar.warp.sync -1; ld.relaxed.sys.global.v2.u64 {%0, %1}, [%4];"
                 "ld.relaxed.sys.global.v2.u64 {%2, %3}, [%4 + %5];"
                 : "=l"(own.first.x), "=l"(own.first.y), "=l"(own.second.x), "=l"(own.second.y)
                 : "l"(address), "n"(LL128_TILE / 2)
                 : "memory");
    return own;
}

DEVICE void store_lines(char *address, const tile_part &own)
{
    asm volatile("bar.warp.sync -1; st.relaxed.sys.global.v2.u64 [%4], {%0, %1};"
                 "st.relaxed.sys.global.v2.u64 [%4 + %5], {%2, %3};" ::"l"(own.first.x),
                 "l"(own.first.y), "l"(own.second.x), "l"(own.second.y), "l"(address),
                 "n"(LL128_TILE / 2)
                 : "memory");
}

/* Must lie on the chain of barriers between accesses to one byte through two of its addresses. */
DEVICE void fence_aliases()
{
    asm volatile("fence.proxy.alias;" ::: "memory");
}

/* Bulk loads after this see what the thread has acquired. */
DEVICE void fence_before_bulk_loads()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

/* The thread's accesses to shared memory come before those of later bulk loads. */
DEVICE void fence_shared_before_bulk_loads()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/*
 * Programmatic dependent launch: a kernel may start while its predecessor in the stream runs. Until
 * it has waited, it may read only what never changes.
 */
DEVICE void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/*
 * Call only when the block has received from every rank that it may still wait for. The next kernel
 * may belong to anyone and fill the GPU, so it could keep out a kernel that this kernel waits for.
 */
DEVICE void allow_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#endif
