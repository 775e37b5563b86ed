/* Queries of a communicator that muster.h does not have. */
#include "engine/api/comm_query.h"

#include "common/clock.h"
#include "engine/comm.h"
#include "transport/net/provider.h"

const char *comm_query_note(const muster_comm *comm, int index)
{
    return index < comm->notes.count ? comm->notes.lines[index] : NULL;
}

const char *comm_query_nvls_note(const muster_comm *comm, int index)
{
    const char *const notes[] = {comm->nvls.note.text, comm->windows.note.text};
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        if (notes[i][0] && index-- == 0)
            return notes[i];
    return NULL;
}

struct fact_list *comm_query_facts(muster_comm *comm)
{
    return &comm->facts;
}

bool comm_query_degraded(const muster_comm *comm)
{
    bool degraded = comm->facts.incomplete;
    for (int i = 0; i < comm->facts.count; i++)
        degraded |= comm->facts.entries[i].fact.degrades;
    return degraded;
}

const char *comm_query_last_method(const muster_comm *comm)
{
    return comm->dispatch.last_method;
}

int comm_query_last_channels(const muster_comm *comm)
{
    return comm->dispatch.last_channels;
}

bool comm_query_failover(const muster_comm *comm, int index, struct failover *failover)
{
    return comm->connected && comm->transports.proxy &&
           proxy_failover(comm->transports.proxy, index, failover);
}

bool comm_query_uses_network(const muster_comm *comm)
{
    return comm->connected && comm->transports.proxy;
}

int comm_query_nic_bytes(const muster_comm *comm, struct nic_bytes nics[RECORD_NICS])
{
    return comm_query_uses_network(comm) ? proxy_nic_bytes(comm->transports.proxy, nics) : 0;
}

const struct record *comm_query_flight_record(const muster_comm *comm)
{
    timestamp_thread_refresh(comm->recorder.timestamp_thread, NS_PER_S);
    return comm->recorder.file.record;
}

bool comm_query_failure_report(const muster_comm *comm, struct failure_report *report)
{
    const struct monitor *monitor = comm->recorder.monitor;
    *report = (struct failure_report){.diagnosis = ""};
    if (!monitor)
        return true;
    const struct postmortem_result *result = monitor_result(monitor);
    if (!result)
        return false;
    const struct record *record = comm->recorder.file.record;
    *report = (struct failure_report){result->diagnosis,
                                      (int)result->coordinator == comm->rank,
                                      record_word(&record->front.heartbeat.paused_ns),
                                      comm->recorder.file.path,
                                      result->causes,
                                      (int)result->cause_count};
    return true;
}

bool comm_query_has_verbs(void)
{
    return &net_provider_verbs != NULL;
}
