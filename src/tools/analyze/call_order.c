/*
 * Finding which of two calls in different communicators comes first in the program.
 *
 * Ranks usually run the same program, so their communicators of the same size make the same calls.
 * Every rank that has a communicator for each of the two calls votes with the order of its own
 * calls.
 */
#include <stdlib.h>

#include "tools/analyze/job.h"

/* The call that a communicator's ranks wait in. */
struct awaited_call {
    const struct job_comm *comm;
    const struct record_op *op_entry, *before; /* NULL for a send or a receive, or if not known */
};

static struct awaited_call awaited_call_of(const struct job_comm *comm)
{
    struct awaited_call call = {.comm = comm};
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
        const struct record_wait *wait = snapshot_longest_wait(at->snapshot);
        const struct record_op *op_entry = wait ? snapshot_op(at->snapshot, wait->number) : NULL;
        if (op_entry && op_entry->call.operation != OPERATION_P2P &&
            (!call.op_entry || op_entry->call.collectives < call.op_entry->call.collectives))
            call = (struct awaited_call){
                comm, op_entry, snapshot_collective(at->snapshot, op_entry->call.collectives - 1)};
    }
    return call;
}

static const struct record_op *same_call(const struct snapshot *snapshot,
                                         const struct record_op *wanted)
{
    const struct record_op *own =
        wanted ? snapshot_collective(snapshot, wanted->call.collectives) : NULL;
    return own && own->call.history == wanted->call.history ? own : NULL;
}

/* When the rank started such a call; CLOCK_NEVER if it has yet to; 0 if its record has no such
 * calls. */
static uint64_t start_of(const struct job_records *job, const struct job_record *record,
                         const struct awaited_call *call)
{
    const struct job_comm *comm = &job->comms[record->comm];
    const struct record_wait *wait = snapshot_longest_wait(record->snapshot);
    const struct record_op *own =
        comm->ranks == call->comm->ranks ? same_call(record->snapshot, call->op_entry) : NULL;
    if (own && own->start_ns)
        return own->start_ns;
    if (comm == call->comm)
        return wait ? size_max(wait->since_ns, 1) : CLOCK_NEVER;
    return own || (comm->ranks == call->comm->ranks && same_call(record->snapshot, call->before))
               ? CLOCK_NEVER
               : 0;
}

int vote_on_call_order(const struct job_records *job, const struct job_comm *first,
                       const struct job_comm *second)
{
    const struct awaited_call calls[2] = {awaited_call_of(first), awaited_call_of(second)};
    uint64_t(*starts)[2] = calloc((size_t)job->rank_count, sizeof *starts);
    for (const struct job_record *at = job->records;
         starts && at < job->records + job->record_count; at++)
        for (int i = 0; i < 2; i++) {
            /* The two communicators may themselves make the same calls. */
            const struct job_comm *comm = &job->comms[at->comm];
            uint64_t *start = &starts[at->owner - job->ranks][i];
            if (comm == calls[i].comm || (!*start && comm != calls[!i].comm))
                *start = start_of(job, at, &calls[i]);
        }
    int lead = 0;
    for (int rank = 0; starts && rank < job->rank_count; rank++)
        if (starts[rank][0] && starts[rank][1])
            lead += (starts[rank][0] < starts[rank][1]) - (starts[rank][0] > starts[rank][1]);
    free(starts);
    return lead;
}
