/* Executors: running one rank's works and p2p ops, on its GPU or in the calling thread. */
#ifndef MUSTER_KERNELS_EXECUTOR_H
#define MUSTER_KERNELS_EXECUTOR_H

#include "common/exec/work.h"
#include "muster.h"

/* Works run in order; then the p2p ops, which progress independently of each other. */
struct executor_batch {
    const struct work *works;
    size_t work_count;
    const struct p2p_op *p2p_ops;
    size_t p2p_count;
    uint64_t p2p_number; /* the p2p ops together count as one operation */
    uint64_t signature;  /* of the collective that the p2p ops replace, if it is alone; or 0 */
    void *stream;
};

/* A GPU launch takes this many p2p ops; see executor_ops.submit. */
enum { P2P_OPS_PER_LAUNCH = 96 };

/* The CPU executor unpacks LL and LL128 slots into buffers of this size. */
enum { CPU_LL_SLOT_BYTES = 256 };

enum executor_progress { PROGRESS_DONE, PROGRESS_MOVED, PROGRESS_BLOCKED };

/* The start of each executor's state. The engine fills in the endpoint, except exec_status. */
struct executor {
    struct endpoint endpoint;
    struct executor_status *exec_status; /* the host's address of endpoint.exec_status */
    bool can_multicast;                  /* its code can use NVLS, which needs sm_90 or later */
};

/* All functions act on the current device. */
struct executor_ops {
    /*
     * A launch blocks once its stream is full. So a thread that drives several ranks gives each
     * rank this many works in turn, and submits again without advancing. Zero means no limit.
     */
    size_t works_per_turn;

    /* In a plan under LL or LL128, it returns a slot's credit only when it awaits the next slot. */
    bool keeps_last_credit;

    muster_status (*open)(struct executor **executor, muster_error *error);
    void (*close)(struct executor *executor);

    /*
     * Starts a batch, without blocking. If the p2p ops do not fit one launch, they are cut into
     * several in their order, but never between a send and a receive that directly follows it.
     */
    muster_status (*submit)(struct executor *executor, const struct executor_batch *batch,
                            muster_error *error);

    /*
     * Call until PROGRESS_DONE, which on a GPU comes at once; until then the batch must stay valid.
     * A failure also ends in PROGRESS_DONE, and shows in the executor_status.
     */
    enum executor_progress (*advance)(struct executor *executor);

    /* Waits for everything submitted, on any stream. */
    void (*drain)(struct executor *executor);

    /* Injects corruption: flips a high bit of one byte, after the batch. */
    muster_status (*corrupt)(char *byte, void *stream, muster_error *error);

    /* Injects a stall or a straggler: delays the next batch by `ns`, or until an abort. */
    muster_status (*delay)(struct executor *executor, uint64_t ns, void *stream,
                           muster_error *error);

    /* From now on, operations leave their times in `record`, which has TIMESTAMP_COUNT entries. */
    muster_status (*enable_timestamps)(struct executor *executor, struct timestamp *record,
                                       void *stream, muster_error *error);

    /*
     * The last two functions are NULL except on a GPU, whose timestamps reach the record only when
     * they are fetched. One thread at a time may fetch, concurrently with all other calls. False if
     * the GPU did not answer in time; the next call then goes on with the same fetch.
     */
    bool (*fetch_timestamps)(struct executor *executor, void *stream, uint64_t deadline);

    /* Whether the work that is submitted to this stream goes into a CUDA graph. */
    bool (*is_capturing)(void *stream);
};

enum { CORRUPTION_MASK = 0x40 };

extern const struct executor_ops executor_cpu;

/* The address of this table is NULL in a build without CUDA. */
extern const struct executor_ops executor_cuda __attribute__((weak));

#endif
