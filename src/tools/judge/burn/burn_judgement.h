/* The judgement of a burn: each GPU's rates against those of its peers, the findings, the verdict.
 */
#ifndef MUSTER_TOOLS_JUDGE_BURN_BURN_JUDGEMENT_H
#define MUSTER_TOOLS_JUDGE_BURN_BURN_JUDGEMENT_H

#include "tools/burn/results.h"
#include "tools/judge/verdict.h"

enum burn_problem {
    BURN_WRONG_GEMM,
    BURN_WRONG_MEMORY,
    BURN_WRONG_LINKS,
    BURN_SLOW_GEMM,
    BURN_SLOW_MEMORY,
    BURN_THROTTLED,
    BURN_COUNTER,
    BURN_UNTESTED,
    BURN_UNFINISHED,
    BURN_PROBLEMS
};

static const char *const burn_problem_keys[BURN_PROBLEMS] = {
    "wrong_gemm", "wrong_memory", "wrong_links", "slow_gemm", "slow_memory",
    "throttled",  "counter",      "untested",    "unfinished"};

enum { NO_RANK = -1, NO_LOAD = -1 };

struct burn_finding {
    enum burn_problem problem;
    enum verdict outcome; /* VERDICT_PASS for a warning */
    int rank;             /* whose device is at fault */
    int load;
    muster_error text;
    const char *advice;
    const struct counter_rise *rise; /* in the results; or NULL */
};

/* Start from zeros. */
struct burn_judgement {
    enum verdict verdict;
    struct burn_finding *findings; /* the worst come first */
    int finding_count;

    /* By rank and load: the rate over the median rate of its peers; or 0 if it was not compared. */
    double (*relative)[LOADS];
    bool has_compared;
    bool out_of_memory;
};

/* Free the judgement even if this fails. */
muster_status burn_judgement_make(struct burn_judgement *judgement,
                                  const struct burn_results *results, muster_error *error);
void burn_judgement_free(struct burn_judgement *judgement);

#endif
