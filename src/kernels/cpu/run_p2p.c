/* Sends and receives on a CPU. Each pass moves one slice of every p2p op that can move. */
#include <string.h>

#include "kernels/cpu/run.h"

static void start_channel(const struct endpoint *self, const struct fifo *fifo,
                          const struct p2p_op *op, struct cpu_p2p_channel *channel)
{
    uint64_t *call_hash = &fifo->cursor->call_hashes[op->kind];
    const uint64_t collective_hash = op->operation == OPERATION_P2P ? 0 : *self->call_hashes;
    channel->call_hash = *call_hash =
        call_hash_next(*call_hash, p2p_op_signature(op) + collective_hash);
    channel->phase = P2P_PHASE_STAGED;
    if (op->zero_copy_slices && op->kind == P2P_OP_SEND) {
        channel->phase = P2P_PHASE_AWAIT_ADDRESS;
    } else if (op->zero_copy_slices) {
        fifo_send_entry(
            fifo,
            (uint64_t[ENTRY_FIELDS]){
                [ENTRY_OUTPUT] = (uintptr_t)op->target, [ENTRY_CALL_HASH] = channel->call_hash});
        if (op->target)
            channel->phase = P2P_PHASE_AWAIT_SENDER;
    }
}

static bool move_through_slot(const struct fifo *fifo, const struct p2p_op *op,
                              const struct cpu_p2p_channel *channel, uint32_t length,
                              struct stall *stall)
{
    char *buffer = op->buffer + channel->offset;
    alignas(8) char unpacked[CPU_LL_SLOT_BYTES];
    if (op->kind == P2P_OP_SEND) {
        char *slot = fifo_poll_send_slot(fifo, unpacked, stall);
        if (!slot)
            return false;
        memcpy(slot, buffer, length);
        fifo_publish(fifo, slot, length, channel->call_hash);
        return true;
    }
    const char *slot = fifo_poll_receive_slot(fifo, length, channel->call_hash, unpacked, stall);
    if (!slot)
        return false;
    memcpy(buffer, slot, length);
    fifo_return_credit(fifo);
    return true;
}

static bool move_slice(const struct fifo *fifo, const struct p2p_op *op,
                       struct cpu_p2p_channel *channel, struct stall *stall)
{
    const uint32_t length = size_min(op->slice_bytes, op->bytes - channel->offset);
    if (channel->phase == P2P_PHASE_ZERO_COPY)
        memcpy(channel->target + channel->offset, op->buffer + channel->offset, length);
    else if (!move_through_slot(fifo, op, channel, length, stall))
        return false;
    channel->offset += length;
    if (channel->offset < op->bytes)
        return true;
    if (channel->phase == P2P_PHASE_ZERO_COPY && op->kind == P2P_OP_SEND)
        fifo_send_exit(fifo);
    channel->phase = P2P_PHASE_DONE;
    return true;
}

/* True if anything moved. */
static bool advance_channel(const struct endpoint *self, const struct p2p_op *op,
                            struct cpu_p2p_channel *channel, struct stall *stall)
{
    if (op->kind == P2P_OP_LOCAL) {
        channel->target = op->target;
        channel->phase = P2P_PHASE_ZERO_COPY;
        return move_slice(NULL, op, channel, stall);
    }
    const struct fifo fifo = fifo_open(self, op->peer, p2p_op_traffic_class(op), op->protocol);
    if (channel->phase == P2P_PHASE_QUEUED)
        start_channel(self, &fifo, op, channel);
    if (channel->phase == P2P_PHASE_AWAIT_ADDRESS) {
        uint64_t fields[ENTRY_FIELDS];
        if (!fifo_poll_entry(&fifo, channel->call_hash, fields, stall))
            return false;
        channel->target = (char *)(uintptr_t)fields[ENTRY_OUTPUT];
        channel->phase = channel->target ? P2P_PHASE_ZERO_COPY : P2P_PHASE_STAGED;
    }
    if (channel->phase != P2P_PHASE_AWAIT_SENDER)
        return move_slice(&fifo, op, channel, stall);
    if (!fifo_poll_exit(&fifo, stall))
        return false;
    channel->phase = P2P_PHASE_DONE;
    return true;
}

enum executor_progress p2p_ops_advance(struct cpu_p2p_channel *channels,
                                       const struct endpoint *self,
                                       const struct executor_batch *batch, struct stall *stall)
{
    bool moved = false;
    bool done = true;
    for (size_t i = 0; i < batch->p2p_count && !stall->mismatch; i++) {
        const struct p2p_op *op = &batch->p2p_ops[i];
        const bool unsent = op->in_place && channels[i - 1].offset <= channels[i].offset;
        if (channels[i].phase != P2P_PHASE_DONE && !unsent &&
            (op->after == 0 || channels[op->after - 1].phase == P2P_PHASE_DONE)) {
            if (advance_channel(self, op, &channels[i], stall))
                moved = true;
            else
                stall->step = i;
        }
        done &= channels[i].phase == P2P_PHASE_DONE;
    }
    return done ? PROGRESS_DONE : moved ? PROGRESS_MOVED : PROGRESS_BLOCKED;
}
