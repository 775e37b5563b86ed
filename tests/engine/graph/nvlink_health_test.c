/* Which GPUs are named for their NVLinks, from fake servers' NVML to the sentence. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "engine/graph/connectivity.h"
#include "engine/graph/gpu_path.h"
#include "tests/support/fake_server.h"
#include "tests/transport/p2p/link_map_fixture.h"
#include "topology/sources.h"

enum { V100 = 0x1db1, A100 = 0x20b2, H100 = 0x2330, H100_PCIE = 0x2331, H800 = 0x2324 };
enum { GH200 = 0x2342, UNLISTED = 0x7777 };

TestSuite(nvlink_health, .timeout = 60, .fini = temp_folder_remove);

static struct fake_server *server;
static struct peer_info peers[PLAN_MAX_RANKS];
static struct link_map link_map;
static int ranks, hosts;

static void build(int gpus, uint16_t product, int switch_links)
{
    server = fake_server(FAKE_INTEL, 1);
    for (int i = 0; i < gpus; i++) {
        struct fake_gpu *gpu = fake_plug_gpu(server, NULL, 0, "GPU", 90);
        gpu->device->product = product;
        fake_add_nvlinks(gpu, switch_links, FAKE_SWITCH);
    }
}

static void join(int one, int other, int links)
{
    fake_add_nvlinks(&server->gpus[one], links, other);
    fake_add_nvlinks(&server->gpus[other], links, one);
}

static void build_mesh(uint16_t product, int links)
{
    build(4, product, 0);
    for (int one = 0; one < 4; one++)
        for (int other = 0; other < one; other++)
            join(one, other, links);
}

/* Adds the server to the job, with a rank on the GPU that each digit names. */
static void add_server(const char *gpus)
{
    const char *root = fake_sysfs(server);
    for (hosts++; *gpus; gpus++) {
        const char *bus = server->gpus[*gpus - '0'].device->bus;
        const struct probe_options how = {.root = root, .nvml = fake_nvml(server), .only_gpu = bus};
        struct topology *found = NULL;
        cr_assert_eq(topology_probe(&found, &how, NULL), MUSTER_OK);
        peers[ranks++] =
            (struct peer_info){.host = hosts,
                               .device = {.bus_id = {*gpus}, .uuid = {hosts, *gpus}},
                               .nvlinks = nvlink_health_of(found, topology_find_gpu(found, bus))};
        free(found);
    }
}

/* NULL for a healthy job. The next job starts empty. */
static void expect(const char *faults)
{
    cr_assert_eq(connectivity_init(&link_map, peers, ranks, NULL), MUSTER_OK);
    link_map_fill(&link_map, P2P_TYPE_TOO_FAR);
    char wanted[sizeof(muster_error)] = "";
    if (faults)
        snprintf(wanted, sizeof wanted, "Faulty NVLink: %s; run muster doctor there", faults);
    const muster_error note = nvlink_health_check(peers, &link_map, NULL);
    cr_assert_str_eq(note.text, wanted);
    ranks = hosts = 0;
}

Test(nvlink_health, a_gpu_behind_switches_is_compared_with_others_of_its_model)
{
    build(3, UNLISTED, 18);
    fake_cut_nvlinks(&server->gpus[1], 7, 8);
    fake_cut_nvlinks(&server->gpus[2], 0, 18);
    add_server("01122");
    expect("rank 1 (1) has 17 of 18 links up; rank 3 (2) has 0 of 18 links up");
    cr_assert(link_map.p2p_type[0][1] == P2P_TYPE_TOO_FAR &&
              link_map.p2p_type[0][4] == P2P_TYPE_NVLINKS_DOWN);
    add_server("2");
    expect("rank 0 (2) has 0 of 18 links up");

    build(2, H100, 18);
    add_server("0");
    build(2, H100, 16);
    add_server("1");
    build(2, H100, 0);
    add_server("0");
    expect("rank 1 (1) has 16 of 18 links up; rank 2 (0) has 0 of 18 links up");
}

Test(nvlink_health, a_whole_board_may_be_down)
{
    server = fake_hgx_h100();
    add_server("07");
    expect(NULL);
    for (int i = 0; i < 8; i++)
        fake_cut_nvlinks(&server->gpus[i], 0, 18);
    add_server("01234567");
    expect("rank 0 (0) has 0 of 18 links up; rank 1 (1) has 0 of 18 links up; rank 2 (2) has 0 of "
           "18 links up; rank 3 (3) has 0 of 18 links up; rank 4 (4) has 0 of 18 links up; rank 5 "
           "(5) has 0 of 18 links up; and 2 more GPUs");
}

Test(nvlink_health, a_lost_switch_takes_equally_many_links_from_all_gpus)
{
    build(2, H100, 14);
    add_server("01");
    expect("rank 0 (0) has 14 of 18 links up; rank 1 (1) has 14 of 18 links up");
}

Test(nvlink_health, a_gpu_must_have_joined_the_fabric)
{
    build(3, H100, 18);
    server->gpus[0].fabric.state = server->gpus[2].fabric.state = NVML_FABRIC_COMPLETED;
    server->gpus[1].fabric.state = NVML_FABRIC_IN_PROGRESS;
    server->gpus[2].fabric.result = NVML_GPU_IS_LOST;
    add_server("012");
    expect("rank 1 (1) has not joined the fabric; rank 2 (2) has not joined the fabric");
    cr_assert_eq(link_map.p2p_type[0][1], P2P_TYPE_NVLINKS_DOWN);
}

