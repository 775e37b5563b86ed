/* What a curve is measured against: the median, size by size, of the curves most like it. */
#ifndef MUSTER_TOOLS_COMPARE_REFERENCE_H
#define MUSTER_TOOLS_COMPARE_REFERENCE_H

#include "tools/compare/comparison.h"

struct reference {
    struct saved_run run; /* with the facts that most of its members share */
    struct curves curves; /* one; or none, if nothing lines up */
    struct curve_shape shape;
};

/* For runs with the engine and ranks of `like`, from the contenders of one kind. Start from zeros.
 */
muster_status reference_make(struct reference *reference, const struct comparison *comparison,
                             const struct contender *kin, size_t count,
                             const struct saved_run *like, muster_error *error);
void reference_free(struct reference *reference);

#endif
