/*
 * Start-up. Processes meet on a bootstrap of their own, because ranks cannot even be counted until
 * all are known to have the same options. Every step ends in an agreement, so that a mistake gives
 * one message, not one from each process.
 */
#include "perf/startup.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/host.h"
#include "common/parse.h"
#include "perf/clocks.h"
#include "perf/modes.h"
#include "perf/output.h"
#include "perf/seating.h"
#include "perf/sweep.h"

/* It stays first and the same in every version, so that any two can compare it. */
struct identity {
    char text[96];
};

struct terms {
    struct options options;
    struct settings settings;
    int first_of_group;
    uint64_t digest;
    bool fixed;
    uint64_t fixed_bytes;
    uint64_t machine;
    uint64_t stack;
    cpu_set_t cores;
};

static muster_status choose_engine(struct job *job, int64_t ranks, muster_error *error)
{
    const struct engine *const engines[ENGINE_CHOICES] = {&engine_muster, &engine_nccl,
                                                          &engine_mpi};
    const int64_t choice = job->options.engine;
    job->engine = engines[choice];
    if (!job->engine)
        return FAIL(error, MUSTER_UNSUPPORTED, "this build has no MPI; build with MPI=1");
    if (ranks > BOOTSTRAP_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID,
                    "processes x -t x -g make %" PRId64 " ranks, and the limit is %d", ranks,
                    BOOTSTRAP_MAX_RANKS);
    if (job->engine->accept)
        TRY(job->engine->accept(&job->options, job->benchmark->reduces, error));
    if (choice == ENGINE_MUSTER)
        return settings_read(&job->settings, (int)ranks, error);
    if (parse_environment("MUSTER_FAULT"))
        return FAIL(error, MUSTER_INVALID, "MUSTER_FAULT acts inside Muster, not --engine %s",
                    engine_names[choice]);
    if (choice == ENGINE_MPI && !job->launch.offers_mpi)
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi must be started by mpirun or srun --mpi=pmix");
    return MUSTER_OK;
}

static muster_status plan_groups(struct job *job, muster_error *error)
{
    const struct benchmark *measured = job->benchmark;
    job->place = split_locate(&job->options, job->launch.process, job->launch.processes);
    job->group_ranks = job->place.size * job->local_ranks;
    if (measured->configure)
        TRY(measured->configure(&job->benchmark_state, job->group_ranks, error));
    return sweep_init(&job->sweep, &job->options, measured, job->place.smallest * job->local_ranks,
                      error);
}

muster_status startup_validate(struct job *job, muster_error *error)
{
    const struct options *options = &job->options;
    const int64_t ranks = job->launch.processes * options->threads * options->gpus;
    TRY(modes_validate(options, error));
    if (options->output_file)
        TRY(results_file_check_name(options->output_file, error));
    TRY(local_settings_read(&(struct local_settings){0}, error));
    TRY(choose_engine(job, ranks, error));
    if (options->trace_file && (!job->engine->record || job->settings.no_recorder))
        return FAIL(error, MUSTER_INVALID, "--trace needs Muster's flight recorder, which %s",
                    job->engine->record ? "NCCL_RASP_DISABLE turns off" : "other engines lack");
    job->ranks = (int)ranks;
    job->local_ranks = job->ranks / job->launch.processes;
    TRY(plan_groups(job, error));

    /*
     * CUDA reads these once, before anyone can know whether ranks will share a GPU. Streams that
     * share a hardware queue take turns, and loading a kernel waits for those that run: either
     * deadlocks ranks of one process. Processes under MPS would run out of 32 queues each.
     */
    if (options->oversubscribe && job->local_ranks > 1) {
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
        if (options->engine == ENGINE_NCCL)
            setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    }
    return MUSTER_OK;
}

/* Returns every process's record, to be freed; NULL once the watchdog has a failure. */
static void *gather(struct job *job, const void *mine, size_t bytes)
{
    void *all = calloc((size_t)job->launch.processes, bytes);
    muster_error error = {"out of host memory"};
    const muster_status status =
        all ? bootstrap_all_gather(job->meeting, mine, bytes, all, &error) : MUSTER_NO_MEMORY;
    if (status == MUSTER_OK)
        return all;
    watchdog_fail(&job->watchdog, status, error.text);
    free(all);
    return NULL;
}

