/*
 * The bootstrap: small all-gathers over TCP, and notice of a rank's failure.
 *
 * The bootstrap root is a thread in the process that created the id, with a connection to every
 * rank. It relays all-gathers, and tells all ranks when one fails, leaves or ends without a
 * goodbye. Each rank has a receiver thread, so it learns of a failure even while it is busy. A
 * connection whose path fails moves to another of the root's addresses. In a large job the ranks
 * forward large results to each other (result_tree.h).
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_BOOTSTRAP_H
#define MUSTER_TRANSPORT_BOOTSTRAP_BOOTSTRAP_H

#include <stdbool.h>
#include <stdint.h>

#include "common/exec/plan.h"
#include "muster.h"
#include "transport/socket/secret.h"

enum {
    BOOTSTRAP_MAX_RANKS = PLAN_MAX_RANKS,
    BOOTSTRAP_MAX_PORTS = 8,
    BOOTSTRAP_HOST_SIZE = 256,
    BOOTSTRAP_MAX_BYTES = 16384 /* from each rank, in one all-gather */
};

struct bootstrap;
struct local_settings;
struct wire_history;

/*
 * Called at most once, on any thread, when the job fails; that may be before bootstrap_join
 * returns. No call reports the failure until the callback has returned, so the callback must not
 * call the bootstrap, nor wait for a thread that does.
 */
typedef void bootstrap_failure_callback(void *context, muster_status status, const char *text);

struct bootstrap_config {
    int rank;
    int ranks;
    uint64_t timeout_ns; /* for each all-gather; a timeout names the ranks that did not come */
    bootstrap_failure_callback *on_failure; /* may be NULL */
    void *context;

    /* NULL reads the environment, which is safe only on the application's own threads. */
    const struct local_settings *settings;
};

/*
 * Makes an id, which is good for at least ten minutes. Its root starts with the first rank, and
 * ends when all ranks have joined and left. Rank 0 must live in this process, unless the ranks set
 * `root_anywhere`.
 */
muster_status bootstrap_create_id(muster_id *id, muster_error *error);

/* The same for ranks that are all on this host: it listens at loopback only. */
muster_status bootstrap_create_loopback_id(muster_id *id, muster_error *error);

/* Either of those two, with settings that were read before. */
muster_status bootstrap_create_id_with(const struct local_settings *settings, bool loopback_only,
                                       muster_id *id, muster_error *error);

/* Reads NCCL_COMM_ID, which must be set. */
muster_status bootstrap_read_comm_id(const struct local_settings *settings,
                                     char host[BOOTSTRAP_HOST_SIZE], uint16_t *port,
                                     muster_error *error);

/* An id that names NCCL_COMM_ID's host and port, and is the same in every process that makes it. */
muster_status bootstrap_create_named_id(const struct local_settings *settings, muster_id *id,
                                        muster_error *error);
bool bootstrap_id_is_named(const muster_id *id);

/*
 * Joins by such an id. Rank 0 starts the root. The others wait for it up to their timeout, or until
 * `caller_status` is no longer MUSTER_OK.
 */
muster_status bootstrap_join_named(struct bootstrap **bootstrap, const muster_id *id,
                                   const struct bootstrap_config *config,
                                   const _Atomic muster_status *caller_status, muster_error *error);

/* Connects to the root. It does not wait for other ranks: the first all-gather does. */
muster_status bootstrap_join(struct bootstrap **bootstrap, const muster_id *id,
                             const struct bootstrap_config *config, muster_error *error);

/* Where ranks find rank 0 when they have no way to distribute an id. */
struct bootstrap_rendezvous {
    const char *host;                    /* rank 0's name or address */
    uint16_t ports[BOOTSTRAP_MAX_PORTS]; /* rank 0 takes the first that is free */
    int port_count;
    const char *origin; /* for messages: the variables that all this came from */

    /* The job's secret follows from these two. With a NULL `secret`, it can be guessed. */
    const char *job;
    const char *secret;

    /*
     * 0 if all ranks must come. Otherwise, at most the timeout: the other ranks wait this long for
     * rank 0, and rank 0 for them. The job then goes on without the absent ranks, whose parts of
     * every all-gather are zeros. A rank that comes later gets MUSTER_ABORTED from its first
     * all-gather.
     */
    uint64_t join_ns;

    /* May be NULL. Called on any thread, to say which ranks this rank has long waited for. */
    void (*notice)(void *context, const char *text);
    void *context;
};

/*
 * As bootstrap_join. Rank 0 starts the root, and the others wait for it up to their timeout. While
 * its process lives, any other rank 0 of the same rendezvous is refused.
 */
muster_status bootstrap_join_rendezvous(struct bootstrap **bootstrap,
                                        const struct bootstrap_rendezvous *rendezvous,
                                        const struct bootstrap_config *config, muster_error *error);

