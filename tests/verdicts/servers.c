/* The kinds of server, and what the real probe and doctor find on healthy and on faulty ones. */
#include <math.h>

#include "tests/support/fake_doctor_host.h"
#include "tests/verdicts/cluster.h"
#include "topology/sources.h"
#include "transport/net/nic/nic.h"
#include "transport/net/verbs/library_verbs.h"

/*
 * The figures of A100, H100, B200 and RTX PRO 6000 are published, except for alltoall on H100 and
 * the guest's last three. B300 and a lone GB200 tray take those of B200. The others are estimates.
 */
const struct server_kind server_kinds[SERVER_KINDS] = {
    {"a100", 10, 128, 0.91, {235, 223, 232, 224}, 0, "A100", false},
    {"h100", 20, 128, 0.83, {480, 361, 363, 345}, 367, "H100", false},
    {"h100_one_nic", 4, 16, 0.83, {480, 361, 363, 345}, 367, "H100", false},
    {"h100_efa", 5, 128, 0.83, {480, 361, 363, 345}, 367, "H100", false},
    {"h100_guest4", 3, 8, 0.83, {363, 345, 345, 335}, 0, "H200", false},
    {"b200", 10, 128, 0.83, {846, 672, 694, 673}, 682, "B200", false},
    {"b300", 5, 128, 0.83, {846, 672, 694, 673}, 682, "B200", false},
    {"gb200", 12, 252, 0.83, {684, 628, 665, 622}, 0, "B200", false},
    {"mesh4", 6, 256, 0.88, {330, 320, 320, 330}, 0, NULL, false},
    {"cube_mesh", 4, 64, 0.96, {130, 125, 125, 45}, 0, NULL, false},
    {"bridged_pairs", 4, 32, 0.91, {15, 15, 15, 12}, 0, NULL, true},
    {"pcie_switches", 4, 32, 0, {12, 12, 12, 6}, 0, NULL, true},
    {"rtx_2", 3, 8, 0, {34, 31, 25, 23}, 0, NULL, true},
    {"rtx_4", 4, 32, 0, {13, 13, 13, 13}, 0, NULL, true},
    {"no_nic", 2, 1, 0, {21, 20, 20, 20}, 0, NULL, true},
    {"rtx_4090", 3, 8, 0, {8, 8, 8, 6}, 0, NULL, true},
};

static void probe_take(struct server_probe *probe, const struct fake_server *fake)
{
    struct doctor_host doctor_host = fake_doctor_host();
    struct local_settings settings;
    struct net_provider *verbs = NULL;
    muster_error why;
    fake_doctor_host_set_server(&doctor_host, fake);
    MUST(local_settings_read(&settings, &why));
    MUST(doctor_run_checks(&doctor_host, &probe->doctor, &why));
    MUST(topology_probe(&probe->topology,
                        &(struct probe_options){.root = doctor_host.root, .nvml = doctor_host.nvml},
                        &why));
    if (verbs_open(&verbs, doctor_host.verbs, &settings, &(struct log){0}, &why) != MUSTER_OK)
        return;
    const struct topology *topology = probe->topology;
    probe->verbs = *verbs;
    for (int gpu = 0; gpu < topology->gpu_count; gpu++) {
        const char *bus = topology->devices[topology->gpus[gpu].device].bus;
        for (int nic = 0; nic < verbs->nic_count; nic++)
            if (net_provider_verbs.reaches_gpu(
                    verbs, nic, topology_nic_distance(topology, bus, verbs->nics[nic].bus),
                    !fake->closed_driver, &why))
                probe->direct[gpu] |= 1U << nic;
    }
    net_provider_verbs.close(verbs);
}

void probe_free(struct server_probe *probe)
{
    if (probe) {
        free(probe->topology);
        free(probe->doctor.list);
    }
    free(probe);
}

static void find_rails(struct simulated_server *server)
{
    const struct topology *topology = server->probe.topology;
    uint64_t own[TOPOLOGY_MAX_GPUS];
    bool has_efa = false;
    nic_forecast_ports(topology, NULL, own);
    for (int port = 0; port < topology->port_count; port++)
        has_efa |= topology->ports[port].kind == PORT_EFA;
    for (int port = 0; port < topology->port_count; port++) {
        const struct nic_port *nic = &topology->ports[port];
        int min = INT_MAX;
        for (int gpu = 0; gpu < server->gpus; gpu++) {
            const int distance =
                (int)topology_path(topology, topology->gpus[gpu].device, nic->device).distance;
            if (distance >= min || !(has_efa ? nic->kind == PORT_EFA : own[gpu] >> port & 1))
                continue;
            min = distance;
            server->gpu_of_port[port] = gpu;
            server->rails |= UINT64_C(1) << port;
            server->network = nic->kind;
        }
    }
}

const struct simulated_server *server_of_kind(const struct server_kind *kind)
{
    static struct simulated_server servers[SERVER_KINDS];
    struct simulated_server *server = &servers[kind - server_kinds];
    if (server->kind)
        return server;
    const struct fake_server *fake = fake_server_named(kind->name);
    probe_take(&server->probe, fake);
    const struct topology *topology = server->probe.topology;
    server->kind = kind;
    server->gpus = topology->gpu_count;
    server->is_switched = topology->gpus->switch_links > 0;
    server->is_tray = fabric_id_is_set(&topology->gpus->fabric);
    server->is_guest = fake->virtual_machine;
    for (int gpu = 0; gpu < server->gpus; gpu++) {
        const struct gpu *own = &topology->gpus[gpu];
        const int above = topology->devices[own->device].parent;
        const int generation = fake->gpus[gpu].device->most.generation;
        const double link = 15.75 * pow(2, generation - 3) * PCIE_FRACTION;
        server->pcie[gpu] = own->c2c_gbps > 0 ? C2C_FRACTION * own->c2c_gbps : link;
        /* The CPUs of all these servers stop at the fifth generation. */
        server->to_memory[gpu] = server->pcie[gpu] / (generation > 5 ? 2 : 1);
        for (int peer = 0; peer < server->gpus; peer++) {
            const int device = topology->gpus[peer].device;
            server->paths[gpu][peer] = topology_path(topology, own->device, device);
            if (above != TOPOLOGY_NONE && topology->devices[device].parent == above)
                server->same_switch[gpu] |= 1U << peer;
        }
    }
    find_rails(server);
    return server;
}

