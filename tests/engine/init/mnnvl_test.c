/* NVLink between hosts: which hosts join, and the whole start-up on fake GPUs. */
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "engine/api/comm_query.h"
#include "tests/engine/fake_cluster.h"

TestSuite(mnnvl, .init = fake_cluster_start, .fini = fake_cluster_stop, .timeout = 300);

static struct peer_info peers[PLAN_MAX_RANKS];
static struct link_map link_map;
static struct mnnvl mnnvl;
static struct fact_list facts;

/* Hosts of four ranks. A letter names each one's cluster, a capital another clique, - none. */
static void make_hosts(const char *clusters)
{
    const int ranks = 4 * (int)strlen(clusters);
    for (int rank = 0; rank < ranks; rank++) {
        const char letter = clusters[rank / 4];
        peers[rank] = (struct peer_info){
            .host = rank / 4,
            .fabric = {{[9] = letter == '-' ? 0 : letter | ' '}, .clique = letter < 'a'},
            .mnnvl_path = {.nvlink_gbps = 900, .switched = true}};
    }
    fact_list_free(&facts);
    mnnvl = (struct mnnvl){.facts = &facts};
    cr_assert_eq(connectivity_init(&link_map, peers, ranks, NULL), MUSTER_OK);
    for (int rank = 0; rank < ranks; rank++)
        for (int i = 0; i < 4; i++)
            link_map.p2p_type[rank][i] = i == rank % 4 ? P2P_TYPE_SAME_GPU : P2P_TYPE_NVLINK;
}

/* A digit for each host, which is its island. */
static void expect_islands(const char *islands, const char *note)
{
    const int hosts = link_map.layout.islands;
    const bool joined = mnnvl_join_hosts(&mnnvl, &link_map, peers);
    cr_assert_eq(joined, link_map.layout.islands < hosts);
    for (int rank = 0; rank < link_map.layout.ranks; rank++)
        cr_assert_eq(link_map.layout.island_of[rank], islands[rank / 4] - '0', "%s", islands);
    cr_assert(note ? strstr(mnnvl.note.text, note) != NULL : !mnnvl.note.text[0], "%s",
              mnnvl.note.text);
    cr_assert_not(mnnvl.degraded);
}

Test(mnnvl, hosts_join_by_cluster_and_clique)
{
    make_hosts("abaAb--");
    expect_islands("0102134", "4 of the 7 hosts");
    cr_assert(facts.count == 1 && facts.entries->fact.subkind == FALLBACK_OUTSIDE_MNNVL);
    cr_assert_eq(facts.entries->ranks[0], 0xff0f000);
    cr_assert_eq(mnnvl_min_hosts(&link_map), 1);
    cr_assert(link_map_spans_hosts(&link_map, 8) && !link_map_spans_hosts(&link_map, 12));
    cr_assert_eq(link_map_p2p_type(&link_map, 9, 9), P2P_TYPE_SAME_GPU);
    cr_assert_eq(link_map_p2p_type(&link_map, 9, 1), P2P_TYPE_NVLINK);
    cr_assert_eq(link_map_gpu_path(&link_map, 9, 1).nvlink_gbps, 900);

    make_hosts("aaaaaaaaaaaaaaaaaa");
    expect_islands("000000000000000000", "across the 18 hosts");
    cr_assert_eq(mnnvl_min_hosts(&link_map), 18);
    make_hosts("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa");
    expect_islands("0000000000000000000000000000000011", "across the 34 hosts");
    make_hosts("--");
    expect_islands("01", NULL);
}

Test(mnnvl, a_host_that_is_not_all_nvlink_in_one_clique_stays_apart)
{
    make_hosts("aaaa");
    link_map.p2p_type[1][2] = P2P_TYPE_HIDDEN;
    peers[11].fabric.clique = 5;
    expect_islands("0121", "2 of the 4 hosts");
}

Test(mnnvl, settings_keep_hosts_apart_and_say_so)
{
    const struct settings settings[] = {
        {.mnnvl = FEATURE_OFF}, {.p2p_disable = 1}, {.p2p_level = P2P_LOC}};
    const char *const notes[] = {"NCCL_MNNVL_ENABLE=0", "NCCL_P2P_DISABLE=1", "NCCL_P2P_LEVEL=LOC"};
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        make_hosts("aa");
        peers[0].settings = settings[i];
        expect_islands("01", notes[i]);
    }
    make_hosts("ab");
    peers[0].settings.mnnvl = FEATURE_ON;
    expect_islands("01", "no two report the same cluster");
}

