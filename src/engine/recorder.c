/* Setting up a communicator's flight recorder, and acting on what its monitor finds. */
#include "engine/recorder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/host.h"
#include "common/siphash.h"
#include "engine/call_mismatch_check.h"
#include "engine/comm.h"
#include "transport/bootstrap/unique_id.h"

struct recorder_peer {
    struct record_rank_info rank_info;
    uint64_t net_namespace;
};

static struct recorder_peer describe_self(const muster_comm *comm)
{
    const muster_comm *parent = comm->split.parent;
    struct recorder_peer own = {.net_namespace = host_net_namespace()};
    char host[HOST_NAME_SIZE];
    own.rank_info = (struct record_rank_info){.pid_namespace = host_pid_namespace(),
                                              .process = host_process_hash(),
                                              .pid = getpid(),
                                              .device = (int16_t)comm->device.number,
                                              .job_rank = (uint16_t)comm->rank};
    snprintf(own.rank_info.host, sizeof own.rank_info.host, "%.63s", host_name(host));
    record_sanitize_text(own.rank_info.host, sizeof own.rank_info.host);
    if (parent)
        own.rank_info.job_rank = parent->recorder.file.record->front.head.rank_info.job_rank;
    return own;
}

static muster_status write_head(const muster_comm *comm, const struct recorder_peer *peers,
                                struct record_head *head, muster_error *error)
{
    static const uint8_t key[16] = "a flight record";
    *head = (struct record_head){.job = siphash(key, &comm->id, sizeof comm->id),
                                 .rank = (uint32_t)comm->rank,
                                 .ranks = (uint32_t)comm->ranks,
                                 .timeout_ns = comm->timeout_ns,
                                 .opened_ns = clock_now(),
                                 .opened_unix_s = (uint64_t)time(NULL),
                                 .rank_info = peers[comm->rank].rank_info};
    if (comm->device.number != MUSTER_HOST)
        snprintf(head->gpu, sizeof head->gpu, "%.47s", comm->device.info.name);
    if (comm->split.parent)
        head->ahead_ns = comm->split.parent->recorder.file.record->front.head.ahead_ns;
    else if (peers[comm->rank].net_namespace != peers[0].net_namespace)
        TRY(bootstrap_clock_offset(comm->bootstrap, &head->ahead_ns, error));
    return MUSTER_OK;
}

static muster_status create_record(muster_comm *comm, const struct recorder_peer *peers,
                                   muster_error *error)
{
    struct recorder *recorder = &comm->recorder;
    struct record_head head;
    TRY(write_head(comm, peers, &head, error));
    TRY(record_create(&recorder->file, &comm->local, &head, &recorder->note, error));
    struct record *record = recorder->file.record;
    for (int rank = 0; rank < comm->ranks; rank++)
        record_rank_infos(record)[rank] = peers[rank].rank_info;
    recorder->call_log.record = record;
    const struct rank_device *device = &comm->device;
    TRY(device->executor_ops->enable_timestamps(device->executor, record->timestamps,
                                                device->stream, error));
    const struct timestamp_thread_config config = {record, device->ops, device->executor_ops,
                                                   device->executor, device->stream};
    return device->executor_ops->fetch_timestamps
               ? timestamp_thread_start(&recorder->timestamp_thread, &config, error)
               : MUSTER_OK;
}

static void on_stall(void *context)
{
    muster_comm *comm = context;
    muster_error error;
    const muster_status status = async_error_from_stall(
        executor_status_stall(comm->device.executor->exec_status), comm->timeout_ns, &error);
    async_error_raise_nowait(&comm->async_error, status, error.text);
}

/* The bootstrap root may never report the failure, since it is in rank 0's process. */
static void on_postmortem_result(void *context, const struct postmortem_result *result)
{
    muster_comm *comm = context;
    async_error_set(&comm->async_error, MUSTER_PEER,
                    phrase(REMOTE_ERROR_TAG "%s", (int)result->coordinator, result->failure).text);
    const struct liveness_range *lowest = result->liveness;
    if (*result->diagnosis && (lowest->first != 0 || lowest->liveness != LIVENESS_RUNNING))
        bootstrap_fail_locally(comm->bootstrap, comm->async_error.status,
                               comm->async_error.error.text);
    for (const char *line = result->diagnosis; *line && (int)result->coordinator == comm->rank;) {
        const int length = (int)strcspn(line, "\n");
        log_line(&comm->log, LOG_WARN, "%.*s", length, line);
        line += length + (line[length] != '\0');
    }
}

static void fail_wait(muster_comm *comm, const struct record_wait *wait)
{
    const muster_error error =
        phrase("operation #%" PRIu64 " (%s) waits for rank %u, which has left: its process has "
               "ended, or it has aborted or closed the communicator",
               wait->number, operation_names[wait->operation], wait->peer);

    /* After MUSTER_ABORTED, the diagnosis does not blame ranks that nobody waits for. */
    monitor_record_failure(comm->recorder.monitor, MUSTER_ABORTED, error.text);
    async_error_raise_nowait(&comm->async_error, MUSTER_PEER, error.text);
}