int server_find_port(const struct simulated_server *server, const char *name)
{
    const struct topology *topology = server->probe.topology;
    const size_t length = strcspn(name, ":");
    for (int port = 0; port < topology->port_count; port++)
        if (strncmp(topology->ports[port].name, name, length) == 0 &&
            !topology->ports[port].name[length])
            return port;
    return -1;
}

muster_error server_port_name(const struct simulated_server *server, int port)
{
    const struct nic_port *nic = &server->probe.topology->ports[port];
    return phrase("%s%s", nic->name, nic->kind == PORT_ETHERNET ? "" : ":1");
}

bool fault_is_reported(const struct planted_fault *fault)
{
    const enum effect effect = fault->kind->effect;
    return effect == NVLINKS_DOWN || effect == PCIE_NARROW || effect == UPLINK_NARROW ||
           effect == THROTTLED || effect == GPU_MISSING || effect == NO_GPUDIRECT ||
           effect == PORT_RATE || effect == PORT_NARROW || effect == PORT_DOWN;
}

/* A link trains to fewer lanes, or at a half or a quarter of its speed. Both its ends show it. */
static void degrade_link(struct fake_function *device, const struct planted_fault *fault)
{
    const int halvings = (int)lround(-log2(fault->fraction));
    struct fake_pci_link *now = &device->now;
    if (fault->variant)
        now->generation = (int)fmin(now->generation, device->most.generation - halvings);
    else
        now->width = device->most.width >> halvings;
    device->parent->now = *now;
}

static void break_gpu(struct fake_server *fake, int gpu, const struct planted_fault *fault)
{
    struct fake_gpu *own = &fake->gpus[gpu];
    int links[FAKE_LINKS], count = 0;
    switch (fault->kind->effect) {
    case NVLINKS_DOWN:
        for (int link = 0; link < own->link_count; link++)
            if (own->links[link].peer == FAKE_SWITCH ||
                (own->links[link].peer > gpu && fault->part.gpus >> own->links[link].peer & 1))
                links[count++] = link;
        for (int i = 0; i < count && i < lround(count * (1 - fault->fraction)); i++)
            fake_fail_nvlink(fake, gpu, links[i]);
        break;
    case PCIE_NARROW:
        degrade_link(own->device, fault);
        break;
    case UPLINK_NARROW:
        degrade_link(own->device->parent->parent, fault);
        break;
    case THROTTLED:
        own->clock_reasons =
            NVML_CLOCKS_HARDWARE | (fault->variant ? NVML_CLOCKS_HOT : NVML_CLOCKS_POWER_BRAKE);
        break;
    case GPU_MISSING:
        /* A GPU that falls off the bus stays in sysfs until the next boot. */
        own->device->dead = true;
        own->failure = NVML_GPU_IS_LOST;
        if (fault->onset == 0)
            fake_remove_gpu(fake, gpu);
        break;
    default:
        fake->peermem = false;
        fake->closed_driver = true;
    }
}

static void break_server(const struct simulated_server *server, struct fake_server *fake,
                         const struct planted_fault *fault)
{
    const enum effect effect = fault->kind->effect;
    const bool is_port = effect == PORT_DOWN || effect == PORT_RATE || effect == PORT_NARROW;
    for (int gpu = 0; gpu < fake->gpu_count && !is_port; gpu++)
        if (fault->part.gpus >> gpu & 1)
            break_gpu(fake, gpu, fault);
    for (struct fake_nic *nic = fake->ports; nic < fake->ports + fake->port_count && is_port;
         nic++) {
        const int port = server_find_port(server, *nic->name ? nic->name : nic->interface);
        if (port < 0 || !(fault->part.ports >> port & 1))
            continue;
        if (effect == PORT_DOWN)
            fake_pull_cable(nic);
        else if (effect == PORT_RATE)
            nic->gbps = (int)(nic->gbps * fault->fraction);
        for (int i = 0; i < fake->device_count && effect == PORT_NARROW; i++)
            if (fake->devices[i].parent == nic->device->parent)
                degrade_link(&fake->devices[i], fault);
    }
}

const struct server_probe *probe_host(struct cluster *cluster, int host)
{
    unsigned seen = 0;
    EACH_FAULT (fault, cluster)
        if (fault_is_reported(fault) && fault_is_active(cluster, fault) &&
            host_set_has(&fault->part.hosts, host))
            seen |= 1U << (fault - cluster->faults);
    if (!seen)
        return &cluster->server->probe;
    if (!cluster->probes[seen]) {
        struct fake_server *fake = fake_server_named(cluster->server->kind->name);
        EACH_FAULT (fault, cluster)
            if (seen >> (fault - cluster->faults) & 1)
                break_server(cluster->server, fake, fault);
        CHECK((cluster->probes[seen] = calloc(1, sizeof(struct server_probe))));
        probe_take(cluster->probes[seen], fake);
    }
    return cluster->probes[seen];
}
