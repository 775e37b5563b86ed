/*
 * The communicators that this process records, and the thread that keeps their records up to date.
 * A failure is reported once on stderr, and never to NCCL, which would unload the plug-in.
 */
#ifndef MUSTER_PROFILER_COMM_TABLE_H
#define MUSTER_PROFILER_COMM_TABLE_H

#include "profiler/connections.h"
#include "profiler/open_record.h"
#include "profiler/operation_log.h"

enum { MAX_COMMS = 1 << SLOT_BITS };

/* Says on stderr what the plug-in cannot do, unless `has_said` is set. */
void comm_table_warn(atomic_bool *has_said, const char *what, const char *reason);

/* Returns zeros if the communicator cannot be recorded. */
struct handle comm_table_add(enum kernel_reports reports);

/* Creates the record, unless that has been tried before. False if there is no record. */
bool comm_table_open(struct handle comm, const struct comm_identity *identity);

/* Ends the record, and keeps its file. */
void comm_table_remove(struct handle comm);

/* Returns the communicator's log with its lock taken; or NULL, if the handle has no record. */
struct operation_log *comm_table_lock(struct handle handle);
void comm_table_unlock(struct handle handle);

/* Zeros for an operation that this rank did not call, or whose peer is no rank. */
struct handle comm_table_start_proxy_op(struct handle task, int rank,
                                        const struct nccl_proxy_op *proxy_op);
void comm_table_note_step(struct handle step, enum nccl_event_state state);

#endif