Test(mnnvl, only_a_link_between_hosts_separates_them)
{
    uint8_t failed[12][ISLAND_MAX_RANKS] = {[1][2] = 1};
    const uint8_t(*results)[ISLAND_MAX_RANKS] = (const uint8_t(*)[ISLAND_MAX_RANKS])failed;
    make_hosts("aaa");
    expect_islands("000", "across the 3 hosts");
    cr_assert_not(mnnvl_fall_back(&mnnvl, &link_map, results));
    failed[0][6] = failed[6][0] = failed[9][6] = 1;
    cr_assert(mnnvl_fall_back(&mnnvl, &link_map, results));
    cr_assert(mnnvl.degraded && link_map.layout.islands == 3);
    const struct run_fact *last = &facts.entries[facts.count - 1].fact;
    cr_assert(last->subkind == FALLBACK_MNNVL_TEST_FAILED && last->degrades);
    cr_assert(strstr(mnnvl.note.text, "on 2 of their links, 2 of them at rank 6"), "%s",
              mnnvl.note.text);
}

static void work_as_one_island(struct test_rank *self, muster_comm *comm)
{
    CHECK(strcmp(fake_cluster_all_reduce(self, comm), "NVLS/zero-copy") == 0);
    CHECK(!comm->transports.proxy && !comm_query_degraded(comm));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "All links use peer memory over NVLink\nNVLink reaches across the 3 hosts");

    struct test_arena arena = arena_open(self, comm, self->rank == 4, 0);
    CHECK(strstr(fake_cluster_collective(comm, OPERATION_ALL_REDUCE, arena.memory, arena.memory),
                 "Simple"));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "its data is staged: rank 4: memory from cudaMalloc has no fabric handle");
    arena_close(&arena);

    muster_comm *child = NULL;
    CHECK_COMM(comm, muster_comm_split_begin(comm, self->rank < 2, -self->rank, &child));
    CHECK_COMM(child, muster_comm_end(child));
    CHECK(link_map_spans_hosts(&child->link_map, 0) == (self->rank >= 2));
    CHECK(strstr(fake_cluster_all_reduce(self, child), "zero-copy"));
    muster_comm_destroy(child);
}

Test(mnnvl, links_windows_and_multicast_cross_hosts)
{
    fake_cluster_set_hosts("aabcbc");
    fake_cluster_run_processes(6, work_as_one_island);
}

/* The message fits its FIFO, so the send ends long before the receive returns the credit. */
static void destroy_before_the_receive(struct test_rank *self, muster_comm *comm)
{
    muster_comm *child = NULL;
    CHECK_COMM(comm, muster_comm_split_begin(comm, 0, 0, &child));
    CHECK_COMM(child, muster_comm_end(child));
    uint64_t word = 7;
    if (self->rank == 1)
        clock_sleep(300 * NS_PER_MS);
    uint64_t time = clock_now();
    CHECK_COMM(child, self->rank == 0 ? muster_send(child, &word, sizeof word, 1, NULL)
                                      : muster_recv(child, &word, sizeof word, 0, NULL));
    if (self->rank == 0) {
        muster_comm_destroy(child);
        time = clock_now();
    }
    uint64_t times[2];
    CHECK_STATUS(self,
                 bootstrap_all_gather(self->bootstrap, &time, sizeof time, times, &self->error),
                 MUSTER_OK);
    CHECK(times[0] > times[1]);
    if (self->rank == 1)
        muster_comm_destroy(child);
}

Test(mnnvl, a_rank_keeps_its_memory_until_peers_on_other_hosts_have_stopped_storing_into_it)
{
    fake_cluster_set_hosts("ab");
    fake_cluster_run_processes(2, destroy_before_the_receive);
}

static int senders;

/* Nobody receives, so no credit ever comes. The communicator's timeout is 60 s. */
static void destroy_without_a_receive(struct test_rank *self, muster_comm *comm)
{
    muster_comm *child = NULL;
    CHECK_COMM(comm, muster_comm_split_begin(comm, 0, 0, &child));
    CHECK_COMM(child, muster_comm_end(child));
    if (self->rank < senders)
        CHECK_COMM(child, muster_send(child, &senders, sizeof senders, 1 - self->rank, NULL));
    const uint64_t start = clock_now();
    muster_comm_destroy(child);
    CHECK(clock_now() - start < 30 * NS_PER_S);
}

