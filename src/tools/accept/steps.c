/* The steps of an acceptance. All processes run them, and process 0 makes the decisions. */
#include "tools/accept/steps.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "common/parse.h"
#include "counters/watch.h"
#include "tools/evidence/inventory.h"
#include "tools/judge/thresholds/accept_threshold.h"
#include "topology/sources.h"
#include "transport/net/provider.h"

/* ---- Each host by itself: the doctor's findings, and its GPUs and NICs */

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

/* If this process is the first on its host, sets `processes` to the number of processes there. */
static muster_status count_local_processes(const struct acceptance *acceptance,
                                           struct process_group *group, int *processes,
                                           muster_error *error)
{
    uint64_t hosts[BOOTSTRAP_MAX_RANKS];
    const uint64_t mine = host_hash(&acceptance->options.local);
    TRY(process_group_all_gather(group, &mine, sizeof mine, hosts, error));
    for (int process = group->launch.processes - 1; process >= 0; process--)
        if (hosts[process] == mine)
            *processes = process < group->launch.process ? 0 : *processes + 1;
    return MUSTER_OK;
}

/* Runs the doctor, and then takes the inventories, which every process gets. */
static muster_status examine_hosts(struct acceptance *acceptance, struct process_group *group,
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

/* ---- Links and benchmarks, and the order of all steps */

enum { MAX_WORDS = 20, SHARING_RANKS = 8, SLOW_LINKS_GBPS = 70 };

/* Every step has its own timeout. This limit is for a step whose timeout does not work. */
enum { STEP_SECONDS = 1800 };

/*
 * The collectives of a soak take turns, so that each is timed both early and late. A turn is short
 * enough for its results to fit in memory.
 */
enum { MIN_SECONDS_FOR_TWO_TURNS = 8, LONGEST_TURN_SECONDS = 60 };

struct step_context {
    struct acceptance *acceptance;
    struct process_group *group;
    const struct step_programs *programs;
    uint64_t began;
    int gpus; /* of each process */
    uint64_t last_size;
    struct counter_watch *watch;
};

/* A step that would watch the counters leaves that to this process, which outlives a crash. */
static const struct env_variable no_counters = {"MUSTER_COUNTERS", "0"};

/* For a step that prints its JSON, which NCCL's log must stay out of. */
static struct env_changes printing_step_variables(void)
{
    return (struct env_changes){parse_environment("NCCL_DEBUG_FILE") ? 1 : 2,
                                {no_counters, {"NCCL_DEBUG_FILE", "/dev/stderr"}}};
}

struct step_arguments {
    char *arguments[MAX_WORDS + 1];
    char words[MAX_WORDS][PATH_MAX + 2];
    int count;
    bool prints_when_stopped; /* its JSON counts even if the acceptance is interrupted */
};

__attribute__((format(printf, 2, 3))) static void add_argument(struct step_arguments *line,
                                                               const char *format, ...)
{
    FORMAT_INTO(line->words[line->count], format);
    line->arguments[line->count] = line->words[line->count];
    line->count++;
}

muster_status steps_find_programs(struct step_programs *programs, muster_error *error)
{
    if (!realpath("/proc/self/exe", programs->self))
        return FAIL_ERRNO(error, "cannot find this program in /proc");
    for (int i = 0; i < SWEEP_COUNT; i++)
        TRY(child_find(operation_names[sweep_collectives[i]], programs->benchmarks[i], error));
    return MUSTER_OK;
}

static void print_step(const struct step_context *context, const char *step, const char *detail)
{
    if (context->group->launch.process == 0)
        fprintf(stderr, "muster accept: %3.0f s: %s%s\n",
                (double)(clock_now() - context->began) / NS_PER_S, step, detail);
}

/* Returns the number of GPUs for each process, or 0 if some host has no GPU to use. */
static int choose_gpus(const struct step_context *context)
{
    const struct acceptance *acceptance = context->acceptance;
    const struct accept_options *options = &acceptance->options;
    const bool alone = context->group->launch.processes == 1;
    int per_process = INT_MAX;
    for (int i = 0; i < acceptance->host_count && !options->on_cpu; i++) {
        const struct host_inventory *host = &acceptance->hosts[i];
        if (host->gpus_visible == 0)
            return 0;
        per_process = (int)size_min(per_process, size_max(host->gpus_visible / host->processes, 1));
    }
    if (options->gpus != NOT_GIVEN)
        return (int)options->gpus;
    if (options->on_cpu)
        return 1 + alone;
    return options->oversubscribe && alone ? (int)size_max(per_process, SHARING_RANKS)
                                           : per_process;
}

/* Runs a command. Process 0 gets its JSON: from stdout if it `prints`, and otherwise through -J. */
static muster_status run_step(const struct step_context *context, struct step_arguments *line,
                              struct child_job *child_job, bool prints, json_t **document,
                              muster_error *error)
{
    const struct accept_options *options = &context->acceptance->options;
    const bool is_process_0 = context->group->launch.process == 0;
    char file[PATH_MAX];
    add_argument(line, "--device=%s", options->on_cpu ? "cpu" : "gpu");
    add_argument(line, "-g%d", context->gpus);
    add_argument(line, "-T%g", options->timeout_seconds);
    if (options->oversubscribe)
        add_argument(line, "--oversubscribe");
    if (is_process_0)
        TRY(child_job_temp_path(child_job, "step.json", file, error));
    if (is_process_0 && !prints)
        add_argument(line, "-J%s", file);
    child_job->arguments = line->arguments;
    child_job->output = is_process_0 && prints ? file : NULL;
    child_job->limit_seconds += STEP_SECONDS + 2 * options->timeout_seconds;
    /* These variables would hide a fault, or test something else. */
    child_job->variables[0] = (struct env_changes){5,
                                                   {{.name = "MUSTER_ALLOW_DEGRADED"},
                                                    {.name = "MUSTER_DEVICE"},
                                                    {.name = "NCCL_TESTS_MIN_BW"},
                                                    {.name = "NCCL_TESTS_SPLIT"},
                                                    {.name = "NCCL_TESTS_SPLIT_MASK"}}};

    /* An interrupt removes the file before the child has ended, so the file is opened first. */
    FILE *held = is_process_0 && line->prints_when_stopped ? fopen(file, "w+e") : NULL;
    const muster_status status = child_job_run(child_job, context->group, error);
    child_job->output = NULL;
    if (held) {
        *document = status != MUSTER_OK ? json_loadf(held, 0, NULL) : NULL;
        fclose(held);
    }
    TRY(status);
    *document = is_process_0 ? json_load_file(file, 0, NULL) : NULL;
    child_job_close(child_job);
    return MUSTER_OK;
}

static bool has_finished(const struct child_job *child_job)
{
    return child_job->state == CHILD_JOB_PASSED || child_job->state == CHILD_JOB_TEST_FAILED;
}

static muster_status run_links(const struct step_context *context, enum accept_phase phase,
                               muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    const struct accept_options *options = &acceptance->options;
    struct step_arguments line = {0};
    struct child_job child_job = {.variables[1] = printing_step_variables()};
    print_step(context, "links", phase == AFTER_LOAD ? ", after the load" : "");
    add_argument(&line, "%s", context->programs->self);
    add_argument(&line, "links");
    add_argument(&line, "--json");
    if (options->quick || phase == AFTER_LOAD)
        add_argument(&line, "--quick");
    if (options->only_nccl)
        add_argument(&line, "--raw");
    if (options->only_nccl && acceptance_has_efa(acceptance))
        add_argument(&line, "--no-rails");
    if (options->links.tolerance > 0)
        add_argument(&line, "--tolerance=%.9g", 100 * options->links.tolerance);
    if (options->links.nic_gbyte_s > 0)
        add_argument(&line, "--nic-gbps=%.9g", 8 * options->links.nic_gbyte_s);
    counter_watch_mark(context->watch, "the test of the links", false);
    TRY(run_step(context, &line, &child_job, true, &acceptance->links[phase], error));
    json_object_del(acceptance->links[phase], "inventory"); /* the acceptance has its own */
    if (!has_finished(&child_job) || !acceptance->links[phase])
        error_format(&acceptance->links_failure[phase], "%s",
                     *child_job.reason.text ? child_job.reason.text : "it said nothing");
    return MUSTER_OK;
}

/* Only process 0 has the baseline, so it tells the other processes whether it is refused. */
static muster_status check_baseline(const struct step_context *context, uint64_t last_size,
                                    muster_error *error)
{
    muster_status refusal = accept_threshold_check_baseline(context->acceptance, last_size, error);
    TRY(process_group_broadcast(context->group, &refusal, sizeof refusal, error));
    if (refusal != MUSTER_OK && context->group->launch.process != 0)
        error_format(error, "process 0 has refused --baseline, which does not fit this job");
    return refusal;
}

uint64_t steps_last_size(const struct accept_options *options, double links_gbps)
{
    if (options->max_bytes)
        return options->max_bytes;
    const bool slow = links_gbps > 0 && links_gbps < SLOW_LINKS_GBPS;
    const uint64_t quick = options->on_cpu          ? 16 * MIB
                           : slow                   ? 256 * MIB
                           : options->oversubscribe ? GIB
                                                    : 4 * GIB;
    return options->quick ? quick : 2 * quick;
}

/* If no plain copy went between the GPUs, they exchange their data through host memory. */
uint64_t steps_choose_last_size(const struct acceptance *acceptance)
{
    const bool has_no_copies = acceptance->ranks > acceptance->host_count &&
                               acceptance_link_figure(acceptance, "pair", "raw_both_ways") == 0;
    return steps_last_size(&acceptance->options,
                           has_no_copies
                               ? acceptance_link_figure(acceptance, "host", "raw_both_ways")
                               : accept_threshold_raw_capacity(acceptance, OPERATION_ALL_REDUCE));
}

int steps_soak_turns(const struct accept_options *options)
{
    if (options->soak_seconds < MIN_SECONDS_FOR_TWO_TURNS)
        return options->soak_seconds > 0;
    return (int)fmax(2, ceil(options->soak_seconds / (SWEEP_COUNT * LONGEST_TURN_SECONDS)));
}

/* Sizes are counted down from the last size, so that the sweep includes it. */
static void add_sweep_arguments(struct step_arguments *line, const struct step_context *context,
                                enum run_series series)
{
    const struct accept_options *options = &context->acceptance->options;
    const bool soaks = series == SERIES_SOAK;
    const uint64_t factor = soaks ? 16 : options->quick ? 4 : 2;
    const uint64_t last = soaks ? size_min(context->last_size, 256 * MIB) : context->last_size;
    uint64_t first = last;
    while (first / factor >= KIB)
        first /= factor;
    add_argument(line, "-b%" PRIu64, first);
    add_argument(line, "-e%" PRIu64, last);
    add_argument(line, "-f%" PRIu64, factor);
    add_argument(line, "-n10");
    if (soaks)
        add_argument(line, "--soak=%g",
                     options->soak_seconds / (SWEEP_COUNT * steps_soak_turns(options)));
    else
        add_argument(line, "-N%d", options->quick ? 2 : 3);
    if (series == SERIES_NCCL || options->only_nccl)
        add_argument(line, "--engine=nccl");
}

/* Sets `finished` to the same value in all processes. */
static muster_status run_sweep(const struct step_context *context, enum run_series series,
                               int index, bool *finished, muster_error *error)
{
    static const char *const details[SERIES_COUNT] = {"", ", on NCCL", ", soaking"};
    struct accept_run *run = &context->acceptance->runs[series][index];
    struct step_arguments line = {0};
    struct child_job child_job = {
        .variables[1] = {series == SERIES_NCCL && !context->acceptance->options.only_nccl,
                         {{.name = "MUSTER_FAULT"}}}};
    json_t *document = NULL;
    print_step(context, operation_names[sweep_collectives[index]], details[series]);
    add_argument(&line, "%s", context->programs->benchmarks[index]);
    add_sweep_arguments(&line, context, series);
    if (series == SERIES_SOAK)
        child_job.variables[1] = (struct env_changes){1, {no_counters}};
    counter_watch_mark(context->watch, operation_names[sweep_collectives[index]],
                       series == SERIES_SOAK);
    TRY(run_step(context, &line, &child_job, false, &document, error));
    *finished = has_finished(&child_job);
    if (!*finished)
        run->failure = child_job.reason;

    /* NCCL before 2.30 cannot share a GPU between ranks, and production does not ask it to. */
    run->was_refused =
        !*finished && (child_job.state == CHILD_JOB_BAD_USAGE ||
                       (series == SERIES_NCCL && context->acceptance->options.oversubscribe));
    if (series == SERIES_SOAK)
        return acceptance_add_soak(context->acceptance, index, document, error);
    accept_run_read(run, document);
    return MUSTER_OK;
}

/* After a sweep that does not finish, each other sweep would wait for the timeout too. */
static muster_status run_series(const struct step_context *context, enum run_series series,
                                bool *finished, muster_error *error)
{
    for (int i = 0; i < SWEEP_COUNT && *finished; i++)
        TRY(run_sweep(context, series, i, finished, error));
    return MUSTER_OK;
}

/*
 * A library that the user names, or that is found but does not load, counts too, so that its run
 * reports the error. The loader's message begins with the bare name only if no such file was found.
 */
bool steps_find_nccl(void)
{
    static const char missing[] = "libnccl.so.2: ";
    return parse_environment("MUSTER_NCCL_LIB") || dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL) ||
           strncmp(dlerror(), missing, sizeof missing - 1) != 0;
}

