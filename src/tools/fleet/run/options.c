/* The command line of `muster fleet run`. */
#include "tools/fleet/run/options.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/hash.h"
#include "common/parse.h"
#include "launch/child_process.h"
#include "launch/launcher.h"
#include "tools/accept/options.h"

enum {
    HOSTS,
    OUT,
    TOPOLOGY,
    BLOCKING,
    LAUNCHER,
    PROGRAMS,
    MAX_JOBS,
    START_TIMEOUT,
    JOB_TIMEOUT,
    QUICK, /* this and the later flags are those of `muster accept` */
    SOAK,
    EXPECT_GPUS,
    EXPECT_NICS,
    MIN_BUSBW,
    BASELINE,
    REFERENCES,
    ENGINE,
    TOLERANCE,
    NIC_GBPS,
    GPUS,
    MAX_BYTES,
    TIMEOUT,
    DEVICE,
    OVERSUBSCRIBE
};

const struct command_flag run_flags[RUN_FLAG_COUNT] = {
    [HOSTS] = {"hosts", "LIST", "as 'gpu[001-200]', or a file as ./hosts; Slurm's allocation", 0},
    [OUT] = {"out", "DIR", "for the results; a run that has begun there is resumed", 0},
    [TOPOLOGY] = {"topology", "FILE", "Slurm's topology.conf, or the output of ibnetdiscover", 0},
    [BLOCKING] = {"blocking", "RATIO", "2 for uplinks built 2:1; a list gives each level's; 1", 0},
    [LAUNCHER] = {"launcher", "COMMAND", "srun or mpirun, with your options; srun if it exists", 0},
    [PROGRAMS] = {"programs", "DIR", "where the hosts have Muster's programs; as here", 0},
    [MAX_JOBS] = {"max-jobs", "N", "that run at the same time; 256", 0},
    [START_TIMEOUT] = {"start-timeout", "SECONDS", "the longest wait for a job to start; 300", 0},
    [JOB_TIMEOUT] = {"job-timeout", "SECONDS", "after which a job has hung; 1800, plus the soak",
                     0},
    [QUICK] = {"quick", NULL, "fewer sizes and shorter transfers", 0},
    [SOAK] = {"soak", "SECONDS", "burns each host in for so long", 0},
    [EXPECT_GPUS] = {"expect-gpus", "N", "of each host", 0},
    [EXPECT_NICS] = {"expect-nics", "N", "working ports of each host", 0},
    [MIN_BUSBW] = {"min-busbw", "GBPS", "of each host alone, as for muster accept", 0},
    [BASELINE] = {"baseline", "FILE", "likewise; every host must have the file", 0},
    [REFERENCES] = {"references", "FILE", "your own figures; every host must have the file", 0},
    [ENGINE] = {"engine", "muster|nccl", "that runs the collectives; muster", 0},
    [TOLERANCE] = {"tolerance", "PERCENT", "how much slower a link may be", 0},
    [NIC_GBPS] = {"nic-gbps", "GBIT", "the expected Gb/s of each rail; an RDMA port's own", 0},
    [GPUS] = {"ngpus", "N", "ranks of each host; its GPUs", 'g'},
    [MAX_BYTES] = {"maxbytes", "SIZE", "the collectives' last size", 'e'},
    [TIMEOUT] = {"timeout", "SECONDS", "without progress, that end a step of a job", 'T'},
    [DEVICE] = {"device", "gpu|cpu", "cpu tests host memory and the network, and no GPU; gpu", 0},
    [OVERSUBSCRIBE] = {"oversubscribe", NULL, "lets ranks share a GPU", 0},
};

enum {
    FOR_ALONE = 1 << JOB_ALONE,
    FOR_ACCEPT = FOR_ALONE | 1 << JOB_GROUP,
    FOR_LINKS = 1 << JOB_PAIR | 1 << JOB_LOAD,
    FOR_WHOLE = 1 << JOB_WHOLE,
    FOR_ALL = FOR_ACCEPT | FOR_LINKS | FOR_WHOLE
};

