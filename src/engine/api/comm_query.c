/* What the engine chose, for Muster's own programs. recorder.c answers for the flight record. */
#include "engine/api/comm_query.h"

#include "engine/comm.h"

const char *comm_query_note(const muster_comm *comm, int index)
{
    return index < comm->notes.count ? comm->notes.lines[index] : NULL;
}

const char *comm_query_nvls_note(const muster_comm *comm, int index)
{
    const char *const notes[] = {comm->nvls.start_note.text, comm->nvls.window_note.text};
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        if (notes[i][0] && index-- == 0)
            return notes[i];
    return NULL;
}

struct fact_list *inspect_facts(muster_comm *comm)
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
    return comm->last_method;
}

void comm_control_bind_thread(const muster_comm *comm)
{
    (void)binding_apply(&comm->binding, NULL);
}

bool comm_query_failover(const muster_comm *comm, int index, struct failover *failover)
{
    return comm->connected && comm->proxy && proxy_failover(comm->proxy, index, failover);
}
