/* One rank's part in a burn. */
#include "tools/burn/rounds.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/format.h"
#include "engine/api/comm_query.h"
#include "launch/progress_line.h"
#include "perf/run/gpu_assignment.h"
#include "tools/burn/sensors.h"

/* GEMMs are enqueued for about this long at once, so the GPU is seldom idle. */
#define BATCH_NS (30 * NS_PER_MS)
#define SAMPLE_PERIOD_NS (200 * NS_PER_MS)
#define COUNTERS_PERIOD_NS (10 * NS_PER_S)

/* The driver and the libraries may still need some memory. */
#define SPARE_GPU_BYTES GIB
#define HOST_MEMORY_BYTES MIB

/* The last fifth of each cycle is pulsed. */
enum { CYCLE_SECONDS = 300, MAX_ALL_REDUCES = 64, SLICES_OF_MEMORY = 32 };

/* Rank 0 decides it. */
struct round_plan {
    uint64_t number;
    int all_reduces;
    bool is_pulsed, is_over, gathers_counters;
};

/* The time of a round's GEMMs. A short burn has shorter rounds, and so still has a few passes. */
static uint64_t turn_ns(const struct burn_rank *rank)
{
    return size_min((uint64_t)(rank->burn->seconds * NS_PER_S) / 50, 300 * NS_PER_MS);
}

static double seconds_so_far(const struct burn_rank *rank)
{
    return (double)(clock_now() - rank->device_load.started_ns) / NS_PER_S;
}

static void add_stop(struct burn_job *burn, const struct burn_stop *stop)
{
    pthread_mutex_lock(&burn->lock);
    burn_stop_add(&burn->stop, stop);
    pthread_mutex_unlock(&burn->lock);
}

/* The ranks' bootstrap calls it when any rank has failed. */
static void stop_burn(void *context, muster_status status, const char *text)
{
    struct burn_job *burn = context;
    if (burn->is_loaded)
        add_stop(burn, &(struct burn_stop){.reason = phrase("%s", text)});
    else
        watchdog_fail(burn->job.watchdog, status, text);
}

/* ---- Setting up */

/* Ranks that share a GPU all ask for its free memory before any of them takes its part. */
static muster_status take_memory(struct burn_rank *rank, muster_error *error)
{
    const struct links_job *job = &rank->burn->job;
    const int sharing =
        gpu_assignment_ranks_on_device(job->rank_infos, job->ranks, &job->rank_infos[rank->rank]);
    const bool on_gpu = job->device != &device_host;
    uint64_t available = 0;
    TRY(bootstrap_barrier(rank->bootstrap, error));
    TRY(job->device->available(&available, error));
    TRY(bootstrap_barrier(rank->bootstrap, error));
    available -= on_gpu ? size_min(available, SPARE_GPU_BYTES) : 0;
    const uint64_t share = available / (uint64_t)sharing / (2 * MIB) * (2 * MIB);
    const uint64_t usual = on_gpu ? size_max(share, MIB) : HOST_MEMORY_BYTES;
    const uint64_t bytes = rank->burn->memory_bytes ? rank->burn->memory_bytes : usual;
    if (bytes > share)
        return FAIL(error, MUSTER_NO_MEMORY, "cannot test %s of memory, since only %s is free",
                    format_bytes(bytes, false).text, format_bytes(share, false).text);
    rank->result.memory_bytes = bytes;
    return device_load_take_memory(&rank->device_load, bytes, error);
}

static void start_sampler(struct burn_rank *rank, const struct rank_info *info)
{
    muster_error why = {"host memory has no sensors"};
    if (info->device == MUSTER_HOST || gpu_sampler_start(&rank->sampler, NULL, info->info.uuid,
                                                         SAMPLE_PERIOD_NS, &why) != MUSTER_OK)
        SET_TEXT(rank->result.sensors.failure, why.text);
}

