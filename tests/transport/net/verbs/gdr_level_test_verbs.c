/*
 * Which NICs get GPU memory: whole communicators on two fake HGX hosts. Without a GPU, the proxy's
 * GPU memory is host memory. The fake library aborts if a distant NIC registers that memory.
 */
#include <stdatomic.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/api/comm_query.h"
#include "engine/comm.h"
#include "tests/engine/call_list.h"
#include "tests/support/check.h"
#include "tests/support/fake_doctor_host.h"
#include "tests/support/gpu.h"
#include "tests/support/temp_folder.h"
#include "tests/transport/net/verbs/fake_verbs.h"
#include "topology/sources.h"
#include "transport/proxy/proxy.h"

TestSuite(verbs_gdr_level, .timeout = 60, .fini = temp_folder_remove);
TestSuite(gpu_verbs_gdr_level, .timeout = 60, .fini = temp_folder_remove);

enum { MAX_RANKS = 6, NICS = 8, NEAR_NICS = 2, LARGEST = 256 << 10 };

/* The even ranks are on one host, and the odd ranks on the other. */
struct scenario {
    bool on_gpu;
    const char *gpus; /* a digit for each rank */
    bool distant_nics_allowed;
    bool cannot_mirror;
    bool opens_on_first_use;           /* otherwise all links have memory before the first call */
    void (*run)(struct test_job *job); /* NULL for run_calls */
};

static struct scenario scenario;
static struct topology *topology;
static const struct verbs_library *library;
static struct net_provider_ops verbs;
static const struct device_ops *real_device;
static struct device_ops device;
static _Thread_local int own_rank;

/* What the ranks saw. `gpu_mrs` counts the NICs that can reach a link's buffers as GPU memory. */
static struct network_facts facts[MAX_RANKS];
static int gpu_mrs[MAX_RANKS][MAX_RANKS];
static int allocations; /* under the fake's lock */
static atomic_int copies;
static atomic_bool copies_fail;
static muster_error failure;

static muster_status open_fake(struct net_provider **provider,
                               const struct local_settings *settings, const struct log *log,
                               muster_error *error)
{
    return verbs_open(provider, library, settings, log, error);
}

static void on_failure(void *context, muster_status status, const char *text)
{
    if (!copies_fail)
        check_failed(__FILE__, __LINE__, "a link failed", text);
    async_error_raise(&((muster_comm *)context)->async_error, status, text);
}

/* Two GPUs and two NICs share each PCIe switch. */
static uint64_t near_nics(int rank)
{
    return UINT64_C(3) << (scenario.gpus[rank] - '0') / NEAR_NICS * NEAR_NICS;
}

static muster_status allocate(void **memory, size_t bytes, muster_error *error)
{
    TRY(real_device->allocate(memory, bytes, error));
    pthread_mutex_lock(&fake.lock);
    CHECK(allocations < FAKE_GPU_MEMORIES);
    fake.gpu_memories[allocations++] = (struct fake_gpu_memory){
        *memory, bytes, scenario.distant_nics_allowed ? UINT64_MAX : near_nics(own_rank)};
    pthread_mutex_unlock(&fake.lock);
    return MUSTER_OK;
}

