/* A healthy fake server of each kind that Muster knows, with the values that real ones show. */
#include <string.h>

#include "common/sizes.h"
#include "tests/support/check.h"
#include "tests/support/fake_server.h"

struct gpu_kind {
    const char *name;
    uint16_t product;
    int capability, nvlinks;
    uint16_t nvswitch; /* the PCI id of its board's switches */
};

static const struct gpu_kind v100 = {"Tesla V100-SXM2-32GB", 0x1db5, 70, 6, 0},
                             a100 = {"NVIDIA A100-SXM4-80GB", 0x20b2, 80, 12, 0x1af1},
                             a100_pcie = {"NVIDIA A100 80GB PCIe", 0x20b5, 80, 12, 0},
                             l40s = {"NVIDIA L40S", 0x26b9, 89, 0, 0},
                             rtx_4090 = {"NVIDIA GeForce RTX 4090", 0x2684, 89, 0, 0},
                             h100 = {"NVIDIA H100 80GB HBM3", 0x2330, 90, 18, 0x22a3},
                             b200 = {"NVIDIA B200", 0x2901, 100, 18, 0},
                             gb200 = {"NVIDIA GB200", 0x2941, 100, 18, 0},
                             b300 = {"NVIDIA B300 SXM6 AC", 0x3182, 103, 18, 0},
                             rtx_pro = {"NVIDIA RTX PRO 6000 Blackwell Server Edition", 0x2bb5, 120,
                                        0, 0};

enum wiring { UNLINKED, SWITCHED, FULL_MESH, CUBE_MESH, PAIRS };

/*
 * A layout lists the PCI tree. A digit starts a NUMA node, and brackets hold a switch's devices.
 *
 *     G  a GPU            I, R, A  an InfiniBand, RoCE or EFA port      N  an NVSwitch
 *     E  plain Ethernet   S        a RoCE port for storage              +  a card's next function
 *     M  the ConnectX that manages a Blackwell board's NVSwitches
 */
static const struct server_kind {
    const char *name;
    enum fake_cpu cpu;
    const struct gpu_kind *gpu;
    enum wiring wiring;
    int generation, gbps; /* of PCIe, and of the ports for GPUs */
    bool guest;
    const char *layout;
} kinds[] = {
    {"a100", FAKE_AMD, &a100, SWITCHED, 4, 200, false, "0(GGII)(GGII)E 1(GGII)(GGII)(NNNNNN)"},
    {"h100", FAKE_INTEL, &h100, SWITCHED, 5, 400, false,
     "0(GIS+)(GI)(GI)(GI)(NNNN)E 1(GIS+)(GI)(GI)(GI)"},
    {"h100_one_nic", FAKE_INTEL, &h100, SWITCHED, 5, 400, false, "0(GGI)(GG)(NNNN)E 1(GG)(GG)"},
    {"b200", FAKE_INTEL, &b200, SWITCHED, 5, 400, false,
     "0M+++(GI)(GI)(GI)(GI)E 1(GI)(GI)(GI)(GI)"},
    {"b300", FAKE_INTEL, &b300, SWITCHED, 6, 400, false,
     "0(GR+)(GR+)(GR+)(GR+)E 1(GR+)(GR+)(GR+)(GR+)M+++"},
    {"gb200", FAKE_GRACE, &gb200, SWITCHED, 5, 400, false, "0IIEGG 1IIGG"},
    {"mesh4", FAKE_AMD, &h100, FULL_MESH, 5, 200, false, "0GGIE 1GGI"},
    {"cube_mesh", FAKE_INTEL, &v100, CUBE_MESH, 3, 100, false, "0(GGI)(GGI)E 1(GGI)(GGI)"},
    {"bridged_pairs", FAKE_AMD, &a100_pcie, PAIRS, 4, 200, false, "0GGIE 1GG"},
    {"pcie_switches", FAKE_INTEL, &l40s, UNLINKED, 4, 200, false, "0(GGR) 1(GGR) 0(GG)E 1(GG)"},
    {"rtx_2", FAKE_AMD, &rtx_pro, UNLINKED, 5, 0, false, "0GE 1G"},
    {"rtx_4", FAKE_AMD, &rtx_pro, UNLINKED, 5, 200, false, "0GGR+E 1GGR+"},
    {"no_nic", FAKE_INTEL, &l40s, UNLINKED, 4, 0, false, "0(GGGG)"},
    {"h100_guest4", FAKE_INTEL, &h100, SWITCHED, 5, 0, true, "0GGGGE"},
    {"h100_efa", FAKE_AMD, &h100, SWITCHED, 5, 100, true,
     "0E(AAAAG)(AAAAG)(AAAAG)(AAAAG) 1(AAAAG)(AAAAG)(AAAAG)(AAAAG)(NNNN)"},
    {"rtx_4090", FAKE_AMD, &rtx_4090, UNLINKED, 4, 0, false, "0GGGGE"},
};

