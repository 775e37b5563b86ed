/* When the links across hosts get their memory, on fake GPUs that TCP joins. */
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "tests/engine/fake_cluster.h"
#include "topology/probe/sysfs.h"

static struct device_ops device;
static _Thread_local int capture_mode;
static _Thread_local bool capturing;
static _Atomic int pins; /* of this process */
static bool pins_fail;

static int ignore_captures(void)
{
    const int before = capture_mode;
    capture_mode = 1;
    return before;
}

static void heed_captures(int mode)
{
    capture_mode = mode;
}

/* Over TCP, all the network's buffers are pinned host memory. */
static muster_status pin(void *memory, size_t bytes, void **on_device, muster_error *error)
{
    CHECK(!capturing || capture_mode == 1);
    pins++;
    return pins_fail ? FAIL(error, MUSTER_NO_MEMORY, "a planted shortage")
                     : fake_driver.device->pin(memory, bytes, on_device, error);
}

static muster_status stream_query(void *stream, bool *idle, muster_error *error)
{
    CHECK(!capturing || capture_mode == 1);
    return fake_driver.device->stream_query(stream, idle, error);
}

static void start(void)
{
    fake_cluster_start();
    device = *fake_driver.device;
    device.ignore_captures = ignore_captures;
    device.heed_captures = heed_captures;
    device.pin = pin;
    device.stream_query = stream_query;
    cluster->platform.device_ops = &device;
    for (int gpu = 0; gpu < FAKE_GPUS; gpu++)
        cluster->gpus->gpus[gpu].host = gpu / 2;
}

TestSuite(network_links, .timeout = 120, .init = start, .fini = fake_cluster_stop);

enum { RANKS = 6, BYTES = 1000 };

static int count_open(const muster_comm *comm, enum traffic_class traffic_class)
{
    int count = 0;
    for (int peer = 0; peer < comm->ranks; peer++)
        count += !layout_same_island(&comm->link_map.layout, comm->rank, peer) &&
                 comm->transports.links.table[traffic_class * comm->ranks + peer].local_fifo.ctrl;
    return count;
}

static void shift(muster_comm *comm, int distance)
{
    const int from = (comm->rank + comm->ranks - distance) % comm->ranks;
    char sent[BYTES], received[BYTES] = {0};
    memset(sent, 1 + comm->rank, sizeof sent);
    CHECK_COMM(comm, muster_group_begin(comm));
    CHECK_COMM(comm, muster_send(comm, sent, BYTES, (comm->rank + distance) % comm->ranks, NULL));
    CHECK_COMM(comm, muster_recv(comm, received, BYTES, from, NULL));
    CHECK_COMM(comm, muster_group_end(&comm, 1));
    CHECK(received[0] == 1 + from && received[BYTES - 1] == 1 + from);
}

static void sum_ranks(muster_comm *comm)
{
    int32_t value = comm->rank;
    CHECK_COMM(comm,
               muster_all_reduce(comm, &value, &value, 1, MUSTER_INT32, MUSTER_SUM, NULL, NULL));
    CHECK(value == comm->ranks * (comm->ranks - 1) / 2);
}

static void use_each_kind(struct test_rank *self, muster_comm *comm)
{
    const int pins_at_start = pins;
    const uint64_t bytes_at_start = fake_gpu_allocated();
    capturing = true;
    sum_ranks(comm);
    CHECK(pins == pins_at_start && fake_gpu_allocated() == bytes_at_start);
    CHECK(count_open(comm, TRAFFIC_P2P) == 0 && count_open(comm, TRAFFIC_SHARDS) == 0);

    shift(comm, RANKS / 2);
    CHECK(pins > pins_at_start && capture_mode == 0 && count_open(comm, TRAFFIC_P2P) == 1);
    const int pins_after_send = pins;
    shift(comm, RANKS / 2);
    CHECK(pins == pins_after_send);

    char shards[RANKS] = {0}, own = (char)self->rank;
    CHECK_COMM(comm, muster_gather(comm, &own, shards, 1, 0, NULL));
    CHECK(self->rank > 0 || shards[RANKS - 1] == RANKS - 1);
    CHECK(count_open(comm, TRAFFIC_SHARDS) == (self->rank == 0 ? RANKS - 2 : self->rank > 1));
    capturing = false;
}

Test(network_links, an_all_reduce_allocates_nothing_and_other_calls_open_only_their_own_links)
{
    fake_cluster_run_processes(RANKS, use_each_kind);
}

