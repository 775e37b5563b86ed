/* The format of frames in a TCP stream: a header, then its payload. No socket is touched here. */
#ifndef MUSTER_TRANSPORT_NET_TCP_FRAMES_H
#define MUSTER_TRANSPORT_NET_TCP_FRAMES_H

#include <stddef.h>

#include "transport/net/provider.h"

struct tcp_frame_header {
    uint64_t words[FRAME_WORDS];
    uint64_t offset;
    uint32_t length;
    uint16_t region;
    uint16_t range;
};

/* Start from zeros, with the first four fields set. */
struct tcp_reader {
    const struct net_region *regions;
    const struct net_remote_range *range;
    void (*arrived)(void *context, const uint64_t words[FRAME_WORDS]);
    void *context;

    struct tcp_frame_header header;
    size_t header_bytes;
    char *into;     /* where the rest of the payload belongs */
    size_t missing; /* bytes of the payload; 0 while a header is being read */
    char padding[PADDING_BYTES];
};

/* Tells the reader that `bytes`, at most `missing`, have been written at `into`. */
void tcp_reader_advance(struct tcp_reader *reader, size_t bytes);

/* Takes the next bytes of the stream. False at a frame that would leave the remote range. */
bool tcp_reader_feed(struct tcp_reader *reader, const char *bytes, size_t count);

#endif
