/* The messages that cross the network, and the memory that they are sent from and written to. */
#ifndef MUSTER_TRANSPORT_NET_MESSAGE_H
#define MUSTER_TRANSPORT_NET_MESSAGE_H

#include <stdbool.h>
#include <stdint.h>

/* A rank has one region of each kind. Only the data region can be GPU memory, under verbs. */
enum net_region_kind { REGION_CONTROL, REGION_DATA, REGION_COUNT };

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
};

/* The parts of this rank's regions that one peer may write. Both ends' ranges are equally large. */
struct net_remote_range {
    uint64_t start[REGION_COUNT];
    uint64_t bytes[REGION_COUNT];
};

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
    const char *source; /* in this rank's region of that kind */
    uint64_t offset;    /* into this rank's remote range, in the peer's region of that kind */
    uint32_t length;    /* may be 0 */
    enum net_region_kind region;
};

#endif
