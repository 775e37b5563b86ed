/* How pairs of ranks are linked on machines of every kind, and what the user is told. */
#include <criterion/criterion.h>
#include <string.h>

#include "engine/graph/connectivity.h"
#include "engine/init/transport_notes.h"
#include "tests/transport/p2p/link_map_fixture.h"

TestSuite(connectivity, .timeout = 60);

/* The copy that it returns lasts until its next call. */
static struct link_map uniform(int ranks, enum p2p_type p2p_type)
{
    static struct link_map link_map;
    layout_make(&link_map.layout, NULL, ranks);
    link_map_fill(&link_map, p2p_type);
    for (int rank = 0; rank < ranks && p2p_type != P2P_TYPE_CPU; rank++)
        link_map.p2p_type[rank][rank] = P2P_TYPE_SAME_GPU;
    return link_map;
}

static struct transport_notes finalize(struct link_map *link_map, struct settings settings)
{
    struct transport_notes notes;
    connectivity_finalize(link_map, &settings);
    transport_notes_islands(&notes, link_map);
    if (link_map->layout.islands > 1)
        transport_notes_network(&notes, link_map, &(struct network_facts){.transport = "TCP"},
                                (struct staged_ranks){0});
    return notes;
}

static void expect_text(const char *text, const char *part)
{
    cr_expect_not_null(strstr(text, part), "\"%s\" lacks \"%s\"", text, part);
}

Test(connectivity, a_uniform_machine_gets_one_note_and_a_lone_rank_none)
{
    struct link_map link_map = uniform(8, P2P_TYPE_NVLINK);
    const struct transport_notes notes = finalize(&link_map, (struct settings){.shm_disable = 1});
    cr_expect(notes.count == 1 && !notes.degraded);
    cr_expect_str_eq(notes.lines[0], "All links use peer memory over NVLink");
    link_map = uniform(1, P2P_TYPE_NVLINK);
    cr_expect_eq(finalize(&link_map, (struct settings){0}).count, 0);
}

Test(connectivity, bridged_pairs_on_pcie_are_listed_by_kind)
{
    struct link_map link_map = uniform(4, P2P_TYPE_PCIE);
    for (int rank = 0; rank < 4; rank++)
        link_map.p2p_type[rank][rank ^ 1] = P2P_TYPE_NVLINK;
    const struct transport_notes notes = finalize(&link_map, (struct settings){0});
    cr_assert_eq(notes.count, 2);
    cr_expect_str_eq(notes.lines[0], "Links 0-1 2-3 use peer memory over NVLink");
    cr_expect_str_eq(notes.lines[1], "Links 0-2 0-3 1-2 1-3 use peer memory over PCIe");
}

Test(connectivity, no_gpu_gets_more_than_eight_peers_over_pcie)
{
    for (int ranks = 2; ranks <= 20; ranks++) {
        struct link_map link_map = uniform(ranks, P2P_TYPE_PCIE);
        const struct transport_notes notes = finalize(&link_map, (struct settings){0});
        for (int rank = 0; rank < ranks; rank++) {
            int peers = 0;
            for (int peer = 0; peer < ranks; peer++)
                peers += link_map.p2p_type[rank][peer] == P2P_TYPE_PCIE;
            cr_expect(ranks <= 9 ? peers == ranks - 1 : peers <= 8, "rank %d of %d", rank, ranks);
        }
        if (ranks > 9)
            expect_text(notes.lines[1], "because a GPU can have only 8 peers");
    }
    struct link_map link_map = uniform(16, P2P_TYPE_NVLINK);
    cr_expect_eq(finalize(&link_map, (struct settings){0}).count, 1);

    link_map = uniform(16, P2P_TYPE_PCIE);
    for (int rank = 0; rank < 16; rank++)
        link_map.p2p_type[rank][rank ^ 8] = P2P_TYPE_SAME_GPU;
    finalize(&link_map, (struct settings){0});
    cr_expect_eq(link_map.p2p_type[0][9], P2P_TYPE_PCIE,
                 "sixteen ranks on eight GPUs have seven peers");
}

