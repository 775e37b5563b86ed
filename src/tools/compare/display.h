/* A comparison, as text and as JSON. */
#ifndef MUSTER_TOOLS_COMPARE_DISPLAY_H
#define MUSTER_TOOLS_COMPARE_DISPLAY_H

#include "tools/compare/comparison.h"

void display_comparison(const struct comparison *comparison, bool each_size);

/* NULL if memory runs out. */
json_t *display_comparison_json(const struct comparison *comparison);

#endif
