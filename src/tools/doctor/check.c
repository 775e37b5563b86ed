/* How a check reports its findings. */
#include "tools/doctor/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/format.h"
#include "common/list.h"
#include "perf/output/environment.h"

void check_report(struct check_ctx *ctx, enum doctor_outcome outcome, const char *subject,
                  const char *fix, const char *evidence, ...)
{
    struct doctor_findings *findings = ctx->findings;
    struct doctor_finding finding = {.check = ctx->check, .outcome = outcome};
    snprintf(finding.subject, sizeof finding.subject, "%s", subject);
    snprintf(finding.fix, sizeof finding.fix, "%s", fix);
    FORMAT_INTO(finding.evidence, evidence);
    findings->totals[outcome]++;
    if (list_append(&findings->list, &findings->count, &finding, sizeof finding, NULL) != MUSTER_OK)
        ctx->out_of_memory = true;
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
