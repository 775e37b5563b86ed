/*
 * A watch has two readers, one for the GPUs and one for the network, so that one driver that hangs
 * does not hide the other's counters. A reader is a thread or a child process. It shares one
 * mapping with its owner, which asks for a reading by raising `requested`, and waits for `served`.
 */
#include "counters/watch.h"

#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/list.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "common/threads.h"
#include "counters/read_gpus.h"
#include "counters/read_network.h"
#include "topology/probe/sysfs.h"

#define DEFAULT_PERIOD_NS (10 * NS_PER_S)
#define DEFAULT_TIMEOUT_NS (20 * NS_PER_S)
#define EXIT_TIMEOUT_NS NS_PER_S

enum reader_kind { READER_GPUS, READER_NETWORK, READERS };

struct reader {
    enum reader_kind kind;
    struct counter_watch_options options;
    pthread_t thread;
    pid_t child;
    sem_t wake;
    _Atomic unsigned served;
    _Atomic bool stops, has_ended;

    /* The owner writes these under the table's lock. */
    unsigned requested;
    char activity[COUNTER_ACTIVITY_SIZE];
    bool is_long;
    bool is_overdue, was_overdue;

    struct counter_table table;
    struct nvml nvml;
    struct gpu_reader gpus;
    struct network_reader network;
};

struct counter_watch {
    struct reader *readers[READERS]; /* each may be NULL */
    uint64_t timeout_ns;
};

/* ---- The readers' side */

static void add_gpu_gaps(struct reader *reader, const char *reason)
{
    const struct counter_part gpus = {.kind = COUNTER_PART_HOST, .name = "the GPUs"};
    counter_table_add_gap(&reader->table, COUNTER_GROUPS, &gpus, false, reason);
}

static bool is_wanted(const struct reader *reader, nvml_device *gpu)
{
    uint8_t uuid[16];
    nvml_read_uuid(&reader->nvml, gpu, uuid);
    for (int i = 0; i < reader->options.gpu_count; i++)
        if (memcmp(uuid, reader->options.gpus[i], sizeof uuid) == 0)
            return true;
    return reader->options.reads_all_gpus;
}

/* NVML numbers only the GPUs that a job may open, so the kernel's list gives the host's number. */
static int number_on_host(const char *root, const char *bus, int otherwise)
{
    glob_t found = sysfs_list("%s/sys/bus/pci/drivers/nvidia/*:*", root);
    int before = 0;
    bool is_listed = false;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        before += strcmp(basename(found.gl_pathv[i]), bus) < 0;
        is_listed |= strcmp(basename(found.gl_pathv[i]), bus) == 0;
    }
    globfree(&found);
    return is_listed ? before : otherwise;
}

/* False if NVML has not started. */
static bool open_gpus(struct reader *reader)
{
    const struct nvml *nvml = &reader->nvml;
    if (reader->options.nvml) {
        reader->nvml = *reader->options.nvml;
    } else if (nvml_load(&reader->nvml, NVML_LIBRARY, NULL) != MUSTER_OK) {
        add_gpu_gaps(reader, NVML_LIBRARY " cannot be loaded");
        return false;
    }
    const nvml_result result = nvml->init();
    if (result != NVML_OK) {
        add_gpu_gaps(reader, phrase("NVML does not start: %s", nvml_result_text(result)).text);
        return false;
    }
    unsigned count = 0;
    (void)nvml->count(&count);
    reader->gpus = (struct gpu_reader){.nvml = nvml, .table = &reader->table};
    for (unsigned index = 0; index < count; index++) {
        struct nvml_gpu found = nvml_find_gpu(nvml, index);
        if (!found.handle || !is_wanted(reader, found.handle))
            continue;
        nvml_read_links(nvml, &found, false);
        gpu_reader_add(&reader->gpus, &found,
                       number_on_host(reader->options.root, found.bus, (int)index));
    }
    const int wanted =
        reader->options.reads_all_gpus ? (int)size_max(count, 1) : reader->options.gpu_count;
    if (reader->gpus.count < wanted)
        add_gpu_gaps(reader, "NVML does not show every GPU");
    gpu_reader_listen(&reader->gpus);
    return true;
}

static void read_counters(struct reader *reader)
{
    if (reader->kind == READER_GPUS)
        gpu_reader_read(&reader->gpus);
    else
        network_reader_read(&reader->network);
}