static void on_heartbeat(void *context)
{
    muster_comm *comm = context;
    struct recorder *recorder = &comm->recorder;
    const struct record_wait *endless_wait = peer_exit_check_run(&recorder->peer_exits);
    if (endless_wait)
        fail_wait(comm, endless_wait);

    /* The record holds no replays of graphs, so after a capture it could differ wrongly. */
    if (!recorder->call_log.has_captured)
        call_mismatch_check_run(recorder->file.record, comm->bootstrap,
                                &recorder->compared_operation);
}

/* A rank that left before the postmortem would be missing from it. */
static void on_process_exit(void *context, int exit_status, uint64_t deadline)
{
    struct recorder *recorder = context;
    while (monitor_is_busy(recorder->monitor) && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    timestamp_thread_halt(recorder->timestamp_thread, deadline);
    if (exit_status == 0 && recorder->file.path &&
        !record_word(&recorder->file.record->front.failure.at_ns))
        unlink(recorder->file.path);
}

/* A rank that finds no port is missing from postmortems, which is no reason to refuse the job. */
static muster_status start_monitor(muster_comm *comm, bool one_namespace, muster_error *error)
{
    struct recorder *recorder = &comm->recorder;
    struct monitor_config config = {recorder->file.record,
                                    comm->device.executor->exec_status,
                                    recorder->timestamp_thread,
                                    recorder->ids,
                                    .settings = &comm->local,
                                    on_stall,
                                    on_postmortem_result,
                                    on_heartbeat,
                                    comm};
    struct unique_id own;
    if (unique_id_listen(&comm->local, one_namespace, &own, &config.listener, error) != MUSTER_OK) {
        if (error_is_shortage(errno))
            return MUSTER_SYSTEM;
        error_format(&recorder->note, "it cannot be asked in a diagnosis: %s", error->text);
        own = (struct unique_id){0};
        config.listener = -1;
    }
    const muster_status status =
        bootstrap_all_gather_ids(comm->bootstrap, &own, recorder->ids, error);
    if (status != MUSTER_OK && config.listener >= 0)
        close(config.listener);
    TRY(status);
    recorder->peer_exits = (struct peer_exit_check){recorder->file.record, recorder->ids,
                                                    comm->bootstrap, .settings = &comm->local};
    struct monitor *monitor = NULL;
    TRY(monitor_start(&monitor, &config, error));
    recorder->monitor = monitor;
    recorder->registry_entry =
        (struct registry_entry){recorder->file.record, on_process_exit, .context = recorder};
    registry_add(&recorder->registry_entry);
    async_error_bind_monitor(&comm->async_error, monitor);
    return MUSTER_OK;
}

static muster_status open_parts(muster_comm *comm, struct recorder_peer *peers, muster_error *error)
{
    const struct recorder_peer own = describe_self(comm);
    TRY(bootstrap_all_gather(comm->bootstrap, &own, sizeof own, peers, error));
    bool one_namespace = true;
    for (int rank = 0; rank < comm->ranks; rank++)
        one_namespace &= peers[rank].net_namespace == own.net_namespace;
    TRY(bootstrap_agree(comm->bootstrap, create_record(comm, peers, error), error));
    TRY(start_monitor(comm, one_namespace, error));
    muster_error *note = &comm->recorder.note;
    (void)bootstrap_agree(comm->bootstrap, *note->text ? MUSTER_SYSTEM : MUSTER_OK, note);
    return bootstrap_status(comm->bootstrap, error);
}

muster_status recorder_open(muster_comm *comm, muster_error *error)
{
    if (comm->settings.no_recorder)
        return MUSTER_OK;
    struct recorder_peer *peers = calloc((size_t)comm->ranks, sizeof *peers);
    comm->recorder.ids = calloc((size_t)comm->ranks, sizeof *comm->recorder.ids);
    const muster_status status = peers && comm->recorder.ids ? open_parts(comm, peers, error)
                                                             : FAIL_MEMORY(error, "out of memory");
    free(peers);
    return status;
}

void recorder_stop(struct recorder *recorder)
{
    monitor_stop(recorder->monitor);
    peer_exit_check_close(&recorder->peer_exits);
    registry_remove(&recorder->registry_entry);
    timestamp_thread_stop(recorder->timestamp_thread);
    recorder->timestamp_thread = NULL;
}

void recorder_close(struct recorder *recorder)
{
    const struct postmortem_result *result =
        recorder->monitor ? monitor_result(recorder->monitor) : NULL;
    record_close(&recorder->file, result && *result->diagnosis);
    monitor_free(recorder->monitor);
    free(recorder->ids);
}
