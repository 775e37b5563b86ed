/*
 * The two barriers round a zero-copy plan. In the first, ranks tell each other where their buffers
 * are; after the second, no peer touches this rank's buffers any more. Thread p deals with peer p.
 */
#ifndef MUSTER_KERNELS_CUDA_DIRECT_CUH
#define MUSTER_KERNELS_CUDA_DIRECT_CUH

#include "kernels/cuda/channel.cuh"

/* This rank's buffers as this thread's peer sees them. Like open_plan, it may run early. */
DEVICE peer_buffers buffers_for_peer(const channel &on, const fifo_cursor *mine)
{
    if (!mine || !on.job.input_peer_offsets || !on.job.output_peer_offsets)
        return {nullptr, nullptr, on.job.scalar};
    const uint32_t rank = plan_peers(&on.job.sliced.plan)[threadIdx.x];
    return {(char *)on.job.input + on.job.input_peer_offsets[rank],
            on.job.output + on.job.output_peer_offsets[rank], on.job.scalar};
}

DEVICE bool await_greeting(const channel &on, uint64_t sequence, uint64_t history,
                           uint64_t (&said)[ENTRY_FIELDS])
{
    const ll_line *lines = on.state.peers[threadIdx.x].local_fifo.ctrl->greetings[sequence % 2];
    for (patience wait = {};;) {
        ll_line seen[ENTRY_FIELDS];
        bool complete = true;
        for (int i = 0; i < ENTRY_FIELDS; i++)
            seen[i] = load_line(&lines[i]);
        for (int i = 0; i < ENTRY_FIELDS; i++) {
            complete &= line_has(seen[i], slot_flag(sequence));
            said[i] = line_data(seen[i]);
        }
        if (complete)
            break;
        if (!keep_waiting(on.self, wait, AWAIT_ENTRY_BARRIER,
                          [&] { return waiting_for(on, 0, threadIdx.x); }))
            return fail_wait(on.self, waiting_for(on, 0, threadIdx.x), AWAIT_ENTRY_BARRIER,
                             slot_flag(sequence), flag_of(seen[0].words[0]));
    }
    /* Keeps the reads of the peer's buffers after its entry message, and out of this SM's cache. */
    load_acquire(&lines[0].words[0]);
    return said[ENTRY_CALL_HASH] == history ||
           fail_wait(on.self, waiting_for(on, 0, threadIdx.x), AWAIT_ENTRY_BARRIER, history,
                     said[ENTRY_CALL_HASH], true);
}

enum greeting_outcome { GREETING_FAILED, GREETING_DIRECT, GREETING_STAGED };

/* An entry message needs no fence: the kernels that used the buffers before this one have
 * completed. */
template <bool MULTICASTS>
DEVICE greeting_outcome greet_peers(const channel &on, fifo_cursor *mine, const peer_buffers &own)
{
    bool heard = true;
    bool registered = true;
    if (mine) {
        const uint64_t sequence = load_relaxed(&mine->entries_sent);
        const uint64_t before = load_history(on.self);
        heard = !load_relaxed(on.self.halted);
        const uint64_t history = enter_work(on, before);
        uint64_t said[ENTRY_FIELDS] = {(uint64_t)own.input, (uint64_t)own.output, own.scalar,
                                       history};
        for (int i = 0; i < ENTRY_FIELDS && heard; i++)
            store_line(&on.state.peers[threadIdx.x].remote_fifo.ctrl->greetings[sequence % 2][i],
                       said[i], slot_flag(sequence));
        mine->entries_sent = sequence + 1;
        on.state.peers[threadIdx.x].sent = sequence + 1; /* a zero-copy plan uses no slots */
        heard = heard && await_greeting(on, sequence, history, said);
        on.state.buffers[threadIdx.x] = {(char *)said[ENTRY_INPUT], (char *)said[ENTRY_OUTPUT],
                                         said[ENTRY_SCALAR]};
        registered = own.output && work_allows_zero_copy(&on.job, said);

        /* Every rank hears every key, so all come to the same answer. */
        if (MULTICASTS && on.job.sliced.plan.multicast) {
            fence_aliases(); /* after every use of the buffers before this work */
            if (said[ENTRY_SCALAR] != own.scalar)
                on.state.current.multicast = false;
        }
    }
    if (!__syncthreads_and(heard))
        return GREETING_FAILED;
    return __syncthreads_and(registered) ? GREETING_DIRECT : GREETING_STAGED;
}

/* Call after a barrier that follows the block's last access to peers' buffers. */
template <bool MULTICASTS>
DEVICE bool bid_farewell(const channel &on, const fifo_cursor *mine)
{
    bool heard = true;
    if (mine) {
        const peer_state &peer = on.state.peers[threadIdx.x];
        uint64_t seen;
        if (MULTICASTS && on.job.sliced.plan.multicast)
            fence_aliases(); /* before every use of the buffers after this work */
        store_release(peer.remote_fifo.ctrl->farewell,
                      peer.sent); /* pairs with the peer's wait below */
        heard = await_counter(on.self, waiting_for(on, on.job.sliced.plan.step_count, threadIdx.x),
                              AWAIT_EXIT_BARRIER, peer.local_fifo.ctrl->farewell, peer.sent, seen);
    }
    return __syncthreads_and(heard);
}

#endif