Test(mnnvl, a_destroy_does_not_wait_for_the_credits_of_a_peer_that_has_left_or_is_leaving)
{
    fake_cluster_set_hosts("ab");
    for (senders = 1; senders <= 2; senders++)
        fake_cluster_run_processes(2, destroy_without_a_receive);
}

static const char *expected_note;
static int expected_islands;

static void use_the_network(struct test_rank *self, muster_comm *comm)
{
    CHECK(strstr(fake_cluster_all_reduce(self, comm), "hierarchical/zero-copy"));
    CHECK(comm->link_map.layout.islands == expected_islands);
    CHECK(comm_query_degraded(comm) == !link_map_spans_hosts(&comm->link_map, 0));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "%s", expected_note);
    CHECK(!comm_query_degraded(comm) || strstr(self->error.text, "IMEX"));
}

Test(mnnvl, the_network_joins_two_domains)
{
    fake_cluster_set_hosts("aabc");
    cluster->topology.gpus[3].fabric.clique++;
    expected_islands = 2;
    expected_note = "Links between the 2 NVLink domains use TCP";
    fake_cluster_run_processes(4, use_the_network);
}

Test(mnnvl, all_fall_back_to_the_network_together)
{
    expected_islands = 3;
    fake_cluster_set_hosts("aabc");
    cluster->gpus->gpus[3].imex_channel = false;
    expected_note = "fabric handles failed on rank 3: cannot have a fabric handle";
    fake_cluster_run_processes(4, use_the_network);

    fake_cluster_set_hosts("aabc");
    cluster->gpus->gpus[2].imex_daemon = false;
    expected_note = "fabric handles failed on rank 0: the memory of rank 2: cannot import";
    fake_cluster_run_processes(4, use_the_network);

    fake_cluster_set_hosts("aabc");
    setenv("MUSTER_FAULT", "link:1", 1);
    expected_note = "Links inside a host use peer memory over NVLink\nNo NVLink between hosts: "
                    "the pattern test failed on 2 of their links, 2 of them at rank 1";
    fake_cluster_run_processes(4, use_the_network);
}

static void name_the_gpu(struct test_rank *self, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    CHECK(comm_query_degraded(comm));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "%s", expected_note);
}

Test(mnnvl, a_gpu_with_links_down_degrades_the_job)
{
    fake_cluster_set_hosts("aab");
    cluster->topology.gpus[2].switch_links = 17;
    expected_note = "All links use peer memory over NVLink\nFaulty NVLink: rank 2 (0000:03:00) has "
                    "17 of 18 links up";
    fake_cluster_run_processes(3, name_the_gpu);

    fake_cluster_set_hosts("aaa");
    cluster->topology.gpus[2].switch_links = 0;
    expected_note = "Links 0-2 1-2 use host shared memory, because their NVLinks do not work\n"
                    "Faulty NVLink: rank 2 (0000:03:00) has 0 of 18 links up";
    fake_cluster_run_threads(3, name_the_gpu);
}

static void run_rings_and_two_phases(struct test_rank *self, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    struct test_arena arena = arena_open(self, comm, false, 0);
    for (enum operation kind = OPERATION_ALL_REDUCE; kind <= OPERATION_REDUCE_SCATTER; kind++)
        CHECK(strcmp(
                  fake_cluster_collective(comm, kind, arena.memory, arena.memory + ARENA_BYTES / 2),
                  "rail-rings/Simple") == 0);
    int *shards = (int *)arena.memory;
    for (int peer = 0; peer < comm->ranks; peer++)
        shards[peer] = 100 * comm->rank + peer;
    CHECK_COMM(comm, muster_alltoall(comm, shards, shards, sizeof *shards, NULL));
    CHECK(strcmp(comm_query_last_method(comm), "hierarchical/Simple") == 0);
    for (int peer = 0; peer < comm->ranks; peer++)
        CHECK(shards[peer] == 100 * peer + comm->rank);
    arena_close(&arena);
}

Test(mnnvl, hosts_that_stay_apart_run_rings_and_two_phases_over_the_network)
{
    setenv("NCCL_MNNVL_ENABLE", "0", 1);
    setenv("NCCL_ALGO", "Ring;alltoall:hierarchical", 1);
    fake_cluster_set_hosts("aabbcc");
    fake_cluster_run_processes(6, run_rings_and_two_phases);
}
