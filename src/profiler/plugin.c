/*
 * libnccl-profiler-muster.so: the functions that NCCL calls, in each version of its interface.
 *
 * The program's thread reports its calls. That thread, or for a graph a thread of CUDA's, reports
 * the launches. NCCL's proxy thread reports the network's steps, and it or a profiler thread
 * reports the kernels. No function here fails, and none calls CUDA after `init`.
 */
#include "common/parse.h"
#include "profiler/comm_table.h"

#define EXPORT __attribute__((visibility("default")))
#define PLUGIN_NAME "Muster " MUSTER_VERSION

enum {
    EVENTS = NCCL_EVENT_GROUP | NCCL_EVENT_COLL | NCCL_EVENT_P2P | NCCL_EVENT_PROXY_OP |
             NCCL_EVENT_PROXY_STEP,
    API_EVENTS = NCCL_EVENT_GROUP_API | NCCL_EVENT_COLL_API | NCCL_EVENT_P2P_API
};

/* ---- Communicators */

/*
 * One mask serves all communicators of the process. Turning it on later would make NCCL's count of
 * kernels differ from the GPU's, so the first communicator decides whether any is recorded.
 */
enum mode { MODE_UNDECIDED, MODE_ON, MODE_OFF };
static _Atomic enum mode mode;

static bool decide(bool can_record)
{
    enum mode undecided = MODE_UNDECIDED;
    atomic_compare_exchange_strong(&mode, &undecided, can_record ? MODE_ON : MODE_OFF);
    return mode == MODE_ON;
}

/* NCCL's own variable, which it reads at each call. */
static _Atomic(int *) event_mask;
static atomic_bool has_graphs, has_dropped_kernels;

/*
 * After a hidden broadcast, NCCL polls for kernels that may never be counted, and such polls can
 * pile up. A graph keeps the mask of its capture, so with graphs the mask must stay as it is.
 */
static void drop_kernel_events(void)
{
    if (!has_graphs && !atomic_exchange(&has_dropped_kernels, true))
        __atomic_fetch_and(event_mask, ~NCCL_EVENT_KERNEL_CHANNEL, __ATOMIC_SEQ_CST);
}

static bool variable_is(const char *name, uint64_t wanted)
{
    const char *text = parse_environment(name);
    uint64_t value = 0;
    return text && parse_digits(text, 10, &value) && value == wanted;
}

/*
 * Before 2.28, NCCL merges the kernel events of sends and receives as if they were network
 * transfers. Where that fails, its proxy thread ends, and the job hangs.
 */
static enum kernel_reports kernel_reports_of(int version, int rank)
{
    static atomic_bool has_said;
    if (version > 5 && !variable_is("NCCL_ALLGATHERV_ENABLE", 0))
        return KERNELS_UNTIL_BROADCAST;
    if (version >= 5 || variable_is("MUSTER_PROFILE_KERNELS", 1))
        return KERNELS_ALL;
    if (rank == 0)
        comm_table_warn(&has_said, "the times of operations",
                        "before NCCL 2.28 they can break sends and receives; if the job has none, "
                        "set MUSTER_PROFILE_KERNELS=1");
    return KERNELS_NONE;
}

/* `identity` is NULL in version 3. A communicator of one rank has no operations to record. */
static int init(void **context, int *mask, int version, const struct comm_identity *identity,
                nccl_logger logger)
{
    const enum kernel_reports reports = kernel_reports_of(version, identity ? identity->rank : 0);
    const bool is_alone = identity && identity->ranks == 1;
    struct handle comm =
        mode == MODE_OFF || is_alone ? (struct handle){0} : comm_table_add(reports);
    const bool records = comm.kind && (!identity || comm_table_open(comm, identity));
    const bool is_on = decide(records || is_alone);
    if (!records || !is_on) {
        comm_table_remove(comm);
        comm = (struct handle){0};
    }
    *context = handle_pack(comm);
    const bool has_kernels = reports != KERNELS_NONE && !has_dropped_kernels;
    const int events =
        EVENTS | (has_kernels ? NCCL_EVENT_KERNEL_CHANNEL : 0) | (version >= 5 ? API_EVENTS : 0);
    event_mask = mask;
    __atomic_store_n(mask, is_on ? events : 0, __ATOMIC_RELAXED);
    if (logger)
        logger(NCCL_LOGGER_INFO, NCCL_LOGGER_INIT, __func__, __LINE__,
               PLUGIN_NAME " is loaded as NCCL's profiler plug-in, and %s this communicator",
               comm.kind ? "keeps a flight record of" : "does not record");
    return 0;
}

