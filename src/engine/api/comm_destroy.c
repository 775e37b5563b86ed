/* Destroying a communicator, once nothing can store into its memory any more. */
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/comm.h"

/* Waits until the counter of credits at `address`, on the device, has reached `owed`. */
static muster_status await_credit(muster_comm *comm, int peer, const void *address, uint64_t owed,
                                  uint64_t deadline, muster_error *error)
{
    for (uint64_t credit = 0; credit < owed; clock_sleep(NS_PER_MS)) {
        /* Asked first, so that the copy shows the last credit of a peer that has left. */
        const bool left = bootstrap_has_left(comm->bootstrap, peer);
        TRY(comm_copy(comm, &credit, address, sizeof credit, error));
        if (credit >= owed || muster_comm_status(comm) != MUSTER_OK)
            break;
        if (left)
            return FAIL(error, MUSTER_PEER,
                        "rank %d has left without receiving all that this rank sent", peer);
        if (clock_now() > deadline)
            return FAIL(error, MUSTER_TIMEOUT,
                        "after %g s, rank %d has still not received all that this rank sent",
                        (double)comm->timeout_ns / NS_PER_S, peer);
    }
    return MUSTER_OK;
}

/* `copy` is the endpoint, with its table of links in host memory. */
static muster_status await_peer(muster_comm *comm, const struct endpoint *copy, int peer,
                                uint64_t deadline, muster_error *error)
{
    for (enum traffic_class kind = 0; kind < TRAFFIC_CLASS_COUNT; kind++) {
        const struct fifo_link *link = &comm->transports.links.table[kind * comm->ranks + peer];
        const bool keeps_last =
            comm->device.executor_ops->keeps_last_credit && kind == TRAFFIC_COLLECTIVE;
        for (uint32_t channel = 0; channel < link->sizes.channels; channel++) {
            const struct fifo_ctrl *ctrl =
                fifo_view_at(link->local_fifo, &link->sizes, channel).ctrl;
            struct fifo_cursor cursor;
            TRY(comm_copy(comm, &cursor, endpoint_cursor(copy, peer, kind, channel), sizeof cursor,
                          error));
            for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
                const uint64_t sent = cursor.sent[protocol];
                const uint64_t owed =
                    sent - (sent > 0 && keeps_last && protocol != PROTOCOL_SIMPLE);
                TRY(await_credit(comm, peer, ctrl->credits[protocol], owed, deadline, error));
            }
        }
    }
    return MUSTER_OK;
}

/*
 * A peer returns a credit after this rank's kernel may have ended. Inside a host, the peer's
 * mapping keeps the memory alive. Over NVLink between hosts, freed memory may be out of reach. So
 * this waits for the operations of such peers, but not for their muster_comm_destroy.
 */
static muster_status await_credits(muster_comm *comm, muster_error *error)
{
    const struct link_map *map = &comm->link_map;
    if (!comm->connected || muster_comm_status(comm) != MUSTER_OK ||
        !link_map_spans_hosts(map, comm->rank))
        return MUSTER_OK;
    bootstrap_withdraw(comm->bootstrap); /* or two ranks could wait here for each other */
    struct endpoint copy = comm->device.executor->endpoint;
    copy.links = comm->transports.links.table;
    const uint64_t deadline = clock_now() + comm->timeout_ns;
    muster_status status = MUSTER_OK;
    for (int peer = 0; peer < comm->ranks && status == MUSTER_OK; peer++) {
        if (layout_same_island(&map->layout, comm->rank, peer) &&
            map->host_of[peer] != map->host_of[comm->rank])
            status = await_peer(comm, &copy, peer, deadline, error);
        if (status == MUSTER_PEER) { /* the other peers may still store */
            log_line(&comm->log, LOG_WARN, "destroying the communicator: %s", error->text);
            status = MUSTER_OK;
        }
    }
    return status;
}

static void release_device(muster_comm *comm)
{
    if (comm->device.executor) {
        executor_status_delay_exit(comm->device.executor->exec_status, false);
        comm->device.executor_ops->drain(comm->device.executor);
        proxy_close(comm->transports.proxy, muster_comm_status(comm) == MUSTER_OK);
        muster_error error;
        if (await_credits(comm, &error) != MUSTER_OK)
            log_line(&comm->log, LOG_WARN, "destroying the communicator: %s", error.text);
    }
    recorder_stop(&comm->recorder);
    window_free_all(&comm->windows);
    nvls_stop(comm);
    link_table_close(&comm->transports.links);
    network_links_close(comm);
    plan_store_free(&comm->plans, comm->device.ops);
    comm->device.ops->stream_destroy(comm->device.stream);
}

void muster_comm_destroy(muster_comm *comm)
{
    if (!comm)
        return;
    while (comm->split.child_connecting) {
        muster_comm_abort(comm);
        clock_sleep(NS_PER_MS);
    }
    if (comm->job.running) {
        muster_comm_abort(comm);
        async_job_end(&comm->job, NULL);
        early_failure_unregister(&comm->early_failure);
    }
    void *before = NULL;
    (void)device_enter(comm->device.ops, comm->device.number, comm->device.context, &before, NULL);
    release_device(comm);

    /* The bootstrap's callback may end kernels, and writes the executor's status until here. */
    (void)muster_comm_status(comm);
    async_error_unbind(&comm->async_error);
    bootstrap_leave(comm->bootstrap);
    if (comm->device.executor)
        comm->device.executor_ops->close(comm->device.executor);
    recorder_close(&comm->recorder);
    comm->device.ops->restore(before);
    shrink_close(&comm->shrink);
    link_map_close(&comm->link_map);
    group_free(&comm->group);
    free(comm->host.topology);
    fact_list_free(&comm->facts);
    log_close(&comm->log);
    free(comm);
}
