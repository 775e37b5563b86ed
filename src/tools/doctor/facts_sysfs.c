/* What the kernel says: the kind of machine, the PCI tree, and the RDMA ports. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/parse.h"
#include "common/settings/name_filter.h"
#include "common/sizes.h"
#include "perf/run/gpu_assignment.h"
#include "tools/doctor/facts.h"
#include "topology/probe/sysfs.h"

enum { CLASS_DISPLAY = 0x03, CLASS_VGA = 0x0300, CLASS_NVSWITCH = 0x0680 };
enum { CLASS_ETHERNET = 0x0200, CLASS_INFINIBAND = 0x0207 };

static int by_version(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* In natural order. Free it with globfree. */
static glob_t find(const char *folder, const char *pattern)
{
    char path[2 * PATH_MAX];
    glob_t found = {0};
    snprintf(path, sizeof path, "%s/%s", folder, pattern);
    if (glob(path, GLOB_NOSORT, NULL, &found) == 0)
        qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, by_version);
    return found;
}

static long read_number(const char *folder, const char *file)
{
    return sysfs_number(0, "%s/%s", folder, file);
}

static struct pcie_link read_link(const char *folder, const char *speed, const char *width)
{
    const long rate = read_number(folder, speed); /* 2.5, 5, 8, 16 ... GT/s */
    const long lanes = read_number(folder, width);
    const int generation = rate >= 8 ? 63 - __builtin_clzl(rate) : rate == 5 ? 2 : rate == 2;
    return lanes > 0 && lanes <= 32 ? (struct pcie_link){generation, (int)lanes}
                                    : (struct pcie_link){0};
}

/* Anyone may read the first 64 bytes. Extended capabilities form a chain from 0x100. */
static void read_config(const char *folder, struct pci_facts *function)
{
    enum { CLASS = 0x08, PRIVILEGED = 0x40, EXTENDED = 0x100, MAX_HOPS = 960, ACS_ID = 0x000d };
    char path[PATH_MAX + 8];
    uint32_t word = 0;
    snprintf(path, sizeof path, "%s/config", folder);
    function->acs = UNKNOWN;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;

    /* Not by the vendor, which is all ones in a healthy virtual function too. */
    function->dead = pread(file, &word, 4, CLASS) == 4 && word == UINT32_MAX;
    if (function->kind == PCI_KIND_SWITCH && pread(file, &word, 4, PRIVILEGED) == 4) {
        function->acs = 0;
        uint16_t control = 0;
        for (off_t at = EXTENDED, hops = 0;
             at >= EXTENDED && hops < MAX_HOPS && pread(file, &word, 4, at) == 4;
             at = word >> 20 & 0xffc, hops++)
            if ((word & 0xffff) == ACS_ID && pread(file, &control, 2, at + 6) == 2)
                function->acs = control;
    }
    close(file);
}

/* Adds the function at a path without links, and the bridges above it. Returns its index. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int add_function(struct doctor_facts *facts, const char *folder, enum pci_kind kind)
{
    const char *name = basename(folder);
    const struct pci_facts *known = facts_find_device(facts, name);
    if (known)
        return (int)(known - facts->devices);
    if (!facts_exists(folder, "class") || !facts_exists(folder, "vendor"))
        return UNKNOWN;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", (int)(name - folder - 1), folder);
    const int parent = add_function(facts, path, PCI_KIND_SWITCH);
    if (facts->device_count == FACTS_MAX_DEVICES)
        return UNKNOWN;

    facts_begin_step(facts, "reading the PCI device %s", name);
    struct pci_facts *function = &facts->devices[facts->device_count];
    *function = (struct pci_facts){
        .kind = kind,
        .parent = parent,
        .depth = parent == UNKNOWN ? 0 : facts->devices[parent].depth + 1,
        .product = read_number(folder, "device"),
        .is_display = read_number(folder, "class") >> 8 == CLASS_VGA,
        .max = read_link(folder, "max_link_speed", "max_link_width"),
        .current = read_link(folder, "current_link_speed", "current_link_width")};
    snprintf(function->bus, sizeof function->bus, "%s", name);
    read_config(folder, function);

    char target[PATH_MAX] = "";
    snprintf(path, sizeof path, "%s/driver", folder);
    if (readlink(path, target, sizeof target - 1) > 0)
        snprintf(function->driver, sizeof function->driver, "%s", basename(target));
    const muster_error type = facts_read_line(folder, "iommu_group/type");
    if (facts_exists(folder, "iommu_group"))
        snprintf(function->iommu, sizeof function->iommu, "%.15s", *type.text ? type.text : "?");
    return facts->device_count++;
}

/* An Ethernet card may be run without RDMA, but not without a driver. */
static enum pci_kind kind_of(const char *folder)
{
    const long vendor = read_number(folder, "vendor");
    const long class = read_number(folder, "class") >> 8;
    if (vendor == VENDOR_NVIDIA && class >> 8 == CLASS_DISPLAY)
        return PCI_KIND_GPU;
    if (vendor == VENDOR_NVIDIA && class == CLASS_NVSWITCH)
        return PCI_KIND_NVSWITCH;
    if (vendor == VENDOR_MELLANOX &&
        (class == CLASS_INFINIBAND || (class == CLASS_ETHERNET && !facts_exists(folder, "driver"))))
        return PCI_KIND_NIC;
    return PCI_KIND_OTHER;
}

