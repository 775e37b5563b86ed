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
    int color;
    int key;
    int min_ctas, max_ctas;
    uint64_t net_namespace;
};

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

static muster_status find_child_ranks(muster_comm *child, const muster_comm *parent,
                                      muster_error *error)
{
    const struct split_request own = {child->split.color, child->split.key,
                                      child->settings.min_ctas, child->settings.max_ctas,
                                      host_net_namespace()};
    struct split_request requests[PLAN_MAX_RANKS];
    TRY(bootstrap_all_gather(parent->bootstrap, &own, sizeof own, requests, error));
    int parent_ranks[PLAN_MAX_RANKS] = {parent->rank};
    child->ranks = 1;
    for (int rank = 0; rank < parent->ranks; rank++)
        if (rank != parent->rank && requests[rank].color == own.color)
            parent_ranks[child->ranks++] = rank;
    qsort_r(parent_ranks, child->ranks, sizeof *parent_ranks, by_key, requests);
    while (parent_ranks[child->rank] != parent->rank)
        child->rank++;
    connectivity_subset(&child->link_map, &parent->link_map, parent_ranks, child->ranks);
    inherit_fault_injection(child, parent_ranks);
    child->settings.min_ctas = requests[parent_ranks[0]].min_ctas;
    child->settings.max_ctas = requests[parent_ranks[0]].max_ctas;

    bool local = true;
    for (int rank = 0; rank < child->ranks; rank++)
        local &= requests[parent_ranks[rank]].net_namespace == own.net_namespace;
    muster_id id = {0};
    muster_id ids[PLAN_MAX_RANKS];
    const muster_status listening =
        child->rank != 0 ? MUSTER_OK : bootstrap_create_id_with(&child->local, local, &id, error);
    TRY(bootstrap_agree(parent->bootstrap, listening, error));
    TRY(bootstrap_all_gather_ids(parent->bootstrap, &id, ids, error));
    child->id = ids[parent_ranks[0]];
    return MUSTER_OK;
}

/* A rank that cannot reach the child's bootstrap root can say so only through the parent. */
static muster_status join_child_bootstrap(muster_comm *child, const muster_comm *parent,
                                          muster_error *error)
{
    muster_status status =
        bootstrap_agree(parent->bootstrap, comm_connect_bootstrap(child, error), error);
    if (status != MUSTER_PEER)
        return status;
    /* A bootstrap root has refused a rank, and only the root's process knows why. */
    struct unique_id id;
    memcpy(&id, &child->id, sizeof id);
    errno = child->rank == 0 ? rank_sockets_shortage(id.location.port) : 0;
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
    muster_status status = find_child_ranks(child, parent, error);
    async_error_unbind(&child->async_error);
    if (status == MUSTER_OK)
        status = join_child_bootstrap(child, parent, error);
    if (status == MUSTER_OK) {
        status = comm_connect(child, error);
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
        status = nvls_start(child, parent->bootstrap, error);
    child->split.parent = NULL;
    parent->split.child_connecting = false;
    return status;
}
