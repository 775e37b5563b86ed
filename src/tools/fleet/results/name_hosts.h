/* Giving each host one name, however its results, their paths and the list of hosts spell it. */
#ifndef MUSTER_TOOLS_FLEET_RESULTS_NAME_HOSTS_H
#define MUSTER_TOOLS_FLEET_RESULTS_NAME_HOSTS_H

#include "tools/judge/fleet_hosts/fleet_result.h"

/*
 * Renames the hosts of all results, findings and inventories, and sorts each result's hosts. A
 * result that names no host gets the hosts that its path names. `previous` may be empty. It is
 * MUSTER_INVALID if hosts are expected, and all results are from other hosts.
 */
muster_status fleet_name_hosts(struct fleet_results *results, struct fleet_results *previous,
                               muster_error *error);

#endif