/* The kinds of job that get each flag. */
static const unsigned receivers[RUN_FLAG_COUNT] = {[QUICK] = FOR_ACCEPT | FOR_LINKS,
                                                   [SOAK] = FOR_ALONE,
                                                   [EXPECT_GPUS] = FOR_ACCEPT,
                                                   [EXPECT_NICS] = FOR_ACCEPT,
                                                   [MIN_BUSBW] = FOR_ALONE,
                                                   [BASELINE] = FOR_ALONE,
                                                   [REFERENCES] = FOR_ACCEPT,
                                                   [ENGINE] = FOR_ACCEPT | FOR_WHOLE,
                                                   [TOLERANCE] = FOR_ACCEPT | FOR_LINKS,
                                                   [NIC_GBPS] = FOR_ACCEPT | FOR_LINKS,
                                                   [GPUS] = FOR_ALL,
                                                   [MAX_BYTES] = FOR_ACCEPT,
                                                   [TIMEOUT] = FOR_ALL,
                                                   [OVERSUBSCRIBE] = FOR_ALL};

/* accept checks its own options here, so that a mistake does not start a job on every host. */
static muster_status check_as_accept(struct run_options *options, muster_error *error)
{
    struct command_line line = {.command = &accept_command};
    for (int flag = QUICK; flag < RUN_FLAG_COUNT; flag++)
        for (int i = 0; i < ACCEPT_FLAG_COUNT; i++)
            if (strcmp(accept_flags[i].name, run_flags[flag].name) == 0)
                line.values[i] = options->line->values[flag];
    struct accept_options accept;
    const muster_status status = accept_options_read(&accept, &line, true, error);
    options->on_cpu = accept.on_cpu;
    options->has_ranks = accept.gpus != NOT_GIVEN;
    options->max_bytes = accept.max_bytes;
    options->job_seconds = 1800 + accept.soak_seconds + accept.burn_seconds;
    accept_options_free(&accept);
    return status;
}

static muster_status make_words(struct run_options *options, muster_error *error)
{
    for (enum fleet_job_kind kind = 0; kind < JOB_KINDS; kind++) {
        json_t *words = json_pack("[s]", options->on_cpu ? "--device=cpu" : "--device=gpu");
        for (int flag = QUICK; flag < RUN_FLAG_COUNT; flag++) {
            const char *value = options->line->values[flag];
            char path[PATH_MAX];
            if (!value || !(receivers[flag] >> kind & 1))
                continue;
            if ((flag == BASELINE || flag == REFERENCES) && realpath(value, path))
                value = path;
            words = json_appended(
                words, json_sprintf("--%s%s%s", run_flags[flag].name, *value ? "=" : "", value));
        }
        options->words[kind] = words;
        if (!words)
            return FAIL(error, MUSTER_INVALID, "an option's value is not UTF-8");
    }
    return MUSTER_OK;
}

static muster_status read_blocking(struct run_options *options, const char *text,
                                   muster_error *error)
{
    muster_error copy = phrase("%s", text ? text : "1");
    char *rest = copy.text;
    for (int level = 0; level < FLEET_MAX_LEVELS; level++) {
        options->blocking[level] = options->blocking[level ? level - 1 : 0];
        if (rest)
            TRY(parse_number("--blocking", strsep(&rest, ","), 1, 100, &options->blocking[level],
                             error));
    }
    return rest
               ? FAIL(error, MUSTER_INVALID, "--blocking takes at most %d ratios", FLEET_MAX_LEVELS)
               : MUSTER_OK;
}

static muster_status read_launcher(struct run_options *options, const char *text,
                                   muster_error *error)
{
    char path[PATH_MAX];
    if (!text)
        text = child_find_in_path("srun", path) ? "srun" : "mpirun";
    options->launcher = json_array();
    for (size_t length = 0; *(text += strspn(text, " \t")); text += length) {
        length = strcspn(text, " \t");
        options->launcher = json_appended(options->launcher, json_stringn(text, length));
    }
    const char *program = json_string_value(json_array_get(options->launcher, 0));
    const char *name = program ? basename(program) : "";
    options->uses_slurm = strcmp(name, "srun") == 0;
    options->is_in_allocation = options->uses_slurm && parse_environment("SLURM_JOB_ID");
    if (!options->uses_slurm && strncmp(name, "mpirun", strlen("mpirun")) != 0)
        return FAIL(error, MUSTER_INVALID, "--launcher must begin with srun or mpirun");
    if (!child_find_in_path(program, path))
        return FAIL(error, MUSTER_INVALID, "%.200s is not found, and the jobs need srun or mpirun",
                    program);
    if (!options->uses_slurm && !&launcher_mpi)
        return FAIL(error, MUSTER_INVALID, "this build has no MPI, so its jobs need srun");
    return json_array_set_new(options->launcher, 0, json_string(path)) == 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "the path of %s is not UTF-8", name);
}

