/* Linking the records of a job across its communicators. */
#include "tools/analyze/job.h"

#include <stdlib.h>

#include "common/error.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* If NCCL has not told the number of ranks, it is the least that fits the records. */
static int count_ranks(const struct job_comm *comm)
{
    const struct comm_records *files = comm->files;
    if (!(files->records->head.flags & RECORD_RANKS_UNKNOWN))
        return (int)files->records->head.ranks;
    size_t highest = files->records[files->count - 1].head.rank;
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
        const struct record_front *front = &at->snapshot->front;
        for (int i = 0; i < MAX_CHANNELS; i++)
            highest = size_max(highest,
                               front->waits[i].peer == RECORD_ANY_PEER ? 0 : front->waits[i].peer);
        for (int i = 0; i < RECORD_CONNECTIONS; i++)
            highest = size_max(highest, front->connections[i].peer);
        for (int i = 0; i < RECORD_OUTAGES; i++)
            highest = size_max(highest, front->network.outages[i].peer);
        for (int i = 0; i < RECORD_NICS; i++)
            highest = size_max(highest, front->network.nics[i].peer);
    }
    return (int)highest + 1;
}

static void add_comm(struct job_records *job, const struct comm_records *files)
{
    struct job_comm *comm = &job->comms[job->comm_count];
    *comm = (struct job_comm){files, &job->records[job->record_count],
                              .from_nccl = record_is_from_nccl(&files->records->head)};
    for (struct indexed_record *file = files->records; file < files->records + files->count; file++)
        if (indexed_record_snapshot(file))
            comm->records[comm->count++] = (struct job_record){
                file->digest, indexed_record_snapshot(file), .comm = job->comm_count};
    comm->ranks = count_ranks(comm);
    if (!job->largest || comm->ranks > job->largest->ranks)
        job->largest = comm;
    job->record_count += comm->count;
    job->comm_count++;
}

/* ---- Which records are of the same rank of the job */

static int by_device(const void *a, const void *b)
{
    const struct job_record *one = *(struct job_record *const *)a;
    const struct job_record *other = *(struct job_record *const *)b;
    const struct record_rank_info *mine = &job_record_head(one)->rank_info;
    const struct record_rank_info *theirs = &job_record_head(other)->rank_info;
    return mine->process != theirs->process ? ORDER(mine->process, theirs->process)
                                            : ORDER(mine->device, theirs->device);
}

static int by_device_and_comm(const void *a, const void *b)
{
    const int order = by_device(a, b);
    return order ? order : ORDER(*(struct job_record *const *)a, *(struct job_record *const *)b);
}

static unsigned own_job_rank(const struct job_record *record)
{
    const struct record_head *head = job_record_head(record);
    return head->rank_info.job_rank == RECORD_NO_JOB_RANK ? head->rank : head->rank_info.job_rank;
}

static int by_job_rank(const void *a, const void *b)
{
    return ORDER(own_job_rank(*(struct job_record *const *)a),
                 own_job_rank(*(struct job_record *const *)b));
}

/* Of communicators of the same size, the oldest gives the number. */
static void add_rank(struct job_records *job, struct job_record **records, int count)
{
    struct job_rank *rank = &job->ranks[job->rank_count++];
    const struct job_record *main = records[0];
    for (int i = 1; i < count; i++) {
        const int order = ORDER(job->comms[records[i]->comm].ranks, job->comms[main->comm].ranks);
        main = order > 0 || (order == 0 && records[i] < main) ? records[i] : main;
    }
    const uint16_t number = (uint16_t)own_job_rank(main);
    rank->rank_info = &job_record_head(main)->rank_info;
    for (int i = 0; i < count; i++) {
        struct snapshot *snapshot = records[i]->snapshot;
        snapshot->front.head.rank_info.job_rank = number;
        records[i]->owner = rank;
        rank->last_end_ns = size_max(rank->last_end_ns, snapshot_last_end(snapshot));
        rank->failed_ns = size_max(rank->failed_ns, snapshot->front.failure.at_ns);
    }
}

/* A device of a process is one rank, unless several ranks of one communicator share it. */
static void add_ranks_of_device(struct job_records *job, struct job_record **records, int count)
{
    bool is_shared = false;
    for (int i = 1; i < count; i++)
        is_shared |= records[i]->comm == records[i - 1]->comm;
    if (is_shared)
        qsort(records, (size_t)count, sizeof(struct job_record *), by_job_rank);
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && (!is_shared || by_job_rank(&records[first], &records[end]) == 0))
            end++;
        add_rank(job, records + first, end - first);
    }
}

