/* The judgement of measured links: which parts are at fault, and what to measure next. */
#ifndef MUSTER_TOOLS_JUDGE_LINKS_LINK_JUDGEMENT_H
#define MUSTER_TOOLS_JUDGE_LINKS_LINK_JUDGEMENT_H

#include "tools/judge/verdict.h"
#include "tools/links/link_graph.h"

/* A link to measure again. The links of one step run at the same time, and belong to one round. */
struct link_retest {
    int step;
    int link;
    uint8_t methods; /* a bit for each */
    uint8_t metrics; /* a metric_bit for each */
    bool alone;
};

/* Start from zeros. */
struct link_judgement {
    enum verdict verdict;
    struct link_findings findings;

    /* Sorted by step. A finding that waits for a retest is PROBLEM_UNMEASURED. */
    struct link_retest *retests;
    int retest_count;
};

/* Replaces the judgement. The graph must have its usual figures; see link_thresholds_set_usual. */
muster_status link_judgement_make(struct link_judgement *judgement, const struct link_graph *graph,
                                  muster_error *error);

void link_judgement_free(struct link_judgement *judgement);

#endif
