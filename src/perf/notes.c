/* The comments that say what a run does and does not measure. */
#include "perf/notes.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/parse.h"
#include "perf/seating.h"
#include "perf/trial.h"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_unused(const struct job *job, const char *name)
{
    if (!starts_with(name, "NCCL_") && !starts_with(name, "MUSTER_"))
        return false;
    if (options_know_variable(name) || !parse_environment(name))
        return false;
    if (job->options.engine == ENGINE_NCCL)
        return starts_with(name, "MUSTER_") || starts_with(name, "NCCL_TESTS_");
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (strcmp(setting->name, name) == 0)
            return job->options.engine != ENGINE_MUSTER;
    return true;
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
        text_comment(&job->text, "Set, but not used:%s and %d more", list, left_out);
    else if (*list)
        text_comment(&job->text, "Set, but not used:%s", list);
}

static void note_shared_gpus(struct job *job)
{
    const int sharers = seating_most_sharers(job->seats, job->ranks);
    if (sharers == 1)
        return;
    text_comment(&job->text, "%d ranks share a GPU: between them this measures its memory, no link",
                 sharers);
    if (sharers > seating_most_sharers(job->seats, job->local_ranks))
        text_comment(&job->text, "Processes that share a GPU need MPS; without it they take turns, "
                                 "and every operation lasts milliseconds");
    const char *blocks = parse_environment("NCCL_MAX_CTAS");
    if (blocks && job->options.engine == ENGINE_NCCL)
        text_comment(&job->text, "NCCL_MAX_CTAS=%s bounds each rank's share of the GPU", blocks);
}

static void note_host_memory(struct job *job)
{
    static const char chosen[] = "No NVIDIA GPU or driver was found: this run measures host memory";
    if (job->options.device == DEVICE_AUTO) {
        text_comment(&job->text, "%s", chosen);
        text_complain(job->program, "%s", chosen);
    } else {
        text_comment(&job->text, "This run measures host memory, and no GPU");
    }
}

void notes_on_job(struct job *job)
{
    struct text *text = &job->text;
    text_comment(text, "Buffers: %s (-R %" PRId64 ")",
                 job->options.registration == REGISTER_NONE ? "plain" : "registered",
                 job->options.registration);
    if (job->device == &device_host)
        note_host_memory(job);
    else
        note_shared_gpus(job);
    if (job->ranks == 1)
        text_comment(text, "One rank tests no link; -g or mpirun adds more");
    if (job->crowded)
        text_comment(text, "Ranks take turns for cores (%d ranks, %d cores), which adds to times",
                     job->ranks, job->cores);
    if (job->settings.fault != FAULT_NONE)
        text_comment(text, "DRILL: MUSTER_FAULT=%s makes rank %d misbehave",
                     parse_environment("MUSTER_FAULT"), job->settings.fault_rank);
    note_unused_variables(job);
}

void notes_on_session(struct job *job, const struct session *session, uint64_t limit)
{
    const char *note = NULL;
    for (int i = 0; job->engine->note && (note = job->engine->note(session, i)); i++)
        text_comment(&job->text, "%s", note);
    if (limit < (uint64_t)job->options.max_bytes)
        text_comment(&job->text, "Reducing maxBytes to %" PRIu64 " due to memory limitation",
                     limit);
}

void notes_on_row(struct job *job, const struct sweep_point *point)
{
    const struct benchmark *measured = job->benchmark;
    for (int member = 0; measured->describe_rank && member < job->group_ranks; member++) {
        const struct shape shape = trial_shape(job, point, member);
        char line[TEXT_LINE_SIZE];
        if (measured->describe_rank(&shape, line, sizeof line))
            text_comment(&job->text, "%s", line);
    }
}
