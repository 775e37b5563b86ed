/* Saved runs judged against a baseline, or against their fleet. */
#ifndef MUSTER_TOOLS_JUDGE_CURVES_COMPARISON_H
#define MUSTER_TOOLS_JUDGE_CURVES_COMPARISON_H

#include "tools/judge/curves/curve_shape.h"
#include "tools/judge/curves/regression.h"
#include "tools/judge/curves/run_check.h"

/* With fewer runs, no run can be called an outlier. */
enum { MIN_FLEET = 3 };

/* One file. */
struct comparison_input {
    const char *path;
    size_t runs_end;         /* the number of runs up to its end */
    muster_error unreadable; /* as in "'a.log': it holds no run"; empty if it was read */
};

struct comparison_request {
    const struct saved_runs *runs;
    const struct comparison_input *inputs; /* without a fleet, the first is the baseline */
    size_t input_count;
    bool is_fleet;
    bool allows_missing; /* so an input need not have every curve of its reference */
    double tolerance;    /* as a fraction of the reference */
};

/* A text such as "all_reduce float sum". Curves are compared if it is the same. */
struct curve_kind {
    char text[72];
};

/* The curves of one kind, system and engine, and the reference curve that they give. */
struct curve_group {
    struct saved_run system; /* what its runs have in common; it has no rows */
    struct curve curve;      /* has no points if the group gives no reference */
    size_t members;
    size_t far_faster; /* members that are faster than the reference by twice the tolerance */
};

/* One curve of one run, and how it compares. */
struct compared_curve {
    const struct curve *curve;
    struct curve_kind kind;
    struct curve_shape shape;
    size_t input;
    bool is_baseline;
    bool is_second_engine;     /* not judged, as its input also has the engine of the reference */
    struct curve_group *group; /* that it is a member of; or NULL */
    struct curve_group *reference; /* that it was judged against; or NULL */
    struct regression regression;  /* with a reference */
};

struct comparison_finding {
    enum verdict verdict; /* VERDICT_PASS for a warning */
    size_t input;
    const struct saved_run *run; /* NULL if it is about the whole input */
    const char *source;          /* the name of that run or input */
    muster_error sentence;
    const struct compared_curve *curve; /* NULL unless it is about one curve of the run */
};

struct comparison {
    struct comparison_request request;
    enum verdict verdict;
    struct run_check *published; /* by run, in a fleet: against the published figures */
    enum verdict *run_verdicts;  /* by run, with what was found about its input */
    struct comparison_finding *findings;
    int finding_count;
    struct compared_curve *curves; /* those of one kind together, in the order of their runs */
    size_t curve_count;

    struct curves *curves_by_run;
    struct curve_group *groups;
    size_t group_count;
    bool out_of_memory;
};

/* What the request points to must outlive the comparison, which must be freed in either case. */
muster_status comparison_make(struct comparison *comparison,
                              const struct comparison_request *request, muster_error *error);
void comparison_free(struct comparison *comparison);

/*
 * Returns the findings with one verdict, as an object with a key for each sentence. That key's
 * value has a key for each file or run that the sentence is about. Returns NULL if memory runs out.
 */
json_t *comparison_findings_by_text(const struct comparison *comparison, enum verdict verdict);

#endif