static muster_status open_links(struct burn_rank *rank, muster_error *error)
{
    const struct links_job *job = &rank->burn->job;
    struct load_result *result = &rank->result.loads[LOAD_LINKS];
    if (job->ranks == 1 || rank->burn->skips_links) {
        result->state = LOAD_ABSENT;
        SET_TEXT(result->reason, job->ranks == 1 ? "the job has one rank" : "--no-links was given");
        return MUSTER_OK;
    }
    watchdog_set_activity(job->watchdog, "connecting the ranks");
    rank->link_load.job = job;
    rank->link_load.rank = rank->rank;
    rank->link_load.stream = rank->device_load.streams.links;
    rank->link_load.result = result;
    return link_load_open(&rank->link_load, rank->bootstrap, error);
}

/* No all_reduce runs before the last barrier, because loading and allocating would wait for it. */
static muster_status open_rank(struct burn_rank *rank, muster_error *error)
{
    const struct links_job *job = &rank->burn->job;
    const struct rank_info *info = &job->rank_infos[rank->rank];
    const struct bootstrap_config config = {rank->rank, job->ranks, links_job_timeout(job),
                                            stop_burn,  rank->burn, &job->local};
    struct device_load *load = &rank->device_load;
    if (rank->rank == 0 && !(rank->gathered = calloc((size_t)job->ranks, sizeof rank->result)))
        return FAIL_MEMORY(error, "out of host memory");
    TRY(bootstrap_join(&rank->bootstrap, &job->id, &config, error));
    TRY(job->device->select(info->device, error));
    start_sampler(rank, info);
    *load =
        (struct device_load){job->device, links_job_timeout(job), .results = rank->result.loads};
    watchdog_set_activity(job->watchdog, "trying each format");
    TRY(device_load_open(load, error));
    TRY(open_links(rank, error));
    watchdog_set_activity(job->watchdog, "filling the memory");
    TRY(take_memory(rank, error));
    return bootstrap_barrier(rank->bootstrap, error);
}

static void close_rank(struct burn_rank *rank)
{
    link_load_close(&rank->link_load);
    device_load_close(&rank->device_load);
    gpu_sampler_stop(rank->sampler);
    bootstrap_leave(rank->bootstrap);
    free(rank->gathered);
}

/* ---- The steps of a round */

/* NULL unless MUSTER_FAULT asks this rank for an error of that kind. */
static const struct planted_error *drill(const struct burn_rank *rank, enum fault_kind kind,
                                         uint64_t round, struct planted_error *planted)
{
    const struct settings *settings = &rank->burn->job.settings;
    *planted = device_load_choose_error(&rank->device_load, kind == FAULT_COMPUTE, round);
    return settings->fault == (int)kind && settings->fault_rank == rank->rank ? planted : NULL;
}

static muster_status run_steady_gemms(struct burn_rank *rank, muster_error *error)
{
    struct device_load *load = &rank->device_load;
    struct load_result *result = &rank->result.loads[load->gemm.format];
    const uint64_t end = clock_now() + turn_ns(rank);
    uint64_t now = clock_now();
    do {
        int count = 0;
        double seconds = 0;
        const uint64_t span = size_min(BATCH_NS, end - size_min(now, end));
        TRY(device_load_multiply(load, span, NULL, &count, &seconds, error));
        result->work += count * device_load_gemm_work(load);
        result->seconds += seconds;
    } while ((now = clock_now()) < end);
    return MUSTER_OK;
}

/*
 * The GEMMs are on and off for equal times, from a turn down to a 64th of it. The wall clock says
 * when, so all GPUs of a host, and of hosts whose clocks agree, change their power together.
 */
static muster_status run_pulsed_gemms(struct burn_rank *rank, uint64_t round, muster_error *error)
{
    const uint64_t halvings = (round + round / GEMM_FORMATS) % GEMM_FORMATS;
    const uint64_t width = size_max(turn_ns(rank) >> halvings, NS_PER_MS);
    const uint64_t end = clock_now() + 2 * size_max(turn_ns(rank), width);
    for (uint64_t now = clock_now(); now < end; now = clock_now()) {
        const uint64_t wall = clock_unix_us(now) * NS_PER_US;
        const uint64_t left = size_min(width - wall % width, end - now);
        if (wall / width % 2)
            clock_sleep(left);
        else
            TRY(device_load_multiply(&rank->device_load, left, NULL, &(int){0}, &(double){0},
                                     error));
    }
    return MUSTER_OK;
}

