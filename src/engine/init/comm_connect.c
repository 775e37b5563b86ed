/* The order of the steps that connect a communicator. Most steps have files of their own. */
#include "engine/init/comm_connect.h"

#include "common/error.h"
#include "engine/algorithms/algorithm.h"
#include "engine/comm.h"
#include "engine/init/peer_info.h"
#include "engine/init/transport_facts.h"

/*
 * If the id only names NCCL_COMM_ID's host and port, the ranks rendezvous there to get an ordinary
 * id from rank 0. That frees the port for the next communicator, as NCCL does.
 */
static muster_status resolve_named_id(muster_comm *comm, const struct bootstrap_config *config,
                                      muster_error *error)
{
    if (!bootstrap_id_is_named(&comm->id))
        return MUSTER_OK;
    struct bootstrap *rendezvous = NULL;
    TRY(bootstrap_join_named(&rendezvous, &comm->id, config, &comm->async_error.status, error));
    async_error_bind(&comm->async_error, rendezvous, NULL);

    /* Rank 0 makes the id only when all ranks have come, since an id expires. */
    muster_status status = bootstrap_barrier(rendezvous, error);
    if (status == MUSTER_OK && comm->rank == 0)
        status = bootstrap_create_id_with(&comm->local, false, &comm->id, error);
    if (status == MUSTER_OK)
        status = bootstrap_broadcast_id(rendezvous, 0, &comm->id, error);
    if (status != MUSTER_OK)
        async_error_raise(&comm->async_error, status, error->text);
    async_error_unbind(&comm->async_error);
    bootstrap_leave(rendezvous);
    return status;
}

muster_status comm_connect_bootstrap(muster_comm *comm, muster_error *error)
{
    const struct bootstrap_config config = {comm->rank,      comm->ranks,        comm->timeout_ns,
                                            async_error_set, &comm->async_error, &comm->local};
    TRY(resolve_named_id(comm, &config, error));
    TRY(bootstrap_join(&comm->bootstrap, &comm->id, &config, error));
    async_error_bind(&comm->async_error, comm->bootstrap, NULL);
    return MUSTER_OK;
}

static muster_status open_device(muster_comm *comm, muster_error *error)
{
    struct rank_device *device = &comm->device;
    device->ops->ignore_captures();
    TRY(device->ops->select(device->number, error));
    device->context = device->ops->save();
    TRY(device->ops->describe(device->number, &device->info, error));
    TRY(host_topology_init(&comm->host, device->number == MUSTER_HOST ? NULL : device->info.bus_id,
                           comm->rank == 0 && !comm->split.parent, &comm->local, &comm->log,
                           error));
    TRY(device->ops->stream_create(&device->stream, error));
    TRY(device->executor_ops->open(&device->executor, error));
    async_error_bind(&comm->async_error, comm->bootstrap, device->executor->exec_status);
    device->executor->endpoint.ranks = comm->ranks;
    comm->transports.links = (struct link_table){.bootstrap = comm->bootstrap,
                                                 .device = device->ops,
                                                 .driver = device->driver,
                                                 .stream = device->stream};
    return MUSTER_OK;
}

static muster_status install_plans(muster_comm *comm, muster_error *error)
{
    const struct methods *methods = &comm->methods;
    for (int i = 0; i < methods->starts[COLLECTIVE_COUNT]; i++)
        comm->plans.wanted[methods->allowed[i].algorithm] =
            comm->plans.wanted[methods->allowed[i].pipelined_variant] = true;
    comm->plans.defers_roots = true;
    TRY(plan_store_build(&comm->plans, &comm->link_map.layout, comm->rank, comm->methods.plans,
                         error));
    return plan_store_upload(&comm->plans, comm->device.ops, comm->device.stream, comm->timeout_ns,
                             error);
}

static void add_note(muster_comm *comm, const muster_error *note, bool is_fault)
{
    if (!note->text[0])
        return;
    transport_notes_add(&comm->notes, "%s", note->text);
    log_line(&comm->log, is_fault ? LOG_WARN : LOG_INFO, "%s", note->text);
}

