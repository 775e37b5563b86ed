/* The format "muster-fleet-run", which docs/guides/fleet.md describes. */
#ifndef MUSTER_TOOLS_FLEET_RUN_RUN_JSON_H
#define MUSTER_TOOLS_FLEET_RUN_RUN_JSON_H

#include "tools/fleet/run/fleet_run.h"

#define RUN_FORMAT "muster-fleet-run"

/* NULL if memory runs out. */
json_t *run_json(const struct fleet_run *run, bool is_finished);

#endif