static muster_status run_gemms(struct burn_rank *rank, const struct round_plan *plan,
                               enum gemm_format format, muster_error *error)
{
    struct planted_error planted;
    if (plan->number == 2 && drill(rank, FAULT_DEVICE, plan->number, &planted))
        return FAIL(error, MUSTER_DEVICE, "MUSTER_FAULT has made its device report an error");
    TRY(device_load_prepare(&rank->device_load, format, plan->number, error));
    if (drill(rank, FAULT_COMPUTE, plan->number, &planted))
        TRY(device_load_multiply(&rank->device_load, 0, &planted, &(int){0}, &(double){0}, error));
    return plan->is_pulsed ? run_pulsed_gemms(rank, plan->number, error)
                           : run_steady_gemms(rank, error);
}

/* Each word is read and written. */
static muster_status run_memory_pass(struct burn_rank *rank, uint64_t round, muster_error *error)
{
    struct device_load *load = &rank->device_load;
    struct load_result *result = &rank->result.loads[LOAD_MEMORY];
    struct planted_error planted;
    double seconds = 0;
    TRY(device_load_sweep(load, load->word_count, drill(rank, FAULT_MEMORY, round, &planted),
                          &seconds, error));
    result->work += 2.0 * (double)load->word_count * sizeof(uint64_t);
    result->seconds += seconds;
    return MUSTER_OK;
}

/*
 * The all_reduce's blocks wait for each other and for other ranks, so all must get an SM. They have
 * the higher priority, and no GEMM waits for them. Besides, the other work stops after a second.
 */
static muster_status run_beside_all_reduce(struct burn_rank *rank, bool has_gemm,
                                           muster_error *error)
{
    struct device_load *load = &rank->device_load;
    const uint64_t end = clock_now() + NS_PER_S;
    TRY(link_load_begin(&rank->link_load, error));
    for (bool is_done = false, multiplies = has_gemm; !is_done; multiplies ^= has_gemm) {
        if (clock_now() > end)
            sched_yield();
        else if (multiplies)
            TRY(device_load_multiply(load, 0, NULL, &(int){0}, &(double){0}, error));
        else
            TRY(device_load_sweep(load, load->word_count / SLICES_OF_MEMORY, NULL, &(double){0},
                                  error));
        TRY(link_load_poll(&rank->link_load, seconds_so_far(rank), &is_done, error));
    }
    return MUSTER_OK;
}

static muster_status run_all_loads(struct burn_rank *rank, int all_reduces, bool has_gemm,
                                   muster_error *error)
{
    struct watchdog *watchdog = rank->burn->job.watchdog;
    muster_status status = bootstrap_barrier(rank->bootstrap, error);
    watchdog->busy_gpus++;
    for (int i = 0; i < all_reduces && status == MUSTER_OK; i++) {
        status = run_beside_all_reduce(rank, has_gemm, error);
        watchdog_progress(watchdog);
    }
    watchdog->busy_gpus--;
    return status;
}

/* A GPU that cannot run the round's format runs the next that it can. */
static muster_status run_round(struct burn_rank *rank, const struct round_plan *plan,
                               muster_error *error)
{
    int format = (int)(plan->number % GEMM_FORMATS), skipped = 0;
    for (; skipped < GEMM_FORMATS && rank->result.loads[format].state != LOAD_RUNS; skipped++)
        format = (format + 1) % GEMM_FORMATS;
    const bool has_gemm = skipped < GEMM_FORMATS;
    watchdog_set_activity(rank->burn->job.watchdog, "burning, %.0f of %.0f s: %s, %s",
                          seconds_so_far(rank), rank->burn->seconds,
                          plan->is_pulsed ? "pulsed" : "steady",
                          has_gemm ? load_names[format] : "no GEMM");
    rank->works_alone = true;
    if (has_gemm)
        TRY(run_gemms(rank, plan, (enum gemm_format)format, error));
    TRY(run_memory_pass(rank, plan->number, error));
    rank->works_alone = false;
    return rank->link_load.comm ? run_all_loads(rank, plan->all_reduces, has_gemm, error)
                                : MUSTER_OK;
}