static int finalize(void *context)
{
    comm_table_remove(handle_unpack(context));
    return 0;
}

/* ---- The program's calls. One group of calls may use several communicators */

static _Thread_local struct {
    struct handle comms[MAX_COMMS];
    int count;
} open_group;

static void enter_call(struct handle comm, const struct nccl_coll_api *call)
{
    if (call->captured)
        has_graphs = true;
    int index = 0;
    while (index < open_group.count && open_group.comms[index].slot != comm.slot)
        index++;
    struct operation_log *log = comm_table_lock(comm);
    if (!log)
        return;
    operation_log_enter_call(log, call);
    comm_table_unlock(comm);
    open_group.comms[index] = comm;
    open_group.count += index == open_group.count;
}

static void leave_calls(void)
{
    for (; open_group.count > 0; open_group.count--) {
        const struct handle comm = open_group.comms[open_group.count - 1];
        struct operation_log *log = comm_table_lock(comm);
        if (!log)
            continue;
        if (operation_log_leave_call(log))
            drop_kernel_events();
        comm_table_unlock(comm);
    }
}

/* ---- The events of all versions */

struct event {
    uint64_t type;
    struct handle comm, parent;
    int rank;
    const struct nccl_coll *coll;
    const struct nccl_p2p *p2p;
    const struct nccl_proxy_op *proxy_op;
    const int *step;
    const uint64_t *gpu_ns;
};

/* The versions' events have different layouts, but the same names for these fields. */
#define EVENT_OF(context, source)                                                            \
    ((struct event){(source)->type, handle_unpack(context), handle_unpack((source)->parent), \
                    (source)->rank, &(source)->coll, &(source)->p2p, &(source)->proxy_op,    \
                    &(source)->step, &(source)->kernel.gpu_ns})

static bool has_task(const struct event *event)
{
    const struct handle parent = event->parent;
    return parent.kind >= HANDLE_COLLECTIVE && parent.kind <= HANDLE_RECEIVE &&
           parent.slot == event->comm.slot && parent.generation == event->comm.generation;
}

static struct handle log_event(struct operation_log *log, const struct event *event)
{
    if (event->type == NCCL_EVENT_GROUP)
        operation_log_start_group(log, !has_dropped_kernels);
    else if (event->type == NCCL_EVENT_COLL)
        return operation_log_add_collective(log, event->comm, event->coll);
    else if (event->type == NCCL_EVENT_P2P)
        return operation_log_add_message(log, event->comm, event->p2p);
    else if (event->type == NCCL_EVENT_KERNEL_CHANNEL && has_task(event))
        return operation_log_start_kernel(log, event->parent, *event->gpu_ns);
    return (struct handle){0};
}

static void *start_event(const struct event *event)
{
    const struct handle parent = event->parent;
    if (event->type == NCCL_EVENT_PROXY_STEP)
        return parent.kind == HANDLE_PROXY_OP
                   ? handle_pack(handle_make(parent, HANDLE_PROXY_STEP, parent.index, parent.serial,
                                             (uint64_t)*event->step))
                   : NULL;
    if (event->type == NCCL_EVENT_PROXY_OP)
        return has_task(event)
                   ? handle_pack(comm_table_start_proxy_op(parent, event->rank, event->proxy_op))
                   : NULL;
    struct operation_log *log = comm_table_lock(event->comm);
    const struct handle started = log ? log_event(log, event) : (struct handle){0};
    if (log)
        comm_table_unlock(event->comm);
    /* Version 3 reports nothing of a group that has no handle, and makes the record only later. */
    return handle_pack(event->type == NCCL_EVENT_GROUP ? event->comm : started);
}

