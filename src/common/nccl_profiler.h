/*
 * NCCL's interface for profiler plug-ins, from version 3 (NCCL 2.26) to version 7 (NCCL 2.32).
 * NCCL looks for the symbols ncclProfiler_vN, and takes the newest version that it knows.
 *
 * Versions 6 and 7 only add event types, and fields at the end of an event. So they share the
 * declarations of version 5. Only the events and the fields that Muster reads are complete.
 */
#ifndef MUSTER_COMMON_NCCL_PROFILER_H
#define MUSTER_COMMON_NCCL_PROFILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The type of an event, and its bit in the mask of the events that a plug-in wants. */
enum nccl_event_type {
    NCCL_EVENT_GROUP = 1 << 0, /* the collectives, sends and receives of one kernel */
    NCCL_EVENT_COLL = 1 << 1,
    NCCL_EVENT_P2P = 1 << 2,
    NCCL_EVENT_PROXY_OP = 1 << 3,
    NCCL_EVENT_PROXY_STEP = 1 << 4,
    NCCL_EVENT_KERNEL_CHANNEL = 1 << 6,
    NCCL_EVENT_GROUP_API = 1 << 8, /* from version 5 */
    NCCL_EVENT_COLL_API = 1 << 9,
    NCCL_EVENT_P2P_API = 1 << 10,
    NCCL_EVENT_CE_COLL = 1 << 12 /* from version 6 */
};

enum nccl_event_state {
    NCCL_STEP_SEND_GPU_WAIT = 8,
    NCCL_STEP_SEND_WAIT = 9,        /* the network has taken the step's data */
    NCCL_STEP_RECV_WAIT = 10,       /* the receive is posted */
    NCCL_STEP_RECV_FLUSH_WAIT = 11, /* the data has arrived */
    NCCL_STEP_RECV_GPU_WAIT = 12,
    NCCL_STEP_SEND_PEER_WAIT = 20, /* from version 4: the data is ready. It may be repeated */
    NCCL_KERNEL_CHANNEL_STOP = 22  /* from version 4 */
};

/* ---- What an event describes. Names, as in "AllReduce" and "ncclFloat32", may be NULL */

struct nccl_coll {
    uint64_t sequence; /* counts the calls of this function alone, from 0 */
    const char *function;
    const void *send_buffer;
    void *receive_buffer;
    size_t count;
    int root;
    const char *type;
    uint8_t channels; /* in version 3, only an upper bound */
    uint8_t warps;
    const char *algorithm;
    const char *protocol;
};

struct nccl_p2p {
    const char *function;
    void *buffer;
    const char *type;
    size_t count;
    int peer;
    uint8_t channels; /* from version 4 */
};

/* With PXN, the proxy of another process runs it. The context and the parent are then of `pid`. */
struct nccl_proxy_op {
    int pid;
    uint8_t channel;
    int peer;
    int steps;
    int chunk_size;
    int is_send;
};

struct nccl_kernel_channel {
    uint8_t channel;
    uint64_t gpu_ns; /* from version 4 */
};

struct nccl_coll_api {
    const char *function;
    size_t count;
    const char *type;
    int root;
    void *stream;
    bool captured;
};

struct nccl_p2p_api {
    const char *function;
    size_t count;
    const char *type;
    void *stream;
    bool captured;
};

/* A collective on the copy engines. */
struct nccl_ce_coll {
    uint64_t sequence;
    const char *function;
    const void *send_buffer;
    void *receive_buffer;
    size_t count;
    int root;
    const char *type;
    const char *sync_strategy;
};

/* In version 3, only collectives, sends and receives say which communicator a context is. */
struct nccl_event_v3 {
    uint8_t type;
    void *parent;
    int rank;
    union {
        struct {
            const char *comm_name;
            uint64_t comm_id;
            union {
                struct nccl_coll coll;
                struct nccl_p2p p2p;
            };
        };
        struct nccl_proxy_op proxy_op;
        int step;
        struct nccl_kernel_channel kernel;
    };
};

