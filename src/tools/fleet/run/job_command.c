/* A job has one process on each host. Its results come back on its standard output. */
#include "tools/fleet/run/job_command.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/format.h"
#include "common/parse.h"

static json_t *add_all(json_t *words, json_t *more)
{
    const int failed = json_array_extend(words, more);
    json_decref(more);
    return json_unless_failed(words, failed);
}

static json_t *own_words_of_launcher(const struct run_options *options)
{
    json_t *words = json_copy(options->launcher);
    return json_unless_failed(words, json_array_remove(words, 0));
}

muster_error job_command_name(const struct fleet_run *run, const struct fleet_job *job)
{
    return phrase("muster-%s-%d.%d-%" PRIx64, job_kind_names[job->kind], job->id.round,
                  job->id.index, run->began & UINT32_MAX);
}

/* ---- srun */

static json_t *node_list(const struct fleet_run *run, const struct fleet_job *job)
{
    const char **names = (const char **)calloc((size_t)job->host_count, sizeof *names);
    struct host_set hosts = {0};
    for (int i = 0; i < job->host_count; i++)
        host_set_add(&hosts, job->hosts[i]);
    for (int host = 0, count = 0; host < run->options.hosts.count && names; host++)
        if (host_set_has(&hosts, host))
            names[count++] = run->options.hosts.names[host];
    char *list = names ? host_names_join(names, job->host_count) : NULL;
    json_t *word = list ? json_sprintf("--nodelist=%s", list) : NULL;
    free(list);
    free((void *)names);
    return word;
}

/* Some versions of Slurm give a step only the GPUs that its job has asked for. */
static int gpus_to_ask_for(const struct fleet_run *run, const struct fleet_job *job)
{
    for (size_t i = 1; i < json_array_size(run->options.launcher); i++) {
        const char *word = json_string_value(json_array_get(run->options.launcher, i));
        if (text_begins_with(word, "--gres") || text_begins_with(word, "--gpus") ||
            text_begins_with(word, "-G"))
            return 0;
    }
    int gpus = INT_MAX;
    for (int i = 0; i < job->host_count; i++)
        gpus = run->hosts[job->hosts[i]].gpus < gpus ? run->hosts[job->hosts[i]].gpus : gpus;
    return run->options.is_in_allocation ? 0 : gpus;
}

/* A process that exits with 1 must not end the one that is still printing the results. */
static json_t *srun_words(const struct fleet_run *run, const struct fleet_job *job)
{
    const struct run_options *options = &run->options;
    const int gpus = gpus_to_ask_for(run, job);
    json_t *words =
        json_pack("[s, s, s, s, s]", "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0",
                  "--mem=0", options->is_in_allocation ? "--overlap" : "--exclusive");
    words = gpus > 0 ? json_appended(words, json_sprintf("--gres=gpu:%d", gpus)) : words;
    return add_all(add_all(words, own_words_of_launcher(options)),
                   json_pack("[s+, o, o, o, s]", "--job-name=", job_command_name(run, job).text,
                             node_list(run, job), json_sprintf("--nodes=%d", job->host_count),
                             json_sprintf("--ntasks=%d", job->host_count), "--ntasks-per-node=1"));
}

/* ---- mpirun, and the programs */

/* Joins the job's hosts with commas, or as pairs like a:b,c:d by the names that they call
 * themselves. */
static json_t *join_hosts(const struct fleet_run *run, const struct fleet_job *job, bool as_pairs)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    for (int i = 0; stream && i < job->host_count; i++)
        fprintf(stream, "%s%s",
                i == 0              ? ""
                : as_pairs && i % 2 ? ":"
                                    : ",",
                as_pairs ? run->hosts[job->hosts[i]].own_name
                         : run->options.hosts.names[job->hosts[i]]);
    json_t *word = stream && fclose(stream) == 0 ? json_string(text) : NULL;
    free(text);
    return word;
}

static bool is_unset_for_jobs(const struct fleet_run *run, const char *entry, size_t length)
{
    struct env_changes lists[JOB_ENV_LISTS];
    job_command_variables(run, lists);
    for (const struct env_variable *variable = lists->list; variable < lists->list + lists->count;
         variable++)
        if (strncmp(entry, variable->name, length) == 0 && !variable->name[length])
            return true;
    return false;
}

