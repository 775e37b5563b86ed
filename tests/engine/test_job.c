/* Jobs for the engine's tests. */
#include "tests/engine/test_job.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/comm.h"
#include "tests/support/gpu.h"
#include "tests/support/rng.h"

enum { DEADLOCK_SECONDS = 20, WINDOW_STAGGER = 1001, EXIT_NO_GPU = 77 };

/* Shared by the threads or processes of a job. */
struct test_job_shared {
    pthread_barrier_t barrier;
    muster_id id;
};

static const char *or_unset(const char *setting)
{
    return setting ? setting : "unset";
}

void test_job_fail(const struct test_job *job, const char *file, int line, const char *format, ...)
{
    static const char *const styles[] = {"one thread", "threads", "processes"};
    static const char *const windows[] = {"no", "a muster_alloc", "a cudaMalloc"};
    const struct test_job_config *config = &job->config;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr,
            "%s:%d: %s\n  MUSTER_TEST_SEED=%" PRIu64
            ", %d %s ranks in %s, %s window, algorithm %s, protocol %s, channels %s, hosts %s\n",
            file, line, text, rng_seed(), config->ranks, config->gpu ? "GPU" : "host",
            styles[config->style], windows[config->window], or_unset(config->algorithm),
            or_unset(config->protocol), or_unset(config->channels), or_unset(config->hosts));
    abort();
}

void test_job_barrier(struct test_job *job)
{
    pthread_barrier_wait(&job->shared_state->barrier);
}

struct job_rank *test_job_select(struct test_job *job, int index)
{
    struct job_rank *self = &job->locals[index];
    REQUIRE_OK(job, job->device->select(self->device, &job->error));
    return self;
}

/* Asking for a rank's status is what tells the other ranks that its kernel has failed. */
void test_job_wait(struct test_job *job)
{
    for (int i = 0; i < job->count;) {
        bool idle = false;
        void *stream = test_job_select(job, i)->stream;
        REQUIRE_OK(job, job->device->stream_query(stream, &idle, &job->error));
        i += idle;
        for (int other = 0; other < job->count && !idle; other++)
            (void)muster_comm_status(job->locals[other].comm);
        if (!idle)
            sched_yield();
    }
}

void test_job_sync(struct test_job *job)
{
    if (!job->config.gpu)
        return;
    test_job_wait(job);
    test_job_barrier(job);
}

void test_job_end_groups(struct test_job *job)
{
    muster_comm *comms[TEST_JOB_MAX_RANKS];
    for (int i = 0; i < job->count; i++)
        comms[i] = job->locals[i].comm;
    REQUIRE_COMM(job, &job->locals[0], muster_group_end(comms, job->count));
    test_job_wait(job);
    for (int i = 0; i < job->count; i++)
        REQUIRE_COMM(job, &job->locals[i], muster_comm_status(comms[i]));
}

void test_job_copy(struct test_job *job, const struct job_rank *self, void *to, const void *from,
                   size_t bytes)
{
    REQUIRE_OK(job, job->device->copy(to, from, bytes, self->stream, &job->error));
    test_job_wait(job);
}

bool test_job_has_zero_copy(const struct test_job *job)
{
    return window_any_mapped(&job->locals[0].comm->windows);
}

static size_t allocation_bytes(const struct test_job_config *config)
{
    return config->arena_bytes + (size_t)config->ranks * WINDOW_STAGGER + ARENA_ALIGNMENT;
}

static void allocate_for_rank(struct test_job *job, struct job_rank *self)
{
    muster_error *error = &job->error;
    const size_t bytes = allocation_bytes(&job->config);
    void *allocation = NULL;
    void *plain = NULL;
    REQUIRE_OK(job, job->config.window == WINDOW_MUSTER_ALLOC
                        ? muster_alloc(&allocation, bytes, self->device, error)
                        : job->device->allocate(&allocation, bytes, error));
    REQUIRE_OK(job, job->device->allocate(&plain, job->config.arena_bytes, error));
    REQUIRE_OK(job, job->device->stream_create(&self->stream, error));
    REQUIRE_OK(job, job->verifiable->open(&self->scratch, error));
    self->allocation = allocation;
    self->plain = plain;
    self->registered =
        self->allocation + size_round_up((size_t)self->rank * WINDOW_STAGGER, ARENA_ALIGNMENT);
}

