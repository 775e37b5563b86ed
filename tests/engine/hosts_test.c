/* Jobs whose ranks count as several hosts, so that their links go through the proxy and TCP. */
#include <string.h>

#include "common/clock.h"
#include "engine/api/comm_query.h"
#include "engine/comm.h"
#include "tests/engine/call_list.h"

TestSuite(engine_hosts, .timeout = 240);
TestSuite(gpu_engine_hosts, .timeout = 240);

static struct test_job_config config_for_hosts(bool gpu, const char *hosts, size_t arena_bytes)
{
    return (struct test_job_config){.gpu = gpu,
                                    .ranks = (int)strlen(hosts),
                                    .arena_bytes = arena_bytes,
                                    .hosts = hosts,
                                    .timeout_seconds = 60};
}

/* Each setting gets another layout, and the seed rotates that pairing. */
TEST_ON_BOTH(engine_hosts, random_calls_are_exact_under_every_algorithm_and_protocol)
{
    static const char *const layouts[] = {"ab",      "aabb", "abcde", "abaab",
                                          "aaabbcc", "abb",  "aabbcc"};
    static const char *const algorithms[] = {NULL, "ring", "tree", "hierarchical"};
    static const char *const protocols[] = {NULL, "LL", "Simple"};
    for (size_t i = 0; i < COUNT_OF(algorithms) * COUNT_OF(protocols); i++) {
        const uint64_t turn = i + rng_seed();
        const bool only_ll = i % COUNT_OF(protocols) == 1;
        const struct random_lists lists = {i, 2, 12, (only_ll ? 16 * KIB : MIB) * (gpu ? 8 : 1)};
        struct test_job_config config =
            config_for_hosts(gpu, layouts[turn % COUNT_OF(layouts)], 8 * lists.largest + MIB);
        config.style = turn % 2 ? TEST_JOB_THREADS : TEST_JOB_ONE_THREAD;
        config.window = turn % 5 == 0 ? WINDOW_MUSTER_ALLOC : WINDOW_NONE;
        config.algorithm = algorithms[i % COUNT_OF(algorithms)];
        config.protocol = protocols[i % COUNT_OF(protocols)];
        test_job_run(&config, call_list_run_random, &lists);
    }
}

/* Rank 1 is on host b, which then stages its data while the other hosts do not. */
TEST_ON_BOTH(engine_hosts, each_host_chooses_zero_copy_for_itself)
{
    const size_t bytes = gpu ? 24 * MIB : 1600 * KIB;
    struct test_call calls[10] = {0};
    for (int i = 0; i < 9; i++)
        calls[i] = (struct test_call){
            .type = MUSTER_FLOAT,
            .op = i % 2 ? MUSTER_AVG : MUSTER_MULSUM,
            .count = (i % 3 == 2 ? 100 : bytes / sizeof(float)) / (i < 3 ? 1 : 6) + 1,
            .operation = i / 3,
            .placement = i % PLACEMENT_COUNT,
            .in_place = i % 2,
            .plain_outputs = i % 3 == 1 ? 2 : 0,
            .method = i % 3 == 0 ? "hierarchical/zero-copy" : NULL};
    struct test_job_config config = config_for_hosts(gpu, "abaabc", 16 * bytes);
    config.window = WINDOW_MUSTER_ALLOC;
    config.algorithm = "hierarchical";
    config.protocol = "Simple";
    for (config.ranks = 5; config.ranks <= 6; config.ranks++)
        test_job_run(&config, call_list_run_array, calls);
}

/* The largest takes every slot more than once. */
static void run_every_collective(struct test_job *job, const void *context)
{
    const size_t largest = *(const size_t *)context;
    const int ranks = job->config.ranks;
    struct call_list list = {.job = job};
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++) {
        for (int i = 0; i < 4; i++)
            call_list_add(
                &list, (struct test_call){.type = MUSTER_FLOAT,
                                          .count = (largest >> 5 * i) / sizeof(float) / ranks + 1,
                                          .operation = operation,
                                          .root = (operation + i) % ranks,
                                          .in_place = i & 1});
        call_list_run(&list);
    }
}

TEST_ON_BOTH(engine_hosts, every_collective_is_exact_between_processes)
{
    const size_t largest = gpu ? 64 * MIB : 12 * MIB;
    struct test_job_config config = config_for_hosts(gpu, gpu ? "ab" : "aabbb", 3 * largest);
    config.style = TEST_JOB_PROCESSES;
    setenv("NCCL_SOCKET_NTHREADS", "2", 1);
    test_job_run(&config, run_every_collective, &largest);
}

