/* A rank's proxy: the memory of its links, and the progress of its relays and its network. */
#include "transport/proxy/proxy.h"

#include <poll.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/format.h"
#include "common/threads.h"
#include "transport/proxy/proxy_thread.h"
#include "transport/proxy/relay_set.h"

struct proxy {
    struct proxy_config config;
    struct network *network;
    struct proxy_task task;
    atomic_bool failed;
    atomic_bool lock_wanted;

    /* A GPU's rank changes these without the lock, so that an allocation holds up no traffic. */
    struct staging staging;
    uint64_t unplaced[REGION_COUNT]; /* what all the links without memory would need */
    bool *staged;                    /* by rank, as from network_is_staged */

    pthread_mutex_t lock; /* guards the network and the rest */
    struct relay_set relays;
    bool delivered;
    muster_status status; /* of the first delivery that failed */
    muster_error error;
};

static bool is_on_gpu(const struct proxy *proxy)
{
    return proxy->config.device != &device_host;
}

static struct relay_spec spec_of(const struct proxy *proxy, int link)
{
    return (struct relay_spec){proxy->config.link_sizes(proxy->config.context, link),
                               proxy->staged[link % proxy->relays.ranks]};
}

static bool has_links(const struct proxy *proxy, int peer)
{
    return spec_of(proxy, TRAFFIC_P2P * proxy->relays.ranks + peer).sizes.channels > 0;
}

static void measure(const struct proxy *proxy, const int *links, size_t count,
                    uint64_t bytes[REGION_COUNT])
{
    for (const int *link = links; link < links + count; link++) {
        const struct relay_spec spec = spec_of(proxy, *link);
        if (!proxy->relays.by_link[*link])
            relay_spec_add_bytes(&spec, bytes);
    }
}

static muster_status take_memory(struct proxy *proxy, const int *links, size_t count,
                                 struct staging_place *place, muster_error *error)
{
    uint64_t bytes[REGION_COUNT] = {0};
    measure(proxy, links, count, bytes);
    TRY(staging_take(&proxy->staging, bytes, proxy->unplaced, place, error));
    for (int kind = 0; kind < REGION_COUNT; kind++)
        proxy->unplaced[kind] -= bytes[kind];
    return MUSTER_OK;
}

static muster_status add_relays(struct proxy *proxy, const int *links, size_t count,
                                bool from_start, struct staging_place *place, muster_error *error)
{
    for (const int *link = links; link < links + count; link++) {
        if (proxy->relays.by_link[*link])
            continue;
        const struct relay_spec spec = spec_of(proxy, *link);
        TRY(relay_set_add(&proxy->relays, *link, &spec, from_start, place, error));
        network_announce_ranges(proxy->network, *link % proxy->relays.ranks);
    }
    return MUSTER_OK;
}

/*
 * In host memory, a link gets its memory as soon as the peer asks. A GPU's link waits until its own
 * rank needs it, because an allocation at any other time could wait for a kernel that waits for it.
 */
static muster_status take_tag(struct proxy *proxy, int peer, struct net_tag tag,
                              muster_error *error)
{
    int link = -1;
    if (!relay_set_deliver(&proxy->relays, peer, tag, &link) ||
        (link >= 0 && spec_of(proxy, link).sizes.channels == 0))
        return FAIL(error, MUSTER_DEVICE, "the link from rank %d delivered a damaged message",
                    peer);
    if (link < 0 || is_on_gpu(proxy))
        return MUSTER_OK;
    struct staging_place place;
    TRY(take_memory(proxy, &link, 1, &place, error));
    return add_relays(proxy, &link, 1, false, &place, error);
}

static void deliver(void *context, int peer, struct net_tag tag)
{
    struct proxy *proxy = context;
    proxy->delivered = true;
    if (proxy->status == MUSTER_OK)
        proxy->status = take_tag(proxy, peer, tag, &proxy->error);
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
    if (proxy->status != MUSTER_OK)
        return FAIL(error, proxy->status, "%s", proxy->error.text);
    if (proxy->staging.copy_status != MUSTER_OK)
        return FAIL(error, proxy->staging.copy_status,
                    "cannot copy data through host memory for a NIC beyond NCCL_NET_GDR_LEVEL: %s. "
                    "If the rails are isolated, set NCCL_CROSS_NIC=0",
                    proxy->staging.copy_error.text);
    return network_status(proxy->network, error);
}