/* It is in the environment, and changes in place: setenv would race with other threads' getenv. */
static char host_variable[] = "NCCL_HOSTID=?";
static pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;

static void begin_rank(struct test_job *job, struct job_rank *self, const muster_config *config)
{
    pthread_mutex_lock(&host_lock);
    if (job->config.hosts)
        host_variable[sizeof host_variable - 2] = job->config.hosts[self->rank];
    REQUIRE_OK(job, muster_comm_begin(&self->comm, &job->shared_state->id, config, &job->error));
    pthread_mutex_unlock(&host_lock);
}

static void connect_ranks(struct test_job *job)
{
    const double timeout = job->config.timeout_seconds;
    if (job->first_rank == 0)
        REQUIRE_OK(job, muster_id_create(&job->shared_state->id, &job->error));
    test_job_barrier(job);
    for (int i = 0; i < job->count; i++) {
        struct job_rank *self = &job->locals[i];
        const muster_config config = {sizeof config, self->rank, job->config.ranks, self->device,
                                      timeout > 0 ? timeout : DEADLOCK_SECONDS};
        begin_rank(job, self, &config);
    }
    for (int i = 0; i < job->count; i++)
        REQUIRE_COMM(job, &job->locals[i], muster_comm_end(job->locals[i].comm));
}

/* Windows start at odd addresses, and differ in size. Their communicators destroy them. */
static void register_arenas(struct test_job *job)
{
    muster_window *windows[TEST_JOB_MAX_RANKS] = {0};
    const int count = job->count;
    for (int i = 0; i < count; i++) {
        const struct job_rank *self = &job->locals[i];
        const size_t start = (size_t)self->rank * WINDOW_STAGGER;
        REQUIRE_COMM(job, self,
                     muster_window_begin(self->comm, self->allocation + start,
                                         allocation_bytes(&job->config) - start, &windows[i]));
    }
    for (int i = 0; i < count; i++)
        REQUIRE_COMM(job, &job->locals[i], muster_window_end(windows[i]));
}

static void test_job_open(struct test_job *job)
{
    const struct test_job_config *config = &job->config;
    int gpus = 1;
    REQUIRE_OK(job, device_lookup(config->gpu ? 0 : MUSTER_HOST, &job->device, &job->error));
    if (config->gpu && !config->same_gpu)
        REQUIRE_OK(job, job->device->count(&gpus, &job->error));
    job->verifiable = config->gpu ? &verifiable_cuda : &verifiable_host;
    for (int i = 0; i < job->count; i++) {
        const int rank = job->first_rank + i;
        job->locals[i] =
            (struct job_rank){.rank = rank, .device = config->gpu ? rank % gpus : MUSTER_HOST};
        allocate_for_rank(job, test_job_select(job, i));
    }
    connect_ranks(job);
    if (config->window != WINDOW_NONE)
        register_arenas(job);
    test_job_barrier(job);
}

void test_job_open_second(struct test_job *second_job, const struct test_job *job)
{
    *second_job = *job;
    test_job_open(second_job);
}

/* Memory from cudaMalloc must outlive its mappings in other processes. */
void test_job_close(struct test_job *job)
{
    if (!job->config.loses_last_rank)
        test_job_barrier(job);
    for (int i = 0; i < job->count; i++)
        muster_comm_destroy(job->locals[i].comm);
    if (!job->config.loses_last_rank)
        test_job_barrier(job);
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = test_job_select(job, i);
        job->verifiable->close(self->scratch);
        job->device->stream_destroy(self->stream);
        job->device->release(self->plain);
        if (job->config.window == WINDOW_MUSTER_ALLOC)
            muster_free(self->allocation, self->device);
        else
            job->device->release(self->allocation);
    }
}

