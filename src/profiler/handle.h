/*
 * What NCCL holds in place of a pointer to a communicator or to an event.
 *
 * NCCL uses a collective's handle long after it has stopped that event, never stops some events,
 * and with PXN passes handles of other processes. So a handle is a number that holds all that its
 * later uses need. No memory is allocated for an event, and no stale handle can cause a fault.
 */
#ifndef MUSTER_PROFILER_HANDLE_H
#define MUSTER_PROFILER_HANDLE_H

#include <stdint.h>
#include <string.h>

enum handle_kind {
    HANDLE_NONE,
    HANDLE_COMM,
    HANDLE_API_GROUP,
    HANDLE_COLLECTIVE,
    HANDLE_SEND,
    HANDLE_RECEIVE,
    HANDLE_KERNEL,
    HANDLE_PROXY_OP,
    HANDLE_PROXY_STEP
};

enum { SLOT_BITS = 8, GENERATION_BITS = 6, SERIAL_BITS = 10, NUMBER_BITS = 20 };

struct handle {
    uint64_t kind : 4;

    /* The communicator. Its generation tells it from the earlier users of its slot. */
    uint64_t slot : SLOT_BITS;
    uint64_t generation : GENERATION_BITS;

    uint64_t index : 16;           /* the peer, the kernel's entry, or the connection */
    uint64_t serial : SERIAL_BITS; /* tells it from the earlier events with that index */
    uint64_t number : NUMBER_BITS; /* the low bits of the operation's number, or of the step's */
};

_Static_assert(sizeof(struct handle) == sizeof(void *), "a handle fits in a pointer");

/* Zeros are NULL, which tells NCCL not to report the event's states and its end. */
static inline void *handle_pack(struct handle handle)
{
    void *pointer;
    memcpy(&pointer, &handle, sizeof pointer);
    return pointer;
}

static inline struct handle handle_unpack(const void *pointer)
{
    struct handle handle;
    memcpy(&handle, &pointer, sizeof handle);
    return handle;
}

/* A new handle in the same communicator. */
static inline struct handle handle_make(struct handle in, enum handle_kind kind, uint64_t index,
                                        uint64_t serial, uint64_t number)
{
    return (struct handle){kind, in.slot, in.generation, index, serial, number};
}

#endif
