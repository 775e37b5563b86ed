/* Which NICs get GPU memory: whole proxies on two fake HGX hosts, whose GPU memory is host memory.
 */
#include <sched.h>

#include "kernels/cpu/fifo.h"
#include "tests/support/fake_doctor_host.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/net/verbs/pair_fixture_verbs.h"
#include "topology/sources.h"
#include "transport/proxy/proxy.h"

TestSuite(verbs_gdr_level, .timeout = 60, .fini = temp_folder_remove);

enum { MAX_RANKS = 4, SLOT_BYTES = 40 << 10, NICS = 8, NEAR_NICS = 2 };

static struct topology *topology;
static const struct verbs_library *library;

/* What each rank saw, and of how many NICs each link's buffers are GPU memory. */
static struct network_facts facts[MAX_RANKS];
static struct fact_list fact_lists[MAX_RANKS];
static int gpu_mrs[MAX_RANKS][MAX_RANKS];

static muster_status open_fake(struct net_provider **provider,
                               const struct local_settings *settings, const struct log *log,
                               muster_error *error)
{
    return verbs_open(provider, library, settings, log, error);
}

static void on_failure(void *context, muster_status status, const char *text)
{
    (void)context, (void)status;
    check_failed(__FILE__, __LINE__, "a link failed", text);
}

/* Only GPU memory can be read, for the flush. */
static int count_gpu_mrs(const char *address)
{
    int count = 0;
    pthread_mutex_lock(&fake.lock);
    for (uint32_t key = 0; key <= fake.last_lkey; key++)
        count += fake.mrs[key] && fake.mrs[key]->access & IBV_ACCESS_REMOTE_READ &&
                 (uintptr_t)address - (uintptr_t)fake.mrs[key]->mr.addr < fake.mrs[key]->mr.length;
    pthread_mutex_unlock(&fake.lock);
    return count;
}

static void swap_slots(const struct fifo_link *link, int rank, int peer)
{
    struct fifo_cursor cursor = {0};
    struct fifo fifo = {&link->sizes,   link->local_fifo, link->remote_fifo, &cursor, 0,
                        PROTOCOL_SIMPLE};
    char *out = fifo_poll_send_slot(&fifo, NULL, &(struct stall){0});
    memset(out, 1 + rank, SLOT_BYTES);
    fifo_publish(&fifo, out, SLOT_BYTES, 0);
    const char *in = NULL;
    while (!(in = fifo_poll_receive_slot(&fifo, SLOT_BYTES, 0, NULL, &(struct stall){0})))
        sched_yield();
    CHECK(in[0] == 1 + peer && memcmp(in, in + 1, SLOT_BYTES - 1) == 0);
}

/* The even ranks are on one host. Ranks 1 and 2 have GPU 4, and ranks 0 and 3 have GPU 0. */
static void run_rank(struct test_rank *self)
{
    const int rank = self->rank, gpu = rank == 1 || rank == 2 ? 4 : 0;
    struct local_settings settings;
    CHECK_STATUS(self, local_settings_read(&settings, &self->error), MUSTER_OK);
    struct net_provider_ops verbs = net_provider_verbs;
    verbs.open = open_fake;
    const struct device_ops device = device_host;
    const struct log silent = {0};
    const struct proxy_config config = {
        {.bootstrap = self->bootstrap,
         .settings = &settings,
         .log = &silent,
         .host = (uint64_t)rank % 2,
         .gpu_bus = topology->devices[topology->gpus[gpu].device].bus,
         .topology = topology,
         .verbs = &verbs,
         .facts = &fact_lists[rank]},
        &device,
        on_failure,
        NULL};
    struct fifo_link table[TRAFFIC_CLASS_COUNT * MAX_RANKS] = {0};
    for (int peer = !(rank % 2); peer < self->ranks; peer += 2)
        table[peer].sizes = table[self->ranks + peer].sizes = fifo_sizes_of(1, 64, SLOT_BYTES);

    struct proxy *proxy = NULL;
    CHECK_STATUS(self, proxy_open(&proxy, &config, &facts[rank], &self->error), MUSTER_OK);
    CHECK_STATUS(self, proxy_start(proxy, table, &facts[rank], &self->error), MUSTER_OK);
    for (int peer = !(rank % 2); peer < self->ranks; peer += 2) {
        swap_slots(&table[peer], rank, peer);
        swap_slots(&table[self->ranks + peer], rank, peer);
        gpu_mrs[rank][peer] = count_gpu_mrs(table[peer].local_fifo.simple_buffers);
    }
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    proxy_close(proxy, true);
}