static void refuse(struct job *job, int refuser, muster_status status)
{
    muster_error *reasons = gather(job, &job->error, sizeof job->error);
    if (!reasons)
        return;
    const bool speaks = job->launch.process == 0 || !job->launch.holds_output;
    if (speaks && refuser == 0)
        text_complain(job->program, "%s", reasons[refuser].text);
    else if (speaks)
        text_complain(job->program, "process %d: %s", refuser, reasons[refuser].text);
    results_file_error(job->results, reasons[refuser].text);
    free(reasons);
    job->watchdog.verdict = watchdog_exit_status(status);
    /* mpirun kills process 0 when another exits, so none may until the message is out. */
    (void)bootstrap_barrier(job->meeting, NULL);
}

/* True if no process refuses. `status` is this one's, explained in the job's error. */
static bool agree(struct job *job, muster_status status)
{
    muster_status *all = gather(job, &status, sizeof status);
    if (!all)
        return false;
    int first = 0;
    while (first < job->launch.processes && all[first] == MUSTER_OK)
        first++;
    const bool agreed = first == job->launch.processes;
    if (!agreed)
        refuse(job, first, all[first]);
    free(all);
    watchdog_progress(&job->watchdog);
    return agreed;
}

static bool same_program(struct job *job)
{
    struct identity mine = {0};
    snprintf(mine.text, sizeof mine.text, "%s %s", job->program, MUSTER_VERSION);
    struct identity *all = gather(job, &mine, sizeof mine);
    if (!all)
        return false;
    muster_status status = MUSTER_OK;
    for (int process = 1; process < job->launch.processes && status == MUSTER_OK; process++)
        if (strcmp(all[process].text, all[0].text) != 0)
            status = FAIL(&job->error, MUSTER_INVALID, "process 0 runs %s, but process %d runs %s",
                          all[0].text, process, all[process].text);
    free(all);
    return agree(job, status == MUSTER_OK ? job->refusal : status);
}

static muster_status compare_terms(struct job *job, const struct terms *all)
{
    for (int process = 1; process < job->launch.processes; process++) {
        char option[64];
        const char *name = settings_difference(&all[0].settings, &all[process].settings);
        if (options_differ(&all[0].options, &all[process].options, option, sizeof option))
            name = option;
        if (name)
            return FAIL(&job->error, MUSTER_INVALID, "processes 0 and %d differ in %s", process,
                        name);
        const int first = all[process].first_of_group;
        if (all[first].digest != all[process].digest || all[0].fixed != all[process].fixed)
            return FAIL(&job->error, MUSTER_INVALID, "processes %d and %d differ in %s",
                        all[0].fixed == all[process].fixed ? first : 0, process,
                        job->benchmark->digested);
    }
    return MUSTER_OK;
}

/* Cores and GPUs are shared by machine, whatever its processes call themselves. */
static void survey_machines(struct job *job, const struct terms *all)
{
    const int processes = job->launch.processes;
    job->one_host = true;
    for (int process = 0; process < processes; process++) {
        job->one_host &= all[process].stack == all[0].stack;
        job->host_process += process < job->launch.process &&
                             all[process].machine == all[job->launch.process].machine;
    }
    for (int process = 0; process < processes && !job->crowded; process++) {
        cpu_set_t cores = all[process].cores;
        job->crowded = CPU_COUNT(&cores) < job->local_ranks;
        job->crowd = 0;
        for (int other = 0; other < processes; other++) {
            if (all[other].machine != all[process].machine)
                continue;
            CPU_OR(&cores, &cores, &all[other].cores);
            job->crowd += job->local_ranks;
        }
        job->cores = CPU_COUNT(&cores);
        job->crowded |= job->cores < job->crowd;
        job->cramped |=
            job->cores < 2 * job->crowd || CPU_COUNT(&all[process].cores) < 2 * job->local_ranks;
    }
}

/* Groups run their rows in step, so all take the largest group's size. */
static void fix_size(struct job *job, const struct terms *all)
{
    uint64_t bytes = 0;
    for (int process = 0; process < job->launch.processes; process++)
        bytes = size_max(bytes, all[process].fixed_bytes);
    job->options.min_bytes = job->options.max_bytes = (int64_t)bytes;
    job->sweep.first.bytes = job->sweep.last.bytes = bytes;
}