static void stop_kernel(struct handle kernel, uint64_t gpu_ns)
{
    struct operation_log *log = comm_table_lock(kernel);
    if (!log)
        return;
    operation_log_stop_kernel(log, kernel, gpu_ns);
    comm_table_unlock(kernel);
}

/* The end of a collective, a send or a receive means only that it has been launched. */
static int stop_event(void *pointer)
{
    const struct handle handle = handle_unpack(pointer);
    if (handle.kind == HANDLE_KERNEL)
        stop_kernel(handle, 0);
    else if (handle.kind == HANDLE_API_GROUP)
        leave_calls();
    return 0;
}

static int record_state(void *pointer, enum nccl_event_state state, union nccl_state_args *args)
{
    const struct handle handle = handle_unpack(pointer);
    if (handle.kind == HANDLE_PROXY_STEP)
        comm_table_note_step(handle, state);
    else if (handle.kind == HANDLE_KERNEL && state == NCCL_KERNEL_CHANNEL_STOP && args)
        stop_kernel(handle, args->gpu_ns);
    return 0;
}

/* ---- Version 3: NCCL 2.26. It logs the plug-in's name itself */

static int init_v3(void **context, int *mask)
{
    return init(context, mask, 3, NULL, NULL);
}

static int start_event_v3(void *context, void **handle, struct nccl_event_v3 *source)
{
    struct event event = EVENT_OF(context, source);
    event.gpu_ns = &(const uint64_t){0};
    if (event.type == NCCL_EVENT_COLL || event.type == NCCL_EVENT_P2P)
        comm_table_open(event.comm,
                        &(struct comm_identity){.id = source->comm_id, .rank = event.rank});
    *handle = start_event(&event);
    return 0;
}

EXPORT const struct nccl_profiler_v3 ncclProfiler_v3 = {PLUGIN_NAME, init_v3,      start_event_v3,
                                                        stop_event,  record_state, finalize};

/* ---- Version 4: NCCL 2.27 */

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int hosts, int ranks,
                   int rank, nccl_logger logger)
{
    return init(context, mask, 4, &(struct comm_identity){id, name, hosts, ranks, rank}, logger);
}

static int start_event_v4(void *context, void **handle, struct nccl_event_v4 *source)
{
    *handle = start_event(&EVENT_OF(context, source));
    return 0;
}

EXPORT const struct nccl_profiler_v4 ncclProfiler_v4 = {PLUGIN_NAME, init_v4,      start_event_v4,
                                                        stop_event,  record_state, finalize};

/* ---- Versions 5 to 7: NCCL 2.28 to 2.32 */

static int init_v5(void **context, uint64_t id, int *mask, const char *name, int hosts, int ranks,
                   int rank, nccl_logger logger)
{
    return init(context, mask, 5, &(struct comm_identity){id, name, hosts, ranks, rank}, logger);
}

static int init_v6(void **context, uint64_t id, int *mask, const char *name, int hosts, int ranks,
                   int rank, nccl_logger logger)
{
    return init(context, mask, 6, &(struct comm_identity){id, name, hosts, ranks, rank}, logger);
}

static int start_event_v5(void *context, void **handle, struct nccl_event_v5 *source)
{
    *handle = NULL;
    if (source->type == NCCL_EVENT_GROUP_API)
        *handle = handle_pack((struct handle){.kind = HANDLE_API_GROUP});
    else if (source->type == NCCL_EVENT_COLL_API)
        enter_call(handle_unpack(context), &source->coll_api);
    else if (source->type == NCCL_EVENT_P2P_API)
        enter_call(handle_unpack(context),
                   &(struct nccl_coll_api){.captured = source->p2p_api.captured});
    else
        *handle = start_event(&EVENT_OF(context, source));
    return 0;
}

#define PLUGIN_V5(init)                                                       \
    {                                                                         \
        PLUGIN_NAME, init, start_event_v5, stop_event, record_state, finalize \
    }
EXPORT const struct nccl_profiler_v5 ncclProfiler_v5 = PLUGIN_V5(init_v5);
EXPORT const struct nccl_profiler_v5 ncclProfiler_v6 = PLUGIN_V5(init_v6);
EXPORT const struct nccl_profiler_v5 ncclProfiler_v7 = PLUGIN_V5(init_v6);