const char *const fake_server_names[] = {
    "a100",   "h100",        "h100_one_nic",  "b200",          "b300",  "gb200",
    "mesh4",  "cube_mesh",   "bridged_pairs", "pcie_switches", "rtx_2", "rtx_4",
    "no_nic", "h100_guest4", "h100_efa",      "rtx_4090",      NULL};
_Static_assert(COUNT_OF(fake_server_names) == COUNT_OF(kinds) + 1, "each kind is listed");

static void set_link(struct fake_function *device, int generation, int width)
{
    device->most = device->now = device->parent->most = device->parent->now =
        (struct fake_pci_link){generation, width};
}

static void join_fabric(struct fake_gpu *gpu, bool spans_hosts)
{
    enum { ONLY_TIMEOUTS_KNOWN = 0x80, ALL_WELL = 0xaa };
    gpu->fabric.state = NVML_FABRIC_COMPLETED;
    if (spans_hosts)
        gpu->fabric =
            (struct nvml_fabric){{0x5e, 0x17, [15] = 0x72}, NVML_OK, 32766, NVML_FABRIC_COMPLETED};
    if (gpu->capability >= 100) {
        gpu->fabric_health = spans_hosts ? ALL_WELL : ONLY_TIMEOUTS_KNOWN;
        gpu->fabric_summary = NVML_SUMMARY_HEALTHY;
    }
}

static void add_gpu(struct fake_server *server, const struct server_kind *kind,
                    struct fake_function *above, int node)
{
    struct fake_gpu *gpu =
        fake_plug_gpu(server, above, node, kind->gpu->name, kind->gpu->capability);
    gpu->device->product = kind->gpu->product;
    set_link(gpu->device, kind->generation, 16);
    if (kind->wiring == SWITCHED && gpu->capability >= 90)
        join_fabric(gpu, kind->cpu == FAKE_GRACE);
    if (kind->cpu == FAKE_GRACE) {
        set_link(gpu->device, 4, 1);
        gpu->c2c_count = 5;
        gpu->c2c_mbps = 44712;
    }
    if (kind->wiring == UNLINKED) {
        gpu->performance_state = 8;
        gpu->device->now.generation = gpu->device->parent->now.generation = 1;
    }
    if (strstr(gpu->name, "GeForce")) {
        gpu->device->class = 0x030000;
        gpu->no_ecc = true;
    }
}