Test(connectivity, a_gpu_hidden_from_one_side_takes_both_directions_off_peer_memory)
{
    for (int side = 0; side < 2; side++) {
        struct link_map link_map = uniform(3, P2P_TYPE_NVLINK);
        link_map.p2p_type[1 + side][2 - side] = P2P_TYPE_HIDDEN;
        const struct transport_notes notes = finalize(&link_map, (struct settings){0});
        cr_expect(link_map.p2p_type[1][2] == P2P_TYPE_HIDDEN &&
                  link_map.p2p_type[2][1] == P2P_TYPE_HIDDEN);
        cr_assert(notes.count == 2 && !notes.degraded);
        expect_text(notes.lines[1], "Links 1-2 use host shared memory, because a rank cannot see");
    }
}

Test(connectivity, settings_move_gpus_to_host_memory_or_onto_the_network)
{
    struct link_map link_map = uniform(3, P2P_TYPE_CPU);
    cr_expect_str_eq(finalize(&link_map, (struct settings){.p2p_disable = 1}).lines[0],
                     "All links use shared memory");
    link_map = uniform(3, P2P_TYPE_NVLINK);
    expect_text(finalize(&link_map, (struct settings){.p2p_disable = 1}).lines[0],
                "All links use host shared memory, because NCCL_P2P_DISABLE=1");

    link_map = uniform(3, P2P_TYPE_NVLINK);
    struct transport_notes notes =
        finalize(&link_map, (struct settings){.p2p_disable = 1, .shm_disable = 1});
    cr_assert(link_map.layout.islands == 3 && notes.count == 2 && !notes.degraded);
    cr_expect_str_eq(notes.lines[0], "All links use TCP");

    link_map = uniform(4, P2P_TYPE_PCIE);
    link_map.p2p_type[2][0] = link_map.p2p_type[3][1] = P2P_TYPE_NO_PEER_ACCESS;
    notes = finalize(&link_map, (struct settings){.shm_disable = 1});
    cr_assert(link_map.layout.islands == 2 && notes.count == 3);
    cr_expect_str_eq(notes.lines[0], "Links 0-1 2-3 use peer memory over PCIe");
    cr_expect_str_eq(notes.lines[1], "The other links use TCP");
    expect_text(notes.lines[2], "in the place of host shared memory, because CUDA reports no peer");
}

Test(connectivity, a_link_that_failed_its_test_stays_a_fault_when_the_network_replaces_it)
{
    struct link_map link_map = uniform(3, P2P_TYPE_NVLINK);
    link_map.p2p_type[1][2] = P2P_TYPE_FAILED_TEST;
    for (int round = 0; round < 2; round++) {
        const struct transport_notes notes =
            finalize(&link_map, (struct settings){.shm_disable = 1});
        cr_assert(notes.degraded && link_map.layout.islands == 2);
        expect_text(notes.lines[2], "failed its pattern test");
    }
}

/* Ranks alternate between two hosts. On the second, ranks 1 and 5 lack peer access. */
Test(connectivity, each_host_is_finalized_by_itself_and_a_subset_keeps_its_pairs)
{
    static struct link_map link_map, part;
    struct peer_info peers[7] = {0};
    for (int rank = 0; rank < 7; rank++)
        peers[rank].host = rank % 2 ? UINT64_C(1) << 40 : 0;
    cr_assert_eq(connectivity_init(&link_map, peers, 7, NULL), MUSTER_OK);
    link_map_fill(&link_map, P2P_TYPE_NVLINK);
    link_map.p2p_type[5][0] = P2P_TYPE_NO_PEER_ACCESS;
    const struct transport_notes notes = finalize(&link_map, (struct settings){0});
    cr_assert_eq(notes.count, 3);
    expect_text(notes.lines[1], "Links 1-5 use host shared memory");
    cr_expect_str_eq(notes.lines[2], "Links between the 2 hosts use TCP");

    cr_assert_eq(connectivity_subset(&part, &link_map, (int[]){5, 2, 3, 1}, 4, NULL), MUSTER_OK);
    cr_expect(part.layout.islands == 2 && !layout_same_island(&part.layout, 0, 1));
    cr_expect_eq(link_map_p2p_type(&part, 3, 0), P2P_TYPE_NO_PEER_ACCESS);
    cr_expect_eq(link_map_p2p_type(&part, 0, 2), P2P_TYPE_NVLINK);
}

