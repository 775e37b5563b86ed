/*
 * The state behind an ncclComm_t.
 *
 * One thread at a time acquires it, and only that owner may start anything on its engine. Any
 * thread may query or interrupt it. It outlives its engine and is never freed, so a late watchdog
 * gets an error, and does not touch freed memory.
 */
#ifndef MUSTER_NCCL_COMM_STATE_H
#define MUSTER_NCCL_COMM_STATE_H

#include <pthread.h>
#include <stdint.h>

#include "nccl/last_error.h"
#include "nccl/process_settings.h"
#include "nccl/stream_order.h"

enum comm_stage {
    STAGE_CONNECTING,
    STAGE_OPEN,
    STAGE_FINALIZED,
    STAGE_INTERRUPTED, /* by this process, with ncclCommRevoke or ncclCommAbort */
    STAGE_EXITING,     /* closed because the process is exiting; late calls are no error */
    STAGE_CLOSED
};

/* A pre-multiplied sum. */
struct premulsum {
    bool in_use;
    nccl_type type;
    const void *on_gpu; /* or NULL */
    uint64_t value;
};

/* A buffer from ncclCommRegister has no window in the engine. */
struct nccl_window {
    nccl_window *next;
    muster_window *engine;
};

/* What the program has asked for in an nccl_config. */
struct comm_options {
    bool blocking;
    int min_ctas, max_ctas; /* 0 for none */
};

struct nccl_comm {
    uint64_t magic;
    nccl_comm *older; /* in the list of all communicators */
    int pid, device;
    struct comm_options options;

    /* Under the lock. Only the owner changes the engine and the order. */
    pthread_mutex_t lock;
    pthread_cond_t released;
    bool acquired, in_background;
    enum comm_stage stage;
    int rank, ranks;
    muster_comm *engine;
    struct stream_order *order; /* NULL in host memory */
    nccl_result failure;        /* the first one */
    char *failure_text;
    struct premulsum *premulsums;
    size_t premulsum_count;
    nccl_window *windows;

    /* The owner's: its part in that thread's group. */
    struct stream_list streams;
    size_t stream_capacity;
    nccl_comm *next_member;
};

/* In all that follows, `call` is the function that the program called. */

nccl_result comm_state_create(nccl_comm **comm, int device, struct comm_options options,
                              const char *call);

/* Refuses NULL, a communicator of another library, and one that is destroyed. */
nccl_result comm_state_check(nccl_comm *comm, const char *call);

enum comm_stage comm_state_stage(nccl_comm *comm);

/* Checks the communicator, and waits for it if it is connecting in the background. */
nccl_result comm_state_rank_and_size(nccl_comm *comm, int *rank, int *ranks, const char *call);

/* Waits to become the owner. While that is `in_background`, the state is NCCL_IN_PROGRESS. */
void comm_state_acquire(nccl_comm *comm, bool in_background);
void comm_state_release(nccl_comm *comm);

/* For the owner. Refuses a communicator that is not open, or has failed. */
nccl_result comm_state_check_open(nccl_comm *comm, const char *call);

/* For the owner. The first takes an engine that has begun, and the second waits for its end. */
void comm_state_set_engine(nccl_comm *comm, muster_comm *engine);
nccl_result comm_state_connect(nccl_comm *comm, const char *call);

/* For the owner. Gives NCCL's result for a status that the engine has just returned. */
nccl_result comm_state_result(nccl_comm *comm, muster_status status, const char *call);

/* Makes this thread's last error the communicator's failure, unless it has one. Gives `result`. */
nccl_result comm_state_fail(nccl_comm *comm, nccl_result result);

/* Ends every wait. If there is no wait to end, the other ranks are told nothing. */
void comm_state_interrupt(nccl_comm *comm, const char *call);

/* For the owner, or under the lock. */
bool comm_state_is_idle(const nccl_comm *comm);

/* For the owner. Finalizing waits like the first function, and then allows no more operations. */
nccl_result comm_state_wait_idle(nccl_comm *comm, const char *call);
nccl_result comm_state_finalize(nccl_comm *comm, const char *call);
void comm_state_close(nccl_comm *comm, enum comm_stage stage);

#endif
