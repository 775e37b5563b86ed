/* A verdict and its evidence as one HTML page that needs nothing else, and as JUnit's XML. */
#ifndef MUSTER_TOOLS_REPORT_PAGE_H
#define MUSTER_TOOLS_REPORT_PAGE_H

#include <stdio.h>

#include "tools/judge/curves/comparison.h"

/* Any part may be NULL or empty, and the documents may hold anything. */
struct page_content {
    const json_t *acceptance;            /* of `muster accept` */
    const json_t *links;                 /* of `muster links`; by default the acceptance's */
    const struct saved_runs *runs;       /* the acceptance's */
    const struct comparison *comparison; /* of other runs, as a fleet */
};

/* The caller checks the stream for write errors. */
muster_status page_write(FILE *stream, const struct page_content *content, muster_error *error);
muster_status junit_write(FILE *stream, const json_t *acceptance, muster_error *error);

#endif
