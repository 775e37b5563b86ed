/* Putting fake servers together. */
#include "tests/support/fake_server.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/check.h"

struct fake_server *fake_server(enum fake_cpu cpu, int nodes)
{
    static struct fake_server server;
    server = (struct fake_server){.cpu = cpu,
                                  .nodes = nodes,
                                  .cores_per_node = 4,
                                  .driver_version = "580.65.06",
                                  .cuda_version = 13000,
                                  .peermem = true};
    return &server;
}

static struct fake_function *add_function(struct fake_server *server, struct fake_function *parent,
                                          int node, enum fake_role role)
{
    CHECK(server->device_count < FAKE_FUNCTIONS && server->last_bus < 254);
    if (!parent && !server->same_host_bridge)
        server->root_bus = ++server->last_bus;
    const int bus = parent ? parent->secondary : server->root_bus;
    int slot = 0;
    for (int i = 0; i < server->device_count; i++)
        slot += strtol(server->devices[i].bus + strlen("0000:"), NULL, 16) == bus;

    struct fake_function *device = &server->devices[server->device_count++];
    *device = (struct fake_function){.parent = parent,
                                     .role = role,
                                     .node = parent ? parent->node : node,
                                     .class = FAKE_CLASS_BRIDGE,
                                     .vendor = parent ? 0x1000 : 0x8086,
                                     .product = parent ? 0xc030 : 0x352a,
                                     .most = {5, 16},
                                     .now = {5, 16}};
    snprintf(device->bus, sizeof device->bus, "%04x:%02x:%02x.0", (uint16_t)server->domain,
             (uint8_t)bus, (uint8_t)slot);
    if (role != FAKE_ENDPOINT) {
        device->driver = "pcieport";
        device->secondary = ++server->last_bus;
        for (struct fake_function *bridge = device; bridge; bridge = bridge->parent)
            bridge->subordinate = server->last_bus;
    }
    return device;
}

struct fake_function *fake_plug_device(struct fake_server *server, struct fake_function *above,
                                       int node, uint32_t class)
{
    struct fake_function *port =
        add_function(server, above, node, above ? FAKE_LOWER_PORT : FAKE_ROOT_PORT);
    struct fake_function *device = add_function(
        server, port, node, class == FAKE_CLASS_BRIDGE ? FAKE_UPPER_PORT : FAKE_ENDPOINT);
    device->class = class;
    return device;
}

struct fake_function *fake_plug_switch(struct fake_server *server, struct fake_function *above,
                                       int node)
{
    return fake_plug_device(server, above, node, FAKE_CLASS_BRIDGE);
}

static struct fake_function *branded(struct fake_function *device, uint16_t vendor,
                                     uint16_t product, const char *driver)
{
    device->vendor = vendor;
    device->product = product;
    device->driver = driver;
    return device;
}

struct fake_gpu *fake_plug_gpu(struct fake_server *server, struct fake_function *above, int node,
                               const char *name, int capability)
{
    CHECK(server->gpu_count < FAKE_GPUS);
    struct fake_function *device = fake_plug_device(server, above, node, FAKE_CLASS_GPU);
    const uint16_t product = capability >= 100 ? 0x2901 : capability >= 90 ? 0x2330 : 0x20b2;
    struct fake_gpu *gpu = &server->gpus[server->gpu_count++];
    *gpu = (struct fake_gpu){.device = branded(device, FAKE_NVIDIA, product, "nvidia"),
                             .name = name,
                             .capability = capability,
                             .watts = 70,
                             .watts_limit = 700,
                             .celsius = 35,
                             .sm_mhz = 1980,
                             .memory_mhz = 2619,
                             .fields[NVML_FIELD_MEMORY_TEMPERATURE] = 40};
    return gpu;
}

static void name_port(const struct fake_server *server, struct fake_nic *port)
{
    const bool infiniband = port->kind == FAKE_INFINIBAND;
    if (port->kind == FAKE_EFA) {
        snprintf(port->name, sizeof port->name, "rdmap%lds0",
                 strtol(port->device->bus + strlen("0000:"), NULL, 16));
        return;
    }
    int rdma = 0;
    int alike = 0;
    for (const struct fake_nic *other = server->ports; other < port; other++) {
        rdma += other->kind != FAKE_ETHERNET;
        alike += other->kind != FAKE_EFA && (other->kind == FAKE_INFINIBAND) == infiniband;
    }
    snprintf(port->interface, sizeof port->interface, "%s%d", infiniband ? "ib" : "eth", alike);
    if (port->kind != FAKE_ETHERNET)
        snprintf(port->name, sizeof port->name, "mlx5_%d", rdma);
}

