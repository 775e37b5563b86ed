/* Loads and stores at any alignment. An extent is a step's operand with its address and length. */
#ifndef MUSTER_KERNELS_CUDA_LOAD_STORE_CUH
#define MUSTER_KERNELS_CUDA_LOAD_STORE_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/memory_order.cuh"

/* Sixteen bytes, so that a thread reads one from shared memory in a single instruction. */
struct __align__(16) extent
{
    char *address;
    uint32_t length : 29;
    uint32_t is_link : 1;
    uint32_t scaled : 1; /* an input under mulsum */
    uint32_t flag;       /* of an LL slot; see also STEP_NVLS */
};

/* The sources and destinations of one step, in shared memory. */
struct step_operands {
    const extent *sources;
    const extent *destinations;
    const uint64_t *scalars; /* a pack for each scaled source */
    uint32_t source_count;
    uint32_t destination_count;
};

static __device__ __noinline__ uint64_t load_bytewise(const char *address, uint32_t bytes)
{
    uint64_t pack = 0;
#pragma unroll
    for (uint32_t i = 0; i < PACK; i++)
        if (i < bytes)
            pack |= (uint64_t)__ldcs((const unsigned char *)address + i) << 8 * i;
    return pack;
}

static __device__ __noinline__ void store_bytewise(char *address, uint32_t bytes, uint64_t pack)
{
#pragma unroll
    for (uint32_t i = 0; i < PACK; i++)
        if (i < bytes)
            __stcg((unsigned char *)address + i, (unsigned char)(pack >> 8 * i));
}

/* The address is a multiple of four. */
DEVICE uint64_t load_whole_pack(const char *address)
{
    const uint32_t *words = (const uint32_t *)address;
    return __ldcs(words) | (uint64_t)__ldcs(words + 1) << 32;
}

/* The pack at `offset` of a buffer, or as much of the pack as the extent holds. */
DEVICE uint64_t load_pack(const extent &from, uint32_t offset)
{
    const char *address = from.address + offset;
    if (offset + PACK > from.length || (uintptr_t)address % 4 != 0)
        return load_bytewise(address, from.length - offset);
    return load_whole_pack(address);
}

DEVICE void store_pack(const extent &to, uint32_t offset, uint64_t pack)
{
    char *address = to.address + offset;
    if (offset + PACK > to.length || (uintptr_t)address % PACK != 0)
        store_bytewise(address, to.length - offset, pack);
    else
        __stcg((unsigned long long *)address, pack);
}

/*
 * Loads the packs at `offset` of COUNT extents that lie `pitch` apart, for each bit of `wanted`. No
 * call lies between the loads of whole packs, so all are in flight at once.
 */
template <uint32_t COUNT>
DEVICE void load_packs(const extent &first, uint32_t offset, uint32_t pitch, uint32_t wanted,
                       uint64_t (&packs)[COUNT])
{
    const char *address = first.address + offset;
    const bool whole = offset + PACK <= first.length && ((uintptr_t)address | pitch) % 4 == 0;
    if (whole) {
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i++)
            if (wanted >> i & 1)
                packs[i] = load_whole_pack(address + i * pitch);
        return;
    }
#pragma unroll
    for (uint32_t i = 0; i < COUNT; i++)
        if (wanted >> i & 1)
            packs[i] = load_bytewise(address + i * pitch, first.length - offset);
}

template <uint32_t COUNT>
DEVICE void store_packs(const extent &first, uint32_t offset, uint32_t pitch, uint32_t wanted,
                        const uint64_t (&packs)[COUNT])
{
    char *address = first.address + offset;
    const bool whole = offset + PACK <= first.length && ((uintptr_t)address | pitch) % PACK == 0;
    if (whole) {
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i++)
            if (wanted >> i & 1)
                __stcg((unsigned long long *)(address + i * pitch), packs[i]);
        return;
    }
#pragma unroll
    for (uint32_t i = 0; i < COUNT; i++)
        if (wanted >> i & 1)
            store_bytewise(address + i * pitch, first.length - offset, packs[i]);
}

/* Everything is read once, so it is marked to leave the cache first. */
DEVICE ulonglong2 load_vector(const char *address)
{
    return __ldcs((const ulonglong2 *)address);
}

/* A slot is about to be read and should stay in the cache; a buffer should not push it out. */
DEVICE void store_vector(char *address, bool is_link, ulonglong2 vector)
{
    if (is_link)
        __stcg((ulonglong2 *)address, vector);
    else
        __stcs((ulonglong2 *)address, vector);
}

#endif
