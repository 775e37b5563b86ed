/* Jobs for the engine's tests. */
#include "tests/engine/team.h"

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

#include "engine/api/window.h"
#include "tests/support/gpu.h"
#include "tests/support/rng.h"

enum { DEADLOCK_SECONDS = 20, WINDOW_STAGGER = 1001, EXIT_NO_GPU = 77 };

/* Shared by the threads or processes of a job. */
struct team_board {
    pthread_barrier_t barrier;
    muster_id id;
};

static const char *or_unset(const char *setting)
{
    return setting ? setting : "unset";
}

void team_fail(const struct team *team, const char *file, int line, const char *format, ...)
{
    static const char *const styles[] = {"one thread", "threads", "processes"};
    static const char *const windows[] = {"no", "a muster_alloc", "a cudaMalloc"};
    const struct team_config *config = &team->config;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr,
            "%s:%d: %s\n  MUSTER_TEST_SEED=%" PRIu64
            ", %d %s ranks in %s, %s window, algorithm %s, protocol %s, channels %s, hosts %s\n",
            file, line, text, dice_seed(), config->ranks, config->gpu ? "GPU" : "host",
            styles[config->style], windows[config->window], or_unset(config->algorithm),
            or_unset(config->protocol), or_unset(config->channels), or_unset(config->hosts));
    abort();
}

void team_meet(struct team *team)
{
    pthread_barrier_wait(&team->board->barrier);
}

struct player *team_player(struct team *team, int index)
{
    struct player *player = &team->players[index];
    REQUIRE_OK(team, team->device->select(player->device, &team->error));
    return player;
}

/* Asking for a rank's status is what tells the other ranks that its kernel has failed. */
void team_wait(struct team *team)
{
    for (int i = 0; i < team->count;) {
        bool idle = false;
        void *stream = team_player(team, i)->stream;
        REQUIRE_OK(team, team->device->stream_query(stream, &idle, &team->error));
        i += idle;
        for (int other = 0; other < team->count && !idle; other++)
            (void)muster_comm_status(team->players[other].comm);
        if (!idle)
            sched_yield();
    }
}

void team_settle(struct team *team)
{
    if (!team->config.gpu)
        return;
    team_wait(team);
    team_meet(team);
}

void team_end_groups(struct team *team)
{
    muster_comm *comms[TEAM_MAX_RANKS];
    for (int i = 0; i < team->count; i++)
        comms[i] = team->players[i].comm;
    REQUIRE_COMM(team, &team->players[0], muster_group_end(comms, team->count));
    team_wait(team);
    for (int i = 0; i < team->count; i++)
        REQUIRE_COMM(team, &team->players[i], muster_comm_status(comms[i]));
}

void team_copy(struct team *team, const struct player *player, void *to, const void *from,
               size_t bytes)
{
    REQUIRE_OK(team, team->device->copy(to, from, bytes, player->stream, &team->error));
    team_wait(team);
}

bool team_is_direct(const struct team *team)
{
    return window_usable(team->players[0].comm);
}

static size_t allocation_bytes(const struct team_config *config)
{
    return config->arena_bytes + (size_t)config->ranks * WINDOW_STAGGER + ARENA_ALIGNMENT;
}

static void equip(struct team *team, struct player *player)
{
    muster_error *error = &team->error;
    const size_t bytes = allocation_bytes(&team->config);
    void *allocation = NULL;
    void *plain = NULL;
    REQUIRE_OK(team, team->config.window == WINDOW_MUSTER_ALLOC
                         ? muster_alloc(&allocation, bytes, player->device, error)
                         : team->device->allocate(&allocation, bytes, error));
    REQUIRE_OK(team, team->device->allocate(&plain, team->config.arena_bytes, error));
    REQUIRE_OK(team, team->device->stream_create(&player->stream, error));
    REQUIRE_OK(team, team->verifiable->open(&player->scratch, error));
    player->allocation = allocation;
    player->plain = plain;
    player->registered =
        player->allocation + size_round_up((size_t)player->rank * WINDOW_STAGGER, ARENA_ALIGNMENT);
}

/* It is in the environment, and changes in place: setenv would race with other threads' getenv. */
static char host_variable[] = "NCCL_HOSTID=?";
static pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;

static void begin_player(struct team *team, struct player *player, const muster_config *config)
{
    pthread_mutex_lock(&host_lock);
    if (team->config.hosts)
        host_variable[sizeof host_variable - 2] = team->config.hosts[player->rank];
    REQUIRE_OK(team, muster_comm_begin(&player->comm, &team->board->id, config, &team->error));
    pthread_mutex_unlock(&host_lock);
}

static void connect_players(struct team *team)
{
    const double timeout = team->config.timeout_seconds;
    if (team->first_rank == 0)
        REQUIRE_OK(team, muster_id_create(&team->board->id, &team->error));
    team_meet(team);
    for (int i = 0; i < team->count; i++) {
        struct player *player = &team->players[i];
        const muster_config config = {sizeof config, player->rank, team->config.ranks,
                                      player->device, timeout > 0 ? timeout : DEADLOCK_SECONDS};
        begin_player(team, player, &config);
    }
    for (int i = 0; i < team->count; i++)
        REQUIRE_COMM(team, &team->players[i], muster_comm_end(team->players[i].comm));
}

