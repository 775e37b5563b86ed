/* What the watchdog does with a job that fails. These run on its thread, and take the job. */
#ifndef MUSTER_PERF_RUN_ON_FAILURE_H
#define MUSTER_PERF_RUN_ON_FAILURE_H

#include <stdbool.h>

#include "muster.h"

struct on_failure {
    int cause_descriptor; /* from MUSTER_CAUSE_FD; or -1 */
    bool diagnosed;       /* if so, every rank that can be reached knows of the failure */
};

muster_status on_failure_poll(void *context, muster_error *error);
int on_failure_report(void *context, muster_status status, const char *text, const char *activity);
void on_failure_interrupt(void *context, muster_status status, const char *text);

#endif
