/* Connecting a communicator: meet, compare, link, test the links, and install the plans. */
#include "common/error.h"
#include "common/exec/executor_status.h"
#include "engine/algorithms/log.h"
#include "engine/comm.h"

muster_status connect_bootstrap(muster_comm *comm, muster_error *error)
{
    const struct bootstrap_config config = {comm->rank,      comm->ranks,        comm->timeout_ns,
                                            async_error_set, &comm->async_error, &comm->local};
    TRY(comm_id_resolve(comm, &config, error));
    TRY(bootstrap_join(&comm->bootstrap, &comm->id, &config, error));
    async_error_bind(&comm->async_error, comm->bootstrap, NULL);
    return MUSTER_OK;
}

static muster_status meet(muster_comm *comm, muster_error *error)
{
    if (!comm->bootstrap)
        TRY(connect_bootstrap(comm, error));
    log_open(&comm->log, &comm->local, comm->rank);

    /* Only now, so that the other ranks hear if it fails. */
    comm->device_ops->ignore_captures();
    TRY(comm->device_ops->select(comm->device, error));
    comm->context = comm->device_ops->save();
    TRY(comm->device_ops->describe(comm->device, &comm->device_info, error));
    TRY(host_topology_init(comm, error));
    TRY(comm->device_ops->stream_create(&comm->stream, error));
    TRY(comm->executor_ops->open(&comm->executor, error));
    async_error_bind(&comm->async_error, comm->bootstrap, comm->executor->exec_status);
    comm->executor->endpoint.ranks = comm->ranks;
    comm->links = (struct link_table){.bootstrap = comm->bootstrap,
                                      .device = comm->device_ops,
                                      .driver = comm->driver,
                                      .stream = comm->stream};
    return MUSTER_OK;
}

static muster_status open_traffic_classes(muster_comm *comm, muster_error *error)
{
    struct fifo_sizes traffic_classes[TRAFFIC_CLASS_COUNT] = {[TRAFFIC_COLLECTIVE] =
                                                                  comm->methods.sizes};
    for (int traffic_class = TRAFFIC_P2P; traffic_class < TRAFFIC_CLASS_COUNT; traffic_class++)
        traffic_classes[traffic_class] =
            fifo_sizes_island(&comm->methods.model, &comm->link_map.layout, traffic_class);
    return link_table_open(&comm->links, &comm->link_map, traffic_classes,
                           &comm->executor->endpoint, error);
}

static void close_links(muster_comm *comm)
{
    link_table_close(&comm->links);
    executor_status_set_stall(comm->executor->exec_status, NULL);
}

muster_status connect_again(muster_comm *comm, muster_error *error)
{
    close_links(comm);
    return open_traffic_classes(comm, error);
}

static muster_status open_links(muster_comm *comm, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    connectivity_finalize(&comm->link_map, &comm->settings);
    struct link_model model = link_model_for(&comm->link_map, comm->gpu_sharing, &comm->settings);
    if (layout->islands > 1) {
        if (!comm->proxy)
            TRY(connect_network(comm, error));
        struct network_facts facts = comm->network;
        facts.host_gbps *= mnnvl_min_hosts(&comm->link_map); /* the model means an island's */
        link_model_add_network(&model, layout, comm->device != MUSTER_HOST, &facts);
    }
    methods_init(&comm->methods, &model, layout, &comm->settings);
    return open_traffic_classes(comm, error);
}

/* A write into a broken fabric can ruin the GPU's context, and then there is no falling back. */
static muster_status test_links(muster_comm *comm, bool inject_fault, uint8_t *failed,
                                muster_error *error)
{
    const muster_status status = link_selftest_run(comm, inject_fault, failed, error);
    if (status != MUSTER_DEVICE || !link_map_spans_hosts(&comm->link_map, comm->rank))
        return status;
    error_format(error, "testing NVLink between hosts: %s; NCCL_MNNVL_ENABLE=0 avoids it",
                 error->text);
    fact_list_add(&comm->facts,
                  run_fact_fault(FALLBACK_MNNVL_TEST_FAILED, SOURCE_MUSTER, -1, error->text));
    return status;
}

