/* The part of NCCL's binary interface that Muster uses, so that building needs no NCCL. */
#ifndef MUSTER_COMMON_NCCL_ABI_H
#define MUSTER_COMMON_NCCL_ABI_H

#include <limits.h>
#include <stddef.h>

typedef enum nccl_result {
    NCCL_SUCCESS = 0,
    NCCL_CUDA_ERROR = 1,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INTERNAL_ERROR = 3,
    NCCL_INVALID_ARGUMENT = 4,
    NCCL_INVALID_USAGE = 5,
    NCCL_REMOTE_ERROR = 6,
    NCCL_IN_PROGRESS = 7,
    NCCL_TIMEOUT = 8
} nccl_result;

/* Numbered as muster_type, and as muster_op up to MUSTER_AVG. Later operators are handles. */
typedef int nccl_type;
typedef int nccl_op;

typedef int nccl_residence;
typedef void *nccl_stream;

enum { NCCL_ABI_VERSION = 22809, NCCL_BUILT_IN_OPS = 5 };
enum { NCCL_SCALAR_DEVICE = 0, NCCL_SCALAR_HOST_IMMEDIATE = 1 };
enum { NCCL_WINDOW_SYMMETRIC = 1, NCCL_NO_COLOR = -1, NCCL_SHRINK_ABORTS = 1 };
enum { NCCL_UNSET = INT_MIN };

#define NCCL_CONFIG_MAGIC 0xcafebeefU

/* The start of every version's configuration. Muster ignores the fields that follow. */
typedef struct nccl_config {
    size_t size;
    unsigned magic;
    unsigned version;
    int blocking;
    int cluster_size;
    int min_ctas;
    int max_ctas;
} nccl_config;

/* The whole configuration of NCCL 2.29. An older NCCL reads the part that it knows. */
enum { NCCL_FULL_CONFIG_VERSION = 22900 };
typedef struct nccl_full_config {
    nccl_config start;
    const char *net_name;
    int split_share;
    int traffic_class;
    const char *comm_name;
    int collnet_enable;
    int cta_policy;
    int shrink_share;
    int nvls_ctas;
    int channels_per_net_peer;
    int nvlink_centric_scheduling;
    int graph_usage_mode;
    int rma_contexts;
} nccl_full_config;

/* The start of every version's properties. Zeros in the later fields mean a missing feature. */
typedef struct nccl_properties {
    size_t size;
    unsigned magic;
    unsigned version;
    int rank;
    int ranks;
    int device;
    int nvml_device;
} nccl_properties;

typedef struct nccl_team {
    int ranks, rank, stride;
} nccl_team;

typedef struct nccl_id {
    char bytes[128];
} nccl_id;

typedef struct nccl_comm nccl_comm;
typedef struct nccl_window nccl_window;
typedef struct nccl_simulation nccl_simulation;

typedef nccl_result nccl_rootless_move(const void *input, void *output, size_t count,
                                       nccl_type type, nccl_comm *comm, void *stream);
typedef nccl_result nccl_rooted_move(const void *input, void *output, size_t count, nccl_type type,
                                     int root, nccl_comm *comm, void *stream);

/* Each field is the function whose name is "nccl" and the field's name in camel case. */
struct nccl_functions {
    nccl_result (*get_version)(int *version);
    const char *(*get_error_string)(nccl_result result);
    const char *(*get_last_error)(nccl_comm *comm);

    nccl_result (*get_unique_id)(nccl_id *id);
    nccl_result (*comm_init_rank)(nccl_comm **comm, int ranks, nccl_id id, int rank);
    nccl_result (*comm_init_rank_config)(nccl_comm **comm, int ranks, nccl_id id, int rank,
                                         nccl_config *config);
    nccl_result (*comm_init_rank_scalable)(nccl_comm **comm, int ranks, int rank, int id_count,
                                           nccl_id *ids, nccl_config *config);
    nccl_result (*comm_split)(nccl_comm *comm, int color, int key, nccl_comm **child,
                              nccl_config *config);
    nccl_result (*comm_shrink)(nccl_comm *comm, int *excluded, int excluded_count,
                               nccl_comm **child, nccl_config *config, int flags);
    nccl_result (*comm_get_unique_id)(nccl_comm *comm, nccl_id *id);
    nccl_result (*comm_grow)(nccl_comm *comm, int ranks, const nccl_id *id, int rank,
                             nccl_comm **grown, nccl_config *config);
    nccl_result (*comm_finalize)(nccl_comm *comm);
    nccl_result (*comm_destroy)(nccl_comm *comm);
    nccl_result (*comm_abort)(nccl_comm *comm);
    nccl_result (*comm_get_async_error)(nccl_comm *comm, nccl_result *result);

    nccl_result (*mem_alloc)(void **memory, size_t bytes);
    nccl_result (*mem_free)(void *memory);
    nccl_result (*comm_register)(nccl_comm *comm, void *memory, size_t bytes, void **handle);
    nccl_result (*comm_deregister)(nccl_comm *comm, void *handle);
    nccl_result (*comm_window_register)(nccl_comm *comm, void *memory, size_t bytes,
                                        nccl_window **window, int flags);
    nccl_result (*comm_window_deregister)(nccl_comm *comm, nccl_window *window);

    nccl_result (*red_op_create_pre_mul_sum)(nccl_op *op, void *scalar, nccl_type type,
                                             int residence, nccl_comm *comm);
    nccl_result (*red_op_destroy)(nccl_op op, nccl_comm *comm);

    nccl_result (*all_reduce)(const void *input, void *output, size_t count, nccl_type type,
                              nccl_op op, nccl_comm *comm, void *stream);
    nccl_result (*reduce_scatter)(const void *input, void *output, size_t count, nccl_type type,
                                  nccl_op op, nccl_comm *comm, void *stream);
    nccl_result (*reduce)(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                          int root, nccl_comm *comm, void *stream);
    nccl_rootless_move *all_gather;
    nccl_rootless_move *allto_all;
    nccl_rooted_move *broadcast;
    nccl_rooted_move *gather;
    nccl_rooted_move *scatter;
    nccl_result (*send)(const void *input, size_t count, nccl_type type, int peer, nccl_comm *comm,
                        void *stream);
    nccl_result (*recv)(void *output, size_t count, nccl_type type, int peer, nccl_comm *comm,
                        void *stream);
    nccl_result (*group_start)(void);
    nccl_result (*group_end)(void);
};

#endif
