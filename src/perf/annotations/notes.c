/* The comments that say what a run does and does not measure. */
#include "perf/annotations/notes.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/parse.h"
#include "perf/cli/option_rules.h"
#include "perf/measure/iteration_timer.h"
#include "perf/measure/test_case.h"
#include "perf/output/output.h"
#include "perf/run/gpu_assignment.h"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_unused(const struct job *job, const char *name)
{
    if (!starts_with(name, "NCCL_") && !starts_with(name, "MUSTER_"))
        return false;
    if (options_know_variable(&job->options, name) || !parse_environment(name))
        return false;
    const int64_t engine = job->options.engine;
    if (engine == ENGINE_NCCL && starts_with(name, "NCCL_"))
        return starts_with(name, "NCCL_TESTS_");
    const struct setting *setting = settings_find(name);
    if (!setting->name || setting_is_ignored(setting))
        return true;
    if (setting->scope == SETTING_LAUNCHER)
        return !launcher_uses_rendezvous_address(&job->processes.launch);
    if (setting->scope == SETTING_COUNTERS)
        return job->options.soak_seconds <= 0;
    if (setting->scope == SETTING_PRELOAD)
        return engine != ENGINE_NCCL;
    /* The process group uses these two, whatever is measured. */
    return engine != ENGINE_MUSTER && strcmp(name, "MUSTER_PORT_RANGE") != 0 &&
           strcmp(name, "NCCL_SOCKET_IFNAME") != 0;
}

static void note_ignored_values(struct job *job)
{
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (job->options.engine == ENGINE_MUSTER && setting_is_ignored(setting))
            output_note(job, "Ignoring the value of %s, which takes: %s", setting->name,
                        setting->help);
}

/* Names only: a value may be a secret. */
static void note_unused_variables(struct job *job)
{
    char list[TEXT_LINE_SIZE - 128] = "";
    int left_out = 0;
    for (char **entry = environ; *entry; entry++) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (!is_unused(job, name))
            continue;
        const size_t used = strlen(list);
        if (used + 1 + strlen(name) < sizeof list)
            snprintf(list + used, sizeof list - used, " %s", name);
        else
            left_out++;
    }
    if (left_out > 0)
        output_note(job, "Set, but not used:%s and %d more", list, left_out);
    else if (*list)
        output_note(job, "Set, but not used:%s", list);
}

static void note_shared_gpus(struct job *job)
{
    const int ranks_on_device = job->max_ranks_on_device;
    if (ranks_on_device == 1)
        return;
    output_note(job, "%d ranks share a GPU: between them this measures its memory, no link",
                ranks_on_device);
    if (ranks_on_device > gpu_assignment_max_ranks_on_device(job->local_infos, job->local_ranks))
        output_note(job, "Processes that share a GPU need MPS; without it they take turns, "
                         "and every operation lasts milliseconds");
    const int blocks = gpu_assignment_nccl_max_ctas(&job->options, job->rank_infos, job->ranks);
    if (blocks > 0)
        output_note(job, "NCCL_MAX_CTAS=%d bounds each rank's share of the GPU", blocks);
}

static void note_host_memory(struct job *job)
{
    static const char chosen[] = "No NVIDIA GPU or driver was found: this run measures host memory";
    if (job->options.device == DEVICE_AUTO) {
        output_note(job, "%s", chosen);
        text_output_error(job->program, "%s", chosen);
    } else {
        output_note(job, "This run measures host memory, and no GPU");
    }
}

