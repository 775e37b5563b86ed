/* Sends and receives on a CPU. Each pass moves one slice of every p2p op that can move. */
#include <string.h>

#include "kernels/cpu/fifo.h"
#include "kernels/cpu/run.h"

static void start_flow(const struct endpoint *self, const struct fifo *fifo,
                       const struct p2p_op *item, struct flow *flow)
{
    uint64_t *history = &fifo->cursor->call_hashes[item->kind];
    const uint64_t collectives = item->operation == OPERATION_P2P ? 0 : *self->call_hashes;
    flow->history = *history = call_hash_next(*history, p2p_op_signature(item) + collectives);
    flow->phase = FLOW_STAGED;
    if (item->zero_copy_slices && item->kind == P2P_OP_SEND) {
        flow->phase = FLOW_OFFER;
    } else if (item->zero_copy_slices) {
        fifo_greet(
            fifo, (uint64_t[ENTRY_FIELDS]){
                      [ENTRY_OUTPUT] = (uintptr_t)item->target, [ENTRY_CALL_HASH] = flow->history});
        if (item->target)
            flow->phase = FLOW_WRITTEN;
    }
}

static bool move_through_slot(const struct fifo *fifo, const struct p2p_op *item,
                              const struct flow *flow, uint32_t length, struct stall *lack)
{
    char *buffer = item->buffer + flow->offset;
    alignas(8) char unpacked[CPU_LL_SLOT_BYTES];
    if (item->kind == P2P_OP_SEND) {
        char *slot = fifo_free_slot(fifo, unpacked, lack);
        if (!slot)
            return false;
        memcpy(slot, buffer, length);
        fifo_publish(fifo, slot, length, flow->history);
        return true;
    }
    const char *slot = fifo_filled_slot(fifo, length, flow->history, unpacked, lack);
    if (!slot)
        return false;
    memcpy(buffer, slot, length);
    fifo_hand_back(fifo);
    return true;
}

static bool move_slice(const struct fifo *fifo, const struct p2p_op *item, struct flow *flow,
                       struct stall *lack)
{
    const uint32_t length = size_min(item->slice_bytes, item->bytes - flow->offset);
    if (flow->phase == FLOW_DIRECT)
        memcpy(flow->target + flow->offset, item->buffer + flow->offset, length);
    else if (!move_through_slot(fifo, item, flow, length, lack))
        return false;
    flow->offset += length;
    if (flow->offset < item->bytes)
        return true;
    if (flow->phase == FLOW_DIRECT && item->kind == P2P_OP_SEND)
        fifo_bid_farewell(fifo);
    flow->phase = FLOW_DONE;
    return true;
}

/* True if anything moved. */
static bool advance_flow(const struct endpoint *self, const struct p2p_op *item, struct flow *flow,
                         struct stall *lack)
{
    if (item->kind == P2P_OP_LOCAL) {
        flow->target = item->target;
        flow->phase = FLOW_DIRECT;
        return move_slice(NULL, item, flow, lack);
    }
    const struct fifo fifo =
        fifo_open(self, item->peer, p2p_op_traffic_class(item), item->protocol);
    if (flow->phase == FLOW_QUEUED)
        start_flow(self, &fifo, item, flow);
    if (flow->phase == FLOW_OFFER) {
        uint64_t said[ENTRY_FIELDS];
        if (!fifo_has_greeting(&fifo, flow->history, said, lack))
            return false;
        flow->target = (char *)(uintptr_t)said[ENTRY_OUTPUT];
        flow->phase = flow->target ? FLOW_DIRECT : FLOW_STAGED;
    }
    if (flow->phase != FLOW_WRITTEN)
        return move_slice(&fifo, item, flow, lack);
    if (!fifo_has_farewell(&fifo, lack))
        return false;
    flow->phase = FLOW_DONE;
    return true;
}

enum executor_progress p2p_ops_advance(struct flow *flows, const struct endpoint *self,
                                       const struct executor_batch *batch, struct stall *lack)
{
    bool moved = false;
    bool done = true;
    for (size_t i = 0; i < batch->p2p_count && !lack->mismatch; i++) {
        const struct p2p_op *item = &batch->p2p_ops[i];
        const bool unsent = item->in_place && flows[i - 1].offset <= flows[i].offset;
        if (flows[i].phase != FLOW_DONE && !unsent &&
            (item->after == 0 || flows[item->after - 1].phase == FLOW_DONE)) {
            if (advance_flow(self, item, &flows[i], lack))
                moved = true;
            else
                lack->step = i;
        }
        done &= flows[i].phase == FLOW_DONE;
    }
    return done ? PROGRESS_DONE : moved ? PROGRESS_MOVED : PROGRESS_BLOCKED;
}
