/*
 * What a program holds as an ncclComm_t.
 *
 * One thread at a time has a handle's turn, and only that one may start anything on its engine. Any
 * thread may ask for its state or interrupt it. A handle outlives its engine and is never freed, so
 * a watchdog that comes late meets an error, and not freed memory.
 */
#ifndef MUSTER_NCCL_HANDLE_H
#define MUSTER_NCCL_HANDLE_H

#include <pthread.h>
#include <stdint.h>

#include "nccl/process.h"
#include "nccl/stream_order.h"

enum stage {
    STAGE_CONNECTING,
    STAGE_OPEN,
    STAGE_FINALIZED,
    STAGE_INTERRUPTED, /* by this process, with ncclCommRevoke or ncclCommAbort */
    STAGE_RETIRED,     /* closed because the process is exiting; late calls are no error */
    STAGE_CLOSED
};

/* A pre-multiplied sum. */
struct scaling {
    bool in_use;
    nccl_type type;
    const void *on_gpu; /* or NULL */
    uint64_t value;
};

/* A buffer that is registered alone has no window of the engine's. */
struct nccl_window {
    nccl_window *next;
    muster_window *engine;
};

/* What the program has asked for in an nccl_config. */
struct wishes {
    bool blocking;
    int min_ctas, max_ctas; /* 0 for none */
};

struct nccl_comm {
    uint64_t magic;
    nccl_comm *older; /* of all handles */
    int pid, device;
    struct wishes wishes;

    /* Under the lock. The engine and the order change only with the turn as well. */
    pthread_mutex_t lock;
    pthread_cond_t turn_over;
    bool taken, in_background;
    enum stage stage;
    int rank, ranks;
    muster_comm *engine;
    struct order *order; /* NULL in host memory */
    nccl_result failure; /* the first stands */
    char *failure_text;
    struct scaling *scalings;
    size_t scaling_count;
    nccl_window *windows;

    /* With the turn: its part in that thread's group. */
    struct streams streams;
    size_t stream_room;
    nccl_comm *next_member;
};

/* In all that follows, `call` is the function that the program called. */

nccl_result handle_create(nccl_comm **comm, int device, struct wishes wishes, const char *call);

/* Refuses NULL, a communicator of another library, and one that is destroyed. */
nccl_result handle_check(nccl_comm *comm, const char *call);

enum stage handle_stage(nccl_comm *comm);

/* Checks it, and waits for a connection that runs behind. */
nccl_result handle_place(nccl_comm *comm, int *rank, int *ranks, const char *call);

/* Waits for the turn. While it is held `in_background`, the handle's state is NCCL_IN_PROGRESS. */
void handle_take(nccl_comm *comm, bool in_background);
void handle_release(nccl_comm *comm);

/* With the turn: refuses one that is not open, or has failed. */
nccl_result handle_usable(nccl_comm *comm, const char *call);

/* With the turn: gives it an engine that has begun; and waits until that has connected. */
void handle_adopt(nccl_comm *comm, muster_comm *engine);
nccl_result handle_connect(nccl_comm *comm, const char *call);

/* With the turn: the result for a status that the engine has just given. */
nccl_result handle_explain(nccl_comm *comm, muster_status status, const char *call);

/* Makes this thread's last error the handle's own failure, unless it has one. Gives `result`. */
nccl_result handle_fail(nccl_comm *comm, nccl_result result);

/* Ends every wait. If there is none to end, the other ranks hear nothing. */
void handle_interrupt(nccl_comm *comm, const char *call);

/* With the lock or the turn. */
bool handle_is_idle(const nccl_comm *comm);

/* A failed operation holds its stream until its handle is interrupted or closed, or until this. */
void handle_free_all_streams(void);

/* With the turn: waits until its operations have finished or failed; the same, for good; and frees
 * it. */
nccl_result handle_settle(nccl_comm *comm, const char *call);
nccl_result handle_finalize(nccl_comm *comm, const char *call);
void handle_close(nccl_comm *comm, enum stage stage);

/* The latest handle, from which `older` leads to all. */
nccl_comm *handle_newest(void);

#endif