static muster_status copy(void *to, const void *from, size_t bytes, void *stream,
                          muster_error *error)
{
    copies++;
    return copies_fail || scenario.cannot_mirror
               ? FAIL(error, MUSTER_DEVICE, "a planted fault")
               : real_device->copy(to, from, bytes, stream, error);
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

/* A communicator would load the real library, so its unused proxy is replaced. */
static void replace_proxy(struct test_job *job, muster_comm *comm)
{
    struct transports *transports = &comm->transports;
    for (int peer = !(comm->rank % 2); peer < comm->ranks; peer += 2) {
        for (int kind = 0; kind < TRAFFIC_CLASS_COUNT; kind++)
            transports->links.table[kind * comm->ranks + peer] = (struct fifo_link){0};
    }
    proxy_close(transports->proxy, true);
    network_links_close(comm);
    comm->notes.count = 0;
    const int gpu = scenario.gpus[comm->rank] - '0';
    const struct proxy_config config = {
        {.bootstrap = comm->bootstrap,
         .settings = &comm->local,
         .log = &comm->log,
         .host = (uint64_t)comm->rank % 2,
         .gpu_bus = topology->devices[topology->gpus[gpu].device].bus,
         .topology = topology,
         .verbs = &verbs,
         .facts = &comm->facts},
        &device,
        on_failure,
        comm,
        network_links_sizes};
    REQUIRE_OK(job, proxy_open(&transports->proxy, &config, &transports->network, &job->error));
    REQUIRE_OK(job, transports_start_proxy(comm, &job->error));
}

/* The job's first fallback of each kind. A kind that it lacks has no text. */
static struct fact_entry fallbacks[FALLBACK_KINDS];

static bool has_fallback(enum fallback_kind kind)
{
    return fallbacks[kind].fact.text.text[0];
}

static void save_fallbacks(muster_comm *comm)
{
    struct fact_entry entry;
    memset(fallbacks, 0, sizeof fallbacks);
    for (int i = 0; fact_list_get(comm_query_facts(comm), i, &entry); i++)
        if (entry.fact.kind == FACT_FALLBACK && !has_fallback(entry.fact.subkind))
            fallbacks[entry.fact.subkind] = entry;
}

/* The calls use every slot of their FIFOs more than once. */
static void run_calls(struct test_job *job)
{
    struct call_list list = {.job = job};
    const struct test_call call = {.type = MUSTER_FLOAT, .count = LARGEST / sizeof(float) - 1};
    for (int i = 0; i < FIFO_DEPTH + 1; i++) {
        struct test_call shift = call;
        shift.kind = CALL_SHIFT;
        shift.distance = 1;
        call_list_add(&list, call);
        call_list_add(&list, shift);
    }
    call_list_run(&list);
}

static void run_rank(struct test_job *job, const void *context)
{
    (void)context;
    muster_comm *comm = test_job_select(job, 0)->comm;
    own_rank = comm->rank;
    replace_proxy(job, comm);
    facts[own_rank] = comm->transports.network;
    if (!scenario.opens_on_first_use)
        REQUIRE_OK(job, network_links_open_all(comm, &job->error));
    const struct fifo_link *links =
        &comm->transports.links.table[(size_t)TRAFFIC_P2P * comm->ranks];
    for (int peer = !(own_rank % 2); peer < comm->ranks; peer += 2)
        gpu_mrs[own_rank][peer] = count_gpu_mrs(links[peer].local_fifo.simple_buffers);
    if (own_rank == 0) {
        save_fallbacks(comm);
        copies = 0; /* every rank's first copies came before the last collective step */
    }
    test_job_barrier(job);
    (scenario.run ? scenario.run : run_calls)(job);
}

static void run_job(struct scenario wanted)
{
    scenario = wanted;
    if (scenario.on_gpu)
        require_gpu();
    struct fake_server *server = fake_hgx_h100();
    server->peermem = true;
    const struct probe_options options = {.root = fake_sysfs(server), .nvml = fake_nvml(server)};
    cr_assert_eq(topology_probe(&topology, &options, NULL), MUSTER_OK);
    library = fake_doctor_host_verbs(server);
    verbs = net_provider_verbs;
    verbs.open = open_fake;
    real_device = scenario.on_gpu ? &device_cuda : &device_host;
    device = *real_device;
    device.allocate = allocate;
    device.copy = copy;

    setenv("NCCL_IB_TIMEOUT", "15", 0);
    const int ranks = (int)strlen(scenario.gpus);
    const struct test_job_config config = {.gpu = scenario.on_gpu,
                                           .ranks = ranks,
                                           .style = TEST_JOB_THREADS,
                                           .arena_bytes = 32 * (size_t)LARGEST,
                                           .protocol = "Simple",
                                           .channels = "2",
                                           .hosts = &"ababab"[MAX_RANKS - ranks],
                                           .same_gpu = true};
    test_job_run(&config, run_rank, NULL);
    cr_assert_eq(fake.live, 0);
}

Test(verbs_gdr_level, a_healthy_fabric_needs_no_copy_and_no_distant_nic_gets_gpu_memory)
{
    run_job((struct scenario){.gpus = "0440"});
    cr_assert(gpu_mrs[0][1] == NEAR_NICS && gpu_mrs[0][3] == NEAR_NICS);
    cr_assert(facts[0].gpu_direct && facts[0].staged_peer == -1);
    cr_assert_eq(copies, 0);
    cr_assert(strstr(facts[0].warnings[NETWORK_WARNING_GDR_LEVEL], "copied through host memory"));
    cr_assert(!has_fallback(FALLBACK_DISTANT_NIC) && !has_fallback(FALLBACK_NO_STANDBY_NIC));
}

static void cut_near_nics(struct test_job *job)
{
    test_job_barrier(job);
    pthread_mutex_lock(&fake.lock);
    for (int nic = 0; nic < NICS; nic++)
        fake.devices[nic].is_cut |= near_nics(own_rank) >> nic & 1;
    pthread_mutex_unlock(&fake.lock);
    test_job_barrier(job);
}

/* The fake NICs cannot reach a real GPU's memory, so there they fail before the first call. */
static void lose_near_nics(struct test_job *job)
{
    if (!job->config.gpu)
        run_calls(job);
    cut_near_nics(job);
    run_calls(job);
}

TEST_ON_BOTH(verbs_gdr_level, a_run_goes_on_through_host_memory_when_only_distant_nics_are_left)
{
    run_job((struct scenario){.on_gpu = gpu, .gpus = "00", .run = lose_near_nics});
    cr_assert(gpu_mrs[0][1] == NEAR_NICS && facts[0].gpu_direct);
    cr_assert_gt(copies, 0);
}

static void lose_near_nics_before_the_first_send(struct test_job *job)
{
    struct call_list list = {.job = job};
    call_list_add(&list, (struct test_call){.type = MUSTER_FLOAT, .count = 999});
    call_list_run(&list);
    cut_near_nics(job);
    run_calls(job);
}

Test(verbs_gdr_level, a_link_that_gets_its_memory_after_a_failover_has_a_mirror_too)
{
    run_job((struct scenario){
        .gpus = "00", .opens_on_first_use = true, .run = lose_near_nics_before_the_first_send});
    cr_assert(gpu_mrs[0][1] == 0 && allocations == 4 && copies > 0);
}

static void shift_to_other_host(struct test_job *job)
{
    struct call_list list = {.job = job};
    call_list_add(&list,
                  (struct test_call){CALL_SHIFT, MUSTER_UINT8, .count = LARGEST, .distance = 3});
    call_list_run(&list);
}

/* No plan joins ranks 0 and 3. */
static void lose_near_nics_between_sends(struct test_job *job)
{
    CHECK(own_rank != 0 || !job->locals[0].comm->plans.peers[3]);
    shift_to_other_host(job);
    CHECK(copies == 0);
    cut_near_nics(job);
    shift_to_other_host(job);
}

Test(verbs_gdr_level, a_link_without_a_standby_connects_one_when_it_loses_its_rail)
{
    run_job((struct scenario){
        .gpus = "002244", .opens_on_first_use = true, .run = lose_near_nics_between_sends});
    cr_assert_gt(copies, 0);
}

/* With a period of more than an hour, the link cannot have waited for the attempt to fail. */
Test(verbs_gdr_level, isolated_rails_work_without_a_setting_or_a_long_wait)
{
    setenv("NCCL_IB_TIMEOUT", "30", 1);
    fake.isolates_rails = true;
    run_job((struct scenario){.gpus = "04"});
    cr_assert(gpu_mrs[0][1] == NEAR_NICS && facts[0].gpu_direct);
    cr_assert_gt(copies, 0);
}

static void *join_rails_soon(void *unused)
{
    clock_sleep(100 * NS_PER_MS);
    pthread_mutex_lock(&fake.lock);
    fake.isolates_rails = false;
    pthread_mutex_unlock(&fake.lock);
    return unused;
}

static void run_while_rails_join(struct test_job *job)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, join_rails_soon, NULL) == 0);
    run_calls(job);
    pthread_join(thread, NULL);
}