static bool same_terms(struct job *job)
{
    struct terms mine = {.options = job->options,
                         .settings = job->settings,
                         .first_of_group = job->place.first,
                         .machine = host_machine(),
                         .stack = host_stack()};
    if (job->benchmark->fixed_size)
        mine.fixed = job->benchmark->fixed_size(job->benchmark_state, &mine.fixed_bytes);
    if (job->benchmark->digest)
        mine.digest = job->benchmark->digest(job->benchmark_state);
    /* It fails only where there are more cores than the set holds. */
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        memset(&mine.cores, 0xff, sizeof mine.cores);
    struct terms *all = gather(job, &mine, sizeof mine);
    if (!all)
        return false;
    survey_machines(job, all);
    muster_status status = compare_terms(job, all);
    if (status == MUSTER_OK && !job->one_host)
        status = launcher_check_interfaces(&job->error);
    if (mine.fixed)
        fix_size(job, all);
    free(all);
    return agree(job, status);
}

static struct seat *local_seats(const struct job *job)
{
    return job->seats + (ptrdiff_t)job->launch.process * job->local_ranks;
}

static muster_status find_devices(struct job *job, muster_error *error)
{
    job->seats = calloc((size_t)job->ranks, sizeof *job->seats);
    if (!job->seats)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    if (job->engine->load)
        TRY(job->engine->load(&job->library, error));
    const char *evidence = seating_gpu_evidence("");
    if (!evidence && job->options.device == DEVICE_AUTO && dlopen("libcuda.so.1", RTLD_LAZY))
        evidence = "the NVIDIA driver's library";
    TRY(seating_choose(&job->options, &device_cuda, evidence, &job->device, error));
    job->verifiable = job->device == &device_host ? &verifiable_host : &verifiable_cuda;
    job->streams = job->device == &device_host ? NULL : &streams_cuda;
    TRY(seating_assign(&job->options, job->device, job->host_process, local_seats(job), error));
    for (int local = 0; local < job->local_ranks; local++)
        local_seats(job)[local].group = job->place.group;
    return MUSTER_OK;
}

static bool exchange_seats(struct job *job)
{
    for (int local = 0; local < job->local_ranks; local++) {
        struct seat *all = gather(job, &local_seats(job)[local], sizeof *all);
        if (!all)
            return false;
        for (int process = 0; process < job->launch.processes; process++)
            job->seats[process * job->local_ranks + local] = all[process];
        free(all);
    }
    return true;
}

static muster_status take_seats(struct job *job, muster_error *error)
{
    for (int rank = 1; rank < job->ranks; rank++)
        if ((job->seats[rank].device == MUSTER_HOST) != (job->seats[0].device == MUSTER_HOST))
            return FAIL(error, MUSTER_DEVICE, "only one of ranks 0 and %d finds a GPU", rank);
    TRY(seating_check(&job->options, job->seats, job->launch.processes, error));
    TRY(clocks_appoint_keepers(job, error));
    job->asked = job->options;
    TRY(modes_settle(&job->options, job->device != &device_host,
                     seating_most_sharers(local_seats(job), job->local_ranks) > 1, error));
    const int sharers = seating_most_sharers(job->seats, job->ranks);
    if (job->engine->share_gpu && sharers > 1)
        job->engine->share_gpu(job->seats[0].info.processors / sharers);

    /* The first use of a GPU takes seconds, which must not count against -T. */
    for (int local = 0; local < job->local_ranks; local++) {
        TRY(job->device->select(local_seats(job)[local].device, error));
        watchdog_progress(&job->watchdog);
    }
    return MUSTER_OK;
}

static muster_status join_bootstrap(struct job *job, struct rank *rank, const muster_id *id)
{
    const struct bootstrap_config config = {
        rank->index,   job->ranks,     (uint64_t)(job->options.timeout_seconds * NS_PER_S),
        watchdog_fail, &job->watchdog, NULL};
    struct bootstrap *joined = NULL;
    TRY(bootstrap_join(&joined, id, &config, &job->error));
    pthread_mutex_lock(&job->handles);
    rank->bootstrap = joined;
    pthread_mutex_unlock(&job->handles);
    return MUSTER_OK;
}

