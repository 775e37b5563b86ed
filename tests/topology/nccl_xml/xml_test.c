/* Reading and writing NCCL's XML. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"
#include "tests/topology/servers.h"
#include "topology/sources.h"

#define SYSTEM(cpus) "<system version='1'>" cpus "</system>"
#define NODE(devices) SYSTEM("<cpu numaid='0'>" devices "</cpu>")
#define PCI(bus, attributes, inside) \
    "<pci busid='0000:" bus ":00.0' " attributes ">" inside "</pci>"
#define GPU(bus, links) PCI(bus, "class='0x030200'", "<gpu sm='90' rank='0'>" links "</gpu>")
#define TO_SWITCH(count) "<nvlink target='fffffff:ff:ff.0' count='" count "' tclass='0x068000'/>"
#define TO_GPU(bus) "<nvlink target='0000:" bus ":00.0' count='12' tclass='0x030200'/>"
#define NET(attributes) "<nic><net " attributes "/></nic>"

static struct topology *server;

static void clean_up(void)
{
    free(server);
    temp_folder_remove();
}

TestSuite(topology_xml, .timeout = 30, .fini = clean_up);

static struct topology *parse(const char *text)
{
    muster_error error = {""};
    free(server);
    cr_assert_eq(topology_parse(&server, "file", text, strlen(text), &error), MUSTER_OK, "%s",
                 error.text);
    return server;
}

static void require_refused(const char *text, const char *words)
{
    struct topology *none = NULL;
    muster_error error = {""};
    cr_assert_eq(topology_parse(&none, "file", text, strlen(text), &error), MUSTER_INVALID, "%s",
                 words);
    cr_assert(!none && strstr(error.text, words), "%s lacks %s", error.text, words);
}

Test(topology_xml, links_to_several_nvswitches_add_up_once_for_ranks_that_share_a_gpu)
{
#define TWO                                                                            \
    "<gpu sm='90'><nvlink target='0000:05:00.0' count='5' tclass='0x068000'/><nvlink " \
    "target='0000:06:00.0' count='4'/></gpu>"
    parse(NODE(PCI("10", "", TWO TWO) PCI("10", "", TWO)));
    cr_assert(server->gpu_count == 1 && server->gpus[0].switch_links == 9);
}

Test(topology_xml, gpus_are_in_bus_order_and_links_may_point_ahead)
{
    parse(NODE("<pci busid='10000:01:00.0' class='0x03'/>" GPU("B0", TO_GPU("20")) GPU("90", "")
                   GPU("20", TO_GPU("b0"))));
    cr_assert_eq(topology_find_gpu(server, "10000:01:00.0"), 3);
    cr_assert(server_gpu_path(server, 0, 2).nvlinks == 12 &&
              !server_gpu_path(server, 0, 1).nvlinks);
    cr_assert(server->gpus[1].links_known && !server->gpus[3].links_known);
}

Test(topology_xml, links_that_lead_nowhere_join_nothing)
{
    parse(NODE(GPU("10", TO_GPU("10")) GPU("20", TO_GPU("20"))));
    cr_assert(!server->gpus[0].links_known && !gpu_link_count(&server->gpus[0]));
    cr_assert(server_warns(server, "the GPU itself"));
    parse(NODE(GPU("10", TO_GPU("30")) GPU("20", TO_GPU("40"))));
    cr_assert(!server_gpu_path(server, 0, 1).nvlinks && server_warns(server, "leaves out"));
}

#define HOST(hash, id, devices) "<cpu host_hash='" hash "' numaid='" id "'>" devices "</cpu>"

Test(topology_xml, a_fused_dump_gives_its_first_host_and_names_one_that_differs)
{
#define TRAYS(last)                                         \
    SYSTEM(HOST("0xa", "0", GPU("10", TO_SWITCH("18")))     \
               HOST("0xb", "0", GPU("10", TO_SWITCH("18"))) \
                   HOST("0xa", "1", GPU("20", TO_SWITCH("18"))) HOST("0xb", "1", GPU("20", last)))
    parse(TRAYS(TO_SWITCH("18")));
    cr_assert(server->gpu_count == 2 && server->node_count == 2 && server->fabric_hosts == 2);
    cr_assert(server->gpus[0].switch_links == 18 && !server_warns(server, "differ"));
    parse(TRAYS(""));
    cr_assert(server_warns(server, "host 2 of the file has 2 GPUs with 18 NVLinks"));
}

Test(topology_xml, a_fused_nic_is_its_parts)
{
#define FUSED PCI("30", "class='0x020700'", NET("name='mlx5_0+mlx5_1' port='1' speed='400000'"))
#define PART PCI("10", "class='0x020700'", NET("name='mlx5_1' port='1' speed='200000'"))
    const char *const files[] = {NODE(FUSED PART), NODE(PART FUSED)};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const struct nic_port *ports = parse(files[i])->ports;
        cr_assert(server->port_count == 2 && ports[0].mbps == 200000 && ports[1].mbps == 200000);
        cr_assert_str_eq(ports[0].name, "mlx5_0");
        cr_assert_str_eq(server->devices[ports[1].device].bus, "0000:10:00.0");
    }
}

Test(topology_xml, the_kind_of_a_port_follows_from_what_the_file_has)
{
    static const struct {
        const char *text;
        enum port_kind kind;
    } cases[] = {
        {NODE(PCI("10", "class='0x020700'", "")), PORT_INFINIBAND},
        {NODE(PCI("10", "class='0x020700'", NET("name='ib0' port='0' speed='-1'"))), PORT_ETHERNET},
        {NODE(PCI("10", "class='0x020000'", NET("name='mlx5_0' port='1'"))), PORT_ROCE},
        {NODE(PCI("10", "class='0x020000' vendor='0x15b3'", "")), PORT_ROCE},
        {NODE(PCI("10", "class='0x020000' vendor='0x1d0f' device='0xefa1'", "")), PORT_EFA},
        {NODE(PCI("10", "class='0x020000' vendor='0x8086'", "")), PORT_ETHERNET},
        {NODE(NET("name='eth0'")), PORT_ETHERNET},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_assert(parse(cases[i].text)->port_count == 1 && server->ports[0].kind == cases[i].kind &&
                      !server->ports[0].mbps,
                  "%zu", i);
}

Test(topology_xml, the_link_inside_a_two_level_broadcom_switch_limits_nothing)
{
#define SWITCH(bus, board, inside)                                                             \
    PCI(bus,                                                                                   \
        "class='0x060400' vendor='0x1000' device='0xc030' link_speed='8 GT/s' link_width='4' " \
        "subsystem_device='" board "'",                                                        \
        inside)
#define CARD(bus) PCI(bus, "class='0x03' link_speed='32.0 GT/s PCIe' link_width='16'", "")
#define TWO_LEVELS(board) \
    NODE(SWITCH("01", "0x0072", SWITCH("02", board, CARD("10")) SWITCH("03", board, CARD("20"))))
    cr_assert_eq(server_gpu_path(parse(TWO_LEVELS("0x1003")), 0, 1).distance, PCI_PIX);
    cr_assert(server_gpu_path(server, 0, 1).across_halves);
    cr_assert_float_eq(server_gpu_path(server, 0, 1).pci_gbps, 63, 0.1);
    cr_assert_float_eq(server_gpu_path(parse(TWO_LEVELS("0x0072")), 0, 1).pci_gbps, 3.9, 0.1);
}

Test(topology_xml, what_is_not_known_stays_unknown)
{
    parse("<?xml version='1.0'?>\n" SYSTEM("<cpu numaid='-1'><future><pci/></future>" PCI(
        "10", "link_speed='Unknown' link_width='255'",
        "") PCI("20", "class='0x030000' vendor='0x1a03' link_speed='' link_width=''",
                "") "</cpu>"));
    cr_assert(server->device_count == 2 && !server->gpu_count && server->cpu == CPU_UNKNOWN);
    cr_assert(server->nodes[0].id == TOPOLOGY_NONE && !server->devices[0].link.width);
    cr_assert(server_warns(server, "what 1 of its devices"));
}

Test(topology_xml, a_mask_has_its_highest_cores_first)
{
    const struct core_set *cores =
        &parse(SYSTEM("<cpu numaid='0' affinity='1,0,8000000F'/>"))->nodes[0].cores;
    cr_assert(cores->words[0] == 0x8000000f && cores->words[1] == 1 && core_set_count(cores) == 6);
}

Test(topology_xml, bad_files_are_refused_with_the_line_and_the_cause)
{
    static const char *const cases[][2] = {
        {"", "file: it is empty"},
        {"{}", "it is not XML"},
        {"\tGPU0\tGPU1\nGPU0\t X \tNV18\n", "nvidia-smi topo -m"},
        {"<graphs version='1'/>", "<graphs>, not <system>"},
        {"<system version='2'/>", "version=\"2\", as RCCL's files for AMD's GPUs do"},
        {NODE(PCI("10", "vendor='0x1002'", "<gpu/>")), "one of AMD's GPUs"},
        {SYSTEM(""), "no <cpu>"},
        {"<system>\n<cpu>\n<pci bus", "line 3: bad XML: the file is cut short"},
        {"<system>\n<cpu></system>", "line 2: bad XML: mismatched tag"},
        {"<!DOCTYPE system [<!ENTITY a 'aa'><!ENTITY b '&a;&a;'>]>" NODE("&b;"), "entities"},
        {"<!DOCTYPE system [<!ENTITY % a SYSTEM 'other.xml'>]>" NODE(""), "entities"},
        {SYSTEM("\n\n<cpu numaid='one'/>"), "line 3: <cpu> has numaid=\"one\""},
        {SYSTEM("<cpu affinity='0-31'/>"), "not a mask"},
        {SYSTEM(PCI("10", "", "")), "<pci> does not belong here"},
        {NODE("<pci busid='10:00.0'/>"), "busid=\"10:00.0\""},
        {NODE(PCI("10", "link_speed='Gen5'", "")), "link_speed=\"Gen5\""},
        {NODE(PCI("10", "link_width='x16'", "")), "link_width=\"x16\""},
        {NODE(PCI("10", "", PCI("10", "", ""))), "0000:10:00.0 is in two places"},
        {NODE(PCI("10", "class='0x03'", NET("name='a'"))), "cannot hold <nic>"},
        {NODE(PCI("10", "", NET("name='a'") "<gpu/>")), "cannot hold <gpu>"},
        {NODE(GPU("10", "<nvlink target='0000:20:00.0'/>")), "needs a count"},
        {NODE(GPU("10", "<nvlink target='GPU1' count='2'/>")), "target=\"GPU1\""},
        {NODE(GPU("10", TO_SWITCH("-1"))), "count=\"-1\""},
        {NODE(GPU("10", TO_SWITCH("40") TO_SWITCH("40"))), "more than 64 NVLinks"},
        {NODE(NET("speed='1'")), "needs a name"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        require_refused(cases[i][0], cases[i][1]);
}

Test(topology_xml, a_file_beyond_a_limit_is_refused_and_not_cut_down)
{
    static const struct {
        const char *before, *after;
        int most;
        const char *words;
    } cases[] = {
        {"<pci class='0x03' busid='", ":00:00.0'/>", TOPOLOGY_MAX_GPUS, "than 32 GPUs"},
        {"<pci class='0x02' busid='", ":00:00.0'/>", TOPOLOGY_MAX_PORTS, "than 64 NIC ports"},
        {"<pci busid='", ":00:00.0'/>", TOPOLOGY_MAX_DEVICES, "than 512 PCI devices"},
        {"</cpu><cpu numaid='", "'>", TOPOLOGY_MAX_NODES - 1, "than 64 NUMA nodes"},
        {"<pci busid='", ":00:00.0'>", 30, "than 32 deep"},
    };
    static char text[1 << 15];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int used = snprintf(text, sizeof text, "<system><cpu>");
        for (int n = 0; n <= cases[i].most; n++)
            used += snprintf(text + used, sizeof text - (size_t)used, "%s%d%s", cases[i].before, n,
                             cases[i].after);
        snprintf(text + used, sizeof text - (size_t)used, "</cpu></system>");
        require_refused(text, cases[i].words);
    }
    muster_error error;
    cr_assert_eq(topology_read(&server, "/dev/zero", &error), MUSTER_INVALID);
    cr_assert_not_null(strstr(error.text, "larger than 16 MiB"));
}

Test(topology_xml, every_server_is_read_back_as_it_was_written)
{
    for (const char *const *name = server_names; *name; name++) {
        struct topology *original = server_load(*name);
        original->gpus[0].uuid[15] = 0xab;
        original->gpus[1].hidden = true;
        original->ports[0].down = original->port_count > 0;
        cr_assert_eq(topology_write(original, saved_path("dump.xml"), NULL), MUSTER_OK);
        const char *text = saved_text("dump.xml");
        cr_assert(!strpbrk(text, "\t&?"), "NCCL's parser knows none of these");
        cr_assert_arr_eq(parse(text), original, sizeof *original, "%s", *name);
        free(original);
    }
}

Test(topology_xml, a_link_that_is_not_known_is_written_as_nccl_needs_it)
{
    cr_assert_eq(
        topology_write(parse(NODE(PCI("10", "class='0x020000'", ""))), saved_path("a"), NULL),
        MUSTER_OK);
    cr_assert_not_null(strstr(saved_text("a"), " link_speed=\"\" link_width=\"0\""));
}

Test(topology_xml, writing_follows_a_link_and_names_a_failure)
{
    muster_error error, link;
    error_format(&link, "%s", saved_path("link"));
    temp_folder_write("target", "old");
    cr_assert_eq(symlink("target", link.text), 0);
    cr_assert_eq(topology_write(parse(NODE("")), link.text, &error), MUSTER_OK);
    cr_assert_not_null(strstr(saved_text("target"), "<system"));
    cr_assert_eq(topology_write(server, saved_path("absent/dump.xml"), &error), MUSTER_SYSTEM);
    cr_assert_not_null(strstr(error.text, "absent/dump.xml: No such file"), "%s", error.text);
    cr_assert_eq(topology_write(server, "/dev/full", &error), MUSTER_SYSTEM);
}
