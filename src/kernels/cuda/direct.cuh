/*
 * The two barriers round a direct plan. In the first, ranks tell each other where their buffers
 * are; after the second, no peer touches this rank's buffers any more. Thread p deals with peer p.
 */
#ifndef MUSTER_KERNELS_CUDA_DIRECT_CUH
#define MUSTER_KERNELS_CUDA_DIRECT_CUH

#include "kernels/cuda/channel.cuh"

/* This rank's buffers as this thread's peer sees them. Like open_plan, it may run early. */
DEVICE peer_buffers buffers_for_peer(const channel &on, const cursor *mine)
{
    if (!mine || !on.job.input_shifts || !on.job.output_shifts)
        return {nullptr, nullptr, on.job.scalar};
    const uint32_t rank = plan_peers(&on.job.route.plan)[threadIdx.x];
    return {(char *)on.job.input + on.job.input_shifts[rank],
            on.job.output + on.job.output_shifts[rank], on.job.scalar};
}

DEVICE bool await_greeting(const channel &on, uint64_t sequence, uint64_t history,
                           uint64_t (&said)[GREETING_FIELDS])
{
    const ll_line *lines = on.state.peers[threadIdx.x].inbox.port->greetings[sequence % 2];
    for (patience wait = {};;) {
        ll_line seen[GREETING_FIELDS];
        bool complete = true;
        for (int i = 0; i < GREETING_FIELDS; i++)
            seen[i] = load_line(&lines[i]);
        for (int i = 0; i < GREETING_FIELDS; i++) {
            complete &= line_has(seen[i], slot_flag(sequence));
            said[i] = line_data(seen[i]);
        }
        if (complete)
            break;
        if (!keep_waiting(on.self, wait, AWAIT_GREETING,
                          [&] { return waiting_for(on, 0, threadIdx.x); }))
            return fail_wait(on.self, waiting_for(on, 0, threadIdx.x), AWAIT_GREETING,
                             slot_flag(sequence), flag_of(seen[0].words[0]));
    }
    /* Keeps the reads of the peer's buffers after its greeting, and out of this SM's cache. */
    load_acquire(&lines[0].words[0]);
    return said[GREET_HISTORY] == history ||
           fail_wait(on.self, waiting_for(on, 0, threadIdx.x), AWAIT_GREETING, history,
                     said[GREET_HISTORY], true);
}

enum greeting_outcome { GREETING_FAILED, GREETING_DIRECT, GREETING_STAGED };

/* A greeting needs no fence: the kernels that used the buffers before this one have completed. */
template <bool MULTICASTS>
DEVICE greeting_outcome greet_peers(const channel &on, cursor *mine, const peer_buffers &own)
{
    bool heard = true;
    bool registered = true;
    if (mine) {
        const uint64_t sequence = load_relaxed(&mine->greetings_sent);
        const uint64_t before = load_history(on.self);
        heard = !load_relaxed(on.self.halted);
        const uint64_t history = enter_work(on, before);
        uint64_t said[GREETING_FIELDS] = {(uint64_t)own.input, (uint64_t)own.output, own.scalar,
                                          history};
        for (int i = 0; i < GREETING_FIELDS && heard; i++)
            store_line(&on.state.peers[threadIdx.x].outbox.port->greetings[sequence % 2][i],
                       said[i], slot_flag(sequence));
        mine->greetings_sent = sequence + 1;
        on.state.peers[threadIdx.x].sent = sequence + 1; /* a direct plan uses no slots */
        heard = heard && await_greeting(on, sequence, history, said);
        on.state.buffers[threadIdx.x] = {(char *)said[GREET_INPUT], (char *)said[GREET_OUTPUT],
                                         said[GREET_SCALAR]};
        registered = own.output && work_suits_greeting(&on.job, said);

        /* Every rank hears every key, so all come to the same answer. */
        if (MULTICASTS && on.job.route.plan.multicast) {
            fence_aliases(); /* after every use of the buffers before this work */
            if (said[GREET_SCALAR] != own.scalar)
                on.state.current.multicast = false;
        }
    }
    if (!__syncthreads_and(heard))
        return GREETING_FAILED;
    return __syncthreads_and(registered) ? GREETING_DIRECT : GREETING_STAGED;
}

/* Call after a barrier that follows the block's last access to peers' buffers. */
template <bool MULTICASTS>
DEVICE bool bid_farewell(const channel &on, const cursor *mine)
{
    bool heard = true;
    if (mine) {
        const peer_state &peer = on.state.peers[threadIdx.x];
        uint64_t seen;
        if (MULTICASTS && on.job.route.plan.multicast)
            fence_aliases(); /* before every use of the buffers after this work */
        store_release(peer.outbox.port->farewell, peer.sent); /* pairs with the peer's wait below */
        heard = await_counter(on.self, waiting_for(on, on.job.route.plan.step_count, threadIdx.x),
                              AWAIT_FAREWELL, peer.inbox.port->farewell, peer.sent, seen);
    }
    return __syncthreads_and(heard);
}

#endif
