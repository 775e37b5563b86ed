/* Connecting the children of a split. */
#include "engine/init/split.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"
#include "engine/comm.h"
#include "engine/init/comm_connect.h"
#include "transport/bootstrap/rank_sockets.h"

struct split_request {
    int has_color;
    int color;
    int key;
    int min_ctas, max_ctas;
    uint32_t net_namespace;
};

/* The other ranks wait for this rank in the parent, so its lack of memory must fail the parent. */
static muster_status fail_parent(muster_comm *child, muster_error *error)
{
    const muster_status status = FAIL_MEMORY(error, "no memory to split a communicator");
    return async_error_raise(&child->split.parent->async_error, status, error->text);
}

static int by_key(const void *a, const void *b, void *context)
{
    const struct split_request *requests = context;
    const int one = *(const int *)a;
    const int other = *(const int *)b;
    if (requests[one].key != requests[other].key)
        return requests[one].key < requests[other].key ? -1 : 1;
    return one - other;
}

/* MUSTER_FAULT names a rank of the parent, and follows that rank into its child. */
static void inherit_fault_injection(muster_comm *child, const int *parent_ranks)
{
    struct settings *settings = &child->settings;
    int rank = 0;
    while (rank < child->ranks && parent_ranks[rank] != settings->fault_rank)
        rank++;
    settings->fault = rank < child->ranks ? settings->fault : FAULT_NONE;
    settings->fault_rank = rank % child->ranks;
}

/* `parent_ranks` gets the child's ranks, in their order. */
static muster_status shape_child(muster_comm *child, const muster_comm *parent,
                                 const struct split_request *requests, int *parent_ranks,
                                 muster_error *error)
{
    for (int rank = 0; rank < parent->ranks; rank++)
        if (requests[rank].has_color && requests[rank].color == child->split.color)
            parent_ranks[child->ranks++] = rank;
    qsort_r(parent_ranks, child->ranks, sizeof *parent_ranks, by_key, (void *)requests);
    while (parent_ranks[child->rank] != parent->rank)
        child->rank++;
    inherit_fault_injection(child, parent_ranks);
    child->settings.min_ctas = requests[parent_ranks[0]].min_ctas;
    child->settings.max_ctas = requests[parent_ranks[0]].max_ctas;
    TRY(connectivity_subset(&child->link_map, &parent->link_map, parent_ranks, child->ranks,
                            error));

    bool local = true;
    for (int rank = 0; rank < child->ranks; rank++)
        local &= requests[parent_ranks[rank]].net_namespace == requests[parent->rank].net_namespace;
    return child->rank == 0 ? bootstrap_create_id_with(&child->local, local, &child->id, error)
                            : MUSTER_OK;
}

/* The first rank of the only child, which is how PyTorch makes a group; or else -1. */
static int find_only_first_rank(const struct split_request *requests, int ranks)
{
    int first = -1;
    for (int rank = 0; rank < ranks; rank++) {
        if (!requests[rank].has_color)
            continue;
        if (first >= 0 && requests[rank].color != requests[first].color)
            return -1;
        first = first < 0 || requests[rank].key < requests[first].key ? rank : first;
    }
    return first;
}

/* Replaces the child's id with that of the parent's rank `first`. */
static muster_status exchange_ids(muster_comm *child, const muster_comm *parent,
                                  const struct split_request *requests, int first,
                                  muster_error *error)
{
    const int only_first = find_only_first_rank(requests, parent->ranks);
    if (only_first >= 0)
        return bootstrap_broadcast_id(parent->bootstrap, only_first, &child->id, error);
    muster_id *ids = malloc(parent->ranks * sizeof *ids);
    if (!ids)
        return fail_parent(child, error);
    const muster_status status =
        bootstrap_all_gather_ids(parent->bootstrap, &child->id, ids, error);
    if (status == MUSTER_OK)
        child->id = ids[first];
    free(ids);
    return status;
}

static muster_status find_child(muster_comm *child, const muster_comm *parent,
                                struct split_request *requests, muster_error *error)
{
    const struct split_request own = {child->split.has_color,   child->split.color,
                                      child->split.key,         child->settings.min_ctas,
                                      child->settings.max_ctas, (uint32_t)host_net_namespace()};
    TRY(bootstrap_all_gather(parent->bootstrap, &own, sizeof own, requests, error));
    int parent_ranks[parent->ranks];
    parent_ranks[0] = parent->rank;
    const muster_status status =
        own.has_color ? shape_child(child, parent, requests, parent_ranks, error) : MUSTER_OK;
    TRY(bootstrap_agree(parent->bootstrap, status, error));
    return exchange_ids(child, parent, requests, parent_ranks[0], error);
}

/* A rank that cannot reach the child's bootstrap root can say so only through the parent. */
static muster_status join_child_bootstrap(muster_comm *child, const muster_comm *parent,
                                          muster_error *error)
{
    muster_status status =
        child->split.has_color ? comm_connect_bootstrap(child, error) : MUSTER_OK;
    status = bootstrap_agree(parent->bootstrap, status, error);
    if (status != MUSTER_PEER)
        return status;
    /* A bootstrap root has refused a rank, and only the root's process knows why. */
    struct unique_id id;
    memcpy(&id, &child->id, sizeof id);
    errno =
        child->split.has_color && child->rank == 0 ? rank_sockets_shortage(id.location.port) : 0;
    muster_error cause;
    status =
        errno ? FAIL_ERRNO(&cause, "cannot accept the ranks of a new communicator") : MUSTER_OK;
    status = bootstrap_agree(parent->bootstrap, status, &cause);
    return status == MUSTER_OK ? MUSTER_PEER : FAIL(error, status, "%s", cause.text);
}

muster_status split_connect(muster_comm *child, muster_error *error)
{
    muster_comm *parent = child->split.parent;

    /* Meanwhile, aborting the child must end its waits in the parent's bootstrap. */
    async_error_bind(&child->async_error, parent->bootstrap, NULL);
    struct split_request *requests = malloc(parent->ranks * sizeof *requests);
    muster_status status =
        requests ? find_child(child, parent, requests, error) : fail_parent(child, error);
    free(requests);
    async_error_unbind(&child->async_error);
    if (status == MUSTER_OK)
        status = join_child_bootstrap(child, parent, error);
    if (status == MUSTER_OK) {
        status = child->split.has_color ? comm_connect(child, error) : MUSTER_OK;
        if (status != MUSTER_OK)
            async_error_raise(&child->async_error, status, error->text);
        status = bootstrap_agree(parent->bootstrap, status, error);
    }
    if (parent->nvls.failed) {
        child->nvls = (struct nvls){.failed = true,
                                    .degraded = true,
                                    .failure = parent->nvls.failure,
                                    .note = parent->nvls.note};
        child->nvls.failure.rank = -1;
        fact_list_add(&child->facts, child->nvls.failure);
    }
    if (status == MUSTER_OK)
        status = (child->split.has_color ? nvls_start : nvls_await_others)(child, parent->bootstrap,
                                                                           error);
    child->split.parent = NULL;
    parent->split.child_connecting = false;
    return status;
}
