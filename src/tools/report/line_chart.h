/* Charts in SVG: curves against size, and a soak against time. */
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

/* `points` is a list of objects with seconds and busbw. */
void line_chart_print_soak(struct markup *out, const char *title, const json_t *points);

/* A sample of a line, for a legend. */
void line_chart_print_sample(struct markup *out, size_t style);

#endif
