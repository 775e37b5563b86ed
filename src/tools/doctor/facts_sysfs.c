/* The health of PCI devices and RDMA ports, and the kind of machine, as the kernel shows them. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/parse.h"
#include "common/settings/name_filter.h"
#include "common/sizes.h"
#include "counters/read_network.h"
#include "perf/run/gpu_assignment.h"
#include "tools/doctor/facts.h"
#include "topology/probe/sysfs.h"

static struct pcie_link read_link(const char *folder, const char *which)
{
    const long rate = sysfs_number(0, "%s/%s_link_speed", folder, which); /* 2.5, 5, 8 ... GT/s */
    const long lanes = sysfs_number(0, "%s/%s_link_width", folder, which);
    const int generation = rate >= 8 ? 63 - __builtin_clzl(rate) : rate == 5 ? 2 : rate == 2;
    return lanes > 0 && lanes <= 32 ? (struct pcie_link){generation, (int)lanes}
                                    : (struct pcie_link){0};
}

/* From a function's configuration space, of which only root may read more than 64 bytes. */
static bool read_config(const char *folder, off_t offset, uint32_t *word)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/config", folder);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const bool ok = file >= 0 && pread(file, word, sizeof *word, offset) == sizeof *word;
    if (file >= 0)
        close(file);
    return ok;
}

static int read_acs(const char *folder)
{
    enum { PRIVILEGED = 0x40, EXTENDED = 0x100, MAX_HOPS = 960, ACS_ID = 0x000d };
    uint32_t word = 0;
    if (!read_config(folder, PRIVILEGED, &word))
        return UNKNOWN;
    /* Extended capabilities form a chain. */
    for (off_t at = EXTENDED, hops = 0;
         at >= EXTENDED && hops < MAX_HOPS && read_config(folder, at, &word);
         at = word >> 20 & 0xffc, hops++)
        if ((word & 0xffff) == ACS_ID)
            return read_config(folder, at + 4, &word) ? (int)(word >> 16) : 0;
    return 0;
}

static void add_device(void *context, const struct pci_device *pci)
{
    enum { CLASS_REGISTER = 0x08, CLASS_VGA = 0x0300 };
    struct doctor_facts *facts = context;
    char folder[PATH_MAX], path[PATH_MAX + 8], target[PATH_MAX] = "";
    snprintf(folder, sizeof folder, "%s/sys/bus/pci/devices/%s", facts->probe.root, pci->bus);
    probe_step(&facts->probe, "reading the PCI device %s", pci->bus);
    uint32_t class = 0;
    struct pci_facts *device = &facts->devices[facts->device_count];
    *device = (struct pci_facts){
        .pci = *pci,
        /* Not by the vendor, which is all ones in a healthy virtual function too. */
        .dead = read_config(folder, CLASS_REGISTER, &class) && class == UINT32_MAX,
        .is_display = sysfs_number(0, "%s/class", folder) >> 8 == CLASS_VGA,
        .is_rdma_card = sysfs_is_rdma_card(folder),
        .max = read_link(folder, "max"),
        .current = read_link(folder, "current")};
    snprintf(path, sizeof path, "%s/driver", folder);
    if (readlink(path, target, sizeof target - 1) > 0)
        snprintf(device->driver, sizeof device->driver, "%s", basename(target));
    if (!*sysfs_line(device->iommu, sizeof device->iommu, "%s/iommu_group/type", folder) &&
        sysfs_exists("%s/iommu_group", folder))
        *device->iommu = '?';

    snprintf(path, sizeof path, "%s/..", folder);
    sysfs_pci_function(path, device->slot_bus);
    if (*device->slot_bus) {
        probe_step(&facts->probe, "reading the PCI device %s", device->slot_bus);
        device->slot_max = read_link(path, "max");
        device->slot_acs = read_acs(path);
    }
    facts->device_count++;
}

/* States read as "4: ACTIVE" and "5: LinkUp". */
static void add_port(void *context, const struct nic_port *found, const char *folder)
{
    enum { DOWN = 1 };
    struct doctor_facts *facts = context;
    const int number = found->number;
    if (facts->port_count == FACTS_MAX_PORTS)
        return;
    struct port_facts *port = &facts->ports[facts->port_count];
    char state[32], physical[48];
    sysfs_line(state, sizeof state, "%s/ports/%d/state", folder, number);
    sysfs_line(physical, sizeof physical, "%s/ports/%d/phys_state", folder, number);
    *port = (struct port_facts){
        .number = number,
        /* A subfunction or a software device is not judged by the PCI function above it. */
        .function = sysfs_exists("%s/device/class", folder) ? found->device : UNKNOWN,
        .card_functions = sysfs_card_functions(folder),
        .infiniband = found->kind == PORT_INFINIBAND,
        .linked = strtol(state, NULL, 10) > DOWN,
        .active = !found->down,
        .gbps = (int)(found->mbps / 1000),
        .times_down = (int)sysfs_number(0, "%s/ports/%d/counters/link_downed", folder, number),
        .left_out = sysfs_port_manages_switches(folder, number) ||
                    !name_filter_allows(facts->settings.ib_hca, basename(folder), number)};
    snprintf(port->device, sizeof port->device, "%s", basename(folder));
    snprintf(port->name, sizeof port->name, "%.27s:%u", basename(folder), (uint8_t)number);
    snprintf(port->state, sizeof port->state, "%.20s, %.40s", state + strspn(state, "0123456789: "),
             physical + strspn(physical, "0123456789: "));
    sysfs_line(port->rate, sizeof port->rate, "%s/ports/%d/rate", folder, number);
    facts->port_count++;
}

/* A container lacks the files of other GPUs, and a batch job's control group denies them. */
static void find_confinement(const char *root, struct doctor_facts *facts)
{
    static const char *const marks[] = {".dockerenv", "run/.containerenv", ".singularity.d"};
    static const char *const variables[] = {"KUBERNETES_SERVICE_HOST", "NVIDIA_VISIBLE_DEVICES",
                                            "container"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        facts->confined |= sysfs_exists("%s/%s", root, marks[i]);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        facts->confined |= parse_environment(variables[i]) != NULL;
    glob_t files = sysfs_list("%s/dev/nvidia[0-9]*", root);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const bool allowed = access(files.gl_pathv[i], R_OK | W_OK) == 0;
        facts->device_files += allowed;
        facts->confined |= !allowed;
    }
    globfree(&files);
    files = sysfs_list("%s/dev/nvidia-caps-imex-channels/channel*", root);
    facts->has_imex_channel = files.gl_pathc > 0;
    globfree(&files);
}

void facts_read_sysfs(const struct doctor_host *host, struct doctor_facts *facts)
{
    static const struct probe_observer observer = {
        .step = facts_begin_step, .pci_device = add_device, .rdma_port = add_port};
    const char *root = host->root;
    facts->probe.observer = &observer;
    facts_begin_step(facts, "reading /proc and /sys");
    facts->virtual_machine = sysfs_is_virtual(root);
    facts->has_gpu_evidence = gpu_assignment_find_gpu_evidence(root) != NULL;
    find_confinement(root, facts);
    probe_cpus(&facts->probe);
    probe_bus(&facts->probe);
    probe_ports(&facts->probe);
    facts_read_xids(host, facts);

    struct network_reader reader = {.root = root, .table = &facts->nic_counters};
    facts_begin_step(facts, "reading the NICs' error counters");
    network_reader_open(&reader);
    network_reader_close(&reader);
}