Test(verbs_gdr_level, a_link_waits_for_a_slow_cross_rail_connection_and_copies_nothing)
{
    setenv("NCCL_IB_TIMEOUT", "20", 1);
    fake.isolates_rails = true;
    run_job((struct scenario){.gpus = "04", .run = run_while_rails_join});
    cr_assert_eq(copies, 0);
}

static void fail_to_copy(struct test_job *job)
{
    const struct job_rank *self = &job->locals[0];
    copies_fail = true;
    cut_near_nics(job);
    (void)muster_all_reduce(self->comm, self->plain, self->plain, LARGEST / sizeof(float),
                            MUSTER_FLOAT, MUSTER_SUM, NULL, self->stream);
    CHECK(muster_comm_status(self->comm) != MUSTER_OK);
    if (own_rank == 0)
        failure = phrase("%s", muster_comm_error(self->comm));
}

Test(verbs_gdr_level, a_copy_that_fails_ends_the_run_and_names_the_cause)
{
    run_job((struct scenario){.gpus = "00", .run = fail_to_copy});
    cr_assert(strstr(failure.text, "beyond NCCL_NET_GDR_LEVEL: a planted fault"), "%s",
              failure.text);
}

Test(verbs_gdr_level, without_a_mirror_distant_nics_do_not_stand_by_and_the_run_says_so)
{
    run_job((struct scenario){.gpus = "04", .cannot_mirror = true});
    cr_assert(gpu_mrs[0][1] == NEAR_NICS && facts[0].gpu_direct);
    cr_assert(
        strstr(facts[0].warnings[NETWORK_WARNING_GDR_LEVEL], "2 of 2 ranks cannot fail over"));
    cr_assert_str_empty(facts[0].warnings[NETWORK_WARNING_GDR_REFUSED]);
    cr_assert(has_fallback(FALLBACK_NO_STANDBY_NIC) &&
              !fallbacks[FALLBACK_NO_STANDBY_NIC].fact.degrades);
}

