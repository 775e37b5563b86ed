/*
 * Raw copies: cudaMemcpyAsync, or memcpy. A rank pushes into its peer's memory, which it has
 * mapped, so that memory may be another process's, another host's, or on a GPU that CUDA hides.
 */
#include "common/clock.h"
#include "common/error.h"
#include "tools/links/link_trial.h"

/* Enough that the wait for the last copy hardly counts. */
enum { PING_COPIES = 8 * PINGS };

static char *target_of(const struct link_trial *trial, int direction)
{
    const struct ipc_exchange *exchange =
        trial->link->kind == LINK_MNNVL ? &trial->state->mnnvl : &trial->state->exchange;
    return trial->destinations[direction] ? trial->destinations[direction]
                                          : exchange->views[link_trial_peer(trial)] + trial->bytes;
}

/* An end that has no failure of its own is missing the peer's handle, and the peer says why. */
static muster_status check_fabric_handles(const struct link_trial *trial, muster_error *error)
{
    const struct rank_state *state = trial->state;
    const char *exporting = state->mnnvl_errors[state->rank].text;
    const char *importing = state->mnnvl_errors[link_trial_peer(trial)].text;
    return *exporting || *importing
               ? FAIL(error, MUSTER_UNSUPPORTED, "fabric handles failed on %s: %s",
                      link_graph_host_name(&state->graph, state->rank),
                      *exporting ? exporting : importing)
               : MUSTER_OK;
}

static muster_status find_memory(struct link_trial *trial, muster_error *error)
{
    const struct rank_state *state = trial->state;
    TRY(link_trial_use_buffer(trial, &state->own, error));
    if (trial->link->kind == LINK_MNNVL)
        return check_fabric_handles(trial, error);
    if (trial->link->kind == LINK_GPU_PAIR)
        return state->exchange.views && state->exchange.views[link_trial_peer(trial)]
                   ? MUSTER_OK
                   : FAIL(error, MUSTER_UNSUPPORTED,
                          "the ranks cannot map each other's memory; let each process see all of "
                          "its host's GPUs (%s)",
                          state->ipc_error.text);
    if (!state->host.start)
        return FAIL(error, MUSTER_NO_MEMORY, "%s", state->host.alloc_error.text);
    trial->bytes = state->host.bytes;
    trial->sources[1] = state->host.start;
    trial->destinations[0] = state->host.start + trial->bytes;
    return MUSTER_OK;
}

static muster_status open_copies(struct link_trial *trial, muster_error *error)
{
    return control_socket_swap(trial, find_memory(trial, error), NULL, 0, error);
}

/* It spins, since a sleep would count against the link. */
static muster_status await_copies(const struct link_trial *trial, const bool directions[2],
                                  uint64_t start, uint64_t ns[2], muster_error *error)
{
    const struct rank_state *state = trial->state;
    const uint64_t timeout_ns = links_job_link_timeout(state->job);
    for (bool idle[2] = {!directions[0], !directions[1]}; !idle[0] || !idle[1];) {
        const bool late = clock_now() - start > timeout_ns;
        for (int direction = 0; direction < 2; direction++) {
            if (idle[direction])
                continue;
            TRY(state->job->device->stream_query(state->streams[direction], &idle[direction],
                                                 error));
            ns[direction] = clock_now() - start;
            if (late && !idle[direction])
                return FAIL(error, MUSTER_TIMEOUT, "a copy did not finish in %g s",
                            (double)timeout_ns / NS_PER_S);
        }
    }
    return MUSTER_OK;
}

static muster_status time_batch(struct link_trial *trial, const struct message_batch *batch,
                                uint64_t ns[2], muster_error *error)
{
    const struct rank_state *state = trial->state;
    const bool directions[2] = {batch->directions[0] && trial->sources[0],
                                batch->directions[1] && trial->sources[1]};
    const uint64_t start = clock_now();
    for (uint64_t i = 0; i < batch->count; i++)
        for (int direction = 0; direction < 2; direction++)
            if (directions[direction])
                TRY(state->job->device->copy(target_of(trial, direction), trial->sources[direction],
                                             batch->bytes, state->streams[direction], error));
    return await_copies(trial, directions, start, ns, error);
}

static muster_status time_latency(struct link_trial *trial, uint64_t ns[2], muster_error *error)
{
    for (int direction = 0; direction < 2; direction++) {
        TRY(time_batch(
            trial,
            &(struct message_batch){{direction == 0, direction == 1}, PING_BYTES, PING_COPIES}, ns,
            error));
        ns[direction] /= PING_COPIES;
    }
    return MUSTER_OK;
}

static void close_copies(struct link_trial *trial)
{
    (void)trial;
}

const struct link_trial_ops method_memcpy = {open_copies, time_latency, time_batch, close_copies};
