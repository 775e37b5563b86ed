/* Variants of muster_comm_begin for Muster's own programs. Not part of the public interface. */
#ifndef MUSTER_ENGINE_API_COMM_CREATE_H
#define MUSTER_ENGINE_API_COMM_CREATE_H

#include <stdatomic.h>

#include "common/settings/settings.h"
#include "muster.h"

/* What a rank runs on. A NULL platform means the platform of the configuration's device. */
struct comm_platform {
    const struct device_ops *device_ops;
    const struct executor_ops *executor_ops;
    const struct gpu_driver *driver;
    const struct topology *topology;      /* NULL to probe it; needed until muster_comm_end */
    const struct net_provider_ops *verbs; /* as in network_config */
};

muster_status comm_create_find_platform(int device, struct comm_platform *platform,
                                        muster_error *error);

struct bootstrap;

/*
 * Collective. Loads the kernels on `device`, outside the bootstrap's timeout: the driver may first
 * have to compile them. `progress` counts up meanwhile. After a failure, the process must end.
 */
muster_status comm_create_load_kernels(const struct comm_platform *platform, int device,
                                       struct bootstrap *bootstrap, atomic_uint *progress,
                                       muster_error *error);

muster_status comm_create_on_platform(const struct comm_platform *platform, muster_comm **comm,
                                      const muster_id *id, const muster_config *config,
                                      muster_error *error);

/* It does not read the environment, so any thread may call it. */
muster_status comm_create_with_settings(const struct comm_platform *platform,
                                        const struct settings *settings,
                                        const struct local_settings *local, muster_comm **comm,
                                        const muster_id *id, const muster_config *config,
                                        muster_error *error);

/*
 * A child takes its limits on channels from its first rank's `settings`; NULL for the parent's.
 * With a NULL `color`, the child only takes part in the split: end it, and then destroy it.
 */
muster_status comm_create_split(muster_comm *parent, const int *color, int key,
                                const struct settings *settings, muster_comm **child);

#endif
