/* Measuring one curve against its reference. */
#ifndef MUSTER_TOOLS_COMPARE_STANDING_H
#define MUSTER_TOOLS_COMPARE_STANDING_H

#include "tools/compare/reference.h"

/* Fills in the contender, and adds its failures and warnings. */
muster_status standing_judge(struct comparison *comparison, struct contender *contender,
                             const struct reference *reference, muster_error *error);

/* The pairs' gain in speed, as a part of the reference's. NaN if they lack the figures. */
double standing_change(const struct size_pair *pairs, size_t count);

#endif
