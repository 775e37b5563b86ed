/* Stands in for NCCL in one rank's process. The order of the events is that of NCCL's sources. */
#include "tests/profiler/fake_nccl.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/hash.h"
#include "tests/profiler/loaded_plugin.h"
#include "tests/support/check.h"

enum { MOST_COMMS = 4, MOST_CHANNELS = 3, MOST_STEPS = 3, STREAM_LENGTH = 64 };
enum { SEND, RECEIVE };
enum { BROADCAST = 3 };

static const char *const functions[] = {"AllReduce", "AllGather", "ReduceScatter", "Broadcast"};

/* What a rank shows to the other ranks of a communicator. */
struct shown {
    _Atomic uint64_t connected;
    _Atomic uint64_t arguments[2];                  /* of the last two collectives */
    _Atomic uint64_t done;                          /* collectives in which it has done its part */
    _Atomic uint64_t delivered[2][FAKE_NCCL_RANKS]; /* by whether it is p2p, and by peer */
    _Atomic uint64_t receives[FAKE_NCCL_RANKS];
};

struct fake_comm {
    struct plugin_comm plugin;
    int ranks, rank;
    struct shown *shown;
    _Atomic uint64_t sequences[COUNT_OF(functions)];
    atomic_bool has_hidden;             /* a broadcast */
    uint64_t taken[2][FAKE_NCCL_RANKS]; /* like `delivered` */
};

struct launch {
    struct fake_comm *comm;
    int function; /* -1 for sends and receives */
    uint64_t count;
    int peers[2];
    bool is_replay;
    void *tasks[2];
};

static struct {
    uint64_t seed;
    bool over_network, hides_broadcasts;
    atomic_bool is_cut, is_aborted;
    struct fake_comm comms[MOST_COMMS];
    int comm_count;
    pthread_t thread;
    struct launch stream[STREAM_LENGTH];
    _Atomic uint64_t launched, finished;
} fake;

/* Waits for a condition, and is false after an abort. */
#define AWAIT(condition)                                                                        \
    __extension__({                                                                             \
        for (uint64_t us = 100; !(condition) && !fake.is_aborted; us += us < 5000 ? us / 8 : 0) \
            clock_sleep(us *NS_PER_US);                                                         \
        !fake.is_aborted;                                                                       \
    })

static int choose(const struct launch *launch, int most)
{
    return (int)(hash_word(hash_word(fake.seed, launch->count), (uint64_t)most) % most) + 1;
}

static uint64_t gpu_time(void)
{
    return clock_now() + hash_word(fake.seed, (uint64_t)getpid()) / 4;
}

/* ---- Launching */

static void report_launch(struct launch *launch)
{
    struct fake_comm *comm = launch->comm;
    if (fake.hides_broadcasts && launch->function == BROADCAST) {
        comm->has_hidden = true;
        return;
    }
    void *group = plugin_start(&comm->plugin, (struct nccl_event_v5){.type = NCCL_EVENT_GROUP});
    struct nccl_event_v5 event = {.type = NCCL_EVENT_COLL, .parent = group};
    if (launch->function >= 0) {
        /* NCCL counts the bytes of a collective that does not reduce. */
        const bool reduces = strstr(functions[launch->function], "Reduce");
        event.coll = (struct nccl_coll){.sequence = comm->sequences[launch->function]++,
                                        .function = functions[launch->function],
                                        .count = launch->count * (reduces ? 1 : 4),
                                        .type = reduces ? "ncclFloat32" : "ncclInt8",
                                        .channels = (uint8_t)choose(launch, MOST_CHANNELS),
                                        .algorithm = "RING",
                                        .protocol = "LL"};
        launch->tasks[0] = group ? plugin_start(&comm->plugin, event) : NULL;
    }
    for (int way = SEND; group && launch->function < 0 && way <= RECEIVE; way++) {
        event.type = NCCL_EVENT_P2P;
        event.p2p = (struct nccl_p2p){.function = way == SEND ? "Send" : "Recv",
                                      .type = "ncclFloat32",
                                      .count = launch->count,
                                      .peer = launch->peers[way]};
        launch->tasks[way] = event.p2p.peer >= 0 ? plugin_start(&comm->plugin, event) : NULL;
    }
    plugin_stop(launch->tasks[0]);
    plugin_stop(launch->tasks[1]);
    plugin_stop(group);
}

static void connect_ranks(struct fake_comm *comm)
{
    comm->shown[comm->rank].connected = true;
    for (int rank = 0; rank < comm->ranks; rank++)
        AWAIT(comm->shown[rank].connected);
}

