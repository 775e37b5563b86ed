/* A comparison, as text and as JSON. */
#ifndef MUSTER_TOOLS_COMPARE_PRINT_H
#define MUSTER_TOOLS_COMPARE_PRINT_H

#include "tools/judge/curves/comparison.h"

muster_status comparison_print(const struct comparison *comparison, bool each_size,
                               muster_error *error);

/* Prints only the findings with one verdict. Findings with VERDICT_PASS are warnings. */
muster_status comparison_print_findings(const struct comparison *comparison, enum verdict verdict,
                                        muster_error *error);

/* Returns NULL if memory runs out. */
json_t *comparison_json(const struct comparison *comparison);

#endif
