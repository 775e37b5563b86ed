/* Queries of a communicator for Muster's own programs. Not part of the public interface. */
#ifndef MUSTER_ENGINE_API_COMM_QUERY_H
#define MUSTER_ENGINE_API_COMM_QUERY_H

#include <stdbool.h>
#include <stdint.h>

#include "common/record/record.h"
#include "common/run_fact/fact_list.h"
#include "muster.h"

/* Sentences on the job's transports and fallbacks, the same on every rank. NULL after the last. */
const char *comm_query_note(const muster_comm *comm, int index);

/* Sentences on NVLS and windows. A child of a split has its own. */
const char *comm_query_nvls_note(const muster_comm *comm, int index);

/* The typed facts behind both kinds of note. Any thread may ask, even while the ranks connect. */
struct fact_list *comm_query_facts(muster_comm *comm);

/* A link or NVLS failed, and something slower replaced it. The same on every rank. */
bool comm_query_degraded(const muster_comm *comm);

/* Copies out this rank's failovers, oldest first; false after the last. Any thread may ask. */
bool comm_query_failover(const muster_comm *comm, int index, struct failover *failover);

/* Whether any of its links crosses the network. The same on every rank. */
bool comm_query_uses_network(const muster_comm *comm);

/* Fills in what each of this rank's NICs has carried for it so far, and returns their number. */
int comm_query_nic_bytes(const muster_comm *comm, struct nic_bytes nics[RECORD_NICS]);

/* How the last operation ran, such as "two-shot/zero-copy" or "ring/Simple". A static string. */
const char *comm_query_last_method(const muster_comm *comm);

/* The channels of the last collective, or the most of any send or receive of the last group. */
int comm_query_last_channels(const muster_comm *comm);

/* The rank's flight record, with the times of all that its GPU has done. NULL if it is off. */
const struct record *comm_query_flight_record(const muster_comm *comm);

struct failure_report {
    const char *diagnosis; /* whole lines; empty if no cause was found */
    bool is_coordinator;
    uint64_t paused_ns; /* how long this process did not run, just before the failure */
    const char *record; /* the path of the flight record, or NULL */
    const struct fact_entry *causes; /* with ranks as they are numbered in the whole job */
    int cause_count;
};

/* False until the postmortem of a failure is over. Any thread may ask. */
bool comm_query_failure_report(const muster_comm *comm, struct failure_report *report);

/* Whether this build can use RDMA. */
bool comm_query_has_verbs(void);

#endif
