/* NVLink between hosts: which hosts join, and the whole start-up on fake GPUs. */
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "engine/api/inspect.h"
#include "tests/engine/rack.h"

TestSuite(fabric, .init = rack_start, .fini = rack_stop, .timeout = 300);

static struct member members[PLAN_MAX_RANKS];
static struct wiring wiring;
static struct fabric fabric;
static struct fact_list facts;

/* Hosts of four ranks. A letter names each one's cluster, a capital another clique, - none. */
static void lay_out(const char *clusters)
{
    const int ranks = 4 * (int)strlen(clusters);
    for (int rank = 0; rank < ranks; rank++) {
        const char letter = clusters[rank / 4];
        members[rank] = (struct member){
            .host = rank / 4,
            .fabric = {{[9] = letter == '-' ? 0 : letter | ' '}, .clique = letter < 'a'},
            .through_fabric = {.nvlink_gbps = 900, .switched = true}};
        for (int seat = 0; seat < 4; seat++)
            wiring.reach[rank][seat] = seat == rank % 4 ? REACH_SAME_GPU : REACH_NVLINK;
    }
    fact_list_free(&facts);
    fabric = (struct fabric){.facts = &facts};
    cr_assert_eq(wiring_begin(&wiring, members, ranks, NULL), MUSTER_OK);
}

/* A digit for each host, which is its island. */
static void expect_islands(const char *islands, const char *note)
{
    const int hosts = wiring.layout.islands;
    const bool joined = fabric_join(&fabric, &wiring, members);
    cr_assert_eq(joined, wiring.layout.islands < hosts);
    for (int rank = 0; rank < wiring.layout.ranks; rank++)
        cr_assert_eq(wiring.layout.island_of[rank], islands[rank / 4] - '0', "%s", islands);
    cr_assert(note ? strstr(fabric.note.text, note) != NULL : !fabric.note.text[0], "%s",
              fabric.note.text);
    cr_assert_not(fabric.degraded);
}

Test(fabric, hosts_join_by_cluster_and_clique)
{
    lay_out("abaAb--");
    expect_islands("0102134", "4 of the 7 hosts");
    cr_assert(facts.count == 1 && facts.entries->fact.subkind == FALLBACK_OUTSIDE_MNNVL);
    cr_assert_eq(facts.entries->ranks[0], 0xff0f000);
    cr_assert_eq(fabric_least_hosts(&wiring), 1);
    cr_assert(wiring_spans_hosts(&wiring, 8) && !wiring_spans_hosts(&wiring, 12));
    cr_assert_eq(wiring_reach(&wiring, 9, 9), REACH_SAME_GPU);
    cr_assert_eq(wiring_reach(&wiring, 9, 1), REACH_NVLINK);
    cr_assert_eq(wiring_passage(&wiring, 9, 1).nvlink_gbps, 900);

    lay_out("aaaaaaaaaaaaaaaaaa");
    expect_islands("000000000000000000", "across the 18 hosts");
    cr_assert_eq(fabric_least_hosts(&wiring), 18);
    lay_out("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa");
    expect_islands("0000000000000000000000000000000011", "across the 34 hosts");
    lay_out("--");
    expect_islands("01", NULL);
}

Test(fabric, a_host_that_is_not_all_nvlink_in_one_clique_stays_apart)
{
    lay_out("aaaa");
    wiring.reach[1][2] = REACH_HIDDEN;
    members[11].fabric.clique = 5;
    expect_islands("0121", "2 of the 4 hosts");
}

Test(fabric, settings_keep_hosts_apart_and_say_so)
{
    const struct settings settings[] = {
        {.mnnvl = FEATURE_OFF}, {.p2p_disable = 1}, {.p2p_level = P2P_LOC}};
    const char *const notes[] = {"NCCL_MNNVL_ENABLE=0", "NCCL_P2P_DISABLE=1", "NCCL_P2P_LEVEL=LOC"};
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        lay_out("aa");
        members[0].settings = settings[i];
        expect_islands("01", notes[i]);
    }
    lay_out("ab");
    members[0].settings.mnnvl = FEATURE_ON;
    expect_islands("01", "no two report the same cluster");
}

Test(fabric, only_a_link_between_hosts_parts_them)
{
    uint8_t failed[12][ISLAND_MAX_RANKS] = {[1][2] = 1};
    const uint8_t(*results)[ISLAND_MAX_RANKS] = (const uint8_t(*)[ISLAND_MAX_RANKS])failed;
    lay_out("aaa");
    expect_islands("000", "across the 3 hosts");
    cr_assert_not(fabric_demote(&fabric, &wiring, results));
    failed[0][6] = failed[6][0] = failed[9][6] = 1;
    cr_assert(fabric_demote(&fabric, &wiring, results));
    cr_assert(fabric.degraded && wiring.layout.islands == 3);
    const struct run_fact *last = &facts.entries[facts.count - 1].fact;
    cr_assert(last->subkind == FALLBACK_MNNVL_TEST_FAILED && last->degrades);
    cr_assert(strstr(fabric.note.text, "on 2 of their links, 2 of them at rank 6"), "%s",
              fabric.note.text);
}

