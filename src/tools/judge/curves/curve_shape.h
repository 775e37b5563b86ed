/* What the shape of one curve says: whether it reaches a plateau, and whether it has a cliff. */
#ifndef MUSTER_TOOLS_JUDGE_CURVES_CURVE_SHAPE_H
#define MUSTER_TOOLS_JUDGE_CURVES_CURVE_SHAPE_H

#include "tools/judge/curves/curve.h"

/* False for a single rank, or for groups of one rank, whose speed says nothing about a link. */
bool curve_uses_links(const struct curve *curve);

/* Whether a size counts towards the plateau of a curve that ends at `largest`. */
bool curve_is_on_plateau(uint64_t bytes, uint64_t largest);

/* The GB/s at two sizes. */
struct curve_change {
    uint64_t from_bytes, to_bytes;
    double from, to;
};

struct curve_shape {
    double plateau;         /* GB/s: the level of its largest sizes; 0 for one rank */
    uint64_t plateau_bytes; /* the smallest size that counts towards the plateau */
    bool levels_off;        /* false if it still rises or falls at its end, or is too short */
    bool ends_falling;      /* so larger sizes would not show a plateau */
    bool has_cliff;

    /*
     * How far a size's slowest repeat is below its fastest, as a fraction of the fastest. This is
     * the second largest value on the plateau, since a short load may have disturbed any one row.
     */
    double spread;

    struct curve_change last_change; /* over the last fourfold rise in size, as far as it reaches */
    bool is_too_short;               /* it has no size of a quarter of its largest */
    struct curve_change deepest_fall;
    double fall; /* the depth of that fall, as a fraction of its start */
};

struct curve_shape curve_shape_of(const struct curve *curve);

/* What was measured, and what is needed. Each phrase can stand alone. */
muster_error curve_shape_plateau_text(const struct curve_shape *shape);
muster_error curve_shape_cliff_text(const struct curve_shape *shape);
muster_error curve_shape_needed_text(void);

#endif