static muster_status find_programs(struct run_options *options, const char *folder,
                                   muster_error *error)
{
    char self[PATH_MAX], benchmark[PATH_MAX];
    if (!realpath("/proc/self/exe", self))
        return FAIL_ERRNO(error, "cannot find this program in /proc");
    TRY(child_find("all_reduce", benchmark, error));
    if (folder && *folder != '/')
        return FAIL(error, MUSTER_INVALID, "--programs must begin with a '/'");
    const char *const here[] = {self, benchmark};
    char *const there[] = {options->muster, options->all_reduce};
    for (size_t i = 0; i < COUNT_OF(here); i++)
        if (snprintf(there[i], PATH_MAX, "%s%s", folder ? folder : "",
                     folder ? strrchr(here[i], '/') : here[i]) >= PATH_MAX)
            return FAIL(error, MUSTER_INVALID, "--programs: the path is too long");
    return MUSTER_OK;
}

static muster_status check_allocation(const struct host_list *hosts, const char *nodes,
                                      muster_error *error)
{
    struct host_list allocated = {0};
    muster_status status = host_list_read(&allocated, "SLURM_JOB_NODELIST", nodes, error);
    for (int host = 0; host < hosts->count && status == MUSTER_OK; host++)
        if (host_list_find(&allocated, hosts->names[host]) < 0)
            status = FAIL(error, MUSTER_INVALID,
                          "--hosts: %s is not in this allocation, which has %.300s",
                          hosts->names[host], nodes);
    host_list_free(&allocated);
    return status;
}

static muster_status read_hosts(struct run_options *options, const char *text, muster_error *error)
{
    const char *allocated =
        options->is_in_allocation ? parse_environment("SLURM_JOB_NODELIST") : NULL;
    if (!text && !allocated)
        return FAIL(error, MUSTER_INVALID, "--hosts is missing; see --help");
    TRY(host_list_read(&options->hosts, "--hosts", text ? text : allocated, error));
    if (options->hosts.count > MOST_HOSTS)
        return FAIL(error, MUSTER_INVALID, "--hosts names %d hosts, and a run takes at most %d",
                    options->hosts.count, MOST_HOSTS);
    return allocated ? check_allocation(&options->hosts, allocated, error) : MUSTER_OK;
}

muster_status run_options_read(struct run_options *options, const struct command_line *line,
                               muster_error *error)
{
    const char *const *values = line->values;
    *options = (struct run_options){
        .line = line, .out = values[OUT], .max_jobs = 256, .start_seconds = 300};
    if (!options->out)
        return FAIL(error, MUSTER_INVALID, "--out is missing; see --help");
    TRY(check_as_accept(options, error));
    TRY(make_words(options, error));
    TRY(read_blocking(options, values[BLOCKING], error));
    if (values[MAX_JOBS])
        TRY(parse_integer("--max-jobs", values[MAX_JOBS], 1, MOST_HOSTS, &options->max_jobs,
                          error));
    if (values[START_TIMEOUT])
        TRY(parse_number("--start-timeout", values[START_TIMEOUT], 0.1, 1e7,
                         &options->start_seconds, error));
    if (values[JOB_TIMEOUT])
        TRY(parse_number("--job-timeout", values[JOB_TIMEOUT], 0.1, 1e8, &options->job_seconds,
                         error));
    TRY(read_launcher(options, values[LAUNCHER], error));
    TRY(read_hosts(options, values[HOSTS], error));
    if (values[TOPOLOGY])
        TRY(switch_layout_read(&options->layout, values[TOPOLOGY], &options->hosts, error));
    return find_programs(options, values[PROGRAMS], error);
}

void run_options_free(struct run_options *options)
{
    host_list_free(&options->hosts);
    switch_layout_free(&options->layout);
    json_decref(options->launcher);
    for (enum fleet_job_kind kind = 0; kind < JOB_KINDS; kind++)
        json_decref(options->words[kind]);
}

json_t *run_options_settings(const struct run_options *options)
{
    uint64_t layout = HASH_START;
    for (int level = 0; level < options->layout.levels; level++)
        for (int host = 0; host < options->hosts.count; host++)
            layout = hash_text(layout, phrase("%d ", options->layout.domains[level][host]).text);
    const char *blocking = options->line->values[BLOCKING];
    return json_pack("{s:O, s:s?, s:s, s:s}", "options", options->words[JOB_ALONE], "topology",
                     options->layout.levels ? phrase("%016" PRIx64, layout).text : NULL, "blocking",
                     blocking ? blocking : "1", "muster_version", MUSTER_VERSION);
}
