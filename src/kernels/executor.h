/* Executors: running one rank's works and transfers, on its GPU or in the calling thread. */
#ifndef MUSTER_KERNELS_EXECUTOR_H
#define MUSTER_KERNELS_EXECUTOR_H

#include "common/exec/work.h"
#include "muster.h"

/* Works run in order; then the transfers, which progress independently of each other. */
struct batch {
    const struct work *works;
    size_t work_count;
    const struct transfer *transfers;
    size_t transfer_count;
    uint64_t transfer_number; /* the transfers together count as one operation */
    uint64_t signature;       /* of the collective that the transfers stand for, alone; or 0 */
    void *stream;
};

/* A GPU launch takes this many transfers; see executor_ops.submit. */
enum { TRANSFERS_PER_LAUNCH = 96 };

/* The CPU executor unpacks LL and LL128 slots into buffers of this size. */
enum { CPU_LL_SLOT_BYTES = 256 };

enum progress { PROGRESS_DONE, PROGRESS_MOVED, PROGRESS_BLOCKED };

/* The start of each implementation's state. The engine fills in the endpoint, but for its watch. */
struct executor {
    struct endpoint endpoint;
    struct watch *watch; /* the host's address of endpoint.watch */
    bool multicasts;     /* its code can use a switch, which takes a build for sm_90 or later */
};

/* All act on the current device. */
struct executor_ops {
    /*
     * A launch blocks once its stream is full. So a thread that drives several ranks gives each
     * this many works in turn, and submits again without advancing. Zero means no limit.
     */
    size_t works_per_turn;

    /* In a plan under LL or LL128, it hands a slot back only when it awaits the next. */
    bool keeps_last_credit;

    muster_status (*open)(struct executor **executor, muster_error *error);
    void (*close)(struct executor *executor);

    /*
     * Starts a batch, without blocking. Transfers that outnumber one launch are cut into several,
     * in their order, but never between a send and a receive that directly follows it.
     */
    muster_status (*submit)(struct executor *executor, const struct batch *batch,
                            muster_error *error);

    /*
     * Call until PROGRESS_DONE, which on a GPU comes at once; until then the batch must stay valid.
     * A failure also ends in PROGRESS_DONE, and shows in the watch.
     */
    enum progress (*advance)(struct executor *executor);

    /* Waits for everything submitted, on any stream. */
    void (*drain)(struct executor *executor);

    /* The corruption drill: flips a high bit of one byte, after the batch. */
    muster_status (*damage)(char *byte, void *stream, muster_error *error);

    /* The drills of stalls and stragglers: holds up the next batch for so long, or until an abort.
     */
    muster_status (*hold)(struct executor *executor, uint64_t ns, void *stream,
                          muster_error *error);

    /* From now on, operations leave their times in `record`, which has STAMP_COUNT entries. */
    muster_status (*keep_stamps)(struct executor *executor, struct stamp *record, void *stream,
                                 muster_error *error);

    /*
     * The last two are NULL but on a GPU, whose stamps reach the record only when they are fetched:
     * by one thread at a time, beside all other calls. False if the GPU did not answer in time.
     */
    bool (*fetch_stamps)(struct executor *executor, void *stream, uint64_t deadline);

    /* What is submitted to this stream goes into a graph. */
    bool (*captures)(void *stream);
};

enum { DAMAGE_MASK = 0x40 };

extern const struct executor_ops executor_cpu;

/* Its address is NULL in a build without CUDA. */
extern const struct executor_ops executor_cuda __attribute__((weak));

#endif
