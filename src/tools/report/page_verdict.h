/* The verdicts of the page and of what it shows. What cannot be understood never passes. */
#ifndef MUSTER_TOOLS_REPORT_PAGE_VERDICT_H
#define MUSTER_TOOLS_REPORT_PAGE_VERDICT_H

#include "tools/report/page.h"

enum verdict page_verdict_of_check(const json_t *check);
enum verdict page_verdict_of_acceptance(const json_t *acceptance);
enum verdict page_verdict_of_link_finding(const json_t *finding);

/* The verdict of an entry in an acceptance's findings, which is never better than INCONCLUSIVE. */
enum verdict page_verdict_of_part(const json_t *finding);

bool check_is_required(const json_t *check);

/* An advisory check that failed or was inconclusive. */
bool check_is_warning(const json_t *check);

/* Returns NULL if there are no links. */
const json_t *page_content_links(const struct page_content *content);

struct page_verdict {
    enum verdict verdict;
    muster_error reason; /* sentences on all that the acceptance has not judged; may be empty */
};

struct page_verdict page_verdict(const struct page_content *content);

#endif
