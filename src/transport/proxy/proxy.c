/* A rank's proxy: its thread, and the progress of its relays and its network. */
#include "transport/proxy/proxy.h"

#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/format.h"
#include "common/threads.h"
#include "transport/proxy/relay.h"

/* A replayed graph gives no warning, so a GPU's proxy spins long, and then sleeps only briefly. */
#define GPU_SPIN_NS (200 * NS_PER_MS)
#define GPU_SLEEP_NS (50 * NS_PER_US)
#define HOST_SLEEP_NS (2 * NS_PER_MS)

enum { POLLS_PER_YIELD = 16 };

struct proxy {
    struct proxy_config config;
    struct network *network;
    struct staging staging;
    struct relay_set relays;
    void *device_context;

    pthread_mutex_t lock; /* guards the network, the relays and `bad_peer` */
    int bad_peer;         /* a peer that sent an invalid tag, or -1 */
    pthread_t thread;
    bool running;
    atomic_bool stopping;
    atomic_bool failed;
    atomic_bool rank_active; /* the rank has called the proxy since the thread last looked */
};

static void deliver(void *context, int peer, struct net_tag tag)
{
    struct proxy *proxy = context;
    if (!relay_set_deliver(&proxy->relays, peer, tag))
        proxy->bad_peer = peer;
}

static void send_message(void *network, int peer, const struct net_message *message)
{
    network_send(network, peer, message);
}

static muster_status reg_mr(void *network, enum net_region_kind kind,
                            const struct net_region *region, muster_error *error)
{
    return network_reg_mr(network, kind, region, error);
}

static muster_status find_failure(const struct proxy *proxy, muster_error *error)
{
    if (proxy->bad_peer >= 0)
        return FAIL(error, MUSTER_DEVICE, "the link from rank %d delivered a damaged message",
                    proxy->bad_peer);
    if (proxy->staging.copy_status != MUSTER_OK)
        return FAIL(error, proxy->staging.copy_status,
                    "cannot copy data through host memory for a NIC beyond NCCL_NET_GDR_LEVEL: %s. "
                    "If the rails are isolated, set NCCL_CROSS_NIC=0",
                    proxy->staging.copy_error.text);
    return network_status(proxy->network, error);
}

enum progress_result { PROGRESS_MOVED = 1, PROGRESS_FLUSHED = 2 };

/* Does nothing while another thread makes progress. */
static unsigned progress_once(struct proxy *proxy, bool scan_all)
{
    if (proxy->failed)
        return PROGRESS_FLUSHED;
    if (pthread_mutex_trylock(&proxy->lock) != 0)
        return 0;
    bool moved = relay_set_scan(&proxy->relays, scan_all, send_message, proxy->network);
    moved |= network_progress(proxy->network);
    const bool flushed = scan_all && network_is_flushed(proxy->network);
    muster_error error;
    const muster_status status = find_failure(proxy, &error);
    pthread_mutex_unlock(&proxy->lock);
    if (status != MUSTER_OK && !atomic_exchange(&proxy->failed, true))
        proxy->config.on_failure(proxy->config.context, status, error.text);
    return (moved ? PROGRESS_MOVED : 0) | (flushed ? PROGRESS_FLUSHED : 0);
}

static void wait_for_network(const struct proxy *proxy, uint64_t ns)
{
    struct pollfd watched = {network_descriptor(proxy->network), POLLIN, 0};
    ppoll(&watched, 1, &(struct timespec){.tv_nsec = (long)ns}, NULL);
}

static bool was_rank_active(struct proxy *proxy)
{
    return atomic_load_explicit(&proxy->rank_active, memory_order_relaxed) &&
           atomic_exchange_explicit(&proxy->rank_active, false, memory_order_relaxed);
}

static void *serve_gpu(void *context)
{
    struct proxy *proxy = context;
    if (proxy->staging.regions[REGION_DATA].mirror.start) {
        proxy->config.device->restore(proxy->device_context);
        proxy->config.device->ignore_captures();
    }
    uint64_t busy_at = 0;
    for (unsigned idle = 0; !proxy->stopping && !proxy->failed;) {
        const uint64_t now = clock_now();
        const bool may_sleep = now - busy_at > GPU_SPIN_NS;
        if ((progress_once(proxy, may_sleep) & PROGRESS_MOVED) || was_rank_active(proxy))
            busy_at = now;
        else if (may_sleep)
            wait_for_network(proxy, GPU_SLEEP_NS);
        else if (++idle % POLLS_PER_YIELD == 0) /* a launcher may have bound the rank to one core */
            sched_yield();
    }
    return NULL;
}

static void *serve_host(void *context)
{
    struct proxy *proxy = context;
    while (!proxy->stopping && !proxy->failed) {
        if (was_rank_active(proxy))
            clock_sleep(HOST_SLEEP_NS);
        else if (!(progress_once(proxy, true) & PROGRESS_MOVED))
            wait_for_network(proxy, HOST_SLEEP_NS);
    }
    return NULL;
}

