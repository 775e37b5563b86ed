/* Comparing what `muster accept` said with the truth. The rules are in main.c's help. */
#ifndef MUSTER_TESTS_VERDICTS_SCORE_H
#define MUSTER_TESTS_VERDICTS_SCORE_H

#include "tests/verdicts/cluster.h"

/* From NAMED_EXACTLY to NOT_NAMED the measurements can tell the part. The others say why not. */
enum fault_result {
    NAMED_EXACTLY,
    NAMED_LOOSELY,
    NOT_NAMED,
    TOO_MILD,
    EITHER_END,
    HIDDEN,
    ONLY_IN_SWEEPS,
    NO_SECOND_LIBRARY,
    FAULT_RESULTS
};

enum mistake { FALSE_PASS, FALSE_ALARM, MISSED_PART, HEALTHY_PART, ENGINE_FAILS, MISTAKES };

/* Plain bytes, which a worker shares with its parent. */
struct cluster_score {
    bool is_done;
    int hosts, fault_count;
    bool has_serious_fault, has_only_engine_bugs;
    bool mistakes[MISTAKES];
    struct {
        int kind;
        bool is_serious;
        enum fault_result result;
    } faults[MAX_FAULTS];
    muster_error truth, said;
};

/* After the acceptance, whose document this is. */
struct cluster_score score_cluster(struct cluster *cluster, const json_t *document);

#endif