/* A card is the ConnectX of its PCIe generation. */
static void add_nic(struct fake_server *server, const struct server_kind *kind,
                    struct fake_function *above, int node, char letter)
{
    static const uint16_t products[] = {[3] = 0x1017, [4] = 0x101b, [5] = 0x1021, [6] = 0x1023};
    struct fake_nic *port = fake_plug_nic(server, above, node,
                                          letter == 'E'          ? FAKE_ETHERNET
                                          : letter == 'A'        ? FAKE_EFA
                                          : strchr("RS", letter) ? FAKE_ROCE
                                                                 : FAKE_INFINIBAND);
    const int generation = letter == 'E' ? 3 : kind->wiring == FULL_MESH ? 4 : kind->generation;
    set_link(port->device, generation, letter == 'E' ? 8 : 16);
    if (letter != 'E')
        port->gbps = letter == 'S' ? 200 : letter == 'M' ? 100 : kind->gbps;
    if (letter != 'A')
        port->device->product = products[letter == 'M' ? 5 : generation];
    if (letter == 'M')
        set_link(port->device, 3, 2);
}

static void add_devices(struct fake_server *server, const struct server_kind *kind)
{
    struct fake_function *above = NULL;
    int node = 0;
    for (const char *letter = kind->layout; *letter; letter++) {
        if (*letter == '0' || *letter == '1') {
            node = *letter - '0';
        } else if (*letter == '(') {
            above = fake_plug_switch(server, NULL, node);
            set_link(above, (int)size_min(kind->generation, 5), 16);
        } else if (*letter == ')') {
            above = NULL;
        } else if (*letter == 'G') {
            add_gpu(server, kind, above, node);
        } else if (*letter == 'N') {
            struct fake_function *device =
                fake_plug_device(server, above, node, FAKE_CLASS_NVSWITCH);
            device->vendor = FAKE_NVIDIA;
            device->product = kind->gpu->nvswitch;
            device->driver = "nvidia-nvswitch";
            set_link(device, 3, 2);
        } else if (*letter == '+') {
            fake_add_function(server, &server->ports[server->port_count - 1]);
        } else if (*letter != ' ') {
            add_nic(server, kind, above, node, *letter);
        }
        server->domain += kind->cpu == FAKE_GRACE; /* which gives each root port a domain */
    }
}

static int links_between(const struct server_kind *kind, int gpu, int peer)
{
    /* Two squares with their diagonals, and an edge from each corner to the same one of the other.
     */
    static const int square[4][4] = {{2, 1, 1, 2}, {1, 2, 2, 1}, {1, 2, 1, 2}, {2, 1, 2, 1}};
    if (gpu == peer)
        return 0;
    if (kind->wiring == CUBE_MESH)
        return gpu / 4 == peer / 4 || gpu % 4 == peer % 4 ? square[gpu % 4][peer % 4] : 0;
    if (kind->wiring == FULL_MESH)
        return kind->gpu->nvlinks / 3;
    return kind->wiring == PAIRS && gpu / 2 == peer / 2 ? kind->gpu->nvlinks : 0;
}

struct fake_server *fake_server_named(const char *name)
{
    const struct server_kind *kind = kinds;
    for (; strcmp(kind->name, name) != 0; kind++)
        CHECK(kind + 1 < kinds + COUNT_OF(kinds));
    struct fake_server *server = fake_server(kind->cpu, strchr(kind->layout, '1') ? 2 : 1);
    server->virtual_machine = kind->guest;
    server->closed_driver = kind->gpu == &v100;
    server->imex_channel = kind->cpu == FAKE_GRACE;
    server->iommu = kind->guest ? NULL : kind->cpu == FAKE_GRACE ? "DMA" : "identity";
    add_devices(server, kind);
    for (int gpu = 0; gpu < server->gpu_count; gpu++) {
        if (kind->wiring == SWITCHED)
            fake_add_nvlinks(&server->gpus[gpu], kind->gpu->nvlinks, FAKE_SWITCH);
        for (int peer = 0; peer < server->gpu_count; peer++)
            fake_add_nvlinks(&server->gpus[gpu], links_between(kind, gpu, peer), peer);
    }

    /* A hypervisor emulates its root ports. */
    for (int i = 0; kind->guest && i < server->device_count; i++)
        if (server->devices[i].role == FAKE_ROOT_PORT)
            server->devices[i].most = server->devices[i].now = (struct fake_pci_link){1, 1};
    return server;
}
