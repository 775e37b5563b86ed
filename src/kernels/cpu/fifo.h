/* One link as a CPU uses it. Nothing here waits: a look that fails says what it was looking for. */
#ifndef MUSTER_KERNELS_CPU_FIFO_H
#define MUSTER_KERNELS_CPU_FIFO_H

#include "common/exec/work.h"

/* The CPU executor has a single channel. */
struct fifo {
    const struct link_geometry *geometry;
    struct box inbox;
    struct box outbox;
    struct cursor *cursor;
    uint16_t peer;
    enum protocol protocol;
};

static inline struct fifo fifo_open(const struct endpoint *self, uint32_t peer, enum lane lane,
                                    enum protocol protocol)
{
    const struct link *link = endpoint_link(self, peer, lane);
    return (struct fifo){
        .geometry = &link->geometry,
        .inbox = link->inbox,
        .outbox = link->outbox,
        .cursor = endpoint_cursor(self, peer, lane, 0),
        .peer = peer,
        .protocol = protocol,
    };
}

/*
 * These return where to write or read the next slot's data, or NULL with the reason in `lack`.
 * Under LL and LL128 that place is `unpacked`, which must hold the data rounded up to 8 bytes.
 */
char *fifo_free_slot(const struct fifo *fifo, char *unpacked, struct stall *lack);
const char *fifo_filled_slot(const struct fifo *fifo, uint32_t length, uint64_t history,
                             char *unpacked, struct stall *lack);

void fifo_publish(const struct fifo *fifo, const char *data, uint32_t length, uint64_t history);
void fifo_hand_back(const struct fifo *fifo);

void fifo_greet(const struct fifo *fifo, const uint64_t said[GREETING_FIELDS]);
bool fifo_has_greeting(const struct fifo *fifo, uint64_t history, uint64_t said[GREETING_FIELDS],
                       struct stall *lack);

/* A farewell answers the last greeting: its sender has finished with the greeter's buffers. */
void fifo_bid_farewell(const struct fifo *fifo);
bool fifo_has_farewell(const struct fifo *fifo, struct stall *lack);

#endif