/* Xids are taken at least once a second, which dates them. */
static void await_request(struct reader *reader)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    const uint64_t ns = (uint64_t)until.tv_nsec + size_min(reader->options.period_ns, NS_PER_S);
    until = (struct timespec){until.tv_sec + (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    (void)sem_timedwait(&reader->wake, &until);
}

static void serve_requests(struct reader *reader)
{
    uint64_t read_ns = clock_now();
    for (await_request(reader); !reader->stops; await_request(reader)) {
        char activity[COUNTER_ACTIVITY_SIZE];
        counter_table_lock(&reader->table);
        const unsigned requested = reader->requested;
        const bool is_due = reader->is_long && clock_now() - read_ns >= reader->options.period_ns;
        memcpy(activity, reader->activity, sizeof activity);
        pthread_mutex_unlock(&reader->table.lock);
        if (requested != reader->served || is_due) {
            read_counters(reader);
            read_ns = clock_now();
        } else {
            gpu_reader_take_xids(&reader->gpus);
        }
        counter_table_begin_activity(&reader->table, activity);
        reader->served = requested;
    }
}

static void *run_reader(void *argument)
{
    struct reader *reader = argument;
    const bool has_nvml = reader->kind == READER_GPUS && open_gpus(reader);
    reader->network.root = reader->options.root;
    reader->network.table = &reader->table;
    if (reader->kind == READER_NETWORK)
        network_reader_open(&reader->network);
    reader->served = 1;
    serve_requests(reader);
    if (reader->kind == READER_NETWORK)
        network_reader_close(&reader->network);
    gpu_reader_close(&reader->gpus);
    if (has_nvml)
        reader->nvml.shutdown();
    reader->has_ended = true;
    return NULL;
}

/* A child that cannot die must not hold its parent's output and connections open. */
static _Noreturn void run_child(struct reader *reader, pid_t parent)
{
    enum { MAX_DESCRIPTORS = 4 * BOOTSTRAP_MAX_RANKS };
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int descriptor = 0; descriptor < MAX_DESCRIPTORS; descriptor++)
        close(descriptor);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        (void)!open("/dev/null", O_RDWR);
    if (getppid() == parent)
        run_reader(reader);
    _exit(0);
}

/* ---- The owner's side */

static muster_status launch_reader(struct reader *reader, muster_error *error)
{
    if (!reader->options.forks)
        return thread_start(&reader->thread, run_reader, reader, error);
    const pid_t parent = getpid(), child = fork();
    if (child == 0)
        run_child(reader, parent);
    reader->child = child;
    return child > 0 ? MUSTER_OK : FAIL_ERRNO(error, "cannot start a process to read the counters");
}

static muster_status start_reader(struct counter_watch *watch, enum reader_kind kind,
                                  const struct counter_watch_options *options, muster_error *error)
{
    struct reader *reader =
        mmap(NULL, sizeof *reader, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (reader == MAP_FAILED)
        return FAIL_MEMORY(error, "no memory for the counters");
    reader->kind = kind;
    reader->options = *options;
    reader->options.root = options->root ? options->root : "";
    reader->options.period_ns = options->period_ns ? options->period_ns : DEFAULT_PERIOD_NS;
    reader->requested = 1;
    snprintf(reader->activity, sizeof reader->activity, "the start");
    sem_init(&reader->wake, true, 0);
    counter_table_open(&reader->table);
    counter_table_begin_activity(&reader->table, reader->activity);
    const muster_status status = launch_reader(reader, error);
    if (status == MUSTER_OK)
        watch->readers[kind] = reader;
    else
        munmap(reader, sizeof *reader);
    return status;
}

/* A reader that is still busy with an overdue reading is not waited for again. */
static void await_readers(struct counter_watch *watch)
{
    const uint64_t deadline = clock_now() + watch->timeout_ns;
    for (int kind = 0; kind < READERS; kind++) {
        struct reader *reader = watch->readers[kind];
        if (!reader)
            continue;
        while (reader->served != reader->requested && !reader->is_overdue && clock_now() < deadline)
            clock_sleep(NS_PER_MS);
        counter_table_lock(&reader->table);
        reader->is_overdue = reader->served != reader->requested;
        reader->was_overdue |= reader->is_overdue;
        pthread_mutex_unlock(&reader->table.lock);
    }
}

static void request_reading(struct counter_watch *watch, const char *activity, bool is_long)
{
    for (int kind = 0; kind < READERS; kind++) {
        struct reader *reader = watch->readers[kind];
        if (!reader)
            continue;
        counter_table_lock(&reader->table);
        reader->is_overdue = reader->served != reader->requested;
        reader->requested++;
        snprintf(reader->activity, sizeof reader->activity, "%s", activity);
        reader->is_long = is_long;
        pthread_mutex_unlock(&reader->table.lock);
        sem_post(&reader->wake);
    }
    await_readers(watch);
}

muster_status counter_watch_start(struct counter_watch **watch,
                                  const struct counter_watch_options *options, muster_error *error)
{
    const char *setting = parse_environment("MUSTER_COUNTERS");
    bool is_on = true;
    *watch = NULL;
    if (setting)
        TRY(parse_switch("MUSTER_COUNTERS", setting, &is_on, error));
    if (!is_on)
        return MUSTER_OK;
    struct counter_watch *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "no memory for the counters");
    made->timeout_ns = options->timeout_ns ? options->timeout_ns : DEFAULT_TIMEOUT_NS;
    muster_status status = MUSTER_OK;
    if (options->reads_all_gpus || options->gpu_count > 0)
        status = start_reader(made, READER_GPUS, options, error);
    if (status == MUSTER_OK && options->reads_network)
        status = start_reader(made, READER_NETWORK, options, error);
    await_readers(made);
    if (status == MUSTER_OK)
        *watch = made;
    else
        (void)counter_watch_finish(made, NULL, NULL);
    return status;
}

