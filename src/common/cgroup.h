/* How much host memory a process may still take, within the limits of its control groups. */
#ifndef MUSTER_COMMON_CGROUP_H
#define MUSTER_COMMON_CGROUP_H

#include <stdint.h>

#include "muster.h"

/*
 * The minimum of MemAvailable and the free memory under each limit, from the process's own group up
 * to the top, in cgroup v1 and v2. `root` goes before every path: "" for this machine.
 */
muster_status cgroup_available(const char *root, uint64_t *bytes, muster_error *error);

#endif