/* All ranks use one interface here, and each rank's own counters stand for its rail's NIC. */
static void expect_rail_bytes(struct test_job *job, struct test_call call, uint64_t expected)
{
    struct nic_bytes before[TEST_JOB_MAX_RANKS] = {0}, nics[RECORD_NICS];
    for (int i = 0; i < job->count; i++) {
        REQUIRE(job, comm_query_nic_bytes(job->locals[i].comm, nics) == 1, "it has other NICs");
        before[i] = nics[0];
    }
    test_job_barrier(job);
    struct call_list list = {.job = job};
    call_list_add(&list, call);
    call_list_run(&list);
    test_job_barrier(job);

    /* A proxy counts what it has sent just after the peer can see it. */
    const uint64_t deadline = clock_now() + 10 * NS_PER_S;
    for (int i = 0; i < job->count; i++) {
        do
            comm_query_nic_bytes(job->locals[i].comm, nics);
        while (nics->sent - before[i].sent < expected && clock_now() < deadline);
        const uint64_t sent = nics->sent - before[i].sent;
        const uint64_t received = nics->received - before[i].received;
        REQUIRE(job, sent == expected && received == expected,
                "%s on %s: rank %d sent %lu and received %lu, not %lu",
                operation_names[call.operation], job->config.hosts, job->locals[i].rank, sent,
                received, expected);
    }
}

/* With slots of 16 KiB, two or three rings divide its pairs of slices evenly. */
enum { RAIL_SHARD = 192 * KIB };

static void run_rings(struct test_job *job, const void *context)
{
    (void)context;
    const size_t ranks = job->config.ranks, count = RAIL_SHARD / sizeof(float);
    const size_t lap = (ranks - 1) * RAIL_SHARD / job->locals[0].comm->methods.rails;
    struct test_call call = {.type = MUSTER_FLOAT, .count = count, .method = "rail-rings/Simple"};
    call.operation = OPERATION_ALL_GATHER;
    expect_rail_bytes(job, call, lap);
    call.operation = OPERATION_REDUCE_SCATTER;
    expect_rail_bytes(job, call, lap);
    call.operation = OPERATION_ALL_REDUCE;
    call.count = count * ranks;
    expect_rail_bytes(job, call, 2 * lap);
    call_list_run_random(job, &(struct random_lists){0, 1, 12, 512 * KIB});
}

TEST_ON_BOTH(engine_hosts, rings_are_exact_on_unequal_hosts_and_with_one_channel)
{
    static const char *const layouts[] = {"abb", "aaabbcc", "abaab", "aaabbb"};
    for (size_t i = 0; i < 2 * COUNT_OF(layouts); i++) {
        const struct random_lists lists = {i, 1, 12, (i % 2 ? 16 * KIB : MIB) * (gpu ? 8 : 1)};
        struct test_job_config config =
            config_for_hosts(gpu, layouts[i / 2], 8 * lists.largest + MIB);
        config.algorithm = "rail-rings";
        config.protocol = i % 2 ? "LL" : "Simple";
        config.channels = i / 2 == 3 ? "1" : NULL;
        test_job_run(&config, call_list_run_random, &lists);
    }
}

/* The second job has to forward, and the third enters its last host on a third rail. */
TEST_ON_BOTH(engine_hosts, rings_load_every_rail_equally)
{
    static const char *const layouts[] = {"aabb", "aabbcc", "abcabcabc"};
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("NCCL_BUFFSIZE", "65536", 1);
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct test_job_config config = config_for_hosts(gpu, layouts[i], 8 * MIB);
        config.algorithm = "rail-rings";
        config.protocol = "Simple";
        test_job_run(&config, run_rings, NULL);
    }
}

static void run_two_phases(struct test_job *job, const void *context)
{
    const size_t shard = *(const size_t *)context;
    const struct layout *layout = &job->locals[0].comm->link_map.layout;
    const bool is_ll = strcmp(job->config.protocol, "LL") == 0;
    for (int in_place = 0; in_place < 2; in_place++) {
        struct test_call call = {.type = MUSTER_UINT8,
                                 .count = shard,
                                 .operation = OPERATION_ALLTOALL,
                                 .in_place = in_place,
                                 .method = is_ll ? "hierarchical/LL" : "hierarchical/Simple"};
        expect_rail_bytes(job, call,
                          shard * (1 + is_ll) * (layout->ranks - layout->max_island_size));
    }
    struct call_list list = {.job = job};
    for (size_t count = 1; count < shard / 8; count = 7 * count + 6)
        call_list_add(&list, (struct test_call){.type = MUSTER_UINT8,
                                                .count = count,
                                                .operation = OPERATION_ALLTOALL,
                                                .placement = PLACE_SCATTERED,
                                                .in_place = list.count % 2});
    call_list_run(&list);
}

/* With that many hosts, the links that only the alltoall uses have smaller slots than the others.
 */
TEST_ON_BOTH(engine_hosts, the_two_phase_alltoall_is_exact_and_sends_each_shard_once)
{
    const char *const layouts[] = {"abcabcabc", gpu ? "aabbccddeeff" : "aabbccddeeffgghhiijj"};
    setenv("NCCL_IB_DISABLE", "1", 1);
    for (size_t i = 0; i < 2 * COUNT_OF(layouts); i++) {
        const size_t shard = (i % 2 ? 8 * KIB : 288 * KIB) * (gpu ? 16 : 1);
        struct test_job_config config =
            config_for_hosts(gpu, layouts[i / 2], 2 * strlen(layouts[i / 2]) * shard + MIB);
        config.algorithm = "alltoall:hierarchical";
        config.protocol = i % 2 ? "LL" : "Simple";
        test_job_run(&config, run_two_phases, &shard);
    }
}