static void find_cards(const char *root, struct doctor_facts *facts)
{
    glob_t devices = find(root, "sys/bus/pci/devices/*");
    for (size_t i = 0; i < devices.gl_pathc; i++) {
        char real[PATH_MAX];
        const char *folder = devices.gl_pathv[i];
        const enum pci_kind kind = kind_of(folder);
        if (kind != PCI_KIND_OTHER && !facts_exists(folder, "physfn") && realpath(folder, real))
            add_function(facts, real, kind);
    }
    globfree(&devices);
}

/* States read as "4: ACTIVE" and "5: LinkUp". */
static void add_port(struct doctor_facts *facts, const char *device, const char *folder)
{
    enum { DOWN = 1, ACTIVE = 4 };
    struct port_facts *port = &facts->ports[facts->port_count];
    *port =
        (struct port_facts){.number = (int)strtol(basename(folder), NULL, 10), .function = UNKNOWN};
    snprintf(port->device, sizeof port->device, "%s", basename(device));
    snprintf(port->name, sizeof port->name, "%.27s:%u", basename(device), (uint8_t)port->number);
    facts_begin_step(facts, "reading the state of %s", port->name);
    const muster_error state = facts_read_line(folder, "state");
    const muster_error physical = facts_read_line(folder, "phys_state");
    const muster_error rate = facts_read_line(folder, "rate");
    const muster_error layer = facts_read_line(folder, "link_layer");
    snprintf(port->state, sizeof port->state, "%.20s, %.40s",
             state.text + strspn(state.text, "0123456789: "),
             physical.text + strspn(physical.text, "0123456789: "));
    snprintf(port->rate, sizeof port->rate, "%.47s", rate.text);
    port->linked = strtol(state.text, NULL, 10) > DOWN;
    port->active = strtol(state.text, NULL, 10) == ACTIVE;
    port->gbps = (int)strtol(rate.text, NULL, 10);
    port->infiniband = strcmp(layer.text, "InfiniBand") == 0;
    port->times_down = (int)read_number(folder, "counters/link_downed");

    char path[PATH_MAX];
    char real[PATH_MAX];
    snprintf(path, sizeof path, "%s/device", device);
    port->card_functions = sysfs_card_functions(device);
    if (realpath(path, real))
        port->function = add_function(facts, real, PCI_KIND_NIC);
    port->left_out = sysfs_port_manages_switches(device, port->number) ||
                     !name_filter_allows(facts->settings.ib_hca, port->device, port->number);
    facts->port_count++;
}

static void find_ports(const char *root, struct doctor_facts *facts)
{
    glob_t devices = find(root, "sys/class/infiniband/*");
    for (size_t i = 0; i < devices.gl_pathc; i++) {
        glob_t ports = find(devices.gl_pathv[i], "ports/*");
        for (size_t j = 0; j < ports.gl_pathc && facts->port_count < FACTS_MAX_PORTS; j++)
            add_port(facts, devices.gl_pathv[i], ports.gl_pathv[j]);
        globfree(&ports);
    }
    globfree(&devices);
}

/* A container lacks the files of other GPUs, and a batch job's control group denies them. */
static void find_confinement(const char *root, struct doctor_facts *facts)
{
    static const char *const marks[] = {".dockerenv", "run/.containerenv", ".singularity.d"};
    static const char *const variables[] = {"KUBERNETES_SERVICE_HOST", "NVIDIA_VISIBLE_DEVICES",
                                            "container"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        facts->confined |= facts_exists(root, marks[i]);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        facts->confined |= parse_environment(variables[i]) != NULL;
    glob_t files = find(root, "dev/nvidia[0-9]*");
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const bool allowed = access(files.gl_pathv[i], R_OK | W_OK) == 0;
        facts->device_files += allowed;
        facts->confined |= !allowed;
    }
    globfree(&files);
    files = find(root, "dev/nvidia-caps-imex-channels/channel*");
    facts->has_imex_channel = files.gl_pathc > 0;
    globfree(&files);
}

void facts_read_sysfs(const struct doctor_host *host, struct doctor_facts *facts)
{
    const char *root = host->root;
    facts_begin_step(facts, "reading /proc and /sys");
    facts->virtual_machine = sysfs_is_virtual(root);
    facts->has_gpu_evidence = gpu_assignment_find_gpu_evidence(root) != NULL;
    find_confinement(root, facts);
    find_cards(root, facts);
    find_ports(root, facts);
}
