/* Diagnosing a stall or a failure. This is a pure function of the snapshots, live or from files. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_DIAGNOSIS_H
#define MUSTER_ENGINE_DIAGNOSIS_DIAGNOSIS_H

#include "common/run_fact/fact_list.h"
#include "engine/diagnosis/format.h"
#include "engine/diagnosis/snapshot.h"

/* Without a timeout, a wait of this length counts as a stall. */
#define STALL_NS (2 * NS_PER_S)

enum { MAX_SIBLINGS = 16 };

/* What is known of each rank. */
struct evidence {
    int ranks;
    const struct record_rank_info *rank_infos;
    uint64_t stall_ns;                            /* a wait of this length is a stall */
    struct snapshot *snapshots[RECORD_MAX_RANKS]; /* NULL where there is none */
    uint8_t liveness[RECORD_MAX_RANKS];

    /*
     * The rest comes from the job's other communicators, if they are known. A sibling is a rank of
     * another communicator of the same size. Such communicators often make the same calls.
     */
    const struct snapshot *siblings[MAX_SIBLINGS];
    int sibling_count;
    bool awaits_missing_rank; /* a rank has stalled in a wait for a rank that has no record */

    /* Waits form a circle through several communicators, which has begun, or may have begun, here.
     */
    enum { CIRCLE_NONE, CIRCLE_MAY_BEGIN, CIRCLE_BEGINS } circle;
};

/* Among the causes of a job's communicators, those of the highest weight explain the others. */
enum cause_weight {
    WEIGHT_NONE,
    WEIGHT_ASIDE,       /* a fault that the job has long survived */
    WEIGHT_ELSEWHERE,   /* the cause lies in another communicator */
    WEIGHT_UNEXPLAINED, /* all ranks have started the operation, and it does not end */
    WEIGHT_IDLE,        /* a rank does not do its part */
    WEIGHT_LOST,        /* a process or a link */
    WEIGHT_MISMATCH
};

struct cause {
    unsigned kinds;        /* a bit for each kind that fits the evidence */
    bool in_doubt;         /* more than one kind fits, or any of the ranks may be at fault */
    struct rank_set ranks; /* at fault, or at the ends of the link */
    enum cause_weight weight;
    char text[600];

    /* These fields describe a link. */
    int peer; /* the rank that has `peer_nics`, or that receives; else -1 */
    bool no_rail;
    char nics[2 * NIC_NAME_SIZE];
    char peer_nics[2 * NIC_NAME_SIZE];
};

enum { MAX_CAUSES = 6, DIAGNOSIS_TEXT_SIZE = 4608 };

struct diagnosis {
    int cause_count; /* 0 if the evidence shows nothing wrong */
    int causes_left_out;
    struct cause causes[MAX_CAUSES];
    struct cause rest; /* the kinds and ranks of the causes left out */
    struct rank_set waiters;
    bool stalled;
    char headline[256];
};

/* Adds to `liveness` what each rank has found out about the other ranks. */
void diagnosis_add_reported_liveness(struct evidence *evidence);

void diagnosis_make(struct diagnosis *diagnosis, const struct evidence *evidence);

static inline const char *diagnosis_label(bool in_doubt)
{
    return in_doubt ? "cause (the evidence fits several)" : "cause";
}

/* Writes whole lines, or nothing if there is no cause. */
void diagnosis_write(const struct diagnosis *diagnosis, const struct record_rank_info *rank_infos,
                     char text[DIAGNOSIS_TEXT_SIZE]);

/* Converts the causes to facts, with one more for the causes left out. Returns their number. */
int diagnosis_to_facts(const struct diagnosis *diagnosis, const struct evidence *evidence,
                       struct fact_entry causes[MAX_CAUSES + 1]);

/* Keeps the more conclusive of two findings about a rank. */
static inline void diagnosis_merge_liveness(uint8_t *known, enum liveness found)
{
    *known = found > *known ? found : *known;
}

#endif