struct fake_nic *fake_plug_nic(struct fake_server *server, struct fake_function *above, int node,
                               enum fake_nic_kind kind)
{
    CHECK(server->port_count < FAKE_PORTS);
    const bool infiniband = kind == FAKE_INFINIBAND;
    struct fake_function *device =
        fake_plug_device(server, above, node, infiniband ? 0x020700 : 0x020000);
    struct fake_nic *port = &server->ports[server->port_count++];
    *port = (struct fake_nic){.device = branded(device, FAKE_MELLANOX, 0x1021, "mlx5_core"),
                              .kind = kind,
                              .gbps = kind == FAKE_ETHERNET ? 25 : 400,
                              .lanes = 4,
                              .mtu = kind == FAKE_ROCE ? 9000 : 1500,
                              .state = "4: ACTIVE",
                              .physical_state = "5: LinkUp"};
    if (kind == FAKE_EFA)
        branded(device, FAKE_AMAZON, 0xefa1, "efa");
    name_port(server, port);
    return port;
}

struct fake_nic *fake_add_function(struct fake_server *server, const struct fake_nic *last)
{
    CHECK(server->port_count < FAKE_PORTS && server->device_count < FAKE_FUNCTIONS);
    struct fake_nic *port = &server->ports[server->port_count++];
    *port = *last;
    port->device = &server->devices[server->device_count++];
    *port->device = *last->device;
    port->device->bus[strlen(port->device->bus) - 1]++;
    name_port(server, port);
    return port;
}

void fake_cut_nvlinks(struct fake_gpu *gpu, int first, int end)
{
    for (int link = first; link < end; link++)
        gpu->links[link].state = NVML_LINK_DOWN;
}

void fake_add_nvlinks(struct fake_gpu *gpu, int count, int peer)
{
    CHECK(gpu->link_count + count <= FAKE_LINKS);
    while (count--)
        gpu->links[gpu->link_count++] = (struct fake_nvlink){.state = NVML_LINK_UP, .peer = peer};
}

void fake_fail_nvlink(struct fake_server *server, int gpu, int link)
{
    struct fake_nvlink *near = &server->gpus[gpu].links[link];
    CHECK(link < server->gpus[gpu].link_count);
    if (near->state != NVML_LINK_UP)
        return;
    near->state = NVML_LINK_DOWN;
    for (int i = 0; near->peer != FAKE_SWITCH && i < server->gpus[near->peer].link_count; i++) {
        struct fake_nvlink *far = &server->gpus[near->peer].links[i];
        if (far->peer == gpu && far->state == NVML_LINK_UP) {
            far->state = NVML_LINK_DOWN;
            return;
        }
    }
}

void fake_remove_gpu(struct fake_server *server, int gpu)
{
    for (int link = 0; link < server->gpus[gpu].link_count; link++)
        fake_fail_nvlink(server, gpu, link);
    server->cuda_lacks += !server->gpus[gpu].device->absent;
    server->gpus[gpu].device->absent = true;
}

void fake_pull_cable(struct fake_nic *port)
{
    port->state = "1: DOWN";
    port->physical_state = "2: Polling";
    port->gbps = 10;
}

void fake_raise_xid(struct fake_server *server, int gpu, int number)
{
    CHECK(server->xid_count < FAKE_XIDS);
    server->xids[server->xid_count].gpu = gpu;
    server->xids[server->xid_count].number = number;
    server->xid_count++;
}

void fake_wake_gpus(struct fake_server *server)
{
    for (struct fake_gpu *gpu = server->gpus; gpu < server->gpus + server->gpu_count; gpu++) {
        if (gpu->performance_state > 0)
            gpu->device->now.generation = gpu->device->parent->now.generation =
                gpu->device->most.generation;
        gpu->performance_state = 0;
    }
}

struct fake_server *fake_hgx_h100(void)
{
    struct fake_server *server = fake_server(FAKE_INTEL, 2);
    for (int i = 0; i < 4; i++) {
        struct fake_function *above = fake_plug_switch(server, NULL, i / 2);
        for (int j = 0; j < 2; j++) {
            struct fake_gpu *gpu = fake_plug_gpu(server, above, 0, "NVIDIA H100 80GB HBM3", 90);
            fake_add_nvlinks(gpu, 18, FAKE_SWITCH);
            gpu->fabric.state = NVML_FABRIC_COMPLETED;
            fake_plug_nic(server, above, 0, FAKE_INFINIBAND);
        }
    }
    struct fake_function *above = fake_plug_switch(server, NULL, 0);
    for (int i = 0; i < 4; i++) {
        struct fake_function *device = fake_plug_device(server, above, 0, FAKE_CLASS_NVSWITCH);
        branded(device, FAKE_NVIDIA, 0x22a3, "nvidia-nvswitch");
        device->most = device->now = device->parent->now = (struct fake_pci_link){3, 2};
    }
    fake_plug_nic(server, NULL, 0, FAKE_ETHERNET);
    return server;
}