/* ---- Between rounds */

/* At once, so that the log has it whatever happens next. */
static void print_new_wrong_values(struct burn_rank *rank)
{
    for (int load = 0; load < LOADS; load++) {
        const struct load_result *result = &rank->result.loads[load];
        if (result->wrong == 0 || rank->has_printed_wrong[load])
            continue;
        rank->has_printed_wrong[load] = true;
        progress_line_pause(STDERR_FILENO);
        fprintf(stderr, "muster burn: %s: %s\n",
                burn_rank_name(rank->burn->job.rank_infos, rank->rank).text,
                wrong_value_text(load, &result->first_wrong).text);
        progress_line_resume(STDERR_FILENO);
    }
}

static double rate_in_pass(const struct burn_rank *rank, int load)
{
    const struct load_result *now = &rank->result.loads[load], *start = &rank->pass_start[load];
    return load_rate(load, now->work - start->work, now->seconds - start->seconds);
}

/* The formats' rates differ 25-fold. Their geometric mean gives each the same weight. */
static double gemm_rate_in_pass(const struct burn_rank *rank)
{
    double product = 1;
    int count = 0;
    for (int format = 0; format < GEMM_FORMATS; format++) {
        if (rank->result.loads[format].state == LOAD_RUNS) {
            product *= rate_in_pass(rank, format);
            count++;
        }
    }
    return count ? pow(product, 1.0 / count) : 0;
}

static void read_sensors(struct burn_rank *rank, bool is_pulsed)
{
    const struct gpu_sample now = gpu_sampler_latest(rank->sampler);
    sensors_add(&rank->result.sensors, &rank->round_sample, &now, !is_pulsed);
    rank->round_sample = now;
    rank->result.sample = (struct burn_sample){{
        [FIGURE_GEMM] = (float)gemm_rate_in_pass(rank),
        [FIGURE_MEMORY] = (float)rate_in_pass(rank, LOAD_MEMORY),
        [FIGURE_LINKS] = (float)rate_in_pass(rank, LOAD_LINKS),
        [FIGURE_MHZ] = (float)now.sm_mhz,
        [FIGURE_WATTS] = (float)sensors_mean_watts(&rank->pass_sample, &now),
        [FIGURE_CELSIUS] = (float)now.celsius,
    }};
}

/* However short the burn is, it has one steady pass, and ends with a pulsed round. */
static struct round_plan plan_next_round(const struct burn_rank *rank, struct round_plan plan)
{
    const double wanted = rank->burn->seconds, seconds = seconds_so_far(rank);
    const double cycle = fmin(wanted, CYCLE_SECONDS);
    const struct load_result *links = &rank->result.loads[LOAD_LINKS];
    plan.number++;
    plan.is_over = seconds >= wanted && plan.is_pulsed;
    if (seconds >= wanted && plan.number >= GEMM_FORMATS)
        plan.is_pulsed = true;
    else if (plan.number % GEMM_FORMATS == 0)
        plan.is_pulsed = fmod(seconds, cycle) >= 0.8 * cycle;
    const double fitting =
        (double)turn_ns(rank) / 2 * (double)links->checks / (links->seconds * NS_PER_S + 1);
    plan.all_reduces = (int)fmin(fmax(fitting, 1), MAX_ALL_REDUCES);
    return plan;
}

