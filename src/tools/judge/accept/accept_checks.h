/* The judgement of an acceptance: its checks, the parts at fault, and the verdict. */
#ifndef MUSTER_TOOLS_JUDGE_ACCEPT_ACCEPT_CHECKS_H
#define MUSTER_TOOLS_JUDGE_ACCEPT_ACCEPT_CHECKS_H

#include "common/error.h"
#include "tools/accept/acceptance.h"
#include "tools/judge/blame.h"
#include "tools/judge/verdict.h"

/* How much a check that does not pass knows about the part at fault. */
enum suspect_scope {
    SUSPECT_UNKNOWN, /* it sees only an effect, and its `blame` is a guess */
    SUSPECT_HOST,    /* a part of that host, which another check may name */
    SUSPECT_PART
};

/* The texts point into the acceptance, and may be NULL. */
struct suspected_part {
    enum suspect_scope scope;
    enum blame blame;
    bool in_doubt;
    bool may_be_engine;                /* nothing but Muster's engine shows it */
    const char *hosts[2], *devices[2]; /* the second for the far end of a link */
    const char *bus;
    const json_t *links_finding; /* of `muster links`; it has all hosts and devices */
};

struct accept_check {
    const char *id; /* which scripts rely on */
    bool advisory;
    enum verdict outcome;
    muster_error subject, measured, needed, source, advice;
    muster_error brief; /* what the terminal shows if the check passes; may be empty */
    struct suspected_part suspect;
    const json_t *doctor_finding, *sweep; /* the JSON in which it shows; either may be NULL */
    const json_t *burn_finding;           /* of `muster burn`; or NULL */
    bool needs_rate;                      /* `needed` is a figure in GB/s */

    /* One check of each faulty part is its finding. The part's other checks repeat the finding. */
    bool is_finding, repeats_finding;
};

enum nccl_outcome { NCCL_UNKNOWN, NCCL_PASSES, NCCL_FAILS };

/* Start from zeros. */
struct accept_checks {
    struct accept_check *list; /* from causes to their effects */
    int count;
    enum verdict verdict;
    const struct accept_check *deciding_check; /* the first of the worst findings; or NULL */
    bool judged_speed; /* some rate was compared with a figure from outside this run */
    enum nccl_outcome nccl;
    bool out_of_memory;
};

/* Replaces the checks. The acceptance must outlive them. */
muster_status accept_checks_judge(struct accept_checks *checks, const struct acceptance *acceptance,
                                  muster_error *error);
void accept_checks_free(struct accept_checks *checks);

/* ---- For the *_checks.c files */

void accept_checks_add(struct accept_checks *checks, const struct accept_check *check);

/* Whether a required check has failed and named a part of the hardware. */
bool accept_checks_blame_hardware(const struct accept_checks *checks);

/* Says why a step has not run. */
muster_error accept_checks_skip_text(const struct acceptance *acceptance);

/* Whether all of NCCL's sweeps finished, with right data and at the needed speed. */
enum nccl_outcome speed_checks_nccl_outcome(const struct acceptance *acceptance);

/*
 * Sets the outcome of a check that Muster's engine has not passed. The check fails if other
 * evidence points at the hardware. It is inconclusive if NCCL passes, and without NCCL its outcome
 * is `alone`. Under --engine nccl it always fails.
 */
void accept_checks_attribute(const struct accept_checks *checks,
                             const struct acceptance *acceptance, enum nccl_outcome nccl,
                             enum verdict alone, struct accept_check *check);

/* Guesses the part for a check that names none: the engine, the only host, or the cluster. */
void accept_checks_guess_part(const struct acceptance *acceptance, bool is_engine,
                              struct accept_check *check);

/* Whether a finding of `muster links` shows only through the engine. */
bool link_checks_is_engine_only(const json_t *finding);

void host_checks_add(struct accept_checks *checks, const struct acceptance *acceptance);
void link_checks_add(struct accept_checks *checks, const struct acceptance *acceptance);
void counter_checks_add(struct accept_checks *checks, const struct acceptance *acceptance);
void burn_checks_add(struct accept_checks *checks, const struct acceptance *acceptance);
void benchmark_checks_add(struct accept_checks *checks, const struct acceptance *acceptance);
void speed_checks_add(struct accept_checks *checks, const struct acceptance *acceptance);

/* The longest period in which the soak was slow. */
struct soak_slowdown {
    int points; /* 0 if it never was */
    uint64_t from_us, to_us;
    bool lasts_to_end;
    struct soak_point worst;
    double usual; /* of that point's collective */
};

struct soak_slowdown soak_checks_find_slowdown(const struct acceptance *acceptance);

/* Returns a text such as "12:00:03 UTC, 21 s into the soak". */
muster_error soak_checks_time_text(const struct acceptance *acceptance, uint64_t unix_us);

void soak_checks_add(struct accept_checks *checks, const struct acceptance *acceptance);

#endif
