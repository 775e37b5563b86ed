/* The profiler plug-in of -U. mk/benchmark.list exports its three versions from the programs. */
#include "perf/backends/nccl_tuning.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/format.h"
#include "common/nccl_profiler.h"
#include "common/parse.h"

#define VARIABLE "NCCL_PROFILER_PLUGIN"
#define IN_THE_PROGRAM "STATIC_PLUGIN"

/* NCCL calls the plug-in from the rank's thread, its proxy's thread and CUDA's threads. */
static struct {
    pthread_mutex_t lock;
    bool enabled;
    bool replaces_plugin;
    bool loaded;
    struct tuning_choice choice;
} tuning = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Under PXN a context may be that of another process, so contexts are only compared. */
static char first_rank, other_rank;

void nccl_tuning_enable(void)
{
    const char *named = parse_environment(VARIABLE);
    tuning.enabled = true;
    tuning.replaces_plugin = named && strcmp(named, IN_THE_PROGRAM) != 0;
    setenv(VARIABLE, IN_THE_PROGRAM, 1);
}

const char *nccl_tuning_note(void)
{
    pthread_mutex_lock(&tuning.lock);
    const bool is_missing = tuning.enabled && !tuning.loaded;
    pthread_mutex_unlock(&tuning.lock);
    if (is_missing)
        return "-U shows N/A, because this library has not loaded the profiler that learns its "
               "choices; that needs NCCL 2.28 or later";
    return tuning.replaces_plugin ? "Ignoring " VARIABLE ": -U needs its own profiler" : NULL;
}

struct tuning_choice nccl_tuning_take(void)
{
    pthread_mutex_lock(&tuning.lock);
    const struct tuning_choice choice = tuning.choice;
    tuning.choice = (struct tuning_choice){0};
    pthread_mutex_unlock(&tuning.lock);
    return choice;
}

static int init(void **context, uint64_t comm_id, int *mask, const char *comm_name, int hosts,
                int ranks, int rank, nccl_logger logger)
{
    (void)comm_id, (void)comm_name, (void)hosts, (void)ranks, (void)logger;
    *context = rank == 0 ? &first_rank : &other_rank;
    pthread_mutex_lock(&tuning.lock);
    tuning.loaded = true;
    if (tuning.enabled)
        *mask = NCCL_EVENT_COLL | NCCL_EVENT_P2P | NCCL_EVENT_PROXY_OP | NCCL_EVENT_CE_COLL;
    pthread_mutex_unlock(&tuning.lock);
    return 0;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

/* A symmetric kernel has no algorithm and protocol, but a name, such as "AllReduce_AGxLL_R". */
static void keep_collective(struct tuning_choice *choice, const struct nccl_event_v5 *event,
                            bool is_symmetric)
{
    const char *variant = is_symmetric ? or_empty(event->kernel_variant) : "";
    const size_t length = strlen(or_empty(event->coll.function));
    if (strncmp(variant, or_empty(event->coll.function), length) == 0 && variant[length] == '_')
        variant += length + 1;
    SET_TEXT(choice->implementation, is_symmetric ? "SYM" : "GEN");
    SET_TEXT(choice->algorithm, is_symmetric ? "" : or_empty(event->coll.algorithm));
    SET_TEXT(choice->protocol, is_symmetric ? "" : or_empty(event->coll.protocol));
    SET_TEXT(choice->kernel_variant, variant);
    choice->channels = event->coll.channels;
    choice->warps = event->coll.warps;
}

/* The operations of one measurement are all alike, so only the first costs any time. */
static void keep(struct tuning_choice *choice, const struct nccl_event_v5 *event, int version)
{
    const bool is_first = !*choice->implementation;
    if (event->type == NCCL_EVENT_COLL && is_first) {
        keep_collective(choice, event, version >= 7 && event->is_symmetric);
    } else if (event->type == NCCL_EVENT_CE_COLL && is_first) {
        SET_TEXT(choice->implementation, "CE");
        SET_TEXT(choice->sync_strategy, or_empty(event->ce_coll.sync_strategy));
    } else if (event->type == NCCL_EVENT_P2P) {
        if (is_first)
            SET_TEXT(choice->implementation, "P2P");
        if (event->p2p.channels > choice->channels)
            choice->channels = event->p2p.channels;
    } else if (event->type == NCCL_EVENT_PROXY_OP) {
        choice->net_chunk_bytes = event->proxy_op.chunk_size;
    }
}

static int start_event(void *context, void **handle, const struct nccl_event_v5 *event, int version)
{
    *handle = &tuning;
    if (context != &first_rank)
        return 0;
    pthread_mutex_lock(&tuning.lock);
    keep(&tuning.choice, event, version);
    pthread_mutex_unlock(&tuning.lock);
    return 0;
}

static int start_event_v5(void *context, void **handle, struct nccl_event_v5 *event)
{
    return start_event(context, handle, event, 5);
}

static int start_event_v7(void *context, void **handle, struct nccl_event_v5 *event)
{
    return start_event(context, handle, event, 7);
}

static int ignore(void *handle)
{
    (void)handle;
    return 0;
}

static int ignore_state(void *handle, enum nccl_event_state state, union nccl_state_args *args)
{
    (void)handle, (void)state, (void)args;
    return 0;
}

#define PLUGIN(symbol, start)                                                 \
    __attribute__((visibility("default"))) struct nccl_profiler_v5 symbol = { \
        "Muster's -U", init, start, ignore, ignore_state, ignore}

PLUGIN(ncclProfiler_v5, start_event_v5);
PLUGIN(ncclProfiler_v6, start_event_v5);
PLUGIN(ncclProfiler_v7, start_event_v7);
