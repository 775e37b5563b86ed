/* Examines each host by itself: the doctor's findings, and its GPUs and NICs. */
#ifndef MUSTER_TOOLS_ACCEPT_EXAMINE_HOSTS_H
#define MUSTER_TOOLS_ACCEPT_EXAMINE_HOSTS_H

#include "launch/child_job.h"
#include "tools/accept/acceptance.h"

/* Collective. Runs the doctor, and then takes the inventories, which every process gets. */
muster_status examine_hosts(struct acceptance *acceptance, struct process_group *group,
                            const char *self, enum accept_phase phase, muster_error *error);

/* If this process is the first on its host, sets `processes` to the number of processes there. */
muster_status count_local_processes(const struct acceptance *acceptance,
                                    struct process_group *group, int *processes,
                                    muster_error *error);

#endif