/* The barrier does not use the communicator, so the receiver has not begun when the send ends. */
static void receive_late(struct test_rank *self, muster_comm *comm)
{
    char text[BYTES] = "";
    if (self->rank == 0)
        CHECK_COMM(comm, muster_send(comm, strcpy(text, "held"), BYTES, 2, NULL));
    sum_ranks(comm);
    if (self->rank == 0)
        proxy_close(comm->transports.proxy, true);
    if (self->rank == 0)
        comm->transports.proxy = NULL;
    if (self->rank != 2)
        return;
    clock_sleep(100 * NS_PER_MS);
    CHECK(count_open(comm, TRAFFIC_P2P) == 0);
    CHECK_COMM(comm, muster_recv(comm, text, BYTES, 0, NULL));
    CHECK(strcmp(text, "held") == 0);
}

Test(network_links, a_held_message_delays_no_collective_and_its_sender_waits_before_it_leaves)
{
    fake_cluster_run_processes(4, receive_late);
}

static void send_in_a_circle(struct test_rank *self, muster_comm *comm)
{
    char byte = 0;
    CHECK_COMM(comm, muster_send(comm, &byte, 1, (self->rank + 2) % RANKS, NULL));
}

Test(network_links, ranks_whose_messages_are_never_received_do_not_wait_for_each_other_to_leave)
{
    const uint64_t began = clock_now();
    fake_cluster_run_processes(RANKS, send_in_a_circle);
    cr_assert_lt(clock_now() - began, 40 * NS_PER_S, "the communicators' timeout is 60 s");
}

static void fail_to_pin(struct test_rank *self, muster_comm *comm)
{
    char byte = 0;
    pins_fail = self->rank == 0;
    const muster_status status = self->rank == 0 ? muster_send(comm, &byte, 1, 2, NULL)
                                                 : muster_recv(comm, &byte, 1, 0, NULL);
    error_format(&self->error, "%s", muster_comm_error(comm));
    CHECK(status == (self->rank == 0 ? MUSTER_NO_MEMORY : MUSTER_PEER));
    CHECK_TEXT(self, "links to other hosts: a planted shortage");
}

Test(network_links, a_link_that_cannot_get_its_memory_fails_all_ranks_and_says_why)
{
    fake_cluster_run_processes(4, fail_to_pin);
}

static void allocate_nothing(struct test_rank *self, muster_comm *comm)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    const int pins_at_start = pins;
    CHECK(comm->link_map.layout.islands == comm->ranks && comm->transports.shares_process);
    char shards[2 * RANKS] = {0};
    shift(comm, 1);
    CHECK_COMM(comm, muster_alltoall(comm, shards, shards + RANKS, 1, NULL));
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    CHECK(pins == pins_at_start);
}

/* One rank's allocation could wait for another rank's kernel, which waits for the first rank. */
Test(network_links, the_ranks_of_one_process_allocate_nothing_after_start_up)
{
    setenv("NCCL_P2P_DISABLE", "1", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
    for (int gpu = 0; gpu < FAKE_GPUS; gpu++)
        cluster->gpus->gpus[gpu].host = 0;
    fake_cluster_run_threads(3, allocate_nothing);
}

static size_t count_threads(void)
{
    glob_t tasks = sysfs_list("/proc/self/task/*");
    const size_t count = tasks.gl_pathc;
    globfree(&tasks);
    return count;
}

/* Those that set up connections end after a quarter of a second. */
static void await_threads(size_t most)
{
    const uint64_t deadline = clock_now() + 20 * NS_PER_S;
    while (count_threads() > most && clock_now() < deadline)
        clock_sleep(10 * NS_PER_MS);
    CHECK(count_threads() <= most);
}

static void add_communicators(struct test_rank *self, muster_comm *comm)
{
    enum { CHILDREN = 3, BOOTSTRAP_THREADS = 2 };
    const size_t before = count_threads();
    muster_comm *children[CHILDREN];
    for (int i = 0; i < CHILDREN; i++) {
        CHECK_COMM(comm, muster_comm_split_begin(comm, 0, self->rank, &children[i]));
        CHECK_COMM(children[i], muster_comm_end(children[i]));
        sum_ranks(children[i]);
    }
    await_threads(before + (size_t)CHILDREN * (self->rank == 0 ? BOOTSTRAP_THREADS : 1));
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    for (int i = 0; i < CHILDREN; i++)
        muster_comm_destroy(children[i]);
}

Test(network_links, a_further_communicator_adds_no_thread_but_those_of_its_bootstrap)
{
    fake_cluster_run_processes(4, add_communicators);
}
