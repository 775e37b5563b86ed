/*
 * Finding the faulty parts of a fleet. The isolation plans a round of jobs, takes their results,
 * and plans the next round. It starts nothing and reads nothing, so the same results always lead to
 * the same rounds. A run resumes by giving it the saved results again.
 *
 * One good result shows that a part is good. A part is blamed only if it stays bad with several
 * partners that are known to be good, and where our other jobs cannot have slowed it. Suspects
 * share their rounds, whose number grows with the logarithm of the number of hosts.
 */
#ifndef MUSTER_TOOLS_JUDGE_FLEET_ISOLATION_H
#define MUSTER_TOOLS_JUDGE_FLEET_ISOLATION_H

#include "tools/judge/verdict.h"
#include "tools/links/link_graph.h"

/* A rail is all NICs of one name. The caller numbers the names. */
enum { FLEET_MAX_RAILS = 64, FLEET_MAX_LEVELS = 4, NO_HOST = -1, NO_LEVEL = -1 };

struct fleet_setup {
    int host_count; /* at most MOST_HOSTS */
    int max_ranks;  /* of one job */

    /*
     * Level 0 is the leaf switches, and level 1 the switches above them. For each host, a level has
     * the first host below the same switches, or NO_HOST if the layout lacks the host. There are no
     * levels without a layout.
     */
    int levels;
    const int *domains[FLEET_MAX_LEVELS];
    double blocking[FLEET_MAX_LEVELS]; /* how much narrower than the hosts' ports the uplinks are */
};

enum fleet_job_kind {
    JOB_ALONE, /* accepts one host */
    JOB_PROBE, /* shows that one host still starts a program */
    JOB_PAIR,  /* measures the rails between two hosts */
    JOB_LOAD,  /* measures the rails of many pairs at once */
    JOB_GROUP, /* accepts a few hosts together */
    JOB_WHOLE, /* runs all_reduce on many hosts */
    JOB_KINDS
};

/* Rounds count from 1, so zeros stand for no job. */
struct fleet_job_id {
    int round, index;
};

struct fleet_job {
    enum fleet_job_kind kind;
    struct fleet_job_id id;
    const int *hosts; /* for JOB_PAIR and JOB_LOAD, each pair in turn */
    int host_count;
};

/* Of two tries, the end that is later in this list counts. */
enum fleet_job_end {
    END_NOT_RUN,     /* for a reason that says nothing against its hosts, such as a full queue */
    END_NOT_STARTED, /* a host is down, or does not start programs */
    END_UNFINISHED,  /* it hung, or ended without a result */
    END_DONE,
    JOB_ENDS
};

enum { RATE_ONE_WAY, RATE_BOTH_WAYS, FLOW_RATES };

/* One rail between two hosts. */
struct fleet_flow {
    int hosts[2], rails[2];
    enum link_problem problem; /* that its own job has found; PROBLEMS if there is none */
    float rates[FLOW_RATES];   /* of its slower direction, in GB/s; 0 if it has failed */
    float rated;               /* 0 if it has no rated speed */
    float tolerance;           /* how far below the usual rate it may be, as a share of that rate */
    bool is_tcp;
};

/* A host that a job's own judge has blamed without doubt. */
struct fleet_culprit {
    int host;
    enum blame blame;
    int item; /* the index of that finding */
};

struct fleet_result {
    enum fleet_job_end end;
    bool is_final; /* another try would end alike */

    /* The rest is for END_DONE. */
    enum verdict verdict;
    enum blame blame; /* of the finding that decided the verdict */
    bool is_grave;    /* a later pass does not excuse it, as with wrong data */
    int ranks;        /* for JOB_ALONE: of that host */
    double busbw;     /* for JOB_WHOLE; 0 where it has no reference, as in host memory */
    struct fleet_flow *flows;
    int flow_count;
    struct fleet_culprit *culprits;
    int culprit_count;
};

enum fleet_symptom {
    SYMPTOM_NO_RESULT,   /* its job has said why */
    SYMPTOM_NO_HOST_RAN, /* likewise, for every host of the fleet */
    SYMPTOM_JOB_FAILS,   /* its job has a verdict other than PASS */
    SYMPTOM_NAMED,       /* by `item` of its job's findings */
    SYMPTOM_FLOW,        /* `problem`, on `rails` */
    SYMPTOM_NO_RAIL,     /* `rails` are down or missing */
    SYMPTOM_SLOW_COLLECTIVE,
    SYMPTOM_NOT_IN_LAYOUT,
    SYMPTOM_UNTESTED
};

struct fleet_finding {
    enum fleet_job_kind kind; /* of the jobs that show it */
    enum fleet_symptom symptom;
    enum link_problem problem;
    enum blame blame;
    enum verdict outcome;
    bool in_doubt;
    bool is_unproven;         /* it was slow only while other pairs may have disturbed it */
    struct host_set hosts[2]; /* the second only for the far side of a link or a trunk */
    uint64_t rails;
    int level;       /* of the switches that it names; or NO_LEVEL */
    double fraction; /* of the rate that it should have; 0 if it is not about a rate */
    struct fleet_job_id job;
    int item;
};

/* What limits the meaning of a verdict. */
enum fleet_note {
    NOTE_ONE_HOST,
    NOTE_NO_LAYOUT,
    NOTE_NO_RATED_SPEED,
    NOTE_PARTLY_LOADED,
    NOTE_SPLIT_JOB,
    NOTE_HOSTS_LEFT_OUT,
    NOTE_PASSED_LATER,
    NOTE_SPEED_NOT_JUDGED,
    FLEET_NOTES
};

struct isolation {
    struct fleet_setup setup;
    struct fleet_job *jobs; /* of this round; no host is in two of them */
    int job_count;
    int rounds, all_jobs; /* so far */
    int fewest_ranks;     /* of a host that is in use */
    uint64_t rails;       /* that a host should have */
    struct fleet_finding *findings;
    int finding_count;
    bool notes[FLEET_NOTES];
    bool has_no_host; /* that has run a job; the only finding is then SYMPTOM_NO_HOST_RAN */
    struct isolation_state *state;
};

/* Close it whether or not this succeeds. */
muster_status isolation_open(struct isolation *isolation, const struct fleet_setup *setup,
                             muster_error *error);

/* Sets the jobs of the next round. When there are none, the findings are complete. */
muster_status isolation_plan(struct isolation *isolation, muster_error *error);

/* Call it for each job of the round, in their order. */
muster_status isolation_record(struct isolation *isolation, const struct fleet_job *job,
                               const struct fleet_result *result, muster_error *error);

void isolation_close(struct isolation *isolation);

#endif
