/* The live probe and the doctor, on a fake machine of each kind. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/saved_results.h"
#include "tests/tools/doctor/fixture.h"
#include "tests/topology/servers.h"
#include "tools/plan/forecast.h"
#include "tools/plan/server_preset.h"
#include "topology/gpu_model.h"
#include "topology/sources.h"
#include "transport/net/nic/nic.h"

static struct topology *found;

static void set_up(void)
{
    temp_folder_parent = "/dev/shm";
    doctor_fixture_open();
}

static void clean_up(void)
{
    free(found);
    doctor_fixture_close();
}

TestSuite(topology_live, .timeout = 120, .init = set_up, .fini = clean_up);

static struct topology *probe(struct fake_server *server)
{
    muster_error error = {""};
    fixture.server = server;
    fake_doctor_host_set_server(&fixture.host, server);
    const struct probe_options options = {.root = fixture.host.root, .nvml = fixture.host.nvml};
    free(found);
    cr_assert_eq(topology_probe(&found, &options, &error), MUSTER_OK, "%s", error.text);
    return found;
}

/* What jobs depend on. Live servers also have ports for management, and know their host bridges. */
static char *describe(const struct topology *topology, bool with_ethernet)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    uint64_t own[TOPOLOGY_MAX_GPUS];
    nic_forecast_ports(topology, NULL, own);
    fprintf(file, "CPU %d, %d nodes", topology->cpu, topology->node_count);
    for (int i = 0; i < topology->gpu_count; i++) {
        const struct gpu *gpu = &topology->gpus[i];
        fprintf(file, "\n%s sm_%d, C2C %g, cluster %d:", topology_gpu_model(topology, i)->name,
                gpu->capability, gpu->c2c_gbps, fabric_id_is_set(&gpu->fabric));
        for (int peer = 0; peer < topology->gpu_count; peer++) {
            const struct topology_path path = server_gpu_path(topology, i, peer);
            fprintf(file, " %d/%g/%d/%g", path.distance, path.pci_gbps, path.switched,
                    path.nvlink_gbps);
        }
        for (int j = 0; j < topology->port_count; j++) {
            const struct nic_port *port = &topology->ports[j];
            const struct topology_path path = topology_path(topology, gpu->device, port->device);
            if (topology->devices[port->device].link.width > 2 &&
                (with_ethernet || port->kind != PORT_ETHERNET))
                fprintf(file, " %s%s/%u/%d/%g", own[i] >> j & 1 ? "*" : "",
                        port_kind_name(port->kind), port->mbps, path.distance, path.pci_gbps);
        }
    }
    fclose(file);
    return text;
}

static void compare_with_file(const char *name)
{
    struct topology *file = server_load(name);
    const bool with_ethernet = !file->port_count || file->ports[0].kind == PORT_ETHERNET;
    char *wanted = describe(file, with_ethernet), *live = describe(found, with_ethernet);
    cr_assert(strcmp(live, wanted) == 0, "%s is\n%.700s\nand its file\n%.700s", name, live, wanted);
    free(wanted);
    free(live);
    free(file);
}

Test(topology_live, each_kind_agrees_with_its_file_and_has_no_fault)
{
    const char *const *with_file = server_names;
    for (const char *const *name = fake_server_names; *name; name++) {
        probe(fake_server_named(*name));
        cr_assert_eq(found->caveat_count, 0, "%s: %s", *name, found->caveats[0]);
        if (*with_file) {
            cr_assert_str_eq(*name, *with_file++);
            compare_with_file(*name);
        }
        run_doctor();
        for (int i = 0; i < fixture.findings.count; i++) {
            const struct doctor_finding *finding = &fixture.findings.list[i];
            cr_expect_neq(finding->outcome, OUTCOME_FAULT, "%s: %s", *name, finding->evidence);
        }
    }
    cr_assert_null(*with_file);
}

