/* The backend for Muster's own library. */
#include <stdatomic.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/types.h"
#include "engine/api/comm_control.h"
#include "engine/api/comm_create.h"
#include "perf/backends/backend.h"
#include "transport/bootstrap/bootstrap.h"

struct muster_session {
    struct session base;
    muster_comm *job;
    _Atomic(muster_comm *) group; /* NULL unless the job is split, or has a child */
    atomic_bool interrupted;
    int depth; /* of groups of operations, which the library does not nest */
};

static muster_comm *comm_of(const struct session *session)
{
    const struct muster_session *self = (const struct muster_session *)session;
    muster_comm *group = self->group;
    return group ? group : self->job;
}

static muster_status translate_error(struct session *session, muster_status status)
{
    if (status != MUSTER_OK)
        error_format(session->error, "%s", muster_comm_error(comm_of(session)));
    return status;
}

static muster_status check_options(const struct options *options, bool reduces, muster_error *error)
{
    (void)reduces;
    const struct comm_ops_options *comm = &options->comm;
    const char *missing =
        comm->op == COMM_GROW ? "cannot grow a communicator"
        : comm->share         ? "shares nothing between communicators, as -S (--share) asks"
        : comm->root_every    ? "takes one id, and not several as -R (--root_every) asks"
                              : NULL;
    if (missing)
        return FAIL(error, MUSTER_INVALID, "Muster's engine %s; give --engine nccl", missing);
    return MUSTER_OK;
}

static muster_status id_create(const void *library, bool one_host, muster_id *id,
                               muster_error *error)
{
    (void)library;
    return one_host ? bootstrap_create_loopback_id(id, error) : muster_id_create(id, error);
}

/* Here and below, `library` is a platform to run on, or NULL for the device's own platform. */
static muster_status load_kernels(const void *library, int device, struct bootstrap *bootstrap,
                                  atomic_uint *progress, muster_error *error)
{
    return comm_create_load_kernels(library, device, bootstrap, progress, error);
}

/* The start-up has checked MUSTER_FAULT against the job. A smaller communicator may lack its rank.
 */
static muster_status begin_comm(const struct session *session, const muster_id *id, int ranks,
                                muster_comm **comm)
{
    muster_config config = session->config;
    config.rank = session->job_rank;
    config.ranks = ranks;
    struct settings settings;
    struct local_settings local;
    TRY(settings_read(&settings, PLAN_MAX_RANKS, session->error));
    TRY(local_settings_read(&local, session->error));
    settings.shrinkable = session->will_shrink;
    if (settings.fault_rank >= ranks)
        settings.fault = FAULT_NONE;
    return comm_create_with_settings(session->library, &settings, &local, comm, id, &config,
                                     session->error);
}

static muster_status begin(struct session *session, const muster_id *id)
{
    return begin_comm(session, id, session->job_ranks, &((struct muster_session *)session)->job);
}

static muster_status end_child(struct muster_session *self, muster_comm *child)
{
    /* This function and `interrupt` both write before they read, so one sees the other. */
    self->group = child;
    if (self->interrupted)
        muster_comm_abort(child);
    return translate_error(&self->base, muster_comm_end(child));
}

static muster_status split(struct session *session, int color)
{
    struct muster_session *self = (struct muster_session *)session;
    muster_comm *child = NULL;
    TRY(translate_error(session,
                        muster_comm_split_begin(self->job, color, session->job_rank, &child)));
    return end_child(self, child);
}

/* No operation is running, so there is nothing to abort first. */
static muster_status shrink(struct session *session, int kept, bool aborts)
{
    (void)aborts;
    struct muster_session *self = (struct muster_session *)session;
    muster_id id;
    muster_comm *child = NULL;
    TRY(comm_control_shrink_id(self->job, 0, &id, session->error));
    TRY(begin_comm(session, &id, kept, &child));
    return end_child(self, child);
}

static muster_status destroy(struct session *session, bool aborts)
{
    struct muster_session *self = (struct muster_session *)session;
    muster_comm *comm = comm_of(session);
    if (aborts)
        muster_comm_abort(comm);
    muster_comm_destroy(comm);
    self->group = NULL;
    return MUSTER_OK;
}

