/* A verdict and its evidence as one HTML page that needs nothing else, and as JUnit's XML. */
#ifndef MUSTER_TOOLS_REPORT_PAGE_H
#define MUSTER_TOOLS_REPORT_PAGE_H

#include <stdio.h>

#include "tools/judge/curves/comparison.h"
#include "tools/report/markup.h"

/* Any part may be NULL or empty, and the documents may hold anything. */
struct page_content {
    const json_t *acceptance;            /* of `muster accept` */
    const json_t *links;                 /* of `muster links`; by default the acceptance's */
    const struct saved_runs *runs;       /* the acceptance's */
    const struct comparison *comparison; /* of other runs, as a fleet */
    const json_t *burn;                  /* of `muster burn`; by default the acceptance's */
};

/* The caller checks the stream for write errors. */
muster_status page_write(FILE *stream, const struct page_content *content, muster_error *error);
muster_status junit_write(FILE *stream, const json_t *acceptance, muster_error *error);

/* The element that a test case has for each verdict. */
static const char *const junit_elements[VERDICTS] = {"skipped", "system-out", "error", "failure"};

/* These write what stands before and after the cases. `counts` has the cases of each verdict. */
void junit_open(struct markup *out, const char *name, const size_t *counts, double seconds);
muster_status junit_close(struct markup *out, enum verdict verdict, const char *summary,
                          muster_error *error);

/* MUSTER_INVALID unless this Muster knows the version of a command's JSON. */
muster_status page_check_version(const json_t *document, muster_error *error);

/* ---- Verdicts. What cannot be understood never passes. */

enum verdict page_verdict_of_check(const json_t *check);
enum verdict page_verdict_of_acceptance(const json_t *acceptance);
enum verdict page_verdict_of_link_finding(const json_t *finding);

/* VERDICT_PASS stands for a warning. */
enum verdict page_verdict_of_burn_finding(const json_t *finding);

/* The verdict of an entry in an acceptance's findings, which is never better than INCONCLUSIVE. */
enum verdict page_verdict_of_part(const json_t *finding);

bool check_is_required(const json_t *check);

/* An advisory check that failed or was inconclusive. */
bool check_is_warning(const json_t *check);

/* Each returns NULL if there is no such document. */
const json_t *page_content_burn(const struct page_content *content);
const json_t *page_content_links(const struct page_content *content);

struct page_verdict {
    enum verdict verdict;
    muster_error reason; /* sentences on all that the acceptance has not judged; may be empty */
};

struct page_verdict page_verdict(const struct page_content *content);

#endif
