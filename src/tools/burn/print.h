/* A burn's results as text and as JSON. docs/reference/burn.md describes both. */
#ifndef MUSTER_TOOLS_BURN_PRINT_H
#define MUSTER_TOOLS_BURN_PRINT_H

#include <jansson.h>

#include "tools/judge/burn/burn_judgement.h"

void print_burn_text(const struct burn_results *results, const struct burn_judgement *judgement);

/* The members that follow the format's name. NULL means no memory. */
json_t *print_burn_json(const struct burn_results *results, const struct burn_judgement *judgement);

#endif
