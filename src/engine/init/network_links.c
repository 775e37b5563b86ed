/* Sizing the links across the network, and giving them memory when they are first needed. */
#include "engine/init/network_links.h"

#include <stdlib.h>

#include "common/error.h"
#include "engine/comm.h"

/* If this rank's plans name a peer, the peer's plans name this rank, so both ends agree. */
struct fifo_sizes network_links_sizes(void *context, int link)
{
    const muster_comm *comm = context;
    const struct layout *layout = &comm->link_map.layout;
    const int peer = link % comm->ranks, traffic_class = link / comm->ranks;
    if (layout_same_island(layout, comm->rank, peer))
        return (struct fifo_sizes){0};
    if (traffic_class != TRAFFIC_COLLECTIVE)
        return link_model_network_fifos(&comm->methods.model, layout, traffic_class,
                                        abs(peer - comm->rank));
    if (comm->plans.peers[peer])
        return comm->methods.sizes;
    const bool on_rail = layout->local_rank_of[peer] == layout->local_rank_of[comm->rank];
    return on_rail && comm->transports.network_links.two_phase
               ? link_model_rail_fifos(&comm->methods.model, layout)
               : (struct fifo_sizes){0};
}

/* Links that have no memory. They are only counted while `links` is NULL. */
struct missing_links {
    const muster_comm *comm;
    int *links;
    size_t count;
};

typedef void link_lister(struct missing_links *missing);

static void add_link(struct missing_links *missing, enum traffic_class traffic_class, int peer)
{
    const muster_comm *comm = missing->comm;
    const int link = (int)traffic_class * comm->ranks + peer;
    if (comm->transports.links.table[link].local_fifo.ctrl ||
        layout_same_island(&comm->link_map.layout, comm->rank, peer))
        return;
    if (missing->links)
        missing->links[missing->count] = link;
    missing->count++;
}

static void add_traffic_class(struct missing_links *missing, enum traffic_class traffic_class)
{
    for (int peer = 0; peer < missing->comm->ranks; peer++)
        add_link(missing, traffic_class, peer);
}

static void add_rail(struct missing_links *missing)
{
    const struct layout *layout = &missing->comm->link_map.layout;
    const int rail = layout->local_rank_of[missing->comm->rank];
    for (int island = 0; island < layout->islands; island++)
        add_link(missing, TRAFFIC_COLLECTIVE, layout_rank(layout, island, rail));
}

static void list_for_plans(struct missing_links *missing)
{
    for (int peer = 0; peer < missing->comm->ranks; peer++)
        if (missing->comm->plans.peers[peer])
            add_link(missing, TRAFFIC_COLLECTIVE, peer);
}

static void list_all(struct missing_links *missing)
{
    if (missing->comm->transports.network_links.two_phase)
        add_rail(missing);
    add_traffic_class(missing, TRAFFIC_P2P);
    add_traffic_class(missing, TRAFFIC_SHARDS);
}

/* A work without channels runs as p2p ops. Across islands, an alltoall's only plan has two phases.
 */
static void list_for_group(struct missing_links *missing)
{
    const struct group *group = &missing->comm->group;
    bool uses_rail = false, uses_all_shards = false;
    for (size_t i = 0; i < group->work_count; i++) {
        const struct work *work = &group->works[i];
        if (work->channels > 0)
            uses_rail |= work->operation == OPERATION_ALLTOALL;
        else if (work->operation == OPERATION_ALLTOALL || work->root == missing->comm->rank)
            uses_all_shards = true;
        else
            add_link(missing, TRAFFIC_SHARDS, work->root);
    }
    if (uses_rail)
        add_rail(missing);
    if (uses_all_shards)
        add_traffic_class(missing, TRAFFIC_SHARDS);
    for (size_t i = 0; i < group->p2p_count; i++)
        if (group->p2p_ops[i].bytes > 0)
            add_link(missing, TRAFFIC_P2P, group->p2p_ops[i].peer);
}