/* Shared memory is the last resort, so a pair that fails there ends the job. */
static void add_dead_link_facts(muster_comm *comm, const uint8_t (*failed)[ISLAND_MAX_RANKS])
{
    const struct layout *layout = &comm->link_map.layout;
    for (int rank = 0; rank < comm->ranks; rank++) {
        const int island = layout->island_of[rank];
        for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++) {
            if (!failed[rank][local_rank] ||
                p2p_type_is_peer_memory(comm->link_map.p2p_type[rank][local_rank]))
                continue;
            struct run_fact cause = run_fact_make(FACT_CAUSE, CAUSE_LINK, SOURCE_MUSTER,
                                                  layout_rank(layout, island, local_rank),
                                                  "it failed its pattern test in shared memory");
            cause.fits = 1U << CAUSE_LINK;
            cause.peer = rank;
            fact_list_add(&comm->facts, cause);
        }
    }
}

/* Ends, because each round that finds a bad link takes a pair off peer memory for good. */
static muster_status open_tested_links(muster_comm *comm, muster_error *error)
{
    bool inject_fault =
        comm->settings.fault == FAULT_LINK && comm->settings.fault_rank == comm->rank;
    for (;; inject_fault = false) {
        uint8_t failed[ISLAND_MAX_RANKS] = {0};
        uint8_t all_failed[PLAN_MAX_RANKS][ISLAND_MAX_RANKS];
        TRY(open_links(comm, error));
        TRY(test_links(comm, inject_fault, failed, error));
        TRY(bootstrap_all_gather(comm->bootstrap, failed, sizeof failed, all_failed, error));

        /* A dead link between hosts can hold up sound ones inside them, so those get a new test. */
        const uint8_t(*results)[ISLAND_MAX_RANKS] = (const uint8_t(*)[ISLAND_MAX_RANKS])all_failed;
        bool changed = mnnvl_fall_back(&comm->fabric, &comm->link_map, results);
        if (!changed) {
            add_dead_link_facts(comm, results);
            TRY(connectivity_fall_back(&comm->link_map, results, &changed, error));
            transport_facts_failed_links(&comm->facts, &comm->link_map);
        }
        if (!changed)
            return MUSTER_OK;
        close_links(comm);
    }
}

/* All at once, because allocating later could wait for a kernel that waits for this rank. */
static muster_status install_plans(muster_comm *comm, bool *peers, muster_error *error)
{
    TRY(plan_store_build(&comm->plans, &comm->link_map.layout, comm->rank, comm->methods.plans,
                         error));
    plan_store_peers(&comm->plans, peers);
    return plan_store_upload(&comm->plans, comm->device_ops, comm->stream, comm->timeout_ns, error);
}

static void announce(muster_comm *comm, const muster_error *note, bool is_fault)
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

muster_status connect_comm(muster_comm *comm, muster_error *error)
{
    TRY(meet(comm, error));
    if (!comm->split.parent)
        TRY(peer_info_exchange(comm, error));
    TRY(recorder_open(comm, error));
    if (comm->settings.shrinkable)
        TRY(shrink_open(&comm->shrink, comm->bootstrap, error));
    TRY((comm->split.parent ? open_links : open_tested_links)(comm, error));
    bool plan_peers[PLAN_MAX_RANKS] = {0};
    TRY(install_plans(comm, plan_peers, error));
    transport_notes_islands(&comm->notes, &comm->link_map);
    transport_facts_islands(&comm->facts, &comm->link_map);
    announce(comm, &comm->nvlink_fault, true);
    announce(comm, &comm->fabric.note, comm->fabric.degraded);
    note_settings(comm);
    TRY(survey_remarks(comm, error));
    if (*comm->recorder.note.text)
        transport_notes_add(&comm->notes, "Flight record of %s", comm->recorder.note.text);
    transport_notes_log_links(&comm->log, &comm->link_map, comm->rank);
    algorithms_log(&comm->link_map.layout, comm->rank, &comm->log);
    if (comm->proxy)
        TRY(connect_across(comm, plan_peers, error));
    comm->executor->endpoint.timeout_ns = comm->timeout_ns;

    /* Without the recorder, nothing would notice a wait for a rank whose process has ended. */
    if (comm->settings.shrinkable && comm->recorder.witness)
        bootstrap_allow_exits(comm->bootstrap);

    /* No rank launches until the last has stopped allocating. */
    TRY(bootstrap_barrier(comm->bootstrap, error));
    return comm->split.parent ? MUSTER_OK : nvls_start(comm, comm->bootstrap, error);
}
