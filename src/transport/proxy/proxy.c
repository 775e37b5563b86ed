/* A rank's proxy: its mirrors, and the turns in which they and the network move. */
#include "transport/proxy/proxy.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/threads.h"
#include "transport/bootstrap/protocol.h"
#include "transport/proxy/relay_set.h"

/* A replayed graph gives no warning, so a GPU's proxy spins long, and then takes only short naps.
 */
#define GPU_SPIN_NS (200 * NS_PER_MS)
#define GPU_NAP_NS (50 * NS_PER_US)
#define HOST_NAP_NS (2 * NS_PER_MS)

enum { TURNS_PER_YIELD = 16 };

struct proxy {
    struct proxy_config config;
    struct network *network;
    struct staging staging;
    struct mirror_set mirrors;

    pthread_mutex_t turn; /* guards the network, the mirrors and `confused_by` */
    int confused_by;      /* a peer that sent a notice which made no sense, or -1 */
    pthread_t thread;
    bool running;
    atomic_bool stopping;
    atomic_bool failed;
    atomic_bool visited; /* by the rank, since the thread last looked */
};

static bool serves_gpu(const struct proxy *proxy)
{
    return proxy->config.device != &device_host;
}

static void deliver(void *context, int peer, struct notice notice)
{
    struct proxy *proxy = context;
    if (!mirror_set_deliver(&proxy->mirrors, peer, notice))
        proxy->confused_by = peer;
}

static void send_parcel(void *network, int peer, const struct parcel *parcel)
{
    network_send(network, peer, parcel);
}

static muster_status enrol(void *network, enum region_kind kind, const struct region *region,
                           muster_error *error)
{
    return network_enrol(network, kind, region, error);
}

enum turn_outcome { TURN_MOVED = 1, TURN_FLUSHED = 2 };

/* Does nothing while another thread takes a turn. */
static unsigned take_turn(struct proxy *proxy, bool thorough)
{
    if (proxy->failed)
        return TURN_FLUSHED;
    if (pthread_mutex_trylock(&proxy->turn) != 0)
        return 0;
    bool moved = mirror_set_scan(&proxy->mirrors, thorough, send_parcel, proxy->network);
    moved |= network_progress(proxy->network);
    const bool flushed = thorough && network_is_flushed(proxy->network);
    muster_error error;
    const muster_status status =
        proxy->confused_by < 0
            ? network_status(proxy->network, &error)
            : FAIL(&error, MUSTER_DEVICE, "the link from rank %d delivered a damaged message",
                   proxy->confused_by);
    pthread_mutex_unlock(&proxy->turn);
    if (status != MUSTER_OK && !atomic_exchange(&proxy->failed, true))
        proxy->config.alarm(proxy->config.context, status, error.text);
    return (moved ? TURN_MOVED : 0) | (flushed ? TURN_FLUSHED : 0);
}

static void nap(const struct proxy *proxy, uint64_t ns)
{
    struct pollfd watched = {network_descriptor(proxy->network), POLLIN, 0};
    ppoll(&watched, 1, &(struct timespec){.tv_nsec = (long)ns}, NULL);
}

static bool was_visited(struct proxy *proxy)
{
    return atomic_load_explicit(&proxy->visited, memory_order_relaxed) &&
           atomic_exchange_explicit(&proxy->visited, false, memory_order_relaxed);
}

static void *serve_gpu(void *context)
{
    struct proxy *proxy = context;
    uint64_t busy_at = 0;
    for (unsigned idle = 0; !proxy->stopping && !proxy->failed;) {
        const uint64_t now = clock_now();
        const bool drowsy = now - busy_at > GPU_SPIN_NS;
        if ((take_turn(proxy, drowsy) & TURN_MOVED) || was_visited(proxy))
            busy_at = now;
        else if (drowsy)
            nap(proxy, GPU_NAP_NS);
        else if (++idle % TURNS_PER_YIELD == 0) /* a launcher may have bound the rank to one core */
            sched_yield();
    }
    return NULL;
}

static void *serve_host(void *context)
{
    struct proxy *proxy = context;
    while (!proxy->stopping && !proxy->failed) {
        if (was_visited(proxy))
            clock_sleep(HOST_NAP_NS);
        else if (!(take_turn(proxy, true) & TURN_MOVED))
            nap(proxy, HOST_NAP_NS);
    }
    return NULL;
}

muster_status proxy_open(struct proxy **opened, const struct proxy_config *config,
                         struct network_facts *facts, muster_error *error)
{
    struct proxy *proxy = *opened = calloc(1, sizeof *proxy);
    if (!proxy)
        return FAIL_MEMORY(error, "out of memory");
    pthread_mutex_init(&proxy->turn, NULL);
    proxy->confused_by = -1;
    proxy->config = *config;
    struct network_config *network = &proxy->config.network;
    network->deliver = deliver;
    network->context = proxy;
    network->gpu_has_dma_buf = config->device == &device_cuda && gpu_has_dma_buf();
    TRY(network_open(&proxy->network, network, facts, error));
    proxy->staging = (struct staging){
        .device = config->device,
        .export_dma_buf = network->gpu_has_dma_buf ? gpu_export_dma_buf : NULL,
        .enrol = enrol,
        .context = proxy->network,
    };
    return MUSTER_OK;
}

muster_status proxy_start(struct proxy *proxy, struct fifo_link *table, struct network_facts *facts,
                          muster_error *error)
{
    const int ranks = bootstrap_config(proxy->config.network.bootstrap)->ranks;
    uint64_t bytes[REGION_COUNT];
    TRY(mirror_set_open(&proxy->mirrors, table, ranks, bytes, error));
    TRY(staging_open(&proxy->staging, bytes, facts->gpu_direct, error));
    if (facts->gpu_direct && !proxy->staging.regions[REGION_BULK].on_gpu) {
        facts->gpu_direct = false;
        facts->not_direct_source = SOURCE_HARDWARE;
        snprintf(facts->not_direct, sizeof facts->not_direct, "%.*s",
                 (int)sizeof facts->not_direct - 1, proxy->staging.not_direct.text);
    }
    mirror_set_place(&proxy->mirrors, &proxy->staging, table);
    TRY(network_review(proxy->network, facts, error));
    TRY(network_start(proxy->network, proxy->mirrors.grants, error));
    TRY(thread_start(&proxy->thread, serves_gpu(proxy) ? serve_gpu : serve_host, proxy, error));
    proxy->running = true;
    return MUSTER_OK;
}

void proxy_nudge(struct proxy *proxy)
{
    atomic_store_explicit(&proxy->visited, true, memory_order_relaxed);
}

bool proxy_poll(struct proxy *proxy)
{
    proxy_nudge(proxy);
    return take_turn(proxy, false) & TURN_MOVED;
}

bool proxy_flush(struct proxy *proxy)
{
    proxy_nudge(proxy);
    return take_turn(proxy, true) & TURN_FLUSHED;
}

bool proxy_failover(struct proxy *proxy, int index, struct failover *failover)
{
    return network_failover(proxy->network, index, failover);
}

void proxy_close(struct proxy *proxy, bool graceful)
{
    if (!proxy)
        return;
    proxy->stopping = true;
    if (proxy->running)
        pthread_join(proxy->thread, NULL);
    graceful &= proxy->running && !proxy->failed;
    if (graceful)
        mirror_set_scan(&proxy->mirrors, true, send_parcel, proxy->network);
    network_close(proxy->network, graceful);
    staging_close(&proxy->staging);
    mirror_set_close(&proxy->mirrors);
    pthread_mutex_destroy(&proxy->turn);
    free(proxy);
}
