/* The monotonic clock, in nanoseconds. All processes of a host read the same clock. */
#ifndef MUSTER_COMMON_CLOCK_H
#define MUSTER_COMMON_CLOCK_H

#include <limits.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define US_PER_S UINT64_C(1000000)

/* A deadline that never comes. */
#define CLOCK_NEVER UINT64_MAX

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

/* A sum of times that stops at CLOCK_NEVER. */
static inline uint64_t clock_add(uint64_t time, uint64_t span)
{
    return span > CLOCK_NEVER - time ? CLOCK_NEVER : time + span;
}

/* The milliseconds left until a deadline, rounded up, as poll takes them. */
static inline int clock_poll_timeout(uint64_t deadline)
{
    const uint64_t now = clock_now();
    const uint64_t left = deadline <= now ? 0 : (deadline - now - 1) / NS_PER_MS + 1;
    return left < INT_MAX ? (int)left : INT_MAX;
}

/* May return early on a signal. */
static inline void clock_sleep(uint64_t ns)
{
    const struct timespec span = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    nanosleep(&span, NULL);
}

#endif
