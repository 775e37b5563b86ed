/* Looking things up in the doctor's facts. */
#include "tools/doctor/facts.h"

#include <stdio.h>
#include <string.h>

#include "topology/probe/sysfs.h"

void facts_begin_step(void *facts, const char *text)
{
    struct doctor_facts *shared = facts;
    snprintf(shared->step, sizeof shared->step, "%s", text);
    shared->step_count++;
}

muster_error facts_read_line(const char *folder, const char *file)
{
    muster_error line;
    sysfs_line(line.text, sizeof line.text, "%s/%s", folder, file);
    return line;
}

const struct pci_facts *facts_find_device(const struct doctor_facts *facts, const char *bus)
{
    for (int i = 0; i < facts->device_count; i++)
        if (strcmp(facts->devices[i].pci.bus, bus) == 0)
            return &facts->devices[i];
    return NULL;
}

int facts_count_devices(const struct doctor_facts *facts, enum pci_kind kind)
{
    int count = 0;
    for (int i = 0; i < facts->device_count; i++)
        count += facts->devices[i].pci.kind == kind;
    return count;
}

int facts_usable_ports(const struct doctor_facts *facts)
{
    int count = 0;
    for (int i = 0; i < facts->port_count; i++)
        count += facts->ports[i].usable;
    return count;
}

bool facts_has_switches(const struct doctor_facts *facts)
{
    bool switched = facts_count_devices(facts, PCI_KIND_NVSWITCH) > 0;
    for (int i = 0; i < facts->gpu_count; i++)
        switched |= facts->gpus[i].switched;
    return switched;
}

bool facts_expects_gpus(const struct doctor_facts *facts)
{
    return facts->has_gpu_evidence || facts->has_nvml || facts->cuda_result != CUDA_NO_LIBRARY ||
           facts_count_devices(facts, PCI_KIND_GPU) ||
           facts_count_devices(facts, PCI_KIND_NVSWITCH);
}
