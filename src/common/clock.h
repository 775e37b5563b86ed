/* The monotonic clock, in nanoseconds. All processes of a host read the same clock. */
#ifndef MUSTER_COMMON_CLOCK_H
#define MUSTER_COMMON_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define US_PER_S UINT64_C(1000000)

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* What the wall clock showed at an earlier instant of clock_now(), in microseconds since 1970. */
static inline uint64_t clock_unix_us(uint64_t instant)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    const uint64_t now = (uint64_t)wall.tv_sec * NS_PER_S + (uint64_t)wall.tv_nsec;
    return (now - (clock_now() - instant)) / NS_PER_US;
}

/* May return early on a signal. */
static inline void clock_sleep(uint64_t ns)
{
    const struct timespec span = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    nanosleep(&span, NULL);
}

#endif