struct job_thread {
    const struct test_job_config *config;
    struct test_job_shared *shared_state;
    test_job_body *body;
    const void *context;
    int first_rank;
};

static void *run_thread(void *argument)
{
    const struct job_thread *part = argument;
    struct test_job job = {
        .config = *part->config,
        .shared_state = part->shared_state,
        .first_rank = part->first_rank,
        .count = part->config->style == TEST_JOB_ONE_THREAD ? part->config->ranks : 1,
    };
    test_job_open(&job);
    part->body(&job, part->context);
    test_job_close(&job);
    return NULL;
}

static void run_in_threads(struct job_thread part, int count)
{
    pthread_t threads[TEST_JOB_MAX_RANKS];
    struct job_thread parts[TEST_JOB_MAX_RANKS];
    if (part.config->gpu)
        require_gpu();
    for (int i = 0; i < count; i++) {
        parts[i] = part;
        parts[i].first_rank = i;
        cr_assert_eq(pthread_create(&threads[i], NULL, run_thread, &parts[i]), 0);
    }
    for (int i = 0; i < count; i++)
        cr_assert_eq(pthread_join(threads[i], NULL), 0);
}

static _Noreturn void run_as_child(struct job_thread part)
{
    const struct device_ops *gpu = NULL;
    muster_error error;
    int count = 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (part.config->gpu &&
        (device_lookup(0, &gpu, &error) != MUSTER_OK || gpu->count(&count, &error) != MUSTER_OK))
        _exit(EXIT_NO_GPU);
    run_thread(&part);
    _exit(0);
}

/* The children that outlive a failed one end with this process. */
static void run_in_processes(struct job_thread part, int count)
{
    pid_t last = 0;
    for (part.first_rank = 0; part.first_rank < count; part.first_rank++) {
        last = fork();
        if (last == 0)
            run_as_child(part);
        cr_assert_gt(last, 0);
    }
    for (int i = 0; i < count; i++) {
        int status = 0;
        const bool doomed = wait(&status) == last && part.config->loses_last_rank;
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_GPU)
            require_gpu();
        cr_assert(doomed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0,
                  "a rank's process ended with status %#x", status);
    }
}

static void set_variable(const char *name, const char *value)
{
    cr_assert_eq(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

/* Tests name the rings as their methods are named. */
static const char *algorithm_setting(const char *name)
{
    if (name && strcmp(name, "rail-rings") == 0)
        return "Ring";
    return name && strcmp(name, "ring") == 0 ? "single-ring" : name;
}

void test_job_run(const struct test_job_config *config, test_job_body *body, const void *context)
{
    set_variable("NCCL_ALGO", algorithm_setting(config->algorithm));
    set_variable("NCCL_PROTO", config->protocol);
    set_variable("NCCL_MAX_CTAS", config->channels);
    set_variable("NCCL_SOCKET_IFNAME", "lo");
    cr_assert_eq(config->hosts ? putenv(host_variable) : unsetenv("NCCL_HOSTID"), 0);

    const int drivers = config->style == TEST_JOB_ONE_THREAD ? 1 : config->ranks;
    struct test_job_shared *shared_state =
        mmap(NULL, sizeof *shared_state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(shared_state, MAP_FAILED);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    cr_assert_eq(pthread_barrier_init(&shared_state->barrier, &shared, drivers), 0);
    pthread_barrierattr_destroy(&shared);

    const struct job_thread part = {config, shared_state, body, context, 0};
    if (config->style == TEST_JOB_PROCESSES)
        run_in_processes(part, drivers);
    else
        run_in_threads(part, drivers);
    munmap(shared_state, sizeof *shared_state);
}