muster_status proxy_open(struct proxy **opened, const struct proxy_config *config,
                         struct network_facts *facts, muster_error *error)
{
    struct proxy *proxy = *opened = calloc(1, sizeof *proxy);
    if (!proxy)
        return FAIL_MEMORY(error, "out of memory");
    pthread_mutex_init(&proxy->lock, NULL);
    proxy->bad_peer = -1;
    proxy->config = *config;
    struct network_config *network = &proxy->config.network;
    network->deliver = deliver;
    network->context = proxy;
    network->gpu_has_dma_buf = config->device == &device_cuda &&
                               network->settings->dma_buf != FEATURE_OFF && staging_has_dma_buf();
    TRY(network_open(&proxy->network, network, facts, error));
    proxy->staging = (struct staging){
        .device = config->device,
        .export_dma_buf = network->gpu_has_dma_buf ? staging_export_dma_buf : NULL,
        .reg_mr = reg_mr,
        .context = proxy->network,
    };
    /* The executor's waits last the whole timeout, and a copy that fails explains more. */
    if (network_needs_mirror(proxy->network))
        proxy->staging.copy_timeout_ns = bootstrap_config(network->bootstrap)->timeout_ns / 2;
    return MUSTER_OK;
}

static muster_status open_relays(struct proxy *proxy, const struct fifo_link *table,
                                 uint64_t bytes[REGION_COUNT], struct network_facts *facts,
                                 muster_error *error)
{
    const struct bootstrap_config *job = bootstrap_config(proxy->config.network.bootstrap);
    bool staged[BOOTSTRAP_MAX_RANKS] = {0};
    for (int peer = 0; peer < job->ranks; peer++)
        staged[peer] = peer != job->rank && network_is_staged(proxy->network, peer);
    TRY(relay_set_open(&proxy->relays, table, job->ranks, staged, bytes, error));
    facts->staged_peer = -1;
    for (int peer = job->ranks - 1; peer >= 0; peer--)
        if (staged[peer] && proxy->relays.ranges[peer].bytes[REGION_CONTROL] > 0)
            facts->staged_peer = peer;
    if (facts->gpu_direct && facts->staged_peer >= 0 && bytes[REGION_DATA] == 0) {
        facts->gpu_direct = false;
        facts->no_gdr_source = SOURCE_UNSUPPORTED;
        snprintf(facts->no_gdr_reason, sizeof facts->no_gdr_reason,
                 "each of its links uses a NIC beyond NCCL_NET_GDR_LEVEL");
    }
    return MUSTER_OK;
}

muster_status proxy_start(struct proxy *proxy, struct fifo_link *table, struct network_facts *facts,
                          muster_error *error)
{
    uint64_t bytes[REGION_COUNT];
    TRY(open_relays(proxy, table, bytes, facts, error));
    TRY(staging_open(&proxy->staging, bytes, facts->gpu_direct, error));
    if (facts->gpu_direct && !proxy->staging.regions[REGION_DATA].on_gpu) {
        facts->gpu_direct = false;
        facts->no_gdr_source = SOURCE_HARDWARE;
        SET_TEXT(facts->no_gdr_reason, proxy->staging.no_gdr_reason.text);
    }
    if (proxy->staging.no_mirror_reason.text[0])
        log_line(proxy->config.network.log, LOG_WARN, "no distant NIC will stand by: %s",
                 proxy->staging.no_mirror_reason.text);
    proxy->device_context = proxy->config.device->save();
    relay_set_place(&proxy->relays, &proxy->staging, table);
    TRY(network_check_nics(proxy->network, facts, error));
    TRY(network_start(proxy->network, proxy->relays.ranges, error));
    const bool on_gpu = proxy->config.device != &device_host;
    TRY(thread_start(&proxy->thread, on_gpu ? serve_gpu : serve_host, proxy, error));
    proxy->running = true;
    return MUSTER_OK;
}

void proxy_keep_awake(struct proxy *proxy)
{
    atomic_store_explicit(&proxy->rank_active, true, memory_order_relaxed);
}

bool proxy_poll(struct proxy *proxy)
{
    proxy_keep_awake(proxy);
    return progress_once(proxy, false) & PROGRESS_MOVED;
}

bool proxy_flush(struct proxy *proxy)
{
    proxy_keep_awake(proxy);
    return progress_once(proxy, true) & PROGRESS_FLUSHED;
}

bool proxy_failover(struct proxy *proxy, int index, struct failover *failover)
{
    return network_failover(proxy->network, index, failover);
}

int proxy_nic_bytes(const struct proxy *proxy, struct nic_bytes *nics)
{
    return network_nic_bytes(proxy->network, nics);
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
        relay_set_scan(&proxy->relays, true, send_message, proxy->network);
    network_close(proxy->network, graceful);
    staging_close(&proxy->staging);
    relay_set_close(&proxy->relays);
    pthread_mutex_destroy(&proxy->lock);
    free(proxy);
}