static muster_status run_burn(const struct step_context *context, muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    const double seconds = acceptance->options.burn_seconds;
    struct step_arguments line = {.prints_when_stopped = true};
    struct child_job child_job = {.variables[1] = printing_step_variables(),
                                  .limit_seconds = seconds};
    print_step(context, "burn", "");
    counter_watch_mark(context->watch, "the burn", true);
    add_argument(&line, "%s", context->programs->self);
    add_argument(&line, "burn");
    add_argument(&line, "--json");
    add_argument(&line, "--seconds=%.9g", seconds);
    if (acceptance->options.only_nccl)
        add_argument(&line, "--no-links");
    const muster_status status =
        run_step(context, &line, &child_job, true, &acceptance->burn, error);
    json_object_del(acceptance->burn, "inventory");
    if (status == MUSTER_OK && (!has_finished(&child_job) || !acceptance->burn))
        error_format(&acceptance->burn_failure, "%s",
                     *child_job.reason.text ? child_job.reason.text : "it said nothing");
    return status;
}

static muster_status run_load(struct step_context *context, muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    const struct accept_options *options = &acceptance->options;
    bool finished = true;
    acceptance->has_nccl = !options->on_cpu && steps_find_nccl();
    TRY(process_group_broadcast(context->group, &acceptance->has_nccl, sizeof acceptance->has_nccl,
                                error));
    TRY(run_series(context, acceptance_series(acceptance), &finished, error));
    if (!options->only_nccl && acceptance->has_nccl)
        TRY(run_series(context, SERIES_NCCL, &(bool){true}, error));
    acceptance->soak_began_us = clock_unix_us(clock_now());
    for (int turn = 0; turn < steps_soak_turns(options); turn++)
        TRY(run_series(context, SERIES_SOAK, &finished, error));
    acceptance->soak_finished = finished;
    return finished && options->burn_seconds > 0 ? run_burn(context, error) : MUSTER_OK;
}

