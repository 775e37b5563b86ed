/*
 * Splitting a communicator: its ranks tell each other their colours, and each group an id.
 *
 * Groups may share a process, where one's allocation would wait for another's kernel. So a child
 * runs no link test, but takes its parent's wiring, and none is ready until all are.
 */
#include "common/error.h"
#include "engine/comm.h"

struct wish {
    int color;
    int key;
};

static bool comes_before(const struct wish *wishes, int one, int other)
{
    return wishes[one].key != wishes[other].key ? wishes[one].key < wishes[other].key : one < other;
}

/* A parent's rank as a rank of its own group. */
static int rank_in_group(const struct wish *wishes, int ranks, int rank)
{
    int place = 0;
    for (int other = 0; other < ranks; other++)
        place += wishes[other].color == wishes[rank].color && comes_before(wishes, other, rank);
    return place;
}

static void inherit_wiring(muster_comm *child, const muster_comm *parent, const int *members)
{
    child->wiring.ranks = child->ranks;
    for (int rank = 0; rank < child->ranks; rank++)
        for (int peer = 0; peer < child->ranks; peer++)
            child->wiring.reach[rank][peer] = parent->wiring.reach[members[rank]][members[peer]];
}

/* A drill names a rank of the parent, and follows that rank into its group. */
static void inherit_drill(muster_comm *child, const int *members)
{
    struct settings *settings = &child->settings;
    int rank = 0;
    while (rank < child->ranks && members[rank] != settings->fault_rank)
        rank++;
    settings->fault = rank < child->ranks ? settings->fault : FAULT_NONE;
    settings->fault_rank = rank % child->ranks;
}

static muster_status find_group(muster_comm *child, const muster_comm *parent, muster_error *error)
{
    const struct wish own = {child->origin.color, child->origin.key};
    struct wish wishes[HOST_MAX_RANKS];
    TRY(bootstrap_all_gather(parent->bootstrap, &own, sizeof own, wishes, error));
    int members[HOST_MAX_RANKS] = {0};
    child->rank = rank_in_group(wishes, parent->ranks, parent->rank);
    child->ranks = 1;
    for (int rank = 0; rank < parent->ranks; rank++) {
        if (wishes[rank].color != own.color)
            continue;
        members[rank_in_group(wishes, parent->ranks, rank)] = rank;
        child->ranks += rank != parent->rank;
    }
    inherit_wiring(child, parent, members);
    inherit_drill(child, members);

    muster_id id = {0};
    muster_id ids[HOST_MAX_RANKS];
    TRY(share_outcome(parent->bootstrap,
                      child->rank == 0 ? muster_id_create(&id, error) : MUSTER_OK, error));
    TRY(bootstrap_all_gather(parent->bootstrap, &id, sizeof id, ids, error));
    child->id = ids[members[0]];
    return MUSTER_OK;
}

muster_status connect_child(muster_comm *child, muster_error *error)
{
    muster_comm *parent = child->origin.parent;

    /* Meanwhile, aborting the child must end its waits in the parent's bootstrap. */
    fate_bind(&child->fate, parent->bootstrap, NULL);
    muster_status status = find_group(child, parent, error);
    fate_unbind(&child->fate);
    if (status == MUSTER_OK) {
        status = connect_comm(child, error);
        if (status != MUSTER_OK)
            fate_fail(&child->fate, status, error->text);
        status = share_outcome(parent->bootstrap, status, error);
    }
    child->origin.parent = NULL;
    parent->splitting = false;
    return status;
}