/* Unlike srun, mpirun passes on only the variables that it is told to. */
static json_t *mpirun_words(const struct fleet_run *run, const struct fleet_job *job)
{
    static const char *const prefixes[] = {"NCCL_", "MUSTER_", "LD_LIBRARY_PATH="};
    json_t *words = json_pack("[s, o, s, o, s, s]", "-np", json_sprintf("%d", job->host_count),
                              "--host", join_hosts(run, job, false), "--bind-to", "none");
    for (char **entry = environ; *entry; entry++) {
        const size_t length = strcspn(*entry, "=");
        for (size_t i = 0; i < COUNT_OF(prefixes); i++)
            if (text_begins_with(*entry, prefixes[i]) && !is_unset_for_jobs(run, *entry, length))
                words = add_all(words, json_pack("[s, s%]", "-x", *entry, length));
    }
    return add_all(words, own_words_of_launcher(&run->options));
}

static json_t *all_reduce_words(const struct fleet_run *run)
{
    const struct run_options *options = &run->options;
    const uint64_t bytes = options->max_bytes  ? options->max_bytes
                           : run->has_own_gpus ? 8 * GIB
                                               : 32 * MIB;
    const int ranks =
        options->on_cpu || run->isolation.fewest_ranks < 1 ? 1 : run->isolation.fewest_ranks;
    json_t *words =
        json_pack("[s, o, o, s]", options->all_reduce, json_sprintf("-b%" PRIu64, bytes / 4),
                  json_sprintf("-e%" PRIu64, bytes), "-f2");
    return options->has_ranks ? words : json_appended(words, json_sprintf("-g%d", ranks));
}

static json_t *program_words(const struct fleet_run *run, const struct fleet_job *job)
{
    const char *muster = run->options.muster;
    json_t *words = NULL;
    if (job->kind == JOB_PROBE)
        return json_pack("[s, s]", muster, "--version");
    if (job->kind == JOB_PAIR || job->kind == JOB_LOAD)
        words = json_pack("[s, s, s, s, s, o, s*]", muster, "links", "--json", "--raw", "--pairs",
                          join_hosts(run, job, true), job->kind == JOB_LOAD ? "--once" : NULL);
    else
        words = job->kind == JOB_WHOLE ? all_reduce_words(run)
                                       : json_pack("[s, s, s]", muster, "accept", "--json");
    return add_all(words, json_incref(run->options.words[job->kind]));
}

json_t *job_command_words(const struct fleet_run *run, const struct fleet_job *job)
{
    json_t *words = json_pack("[O]", json_array_get(run->options.launcher, 0));
    words = add_all(words, run->options.uses_slurm ? srun_words(run, job) : mpirun_words(run, job));
    words = add_all(words, json_pack("[s, s, s]", "/bin/sh", "-c", "echo && exec \"$0\" \"$@\""));
    return add_all(words, program_words(run, job));
}

/* The first list unsets what would join the wrong processes, hide a fault, or test something else.
 */
void job_command_variables(const struct fleet_run *run, struct env_changes lists[JOB_ENV_LISTS])
{
    lists[0] = (struct env_changes){9,
                                    {{.name = "NCCL_COMM_ID"},
                                     {.name = "NCCL_HOSTID"},
                                     {.name = "RANK"},
                                     {.name = "WORLD_SIZE"},
                                     {.name = "MUSTER_ALLOW_DEGRADED"},
                                     {.name = "MUSTER_DEVICE"},
                                     {.name = "NCCL_TESTS_MIN_BW"},
                                     {.name = "NCCL_TESTS_SPLIT"},
                                     {.name = "NCCL_TESTS_SPLIT_MASK"}}};
    lists[1] = (struct env_changes){2, {{.name = "MUSTER_JOB_TOKEN"}, {"SLURM_EXPORT_ENV", "ALL"}}};
    SET_TEXT(lists[1].list[0].value, run->token);
}
