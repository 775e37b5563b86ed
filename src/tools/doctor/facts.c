/* Small things that probes and checks share. */
#include "tools/doctor/facts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/format.h"
#include "perf/output/environment.h"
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

void check_report(struct check_ctx *ctx, enum doctor_outcome outcome, const char *subject,
                  const char *fix, const char *evidence, ...)
{
    struct doctor_findings *findings = ctx->findings;
    struct doctor_finding *list = realloc(findings->list, (findings->count + 1) * sizeof *list);
    ctx->out_of_memory |= !list;
    if (!list)
        return;
    findings->list = list;
    findings->totals[outcome]++;
    struct doctor_finding *finding = &list[findings->count++];
    *finding = (struct doctor_finding){.check = ctx->check, .outcome = outcome};
    snprintf(finding->subject, sizeof finding->subject, "%s", subject);
    snprintf(finding->fix, sizeof finding->fix, "%s", fix);
    FORMAT_INTO(finding->evidence, evidence);
    check_set_part(ctx, subject);
}

void check_set_part(struct check_ctx *ctx, const char *name)
{
    const struct doctor_facts *facts = ctx->facts;
    if (ctx->out_of_memory)
        return;
    struct doctor_finding *finding = &ctx->findings->list[ctx->findings->count - 1];
    for (const struct gpu_facts *gpu = facts->gpus; gpu < facts->gpus + facts->gpu_count; gpu++)
        if (strcmp(name, gpu->subject) == 0)
            snprintf(finding->gpu, sizeof finding->gpu, "%s", gpu->nvml.bus);
    for (int i = 0; i < facts->port_count; i++)
        if (strcmp(name, facts->ports[i].name) == 0)
            snprintf(finding->nic, sizeof finding->nic, "%s", facts->ports[i].name);
}

void check_report_default(struct check_ctx *ctx, enum doctor_outcome outcome, const char *evidence,
                          ...)
{
    const struct doctor_findings *findings = ctx->findings;
    if (findings->count && findings->list[findings->count - 1].check == ctx->check)
        return;
    muster_error words;
    FORMAT_INTO(words.text, evidence);
    check_report(ctx, outcome, "", "", "%s", words.text);
}

bool check_may_show(const char *name, const char *value)
{
    char *entry = NULL;
    if (asprintf(&entry, "%s=%s", name, value) < 0)
        return false;
    const bool may = environment_may_record(entry);
    free(entry);
    return may;
}

void check_list_add(muster_error *list, const char *format, ...)
{
    enum { LONG = 300 };
    char item[100];
    FORMAT_INTO(item, format);
    const size_t used = strlen(list->text);
    if (used < LONG)
        error_format(list, "%s%s%s%s", list->text, used ? ", " : "", item,
                     used + strlen(item) + (used ? 2 : 0) < LONG ? "" : ", ...");
}