Test(topology_live, a_guest_with_four_gpus_of_a_board_stays_switched)
{
    struct fake_server *server = fake_server_named("h100_guest4");
    for (int gpu = 0; gpu < 3; gpu++)
        fake_cut_nvlinks(&server->gpus[gpu], 0, 18);
    cr_assert(topology_restore_nominal_links(probe(server)));
    cr_assert(server_gpu_path(found, 0, 1).switched && server_gpu_path(found, 0, 1).nvlinks == 18);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 2", "0 of 18");
}

Test(topology_live, trays_tell_their_cluster_and_clique_with_any_driver_that_knows_them)
{
    struct fake_server *server = fake_server_named("gb200");
    const struct fabric_id rack = probe(server)->gpus[3].fabric;
    cr_assert_arr_eq(rack.cluster, server->gpus[3].fabric.cluster, sizeof rack.cluster);
    cr_assert(fabric_id_is_set(&rack) && rack.clique == server->gpus[3].fabric.clique);

    server->driver_version = "570.124.06";
    server->gpus[1].fabric.clique = 0;
    server->gpus[2].fabric.result = NVML_UNKNOWN;
    cr_assert_arr_eq(&probe(server)->gpus[0].fabric, &rack, sizeof rack);
    cr_assert(fabric_id_is_set(&found->gpus[1].fabric) && found->gpus[1].fabric.clique == 0);
    cr_assert(!fabric_id_is_set(&found->gpus[2].fabric) && found->gpus[2].fabric_not_joined);
}

Test(topology_live, a_tray_without_a_cluster_or_without_links_is_faulty_also_as_a_guest)
{
    struct fake_server *server = fake_server_named("gb200");
    server->virtual_machine = true;
    for (int gpu = 0; gpu < 4; gpu++)
        server->gpus[gpu].fabric = (struct nvml_fabric){.state = NVML_FABRIC_COMPLETED};
    probe(server);
    expect_only("fabric-manager", OUTCOME_FAULT, "GPU 3", "cluster UUID is zero");
    for (int gpu = 0; gpu < 4; gpu++) {
        server->gpus[gpu].fabric.state = NVML_FABRIC_NONE;
        fake_cut_nvlinks(&server->gpus[gpu], 0, 18);
    }
    expect_only("nvlink", OUTCOME_FAULT, "GPU 3", "0 of 18");
}

Test(topology_live, a_b200s_fabric_health_is_read_from_the_summary_and_all_bits)
{
    static const struct {
        unsigned summary, mask;
        enum doctor_outcome outcome;
        const char *words;
    } cases[] = {
        {1, 0x180, OUTCOME_OK, "have joined"},
        {2, 0x080, OUTCOME_FAULT, "unhealthy"},
        {3, 0x080, OUTCOME_FAULT, "below its full rate"},
        {1, 0x084, OUTCOME_WARNING, "recovering a route"},
        {1, 0x040, OUTCOME_WARNING, "access timeout"},
        {2, 0x040, OUTCOME_FAULT, "unhealthy, that it is recovering"},
        {0, 0x480, OUTCOME_FAULT, "no partition"},
        {0, 0xf80, OUTCOME_FAULT, "wrong configuration"},
    };
    struct fake_server *server = fake_server_named("b200");
    probe(server);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        server->gpus[5].fabric_summary = cases[i].summary;
        server->gpus[5].fabric_health = cases[i].mask;
        expect_only("fabric-manager", cases[i].outcome, i ? "GPU 5" : "", cases[i].words);
    }
    server->driver_version = "570.124.06";
    server->gpus[5].fabric_health = 0x81;
    probe(server);
    expect_only("fabric-manager", OUTCOME_FAULT, "GPU 5", "below its full rate");
}