static int by_index(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Sorts the links, and lists each once. The caller frees `links`. */
static muster_status find_missing(const muster_comm *comm, link_lister *list,
                                  struct missing_links *missing, muster_error *error)
{
    *missing = (struct missing_links){.comm = comm};
    list(missing);
    int *links = missing->links = calloc(missing->count + 1, sizeof *links);
    if (!links)
        return FAIL_MEMORY(error, "out of memory");
    missing->count = 0;
    list(missing);
    qsort(links, missing->count, sizeof *links, by_index);
    size_t kept = 0;
    for (size_t i = 0; i < missing->count; i++)
        if (kept == 0 || links[kept - 1] != links[i])
            links[kept++] = links[i];
    missing->count = kept;
    return MUSTER_OK;
}

/* The work on the rank's own stream ends here, so it is no part of a graph that is captured. */
static muster_status open_links(muster_comm *comm, const int *links, size_t count,
                                muster_error *error)
{
    if (count == 0)
        return MUSTER_OK;
    struct network_links *state = &comm->transports.network_links;
    struct link_table *table = &comm->transports.links;
    TRY(proxy_open_links(comm->transports.proxy, links, count, table->table, error));
    const size_t first = state->cursors_taken;
    for (const int *link = links; link < links + count; link++) {
        table->table[*link].cursors = state->cursors + state->cursors_taken;
        state->cursors_taken += table->table[*link].sizes.channels;
    }
    TRY(table->device->fill(state->cursors + first, 0,
                            (state->cursors_taken - first) * sizeof *state->cursors, table->stream,
                            error));
    return link_table_upload(table, links[0], links[count - 1] - links[0] + 1, error);
}

static muster_status open_listed(muster_comm *comm, link_lister *list, muster_error *error)
{
    struct missing_links missing;
    TRY(find_missing(comm, list, &missing, error));
    const int capture_mode = comm->device.ops->ignore_captures();
    const muster_status status = open_links(comm, missing.links, missing.count, error);
    comm->device.ops->heed_captures(capture_mode);
    free(missing.links);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    return FAIL(error, status, "preparing %zu more links to other hosts: %s", missing.count,
                error->text);
}

muster_status network_links_start(muster_comm *comm, muster_error *error)
{
    struct transports *transports = &comm->transports;
    struct network_links *state = &transports->network_links;
    state->two_phase = methods_use(&comm->methods, &alltoall_two_phase);
    for (int link = 0; link < TRAFFIC_CLASS_COUNT * comm->ranks; link++)
        state->cursor_bytes += network_links_sizes(comm, link).channels * sizeof *state->cursors;
    TRY(comm->device.ops->allocate((void **)&state->cursors, state->cursor_bytes, error));

    struct missing_links missing;
    TRY(find_missing(comm, list_for_plans, &missing, error));
    muster_status status =
        proxy_start(transports->proxy, missing.links, missing.count, &transports->network, error);
    if (status == MUSTER_OK)
        status = open_links(comm, missing.links, missing.count, error);
    free(missing.links);
    return status;
}

bool network_links_are_missing(const muster_comm *comm)
{
    struct missing_links missing = {.comm = comm};
    list_for_group(&missing);
    return missing.count > 0;
}

muster_status network_links_open_missing(muster_comm *comm, muster_error *error)
{
    const struct proxy_memory before = proxy_memory(comm->transports.proxy);
    TRY(open_listed(comm, list_for_group, error));
    const struct proxy_memory after = proxy_memory(comm->transports.proxy);
    if (after.on_gpu != before.on_gpu || after.in_host != before.in_host)
        transports_log_memory(comm);
    return MUSTER_OK;
}

muster_status network_links_open_all(muster_comm *comm, muster_error *error)
{
    return open_listed(comm, list_all, error);
}

void network_links_close(muster_comm *comm)
{
    comm->device.ops->release(comm->transports.network_links.cursors);
    comm->transports.network_links = (struct network_links){0};
}
