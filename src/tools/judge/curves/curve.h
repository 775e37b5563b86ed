/* A curve: busbw against size, with the medians of a run's repeats. */
#ifndef MUSTER_TOOLS_JUDGE_CURVES_CURVE_H
#define MUSTER_TOOLS_JUDGE_CURVES_CURVE_H

#include "formats/results.h"
#include "tools/readers/saved_run.h"

/* One placement at one size. All is 0 where the run lacks that placement. */
struct curve_figures {
    double time_us, busbw; /* medians over the repeats */
    double max_busbw;      /* of a repeat */
};

/* The medians over all rows of one size. */
struct curve_point {
    uint64_t bytes;
    double time_us;
    double busbw;
    double min_busbw, max_busbw; /* of a repeat */
    int repeats;
    struct curve_figures placements[2]; /* out of place and in place, whichever the curve shows */
};

/* The rows of one run that have one type and operator, by rising size. */
struct curve {
    const struct saved_run *run;
    const char *type, *op;
    struct curve_point *points;
    size_t count; /* at least 1 */
};

struct curves {
    struct curve *list;
    size_t count;
};

/* Which placement of each row a curve shows. */
enum curve_placement { CURVE_OUT_OF_PLACE, CURVE_IN_PLACE, CURVE_BEST };

static inline const char *curve_placement_name(enum curve_placement placement)
{
    return placement == CURVE_BEST ? "in both placements" : placement_names[placement];
}

/*
 * Makes the curves in the order of the run's rows. It leaves out rows of size 0, and rows that lack
 * the placement. The run must outlive the curves.
 */
muster_status curves_make(struct curves *curves, const struct saved_run *run,
                          enum curve_placement placement, muster_error *error);
void curves_free(struct curves *curves);

/* With CURVE_BEST, the figures that the point's curve shows. */
struct curve_figures curve_figures_of(const struct curve_point *point,
                                      enum curve_placement placement);

/* Orders points by rising size, for qsort. */
int curve_compare_points(const void *first, const void *second);

/* Returns NULL if the curve lacks that size. */
const struct curve_point *curve_point_at(const struct curve *curve, uint64_t bytes);

#endif
