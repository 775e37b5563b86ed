/* The messages that cross the network, and the memory that they are sent from and written to. */
#ifndef MUSTER_TRANSPORT_NET_MESSAGE_H
#define MUSTER_TRANSPORT_NET_MESSAGE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Only a data region can be GPU memory, and only under verbs. */
enum net_region_kind { REGION_CONTROL, REGION_DATA, REGION_COUNT };

/*
 * A rank starts with one region of each kind, which is segment 0 of that kind. It may add segments
 * later. They lie in the same kind of memory as segment 0, and have a mirror if it has one.
 */
enum { NET_SEGMENTS = 64, NET_REGIONS = NET_SEGMENTS * REGION_COUNT };

static inline int net_region_index(int segment, enum net_region_kind kind)
{
    return segment * REGION_COUNT + (int)kind;
}

/*
 * Host memory of the same size as a region in GPU memory. A NIC beyond NCCL_NET_GDR_LEVEL reads and
 * writes the mirror in place of the GPU's memory, at the same offsets.
 */
struct net_mirror {
    char *start; /* NULL for none */

    /* Copies between the two, and waits for that. After a failure, stop using the network. */
    bool (*copy)(void *context, char *to, const char *from, uint32_t bytes);
    void *context;
};

struct net_region {
    char *start; /* on a page boundary, as is its end */
    uint64_t bytes;
    bool on_gpu;
    int dma_buf; /* a descriptor for exactly this GPU memory, or -1; it stays the caller's */
    struct net_mirror mirror;
    int segment;
};

enum { NET_RANGES = 4 };

/*
 * The parts of this rank's regions that one peer may write. Both ends' ranges are equally large. A
 * peer's range 0 exists from the start, lies in segment 0, and may be empty. Its other ranges are
 * added to `later` when they are needed, and are never removed.
 */
struct net_remote_range {
    uint64_t start[REGION_COUNT];
    uint64_t bytes[REGION_COUNT];
    uint8_t segments[REGION_COUNT];
    const struct net_remote_range *_Atomic later[NET_RANGES - 1];
};

/* NULL if the peer has no such range. The index may come from the network. */
static inline const struct net_remote_range *net_range_at(const struct net_remote_range *first,
                                                          uint32_t index)
{
    if (index == 0 || index >= NET_RANGES)
        return index == 0 ? first : NULL;
    return atomic_load_explicit(&first->later[index - 1], memory_order_acquire);
}

static inline int net_range_region(const struct net_remote_range *range, enum net_region_kind kind)
{
    return net_region_index(range->segments[kind], kind);
}

/* It cannot overflow, so the numbers may come from the network. */
static inline bool net_lies_within(uint64_t start, uint64_t bytes, uint64_t whole)
{
    return start <= whole && bytes <= whole - start;
}

/* Words of the sender's choice, which the receiver gets once the message's bytes have arrived. */
struct net_tag {
    uint64_t words[2];
};

enum { NET_MESSAGE_MAX_BYTES = 1 << 20 };

struct net_message {
    struct net_tag tag;
    const char *source; /* in the region that holds this end's range of that index and kind */
    uint64_t offset;    /* into this rank's remote range, in the peer's region of that kind */
    uint32_t length;    /* may be 0 */
    enum net_region_kind region;
    uint32_t range; /* its index; both ends must have added that range */
};

#endif
