/* The state of the watched jobs, as gauges for Prometheus. */
#ifndef MUSTER_TOOLS_ANALYZE_METRICS_H
#define MUSTER_TOOLS_ANALYZE_METRICS_H

#include <jansson.h>

#include "muster.h"

/* `jobs` is a list of results of report_job_json, or NULL for none. */
muster_status metrics_write(const char *path, const json_t *jobs, size_t silent_hosts,
                            muster_error *error);

#endif
