/* Sorting curves of one kind into groups, and choosing the reference for each curve. */
#ifndef MUSTER_TOOLS_JUDGE_CURVES_COMPARISON_GROUPS_H
#define MUSTER_TOOLS_JUDGE_CURVES_COMPARISON_GROUPS_H

#include "tools/judge/curves/comparison.h"

/* Adds the groups to the comparison, and sets each curve's `group` and `reference`. */
muster_status comparison_group(struct comparison *comparison, struct compared_curve *curves,
                               size_t count, muster_error *error);

#endif
