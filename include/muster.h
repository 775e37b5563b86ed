/*
 * Muster: collective operations between GPUs, or between ranks in host memory.
 *
 * A communicator is one rank's view of a job. One thread at a time may use it, except for
 * muster_comm_abort, muster_comm_status and muster_comm_error, which any thread may call.
 *
 * Everything that needs other ranks has a begin and an end, and only the end blocks. One thread can
 * therefore drive several ranks: begin on all of them, then end on all of them.
 */
#ifndef MUSTER_H
#define MUSTER_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_API __attribute__((visibility("default")))

#define MUSTER_VERSION "0.1.0"

/* The device number of host memory. GPUs have their CUDA ordinals. */
#define MUSTER_HOST (-1)

typedef enum muster_status {
    MUSTER_OK = 0,
    MUSTER_INVALID = 1,     /* a bad argument or setting, or ranks that disagree */
    MUSTER_UNSUPPORTED = 2, /* this build or this machine cannot do it */
    MUSTER_NO_MEMORY = 3,
    MUSTER_SYSTEM = 4, /* the operating system refused */
    MUSTER_DEVICE = 5, /* a GPU, its driver or a link failed */
    MUSTER_PEER = 6,   /* another rank failed or vanished */
    MUSTER_TIMEOUT = 7,
    MUSTER_ABORTED = 8
} muster_status;

typedef enum muster_type {
    MUSTER_INT8 = 0,
    MUSTER_UINT8 = 1,
    MUSTER_INT32 = 2,
    MUSTER_UINT32 = 3,
    MUSTER_INT64 = 4,
    MUSTER_UINT64 = 5,
    MUSTER_HALF = 6,
    MUSTER_FLOAT = 7,
    MUSTER_DOUBLE = 8,
    MUSTER_BFLOAT16 = 9,
    MUSTER_F8E4M3 = 10,
    MUSTER_F8E5M2 = 11
} muster_type;

/* Integers wrap. The fp8 types saturate at their largest finite value. */
typedef enum muster_op {
    MUSTER_SUM = 0,
    MUSTER_PROD = 1,
    MUSTER_MAX = 2,
    MUSTER_MIN = 3,
    MUSTER_AVG = 4,   /* the mean; an integer sum wraps, and its quotient rounds toward zero */
    MUSTER_MULSUM = 5 /* the sum of each rank's input times that rank's scalar */
} muster_op;

/* Why a call failed. Calls that have a communicator use muster_comm_error instead. */
typedef struct muster_error {
    char text[512];
} muster_error;

/* The rendezvous address of one communicator. Plain bytes: copy it to every rank by any means. */
typedef struct muster_id {
    char bytes[128];
} muster_id;

typedef struct muster_config {
    size_t size; /* sizeof(muster_config), which lets later versions add fields */
    int rank;
    int ranks;
    int device;
    double timeout_seconds; /* the longest that any one wait may last; 0 means 600 */
} muster_config;

typedef struct muster_comm muster_comm;
typedef struct muster_window muster_window;

/* The version of the library in use, which may be later than MUSTER_VERSION. */
MUSTER_API const char *muster_version(void);

/* Opens the rendezvous of one communicator. Call it in the process that will hold rank 0. */
MUSTER_API muster_status muster_id_create(muster_id *id, muster_error *error);

/*
 * Joins a communicator, and connects and tests its links inside the host; links to other hosts
 * connect on first use. Once begin has succeeded, the communicator must be destroyed, whatever end
 * returns.
 */
MUSTER_API muster_status muster_comm_begin(muster_comm **comm, const muster_id *id,
                                           const muster_config *config, muster_error *error);
MUSTER_API muster_status muster_comm_end(muster_comm *comm);

/*
 * Begins a communicator, on the parent's device, of the ranks that give the same colour, in the
 * order of their keys and then of their ranks. All the parent's ranks call it, and then
 * muster_comm_end on the child, before they use the parent again. From then on the two are
 * independent.
 */
MUSTER_API muster_status muster_comm_split_begin(muster_comm *parent, int color, int key,
                                                 muster_comm **child);

/* Both are -1 until muster_comm_end has succeeded. */
MUSTER_API int muster_comm_rank(const muster_comm *comm);
MUSTER_API int muster_comm_ranks(const muster_comm *comm);

/*
 * Waits for the communicator's GPU, and until its peers on other hosts have all that it sent, or
 * have left. Then it frees the communicator and its windows.
 */
MUSTER_API void muster_comm_destroy(muster_comm *comm);