static muster_status end(struct session *session, const muster_id *id)
{
    (void)id;
    struct muster_session *self = (struct muster_session *)session;
    TRY(translate_error(session, muster_comm_end(self->job)));
    comm_control_bind_thread(self->job);
    return session->config.ranks == session->job_ranks ? MUSTER_OK : split(session, session->group);
}

/* The job's communicator lasts until now: freeing it waits for a GPU that others may be using. */
static void close_session(struct session *session)
{
    struct muster_session *self = (struct muster_session *)session;
    if (self->group)
        muster_comm_destroy(self->group);
    muster_comm_destroy(self->job);
}

static void interrupt(struct session *session)
{
    struct muster_session *self = (struct muster_session *)session;
    self->interrupted = true;
    if (self->group)
        muster_comm_abort(self->group);
    muster_comm_abort(self->job);
}

static muster_status allocate(struct session *session, void **memory, size_t bytes)
{
    return muster_alloc(memory, bytes, session->config.device, session->error);
}

static void release(struct session *session, void *memory)
{
    muster_free(memory, session->config.device);
}

static muster_status register_buffer(struct session *session, void *memory, size_t bytes,
                                     void **handle)
{
    muster_window *window = NULL;
    TRY(translate_error(session, muster_window_begin(comm_of(session), memory, bytes, &window)));
    TRY(translate_error(session, muster_window_end(window)));
    *handle = window;
    return MUSTER_OK;
}

static void deregister_buffer(struct session *session, void *handle)
{
    (void)session;
    muster_window_destroy(handle);
}

static muster_status start(muster_comm *comm, const struct op_args *args)
{
    const void *input = args->input;
    void *output = args->output;
    const void *scalar = args->op == MUSTER_MULSUM ? &args->scalar : NULL;
    const size_t bytes = op_args_bytes(args);
    switch (args->operation) {
    case OPERATION_ALL_GATHER:
        return muster_all_gather(comm, input, output, bytes, args->stream);
    case OPERATION_ALLTOALL:
        return muster_alltoall(comm, input, output, bytes, args->stream);
    case OPERATION_BROADCAST:
        return muster_broadcast(comm, input, output, bytes, args->root, args->stream);
    case OPERATION_GATHER:
        return muster_gather(comm, input, output, bytes, args->root, args->stream);
    case OPERATION_SCATTER:
        return muster_scatter(comm, input, output, bytes, args->root, args->stream);
    case OPERATION_REDUCE:
        return muster_reduce(comm, input, output, args->count, args->type, args->op, scalar,
                             args->root, args->stream);
    case OPERATION_REDUCE_SCATTER:
        return muster_reduce_scatter(comm, input, output, args->count, args->type, args->op, scalar,
                                     args->stream);
    default:
        return muster_all_reduce(comm, input, output, args->count, args->type, args->op, scalar,
                                 args->stream);
    }
}

static muster_status collective(struct session *session, const struct op_args *args)
{
    return translate_error(session, start(comm_of(session), args));
}

static muster_status group_begin(struct session *session)
{
    if (((struct muster_session *)session)->depth++ > 0)
        return MUSTER_OK;
    return translate_error(session, muster_group_begin(comm_of(session)));
}

static muster_status send_to(struct session *session, const struct op_args *args, int peer)
{
    return translate_error(session, muster_send(comm_of(session), args->input, op_args_bytes(args),
                                                peer, args->stream));
}

static muster_status receive_from(struct session *session, const struct op_args *args, int peer)
{
    return translate_error(session, muster_recv(comm_of(session), args->output, op_args_bytes(args),
                                                peer, args->stream));
}

static muster_status group_end(struct session *session)
{
    if (--((struct muster_session *)session)->depth > 0)
        return MUSTER_OK;
    muster_comm *comm = comm_of(session);
    return translate_error(session, muster_group_end(&comm, 1));
}

static muster_status session_status(struct session *session)
{
    return translate_error(session, muster_comm_status(comm_of(session)));
}

static muster_status failure(const struct session *session, muster_error *error)
{
    muster_comm *comm = comm_of(session);
    const muster_status status = muster_comm_status(comm);
    return status == MUSTER_OK ? status : FAIL(error, status, "%s", muster_comm_error(comm));
}

