/* The sockets between the two ranks of a link trial. End 0 dials, and end 1 accepts. */
#include <errno.h>
#include <string.h>

#include "common/error.h"
#include "tools/links/link_trial.h"

enum { MAX_SWAP_BYTES = 128 };

struct control_hello {
    uint32_t serial, pinned;
};

/* The peer answers only once it has come to this trial, and may first wait out a timeout. */
static uint64_t peer_deadline(const struct link_trial *trial)
{
    return clock_now() + 2 * links_job_engine_timeout(trial->state->job);
}

static int dial_peer(const struct link_trial *trial, const struct control_hello *hello,
                     uint64_t deadline)
{
    const struct rank_state *state = trial->state;
    const int peer = link_trial_peer(trial);
    struct dialer dialer = {.secret = bootstrap_secret(state->bootstrap, "links", peer),
                            .connect_deadline = deadline};
    if (hello->pinned) {
        const struct nic *own = &state->graph.nics[trial->link->nics[0]].nic;
        dialer_add(&dialer, &state->graph.nics[trial->link->nics[1]].nic.address,
                   state->ports[peer], &own->address, own->name);
    } else if (state->peer_table.provider) {
        peer_table_add_targets(&state->peer_table, peer, state->ports[peer], &dialer);
    } else {
        dialer_add(&dialer, &ip_loopback, state->ports[peer], NULL, NULL);
    }
    if (dialer_run(&dialer, socket_until(hello->pinned ? deadline : peer_deadline(trial))))
        return dialer_finish(&dialer, hello, sizeof *hello);
    dialer_close(&dialer);
    (void)dialer_best_failure(&dialer);
    return -1;
}

/* A connection for an earlier trial, which gave up on it, is closed. */
static int accept_peer(const struct link_trial *trial, const struct control_hello *expected,
                       uint64_t deadline)
{
    struct control_hello hello;
    int socket = -1;
    while ((socket = listener_accept(&trial->state->listener, &hello, sizeof hello,
                                     socket_until(deadline))) >= 0 &&
           memcmp(&hello, expected, sizeof hello) != 0)
        socket_close(socket);
    if (socket >= 0 && expected->pinned)
        socket_bind_to_device(socket, trial->state->graph.nics[trial->link->nics[1]].nic.name);
    return socket;
}

muster_status control_socket_connect(const struct link_trial *trial, bool pinned, int *socket,
                                     muster_error *error)
{
    const struct links_job *job = trial->state->job;
    const struct control_hello hello = {trial->serial, pinned};
    const uint64_t timeout_ns = (pinned ? links_job_link_timeout : links_job_engine_timeout)(job);
    *socket = (trial->end ? accept_peer : dial_peer)(trial, &hello, clock_now() + timeout_ns);
    if (*socket >= 0)
        return MUSTER_OK;
    if (pinned) {
        error_format_errno(error, "cannot connect");
        return MUSTER_PEER;
    }
    return FAIL_ERRNO(error, "cannot reach port %u of %s (see MUSTER_PORT_RANGE)",
                      trial->state->ports[trial->link->ranks[1]],
                      link_graph_host_name(&trial->state->graph, trial->link->ranks[1]));
}

muster_status control_socket_swap(struct link_trial *trial, muster_status status, void *data,
                                  size_t bytes, muster_error *error)
{
    struct step_result {
        muster_status status;
        char data[MAX_SWAP_BYTES];
        muster_error error;
    } results[2] = {0};
    struct step_result *mine = &results[trial->end], *theirs = &results[!trial->end];
    watchdog_progress(trial->state->job->watchdog);
    mine->status = status;
    if (status != MUSTER_OK)
        strncpy(mine->error.text, error->text, sizeof error->text);
    if (bytes)
        memcpy(mine->data, data, bytes);

    const struct socket_limit limit = socket_until(peer_deadline(trial));
    if (trial->control_socket >= 0 &&
        !(socket_write(trial->control_socket, mine, sizeof *mine, limit) &&
          socket_read(trial->control_socket, theirs, sizeof *theirs, limit)))
        return status != MUSTER_OK
                   ? status
                   : FAIL_ERRNO(error, "no word from rank %d", link_trial_peer(trial));
    if (bytes)
        memcpy(data, theirs->data, bytes);

    /* A failure that only echoes the peer's says less than the peer's own failure. */
    const bool echoes = results[0].status == MUSTER_PEER && results[1].status != MUSTER_OK &&
                        results[1].status != MUSTER_PEER;
    const struct step_result *cause = &results[results[0].status == MUSTER_OK || echoes];
    if (cause->status == MUSTER_OK)
        return MUSTER_OK;
    return FAIL(error, cause->status, "%.*s", (int)sizeof error->text - 1, cause->error.text);
}
