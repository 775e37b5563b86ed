/* Passing descriptors between ranks. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "transport/bootstrap/wire_format.h"
#include "transport/p2p/fd_passing.h"

TestSuite(bootstrap_fd_passing, .timeout = 60);
TestSuite(forked_bootstrap_fd_passing, .timeout = 60);

enum { RANKS = 64 };

typedef bool pattern(int from, int to);

struct inbox {
    int times_received[RANKS];
    bool refuses;
};

/* A rank's descriptor is a file that holds its number. */
static muster_status read_file(void *context, int peer, int descriptor, muster_error *error)
{
    struct inbox *inbox = context;
    int content = -1;
    CHECK(pread(descriptor, &content, sizeof content, 0) == sizeof content && content == peer);
    CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    inbox->times_received[peer]++;
    return inbox->refuses ? FAIL(error, MUSTER_DEVICE, "cannot map") : MUSTER_OK;
}

static muster_status swap(struct test_rank *self, pattern *sends, struct inbox *inbox)
{
    bool send_to[RANKS];
    bool receive_from[RANKS];
    for (int peer = 0; peer < self->ranks; peer++) {
        send_to[peer] = sends(self->rank, peer);
        receive_from[peer] = sends(peer, self->rank);
    }
    const int file = memfd_create("rank", MFD_CLOEXEC);
    CHECK(write(file, &self->rank, sizeof self->rank) == sizeof self->rank);
    const muster_status status = fd_passing_exchange(self->bootstrap, file, send_to, receive_from,
                                                     read_file, inbox, &self->error);
    close(file);
    return status;
}

static void swap_and_check(struct test_rank *self, pattern *sends, bool refuses)
{
    struct inbox inbox = {.refuses = refuses};
    CHECK_STATUS(self, swap(self, sends, &inbox), refuses ? MUSTER_DEVICE : MUSTER_OK);
    for (int peer = 0; peer < self->ranks; peer++)
        CHECK(inbox.times_received[peer] == sends(peer, self->rank));
}

static bool to_all_others(int from, int to)
{
    return from != to;
}

static bool to_rank_0(int from, int to)
{
    return from >= 0 && to == 0;
}

static bool from_1_to_0(int from, int to)
{
    return from == 1 && to == 0;
}

static bool to_nobody(int from, int to)
{
    return from < 0 && to < 0;
}

static void swap_in_every_pattern(struct test_rank *self)
{
    swap_and_check(self, to_all_others, false);
    swap_and_check(self, to_rank_0, false);
    swap_and_check(self, from_1_to_0, false);
    swap_and_check(self, to_nobody, false);
}

Test(bootstrap_fd_passing, reach_exactly_the_chosen_threads)
{
    const muster_id id = new_id();
    run_threads(&id, RANKS, LONG_TIMEOUT_NS, swap_in_every_pattern);
}

static void swap_with_few_descriptors(struct test_rank *self)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    const int before = count_open_descriptors();
    const int most = before + 4 + WIRE_MAX_CHILDREN; /* those are for the bootstrap */
    const struct rlimit limit = {most, most};
    /* Root is exempt from the limit on descriptors in flight. */
    if (getuid() == 0)
        (void)!setuid(65534);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    swap_in_every_pattern(self);
    CHECK(count_open_descriptors() == before);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
}

Test(forked_bootstrap_fd_passing, need_few_descriptors_for_many_processes)
{
    run_processes(RANKS, 30 * NS_PER_S, swap_with_few_descriptors, NO_VICTIM);
}

static void refuse_on_rank_2(struct test_rank *self)
{
    swap_and_check(self, to_all_others, self->rank == 2);
    if (self->rank == 2)
        CHECK_TEXT(self, "cannot map");
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
}

Test(bootstrap_fd_passing, a_failing_handler_leaves_the_ranks_in_step)
{
    const muster_id id = new_id();
    run_threads(&id, 16, LONG_TIMEOUT_NS, refuse_on_rank_2);
}

static void disagree(struct test_rank *self)
{
    struct inbox inbox = {0};
    if (self->rank == 0) {
        CHECK_STATUS(self, swap(self, from_1_to_0, &inbox), MUSTER_INVALID);
    } else {
        (void)swap(self, to_nobody, &inbox);
        CHECK_STATUS(self, await_failure(self), MUSTER_PEER);
    }
    CHECK_TEXT(self, "rank 1 (pid %d) sends no descriptor, but rank 0 expects one", getpid());
}

Test(bootstrap_fd_passing, ranks_that_disagree_are_named)
{
    const muster_id id = new_id();
    run_threads(&id, 2, LONG_TIMEOUT_NS, disagree);
}

/* The layout that fd_passing.c exchanges. A test's rank hands one in, and then misbehaves. */
struct fd_peer {
    uint8_t name[16];
    int32_t pid;
    uint32_t sends;
    uint16_t sends_to[2];
};

static struct fd_peer promise_to_send(struct test_rank *self)
{
    const struct fd_peer mine = {.pid = getpid(), .sends = 1, .sends_to = {0}};
    struct fd_peer peers[2];
    CHECK_STATUS(self, bootstrap_max(self->bootstrap, &(int64_t){1}, &self->error), MUSTER_OK);
    CHECK_STATUS(self,
                 bootstrap_all_gather(self->bootstrap, &mine, sizeof mine, peers, &self->error),
                 MUSTER_OK);
    return peers[0];
}

static void die_before_sending(struct test_rank *self)
{
    if (self->rank == 1) {
        promise_to_send(self);
        raise(SIGKILL);
    }
    struct inbox inbox = {0};
    CHECK_STATUS(self, swap(self, from_1_to_0, &inbox), MUSTER_PEER);
    CHECK_TEXT(self, "rank 1 (pid %d) is gone", pid_of(1));
}

Test(forked_bootstrap_fd_passing, a_death_ends_the_wait)
{
    run_processes(2, LONG_TIMEOUT_NS, die_before_sending, 1);
}

/* Sends what rank 1 would, but for the secret. Counted, it would end rank 0's wait. */
static void send_without_secret(const struct fd_peer *receiver)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *end = stpcpy(address.sun_path + 1, "muster-");
    for (size_t i = 0; i < sizeof receiver->name; i++)
        end += snprintf(end, 3, "%02x", receiver->name[i]);
    const uint32_t datagram[5] = {[4] = 1};
    const int stray = socket(AF_UNIX, SOCK_DGRAM, 0);
    for (size_t size = 0; size <= sizeof datagram; size++)
        CHECK(sendto(stray, datagram, size, 0, (struct sockaddr *)&address,
                     end - (char *)&address) == (ssize_t)size);
    close(stray);
}

static void send_as_a_stranger(struct test_rank *self)
{
    if (self->rank == 1) {
        const struct fd_peer receiver = promise_to_send(self);
        send_without_secret(&receiver);
        CHECK_STATUS(self, await_failure(self), MUSTER_PEER);
    } else {
        struct inbox inbox = {0};
        CHECK_STATUS(self, swap(self, from_1_to_0, &inbox), MUSTER_TIMEOUT);
    }
    CHECK_TEXT(self, "waited 1 s for rank 1 (pid %d) to send a descriptor", getpid());
}

Test(bootstrap_fd_passing, strangers_are_ignored_and_the_wait_has_a_deadline)
{
    const muster_id id = new_id();
    run_threads(&id, 2, NS_PER_S, send_as_a_stranger);
}