static void submit(struct launch launch)
{
    struct fake_comm *comm = launch.comm;
    void *api_group = NULL;
    if (!launch.is_replay) {
        api_group =
            plugin_start(&comm->plugin, (struct nccl_event_v5){.type = NCCL_EVENT_GROUP_API});
        struct nccl_event_v5 call = {.type = NCCL_EVENT_P2P_API, .p2p_api.function = "Send"};
        if (launch.function >= 0)
            call = (struct nccl_event_v5){
                .type = NCCL_EVENT_COLL_API,
                .coll_api = {functions[launch.function], launch.count, .type = "ncclFloat32"}};
        plugin_stop(plugin_start(&comm->plugin, call));
        if (launch.function >= 0)
            connect_ranks(comm);
        /* NCCL lets the stream's thread report a launch that follows a graph's. */
        for (uint64_t at = fake.finished; at < fake.launched; at++)
            launch.is_replay |= fake.stream[at % STREAM_LENGTH].is_replay;
    }
    if (AWAIT(fake.launched - fake.finished < STREAM_LENGTH)) {
        if (!launch.is_replay)
            report_launch(&launch);
        fake.stream[fake.launched % STREAM_LENGTH] = launch;
        fake.launched++;
    }
    plugin_stop(api_group);
}

static struct launch make_collective(struct fake_comm *comm, const char *function, uint64_t count)
{
    struct launch launch = {.comm = comm, .count = count};
    while (strcmp(functions[launch.function], function) != 0)
        CHECK(++launch.function < (int)COUNT_OF(functions));
    launch.peers[SEND] = (comm->rank + 1) % comm->ranks;
    launch.peers[RECEIVE] = (comm->rank + comm->ranks - 1) % comm->ranks;
    return launch;
}

void fake_nccl_collective(struct fake_comm *comm, const char *function, uint64_t count)
{
    submit(make_collective(comm, function, count));
}

void fake_nccl_replay(struct fake_comm *comm, const char *function, uint64_t count)
{
    struct launch launch = make_collective(comm, function, count);
    launch.is_replay = true;
    submit(launch);
}

void fake_nccl_exchange(struct fake_comm *comm, int to, int from, uint64_t count)
{
    submit((struct launch){.comm = comm, .function = -1, .count = count, .peers = {to, from}});
}

/* ---- The network */

struct transfer {
    void *ops[MOST_CHANNELS];
    void *steps[MOST_CHANNELS][MOST_STEPS];
};

static void start_transfer(struct transfer *transfer, const struct launch *launch, int way, int pid)
{
    const struct plugin_comm *comm = &launch->comm->plugin;
    for (int channel = 0; fake.over_network && channel < choose(launch, MOST_CHANNELS); channel++) {
        transfer->ops[channel] = plugin_start(
            comm, (struct nccl_event_v5){.type = NCCL_EVENT_PROXY_OP,
                                         .parent = launch->tasks[launch->function < 0 ? way : 0],
                                         .proxy_op = {.pid = pid,
                                                      .channel = (uint8_t)channel,
                                                      .peer = launch->peers[way],
                                                      .is_send = way == SEND}});
        for (int step = 0; step < choose(launch, MOST_STEPS); step++) {
            void *handle = transfer->steps[channel][step] =
                plugin_start(comm, (struct nccl_event_v5){.type = NCCL_EVENT_PROXY_STEP,
                                                          .parent = transfer->ops[channel],
                                                          .step = step});
            plugin_state(handle, way == SEND ? NCCL_STEP_SEND_GPU_WAIT : NCCL_STEP_RECV_WAIT, 0);
        }
    }
}

static void finish_transfer(const struct transfer *transfer, int way)
{
    for (int channel = 0; channel < MOST_CHANNELS; channel++) {
        for (int step = 0; step < MOST_STEPS; step++) {
            void *handle = transfer->steps[channel][step];
            for (int tries = 0; way == SEND && tries <= step; tries++)
                plugin_state(handle, NCCL_STEP_SEND_PEER_WAIT, 0);
            plugin_state(handle, way == SEND ? NCCL_STEP_SEND_WAIT : NCCL_STEP_RECV_FLUSH_WAIT, 0);
            if (way == RECEIVE)
                plugin_state(handle, NCCL_STEP_RECV_GPU_WAIT, 0);
            plugin_stop(handle);
        }
        plugin_stop(transfer->ops[channel]);
    }
}

/* As over TCP, a send ends whether or not its data arrives. */
static void send_data(const struct launch *launch)
{
    struct fake_comm *comm = launch->comm;
    /* With PXN, this proxy also sends for another process, whose handles may equal this one's. */
    for (int other = 0; other < 2; other++) {
        struct transfer transfer = {0};
        start_transfer(&transfer, launch, SEND, getpid() + other);
        finish_transfer(&transfer, SEND);
    }
    if (!fake.is_cut)
        comm->shown[comm->rank].delivered[launch->function < 0][launch->peers[SEND]]++;
}

