/* The judgement of an acceptance: its checks, the parts at fault, and the verdict. */
#ifndef MUSTER_TOOLS_JUDGE_ACCEPT_CHECKS_H
#define MUSTER_TOOLS_JUDGE_ACCEPT_CHECKS_H

#include "common/error.h"
#include "tools/accept/acceptance.h"
#include "tools/judge/part.h"
#include "tools/judge/verdict.h"

/* How much a check that does not pass knows about the part at fault. */
enum naming {
    NAMES_NOTHING, /* it sees only an effect, and its `blame` is a guess */
    NAMES_HOST,    /* a part of that host, which another check may name */
    NAMES_PART
};

/* The texts point into the acceptance, and may be NULL. */
struct suspect {
    enum naming naming;
    enum blame blame;
    bool in_doubt;
    bool may_be_engine;                /* nothing but Muster's engine shows it */
    const char *hosts[2], *devices[2]; /* the second for the far end of a link */
    const char *bus;
    const json_t *of_links; /* the finding of `muster links`, which has all hosts and devices */
};

struct check {
    const char *id; /* which scripts rely on */
    bool advisory;
    enum verdict outcome;
    muster_error subject, measured, needed, source, advice;
    muster_error brief; /* of one that passes: what the terminal shows; may be empty */
    struct suspect suspect;
    bool needs_rate; /* `needed` is a figure in GB/s */

    /* Each part at fault has one check for which this is set. The others that name it repeat it. */
    bool is_finding, repeats_finding;
};

/* Start from zeros. */
struct checks {
    struct check *list; /* from causes to their effects */
    int count;
    enum verdict verdict;
    const struct check *decider; /* the first of the worst findings; NULL for a pass */
    bool judged_speed;           /* some rate was compared with a figure from outside this run */
    bool out_of_memory;
};

/* Replaces the checks. The acceptance must outlive them. */
muster_status judge_acceptance(struct checks *checks, const struct acceptance *acceptance,
                               muster_error *error);
void checks_free(struct checks *checks);

/* ---- For the files that judge. */

void checks_add(struct checks *checks, const struct check *check);

/* Whether a required check has failed and named a part of the hardware. */
bool checks_blame_hardware(const struct checks *checks);

/* Why a step has not been taken. */
muster_error checks_excuse(const struct acceptance *acceptance);

enum nccl_opinion { NCCL_UNKNOWN, NCCL_PASSES, NCCL_FAILS };

/* Whether all of NCCL's sweeps finished, with right data and at the needed speed. */
enum nccl_opinion nccl_opinion_of(const struct acceptance *acceptance);

/*
 * Decides a check that Muster's engine has not passed. It fails if other evidence points at the
 * hardware. Where NCCL passes it is inconclusive, and without NCCL its outcome is `alone`.
 * Under --engine nccl it always fails.
 */
void checks_attribute(const struct checks *checks, const struct acceptance *acceptance,
                      enum nccl_opinion nccl, enum verdict alone, struct check *check);

/* For a check that names no part: the engine, the one host, or the cluster. */
void checks_guess_place(const struct acceptance *acceptance, bool is_engine, struct check *check);

/* Whether a finding of `muster links` shows only through the engine. */
bool finding_is_of_engine(const json_t *finding);

void check_hosts(struct checks *checks, const struct acceptance *acceptance);
void check_links(struct checks *checks, const struct acceptance *acceptance,
                 enum nccl_opinion nccl);
void check_runs(struct checks *checks, const struct acceptance *acceptance, enum nccl_opinion nccl);
void check_speed(struct checks *checks, const struct acceptance *acceptance,
                 enum nccl_opinion nccl);

/* The longest time in which the soak was slow. */
struct slowdown {
    int points; /* 0 if it never was */
    uint64_t from_us, to_us;
    bool lasts_to_end;
    struct soak_point worst;
    double usual; /* of that point's collective */
};

struct slowdown soak_find_slowdown(const struct acceptance *acceptance);

/* "12:00:03 UTC, 21 s into the soak". */
muster_error soak_name_time(const struct acceptance *acceptance, uint64_t unix_us);

void check_soak_speed(struct checks *checks, const struct acceptance *acceptance,
                      enum nccl_opinion nccl);

#endif
