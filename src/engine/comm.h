/* A communicator's parts. Each has a file of its own, and this says how they fit together. */
#ifndef MUSTER_ENGINE_COMM_H
#define MUSTER_ENGINE_COMM_H

#include "engine/algorithms/plan_store.h"
#include "engine/api/group.h"
#include "engine/api/method_cache.h"
#include "engine/api/progress.h"
#include "engine/async_error.h"
#include "engine/graph/connectivity.h"
#include "engine/init/async_job.h"
#include "engine/init/early_failure.h"
#include "engine/init/mnnvl.h"
#include "engine/init/nvls.h"
#include "engine/init/shrink.h"
#include "engine/init/transport_facts.h"
#include "engine/init/transport_notes.h"
#include "engine/recorder.h"
#include "engine/tuning/methods.h"
#include "topology/binding.h"
#include "transport/p2p/link_table.h"
#include "transport/proxy/proxy.h"

struct muster_comm {
    muster_id id;
    int rank;
    int ranks;
    int device;
    void *context; /* of that device, once it has been selected */
    uint64_t timeout_ns;
    struct settings settings;
    struct local_settings local;
    const struct device_ops *device_ops;
    const struct executor_ops *executor_ops;
    const struct gpu_driver *driver;       /* NULL for a rank in host memory */
    const struct topology *given_topology; /* NULL to discover it */

    struct early_failure_entry
        sibling; /* of a communicator from an id, between its begin and its end */

    /* Of a communicator from a split, until it is connected. */
    struct split_args {
        muster_comm *parent;
        int color;
        int key;
        int min_ctas, max_ctas;
    } split;
    atomic_bool splitting; /* a child is using this one's bootstrap */

    /* A child starts with its parent's, because it runs beside the other children. */
    struct gpu_sharing gpu_sharing;

    /* Made by connect_comm. */
    struct log log;
    struct device_info device_info;
    struct topology *topology; /* of its host; NULL for a rank in host memory */
    struct binding binding;
    muster_error remark; /* the first doubt about either; empty for none */
    struct bootstrap *bootstrap;
    struct executor *executor;
    void *stream; /* for setting up; operations use the caller's */

    struct link_map link_map;
    struct mnnvl fabric;
    muster_error nvlink_fault; /* names the GPUs whose links are down; empty for none */
    struct link_table links;
    struct proxy *proxy; /* NULL in a job of one island */
    bool proxy_started;
    struct network_facts network;
    struct methods methods;
    struct plan_store plans;
    struct transport_notes notes;
    struct fact_list facts; /* about the whole communicator, and the same on every rank */
    struct nvls nvls;
    struct recorder recorder;
    struct shrink shrink;

    struct async_job task; /* connecting, or registering a window */
    atomic_bool connected;
    struct async_error async_error;
    muster_error last_error; /* of the last call that was refused */
    muster_window *windows;
    muster_window *abandoned; /* see comm_control_defer_window_free */
    struct group group;
    struct progress_state drive;
    struct method_cache choice;
    uint64_t operations;
    const char *last_method;
    bool scalars_on_gpu; /* see comm_control_use_gpu_scalars */
    bool fault_injected; /* a drill that strikes once has done so */
};

/* What a rank runs on. */
struct comm_platform {
    const struct device_ops *device_ops;
    const struct executor_ops *executor_ops;
    const struct gpu_driver *driver;
    const struct topology *topology; /* NULL to discover it; needed until muster_comm_end */
};

/* muster_comm_begin, where NULL stands for the platform of the configuration's device. */
muster_status comm_create_on_platform(const struct comm_platform *platform, muster_comm **comm,
                                      const muster_id *id, const muster_config *config,
                                      muster_error *error);

/* Its parts, for a caller that chooses the settings itself. */
muster_status comm_check_config(const muster_config *config, muster_error *error);
muster_status comm_create_find_platform(int device, struct comm_platform *platform,
                                        muster_error *error);
muster_status comm_create_with_settings(const struct comm_platform *platform,
                                        const struct settings *settings,
                                        const struct local_settings *local, muster_comm **comm,
                                        const muster_id *id, const muster_config *config,
                                        muster_error *error);

/* muster_comm_split_begin, with bounds on channels. Those of a group's first rank count. */
muster_status comm_create_split(struct split_args origin, muster_comm **child);

/* Everything between begin and end; it runs on the communicator's task, and blocks. */
muster_status connect_comm(muster_comm *comm, muster_error *error);

/* The first step of that, which a child takes earlier. */
muster_status connect_bootstrap(muster_comm *comm, muster_error *error);

/*
 * Three of its steps: finding the host's topology, and binding this thread and so those that it
 * starts; comparing the ranks, and filling in the wiring; noting what any rank could not find out.
 */
muster_status host_topology_init(muster_comm *comm, muster_error *error);
muster_status peer_info_exchange(muster_comm *comm, muster_error *error);
muster_status survey_remarks(muster_comm *comm, muster_error *error);

/* Collective, within the second. Gives NVLink to the GPUs that CUDA hides, if all can use it. */
muster_status hidden_gpus_probe(muster_comm *comm, muster_error *error);

/* Two more, in a job of several islands: finding the NICs, and starting the proxy. */
muster_status connect_network(muster_comm *comm, muster_error *error);
muster_status connect_across(muster_comm *comm, const bool *plan_peers, muster_error *error);

/* Collective, in a job of one island. Replaces links whose cursors can no longer be trusted. */
muster_status connect_again(muster_comm *comm, muster_error *error);

/* Everything between begin and end for a communicator from a split. */
muster_status split_connect(muster_comm *child, muster_error *error);

/* Collective. Replaces an id that names NCCL_COMM_ID's host and port with an ordinary id. */
muster_status comm_id_resolve(muster_comm *comm, const struct bootstrap_config *config,
                              muster_error *error);

/*
 * Sends a pattern over every link of the island, in both protocols and on every channel, and marks
 * the seats from which it did not come whole and in time. After any, the links must be reopened.
 */
muster_status link_selftest_run(muster_comm *comm, bool inject_fault,
                                uint8_t failed[ISLAND_MAX_RANKS], muster_error *error);

/* For start-up tests: so short that the ranks that did not wait are still there for the outcome. */
uint64_t comm_selftest_timeout(const muster_comm *comm);

/* Refuses a communicator that has failed, or is not yet connected, or is registering a window. */
muster_status comm_check_ready(muster_comm *comm);

#endif