Test(nvlink_health, both_ends_of_a_link_in_a_mesh_or_a_bridge_are_named)
{
    build_mesh(A100, 4);
    fake_cut_nvlinks(&server->gpus[0], 0, 4);
    fake_cut_nvlinks(&server->gpus[1], 0, 4);
    add_server("01");
    expect("rank 0 (0) has 8 of 12 links up; rank 1 (1) has 8 of 12 links up");
    cr_assert_eq(link_map.p2p_type[0][1], P2P_TYPE_NVLINKS_DOWN);

    build(4, H100_PCIE, 0);
    join(0, 1, 12);
    join(2, 3, 8);
    add_server("02");
    expect("rank 1 (2) has 8 of 12 links up");
}

Test(nvlink_health, healthy_switched_servers_raise_no_alarm)
{
    build(5, H100, 18);
    server->gpus[1].mig = true;
    server->gpus[1].fabric.state = NVML_FABRIC_IN_PROGRESS;
    for (int link = 0; link < 18; link++)
        server->gpus[2].links[link].state = NVML_LINK_ASLEEP;
    server->gpus[3].hidden = true;
    server->gpus[4].device->product = H100_PCIE;
    fake_cut_nvlinks(&server->gpus[4], 0, 18);
    add_server("001234");
    server->init_result = NVML_DRIVER_NOT_LOADED;
    add_server("0");
    build(2, H800, 8);
    add_server("01");
    build(1, H100, 18);
    server->gpus[0].fabric.state = NVML_FABRIC_IN_PROGRESS;
    add_server("0");
    fake_cut_nvlinks(&server->gpus[0], 0, 18);
    server->gpus[0].fabric.state = NVML_FABRIC_NONE;
    add_server("0");
    build_mesh(H100, 4);
    add_server("01");
    expect(NULL);
}

Test(nvlink_health, healthy_meshes_and_cards_raise_no_alarm)
{
    const uint16_t cards[] = {H100_PCIE, UNLISTED};
    for (size_t i = 0; i < COUNT_OF(cards); i++) {
        build(3, cards[i], 0);
        join(0, 1, 12);
        add_server("012");
    }
    build_mesh(GH200, 6);
    add_server("0");
    build(2, GH200, 0);
    add_server("0");

    build_mesh(V100, 1); /* half of a cube mesh */
    join(2, 3, 1);
    add_server("02");

    build(4, H100_PCIE, 0); /* what a card's peer in MIG mode leaves */
    join(0, 1, 12);
    join(2, 3, 6);
    fake_plug_gpu(server, NULL, 0, "GPU", 90)->mig = true;
    add_server("02");

    build_mesh(A100, 2); /* some links lead to a GPU that this guest lacks */
    join(0, 3, 2);
    join(1, 2, 2);
    join(0, 1, 2);
    server->gpus[3].hidden = server->gpus[3].device->absent = true;
    add_server("012");
    expect(NULL);
}

/* Ranks 0 and 1 of the server, each of which NVML shows only its own GPU. */
static enum p2p_type p2p_type_in_cgroups(enum p2p_type offered, bool peer_is_on_the_bus)
{
    struct gpu_path gpu_paths[2];
    for (int rank = 0; rank < 2; rank++) {
        struct fake_gpu *own = &server->gpus[rank], *peer = &server->gpus[!rank];
        own->hidden = own->device->absent = false;
        peer->hidden = true;
        peer->device->absent = !peer_is_on_the_bus;
        temp_folder_remove();
        const struct probe_options how = {
            .root = fake_sysfs(server), .nvml = fake_nvml(server), .only_gpu = own->device->bus};
        struct topology *found = NULL;
        cr_assert_eq(topology_probe(&found, &how, NULL), MUSTER_OK);
        const struct topo_view from = {found, .gpu = topology_find_gpu(found, own->device->bus)};
        peers[rank] = (struct peer_info){.mnnvl_path = gpu_path_over_mnnvl(&from)};
        gpu_paths[rank] = gpu_path_to(&from, topology_find_gpu(found, peer->device->bus));
        free(found);
    }
    cr_assert_eq(connectivity_init(&link_map, peers, 2, NULL), MUSTER_OK);
    for (int rank = 0; rank < 2; rank++) {
        link_map.p2p_type[rank][!rank] = offered;
        link_map.gpu_paths[rank][!rank] = gpu_paths[rank];
    }
    nvlink_health_mark_unused(peers, &link_map);
    return link_map.p2p_type[0][1];
}

Test(nvlink_health, only_a_pair_with_nvlink_degrades_the_run_by_going_through_host_memory)
{
    build(2, H100, 18);
    cr_expect_eq(p2p_type_in_cgroups(P2P_TYPE_HIDDEN, true), P2P_TYPE_NVLINK_HIDDEN);
    cr_expect_eq(p2p_type_in_cgroups(P2P_TYPE_HIDDEN, false), P2P_TYPE_NVLINK_HIDDEN);
    cr_expect_eq(p2p_type_in_cgroups(P2P_TYPE_NO_PEER_ACCESS, true), P2P_TYPE_NVLINK_REFUSED);
    cr_expect_eq(p2p_type_in_cgroups(P2P_TYPE_NO_VMM, true), P2P_TYPE_NVLINK_REFUSED);
    server->gpus[1].mig = true;
    cr_expect_eq(p2p_type_in_cgroups(P2P_TYPE_HIDDEN, true), P2P_TYPE_HIDDEN);
    build_mesh(H100, 6);
    cr_expect_eq(p2p_type_in_cgroups(P2P_TYPE_HIDDEN, true), P2P_TYPE_NVLINK_HIDDEN);
    build(2, H100_PCIE, 0);
    cr_expect_eq(p2p_type_in_cgroups(P2P_TYPE_HIDDEN, true), P2P_TYPE_HIDDEN);
}
