/* The real profiler plug-in, called as NCCL calls it in one version of the interface. */
#include "tests/profiler/loaded_plugin.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <string.h>

#include "tests/support/check.h"

int plugin_mask;
char plugin_logged[256];

static void *library;
static int version;

/* The three tables differ only in the types of their first two functions. */
static union {
    const struct nccl_profiler_v3 *v3;
    const struct nccl_profiler_v4 *v4;
    const struct nccl_profiler_v5 *v5;
} plugin;

void plugin_load(const char *path, int wanted_version)
{
    char symbol[32];
    snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", wanted_version);
    version = wanted_version;
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    plugin.v5 = dlsym(library, symbol);
    CHECK(plugin.v5);
}

void plugin_unload(void)
{
    CHECK(dlclose(library) == 0);
}

__attribute__((format(printf, 5, 6))) static void
log_line(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
    CHECK(level == NCCL_LOGGER_INFO && subsystems == NCCL_LOGGER_INIT && file && line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(plugin_logged, sizeof plugin_logged, format, arguments);
    va_end(arguments);
}

struct plugin_comm plugin_init(uint64_t id, int ranks, int rank)
{
    struct plugin_comm comm = {.id = id, .rank = rank};
    if (version == 3)
        CHECK(plugin.v3->init(&comm.context, &plugin_mask) == 0);
    else if (version == 4)
        CHECK(plugin.v4->init(&comm.context, &plugin_mask, NULL, id, 1, ranks, rank, log_line) ==
              0);
    else
        CHECK(plugin.v5->init(&comm.context, id, &plugin_mask, "named", 1, ranks, rank, log_line) ==
              0);
    return comm;
}

void plugin_finalize(const struct plugin_comm *comm)
{
    CHECK(plugin.v5->finalize(comm->context) == 0);
}

static int start_v3(const struct plugin_comm *comm, void **handle, const struct nccl_event_v5 *from)
{
    struct nccl_event_v3 event = {(uint8_t)from->type, from->parent, from->rank, {{0}}};
    if (from->type == NCCL_EVENT_COLL || from->type == NCCL_EVENT_P2P) {
        event.comm_id = comm->id;
        memcpy(&event.coll, &from->coll, sizeof event.coll);
    } else if (from->type == NCCL_EVENT_KERNEL_CHANNEL) {
        event.kernel = (struct nccl_kernel_channel){from->kernel.channel, UINT64_MAX / 3};
    } else {
        event.proxy_op = from->proxy_op;
    }
    return plugin.v3->start_event(comm->context, handle, &event);
}

void *plugin_start(const struct plugin_comm *comm, struct nccl_event_v5 event)
{
    void *handle = NULL;
    if (!(event.type & (uint64_t)__atomic_load_n(&plugin_mask, __ATOMIC_RELAXED)))
        return NULL;
    /* NCCL leaves the rank of these events 0. */
    if (event.type != NCCL_EVENT_GROUP && event.type != NCCL_EVENT_KERNEL_CHANNEL && !event.rank)
        event.rank = comm->rank;
    struct nccl_event_v4 older = {(uint8_t)event.type, event.parent, event.rank, {{0}}};
    memcpy(&older.coll, &event.coll, sizeof older.coll);
    CHECK((version == 3   ? start_v3(comm, &handle, &event)
           : version == 4 ? plugin.v4->start_event(comm->context, &handle, &older)
                          : plugin.v5->start_event(comm->context, &handle, &event)) == 0);
    return handle;
}

void plugin_state(void *handle, enum nccl_event_state state, uint64_t argument)
{
    union nccl_state_args args = {.gpu_ns = argument};
    if (handle && (version > 3 || state < NCCL_STEP_SEND_PEER_WAIT))
        CHECK(plugin.v5->record_state(handle, state, version > 3 ? &args : NULL) == 0);
}

void plugin_stop(void *handle)
{
    if (handle)
        CHECK(plugin.v5->stop_event(handle) == 0);
}
