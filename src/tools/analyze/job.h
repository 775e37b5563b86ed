/* The records of one job, linked across its communicators. */
#ifndef MUSTER_TOOLS_ANALYZE_JOB_H
#define MUSTER_TOOLS_ANALYZE_JOB_H

#include "engine/diagnosis/diagnosis.h"
#include "tools/analyze/record_index.h"

/* A GPU or a thread of the job. It has a record in each of its communicators. */
struct job_rank {
    const struct record_rank_info *rank_info;
    uint64_t last_end_ns; /* of its latest operation in any communicator, on its own clock */
    uint64_t failed_ns;   /* likewise of its latest failure; 0 for none */

    /* Its longest wait, or NULL; and the index of that wait's communicator. */
    const struct record_wait *wait;
    int wait_comm;

    double waiting; /* the part of its time that it waits for other ranks */
};

/* One rank of one communicator, if it has a usable record. */
struct job_record {
    struct record_digest *digest;
    struct snapshot *snapshot;
    struct job_rank *owner;
    int comm;
    enum liveness loss; /* LIVENESS_UNKNOWN, unless find_first_loss has found it lost */
    double waiting;     /* as in struct job_rank, but in this communicator */
    uint64_t usual_wait_ns;
};

struct job_comm {
    const struct comm_records *files;
    struct job_record *records; /* by rising rank */
    int count;
    int ranks;
    bool from_nccl;
    int circle; /* as in struct evidence */
};

struct job_records {
    struct record_index *index;
    int number;             /* as in struct comm_records */
    uint64_t stall_ns;      /* 0 for the defaults of job_stall_ns */
    struct job_comm *comms; /* oldest first */
    int comm_count;
    const struct job_comm *largest;
    struct job_record *records; /* communicator by communicator */
    int record_count;
    struct job_rank *ranks;
    int rank_count;
    bool awaits_missing_rank; /* as in struct evidence */
};

/*
 * No wait of NCCL expires, and a rank may keep the others waiting for some seconds while it loads
 * data or compiles. So its jobs get more time than the engine's benchmarks.
 */
#define LONG_STALL_NS (10 * NS_PER_S)

static inline uint64_t job_stall_ns(const struct job_records *job, const struct job_comm *comm)
{
    return job->stall_ns ? job->stall_ns : comm->from_nccl ? LONG_STALL_NS : STALL_NS;
}

/*
 * Set the first three fields, and leave the others zero. It loads the records, and numbers each
 * rank as its largest communicator does. Free the job even after a failure.
 */
muster_status job_records_load(struct job_records *job, muster_error *error);

void job_records_free(struct job_records *job);

/* NULL if that rank has no usable record. */
struct job_record *job_comm_record(const struct job_comm *comm, int rank);

/* Fills in what the communicator's records say, but not the liveness. */
void job_comm_evidence(const struct job_records *job, const struct job_comm *comm,
                       struct evidence *evidence, struct record_rank_info *rank_infos);

static inline const struct record_head *job_record_head(const struct job_record *record)
{
    return &record->snapshot->front.head;
}

/* Whether the program has closed or aborted this communicator, and has gone on with others. */
static inline bool job_record_is_superseded(const struct job_record *record)
{
    const uint64_t closed_ns = record->snapshot->front.heartbeat.closed_ns;
    return closed_ns && record->owner->last_end_ns > clock_add(closed_ns, NS_PER_S);
}

/* In first_loss.c: among NCCL's records, marks those of the process that died or froze first. */
void find_first_loss(struct job_records *job);

/*
 * In call_order.c. Both communicators have ranks that wait. Returns by how many votes the awaited
 * call of `first` comes before that of `second`.
 */
int vote_on_call_order(const struct job_records *job, const struct job_comm *first,
                       const struct job_comm *second);

/* In late_ranks.c. */
enum { MAX_LATE_RANKS = 16 };

struct late_job_rank {
    const struct record_rank_info *rank_info;
    uint64_t late_ns;
    double waiting; /* the part of their time that the other ranks wait for it */
};

/* Returns how many ranks make the rest of the job wait; or -1 if the records cannot show that. */
int find_late_ranks(struct job_records *job, struct late_job_rank late[MAX_LATE_RANKS]);

#endif