struct nccl_event_v4 {
    uint8_t type;
    void *parent;
    int rank;
    union {
        struct nccl_coll coll;
        struct nccl_p2p p2p;
        struct nccl_proxy_op proxy_op;
        int step;
        struct nccl_kernel_channel kernel;
    };
};

struct nccl_event_v5 {
    uint64_t type;
    void *parent;
    int rank;
    union {
        struct {
            struct nccl_coll coll;
            void *coll_group;
            const char *kernel_variant; /* from version 7, like the next field */
            bool is_symmetric;
        };
        struct nccl_p2p p2p;
        struct nccl_proxy_op proxy_op;
        int step;
        struct nccl_kernel_channel kernel;
        struct nccl_coll_api coll_api;
        struct nccl_p2p_api p2p_api;
        struct nccl_ce_coll ce_coll;
    };
};

/* These are the offsets in the debugging information of libnccl.so.2.32.3. */
_Static_assert(offsetof(struct nccl_event_v3, comm_id) == 32 &&
                   offsetof(struct nccl_event_v3, coll.protocol) == 112 &&
                   offsetof(struct nccl_event_v3, p2p.peer) == 72 &&
                   offsetof(struct nccl_event_v4, coll.protocol) == 96 &&
                   offsetof(struct nccl_event_v4, kernel.gpu_ns) == 32,
               "the layout is NCCL's");
_Static_assert(offsetof(struct nccl_event_v5, coll.protocol) == 96 &&
                   offsetof(struct nccl_event_v5, is_symmetric) == 120 &&
                   offsetof(struct nccl_event_v5, p2p.channels) == 60 &&
                   offsetof(struct nccl_event_v5, proxy_op.is_send) == 44 &&
                   offsetof(struct nccl_event_v5, kernel.gpu_ns) == 32 &&
                   offsetof(struct nccl_event_v5, coll_api.captured) == 64 &&
                   offsetof(struct nccl_event_v5, p2p_api.captured) == 56 &&
                   offsetof(struct nccl_event_v5, ce_coll.sync_strategy) == 80,
               "the layout is NCCL's");

/* What comes with a change of state. It may be NULL. */
union nccl_state_args {
    size_t step_bytes;
    uint64_t gpu_ns; /* with NCCL_KERNEL_CHANNEL_STOP */
};

/* ---- The plug-in. Its functions return an ncclResult_t, which is 0 for success */

enum { NCCL_LOGGER_INFO = 3, NCCL_LOGGER_INIT = 1 };

typedef void (*nccl_logger)(int level, unsigned long subsystems, const char *file, int line,
                            const char *format, ...);

struct nccl_profiler_v3 {
    const char *name;
    int (*init)(void **context, int *mask);
    int (*start_event)(void *context, void **handle, struct nccl_event_v3 *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, enum nccl_event_state state, union nccl_state_args *args);
    int (*finalize)(void *context);
};

struct nccl_profiler_v4 {
    const char *name;
    int (*init)(void **context, int *mask, const char *comm_name, uint64_t comm_id, int hosts,
                int ranks, int rank, nccl_logger logger);
    int (*start_event)(void *context, void **handle, struct nccl_event_v4 *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, enum nccl_event_state state, union nccl_state_args *args);
    int (*finalize)(void *context);
};

struct nccl_profiler_v5 {
    const char *name;
    int (*init)(void **context, uint64_t comm_id, int *mask, const char *comm_name, int hosts,
                int ranks, int rank, nccl_logger logger);
    int (*start_event)(void *context, void **handle, struct nccl_event_v5 *event);
    int (*stop_event)(void *handle);
    int (*record_state)(void *handle, enum nccl_event_state state, union nccl_state_args *args);
    int (*finalize)(void *context);
};

#endif
