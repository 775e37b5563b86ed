/* A backend is a library that the harness can measure: Muster, NCCL or MPI. --engine chooses it. */
#ifndef MUSTER_PERF_BACKENDS_BACKEND_H
#define MUSTER_PERF_BACKENDS_BACKEND_H

#include <stdatomic.h>

#include "common/device/device.h"
#include "common/record/failover.h"
#include "common/types.h"
#include "engine/api/comm_query.h"
#include "formats/results.h"
#include "perf/cli/options.h"
#include "transport/bootstrap/bootstrap.h"

/* One rank's communicator. Each backend's own state begins with this. */
struct session {
    const struct backend *backend;
    const void *library;
    muster_config config; /* its rank and ranks are those of the group */

    /* Without NCCL_TESTS_SPLIT there is one group, and config.ranks == job_ranks. */
    int job_rank;
    int job_ranks;
    int group; /* from 0; ranks have the same order in it as in the job */

    enum registration registration;
    int cta_policy;   /* -x */
    bool uses_graphs; /* with -G, or in a series, whose later sweeps may have it */

    /* Only comm_ops_perf sets these. */
    int id_count; /* how many ids `end` gets */
    bool will_shrink;
    bool shares_resources;

    muster_error *error; /* where every entry that takes the session explains a failure */
};

/* One operation. */
struct op_args {
    const void *input;
    void *output;
    void *stream;
    size_t count; /* as in muster.h, but always in elements */
    int root;
    muster_type type;
    muster_op op;
    uint64_t scalar; /* for mulsum: one element, in the low bytes */
    enum operation operation;
};

static inline size_t op_args_bytes(const struct op_args *args)
{
    return args->count * type_size(args->type);
}

/* A session's two communicators. Each numbers the ranks of its own failovers and facts. */
enum comm_scope { SCOPE_JOB, SCOPE_GROUP, SCOPES };

/* What a backend holds for a whole process. */
struct backend_library {
    void *state;      /* from malloc, or NULL */
    char version[32]; /* empty for Muster itself */
};

/*
 * What comm_ops_perf times, besides `begin` and `end`. A session may get a second communicator, its
 * child. While the child exists, operations use it, and the last two entries act on it.
 */
struct backend_comm_ops {
    muster_status (*split)(struct session *session, int color);

    /* The first `kept` ranks call it, once for each communicator. */
    muster_status (*shrink)(struct session *session, int kept, bool aborts);

    /* Optional. Rank 0 makes the id. A rank that joins has a session without a communicator. */
    muster_status (*grow_id)(struct session *session, muster_id *id);
    muster_status (*grow)(struct session *session, const muster_id *id, int ranks);

    muster_status (*finalize)(struct session *session); /* optional */
    muster_status (*destroy)(struct session *session, bool aborts);
};

/* Optional entries are NULL where a backend has nothing to do. */
struct backend {
    size_t session_size;

    /* If set, the whole job has one id. If not, the first rank of each group makes an id. */
    bool splits;
    bool lacks_in_place_alltoall;            /* as NCCL does */
    const struct backend_comm_ops *comm_ops; /* optional */

    /* Optional. Refuses options that the backend cannot support, before anything starts. */
    muster_status (*check_options)(const struct options *options, bool reduces,
                                   muster_error *error);

    /* Optional. share_gpu is called only if ranks share a GPU, with the SMs that each may fill. */
    muster_status (*load)(struct backend_library *library, const struct options *options,
                          muster_error *error);
    void (*share_gpu)(int processors);
    muster_status (*id_create)(const void *library, bool one_host, muster_id *id,
                               muster_error *error);

    /* Optional, and collective; see engine/api/comm_create.h. */
    muster_status (*load_kernels)(const void *library, int device, struct bootstrap *bootstrap,
                                  atomic_uint *progress, muster_error *error);

    /* Optional. Only `end` blocks. `close` follows only a run without failure. */
    muster_status (*begin)(struct session *session, const muster_id *id);
    muster_status (*end)(struct session *session, const muster_id *id);
    void (*close)(struct session *session);

    /* Optional ways to end a failed run's kernels: from any thread, or from the rank's own. */
    void (*interrupt)(struct session *session);
    void (*abort_own_thread)(struct session *session);

    /* Used only with a registration other than REGISTER_NONE. Ranks register together. */
    muster_status (*allocate)(struct session *session, void **memory, size_t bytes);
    void (*release)(struct session *session, void *memory);
    muster_status (*register_buffer)(struct session *session, void *memory, size_t bytes,
                                     void **handle);
    void (*deregister_buffer)(struct session *session, void *handle);

    /* Optional. Announces the type, operator and scalar of the reductions that follow. */
    muster_status (*prepare)(struct session *session, const struct op_args *args);

    muster_status (*collective)(struct session *session, const struct op_args *args);

    /* Sends and receives must be inside a group, and collectives may be. Groups nest. */
    muster_status (*group_begin)(struct session *session);
    muster_status (*send)(struct session *session, const struct op_args *args, int peer);
    muster_status (*receive)(struct session *session, const struct op_args *args, int peer);
    muster_status (*group_end)(struct session *session);

    /* Optional. A failure that no call returned. */
    muster_status (*status)(struct session *session);

    /* Optional. The same from any thread, for a rank that is waiting for something else. */
    muster_status (*failure)(const struct session *session, muster_error *error);

    /* Optional; for -U. Tells how the operations since its last call ran. */
    struct tuning_choice (*take_tuning)(struct session *session);

    /* Optional; see engine/api/comm_query.h. */
    const char *(*note)(const struct session *session, int index);
    bool (*degraded)(const struct session *session);
    struct fact_list *(*facts)(const struct session *session, enum comm_scope scope);
    bool (*failover)(const struct session *session, enum comm_scope scope, int index,
                     struct failover *failover);
    bool (*uses_network)(const struct session *session); /* the job does; the group may not */
    int (*nic_bytes)(const struct session *session, struct nic_bytes nics[RECORD_NICS]);
    const char *(*last_method)(const struct session *session);
    const struct record *(*record)(const struct session *session);
    void (*start_postmortem)(struct session *session, muster_status status, const char *text);
    bool (*outcome)(const struct session *session, struct failure_report *outcome);
};

extern const struct backend backend_muster;
extern const struct backend backend_nccl;

/* Fails if the library that --engine nccl would load is libmuster-nccl, or would run beside it. */
muster_status backend_nccl_require_real(muster_error *error);

/* Its address is NULL in a build without MPI. */
extern const struct backend backend_mpi __attribute__((weak));

#endif
