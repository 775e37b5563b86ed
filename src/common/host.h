/* Identifying this host, its namespaces and its processes. */
#ifndef MUSTER_COMMON_HOST_H
#define MUSTER_COMMON_HOST_H

#include "common/settings/settings.h"

enum { HOST_NAME_SIZE = 65 };

/*
 * Call this before a process connects to other processes. It raises the limit on descriptors to the
 * hard limit, as NCCL does. It also reads what the functions below need, so that a later shortage
 * cannot change their results.
 */
muster_status host_prepare(muster_error *error);

/* Equal for ranks that count as one host: from NCCL_HOSTID, or else the name and the boot id. */
uint64_t host_hash(const struct local_settings *settings);

/* Equal for processes under one kernel, which share its cores and memory whatever their names. */
uint64_t host_boot_hash(void);

/* Equal for threads in one network namespace, which reach each other through loopback. */
uint64_t host_net_namespace(void);

/* Returns `name`. */
const char *host_name(char name[HOST_NAME_SIZE]);

/* Differs between any two processes, even if one has inherited the other's pid. */
uint64_t host_process_hash(void);

/* Equal for processes that see each other under the same pids. */
uint64_t host_pid_namespace(void);

enum process_state { PROCESS_RUNS, PROCESS_STOPPED, PROCESS_GONE, PROCESS_HIDDEN };

/* The state of a process in this pid namespace, whose host_process_hash gave `process`. */
enum process_state host_process_state(int pid, uint64_t process);

#endif