Test(connectivity, a_host_with_too_many_ranks_is_refused)
{
    static struct link_map link_map;
    static struct peer_info peers[ISLAND_MAX_RANKS + 1];
    muster_error error;
    cr_assert_eq(connectivity_init(&link_map, peers, COUNT_OF(peers), &error), MUSTER_INVALID);
    expect_text(error.text, "at most 128 ranks, not 129");
}

Test(connectivity, a_failed_link_falls_back_once_and_is_fatal_the_second_time)
{
    static uint8_t failed[ISLAND_MAX_RANKS][ISLAND_MAX_RANKS];
    const uint8_t(*results)[ISLAND_MAX_RANKS] = (const uint8_t(*)[ISLAND_MAX_RANKS])failed;
    struct link_map link_map = uniform(4, P2P_TYPE_NVLINK);
    muster_error error;
    bool changed = true;
    cr_assert(connectivity_fall_back(&link_map, results, &changed, &error) == MUSTER_OK &&
              !changed);

    failed[1][3] = 1;
    cr_assert(connectivity_fall_back(&link_map, results, &changed, &error) == MUSTER_OK && changed);
    const struct transport_notes notes = finalize(&link_map, (struct settings){0});
    cr_assert(notes.count == 2 && notes.degraded);
    expect_text(notes.lines[0], "Links 0-1 0-2 0-3 1-2 2-3 use peer memory");
    expect_text(notes.lines[1], "Links 1-3 use host shared memory, because peer memory failed");

    cr_assert_eq(connectivity_fall_back(&link_map, results, &changed, &error), MUSTER_DEVICE);
    expect_text(error.text, "from rank 3 to rank 1");
}

Test(connectivity, a_long_list_of_pairs_is_cut_before_its_reason_is)
{
    struct link_map link_map = uniform(ISLAND_MAX_RANKS, P2P_TYPE_NVLINK);
    for (int rank = 100; rank < ISLAND_MAX_RANKS; rank++)
        memset(&link_map.p2p_type[rank][100], P2P_TYPE_FAILED_TEST, ISLAND_MAX_RANKS - 100);
    const struct transport_notes notes = finalize(&link_map, (struct settings){0});
    expect_text(notes.lines[1], "100-116 ... use host shared memory");
    expect_text(notes.lines[1], "the NVLinks)");
}

Test(connectivity, ranks_must_share_a_build_a_kind_of_device_and_their_settings)
{
    static const char *const reasons[] = {"different builds", "different builds",
                                          "rank 2 uses a GPU, but rank 0 uses host memory",
                                          "rank 0 and rank 2 differ in NCCL_MAX_CTAS"};
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        struct peer_info peers[3] = {0};
        muster_error error;
        peers[2].version[0] = i == 0 ? '9' : '\0';
        peers[2].link_version = i == 1;
        peers[2].on_gpu = i == 2;
        peers[2].settings.max_ctas = i == 3;
        cr_expect_eq(connectivity_check_peers(peers, 2, &error), MUSTER_OK);
        cr_assert_eq(connectivity_check_peers(peers, 3, &error), MUSTER_INVALID);
        expect_text(error.text, reasons[i]);
    }
}

Test(connectivity, ranks_that_share_a_gpu_divide_it_and_leave_some_over)
{
    struct peer_info peers[8] = {0};
    for (int rank = 0; rank < 8; rank++)
        peers[rank].device = (struct device_info){.uuid = {[15] = rank}, .processors = 132 - rank};
    struct gpu_sharing gpu_sharing = connectivity_gpu_sharing(peers, 8);
    cr_expect(gpu_sharing.ranks_per_gpu == 1 && gpu_sharing.blocks == 125);

    peers[4].device = peers[6].device = peers[0].device;
    gpu_sharing = connectivity_gpu_sharing(peers, 8);
    cr_expect(gpu_sharing.ranks_per_gpu == 3 && gpu_sharing.blocks > 0 &&
              3 * gpu_sharing.blocks < 132);
}
