/* What the watchdog does with a job that fails. These run on its thread, and take the job. */
#ifndef MUSTER_PERF_RUN_ON_FAILURE_H
#define MUSTER_PERF_RUN_ON_FAILURE_H

#include "muster.h"

muster_status ending_inquire(void *context, muster_error *error);
int ending_report(void *context, muster_status status, const char *text, const char *activity);
void ending_interrupt(void *context, muster_status status, const char *text);

#endif