/* Windows start at odd addresses, and differ in size. Their communicators destroy them. */
static void register_arenas(struct team *team)
{
    muster_window *windows[TEAM_MAX_RANKS] = {0};
    const int count = team->count;
    for (int i = 0; i < count; i++) {
        const struct player *player = &team->players[i];
        const size_t start = (size_t)player->rank * WINDOW_STAGGER;
        REQUIRE_COMM(team, player,
                     muster_window_begin(player->comm, player->allocation + start,
                                         allocation_bytes(&team->config) - start, &windows[i]));
    }
    for (int i = 0; i < count; i++)
        REQUIRE_COMM(team, &team->players[i], muster_window_end(windows[i]));
}

static void team_open(struct team *team)
{
    const struct team_config *config = &team->config;
    int gpus = 1;
    REQUIRE_OK(team, device_lookup(config->gpu ? 0 : MUSTER_HOST, &team->device, &team->error));
    if (config->gpu && !config->same_gpu)
        REQUIRE_OK(team, team->device->count(&gpus, &team->error));
    team->verifiable = config->gpu ? &verifiable_cuda : &verifiable_host;
    for (int i = 0; i < team->count; i++) {
        const int rank = team->first_rank + i;
        team->players[i] =
            (struct player){.rank = rank, .device = config->gpu ? rank % gpus : MUSTER_HOST};
        equip(team, team_player(team, i));
    }
    connect_players(team);
    if (config->window != WINDOW_NONE)
        register_arenas(team);
    team_meet(team);
}

void team_open_twin(struct team *twin, const struct team *team)
{
    *twin = *team;
    team_open(twin);
}

/* Memory from cudaMalloc must outlive its mappings in other processes. */
void team_close(struct team *team)
{
    if (!team->config.loses_last_rank)
        team_meet(team);
    for (int i = 0; i < team->count; i++)
        muster_comm_destroy(team->players[i].comm);
    if (!team->config.loses_last_rank)
        team_meet(team);
    for (int i = 0; i < team->count; i++) {
        const struct player *player = team_player(team, i);
        team->verifiable->close(player->scratch);
        team->device->stream_destroy(player->stream);
        team->device->release(player->plain);
        if (team->config.window == WINDOW_MUSTER_ALLOC)
            muster_free(player->allocation, player->device);
        else
            team->device->release(player->allocation);
    }
}

struct part {
    const struct team_config *config;
    struct team_board *board;
    team_body *body;
    const void *context;
    int first_rank;
};

static void *play(void *argument)
{
    const struct part *part = argument;
    struct team team = {
        .config = *part->config,
        .board = part->board,
        .first_rank = part->first_rank,
        .count = part->config->style == TEAM_ONE_THREAD ? part->config->ranks : 1,
    };
    team_open(&team);
    part->body(&team, part->context);
    team_close(&team);
    return NULL;
}

static void play_in_threads(struct part part, int count)
{
    pthread_t threads[TEAM_MAX_RANKS];
    struct part parts[TEAM_MAX_RANKS];
    if (part.config->gpu)
        require_gpu();
    for (int i = 0; i < count; i++) {
        parts[i] = part;
        parts[i].first_rank = i;
        cr_assert_eq(pthread_create(&threads[i], NULL, play, &parts[i]), 0);
    }
    for (int i = 0; i < count; i++)
        cr_assert_eq(pthread_join(threads[i], NULL), 0);
}

static _Noreturn void play_as_child(struct part part)
{
    const struct device_ops *gpu = NULL;
    muster_error error;
    int count = 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (part.config->gpu &&
        (device_lookup(0, &gpu, &error) != MUSTER_OK || gpu->count(&count, &error) != MUSTER_OK))
        _exit(EXIT_NO_GPU);
    play(&part);
    _exit(0);
}

/* The children that outlive a failed one end with this process. */
static void play_in_processes(struct part part, int count)
{
    pid_t last = 0;
    for (part.first_rank = 0; part.first_rank < count; part.first_rank++) {
        last = fork();
        if (last == 0)
            play_as_child(part);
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

void team_run(const struct team_config *config, team_body *body, const void *context)
{
    const bool ring = config->algorithm && strcmp(config->algorithm, "ring") == 0;
    set_variable("NCCL_ALGO", ring ? "single-ring" : config->algorithm);
    set_variable("NCCL_PROTO", config->protocol);
    set_variable("NCCL_MAX_CTAS", config->channels);
    set_variable("NCCL_SOCKET_IFNAME", "lo");
    cr_assert_eq(config->hosts ? putenv(host_variable) : unsetenv("NCCL_HOSTID"), 0);

    const int drivers = config->style == TEAM_ONE_THREAD ? 1 : config->ranks;
    struct team_board *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(board, MAP_FAILED);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    cr_assert_eq(pthread_barrier_init(&board->barrier, &shared, drivers), 0);
    pthread_barrierattr_destroy(&shared);

    const struct part part = {config, board, body, context, 0};
    if (config->style == TEAM_PROCESSES)
        play_in_processes(part, drivers);
    else
        play_in_threads(part, drivers);
    munmap(board, sizeof *board);
}
