/* What the engine chose, for Muster's own programs. Not installed, and not promised. */
#ifndef MUSTER_ENGINE_API_COMM_QUERY_H
#define MUSTER_ENGINE_API_COMM_QUERY_H

#include <stdbool.h>
#include <stdint.h>

#include "common/record/record.h"
#include "common/run_fact/fact_list.h"
#include "muster.h"

/*
 * Sentences about the whole job, the same on every rank: the transports in use, and the reason for
 * every fallback. NULL after the last.
 */
const char *comm_query_note(const muster_comm *comm, int index);

/* Likewise about NVLS and windows, which a communicator from a split has for itself. */
const char *comm_query_nvls_note(const muster_comm *comm, int index);

/* The typed facts behind both kinds of note. From any thread, also while the ranks connect. */
struct fact_list *comm_query_facts(muster_comm *comm);

/* A link or NVLS failed, and something slower replaced it. The same on every rank. */
bool comm_query_degraded(const muster_comm *comm);

/* Copies out what befell this rank's rails, oldest first; false after the last. From any thread. */
bool comm_query_failover(const muster_comm *comm, int index, struct failover *failover);

/* How the last operation ran, such as "two-shot/zero-copy" or "ring/Simple". A static string. */
const char *comm_query_last_method(const muster_comm *comm);

/* The rank's flight record, with the times of all that its GPU has done. NULL if it is off. */
const struct record *comm_query_flight_record(const muster_comm *comm);

struct failure_report {
    const char *diagnosis; /* whole lines; empty if no cause was found */
    bool is_coordinator;
    uint64_t paused_ns; /* for so long this process did not run, just before the failure */
    const char *record; /* its path, or NULL */
    const struct fact_entry *causes; /* with ranks as they are numbered in the whole job */
    int cause_count;
};

/* False until the inquest into a failure is over. From any thread. */
bool comm_query_failure_report(const muster_comm *comm, struct failure_report *report);

/* Whether this build can use RDMA. */
bool comm_query_has_verbs(void);

#endif