static muster_status link_ranks(struct job_records *job, muster_error *error)
{
    const int count = job->record_count;
    struct job_record **sorted = calloc((size_t)count + 1, sizeof(struct job_record *));
    if (!sorted)
        return FAIL_MEMORY(error, "out of memory");
    for (int i = 0; i < count; i++)
        sorted[i] = &job->records[i];
    qsort(sorted, (size_t)count, sizeof(struct job_record *), by_device_and_comm);
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && by_device(&sorted[first], &sorted[end]) == 0)
            end++;
        add_ranks_of_device(job, sorted + first, end - first);
    }
    free(sorted);
    return MUSTER_OK;
}

muster_status job_records_load(struct job_records *job, muster_error *error)
{
    const struct record_index *index = job->index;
    size_t comms = 1, records = 1;
    TRY(record_index_load(job->index, job->number, error));
    for (const struct comm_records *at = index->comms; at < index->comms + index->comm_count;
         at++) {
        comms += at->job == job->number;
        records += at->job == job->number ? (size_t)at->count : 0;
    }
    job->comms = calloc(comms, sizeof *job->comms);
    job->records = calloc(records, sizeof *job->records);
    job->ranks = calloc(records, sizeof *job->ranks);
    if (!job->comms || !job->records || !job->ranks)
        return FAIL_MEMORY(error, "out of memory");
    for (const struct comm_records *at = index->comms; at < index->comms + index->comm_count; at++)
        if (at->job == job->number)
            add_comm(job, at);
    return link_ranks(job, error);
}

void job_records_free(struct job_records *job)
{
    free(job->comms);
    free(job->records);
    free(job->ranks);
}

static int by_rank(const void *rank, const void *record)
{
    return *(const int *)rank - (int)job_record_head(record)->rank;
}

struct job_record *job_comm_record(const struct job_comm *comm, int rank)
{
    return bsearch(&rank, comm->records, (size_t)comm->count, sizeof *comm->records, by_rank);
}

/* ---- The evidence of one communicator */

/* Only if the communicator holds the whole job in its order does a rank's place give its number. */
static void name_ranks(const struct job_records *job, const struct job_comm *comm,
                       struct record_rank_info *rank_infos)
{
    const struct comm_records *files = comm->files;
    bool is_whole_job = comm->ranks == job->largest->ranks && comm->ranks >= job->rank_count;
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++)
        is_whole_job &= job_record_head(at)->rank == job_record_head(at)->rank_info.job_rank;
    for (int rank = 0; rank < comm->ranks; rank++)
        rank_infos[rank] =
            files->rank_infos ? files->rank_infos[rank]
                              : (struct record_rank_info){
                                    .job_rank = is_whole_job ? (uint16_t)rank : RECORD_NO_JOB_RANK};
    for (struct indexed_record *file = files->records; file < files->records + files->count; file++)
        rank_infos[file->head.rank] =
            file->digest ? file->digest->snapshot.front.head.rank_info : file->head.rank_info;
}

/* Sibling communicators are made together, so they lie near each other in the order of age. */
static void find_siblings(const struct job_records *job, const struct job_comm *comm,
                          struct evidence *evidence)
{
    const int own = (int)(comm - job->comms);
    evidence->sibling_count = 0;
    for (int step = 1; step <= 8 * MAX_SIBLINGS && evidence->sibling_count < MAX_SIBLINGS; step++) {
        const int other = step % 2 ? own + (step + 1) / 2 : own - step / 2;
        if (other >= 0 && other < job->comm_count && job->comms[other].ranks == comm->ranks &&
            job->comms[other].count > 0)
            evidence->siblings[evidence->sibling_count++] = job->comms[other].records->snapshot;
    }
}

void job_comm_evidence(const struct job_records *job, const struct job_comm *comm,
                       struct evidence *evidence, struct record_rank_info *rank_infos)
{
    evidence->ranks = comm->ranks;
    evidence->rank_infos = rank_infos;
    evidence->stall_ns = job_stall_ns(job, comm);
    evidence->awaits_missing_rank = job->awaits_missing_rank;
    evidence->circle = comm->circle;
    memset(evidence->snapshots, 0, (size_t)comm->ranks * sizeof(struct snapshot *));
    memset(evidence->liveness, LIVENESS_UNKNOWN, (size_t)comm->ranks);
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++)
        evidence->snapshots[job_record_head(at)->rank] = at->snapshot;
    name_ranks(job, comm, rank_infos);
    find_siblings(job, comm, evidence);
}
