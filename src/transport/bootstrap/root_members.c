/* A bootstrap root's table of ranks, and their all-gathers. */
#include "transport/bootstrap/root_members.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

muster_status root_members_add(struct root_members *members, const struct wire_hello *hello,
                               bool on_other_host, muster_error *error)
{
    struct root_member added = {.ranks = hello->ranks, .timeout_ns = hello->timeout_ns};
    snprintf(added.name, sizeof added.name, "rank %u (pid %d%s%s)", hello->rank, hello->pid,
             on_other_host ? " on " : "", on_other_host ? hello->host : "");
    struct root_member *member = &members->by_rank[hello->rank];
    if (*member->name)
        return FAIL(
            error, MUSTER_INVALID,
            "rank %u joined twice, as %s and as %s; if these are of two jobs, give each job "
            "its own port or MUSTER_JOB_TOKEN",
            hello->rank, member->name, added.name);
    *member = added;
    members->joined++;

    const struct root_member *earlier = members->size_source;
    if (!earlier || member->ranks > earlier->ranks)
        members->size_source = member;
    if (earlier && member->ranks != earlier->ranks)
        return FAIL(error, MUSTER_INVALID,
                    "ranks disagree on the size of the job: %s counts %u ranks, %s %u",
                    earlier->name, earlier->ranks, member->name, member->ranks);
    return MUSTER_OK;
}

bool root_members_all_joined(const struct root_members *members)
{
    return members->size_source && members->joined == members->size_source->ranks;
}

muster_status root_members_check_gather_can_end(const struct root_members *members,
                                                muster_error *error)
{
    if (members->first_departed && members->gather.contributions)
        return FAIL(error, MUSTER_PEER, "%s left the job while %s waits for it",
                    members->first_departed->name, members->gather.first->name);
    return MUSTER_OK;
}

static void finish_gather(struct root_members *members)
{
    const uint32_t ranks = members->gather.count + members->absent;
    for (uint32_t rank = 0; rank < ranks; rank++)
        members->by_rank[rank].has_contributed = false;
    free(members->result);
    members->result = members->gather.contributions;
    members->result_size = (size_t)ranks * members->gather.bytes;
    members->results++;
    members->gather = (struct root_gather){.deadline = CLOCK_NEVER};
}

void root_members_stop_waiting(struct root_members *members)
{
    if (!members->size_source)
        return;
    members->absent = members->size_source->ranks - members->joined;
    if (members->gather.contributions && members->gather.count == members->joined)
        finish_gather(members);
}

muster_status root_members_add_contribution(struct root_members *members, uint32_t rank,
                                            const struct wire_reader *contribution,
                                            muster_error *error)
{
    struct root_gather *gather = &members->gather;
    struct root_member *member = &members->by_rank[rank];
    const uint32_t bytes = contribution->header.length;
    if (!gather->contributions) {
        gather->contributions = calloc(1, (size_t)member->ranks * bytes + 1);
        if (!gather->contributions)
            return FAIL_MEMORY(error, "rank 0 has no memory to relay an all-gather");
        gather->bytes = bytes;
        gather->first = gather->shortest_timeout = member;
        gather->start = clock_now();
    }
    if (bytes != gather->bytes)
        return FAIL(error, MUSTER_INVALID,
                    "ranks are out of step: in one all-gather %s gave %u bytes, %s %u",
                    gather->first->name, gather->bytes, member->name, bytes);
    TRY(root_members_check_gather_can_end(members, error));

    memcpy(gather->contributions + (size_t)rank * bytes, contribution->payload, bytes);
    member->has_contributed = true;
    member->wants_result = contribution->header.kind == WIRE_CONTRIBUTION;
    const uint64_t deadline = clock_add(clock_now(), member->timeout_ns);
    if (deadline < gather->deadline) {
        gather->deadline = deadline;
        gather->shortest_timeout = member;
    }
    if (++gather->count + members->absent == member->ranks)
        finish_gather(members);
    return MUSTER_OK;
}

void root_members_list_missing(const struct root_members *members, muster_error *text)
{
    enum { MOST_NAMED = 8 };
    uint32_t absent = 0;
    for (uint32_t rank = 0; rank < members->gather.first->ranks; rank++) {
        const struct root_member *member = &members->by_rank[rank];
        if (member->has_contributed || (members->absent && !*member->name) || ++absent > MOST_NAMED)
            continue;
        const char *comma = absent > 1 ? "," : "";
        if (*member->name)
            error_format(text, "%s%s %s", text->text, comma, member->name);
        else
            error_format(text, "%s%s rank %u (never joined)", text->text, comma, rank);
    }
    if (absent > MOST_NAMED)
        error_format(text, "%s and %u more", text->text, absent - MOST_NAMED);
}

muster_status root_members_add_history(struct root_members *members,
                                       const struct root_member *member,
                                       const struct wire_history *history, muster_error *error)
{
    for (uint64_t back = size_min(history->count, WIRE_HISTORIES); back-- > 0;) {
        const struct root_history given = {history->latest - back, history->hashes[back], member};
        struct root_history *known =
            &members->histories[given.collective % COUNT_OF(members->histories)];
        if (!known->member || known->collective != given.collective)
            *known = given;
        if (known->hash != given.hash)
            return FAIL(error, MUSTER_INVALID,
                        "%s and %s differ in the count, type, operator, root or kind of their "
                        "collective #%" PRIu64 ", or of an earlier one",
                        known->member->name, member->name, given.collective);
    }
    return MUSTER_OK;
}

void root_members_free(struct root_members *members)
{
    free(members->gather.contributions);
    free(members->result);
}
