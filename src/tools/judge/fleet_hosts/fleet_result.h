/* What a folder of results says about a fleet. `muster fleet judge` is a pure function of it. */
#ifndef MUSTER_TOOLS_JUDGE_FLEET_HOSTS_FLEET_RESULT_H
#define MUSTER_TOOLS_JUDGE_FLEET_HOSTS_FLEET_RESULT_H

#include "common/error.h"
#include "tools/judge/verdict.h"
#include "tools/readers/saved_run.h"

enum result_kind {
    RESULT_RUN, /* one run of a benchmark */
    RESULT_ACCEPTANCE,
    RESULT_LINKS,
    RESULT_BURN,
    RESULT_FLEET_RUN, /* what `muster fleet run` found between hosts */
    RESULT_FLAW       /* a file or folder that should have given a result */
};

struct fleet_result {
    enum result_kind kind;
    char *path;          /* below the folder */
    json_t *hosts;       /* the names of those that it is known to have tested */
    int host_count;      /* more than the names if a log's list of devices is shortened */
    bool is_named;       /* the layout of `fleet run` names its host, whatever the file says */
    json_t *findings;    /* its own, with the keys of an acceptance's findings; NULL for a run */
    json_t *inventories; /* of its hosts, as in tools/evidence/inventory.h; may be NULL */
    char started[32];    /* of an acceptance; otherwise empty */
    struct saved_runs runs;
};

/* Start from zeros. */
struct fleet_results {
    struct fleet_result *list;
    int count;
    json_t *expected;   /* the names of the hosts that must have a result; may be NULL */
    bool is_unfinished; /* `fleet run` may not have come to all of them */
    json_t *notes;      /* sentences */
    json_t *not_read;   /* the paths of files that are no results */
};

/*
 * Each fills in all but the path, and the result must be freed in either case. A document is
 * MUSTER_INVALID if its version is unknown. Its verdict is that of `muster report`.
 */
muster_status fleet_result_of_document(struct fleet_result *result, enum result_kind kind,
                                       const json_t *document, muster_error *error);

/* Takes over the run, and leaves zeros in its place. */
muster_status fleet_result_of_run(struct fleet_result *result, struct saved_run *run,
                                  muster_error *error);
muster_status fleet_result_of_flaw(struct fleet_result *result, enum verdict verdict,
                                   const char *text, muster_error *error);

void fleet_result_free(struct fleet_result *result);
void fleet_results_free(struct fleet_results *results);

/* A finding that names no part. VERDICT_PASS stands for a warning. */
json_t *fleet_finding_make(enum verdict verdict, const char *check, const char *text);
enum verdict fleet_finding_verdict(const json_t *finding);

#endif
