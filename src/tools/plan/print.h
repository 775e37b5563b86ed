/* What `muster plan` prints. */
#ifndef MUSTER_TOOLS_PLAN_PRINT_H
#define MUSTER_TOOLS_PLAN_PRINT_H

#include <jansson.h>

#include "tools/plan/forecast.h"

struct plan_report {
    const char *collective;
    const struct scenario *scenario;
    struct forecast_query query;
    struct forecast forecast;
};

void print_plan_text(const struct plan_report *report);

/* Adds to a command's JSON. NULL, with that freed, if memory runs out. */
json_t *print_plan_json(const struct plan_report *report, json_t *document);

#endif