/*
 * Once the job has failed, these return that failure at once. `all` holds ranks x bytes, or is NULL
 * on a rank that has no use for them, so that the root need not send them.
 */
muster_status bootstrap_all_gather(struct bootstrap *bootstrap, const void *mine, size_t bytes,
                                   void *all, muster_error *error);
muster_status bootstrap_barrier(struct bootstrap *bootstrap, muster_error *error);

/* Collective. Replaces the value with the highest of all ranks. */
muster_status bootstrap_max(struct bootstrap *bootstrap, int64_t *value, muster_error *error);

/* Collective. Gives every rank the failure of the first rank that has one. */
muster_status bootstrap_agree(struct bootstrap *bootstrap, muster_status status,
                              muster_error *error);

/* Replaces `data`, of any size, with that of rank `root`. */
muster_status bootstrap_broadcast(struct bootstrap *bootstrap, int root, void *data, size_t bytes,
                                  muster_error *error);

/* Gives each rank its part of rank 0's `all`, which the other ranks need not have. */
muster_status bootstrap_scatter(struct bootstrap *bootstrap, const void *all, void *mine,
                                size_t bytes, muster_error *error);

/*
 * A secret that all ranks of the job derive, so that it is never sent. Each purpose has its own,
 * and so has each rank's listener: a dial that reaches another rank by mistake must fail.
 */
struct secret bootstrap_secret(const struct bootstrap *bootstrap, const char *purpose, int rank);

/*
 * An id holds a secret, which these two mask on its way. The ids are muster_id or struct unique_id.
 */
muster_status bootstrap_all_gather_ids(struct bootstrap *bootstrap, const void *mine, void *all,
                                       muster_error *error);
muster_status bootstrap_broadcast_id(struct bootstrap *bootstrap, int root, muster_id *id,
                                     muster_error *error);

/* Encrypts an id's secret under the job's secret. A second call restores it. */
void bootstrap_mask_id(const struct bootstrap *bootstrap, void *id);

/*
 * How far this host's clock_now() is ahead of rank 0's, modulo 2^64, to within half of the shortest
 * of a few round trips. It involves no other rank, and belongs to the thread that does all-gathers.
 */
muster_status bootstrap_clock_offset(struct bootstrap *bootstrap, uint64_t *offset_ns,
                                     muster_error *error);

/* The address at which this rank first reached the root. transport/socket/ip.h defines the type. */
struct ip_address bootstrap_root_address(const struct bootstrap *bootstrap);

/* How often the connection has moved to another path. Any thread may ask. */
unsigned bootstrap_reconnects(const struct bootstrap *bootstrap);

/*
 * Fails the job, from any thread; the first failure stands. This rank sees `status` and `text`, and
 * the other ranks MUSTER_PEER and "rank R: text". Returns when the root has passed it on, so the
 * process may exit at once.
 */
void bootstrap_fail(struct bootstrap *bootstrap, muster_status status, const char *text);

/* The same, without waiting for the root. */
void bootstrap_fail_async(struct bootstrap *bootstrap, muster_status status, const char *text);

/* Fails this rank at once, without the root, which is known not to answer. Accepts NULL. */
void bootstrap_fail_locally(struct bootstrap *bootstrap, muster_status status, const char *text);

/* MUSTER_OK, or the job's failure. Any thread may ask. */
muster_status bootstrap_status(struct bootstrap *bootstrap, muster_error *error);

/*
 * From any thread. The job fails with MUSTER_INVALID if another rank has given, or later gives,
 * another history for one of these collectives. False while the root has not answered the last
 * call.
 */
bool bootstrap_compare_history(struct bootstrap *bootstrap, const struct wire_history *history);

/*
 * Collective, before an all-gather. After that all-gather a process that ends, however it ends,
 * counts as having left, and so does the root's process. The caller must notice for itself when it
 * needs such a rank.
 */
void bootstrap_allow_exits(struct bootstrap *bootstrap);

/* This rank takes part in nothing more. The others count it as having left. */
void bootstrap_withdraw(struct bootstrap *bootstrap);

/*
 * These four are for any thread. The root cannot always know who has left, so bootstrap_has_left
 * notes each rank for which it has answered false. Another thread can take that query, check the
 * rank directly, and mark it as departed.
 */
bool bootstrap_has_left(struct bootstrap *bootstrap, int rank);
int bootstrap_take_departure_query(struct bootstrap *bootstrap, int from); /* a rank, or -1 */
void bootstrap_mark_departed(struct bootstrap *bootstrap, int rank);
bool bootstrap_root_is_gone(const struct bootstrap *bootstrap);

/*
 * Says goodbye, without waiting for other ranks to leave, and frees. The failure callback is not
 * called after this returns. Accepts NULL.
 */
void bootstrap_leave(struct bootstrap *bootstrap);

/* What the rank joined with. */
const struct bootstrap_config *bootstrap_config(const struct bootstrap *bootstrap);

#endif