/* Does nothing while another thread makes progress. */
static unsigned progress_once(void *context, bool scan_all)
{
    struct proxy *proxy = context;
    if (proxy->failed)
        return PROXY_FAILED;
    if (proxy->lock_wanted || pthread_mutex_trylock(&proxy->lock) != 0)
        return 0;
    proxy->delivered = false;
    const bool sent = relay_set_scan(&proxy->relays, scan_all, send_message, proxy->network);
    const bool holding = proxy->relays.holding > 0;
    const bool moved = network_progress(proxy->network);
    const bool carried = sent || proxy->delivered;
    const bool flushed = scan_all && !holding && network_is_flushed(proxy->network);
    muster_error error;
    const muster_status status = find_failure(proxy, &error);
    pthread_mutex_unlock(&proxy->lock);
    if (status != MUSTER_OK && !atomic_exchange(&proxy->failed, true))
        proxy->config.on_failure(proxy->config.context, status, error.text);
    return (moved || carried ? PROXY_MOVED : 0) | (carried ? PROXY_CARRIED : 0) |
           (flushed ? PROXY_FLUSHED : 0);
}

muster_status proxy_open(struct proxy **opened, const struct proxy_config *config,
                         struct network_facts *facts, muster_error *error)
{
    struct proxy *proxy = *opened = calloc(1, sizeof *proxy);
    if (!proxy)
        return FAIL_MEMORY(error, "out of memory");
    pthread_mutex_init(&proxy->lock, NULL);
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

/* Looks at every link that the rank may ever use. */
static muster_status survey_links(struct proxy *proxy, struct network_facts *facts,
                                  muster_error *error)
{
    const int ranks = bootstrap_config(proxy->config.network.bootstrap)->ranks;
    TRY(relay_set_open(&proxy->relays, ranks, error));
    proxy->staged = calloc(ranks, sizeof *proxy->staged);
    if (!proxy->staged)
        return FAIL_MEMORY(error, "out of memory");
    facts->staged_peer = -1;
    for (int peer = ranks - 1; peer >= 0; peer--) {
        if (!has_links(proxy, peer))
            continue;
        proxy->staged[peer] = network_is_staged(proxy->network, peer);
        facts->staged_peer = proxy->staged[peer] ? peer : facts->staged_peer;
        for (int link = peer; link < TRAFFIC_CLASS_COUNT * ranks; link += ranks)
            measure(proxy, &link, 1, proxy->unplaced);
    }
    if (facts->gpu_direct && facts->staged_peer >= 0 && proxy->unplaced[REGION_DATA] == 0) {
        facts->gpu_direct = false;
        facts->no_gdr_source = SOURCE_UNSUPPORTED;
        snprintf(facts->no_gdr_reason, sizeof facts->no_gdr_reason,
                 "each of its links uses a NIC beyond NCCL_NET_GDR_LEVEL");
    }
    return MUSTER_OK;
}

/* The first segments decide where all later ones lie, so they exist even if no link needs them. */
static muster_status open_staging(struct proxy *proxy, const int *links, size_t count,
                                  struct network_facts *facts, muster_error *error)
{
    uint64_t bytes[REGION_COUNT] = {0};
    measure(proxy, links, count, bytes);
    for (int kind = 0; kind < REGION_COUNT; kind++)
        bytes[kind] = size_max(bytes[kind], proxy->unplaced[kind] > 0);
    TRY(staging_open(&proxy->staging, bytes, facts->gpu_direct, error));
    if (facts->gpu_direct && !proxy->staging.regions[REGION_DATA].on_gpu) {
        facts->gpu_direct = false;
        facts->no_gdr_source = SOURCE_HARDWARE;
        SET_TEXT(facts->no_gdr_reason, proxy->staging.no_gdr_reason.text);
    }
    if (proxy->staging.no_mirror_reason.text[0])
        log_line(proxy->config.network.log, LOG_WARN, "no distant NIC will stand by: %s",
                 proxy->staging.no_mirror_reason.text);
    return MUSTER_OK;
}

muster_status proxy_start(struct proxy *proxy, const int *links, size_t count,
                          struct network_facts *facts, muster_error *error)
{
    struct staging_place place;
    TRY(survey_links(proxy, facts, error));
    TRY(open_staging(proxy, links, count, facts, error));
    TRY(take_memory(proxy, links, count, &place, error));
    TRY(add_relays(proxy, links, count, true, &place, error));
    TRY(network_check_nics(proxy->network, facts, error));
    for (int peer = 0; peer < proxy->relays.ranks; peer++)
        if (has_links(proxy, peer))
            TRY(network_require_rail(proxy->network, peer, error));
    TRY(network_start(proxy->network, proxy->relays.ranges, error));
    proxy->task =
        (struct proxy_task){progress_once, proxy, .descriptor = network_descriptor(proxy->network)};
    return proxy_task_start(&proxy->task, proxy->config.device, error);
}

/* The thread would seldom leave the lock free for long enough. */
static void lock_proxy(struct proxy *proxy)
{
    proxy->lock_wanted = true;
    pthread_mutex_lock(&proxy->lock);
    proxy->lock_wanted = false;
}

muster_status proxy_open_links(struct proxy *proxy, const int *links, size_t count,
                               struct fifo_link *table, muster_error *error)
{
    struct staging_place place;
    if (!is_on_gpu(proxy))
        lock_proxy(proxy);
    muster_status status = take_memory(proxy, links, count, &place, error);
    if (is_on_gpu(proxy))
        lock_proxy(proxy);
    if (status == MUSTER_OK)
        status = add_relays(proxy, links, count, false, &place, error);
    for (const int *link = links; link < links + count && status == MUSTER_OK; link++)
        table[*link] = proxy->relays.by_link[*link]->on_device;
    pthread_mutex_unlock(&proxy->lock);
    return status;
}

struct proxy_memory proxy_memory(struct proxy *proxy)
{
    const struct net_region *data = &proxy->staging.regions[REGION_DATA];
    const uint64_t *bytes = proxy->staging.total_bytes;
    lock_proxy(proxy);
    const struct proxy_memory memory = {
        data->on_gpu ? bytes[REGION_DATA] : 0,
        bytes[REGION_CONTROL] + (!data->on_gpu || data->mirror.start ? bytes[REGION_DATA] : 0)};
    pthread_mutex_unlock(&proxy->lock);
    return memory;
}

void proxy_keep_awake(struct proxy *proxy)
{
    proxy_task_wake(&proxy->task);
}

bool proxy_poll(struct proxy *proxy)
{
    proxy_keep_awake(proxy);
    return progress_once(proxy, false) & PROXY_MOVED;
}

bool proxy_flush(struct proxy *proxy)
{
    proxy_keep_awake(proxy);
    return progress_once(proxy, true) & (PROXY_FLUSHED | PROXY_FAILED);
}

bool proxy_failover(struct proxy *proxy, int index, struct failover *failover)
{
    return network_failover(proxy->network, index, failover);
}

int proxy_nic_bytes(const struct proxy *proxy, struct nic_bytes *nics)
{
    return network_nic_bytes(proxy->network, nics);
}

/* A peer that has not left, and is not yet ready for slots that this rank has published; or -1. */
static int find_awaited_peer(const struct proxy *proxy)
{
    for (const struct relay_entry *entry = proxy->relays.others.first; entry; entry = entry->next)
        if (relay_is_holding(&entry->relay) && !network_has_left(proxy->network, entry->relay.peer))
            return entry->relay.peer;
    return -1;
}

/* Gives the network all that the executor has published. False if the job has failed instead. */
static bool release_held_slots(struct proxy *proxy)
{
    struct bootstrap *bootstrap = proxy->config.network.bootstrap;
    const uint64_t deadline = clock_add(clock_now(), bootstrap_config(bootstrap)->timeout_ns);
    for (;;) {
        relay_set_scan(&proxy->relays, true, send_message, proxy->network);
        relay_set_decline(&proxy->relays, send_message, proxy->network);
        const int peer = find_awaited_peer(proxy);
        if (peer < 0)
            return true;
        if (find_failure(proxy, NULL) != MUSTER_OK ||
            bootstrap_status(bootstrap, NULL) != MUSTER_OK)
            return false;
        if (clock_now() >= deadline) {
            log_line(proxy->config.network.log, LOG_WARN,
                     "destroying the communicator: rank %d has not begun to receive what this rank "
                     "sent",
                     peer);
            return true;
        }
        if (!network_progress(proxy->network))
            poll(&(struct pollfd){network_descriptor(proxy->network), POLLIN, 0}, 1, 1);
    }
}

void proxy_close(struct proxy *proxy, bool graceful)
{
    if (!proxy)
        return;
    graceful &= proxy->task.thread != NULL;
    proxy_task_stop(&proxy->task);
    graceful = graceful && !proxy->failed && release_held_slots(proxy);
    network_close(proxy->network, graceful);
    staging_close(&proxy->staging);
    relay_set_close(&proxy->relays);
    pthread_mutex_destroy(&proxy->lock);
    free(proxy->staged);
    free(proxy);
}