static bool receive_data(const struct launch *launch)
{
    struct fake_comm *comm = launch->comm;
    const int from = launch->peers[RECEIVE];
    const bool is_p2p = launch->function < 0;
    const uint64_t wanted = ++comm->taken[is_p2p][from];
    struct transfer transfer = {0};
    start_transfer(&transfer, launch, RECEIVE, getpid());
    comm->shown[comm->rank].receives[from] += is_p2p;
    if (!AWAIT(!fake.is_cut && comm->shown[from].delivered[is_p2p][comm->rank] >= wanted))
        return false;
    finish_transfer(&transfer, RECEIVE);
    return true;
}

/* ---- Kernels */

/* Ranks whose arguments differ wait for ever. */
static bool await_peers(const struct launch *launch)
{
    const struct fake_comm *comm = launch->comm;
    struct shown *own = &comm->shown[comm->rank];
    const int to = launch->peers[SEND];
    if (launch->function < 0)
        return to < 0 || AWAIT(comm->shown[to].receives[comm->rank] >= own->delivered[true][to]);
    const uint64_t number = own->done + 1;
    own->arguments[number % 2] = hash_word(launch->count, (uint64_t)launch->function << 32);
    own->done = number;
    for (const struct shown *peer = comm->shown; peer < comm->shown + comm->ranks; peer++)
        AWAIT(peer->done >= number && peer->arguments[number % 2] == own->arguments[number % 2]);
    return !fake.is_aborted;
}

static void stop_kernels(void *kernels[2][MOST_CHANNELS])
{
    for (int i = 0; i < 2 * MOST_CHANNELS; i++) {
        plugin_state(kernels[i % 2][i / 2], NCCL_KERNEL_CHANNEL_STOP, gpu_time());
        plugin_stop(kernels[i % 2][i / 2]);
        kernels[i % 2][i / 2] = NULL;
    }
}

/* After an abort, NCCL reports the end of no event. */
static void run_kernel(struct launch launch)
{
    if (launch.is_replay)
        report_launch(&launch);
    void *kernels[2][MOST_CHANNELS] = {0};
    for (int task = 0; task < 2; task++)
        for (int channel = 0; launch.tasks[task] && channel < choose(&launch, MOST_CHANNELS);
             channel++)
            kernels[task][channel] =
                plugin_start(&launch.comm->plugin,
                             (struct nccl_event_v5){.type = NCCL_EVENT_KERNEL_CHANNEL,
                                                    .parent = launch.tasks[task],
                                                    .kernel = {(uint8_t)channel, gpu_time()}});
    /* After a broadcast that it has hidden, NCCL takes an earlier kernel's end for this one's. */
    if (launch.comm->has_hidden)
        stop_kernels(kernels);
    if (launch.peers[SEND] >= 0)
        send_data(&launch);
    if ((launch.peers[RECEIVE] < 0 || receive_data(&launch)) && await_peers(&launch))
        stop_kernels(kernels);
}

static void *run_stream(void *unused)
{
    for (; AWAIT(fake.finished < fake.launched); fake.finished++)
        run_kernel(fake.stream[fake.finished % STREAM_LENGTH]);
    return unused;
}

/* ---- The process */

void fake_nccl_start(const char *plugin, int version, uint64_t seed, bool over_network)
{
    plugin_load(plugin, version);
    fake.seed = seed;
    fake.hides_broadcasts = version >= 6 && !getenv("NCCL_ALLGATHERV_ENABLE");
    fake.over_network = over_network;
    CHECK(pthread_create(&fake.thread, NULL, run_stream, NULL) == 0);
}

struct fake_comm *fake_nccl_init(const char *folder, uint64_t id, int ranks, int rank)
{
    const size_t bytes = FAKE_NCCL_RANKS * sizeof(struct shown);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/fake-nccl-%" PRIx64, folder, id);
    const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    CHECK(file >= 0 && ftruncate(file, (off_t)bytes) == 0 && fake.comm_count < MOST_COMMS);
    struct fake_comm *comm = &fake.comms[fake.comm_count++];
    comm->shown = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(comm->shown != MAP_FAILED && close(file) == 0);
    comm->ranks = ranks;
    comm->rank = rank;
    comm->plugin = plugin_init(id, ranks, rank);
    /* As NCCL does at the level INFO. */
    if (getenv("NCCL_DEBUG"))
        dprintf(STDOUT_FILENO, "%s\nChannel 00 via %s/0\n", plugin_logged,
                fake.over_network ? "NET" : "P2P");
    return comm;
}

void fake_nccl_synchronize(void)
{
    AWAIT(fake.finished == fake.launched);
}

void fake_nccl_cut(void)
{
    fake.is_cut = true;
}

void fake_nccl_abort(void)
{
    fake.is_aborted = true;
}

void fake_nccl_finish(void)
{
    fake_nccl_synchronize();
    fake_nccl_abort();
    CHECK(pthread_join(fake.thread, NULL) == 0);
    for (int i = 0; i < fake.comm_count; i++)
        plugin_finalize(&fake.comms[i].plugin);
    plugin_unload();
}
