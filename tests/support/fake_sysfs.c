/* A fake server's sys/ and proc/, as Linux lays them out. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/fake_server.h"

/* Below the test's folder. */
struct fake_path {
    char text[512];
};

static struct fake_path make_path(const char *format, ...) __attribute__((format(printf, 1, 2)));
static struct fake_path make_path(const char *format, ...)
{
    struct fake_path result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

#define PUT(folder, name, format, ...)                              \
    temp_folder_write(make_path("%s/%s", (folder).text, name).text, \
                      make_path(format "\n", __VA_ARGS__).text)

/* Relative, as the kernel's are, so that it stays within the tree. */
static void link_to(struct fake_path link, struct fake_path target)
{
    for (const char *slash = link.text; (slash = strchr(slash + 1, '/'));)
        target = make_path("../%s", target.text);
    const struct fake_path path = make_path("%s/%s", temp_folder_path(), link.text);
    if (symlink(target.text, path.text) == 0 || errno == EEXIST)
        return;
    temp_folder_write(link.text, ""); /* for the folders above it */
    CHECK(unlink(path.text) == 0 && symlink(target.text, path.text) == 0);
}

static struct fake_path path_of(const struct fake_function *device)
{
    struct fake_path below = make_path("%s", device->bus);
    while (device->parent) {
        device = device->parent;
        below = make_path("%s/%s", device->bus, below.text);
    }
    return make_path("sys/devices/pci%.7s/%s", device->bus, below.text);
}

static void write_cpus(const struct fake_server *server)
{
    const int each = server->cores_per_node;
    CHECK(server->nodes * each <= 64);
    const struct fake_path system = {"sys/devices/system"};
    for (int node = 0; node < server->nodes; node++) {
        const uint64_t cores = (UINT64_MAX >> (64 - each)) << node * each;
        PUT(system, make_path("node/node%d/cpumap", node).text, "%08x,%08x",
            (uint32_t)(cores >> 32), (uint32_t)cores);
    }
    static char text[64 * 128];
    text[0] = '\0';
    for (int core = 0; core < server->nodes * each; core++) {
        PUT(system, make_path("cpu/cpu%d/online", core).text, "%d", 1);
        snprintf(text + strlen(text), 128, "processor\t: %d\n%s\nflags\t\t: fpu%s\n\n", core,
                 server->cpu == FAKE_GRACE ? "CPU implementer\t: 0x41"
                 : server->cpu == FAKE_AMD ? "vendor_id\t: AuthenticAMD"
                                           : "vendor_id\t: GenuineIntel",
                 server->virtual_machine ? " hypervisor" : "");
    }
    temp_folder_write("proc/cpuinfo", text);
    temp_folder_write("proc/meminfo", "MemTotal: 2112000000 kB\nMemAvailable: 2000000000 kB\n");
    if (server->cpu == FAKE_GRACE)
        temp_folder_write("sys/devices/soc0/soc_id", "jep106:036b:0241\n");
}

static void store(uint8_t *config, int offset, uint32_t value)
{
    memcpy(config + offset, &value, sizeof value);
}

static void write_config(const struct fake_server *server, const struct fake_function *device)
{
    enum { EXPRESS = 0x40, ERRORS = 0x100, ACS = 0x148 };
    uint8_t config[4096] = {[0x06] = 0x10, [0x34] = EXPRESS};
    store(config, 0, device->vendor | (uint32_t)device->product << 16);
    store(config, 0x08, device->class << 8);
    store(config, EXPRESS, 0x10 | (2 | device->role << 4) << 16);
    store(config, EXPRESS + 0x0c, device->most.generation | device->most.width << 4);
    store(config, EXPRESS + 0x10, (device->now.generation | device->now.width << 4) << 16);
    store(config, ERRORS, 0x10001);
    if (device->role != FAKE_ENDPOINT) {
        config[0x0e] = 1;
        store(config, 0x18,
              strtol(device->bus + 5, NULL, 16) | device->secondary << 8 |
                  device->subordinate << 16);
        store(config, ERRORS, 0x10001 | ACS << 20);
        store(config, ACS, 0x1000d);
        store(config, ACS + 4, 0x5f | (uint32_t)device->acs << 16);
    }
    if (device->dead)
        memset(config, 0xff, sizeof config);
    FILE *file =
        fopen(make_path("%s/%s/config", temp_folder_path(), path_of(device).text).text, "we");
    CHECK(file);
    fwrite(config, 1, server->unprivileged ? 64 : sizeof config, file);
    CHECK(fclose(file) == 0);
}

static void put_link(struct fake_path folder, const char *which, struct fake_pci_link link)
{
    static const char *const speeds[] = {"Unknown", "2.5", "5.0", "8.0", "16.0", "32.0", "64.0"};
    PUT(folder, make_path("%s_link_speed", which).text, "%s%s", speeds[link.generation],
        link.generation ? " GT/s PCIe" : "");
    PUT(folder, make_path("%s_link_width", which).text, "%d", link.width);
}

static void write_device(const struct fake_server *server, const struct fake_function *device)
{
    const struct fake_path folder = path_of(device);
    PUT(folder, "class", "0x%06x", device->class);
    PUT(folder, "vendor", "0x%04x", device->vendor);
    PUT(folder, "device", "0x%04x", device->product);
    PUT(folder, "numa_node", "%d", device->node);
    put_link(folder, "max", device->most);
    put_link(folder, "current", device->now);
    write_config(server, device);
    link_to(make_path("sys/bus/pci/devices/%s", device->bus), folder);
    if (device->driver) {
        const struct fake_path driver = make_path("sys/bus/pci/drivers/%s", device->driver);
        link_to(make_path("%s/%s", driver.text, device->bus), folder);
        link_to(make_path("%s/driver", folder.text), driver);
    }
    if (server->iommu) {
        const struct fake_path group =
            make_path("sys/kernel/iommu_groups/%td", device - server->devices);
        PUT(group, "type", "%s", server->iommu);
        link_to(make_path("%s/iommu_group", folder.text), group);
    }
}

static struct fake_path add_to_class(const struct fake_nic *port, const char *class,
                                     const char *name)
{
    const struct fake_path folder = make_path("%s/%s/%s", path_of(port->device).text, class, name);
    link_to(make_path("%s/device", folder.text), path_of(port->device));
    link_to(make_path("sys/class/%s/%s", class, name), folder);
    return folder;
}

static void write_interface(const struct fake_nic *port)
{
    const struct fake_path net = add_to_class(port, "net", port->interface);
    PUT(net, "operstate", "%s", port->state[0] == '4' ? "up" : "down");
    PUT(net, "speed", "%d", port->gbps * 1000);
    PUT(net, "mtu", "%d", port->mtu);
    PUT(net, "type", "%d", port->kind == FAKE_INFINIBAND ? 32 : 1);
}

static void write_port(const struct fake_nic *port)
{
    static const char *const layers[] = {
        [FAKE_INFINIBAND] = "InfiniBand", [FAKE_ROCE] = "Ethernet", [FAKE_EFA] = "Unknown"};
    if (port->kind != FAKE_EFA)
        write_interface(port);
    if (port->kind == FAKE_ETHERNET)
        return;
    const int lane = port->gbps / port->lanes;
    const struct fake_path rdma = add_to_class(port, "infiniband", port->name);
    PUT(rdma, "node_type", "%s", port->kind == FAKE_EFA ? "7: unspecified" : "1: CA");
    PUT(rdma, "ports/1/state", "%s", port->state);
    PUT(rdma, "ports/1/phys_state", "%s", port->physical_state);
    PUT(rdma, "ports/1/rate", "%d Gb/sec (%dX %s)", port->gbps, port->lanes,
        lane >= 100  ? "NDR"
        : lane >= 50 ? "HDR"
        : lane >= 25 ? "EDR"
        : lane >= 10 ? "QDR"
                     : "SDR");
    PUT(rdma, "ports/1/link_layer", "%s", layers[port->kind]);
}

void fake_set_nic_counter(const struct fake_nic *port, const char *file, uint64_t value)
{
    const struct fake_path device = path_of(port->device);
    if (strncmp(file, "aer_", strlen("aer_")) == 0)
        PUT(device, file, "Undefined 0\nTOTAL_ERR_%s %" PRIu64,
            strstr(file, "_nonfatal") ? "NONFATAL"
            : strstr(file, "_fatal")  ? "FATAL"
                                      : "COR",
            value);
    else if (strstr(file, "counters/"))
        PUT(make_path("%s/infiniband/%s/ports/1", device.text, port->name), file, "%" PRIu64,
            value);
    else
        PUT(make_path("%s/net/%s", device.text, port->interface), file, "%" PRIu64, value);
}

void fake_set_tcp_counters(uint64_t sent, uint64_t resent)
{
    PUT(make_path("proc/net"), "snmp",
        "Ip: Forwarding DefaultTTL\nIp: 1 64\n"
        "Tcp: RtoAlgorithm RtoMin RtoMax MaxConn ActiveOpens PassiveOpens AttemptFails EstabResets "
        "CurrEstab InSegs OutSegs RetransSegs InErrs OutRsts InCsumErrors\n"
        "Tcp: 1 200 120000 -1 5 6 7 8 9 10 %" PRIu64 " %" PRIu64 " 13 14 15",
        sent, resent);
}

static void zero_counters(const struct fake_nic *port, const char *folder, const char *names)
{
    for (; *names; names += strspn(names, " ")) {
        const int length = (int)strcspn(names, " ");
        fake_set_nic_counter(port, make_path("%s%.*s", folder, length, names).text, 0);
        names += length;
    }
}

void fake_sysfs_add_counters(const struct fake_server *server)
{
    fake_set_tcp_counters(0, 0);
    for (const struct fake_nic *port = server->ports; port < server->ports + server->port_count;
         port++) {
        if (port->device->absent)
            continue;
        if (!server->virtual_machine)
            zero_counters(port, "aer_dev_", "correctable nonfatal fatal");
        if (port->kind == FAKE_EFA)
            zero_counters(port, "hw_counters/", "rx_drops retrans_timeout_events");
        else
            zero_counters(port, "",
                          "carrier_changes statistics/rx_crc_errors statistics/rx_missed_errors");
        if (port->kind == FAKE_INFINIBAND || port->kind == FAKE_ROCE)
            zero_counters(port, "hw_counters/",
                          "local_ack_timeout_err packet_seq_err implied_nak_seq_err "
                          "roce_slow_restart req_transport_retries_exceeded rnr_nak_retry_err");
        if (port->kind == FAKE_INFINIBAND)
            zero_counters(port, "counters/",
                          "link_downed link_error_recovery symbol_error port_rcv_errors "
                          "local_link_integrity_errors excessive_buffer_overrun_errors "
                          "port_xmit_discards");
    }
}

/* Each line of /dev/kmsg starts with its level, its number, and microseconds since the boot. */
static void write_kernel_log(const struct fake_server *server)
{
    static char text[(FAKE_XIDS + 1) * 128];
    snprintf(text, 128, "6,0,0,-;Linux version 6.8.0-generic\n");
    for (int i = 0; i < server->xid_count; i++)
        snprintf(text + strlen(text), 128,
                 "4,%d,%d000000,-;NVRM: Xid (PCI:%.10s): %d, pid=4242, name=python3, Ch 00000008\n",
                 i + 1, 3600 * (i + 1), server->gpus[server->xids[i].gpu].device->bus,
                 server->xids[i].number);
    temp_folder_write("dev/kmsg", text);
}

static void write_driver(const struct fake_server *server)
{
    const struct fake_path modules = {"sys/module"};
    PUT(modules, "nvidia/version", "%s", server->driver_version);
    PUT(make_path("proc/driver/nvidia"), "version",
        "NVRM version: NVIDIA UNIX %s  %s  Release Build",
        server->closed_driver ? "x86_64 Kernel Module" : "Open Kernel Module for x86_64",
        server->driver_version);
    if (server->peermem)
        PUT(modules, "nvidia_peermem/version", "%s", server->driver_version);
    if (server->imex_channel)
        temp_folder_write("dev/nvidia-caps-imex-channels/channel0", "");
}

/* What the tree shows. */
static struct fake_server written;

const char *fake_sysfs(const struct fake_server *server)
{
    temp_folder_remove();
    memcpy(&written, server, sizeof written);
    write_cpus(server);
    temp_folder_write("proc/sys/kernel/osrelease", "6.8.0-generic\n");
    for (int i = 0; i < server->device_count; i++)
        if (!server->devices[i].absent)
            write_device(server, &server->devices[i]);
    for (int i = 0; i < server->port_count; i++)
        if (!server->ports[i].device->absent)
            write_port(&server->ports[i]);
    if (server->driver_version)
        write_driver(server);
    if (!server->unprivileged)
        write_kernel_log(server);
    return temp_folder_path();
}

/* Padding that differs only costs time. */
static bool differ(const void *one, const void *other, size_t size)
{
    return memcmp(one, other, size) != 0;
}

const char *fake_sysfs_update(const struct fake_server *server)
{
    if (access(make_path("%s/sys", temp_folder_path()).text, F_OK) != 0)
        return fake_sysfs(server);

    /* Files that only get new contents are brought up to date. Any other change needs a new tree.
     */
    for (int i = 0; i < server->device_count && i < written.device_count; i++) {
        const struct fake_function *device = &server->devices[i];
        if (!device->absent && differ(&written.devices[i].now, &device->now, sizeof device->now))
            write_device(server, device);
        written.devices[i].now = device->now;
    }
    for (int i = 0; i < server->port_count && i < written.port_count; i++) {
        const struct fake_nic *port = &server->ports[i];
        struct fake_nic *old = &written.ports[i];
        if (!port->device->absent && differ(old, port, sizeof *port))
            write_port(port);
        memcpy(&old->gbps, &port->gbps, sizeof *port - offsetof(struct fake_nic, gbps));
    }
    memcpy(written.gpus, server->gpus, sizeof written.gpus);
    return differ(&written, server, sizeof written) ? fake_sysfs(server) : temp_folder_path();
}