/* A launcher may give each process its own GPUs, and hide the others from NVML. */
static muster_status start_watch(struct step_context *context, muster_error *error)
{
    int processes = 0;
    TRY(count_local_processes(context->acceptance, context->group, &processes, error));
    const struct counter_watch_options options = {
        .reads_network = processes > 0,
        .reads_all_gpus = !context->acceptance->options.on_cpu &&
                          (processes > 0 || parse_environment("CUDA_VISIBLE_DEVICES")),
        .forks = true};
    const muster_status status = process_group_agree(
        context->group, counter_watch_start(&context->watch, &options, error), error);
    if (status != MUSTER_OK)
        (void)counter_watch_finish(context->watch, NULL, NULL);
    return status;
}

static muster_status measure(struct step_context *context, muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    struct process_group *group = context->group;

    /* The links' speed sets the last size. Until it is known, the smallest last size counts. */
    TRY(check_baseline(context, steps_last_size(&acceptance->options, 1), error));
    TRY(run_links(context, BEFORE_LOAD, error));
    context->last_size = steps_choose_last_size(acceptance);
    TRY(process_group_broadcast(group, &context->last_size, sizeof context->last_size, error));
    TRY(check_baseline(context, context->last_size, error));
    TRY(run_load(context, error));
    print_step(context, "doctor", ", after the load");
    counter_watch_mark(context->watch, "the doctor's checks", false);
    TRY(examine_hosts(acceptance, group, context->programs->self, AFTER_LOAD, error));
    TRY(run_links(context, AFTER_LOAD, error));

    /*
     * The figures grow with the square of the hosts. Healthy links would only repeat them, and two
     * sets of a large cluster would make a file that report refuses.
     */
    enum { MAX_FIGURES_TWICE = 200000 };
    if (json_field_count(acceptance->links[AFTER_LOAD], "findings") == 0 ||
        json_field_count(acceptance->links[AFTER_LOAD], "links") > MAX_FIGURES_TWICE)
        json_array_clear(json_object_get(acceptance->links[AFTER_LOAD], "links"));
    return MUSTER_OK;
}

muster_status steps_run(struct acceptance *acceptance, struct process_group *group,
                        const struct step_programs *programs, muster_error *error)
{
    struct step_context context = {acceptance, group, programs, .began = clock_now()};
    print_step(&context, "doctor", "");
    TRY(examine_hosts(acceptance, group, programs->self, BEFORE_LOAD, error));
    context.gpus = choose_gpus(&context);
    acceptance->ranks = context.gpus * group->launch.processes;
    if (context.gpus == 0) {
        error_format(&acceptance->stop_reason, "a host has no GPU to use");
        return MUSTER_OK;
    }
    TRY(start_watch(&context, error));
    muster_status status = measure(&context, error);
    const muster_status watched = counter_watch_finish(context.watch, &acceptance->counters,
                                                       status == MUSTER_OK ? error : NULL);
    status = status == MUSTER_OK ? watched : status;
    if (status == MUSTER_OK)
        status = counter_report_gather(&acceptance->counters, group, error);
    acceptance_mark_used_parts(acceptance);
    return status;
}
