/* The CPU executor's side of a FIFO link. Nothing waits: a poll that fails fills in a stall. */
#ifndef MUSTER_KERNELS_CPU_FIFO_H
#define MUSTER_KERNELS_CPU_FIFO_H

#include "common/exec/work.h"

/* The CPU executor has a single channel. */
struct fifo {
    const struct fifo_sizes *sizes;
    struct fifo_view local_fifo;
    struct fifo_view remote_fifo;
    struct fifo_cursor *cursor;
    uint16_t peer;
    enum protocol protocol;
};

static inline struct fifo fifo_open(const struct endpoint *self, uint32_t peer,
                                    enum traffic_class traffic_class, enum protocol protocol)
{
    const struct fifo_link *link = endpoint_link(self, peer, traffic_class);
    return (struct fifo){
        .sizes = &link->sizes,
        .local_fifo = link->local_fifo,
        .remote_fifo = link->remote_fifo,
        .cursor = endpoint_cursor(self, peer, traffic_class, 0),
        .peer = peer,
        .protocol = protocol,
    };
}

/*
 * These return the address at which to write or read the next slot's data, or NULL with the reason
 * in `stall`. Under LL and LL128 that address is `unpacked`, which must hold the data rounded up to
 * 8 bytes.
 */
char *fifo_poll_send_slot(const struct fifo *fifo, char *unpacked, struct stall *stall);
const char *fifo_poll_receive_slot(const struct fifo *fifo, uint32_t length, uint64_t call_hash,
                                   char *unpacked, struct stall *stall);

void fifo_publish(const struct fifo *fifo, const char *data, uint32_t length, uint64_t call_hash);
void fifo_return_credit(const struct fifo *fifo);

void fifo_send_entry(const struct fifo *fifo, const uint64_t fields[ENTRY_FIELDS]);
bool fifo_poll_entry(const struct fifo *fifo, uint64_t call_hash, uint64_t fields[ENTRY_FIELDS],
                     struct stall *stall);

/* An exit message answers the peer's entry message: this rank has finished with its buffers. */
void fifo_send_exit(const struct fifo *fifo);
bool fifo_poll_exit(const struct fifo *fifo, struct stall *stall);

#endif