/* The links are the whole job's: a failed one counts even if it lies between two groups. */
static const char *note(const struct session *session, int index)
{
    const muster_comm *job = ((const struct muster_session *)session)->job;
    int links = 0;
    while (comm_query_note(job, links))
        links++;
    return index < links ? comm_query_note(job, index)
                         : comm_query_nvls_note(comm_of(session), index - links);
}

static bool degraded(const struct session *session)
{
    return comm_query_degraded(((const struct muster_session *)session)->job) ||
           comm_query_degraded(comm_of(session));
}

/* NULL for the group of a job that is not split. */
static muster_comm *comm_in(const struct session *session, enum comm_scope scope)
{
    const struct muster_session *self = (const struct muster_session *)session;
    return scope == SCOPE_JOB ? self->job : self->group;
}

static struct fact_list *facts(const struct session *session, enum comm_scope scope)
{
    muster_comm *comm = comm_in(session, scope);
    return comm ? comm_query_facts(comm) : NULL;
}

static bool failover(const struct session *session, enum comm_scope scope, int index,
                     struct failover *found)
{
    const muster_comm *comm = comm_in(session, scope);
    return comm && comm_query_failover(comm, index, found);
}

static bool uses_network(const struct session *session)
{
    return comm_query_uses_network(comm_in(session, SCOPE_JOB));
}

static int nic_bytes(const struct session *session, struct nic_bytes nics[RECORD_NICS])
{
    return comm_query_nic_bytes(comm_of(session), nics);
}

static const char *last_method(const struct session *session)
{
    return comm_query_last_method(comm_of(session));
}

/* A method is an algorithm and a data path, as in "ring/Simple", or only "copy". */
static struct tuning_choice take_tuning(struct session *session)
{
    const char *method = last_method(session);
    const int length = (int)strcspn(method, "/");
    struct tuning_choice choice = {.channels = comm_query_last_channels(comm_of(session))};
    snprintf(choice.algorithm, sizeof choice.algorithm, "%.*s", length, method);
    SET_TEXT(choice.protocol, method + length + (method[length] == '/'));
    const bool is_p2p =
        strcmp(choice.algorithm, "send") == 0 || strcmp(choice.algorithm, "copy") == 0;
    SET_TEXT(choice.implementation, is_p2p                                      ? "P2P"
                                    : strcmp(choice.protocol, "zero-copy") == 0 ? "SYM"
                                                                                : "GEN");
    return choice;
}

static const struct record *record(const struct session *session)
{
    return comm_query_flight_record(comm_of(session));
}

static void start_postmortem(struct session *session, muster_status status, const char *text)
{
    struct muster_session *self = (struct muster_session *)session;
    if (self->group)
        comm_control_fail(self->group, status, text);
    comm_control_fail(self->job, status, text);
}

/* The job's postmortem finds a lost process in any group. A group's finds why its calls stall. */
static bool outcome(const struct session *session, struct failure_report *found)
{
    const struct muster_session *self = (const struct muster_session *)session;
    const muster_comm *group = self->group;
    struct failure_report of_group = {.diagnosis = ""};
    if (!comm_query_failure_report(self->job, found) ||
        (group && !comm_query_failure_report(group, &of_group)))
        return false;
    if (!*found->diagnosis && *of_group.diagnosis)
        *found = of_group;
    return true;
}

static const struct backend_comm_ops comm_ops = {
    .split = split, .shrink = shrink, .destroy = destroy};

const struct backend backend_muster = {
    .session_size = sizeof(struct muster_session),
    .splits = true,
    .comm_ops = &comm_ops,
    .check_options = check_options,
    .id_create = id_create,
    .load_kernels = load_kernels,
    .begin = begin,
    .end = end,
    .close = close_session,
    .interrupt = interrupt,
    .allocate = allocate,
    .release = release,
    .register_buffer = register_buffer,
    .deregister_buffer = deregister_buffer,
    .collective = collective,
    .group_begin = group_begin,
    .send = send_to,
    .receive = receive_from,
    .group_end = group_end,
    .status = session_status,
    .failure = failure,
    .take_tuning = take_tuning,
    .note = note,
    .degraded = degraded,
    .facts = facts,
    .failover = failover,
    .uses_network = uses_network,
    .nic_bytes = nic_bytes,
    .last_method = last_method,
    .record = record,
    .start_postmortem = start_postmortem,
    .outcome = outcome,
};
