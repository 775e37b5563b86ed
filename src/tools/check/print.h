/* The result for one run, as sentences and as JSON. */
#ifndef MUSTER_TOOLS_CHECK_PRINT_H
#define MUSTER_TOOLS_CHECK_PRINT_H

#include "tools/judge/curves/run_check.h"

/* Returns an entry of "runs" in the format muster-check; or NULL if memory runs out. */
json_t *run_check_json(const struct run_check *check);

json_t *reference_json(const struct reference *reference, bool is_users);

#endif
