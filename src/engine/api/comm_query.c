/* What the engine chose, for Muster's own programs. recorder.c answers for the flight record. */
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

bool comm_query_failover(const muster_comm *comm, int index, struct failover *failover)
{
    return comm->connected && comm->transports.proxy &&
           proxy_failover(comm->transports.proxy, index, failover);
}

const struct record *comm_query_flight_record(const muster_comm *comm)
{
    fetcher_refresh(comm->recorder.fetcher, NS_PER_S);
    return comm->recorder.file.record;
}

bool comm_query_failure_report(const muster_comm *comm, struct failure_report *report)
{
    const struct witness *witness = comm->recorder.witness;
    *report = (struct failure_report){.diagnosis = ""};
    if (!witness)
        return true;
    const struct ruling *ruling = witness_ruling(witness);
    if (!ruling)
        return false;
    const struct record *record = comm->recorder.file.record;
    *report = (struct failure_report){ruling->diagnosis,
                                      (int)ruling->presider == comm->rank,
                                      record_word(&record->front.pulse.paused_ns),
                                      comm->recorder.file.path,
                                      ruling->causes,
                                      (int)ruling->cause_count};
    return true;
}

bool comm_query_has_verbs(void)
{
    return &net_provider_verbs != NULL;
}