void counter_watch_mark(struct counter_watch *watch, const char *activity, bool is_long)
{
    if (watch)
        request_reading(watch, activity, is_long);
}

static muster_status report_delay(const struct counter_watch *watch, struct reader *reader,
                                  struct counter_report *report, muster_error *error)
{
    const bool reads_gpus = reader->kind == READER_GPUS;
    struct counter_gap gap = {.part.kind = COUNTER_PART_HOST, .group = COUNTER_GROUPS};
    counter_table_lock(&reader->table);
    const bool was_overdue = reader->was_overdue;
    gap.is_failure = reader->is_overdue;
    pthread_mutex_unlock(&reader->table.lock);
    host_name(gap.host);
    snprintf(gap.reason, sizeof gap.reason,
             gap.is_failure
                 ? "%s has not answered for %.3g s or more"
                 : "%s took more than %.3g s to answer, so a rise may be missed or misdated",
             reads_gpus ? "NVML" : "a NIC's driver", (double)watch->timeout_ns / NS_PER_S);
    return was_overdue ? counter_report_add_gap(report, &gap, error) : MUSTER_OK;
}

muster_status counter_watch_report(struct counter_watch *watch, struct counter_report *report,
                                   muster_error *error)
{
    counter_report_free(report);
    for (int kind = 0; watch && kind < READERS; kind++) {
        if (!watch->readers[kind])
            continue;
        TRY(report_delay(watch, watch->readers[kind], report, error));
        TRY(counter_table_report(&watch->readers[kind]->table, report, error));
    }
    return MUSTER_OK;
}

/* A thread that the driver holds keeps its mapping. */
static void end_reader(struct reader *reader)
{
    const uint64_t deadline = clock_now() + EXIT_TIMEOUT_NS;
    reader->stops = true;
    sem_post(&reader->wake);
    while (!reader->has_ended && !reader->is_overdue && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    if (reader->options.forks) {
        kill(reader->child, SIGKILL);
        while (waitpid(reader->child, NULL, WNOHANG) == 0 &&
               clock_now() < deadline + EXIT_TIMEOUT_NS)
            clock_sleep(NS_PER_MS);
    } else if (reader->has_ended) {
        pthread_join(reader->thread, NULL);
    } else {
        pthread_detach(reader->thread);
        return;
    }
    munmap(reader, sizeof *reader);
}

muster_status counter_watch_finish(struct counter_watch *watch, struct counter_report *report,
                                   muster_error *error)
{
    if (watch && report)
        request_reading(watch, "the end", false);
    const muster_status status = report ? counter_watch_report(watch, report, error) : MUSTER_OK;
    for (int kind = 0; watch && kind < READERS; kind++)
        if (watch->readers[kind])
            end_reader(watch->readers[kind]);
    free(watch);
    return status;
}
