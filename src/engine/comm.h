/* A communicator. Each part that has functions of its own also has its own header. */
#ifndef MUSTER_ENGINE_COMM_H
#define MUSTER_ENGINE_COMM_H

#include "engine/algorithms/plan_store.h"
#include "engine/api/group.h"
#include "engine/api/method_cache.h"
#include "engine/api/progress.h"
#include "engine/api/window.h"
#include "engine/async_error.h"
#include "engine/init/async_job.h"
#include "engine/init/early_failure.h"
#include "engine/init/host_topology.h"
#include "engine/init/nvls.h"
#include "engine/init/shrink.h"
#include "engine/init/split.h"
#include "engine/init/transport_notes.h"
#include "engine/init/transports.h"
#include "engine/recorder.h"

/* The device on which the rank runs, a GPU or host memory, and the rank's executor on it. */
struct rank_device {
    int number; /* CUDA's ordinal, or MUSTER_HOST */
    const struct device_ops *ops;
    const struct executor_ops *executor_ops;
    const struct gpu_driver *driver; /* NULL in host memory */

    /* Set while the communicator connects. */
    void *context;
    struct device_info info;
    void *stream; /* for setting up; operations use the caller's stream */
    struct executor *executor;
};

/* What a communicator keeps from one operation to the next. */
struct dispatch {
    struct method_cache cache;
    struct progress_state progress;
    uint64_t operations; /* submitted so far */
    const char *last_method;
    int last_channels;
    bool scalars_on_gpu; /* see comm_control_use_gpu_scalars */
    bool fault_injected; /* a fault that is injected only once has been injected */
};

struct muster_comm {
    muster_id id;
    int rank, ranks;
    uint64_t timeout_ns;
    struct settings settings;
    struct local_settings local;
    struct rank_device device;

    /* From a begin to its end. */
    struct async_job job; /* connects, or registers a window */
    struct early_failure_entry early_failure;
    struct split split;
    atomic_bool connected;

    /* comm_connect fills these in. */
    struct bootstrap *bootstrap;
    struct log log;
    struct host_topology host;
    struct link_map link_map;
    struct recorder recorder;
    struct shrink shrink;
    struct methods methods;
    struct transports transports;
    struct plan_store plans;
    struct transport_notes notes;
    struct fact_list facts; /* about the whole communicator, and the same on every rank */
    struct nvls nvls;

    /* Later calls change these. */
    struct window_list windows;
    struct group group;
    struct dispatch dispatch;
    struct async_error async_error;
    muster_error last_error; /* of the last call that was refused */
};

/* Refuses a communicator that has failed, or that is between a begin and its end. */
muster_status comm_check_ready(muster_comm *comm);

/* Puts the missing plans of those roots on the device. Any thread that owns the rank may call it.
 */
muster_status comm_add_roots(muster_comm *comm, int first, int last, muster_error *error);

/* Copies to or from the device on the rank's own stream, and waits for the copy. */
muster_status comm_copy(const muster_comm *comm, void *to, const void *from, size_t bytes,
                        muster_error *error);

#endif