static void note_ignored_options(struct job *job)
{
    const struct options *asked = &job->requested_options;
    const struct options *used = &job->options;
    static const char host[] = "it applies only to GPUs";
    static const char graph[] = "the iterations are inside the graph of -G";
    const struct {
        char letter;
        bool ignored;
        const char *reason;
    } options[] = {
        {'G', asked->graph_launches != used->graph_launches, host},
        {'y', asked->null_stream != used->null_stream, host},
        {'I', asked->per_iteration != used->per_iteration, graph},
        {'z', asked->blocking != used->blocking, graph},
        {'K', asked->skipped != used->skipped, "it applies only to -I 1"},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (options[i].ignored)
            output_note(job, "Ignoring -%c: %s", options[i].letter, options[i].reason);
}

static void note_modes(struct job *job)
{
    static const char *const blocking[] = {
        [BLOCK_WITH_BARRIER] = "a wait and a barrier follow each operation, and both are timed",
        [BLOCK_WITHOUT_BARRIER] = "a wait follows each operation",
        [BLOCK_EACH_ITERATION] = "a wait and an untimed barrier follow each iteration",
    };
    const struct options *options = &job->options;
    if (options->blocking != BLOCK_NEVER)
        output_note(job, "Blocking: %s", blocking[options->blocking]);
    if (options->aggregated > 1 && !option_rules_can_group(options, job->benchmark))
        output_note(job, "The operations of -m run one after another, not as a group: %s",
                    job->benchmark->has_stages ? "each has stages" : "-z waits for each");
    if (options->per_iteration && options->output_file && !iteration_timer_keeps_process_times(job))
        output_note(
            job,
            "The file lacks the times of single processes: processes times -n may be at most %d",
            ITERATION_TIMER_MAX_PROCESS_TIMES);
    const struct pattern narrowest = {.type = MUSTER_F8E4M3,
                                      .op = MUSTER_AVG,
                                      .reduced = job->benchmark->reduces,
                                      .ranks = job->split.largest * job->local_ranks};
    if ((options->type == MUSTER_F8E4M3 || options->type == TYPE_COUNT) &&
        (options->op == MUSTER_AVG || options->op == OP_COUNT) && !verifiable_supports(&narrowest))
        output_note(job, "avg of f8e4m3 is not checked: the type is too narrow for %d ranks",
                    narrowest.ranks);
    if (options->soak_seconds > 0)
        output_note(job,
                    "Soak: the sweep repeats for %.15g s, and every timed iteration is checked",
                    options->soak_seconds);
}

static void note_groups(struct job *job)
{
    if (job->options.split_mask != OPTION_UNSET && parse_environment("NCCL_TESTS_SPLIT"))
        output_note(job, "Ignoring NCCL_TESTS_SPLIT: NCCL_TESTS_SPLIT_MASK overrides it");
    if (job->split.groups > 1)
        output_note(job,
                    "%d groups run at once; times and #wrong cover all, and sizes and rates are "
                    "those of one group of %d ranks",
                    job->split.groups, job->group_ranks);
    if (job->ranks == 1)
        output_note(job, "One rank tests no link; -g or mpirun adds more");
    else if (job->split.smallest * job->local_ranks == 1)
        output_note(job, "A group of one rank tests no link");
}

/* Some tutorials wrongly give NCCL_IB_TIMEOUT in seconds or milliseconds. */
static void note_timeout_exponent(struct job *job)
{
    const char *text = parse_environment("NCCL_IB_TIMEOUT");
    int64_t exponent = 0;
    if (text && parse_integer("", text, 32, INT64_MAX, &exponent, NULL) == MUSTER_OK)
        output_note(job,
                    "NCCL_IB_TIMEOUT=%" PRId64 " is out of range: it is an exponent of at most "
                    "31, and means 4.096 us x 2^value; this one waits for ever",
                    exponent);
}

static void note_blanks(struct job *job, const char *name)
{
    const char *list = parse_environment(name);
    if (list && strpbrk(list, " \t"))
        output_note(job, "%s holds a blank, which is part of a device's name, as in NCCL", name);
}

void notes_on_job(struct job *job)
{
    if (!job->options.is_comm_ops)
        output_note(job, "Buffers: %s (-R %" PRId64 ")",
                    job->options.registration == REGISTER_NONE ? "plain" : "registered",
                    job->options.registration);
    if (job->device == &device_host)
        note_host_memory(job);
    else
        note_shared_gpus(job);
    note_groups(job);
    note_modes(job);
    note_ignored_options(job);
    if (job->cpus.oversubscribed)
        output_note(job,
                    "Ranks take turns for cores (%d ranks, %d cores), which adds to times; "
                    "under mpirun, try --bind-to none",
                    job->cpus.ranks, job->cpus.cores);
    else if (job->cpus.no_proxy_core && job->device != &device_host && !job->processes.one_host)
        output_note(job, "Ranks share cores with their proxy threads, which adds to times; try "
                         "mpirun --bind-to none, or srun -c 4");
    if (job->settings.fault >= FAULT_COMPUTE && job->settings.fault <= FAULT_DEVICE)
        output_note(job, "MUSTER_FAULT=%s acts only in muster burn",
                    parse_environment("MUSTER_FAULT"));
    else if (job->settings.fault != FAULT_NONE)
        output_note(job, "FAULT INJECTION: MUSTER_FAULT=%s makes rank %d misbehave",
                    parse_environment("MUSTER_FAULT"), job->settings.fault_rank);
    if (job->processes.has_no_secret)
        output_note(job, "Admission to this job is guessable: give all ranks the same secret in "
                         "MUSTER_JOB_TOKEN");
    if (job->from_files.taken.text[0])
        output_note(job, "%s", job->from_files.taken.text);
    for (int i = 0; i < job->from_files.warning_count; i++)
        output_note(job, "%s", job->from_files.warnings[i].text);
    note_unused_variables(job);
    note_ignored_values(job);
    note_timeout_exponent(job);
    note_blanks(job, "NCCL_IB_HCA");
    note_blanks(job, "NCCL_SOCKET_IFNAME");
}

void notes_on_session(struct job *job, const struct session *session, uint64_t limit)
{
    const char *note = NULL;
    for (int i = 0; job->backend->note && (note = job->backend->note(session, i)); i++)
        output_note(job, "%s", note);
    if (limit < (uint64_t)job->options.max_bytes)
        output_note(job, "Reducing maxBytes to %" PRIu64 " due to memory limitation", limit);
}

static bool has_note(const struct job *job, const struct session *session, const char *text)
{
    const char *note = NULL;
    for (int i = 0; (note = job->backend->note(session, i)); i++)
        if (strcmp(note, text) == 0)
            return true;
    return false;
}

/* A group's own notes come last among the backend's notes, and a failure is the very last. */
muster_status notes_on_other_groups(struct rank *rank)
{
    struct job *job = rank->job;
    if (job->split.groups == 1 || !job->backend->note)
        return MUSTER_OK;
    muster_error last = {{0}};
    const char *note = NULL;
    for (int i = 0; (note = job->backend->note(rank->session, i)); i++)
        snprintf(last.text, sizeof last.text, "%s", note);
    TRY(rank_gather(rank, &last, sizeof last));
    const muster_error *all = rank->gathered;
    for (int other = 1; other < job->ranks && rank->index == 0; other++) {
        int first = 0;
        while (strcmp(all[first].text, all[other].text) != 0)
            first++;
        if (first == other && all[other].text[0] && !has_note(job, rank->session, all[other].text))
            output_note(job, "In the group of rank %d, by its own numbers: %s", other,
                        all[other].text);
    }
    return MUSTER_OK;
}

void notes_on_row(struct job *job, const struct sweep_point *point)
{
    const struct benchmark *benchmark = job->benchmark;
    for (int group_rank = 0; benchmark->describe_rank && group_rank < job->group_ranks;
         group_rank++) {
        const struct buffer_shape shape = test_case_shape(job, point, group_rank);
        char line[TEXT_LINE_SIZE];
        if (benchmark->describe_rank(&shape, line, sizeof line))
            output_note(job, "%s", line);
    }
}