/* As in a large job, where the links for messages have fewer channels than a launch has blocks. */
static void run_on_narrow_links(struct test_job *job, const void *context)
{
    const int ranks = job->config.ranks;
    for (int i = 0; i < job->count; i++)
        for (int link = TRAFFIC_P2P * ranks; link < TRAFFIC_CLASS_COUNT * ranks; link++)
            job->locals[i].comm->transports.links.table[link].sizes.channels = 1 + link / ranks % 2;
    run_every_collective(job, context);
    call_list_run_random(job, &(struct random_lists){0, 3, 16, MIB});
}

Test(gpu_engine_hosts, messages_to_different_peers_take_different_blocks)
{
    const size_t largest = 16 * MIB;
    const struct test_job_config config = config_for_hosts(true, "abcde", 3 * largest);
    test_job_run(&config, run_on_narrow_links, &largest);
}

static void post(struct test_job *job, const struct job_rank *self, int call)
{
    enum { BYTES = 4096 };
    char *buffer = self->plain + (size_t)call * 4 * BYTES;
    char *other = buffer + (size_t)2 * BYTES;
    const int peer = 1 - self->rank;
    REQUIRE_COMM(job, self,
                 call == 0   ? muster_alltoall(self->comm, buffer, other, BYTES, NULL)
                 : call == 1 ? muster_all_gather(self->comm, buffer, other, BYTES, NULL)
                 : peer == 1 ? muster_send(self->comm, buffer, 8, peer, NULL)
                             : muster_recv(self->comm, other, 8, peer, NULL));
    REQUIRE(job, call < 2 || peer == 1 || other[0] == 'a', "the message was overtaken");
}

/* Rank 0 sends first and groups its collectives. Rank 1 does neither. */
static void run_out_of_step(struct test_job *job, const void *context)
{
    (void)context;
    const struct job_rank *self = &job->locals[0];
    memset(self->plain, 'a' + self->rank, job->config.arena_bytes);
    if (self->rank == 0) {
        post(job, self, 2);
        REQUIRE_COMM(job, self, muster_group_begin(self->comm));
    }
    post(job, self, 0);
    post(job, self, 1);
    if (self->rank == 0)
        test_job_end_groups(job);
    else
        post(job, self, 2);
}

Test(engine_hosts, a_collective_that_runs_as_messages_keeps_its_order_and_passes_a_message)
{
    struct test_job_config config = config_for_hosts(false, "ab", MIB);
    config.style = TEST_JOB_THREADS;
    test_job_run(&config, run_out_of_step, NULL);
}

/* The second rail carries an empty chunk, and its sender is late. */
static void run_and_leave(struct test_job *job, const void *context)
{
    (void)context;
    struct job_rank *self = &job->locals[0];
    if (self->rank == 1)
        clock_sleep(200 * NS_PER_MS);
    REQUIRE_COMM(job, self, muster_broadcast(self->comm, self->plain, self->plain, 8, 0, NULL));
    if (self->rank == 1)
        clock_sleep(2 * NS_PER_S);
    REQUIRE_COMM(job, self, muster_comm_status(self->comm));
    muster_comm_destroy(self->comm);
    self->comm = NULL;
}

Test(engine_hosts, a_rank_does_not_leave_before_a_peer_that_has_nothing_for_it_has_said_so)
{
    struct test_job_config config = config_for_hosts(false, "aabb", MIB);
    config.style = TEST_JOB_THREADS;
    config.algorithm = "hierarchical";
    config.protocol = "LL";
    test_job_run(&config, run_and_leave, NULL);
}

static void run_and_read_notes(struct test_job *job, const void *context)
{
    const muster_comm *comm = job->locals[0].comm;
    int line = 0;
    for (const char *const *note = context; *note; note++, line++)
        REQUIRE(job, comm_query_note(comm, line) && strstr(comm_query_note(comm, line), *note),
                "note %d lacks \"%s\"", line, *note);
    call_list_run_random(job, &(struct random_lists){0, 2, 8, 64 * KIB});
    REQUIRE(job,
            (job->config.gpu
                 ? strstr(comm_query_note(comm, line), "No GPUDirect RDMA for 3 of 3") != NULL
                 : !comm_query_note(comm, line)),
            "the notes go on wrongly");
    REQUIRE(job, !comm_query_degraded(comm) && !comm_query_failover(comm, 0, &(struct failover){0}),
            "a healthy job is called degraded");
}

TEST_ON_BOTH(engine_hosts, the_transport_is_stated_and_one_host_uses_it_when_told_to)
{
    struct test_job_config config = config_for_hosts(gpu, "aab", MIB);
    setenv("NCCL_IB_DISABLE", "1", 1);
    test_job_run(&config, run_and_read_notes,
                 (const char *[]){"Links inside a host use", "2 hosts use TCP", NULL});
    config.hosts = NULL;
    setenv("NCCL_P2P_DISABLE", "1", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
    test_job_run(&config, run_and_read_notes,
                 (const char *[]){"All links use TCP", "NCCL_SHM_DISABLE=1", NULL});
}
