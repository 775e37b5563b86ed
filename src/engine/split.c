/* Splitting a communicator: its ranks tell each other their colours, and each group an id. */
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

/* A drill names a rank of the parent, and follows that rank into its group. */
static void inherit_drill(muster_comm *child, const struct wish *wishes, int parent_ranks)
{
    struct settings *settings = &child->settings;
    if (settings->fault != FAULT_NONE &&
        wishes[settings->fault_rank].color == child->origin.color) {
        settings->fault_rank = rank_in_group(wishes, parent_ranks, settings->fault_rank);
    } else {
        settings->fault = FAULT_NONE;
        settings->fault_rank = 0;
    }
}

static muster_status find_group(muster_comm *child, const muster_comm *parent, muster_error *error)
{
    const struct wish own = {child->origin.color, child->origin.key};
    struct wish wishes[HOST_MAX_RANKS];
    TRY(bootstrap_all_gather(parent->bootstrap, &own, sizeof own, wishes, error));
    int first = parent->rank;
    child->ranks = 0;
    for (int rank = 0; rank < parent->ranks; rank++) {
        if (wishes[rank].color != own.color)
            continue;
        child->ranks++;
        first = comes_before(wishes, rank, first) ? rank : first;
    }
    child->rank = rank_in_group(wishes, parent->ranks, parent->rank);
    inherit_drill(child, wishes, parent->ranks);

    muster_id id = {0};
    muster_id ids[HOST_MAX_RANKS];
    TRY(share_outcome(parent->bootstrap,
                      child->rank == 0 ? muster_id_create(&id, error) : MUSTER_OK, error));
    TRY(bootstrap_all_gather(parent->bootstrap, &id, sizeof id, ids, error));
    child->id = ids[first];
    return MUSTER_OK;
}

muster_status split_from_parent(muster_comm *child, muster_error *error)
{
    muster_comm *parent = child->origin.parent;

    /* Meanwhile, aborting the child must end its waits in the parent's bootstrap. */
    fate_bind(&child->fate, parent->bootstrap, NULL);
    const muster_status status = find_group(child, parent, error);
    fate_unbind(&child->fate);
    child->origin.parent = NULL;
    parent->splitting = false;
    return status;
}
