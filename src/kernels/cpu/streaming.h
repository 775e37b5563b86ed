/* Copying past the caches, on processors that can. */
#ifndef MUSTER_KERNELS_CPU_STREAMING_H
#define MUSTER_KERNELS_CPU_STREAMING_H

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

static inline void streaming_copy(char *to, const char *from, size_t bytes)
{
    size_t done = 0;
#ifdef __SSE2__
    for (; (uintptr_t)to % sizeof(__m128i) == 0 && done + sizeof(__m128i) <= bytes;
         done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
#endif
    if (done < bytes)
        memcpy(to + done, from + done, bytes - done);
}

/* Until this, a store_release does not cover what was streamed. */
static inline void streaming_end(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#endif
