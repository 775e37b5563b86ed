/* A rendezvous at a named host, among ports at which other programs listen. */
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/sizes.h"
#include "tests/support/ports.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"

static struct bootstrap_rendezvous rendezvous;

static void set_up(void)
{
    rendezvous = (struct bootstrap_rendezvous){
        .host = "127.0.0.1", .port_count = 4, .origin = "ORIGIN", .job = "job", .secret = "hush"};
    const uint16_t first = ports_reserve(rendezvous.port_count);
    for (int i = 0; i < rendezvous.port_count; i++)
        rendezvous.ports[i] = first + i;
}

TestSuite(bootstrap_find_root, .timeout = 60, .init = set_up);
TestSuite(forked_bootstrap_find_root, .timeout = 120);

static muster_status join_rendezvous(struct test_rank *self, const struct bootstrap_rendezvous *at,
                                     int rank, uint64_t timeout_ns)
{
    const struct bootstrap_config config = {.rank = rank, .ranks = 2, .timeout_ns = timeout_ns};
    return bootstrap_join_rendezvous(&self->bootstrap, at, &config, &self->error);
}

static void *run_rank_1(void *unused)
{
    struct test_rank self;
    CHECK_STATUS(&self, join_rendezvous(&self, &rendezvous, 1, LONG_TIMEOUT_NS), MUSTER_OK);
    CHECK_STATUS(&self, barrier(&self), MUSTER_OK);
    bootstrap_leave(self.bootstrap);
    return unused;
}

static int await_connection(int listener)
{
    CHECK(socket_await(listener, POLLIN, socket_until(CLOCK_NEVER)));
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

Test(bootstrap_find_root, an_early_rank_passes_a_silent_listener_an_echo_and_another_job)
{
    const int silent = ip_listen_at(&ip_loopback, &rendezvous.ports[0]);
    const int echo = ip_listen_at(&ip_loopback, &rendezvous.ports[1]);
    struct bootstrap_rendezvous other = rendezvous;
    struct test_rank other_job;
    other.job = "another";
    CHECK_STATUS(&other_job, join_rendezvous(&other_job, &other, 0, LONG_TIMEOUT_NS), MUSTER_OK);

    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, run_rank_1, NULL), 0);
    const int dialer = await_connection(echo);
    struct handshake_message message = {0};
    const ssize_t challenge_size = offsetof(struct handshake_message, payload);
    cr_assert_eq(recv(dialer, &message, challenge_size, MSG_WAITALL), challenge_size);
    message.header.kind = HANDSHAKE_RESPONSE;
    cr_assert_eq(send(dialer, &message, sizeof message, 0), sizeof message);
    cr_assert(scripted_was_closed(dialer), "a listener without the token was told more");

    struct test_rank self;
    CHECK_STATUS(&self, join_rendezvous(&self, &rendezvous, 0, LONG_TIMEOUT_NS), MUSTER_OK);
    CHECK_STATUS(&self, barrier(&self), MUSTER_OK);
    pthread_join(thread, NULL);
    CHECK_STATUS(&other_job, bootstrap_status(other_job.bootstrap, &other_job.error), MUSTER_OK);
    bootstrap_leave(self.bootstrap);
    bootstrap_leave(other_job.bootstrap);
    close(silent);
    close(echo);
}

Test(bootstrap_find_root, a_missing_root_another_secret_and_taken_ports_are_named)
{
    struct test_rank host;
    struct test_rank self;
    rendezvous.port_count = 1;
    CHECK_STATUS(&self, join_rendezvous(&self, &rendezvous, 1, 500 * NS_PER_MS), MUSTER_TIMEOUT);
    CHECK_TEXT(&self, "for rank 0 at 127.0.0.1 (ORIGIN): 127.0.0.1 port %d (Connection refused)",
               rendezvous.ports[0]);

    CHECK_STATUS(&host, join_rendezvous(&host, &rendezvous, 0, LONG_TIMEOUT_NS), MUSTER_OK);
    CHECK_STATUS(&self, join_rendezvous(&self, &rendezvous, 0, LONG_TIMEOUT_NS), MUSTER_SYSTEM);
    CHECK_TEXT(&self, "cannot listen at port %d (ORIGIN): Address already in use",
               rendezvous.ports[0]);

    rendezvous.secret = "hush!";
    CHECK_STATUS(&self, join_rendezvous(&self, &rendezvous, 1, NS_PER_S), MUSTER_TIMEOUT);
    CHECK_TEXT(&self, "another token listens). The id or MUSTER_JOB_TOKEN must be the same");
    cr_assert_null(strstr(self.error.text, "hush"));
    bootstrap_leave(host.bootstrap);
}

/* The highest key is that of the last rank. */
static void play_most_ranks(const struct unique_id *id)
{
    enum { RANKS = BOOTSTRAP_MAX_RANKS };
    static int sockets[RANKS];
    for (uint32_t rank = 0; rank < RANKS; rank++)
        sockets[rank] = scripted_join(id, scripted_hello(rank, RANKS), NULL);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        scripted_send(sockets[rank], WIRE_CANDIDATE, &(struct wire_candidate){rank, .rank = rank},
                      sizeof(struct wire_candidate));
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        struct wire_reader result = scripted_receive(sockets[rank], WIRE_RESULT, NULL);
        struct wire_candidate best;
        CHECK(wire_unpack(&result, WIRE_RESULT, &best, sizeof best) && best.rank == RANKS - 1);
        wire_reader_reset(&result);
    }
    /* A reset leaves no port in use. */
    for (uint32_t rank = 0; rank < RANKS; rank++)
        setsockopt(sockets[rank], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
}

/* The ranks have a process of their own, so that each side needs one descriptor for a rank. */
Test(forked_bootstrap_find_root, a_root_takes_the_most_ranks_in_one_exchange)
{
    enum { DESCRIPTORS = BOOTSTRAP_MAX_RANKS + 64 };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max < DESCRIPTORS)
        cr_skip_test("needs %d descriptors", DESCRIPTORS);

    /* The fork comes first, or the child could inherit a lock that the root's thread holds. */
    int ends[2];
    struct unique_id id;
    cr_assert_eq(pipe(ends), 0);
    const pid_t ranks = fork();
    if (ranks == 0) {
        close(ends[1]);
        CHECK(read(ends[0], &id, sizeof id) == sizeof id);
        play_most_ranks(&id);
        _exit(0);
    }
    const muster_id made = new_id();
    CHECK(unique_id_read(&id, &made, NULL) == MUSTER_OK);
    CHECK(write(ends[1], &id, sizeof id) == sizeof id);
    int status = 0;
    cr_assert(waitpid(ranks, &status, 0) == ranks && status == 0);
}