Test(verbs_gdr_level, without_cross_rail_connections_only_the_links_between_rails_are_staged)
{
    setenv("NCCL_CROSS_NIC", "0", 1);
    run_job((struct scenario){.gpus = "0440"});
    for (int rank = 0; rank < 4; rank++) {
        cr_assert(gpu_mrs[rank][rank ^ 1] == 0 && gpu_mrs[rank][3 - rank] == NEAR_NICS);
        cr_assert(facts[rank].gpu_direct && facts[rank].staged_peer == (rank ^ 1));
    }
    cr_assert_eq(copies, 0);
    const struct fact_entry *distant = &fallbacks[FALLBACK_DISTANT_NIC];
    cr_assert(distant->ranks[0] == 1 && distant->fact.peer == 1);
    cr_assert(distant->fact.source == SOURCE_UNSUPPORTED && !distant->fact.degrades);
    cr_assert_str_eq(run_fact_names[FACT_FALLBACK].subkinds[FALLBACK_DISTANT_NIC], "distant_nic");
}

TEST_ON_BOTH(verbs_gdr_level, a_rank_whose_links_are_all_staged_does_not_claim_gpudirect)
{
    setenv("NCCL_CROSS_NIC", "0", 1);
    run_job((struct scenario){.on_gpu = gpu, .gpus = "04"});
    cr_assert(gpu_mrs[0][1] == 0 && !facts[0].gpu_direct && copies == 0);
    cr_assert(strstr(facts[0].no_gdr_reason, "beyond NCCL_NET_GDR_LEVEL"));
}

Test(verbs_gdr_level, the_level_sys_stages_nothing)
{
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    setenv("NCCL_CROSS_NIC", "0", 1);
    run_job((struct scenario){.gpus = "04", .distant_nics_allowed = true});
    cr_assert(gpu_mrs[0][1] == NICS && facts[0].gpu_direct);
    cr_assert_str_empty(facts[0].warnings[NETWORK_WARNING_GDR_LEVEL]);
}