/* So process 0 has the others' counters for its file, and if a signal or a death ends the burn. */
static muster_status gather_counters(struct burn_rank *rank, struct counter_report *report,
                                     muster_error *error)
{
    struct burn_job *burn = rank->burn;
    pthread_mutex_lock(&burn->lock);
    const muster_status status = rank->rank > 0 && rank->rank == burn->job.first
                                     ? counter_watch_report(burn->watch, report, error)
                                     : MUSTER_OK;
    pthread_mutex_unlock(&burn->lock);
    TRY(status);
    TRY(counter_report_exchange(report, rank->bootstrap, rank->rank, burn->job.ranks, error));
    pthread_mutex_lock(&burn->lock);
    if (rank->rank == 0 && !*burn->stop.reason.text) {
        const struct counter_report old = burn->others_counters;
        burn->others_counters = *report;
        *report = old;
    }
    pthread_mutex_unlock(&burn->lock);
    rank->counters_due_ns = clock_now() + COUNTERS_PERIOD_NS;
    return MUSTER_OK;
}

static muster_status end_round(struct burn_rank *rank, struct round_plan *plan, muster_error *error)
{
    struct burn_job *burn = rank->burn;
    const bool was_pulsed = plan->is_pulsed, ends_pass = (plan->number + 1) % GEMM_FORMATS == 0;
    read_sensors(rank, was_pulsed);
    if (rank->link_load.comm)
        comm_query_nic_bytes(rank->link_load.comm, rank->result.nics);
    TRY(bootstrap_all_gather(rank->bootstrap, &rank->result, sizeof rank->result, rank->gathered,
                             error));
    if (rank->rank == 0) {
        *plan = plan_next_round(rank, *plan);
        plan->gathers_counters =
            burn->job.group.launch.processes > 1 && clock_now() >= rank->counters_due_ns;
        pthread_mutex_lock(&burn->lock);
        memcpy(burn->results.ranks, rank->gathered, (size_t)burn->job.ranks * sizeof rank->result);
        burn->results.seconds = seconds_so_far(rank);
        burn->results.started_us = clock_unix_us(rank->device_load.started_ns);
        if (ends_pass || plan->is_over)
            burn_results_end_pass(&burn->results, was_pulsed);
        pthread_mutex_unlock(&burn->lock);
    }
    if (ends_pass) {
        memcpy(rank->pass_start, rank->result.loads, sizeof rank->pass_start);
        rank->pass_sample = rank->round_sample;
    }
    TRY(bootstrap_broadcast(rank->bootstrap, 0, plan, sizeof *plan, error));
    struct counter_report report = {0};
    const muster_status status =
        plan->gathers_counters ? gather_counters(rank, &report, error) : MUSTER_OK;
    counter_report_free(&report);
    return status;
}

static muster_status run_rounds(struct burn_rank *rank, muster_error *error)
{
    rank->burn->is_loaded = true;
    rank->device_load.started_ns = clock_now();
    rank->round_sample = rank->pass_sample = gpu_sampler_latest(rank->sampler);
    for (struct round_plan plan = {.all_reduces = 1}; !plan.is_over;) {
        const muster_status status = run_round(rank, &plan, error);
        print_new_wrong_values(rank);
        TRY(status);
        TRY(end_round(rank, &plan, error));
    }
    return MUSTER_OK;
}

/* An all_reduce may fail because of a peer or a NIC, but CUDA repeats a GPU's own error for ever.
 */
static bool has_device_failed(const struct burn_rank *rank)
{
    const struct device_load *load = &rank->device_load;
    return rank->works_alone || load->device->stream_query(load->streams.compute, &(bool){false},
                                                           &(muster_error){""}) == MUSTER_DEVICE;
}

void burn_rank_run(struct burn_rank *rank)
{
    const struct links_job *job = &rank->burn->job;
    muster_error error;
    const muster_status opened = open_rank(rank, &error);
    const muster_status status = opened == MUSTER_OK ? run_rounds(rank, &error) : opened;
    if (status == MUSTER_OK) {
        close_rank(rank);
        return;
    }
    const muster_error reason =
        phrase("%s: %s", burn_rank_name(job->rank_infos, rank->rank).text, error.text);
    if (opened != MUSTER_OK) {
        watchdog_fail(job->watchdog, status, reason.text);
        return;
    }
    bootstrap_fail(rank->bootstrap, status, reason.text);
    if (has_device_failed(rank))
        add_stop(rank->burn, &(struct burn_stop){error, 1, rank->rank});
}
