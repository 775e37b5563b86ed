/* The settings and the log that NCCL's interface keeps for the whole process. */
#ifndef MUSTER_NCCL_PROCESS_SETTINGS_H
#define MUSTER_NCCL_PROCESS_SETTINGS_H

#include "common/log.h"

/* The first call of either reads nccl.conf, and says that Muster is loaded. */
const struct log *process_settings_log(void);
muster_status process_settings_load(muster_error *error);

/* These three read the environment, so they belong to the program's own threads. */
muster_status process_settings_local(struct local_settings *local, muster_error *error);
muster_status process_settings_timeout(double *seconds, muster_error *error);

/* This thread's GPU; or MUSTER_HOST, if MUSTER_DEVICE says cpu. */
muster_status process_settings_device(int *device, muster_error *error);

#endif