Test(topology_live, an_h800s_links_may_have_gaps_in_their_numbers)
{
    struct fake_server *server = fake_server_named("h100_guest4");
    for (struct fake_gpu *gpu = server->gpus; gpu < server->gpus + 4; gpu++) {
        gpu->device->product = 0x2324;
        for (int link = 2; link < 12; link++)
            gpu->links[link].state = FAKE_LINK_UNWIRED;
    }
    cr_assert_eq(server_gpu_path(probe(server), 0, 1).nvlinks, 8);
    expect_healthy();
    fake_fail_nvlink(server, 1, 17);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 1", "7 of 8 NVLinks are up; down: 17");
}

Test(topology_live, an_a100s_links_are_up_whatever_the_field_of_their_state_says)
{
    struct fake_server *server = fake_server_named("a100");
    fake_fail_nvlink(server, 1, 4);
    cr_assert_eq(server_gpu_path(probe(server), 0, 2).nvlinks, 12);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 1", "11 of 12 NVLinks are up; down: 4");
}

Test(topology_live, c2c_links_that_are_down_do_not_make_a_grace_host)
{
    struct fake_server *server = fake_server_named("h100");
    for (struct fake_gpu *gpu = server->gpus; gpu < server->gpus + server->gpu_count; gpu++) {
        gpu->c2c_count = 10;
        gpu->c2c_mbps = 44712;
        gpu->c2c_down = true;
    }
    cr_assert(probe(server)->cpu == CPU_INTEL && found->gpus[0].c2c_gbps == 0);
    server->gpus[2].fabric.state = NVML_FABRIC_NOT_STARTED;
    expect_only("fabric-manager", OUTCOME_FAULT, "GPU 2", "nvidia-fabricmanager");
}

Test(topology_live, geforce_cards_have_peer_access_only_with_a_patched_driver)
{
    struct fake_server *server = fake_server_named("rtx_4090");
    cr_assert_not(topology_has_peer_access(probe(server), 0));
    server->gpus[0].device->product = 0x2704;
    server->gpus[0].name = "NVIDIA GeForce RTX 4080";
    cr_assert_not(topology_has_peer_access(probe(server), 0));
    server->patched_driver = true;
    probe(server);
    cr_assert_eq(topology_write(found, saved_path("dump.xml"), NULL), MUSTER_OK);
    free(found);
    cr_assert_eq(topology_read(&found, saved_path("dump.xml"), NULL), MUSTER_OK);
    cr_assert(topology_has_peer_access(found, 0) && topology_has_peer_access(found, 3));
}

Test(topology_live, acs_does_not_harm_cards_without_peer_access)
{
    struct fake_server *server = fake_server_named("no_nic");
    for (int gpu = 0; gpu < 4; gpu++) {
        server->gpus[gpu].name = "NVIDIA GeForce RTX 5090";
        server->gpus[gpu].device->product = 0x2b85;
        server->gpus[gpu].device->parent->acs = 0x1d;
    }
    probe(server);
    expect_healthy();
    server->patched_driver = true;
    expect_only("acs", OUTCOME_FAULT, "", "ACSCtl");
}

Test(topology_live, faults_show_as_they_are_planted_and_go_with_a_new_server)
{
    struct fake_server *server = fake_server_named("mesh4");
    probe(server);
    fake_fail_nvlink(server, 0, 0);
    fake_pull_cable(&server->ports[0]);
    server->gpus[2].device->now.width = 8;
    cr_assert(gpu_link_count(&probe(server)->gpus[1]) == 17 && found->ports[0].down);
    run_doctor();
    expect("pcie", OUTCOME_FAULT, "GPU 2", "x8");
    cr_assert(gpu_link_count(&probe(fake_server_named("mesh4"))->gpus[1]) == 18 &&
              !found->ports[0].down);
    fake_remove_gpu(server, 3);
    cr_assert(probe(server)->gpu_count == 3 && gpu_link_count(&found->gpus[0]) == 12);

    server = fake_server_named("rtx_2");
    server->gpus[1].device->now.width = 4;
    probe(server);
    expect_only("pcie", OUTCOME_WARNING, "GPU 1", "Gen1 x4");
    fake_wake_gpus(server);
    expect_only("pcie", OUTCOME_FAULT, "GPU 1", "Gen5 x4");
}

