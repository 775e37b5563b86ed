/* The step that examines each host by itself. */
#ifndef MUSTER_TOOLS_ACCEPT_HOST_STEP_H
#define MUSTER_TOOLS_ACCEPT_HOST_STEP_H

#include "launch/child_job.h"
#include "tools/accept/acceptance.h"

/* Collective. Runs the doctor, and then takes the inventories, which every process gets. */
muster_status host_step_run(struct acceptance *acceptance, struct process_group *group,
                            const char *self, enum accept_phase phase, muster_error *error);

#endif
