/* Examining each host by itself. All processes call these together. */
#ifndef MUSTER_TOOLS_ACCEPT_HOSTS_H
#define MUSTER_TOOLS_ACCEPT_HOSTS_H

#include "launch/child_job.h"
#include "tools/accept/acceptance.h"

/* Runs the doctor, and then takes the inventories, which every process gets. */
muster_status hosts_examine(struct acceptance *acceptance, struct crew *crew, const char *self,
                            enum phase phase, muster_error *error);

#endif