static muster_status create_ranks(struct job *job, const muster_id *id)
{
    struct rank *locals = calloc((size_t)job->local_ranks, sizeof *locals);
    if (!locals)
        return FAIL(&job->error, MUSTER_NO_MEMORY, "out of host memory");
    pthread_mutex_lock(&job->handles);
    pthread_mutex_lock(&job->failover_lock);
    job->locals = locals;
    pthread_mutex_unlock(&job->failover_lock);
    pthread_mutex_unlock(&job->handles);
    for (int local = 0; local < job->local_ranks; local++) {
        struct rank *rank = &locals[local];
        rank->job = job;
        rank->index = job->launch.process * job->local_ranks + local;
        rank->member = job->place.position * job->local_ranks + local;
        rank->seat = &job->seats[rank->index];
        TRY(join_bootstrap(job, rank, id));
    }
    return MUSTER_OK;
}

/* All ranks have joined before the processes part, so that a death is never missed in between. */
static bool join_ranks(struct job *job)
{
    muster_id id = {0};
    const bool listens = job->launch.process == 0;
    if (!agree(job, listens ? launcher_listen(job->one_host, &id, &job->error) : MUSTER_OK))
        return false;
    muster_id *ids = gather(job, &id, sizeof id);
    if (!ids)
        return false;
    const muster_status status = create_ranks(job, &ids[0]);
    free(ids);
    if (status != MUSTER_OK)
        watchdog_fail(&job->watchdog, status, job->error.text);
    return status == MUSTER_OK && agree(job, MUSTER_OK);
}

static void say_waiting(void *context, const char *text)
{
    enum { MOST_SPEAKERS = 16 };
    const struct job *job = context;
    if (job->launch.process < MOST_SPEAKERS || !job->launch.holds_output)
        text_complain(job->program, "%s", text);
}

static bool meet(struct job *job)
{
    struct launch *launch = &job->launch;
    const struct meeting_request request = {
        .config = {launch->process, launch->processes, job->watchdog.patience_ns, watchdog_fail,
                   &job->watchdog, NULL},
        .needs_mpi = job->refusal == MUSTER_OK && job->options.engine == ENGINE_MPI,
        .notice = say_waiting,
        .context = job};
    struct bootstrap *meeting = NULL;
    bool all_refuse = false;
    muster_error error;
    const muster_status status = launcher_meet(launch, &request, &meeting, &all_refuse, &error);
    if (status != MUSTER_OK && !all_refuse) {
        watchdog_fail(&job->watchdog, status, error.text);
    } else if (status != MUSTER_OK) {
        if (launch->process == 0)
            text_complain(job->program, "%s", error.text);
        job->watchdog.verdict = watchdog_exit_status(status);
    }
    pthread_mutex_lock(&job->handles);
    job->meeting = meeting;
    pthread_mutex_unlock(&job->handles);
    watchdog_progress(&job->watchdog);
    return status == MUSTER_OK;
}

bool startup_run(struct job *job)
{
    watchdog_describe(&job->watchdog, "processes were joining each other");
    bool ready = meet(job) && same_program(job) && same_terms(job) &&
                 agree(job, job->launch.process == 0 ? output_open(job, &job->error) : MUSTER_OK);
    if (ready) {
        if (job->options.engine != ENGINE_MPI)
            launcher_finish(&job->launch);
        /* NCCL would try to listen there too, once for each group. */
        if (launcher_meets_by_name(&job->launch) && job->options.engine == ENGINE_NCCL)
            unsetenv("NCCL_COMM_ID");
        watchdog_describe(&job->watchdog, "processes were opening their devices");
        ready = agree(job, find_devices(job, &job->error)) && exchange_seats(job) &&
                agree(job, take_seats(job, &job->error)) && join_ranks(job);
    }
    if (job->meeting && !watchdog_failed(&job->watchdog)) {
        pthread_mutex_lock(&job->handles);
        bootstrap_leave(job->meeting);
        job->meeting = NULL;
        pthread_mutex_unlock(&job->handles);
    }
    return ready;
}
