/* Small things that probes and checks share. */
#include "tools/doctor/facts.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/format.h"
#include "perf/output/environment.h"
#include "topology/sysfs.h"

void chart_ask(struct chart *chart, const char *format, ...)
{
    FORMAT_INTO(chart->question, format);
    chart->questions++;
}

muster_error chart_read(const char *folder, const char *file)
{
    muster_error line;
    sysfs_line(line.text, sizeof line.text, "%s/%s", folder, file);
    return line;
}

bool chart_exists(const char *folder, const char *file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    return access(path, F_OK) == 0;
}

const struct pci_function *chart_function(const struct chart *chart, const char *bus)
{
    for (int i = 0; i < chart->function_count; i++)
        if (strcmp(chart->functions[i].bus, bus) == 0)
            return &chart->functions[i];
    return NULL;
}

int chart_count(const struct chart *chart, enum pci_kind kind)
{
    int count = 0;
    for (int i = 0; i < chart->function_count; i++)
        count += chart->functions[i].kind == kind;
    return count;
}

int chart_usable_ports(const struct chart *chart)
{
    int count = 0;
    for (int i = 0; i < chart->port_count; i++)
        count += chart->ports[i].usable;
    return count;
}

bool chart_has_switches(const struct chart *chart)
{
    bool switched = chart_count(chart, PCI_KIND_NVSWITCH) > 0;
    for (int i = 0; i < chart->gpu_count; i++)
        switched |= chart->gpus[i].switched;
    return switched;
}

bool chart_expects_gpus(const struct chart *chart)
{
    return chart->has_traces || chart->has_nvml || chart->cuda_result != CUDA_NO_LIBRARY ||
           chart_count(chart, PCI_KIND_GPU) || chart_count(chart, PCI_KIND_NVSWITCH);
}

void visit_report(struct visit *visit, enum outcome outcome, const char *subject, const char *fix,
                  const char *evidence, ...)
{
    struct findings *findings = visit->findings;
    struct finding *list = realloc(findings->list, (findings->count + 1) * sizeof *list);
    visit->out_of_memory |= !list;
    if (!list)
        return;
    findings->list = list;
    findings->totals[outcome]++;
    struct finding *finding = &list[findings->count++];
    *finding = (struct finding){.check = visit->check, .outcome = outcome};
    snprintf(finding->subject, sizeof finding->subject, "%s", subject);
    snprintf(finding->fix, sizeof finding->fix, "%s", fix);
    FORMAT_INTO(finding->evidence, evidence);
    visit_name_part(visit, subject);
}

void visit_name_part(struct visit *visit, const char *name)
{
    const struct chart *chart = visit->chart;
    if (visit->out_of_memory)
        return;
    struct finding *finding = &visit->findings->list[visit->findings->count - 1];
    for (const struct gpu_chart *gpu = chart->gpus; gpu < chart->gpus + chart->gpu_count; gpu++)
        if (strcmp(name, gpu->subject) == 0)
            snprintf(finding->gpu, sizeof finding->gpu, "%s", gpu->bus);
    for (int i = 0; i < chart->port_count; i++)
        if (strcmp(name, chart->ports[i].name) == 0)
            snprintf(finding->nic, sizeof finding->nic, "%s", chart->ports[i].name);
}

void visit_conclude(struct visit *visit, enum outcome outcome, const char *evidence, ...)
{
    const struct findings *findings = visit->findings;
    if (findings->count && findings->list[findings->count - 1].check == visit->check)
        return;
    muster_error words;
    FORMAT_INTO(words.text, evidence);
    visit_report(visit, outcome, "", "", "%s", words.text);
}

bool chart_may_show(const char *name, const char *value)
{
    char *entry = NULL;
    if (asprintf(&entry, "%s=%s", name, value) < 0)
        return false;
    const bool may = environment_may_record(entry);
    free(entry);
    return may;
}

void list_add(muster_error *list, const char *format, ...)
{
    enum { LONG = 300 };
    char item[100];
    FORMAT_INTO(item, format);
    const size_t used = strlen(list->text);
    if (used < LONG)
        error_format(list, "%s%s%s%s", list->text, used ? ", " : "", item,
                     used + strlen(item) + (used ? 2 : 0) < LONG ? "" : ", ...");
}