/* Ends every wait of this communicator, now and later, and tells the other ranks. */
MUSTER_API void muster_comm_abort(muster_comm *comm);

/*
 * MUSTER_OK until a wait expires, a rank is lost or the communicator is aborted; from then on, that
 * failure. A failed GPU operation leaves its stream like any other, so ask after synchronising.
 */
MUSTER_API muster_status muster_comm_status(muster_comm *comm);

/* The text of that failure, or else of the last call that was refused. Never NULL. */
MUSTER_API const char *muster_comm_error(muster_comm *comm);

/*
 * Memory that can be registered as a window. On a GPU, memory from cudaMalloc can be too, but is
 * not zero-copy under NVLS, or over NVLink between hosts.
 */
MUSTER_API muster_status muster_alloc(void **memory, size_t bytes, int device, muster_error *error);
MUSTER_API void muster_free(void *memory, int device);

/*
 * Registers memory, on every rank together. When all ranks' buffers lie in windows, at any offsets,
 * a large collective reads and writes them directly. All ranks must create and destroy a window at
 * the same point in their order of operations, with none in flight. A window whose end fails is
 * already destroyed. After the communicator has failed, a late rank may still write the memory.
 */
MUSTER_API muster_status muster_window_begin(muster_comm *comm, void *memory, size_t bytes,
                                             muster_window **window);
MUSTER_API muster_status muster_window_end(muster_window *window);
MUSTER_API void muster_window_destroy(muster_window *window);

/*
 * Operations. On a GPU they are enqueued on `stream`, a cudaStream_t, and may be captured in a
 * graph; the caller must keep the operations of one communicator in order, by one stream or by
 * events. In host memory `stream` is ignored and the call returns when the operation is complete.
 * Buffers need only the alignment of their element.
 *
 * All ranks call the same collectives in the same order, even collectives of no elements. A rank
 * never takes data from a rank whose calls have differed from its own: the communicator fails.
 */

/* In place when input == output. `scalar` is one element in host memory, for MUSTER_MULSUM only. */
MUSTER_API muster_status muster_all_reduce(muster_comm *comm, const void *input, void *output,
                                           size_t count, muster_type type, muster_op op,
                                           const void *scalar, void *stream);

/*
 * In these calls, a count or size is that of one shard, and the larger buffer holds a shard for
 * each rank, in rank order. They are in place when the smaller buffer is this rank's shard of the
 * larger buffer. The larger buffer of a gather or a scatter is used only at the root.
 */
MUSTER_API muster_status muster_all_gather(muster_comm *comm, const void *input, void *output,
                                           size_t bytes, void *stream);
MUSTER_API muster_status muster_reduce_scatter(muster_comm *comm, const void *input, void *output,
                                               size_t count, muster_type type, muster_op op,
                                               const void *scalar, void *stream);
MUSTER_API muster_status muster_gather(muster_comm *comm, const void *input, void *output,
                                       size_t bytes, int root, void *stream);
MUSTER_API muster_status muster_scatter(muster_comm *comm, const void *input, void *output,
                                        size_t bytes, int root, void *stream);

/* Shard j of rank i's input becomes shard i of rank j's output. In place when input == output. */
MUSTER_API muster_status muster_alltoall(muster_comm *comm, const void *input, void *output,
                                         size_t bytes, void *stream);

/* Only the root uses a broadcast's input, and a reduce's output. In place when input == output. */
MUSTER_API muster_status muster_broadcast(muster_comm *comm, const void *input, void *output,
                                          size_t bytes, int root, void *stream);
MUSTER_API muster_status muster_reduce(muster_comm *comm, const void *input, void *output,
                                       size_t count, muster_type type, muster_op op,
                                       const void *scalar, int root, void *stream);

/* Messages between two ranks match in order, and both sides must give the same size, even 0. */
MUSTER_API muster_status muster_send(muster_comm *comm, const void *input, size_t bytes, int peer,
                                     void *stream);
MUSTER_API muster_status muster_recv(muster_comm *comm, void *output, size_t bytes, int peer,
                                     void *stream);

/*
 * Between begin and end, operations are only collected; they must name one stream and must not
 * depend on each other's results. The end runs those of all `count` communicators: collectives in
 * order, then sends and receives, which progress independently of each other.
 */
MUSTER_API muster_status muster_group_begin(muster_comm *comm);
MUSTER_API muster_status muster_group_end(muster_comm *const *comms, int count);

#ifdef __cplusplus
}
#endif

#endif
