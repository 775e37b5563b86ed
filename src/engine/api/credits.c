/* Waiting for the last credits of peers on other hosts. */
#include "engine/api/credits.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/comm.h"

static muster_status fetch(const muster_comm *comm, void *to, const void *from, size_t bytes,
                           muster_error *error)
{
    TRY(comm->device_ops->copy(to, from, bytes, comm->stream, error));
    return device_wait(comm->device_ops, comm->stream, comm->timeout_ns, error);
}

struct channel_wait {
    int peer;
    enum traffic_class traffic_class;
    const struct fifo_cursor *cursor;
    const struct fifo_ctrl *local_fifo;
    uint64_t deadline;
};

static muster_status await_credit(muster_comm *comm, const struct channel_wait *wait,
                                  enum protocol protocol, muster_error *error)
{
    const uint64_t kept = comm->executor_ops->keeps_last_credit &&
                          wait->traffic_class == TRAFFIC_COLLECTIVE && protocol != PROTOCOL_SIMPLE;
    const uint64_t sent = wait->cursor->sent[protocol];
    for (uint64_t credit = 0; credit + kept < sent;) {
        TRY(fetch(comm, &credit, wait->local_fifo->credits[protocol], sizeof credit, error));
        if (credit + kept >= sent || muster_comm_status(comm) != MUSTER_OK)
            break;
        if (clock_now() > wait->deadline)
            return FAIL(error, MUSTER_TIMEOUT,
                        "after %g s, rank %d has still not received all that this rank sent",
                        (double)comm->timeout_ns / NS_PER_S, wait->peer);
        clock_sleep(NS_PER_MS);
    }
    return MUSTER_OK;
}

/* `copy` is the endpoint, with its cursors in host memory. */
static muster_status await_peer(muster_comm *comm, const struct endpoint *copy, int peer,
                                uint64_t deadline, muster_error *error)
{
    for (enum traffic_class traffic_class = 0; traffic_class < TRAFFIC_CLASS_COUNT;
         traffic_class++) {
        const struct fifo_link *link = &comm->links.table[traffic_class * comm->ranks + peer];
        for (uint32_t channel = 0; channel < link->sizes.channels; channel++) {
            const struct channel_wait wait = {
                peer, traffic_class, endpoint_cursor(copy, peer, traffic_class, channel),
                fifo_view_at(link->local_fifo, &link->sizes, channel).ctrl, deadline};
            for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
                TRY(await_credit(comm, &wait, protocol, error));
        }
    }
    return MUSTER_OK;
}

muster_status credits_await(muster_comm *comm, muster_error *error)
{
    const struct link_map *link_map = &comm->link_map;
    if (!comm->connected || muster_comm_status(comm) != MUSTER_OK ||
        !link_map_spans_hosts(link_map, comm->rank))
        return MUSTER_OK;
    struct endpoint copy = comm->executor->endpoint;
    const size_t bytes = endpoint_cursor_count(&copy) * sizeof *copy.cursors;
    copy.cursors = malloc(bytes);
    if (!copy.cursors)
        return FAIL_MEMORY(error, "out of memory");
    const uint64_t deadline = clock_now() + comm->timeout_ns;
    muster_status status =
        fetch(comm, copy.cursors, comm->executor->endpoint.cursors, bytes, error);
    for (int peer = 0; peer < comm->ranks && status == MUSTER_OK; peer++)
        if (layout_same_island(&link_map->layout, comm->rank, peer) &&
            link_map->host_of[peer] != link_map->host_of[comm->rank])
            status = await_peer(comm, &copy, peer, deadline, error);
    free(copy.cursors);
    return status;
}
