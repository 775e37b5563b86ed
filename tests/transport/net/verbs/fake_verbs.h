/*
 * A libibverbs of synthetic devices on one switch. It aborts the test when a documented rule is
 * broken. Its devices' files are in the test's folder, which serves as sysfs.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_VERBS_FAKE_VERBS_H
#define MUSTER_TESTS_TRANSPORT_NET_VERBS_FAKE_VERBS_H

#include <pthread.h>

#include "transport/net/verbs/library_verbs.h"

enum {
    FAKE_DEVICES = 40,
    FAKE_GPU_MEMORIES = 16,
    FAKE_GIDS = 8,
    FAKE_OBJECTS = 4096,
    FAKE_DMA_BUF = 77
};

struct fake_port {
    struct ibv_port_attr attributes;
    struct ibv_gid_entry gids[FAKE_GIDS];
};

struct fake_device {
    struct ibv_device device;
    struct ibv_device_attr attributes;
    struct fake_port ports[2];
    uint32_t max_inline;
    bool has_dma_buf;
    int bonded_ports;   /* the physical ports behind its port; 0 if it is not bonded */
    struct ibv_ece ece; /* the options that it can use; without a vendor it has no ECE */
    bool is_cut;        /* its packets vanish, and nothing times out */
    _Atomic int events; /* where they are written for its latest context */
    int polls;
};

struct fake_mr {
    struct ibv_mr mr;
    unsigned access;
    bool by_dma_buf;
};

struct fake_wr {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
    char copy[256];
};

struct fake_qp {
    struct ibv_qp qp;
    struct ibv_qp_attr attributes; /* all that were ever set */
    struct ibv_qp_cap cap;
    int physical_port;
    uint32_t ece_offer;               /* what ibv_query_ece returns */
    uint32_t ece_wanted, ece_options; /* from ibv_set_ece; and in use since RTR */
    uint64_t posted, executed, freed;
    uint64_t receive_id;
    uint32_t receives;
    struct fake_wr sends[];
};

/* Memory that counts as a GPU's. Only the devices with a bit in `near` may register it. */
struct fake_gpu_memory {
    const char *start;
    size_t bytes;
    uint64_t near;
};

struct fake {
    pthread_mutex_t lock;
    struct fake_device devices[FAKE_DEVICES];
    int device_count;
    struct fake_mr *mrs[FAKE_OBJECTS]; /* by lkey */
    struct fake_qp *qps[FAKE_OBJECTS]; /* by number */
    uint32_t last_lkey, last_qp_num;
    bool isolates_rails; /* packets between two different devices vanish */
    int live;            /* objects of any kind, and unacknowledged events */

    /*
     * After `calls_before_failure` calls of that name ("" for any), the next `failures` fail with
     * `cause`.
     */
    const char *failing;
    int calls_before_failure, failures, cause;

    /* Writes to the GPU's addresses reach `gpu_visible` only when it is read from. */
    char *gpu, *gpu_written, *gpu_visible;
    size_t gpu_bytes;
    struct fake_gpu_memory gpu_memories[FAKE_GPU_MEMORIES];
    bool has_peermem;
    bool holds_reads;
    enum ibv_wc_status read_status;

    int doorbells, signals, reads, inlined;
    _Atomic int event_calls;
    void (*tamper)(struct ibv_wc *completion); /* with each immediate */
};

extern struct fake fake;

struct verbs_library fake_library(void);

/* Active devices of one port and 400 Gb/s. A RoCE one has a routable GID if `address` is given. */
struct fake_device *fake_add_infiniband(const char *name);
struct fake_device *fake_add_roce(const char *name, const char *address);
void fake_set_gid(struct fake_device *device, int index, const char *text, enum ibv_gid_type type);

/* Returns addresses that the CPU cannot touch. */
char *fake_add_gpu(size_t bytes);
void fake_load_peermem(void);

void fake_fail(const char *call, int calls_before_failure, int failures, int cause);
void fake_raise(struct fake_device *device, enum ibv_event_type type, int port);
void fake_fail_qp(struct fake_qp *fake_qp, enum ibv_wc_status status);

/* ---- Between the fake's two files */

/* Whether this call is to fail; if so, errno is set. */
bool fake_refuses(const char *call);
void *fake_new(size_t size);
int fake_delete(void *object);
/* mlx5 counts in each context, and so gives its QPs the ports of a bond in turn. */
int fake_next_physical_port(struct ibv_context *context);
struct fake_device *fake_device_of(const struct ibv_context *context);
void fake_add_queues(struct verbs_library *library);
extern const struct ibv_context_ops fake_operations;

#endif
