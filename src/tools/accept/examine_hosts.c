#include "tools/accept/examine_hosts.h"

#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "tools/evidence/inventory.h"
#include "topology/sources.h"
#include "transport/net/provider.h"

enum { MAX_FINDINGS = 12, DOCTOR_QUESTIONS = 6 };

/* One page of the findings of one process's doctor: faults first, then warnings. Plain bytes. */
struct doctor_page {
    char host[HOST_NAME_SIZE];
    muster_error failure;
    bool driver_fails;
    int skipped; /* findings that are on earlier pages, and have yet to be skipped */
    int count;
    struct {
        char check[24];
        struct doctor_finding finding;
    } items[MAX_FINDINGS];
};

_Static_assert(sizeof(struct doctor_page) <= BOOTSTRAP_MAX_BYTES, "one exchange takes it");

#define COPY(field, object, key) snprintf(field, sizeof(field), "%s", json_field_text(object, key))

static void add_findings(struct doctor_page *page, const json_t *document, const char *outcome)
{
    const bool faults = strcmp(outcome, "fault") == 0;
    for (size_t i = 0; i < json_field_count(document, "findings") && page->count < MAX_FINDINGS;
         i++) {
        const json_t *found = json_field_item(document, "findings", i);
        if (!json_field_is(found, "outcome", outcome) || page->skipped-- > 0)
            continue;
        struct doctor_finding *finding = &page->items[page->count].finding;
        COPY(page->items[page->count].check, found, "check");
        page->count++;
        finding->outcome = faults ? OUTCOME_FAULT : OUTCOME_WARNING;
        COPY(finding->subject, found, "subject");
        COPY(finding->evidence, found, "evidence");
        COPY(finding->fix, found, "fix");
        COPY(finding->gpu, found, "gpu");
        COPY(finding->nic, found, "nic");
        page->driver_fails |= faults && (json_field_is(found, "check", "driver") ||
                                         json_field_is(found, "check", "cuda"));
    }
}

static muster_status run_doctor(const struct acceptance *acceptance, struct process_group *group,
                                const char *self, struct doctor_page *page, json_t **document,
                                muster_error *error)
{
    const double seconds = acceptance->options.timeout_seconds;
    char file[PATH_MAX], timeout[32];
    snprintf(timeout, sizeof timeout, "-T%g", seconds < 3600 ? seconds : 3600);
    char *arguments[] = {(char *)self, "doctor", "--json", timeout, NULL};
    struct child_job child_job = {.limit_seconds = 30 + DOCTOR_QUESTIONS * seconds,
                                  .independent = true};
    if (self && child_job_temp_path(&child_job, "doctor.json", file, &page->failure) == MUSTER_OK) {
        child_job.arguments = arguments;
        child_job.output = file;
    }
    TRY(child_job_run(&child_job, group, error));
    *document = child_job.output ? json_load_file(file, 0, NULL) : NULL;
    child_job_close(&child_job);
    if (child_job.output && !*document)
        error_format(&page->failure, "%s",
                     *child_job.reason.text ? child_job.reason.text : "it said nothing");
    return MUSTER_OK;
}

static void keep_page(struct acceptance *acceptance, const struct doctor_page *page,
                      enum accept_phase phase)
{
    if (*page->failure.text)
        error_format(&acceptance->doctor_failure, "%s: %s", page->host, page->failure.text);
    for (int i = 0; i < page->count; i++) {
        struct doctor_finding finding = page->items[i].finding;
        finding.check = page->items[i].check;
        acceptance_add_finding(acceptance, page->host, &finding, phase);
    }
}

/* `all` is NULL except in process 0. */
static muster_status gather_pages(struct acceptance *acceptance, struct process_group *group,
                                  struct doctor_page *mine, const json_t *document,
                                  struct doctor_page *all, enum accept_phase phase,
                                  muster_error *error)
{
    for (int page_number = 0, more = true; more; page_number++) {
        mine->skipped = page_number * MAX_FINDINGS;
        mine->count = 0;
        add_findings(mine, document, "fault");
        add_findings(mine, document, "warning");
        TRY(process_group_all_gather(group, mine, sizeof *mine, all, error));
        if (all && page_number == 0 && phase == BEFORE_LOAD)
            acceptance->doctor = json_array();
        more = false;
        for (int process = 0; all && process < group->launch.processes; process++) {
            keep_page(acceptance, &all[process], phase);
            more |= all[process].count == MAX_FINDINGS;
        }
        TRY(process_group_broadcast(group, &more, sizeof more, error));
    }
    acceptance->doctor_ran[phase] = all != NULL;
    return MUSTER_OK;
}

