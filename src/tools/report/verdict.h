/* What the content of a page comes to. What cannot be understood never passes. */
#ifndef MUSTER_TOOLS_REPORT_VERDICT_H
#define MUSTER_TOOLS_REPORT_VERDICT_H

#include "tools/report/page.h"

/* From best to worst. */
enum grade { GRADE_SKIPPED, GRADE_PASS, GRADE_INCONCLUSIVE, GRADE_FAIL };

/* "PASS", and so on. */
const char *grade_name(enum grade grade);

enum grade grade_of_check(const json_t *check);
enum grade grade_of_acceptance(const json_t *acceptance);
enum grade grade_of_link_finding(const json_t *finding);
enum grade grade_of_run(const struct saved_run *run);

bool check_is_required(const json_t *check);

/* NULL if there are none. */
const json_t *content_links(const struct page_content *content);

/* Counts through `runs` and then `other_runs`. NULL past the end. */
const struct saved_run *content_run(const struct page_content *content, size_t index);

struct page_verdict {
    enum grade grade;
    muster_error reason; /* sentences on all that the acceptance has not judged; may be empty */
};

struct page_verdict page_verdict(const struct page_content *content);

#endif