static void run_job(int ranks)
{
    struct fake_server *server = fake_hgx_h100();
    server->peermem = true;
    const struct probe_options options = {.root = fake_sysfs(server), .nvml = fake_nvml(server)};
    cr_assert_eq(topology_probe(&topology, &options, NULL), MUSTER_OK);
    library = fake_doctor_host_verbs(server);
    setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    const muster_id id = new_id();
    run_threads(&id, ranks, LONG_TIMEOUT_NS, run_rank);
    cr_assert_eq(fake.live, 0);
}

Test(verbs_gdr_level, by_default_distant_nics_stand_by_with_gpu_memory_and_the_header_says_so)
{
    run_job(4);
    cr_assert(gpu_mrs[0][1] == NICS && gpu_mrs[0][3] == NICS);
    cr_assert(facts[0].gpu_direct && facts[0].staged_peer == -1 && fact_lists[0].count == 0);
    REQUIRE_TEXT(facts[0].warnings[NETWORK_WARNING_GDR_LEVEL], "NICs beyond PXB may take");
}

Test(verbs_gdr_level, no_nic_beyond_a_level_that_is_set_gets_gpu_memory)
{
    setenv("NCCL_NET_GDR_LEVEL", "PXB", 1);
    run_job(4);
    cr_assert(gpu_mrs[0][1] == NEAR_NICS && gpu_mrs[0][3] == NEAR_NICS);
    cr_assert(facts[0].gpu_direct && facts[0].staged_peer == -1);
    REQUIRE_TEXT(facts[0].warnings[NETWORK_WARNING_GDR_LEVEL], "4 of 4 ranks cannot fail over");
    cr_assert_str_empty(facts[0].warnings[NETWORK_WARNING_GDR_REFUSED]);
    const struct run_fact *fact = &fact_lists[0].entries[0].fact;
    cr_assert(fact->subkind == FALLBACK_NO_STANDBY_NIC && fact->source == SOURCE_SETTING &&
              !fact->degrades);
}

Test(verbs_gdr_level, on_isolated_rails_only_the_links_between_rails_are_staged)
{
    setenv("NCCL_NET_GDR_LEVEL", "PXB", 1);
    setenv("NCCL_CROSS_NIC", "0", 1);
    run_job(4);
    for (int rank = 0; rank < 4; rank++) {
        cr_assert(gpu_mrs[rank][rank ^ 1] == 0 && gpu_mrs[rank][3 - rank] == NEAR_NICS);
        cr_assert(facts[rank].gpu_direct && facts[rank].staged_peer == (rank ^ 1));
    }
}

Test(verbs_gdr_level, a_rank_whose_links_are_all_staged_does_not_claim_gpudirect)
{
    setenv("NCCL_CROSS_NIC", "0", 1);
    run_job(2);
    cr_assert(gpu_mrs[0][1] == 0 && !facts[0].gpu_direct);
    REQUIRE_TEXT(facts[0].no_gdr_reason, "beyond NCCL_NET_GDR_LEVEL");
}

Test(verbs_gdr_level, the_level_sys_stages_nothing)
{
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    setenv("NCCL_CROSS_NIC", "0", 1);
    run_job(2);
    cr_assert(gpu_mrs[0][1] == NICS && facts[0].gpu_direct);
    cr_assert_str_empty(facts[0].warnings[NETWORK_WARNING_GDR_LEVEL]);
}
