/* The findings of a comparison, with those that read the same put together. */
#ifndef MUSTER_TOOLS_COMPARE_SUMMARY_H
#define MUSTER_TOOLS_COMPARE_SUMMARY_H

#include "tools/judge/curves/comparison.h"

/*
 * The findings with one verdict, as an object with a key for each sentence. Its value has a key for
 * each file or run that the sentence is about. NULL if memory runs out.
 */
json_t *comparison_findings_by_text(const struct comparison *comparison, enum verdict verdict);

#endif
