/* Charts in SVG: curves against size, and any figures against time. */
#ifndef MUSTER_TOOLS_REPORT_LINE_CHART_H
#define MUSTER_TOOLS_REPORT_LINE_CHART_H

#include "tools/judge/curves/curve.h"
#include "tools/report/markup.h"

/* Styles below CHART_STYLES have colours. Other runs are thin and grey, and references broad. */
enum { CHART_STYLES = 24, CHART_OTHERS = CHART_STYLES, CHART_REFERENCE };

enum chart_kind { CHART_BUSBW, CHART_TIME };

struct chart_line {
    const struct curve *curve;
    enum curve_placement placement;
    size_t style;
    const char *label; /* for the legend, in place of the run's file; or NULL */
};

/* The first line lies on top. */
void line_chart_print(struct markup *out, enum chart_kind kind, const struct chart_line *lines,
                      size_t count);

struct chart_times {
    const double *seconds; /* at which each sample ends */
    const bool *shaded;    /* by sample; may be NULL */
    size_t count;
};

struct time_line {
    const double *values; /* by sample; NAN where it is not known */
    size_t style;
};

/* The first line lies on top. It prints nothing if no value is known. */
void line_chart_print_times(struct markup *out, const char *title, const struct chart_times *times,
                            const struct time_line *lines, size_t count);

/* A sample of a line, for a legend. */
void line_chart_print_sample(struct markup *out, size_t style);

#endif