/* Of all_reduce with default settings. `notes` may be NULL. */
static struct forecast predict(const struct topology *topology, int hosts, int gpus,
                               struct transport_notes *notes)
{
    struct scenario_request request = {topology, hosts, .gpus = gpus};
    struct scenario *scenario = NULL;
    struct forecast forecast;
    muster_error error = {""};
    cr_assert(settings_read(&request.settings, 1, &error) == MUSTER_OK &&
                  local_settings_read(&request.local, &error) == MUSTER_OK &&
                  scenario_make(&scenario, &request, &error) == MUSTER_OK &&
                  forecast_make(&forecast, scenario,
                                (struct forecast_query){OPERATION_ALL_REDUCE, 8 * GIB, true},
                                &error) == MUSTER_OK,
              "%s", error.text);
    if (notes)
        *notes = scenario->notes;
    scenario_free(scenario);
    return forecast;
}

Test(topology_live, a_plan_for_geforce_cards_goes_through_host_memory)
{
    struct fake_server *server = fake_server_named("rtx_4090");
    const struct forecast stock = predict(probe(server), 1, 2, NULL);
    server->patched_driver = true;
    const struct forecast patched = predict(probe(server), 1, 2, NULL);
    cr_assert(stock.bottleneck == RESOURCE_HOST_MEMORY && patched.bottleneck == RESOURCE_PCIE);

    server->patched_driver = false;
    for (int gpu = 0; gpu < 2; gpu++) {
        server->gpus[gpu].device->product = 0x2204;
        fake_add_nvlinks(&server->gpus[gpu], 4, 1 - gpu);
    }
    cr_assert_eq(predict(probe(server), 1, 2, NULL).bottleneck, RESOURCE_NVLINK,
                 "bridged RTX 3090s");
    cr_assert_not(topology_has_peer_access(found, 0));
}

Test(topology_live, a_plan_on_a_tray_says_which_domain_it_assumes)
{
    static struct transport_notes notes;
    struct fake_server *server = fake_server_named("gb200");
    cr_assert_eq(predict(probe(server), 18, 0, &notes).bytes[RESOURCE_NIC], 0);
    cr_assert_not_null(strstr(notes.lines[1], "an NVL72 rack of 18 hosts"), "%s", notes.lines[1]);
    cr_assert_gt(predict(found, 19, 0, NULL).bytes[RESOURCE_NIC], 0);
    for (int gpu = 0; gpu < 4; gpu++)
        server->gpus[gpu].fabric.state = NVML_FABRIC_IN_PROGRESS;
    cr_assert_gt(predict(probe(server), 18, 0, &notes).bytes[RESOURCE_NIC], 0);
    cr_assert_not_null(strstr(notes.lines[1], "in no NVLink fabric"), "%s", notes.lines[1]);
}

Test(topology_live, a_named_server_has_the_prediction_of_a_live_one)
{
    static const char *const pairs[][2] = {{"hgx-a100", "a100"},
                                           {"hgx-h100", "h100"},
                                           {"hgx-b200", "b200"},
                                           {"hgx-b300", "b300"},
                                           {"gb200-nvl72", "gb200"}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        struct topology *named = NULL;
        cr_assert_eq(server_preset_build(&named, pairs[i][0], NULL), MUSTER_OK);
        probe(fake_server_named(pairs[i][1]));
        for (int hosts = 1; hosts <= 36; hosts += 35) {
            const double live = predict(found, hosts, 0, NULL).bus_bandwidth;
            cr_expect_float_eq(predict(named, hosts, 0, NULL).bus_bandwidth, live, live / 100,
                               "%d x %s", hosts, pairs[i][0]);
        }
        free(named);
    }
}
