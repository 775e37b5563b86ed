/* The parts of the page. A section with nothing to show prints nothing. */
#ifndef MUSTER_TOOLS_REPORT_SECTIONS_H
#define MUSTER_TOOLS_REPORT_SECTIONS_H

#include "tools/judge/curves/curve_shape.h"
#include "tools/report/markup.h"
#include "tools/report/page.h"

struct shown_run {
    const struct saved_run *run;
    struct curves curves;
    bool is_accepted; /* it belongs to the acceptance */
    enum verdict verdict;
    const struct run_check *published; /* NULL for a run of the acceptance */
};

struct report_page {
    struct markup *out;
    const json_t *acceptance, *links, *burn;
    const struct comparison *comparison; /* or NULL */
    struct shown_run *runs;
    size_t run_count;
};

void page_style_print(FILE *stream);

/* These print all before the header, and all from the end of the main part. */
void page_print_head(struct markup *out, enum verdict verdict);
void page_print_end(struct markup *out);

/* These print a verdict in its colour, and the badge of a warning, which decides nothing. */
void page_print_badge(struct markup *out, enum verdict verdict);
void page_print_warning_badge(struct markup *out);

/* Prints a run's file, with its folder in small type. */
void section_print_source(struct markup *out, const struct saved_run *run);

/* Prints either the required checks that did not pass, or all other checks. */
void section_checks_print(const struct report_page *page, bool decisive);
void section_runs_print(const struct report_page *page);
void section_sweeps_print(const struct report_page *page);
void section_soaks_print(const struct report_page *page);
void section_burn_print(struct markup *out, const json_t *burn);
void section_links_print(struct markup *out, const json_t *links, const char *id,
                         const char *title);

/* The parts at fault, as the acceptance names them. */
void section_parts_print(const struct report_page *page);

/* Prints a finding's identity, counters and commands, folded unless `is_open`. */
void section_print_evidence(struct markup *out, const json_t *finding, bool is_open);

/* Each takes the value of a document's key `counters` or `inventory`, which may be missing. */
void section_counters_print(struct markup *out, const json_t *counters);
void section_differences_print(struct markup *out, const json_t *inventory);
void section_inventory_print(struct markup *out, const json_t *inventory);

size_t section_findings_count(const struct report_page *page);
void section_findings_print(const struct report_page *page);

#endif