static void work_as_one_island(struct seat *seat, muster_comm *comm)
{
    CHECK(strcmp(rack_all_reduce(seat, comm), "NVLS/zero-copy") == 0);
    CHECK(!comm->proxy && !inspect_degraded(comm));
    rack_read_notes(seat, comm);
    CHECK_TEXT(seat, "All links use peer memory over NVLink\nNVLink reaches across the 3 hosts");

    struct test_arena arena = arena_open(seat, comm, seat->rank == 4, 0);
    CHECK(
        strstr(rack_collective(comm, OPERATION_ALL_REDUCE, arena.memory, arena.memory), "Simple"));
    rack_read_notes(seat, comm);
    CHECK_TEXT(seat, "its data is staged: rank 4: memory from cudaMalloc has no fabric handle");
    arena_close(&arena);

    muster_comm *child = NULL;
    CHECK_COMM(comm, muster_comm_split_begin(comm, seat->rank < 2, -seat->rank, &child));
    CHECK_COMM(child, muster_comm_end(child));
    CHECK(wiring_spans_hosts(&child->wiring, 0) == (seat->rank >= 2));
    CHECK(strstr(rack_all_reduce(seat, child), "zero-copy"));
    muster_comm_destroy(child);
}

Test(fabric, links_windows_and_multicast_cross_hosts)
{
    rack_spread("aabcbc");
    rack_run_processes(6, work_as_one_island);
}

/* The message fits its FIFO, so the send ends long before the receive returns the credit. */
static void destroy_before_the_receive(struct seat *seat, muster_comm *comm)
{
    muster_comm *child = NULL;
    CHECK_COMM(comm, muster_comm_split_begin(comm, 0, 0, &child));
    CHECK_COMM(child, muster_comm_end(child));
    uint64_t word = 7;
    if (seat->rank == 1)
        clock_sleep(300 * NS_PER_MS);
    uint64_t time = clock_now();
    CHECK_COMM(child, seat->rank == 0 ? muster_send(child, &word, sizeof word, 1, NULL)
                                      : muster_recv(child, &word, sizeof word, 0, NULL));
    if (seat->rank == 0) {
        muster_comm_destroy(child);
        time = clock_now();
    }
    uint64_t times[2];
    CHECK_STATUS(seat,
                 bootstrap_all_gather(seat->bootstrap, &time, sizeof time, times, &seat->error),
                 MUSTER_OK);
    CHECK(times[0] > times[1]);
    if (seat->rank == 1)
        muster_comm_destroy(child);
}

Test(fabric, a_rank_keeps_its_memory_until_peers_on_other_hosts_have_stopped_storing_into_it)
{
    rack_spread("ab");
    rack_run_processes(2, destroy_before_the_receive);
}

static const char *expected_note;
static int expected_islands;

static void use_the_network(struct seat *seat, muster_comm *comm)
{
    CHECK(strstr(rack_all_reduce(seat, comm), "Simple"));
    CHECK(comm->wiring.layout.islands == expected_islands);
    CHECK(inspect_degraded(comm) == !wiring_spans_hosts(&comm->wiring, 0));
    rack_read_notes(seat, comm);
    CHECK_TEXT(seat, "%s", expected_note);
    CHECK(!inspect_degraded(comm) || strstr(seat->error.text, "IMEX"));
}

Test(fabric, the_network_joins_two_domains)
{
    rack_spread("aabc");
    rack->topology.gpus[3].fabric.clique++;
    expected_islands = 2;
    expected_note = "Links between the 2 NVLink domains use TCP";
    rack_run_processes(4, use_the_network);
}

Test(fabric, all_fall_back_to_the_network_together)
{
    expected_islands = 3;
    rack_spread("aabc");
    rack->gpus->gpus[3].imex_channel = false;
    expected_note = "fabric handles failed on rank 3: cannot have a fabric handle";
    rack_run_processes(4, use_the_network);

    rack_spread("aabc");
    rack->gpus->gpus[2].imex_daemon = false;
    expected_note = "fabric handles failed on rank 0: the memory of rank 2: cannot import";
    rack_run_processes(4, use_the_network);

    rack_spread("aabc");
    setenv("MUSTER_FAULT", "link:1", 1);
    expected_note = "Links inside a host use peer memory over NVLink\nNo NVLink between hosts: "
                    "the pattern test failed on 2 of their links, 2 of them at rank 1";
    rack_run_processes(4, use_the_network);
}

static void name_the_gpu(struct seat *seat, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    CHECK(inspect_degraded(comm));
    rack_read_notes(seat, comm);
    CHECK_TEXT(seat, "%s", expected_note);
}

Test(fabric, a_gpu_with_links_down_degrades_the_job)
{
    rack_spread("aab");
    rack->topology.gpus[2].switch_links = 17;
    expected_note = "All links use peer memory over NVLink\nFaulty NVLink: rank 2 (0000:03:00) has "
                    "17 of 18 links up";
    rack_run_processes(3, name_the_gpu);

    rack_spread("aaa");
    rack->topology.gpus[2].switch_links = 0;
    expected_note = "Links 0-2 1-2 use host shared memory, because their NVLinks do not work\n"
                    "Faulty NVLink: rank 2 (0000:03:00) has 0 of 18 links up";
    rack_run_threads(3, name_the_gpu);
}