static void note_settings(muster_comm *comm)
{
    struct transport_notes *notes = &comm->notes;
    const int first = notes->count;
    transport_notes_settings(notes, &comm->methods, &comm->settings);
    for (int i = first; i < notes->count; i++)
        fact_list_add(&comm->facts, run_fact_make(FACT_FALLBACK, FALLBACK_SETTING_NOT_MET,
                                                  SOURCE_UNSUPPORTED, -1, "%s", notes->lines[i]));
    if (comm->settings.no_recorder)
        fact_list_add(&comm->facts,
                      run_fact_make(FACT_FALLBACK, FALLBACK_NO_FLIGHT_RECORDER, SOURCE_SETTING, -1,
                                    "NCCL_RASP_DISABLE turns the flight recorder off"));
}

static muster_status note_topology_warning(muster_comm *comm, muster_error *error)
{
    if (comm->device.number == MUSTER_HOST)
        return MUSTER_OK;
    muster_error first = comm->host.warning;
    const muster_status found =
        bootstrap_agree(comm->bootstrap, first.text[0] ? MUSTER_UNSUPPORTED : MUSTER_OK, &first);
    TRY(bootstrap_status(comm->bootstrap, error));
    if (found == MUSTER_OK)
        return MUSTER_OK;
    transport_notes_add(&comm->notes, "Topology of %s", first.text);
    fact_list_add(&comm->facts, run_fact_make(FACT_FALLBACK, FALLBACK_NO_TOPOLOGY,
                                              SOURCE_UNSUPPORTED, -1, "%s", first.text));
    return MUSTER_OK;
}

muster_status comm_connect(muster_comm *comm, muster_error *error)
{
    if (!comm->bootstrap)
        TRY(comm_connect_bootstrap(comm, error));
    log_open(&comm->log, &comm->local, comm->rank);
    TRY(open_device(comm, error)); /* only now, so that the other ranks learn of its failure */
    if (!comm->split.parent)
        TRY(peer_info_exchange(comm, error));
    TRY(recorder_open(comm, error));
    if (comm->settings.shrinkable)
        TRY(shrink_open(&comm->shrink, comm->bootstrap, error));
    TRY((comm->split.parent ? transports_open : transports_open_tested)(comm, error));
    TRY(install_plans(comm, error));
    transport_notes_islands(&comm->notes, &comm->link_map);
    transport_facts_islands(&comm->facts, &comm->link_map);
    add_note(comm, &comm->transports.nvlink_fault, true);
    add_note(comm, &comm->transports.mnnvl.note, comm->transports.mnnvl.degraded);
    note_settings(comm);
    TRY(note_topology_warning(comm, error));
    if (*comm->recorder.note.text)
        transport_notes_add(&comm->notes, "Flight record of %s", comm->recorder.note.text);
    transport_notes_log_links(&comm->log, &comm->link_map, comm->rank);
    algorithms_log(&comm->link_map.layout, comm->rank, &comm->log);
    if (methods_use_family(&comm->methods, ALGORITHM_RAIL_RINGS))
        algorithms_log_rail_rings(&comm->link_map.layout, comm->rank, &comm->log);
    if (comm->transports.proxy)
        TRY(transports_start_proxy(comm, error));

    /* Allocating later could wait for a kernel of this process that waits for this rank. */
    if (comm->transports.shares_process)
        TRY(comm_add_roots(comm, 0, comm->ranks - 1, error));
    comm->device.executor->endpoint.timeout_ns = comm->timeout_ns;

    /* Without the recorder, nothing would notice a wait for a rank whose process has ended. */
    if (comm->settings.shrinkable && comm->recorder.monitor)
        bootstrap_allow_exits(comm->bootstrap);

    /* No rank launches a kernel until the last rank has stopped allocating. */
    TRY(bootstrap_barrier(comm->bootstrap, error));
    if (!comm->split.parent)
        TRY(nvls_start(comm, comm->bootstrap, error));
    transports_log_memory(comm);
    return MUSTER_OK;
}