/* Counts the NICs that a job would find. */
static void count_nics(struct host_inventory *inventory, const struct local_settings *settings)
{
    const struct log quiet = {0};
    const struct net_provider_ops *ops = settings->ib_disable ? NULL : &net_provider_verbs;
    struct net_provider *provider = NULL;
    muster_error why;
    if (!ops || ops->open(&provider, settings, &quiet, &why) != MUSTER_OK) {
        ops = &net_provider_tcp;
        if (ops->open(&provider, settings, &quiet, &why) != MUSTER_OK)
            return;
    }
    muster_error names = {""};
    for (const struct nic *nic = provider->nics; nic < provider->nics + provider->nic_count; nic++)
        if (!nic->last_resort)
            error_format(&names, "%s%s%s", names.text, inventory->nics++ ? " " : "", nic->name);
    snprintf(inventory->nic_names, sizeof inventory->nic_names, "%.159s", names.text);
    ops->close(provider);
}

static muster_status count_gpus(struct acceptance *acceptance, struct host_inventory *inventory,
                                const struct local_settings *settings, muster_error *error)
{
    TRY(topology_probe(&acceptance->topology,
                       &(struct probe_options){.overlay = settings->topo_file}, error));
    host_inventory_from_topology(inventory, acceptance->topology);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int listed = list && *list && *list != '-';
    for (const char *letter = list; listed && *letter; letter++)
        listed += *letter == ',';
    if (list && listed < inventory->gpus_visible)
        inventory->gpus_visible = listed;
    return MUSTER_OK;
}

/* A driver that has failed the doctor might hang this process. */
static void take_inventory(struct acceptance *acceptance, struct host_inventory *inventory,
                           const struct doctor_page *page)
{
    const struct local_settings *settings = &acceptance->options.local;
    muster_error error = {"its driver does not work"};
    snprintf(inventory->host_id, sizeof inventory->host_id, "%.64s", settings->host_id);
    count_nics(inventory, settings);
    if (!acceptance->options.on_cpu &&
        (page->driver_fails || count_gpus(acceptance, inventory, settings, &error) != MUSTER_OK))
        snprintf(inventory->failure, sizeof inventory->failure, "%.199s", error.text);
}

muster_status count_local_processes(const struct acceptance *acceptance,
                                    struct process_group *group, int *processes,
                                    muster_error *error)
{
    uint64_t hosts[group->launch.processes];
    const uint64_t mine = host_hash(&acceptance->options.local);
    TRY(process_group_all_gather(group, &mine, sizeof mine, hosts, error));
    for (int process = group->launch.processes - 1; process >= 0; process--)
        if (hosts[process] == mine)
            *processes = process < group->launch.process ? 0 : *processes + 1;
    return MUSTER_OK;
}

muster_status examine_hosts(struct acceptance *acceptance, struct process_group *group,
                            const char *self, enum accept_phase phase, muster_error *error)
{
    struct doctor_page page = {0};
    struct host_inventory mine = {0};
    host_name(page.host);
    host_name(mine.host);
    TRY(count_local_processes(acceptance, group, &mine.processes, error));
    const bool runs_doctor = mine.processes > 0 || parse_environment("CUDA_VISIBLE_DEVICES");
    json_t *document = NULL;
    TRY(run_doctor(acceptance, group, runs_doctor ? self : NULL, &page, &document, error));
    const bool is_process_0 = group->launch.process == 0;
    struct doctor_page *all = is_process_0 ? calloc(group->launch.processes, sizeof *all) : NULL;
    const muster_status status =
        is_process_0 && !all ? FAIL_MEMORY(error, "out of host memory")
                             : gather_pages(acceptance, group, &page, document, all, phase, error);
    free(all);
    json_decref(document);
    TRY(status);
    if (phase == AFTER_LOAD)
        return MUSTER_OK;
    if (mine.processes > 0)
        take_inventory(acceptance, &mine, &page);
    acceptance->hosts = calloc((size_t)group->launch.processes, sizeof mine);
    if (!acceptance->hosts)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    TRY(process_group_all_gather(group, &mine, sizeof mine, acceptance->hosts, error));
    for (int process = 0; process < group->launch.processes; process++)
        if (acceptance->hosts[process].processes > 0)
            acceptance->hosts[acceptance->host_count++] = acceptance->hosts[process];
    const bool asks_driver = runs_doctor && !page.driver_fails && !acceptance->options.on_cpu;
    return inventory_gather(group, acceptance->options.line, asks_driver, &acceptance->inventory,
                            error);
}
