/* Arithmetic on 64-bit sizes, for host and device code. */
#ifndef MUSTER_COMMON_SIZES_H
#define MUSTER_COMMON_SIZES_H

#include <stddef.h>
#include <stdint.h>

/* Marks a function in a header that both C and CUDA include. */
#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline
#endif

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

PORTABLE uint64_t size_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

PORTABLE uint64_t size_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

PORTABLE uint64_t size_divide_up(uint64_t size, uint64_t unit)
{
    return size / unit + (size % unit != 0);
}

PORTABLE uint64_t size_round_up(uint64_t size, uint64_t unit)
{
    return size_divide_up(size, unit) * unit;
}

#endif
