/*
 * Finding the ranks that make the rest of a job wait.
 *
 * In training, a slow rank is late only once in each step, and the ranks that wait for it are then
 * late in their other communicators. But every rank waits somewhere, except the straggler. A
 * collective ends on all ranks at about the same time, so a rank's wait is its duration less the
 * shortest duration. That needs no common clock.
 */
#include <stdlib.h>

#include "common/doubles.h"
#include "tools/analyze/job.h"

/* The usual rank waits for at least this part of its time more than a straggler does. */
static const double MIN_WAITING = 0.15;

enum { MIN_COLLECTIVES = 12 };

/* The collectives that the records of all ranks hold, and the shortest duration of each. */
struct shortest_durations {
    uint64_t first, end;
    uint32_t us[TIMESTAMP_COUNT];
};

static bool find_shortest(const struct job_comm *comm, struct shortest_durations *shortest)
{
    shortest->first = 0;
    shortest->end = UINT64_MAX;
    memset(shortest->us, 0xff, sizeof shortest->us);
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
        const struct op_durations *own = &at->digest->durations;
        shortest->first = size_max(shortest->first, own->first);
        shortest->end = size_min(shortest->end, own->end);
        for (int i = 0; i < TIMESTAMP_COUNT; i++)
            shortest->us[i] = own->us[i] < shortest->us[i] ? own->us[i] : shortest->us[i];
    }
    const uint64_t count = shortest->end - size_min(shortest->first, shortest->end);
    return count >= MIN_COLLECTIVES && count <= TIMESTAMP_COUNT;
}

static uint64_t wait_at(const struct job_record *record, const struct shortest_durations *shortest,
                        uint64_t position)
{
    const uint32_t least = shortest->us[position % TIMESTAMP_COUNT];
    return least ? (record->digest->durations.us[position % TIMESTAMP_COUNT] - least) * NS_PER_US
                 : 0;
}

/* A communicator that the rank has stopped using counts for less and less. */
static double part_of_time(const struct job_record *record, uint64_t ns)
{
    const double span = (double)record->digest->durations.span_ns +
                        (double)(record->owner->last_end_ns - snapshot_last_end(record->snapshot));
    return span > 0 ? (double)ns / span : 0;
}

static void measure_waits(struct job_record *record, const struct shortest_durations *shortest)
{
    struct trimmed_sum waits = {0}, long_waits = {0};
    for (uint64_t position = shortest->first; position < shortest->end; position++)
        trimmed_sum_add(&waits, wait_at(record, shortest, position));
    const uint64_t mean_ns = trimmed_sum_value(&waits) / (shortest->end - shortest->first);
    uint64_t count = 0;
    for (uint64_t position = shortest->first; position < shortest->end; position++)
        if (wait_at(record, shortest, position) > mean_ns) {
            trimmed_sum_add(&long_waits, wait_at(record, shortest, position));
            count++;
        }
    record->waiting = part_of_time(record, trimmed_sum_value(&waits));
    record->usual_wait_ns =
        count > LONGEST_LEFT_OUT ? trimmed_sum_value(&long_waits) / (count - LONGEST_LEFT_OUT) : 0;
}

/* False if records or times are missing, because then a rank may wait where it cannot be seen. */
static bool measure_job(struct job_records *job)
{
    struct shortest_durations shortest;
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        const bool has_collectives = comm->count > 0 && find_shortest(comm, &shortest);
        for (struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
            if (at->digest->durations.untimed)
                return false;
            if (has_collectives)
                measure_waits(at, &shortest);
            at->owner->waiting += at->waiting + part_of_time(at, at->digest->durations.p2p_ns);
        }
        if (has_collectives && comm->count < comm->ranks)
            return false;
    }
    return true;
}

/* A rank that merely ends early has short durations too. Only ranks of one host can show that. */
static bool starts_no_later(const struct job_record *record, const struct job_record *other)
{
    const struct snapshot *own = record->snapshot;
    if (strcmp(job_record_head(record)->rank_info.host, job_record_head(other)->rank_info.host) !=
        0)
        return false;
    double later = 0, shorter = 0;
    for (const struct record_op *mine = own->ops; mine < own->ops + own->op_count; mine++) {
        const struct record_op *theirs =
            snapshot_collective(other->snapshot, mine->call.collectives);
        if (mine->call.operation == OPERATION_P2P || !mine->end_ns || !theirs || !theirs->end_ns)
            continue;
        later += (double)mine->start_ns - (double)theirs->start_ns;
        shorter +=
            (double)(theirs->end_ns - theirs->start_ns) - (double)(mine->end_ns - mine->start_ns);
    }
    return shorter > 0 && later < shorter / 2;
}

/* A rank of one of its communicators that waits much more there than it does; or NULL. */
static const struct job_record *find_witness(const struct job_records *job,
                                             const struct job_rank *rank)
{
    const struct job_record *witness = NULL;
    for (const struct job_record *own = job->records; own < job->records + job->record_count;
         own++) {
        const struct job_comm *comm = &job->comms[own->comm];
        for (const struct job_record *at = comm->records;
             own->owner == rank && at < comm->records + comm->count; at++) {
            if (at->waiting - own->waiting < MIN_WAITING / 3)
                continue;
            if (starts_no_later(own, at))
                return NULL;
            witness = !witness || at->waiting > witness->waiting ? at : witness;
        }
    }
    return witness;
}

int find_late_ranks(struct job_records *job, struct late_job_rank late[MAX_LATE_RANKS])
{
    double *waiting = calloc((size_t)job->rank_count + 1, sizeof *waiting);
    if (!waiting || !measure_job(job)) {
        free(waiting);
        return -1;
    }
    for (int i = 0; i < job->rank_count; i++)
        waiting[i] = job->ranks[i].waiting;
    doubles_sort(waiting, (size_t)job->rank_count);
    const double least = waiting[0], usual = waiting[job->rank_count / 2];
    free(waiting);
    int count = 0, tried = 0;
    for (const struct job_rank *rank = job->ranks;
         rank < job->ranks + job->rank_count && tried < 4 * MAX_LATE_RANKS &&
         count < MAX_LATE_RANKS;
         rank++) {
        if (usual - rank->waiting < MIN_WAITING || rank->waiting - least > (usual - least) / 4)
            continue;
        const struct job_record *witness = find_witness(job, rank);
        tried++;
        if (witness)
            late[count++] = (struct late_job_rank){rank->rank_info, witness->usual_wait_ns,
                                                   usual - rank->waiting};
    }
    return count;
}
