/* Whom the root admits, how it treats bad messages, and when it ends. */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/sizes.h"
#include "common/threads.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"
#include "transport/bootstrap/root.h"
#include "transport/bootstrap/shared_port.h"
#include "transport/bootstrap/unique_id.h"

TestSuite(bootstrap_root, .timeout = 60);

static struct unique_id content_of(const muster_id *id)
{
    struct unique_id content;
    CHECK(unique_id_read(&content, id, NULL) == MUSTER_OK);
    return content;
}

static muster_status try_join(struct test_rank *self, const struct unique_id *content,
                              uint64_t timeout_ns)
{
    muster_id id = {{0}};
    memcpy(&id, content, sizeof *content);
    const struct bootstrap_config config = {.rank = 1, .ranks = 2, .timeout_ns = timeout_ns};
    return bootstrap_join(&self->bootstrap, &id, &config, &self->error);
}

static int connect_and_send(const struct unique_id *content, const void *bytes, size_t size)
{
    const int socket = scripted_connect(content->location.port);
    CHECK(send(socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
    return socket;
}

static void pass_barriers(struct test_rank *self)
{
    for (int i = 0; i < 3; i++)
        CHECK_STATUS(self, barrier(self), MUSTER_OK);
}

static void await_descriptor_count(int count)
{
    while (count_open_descriptors() != count)
        clock_sleep(NS_PER_MS);
}

Test(bootstrap_root, strays_do_not_disturb_the_job_or_keep_the_root_alive)
{
    const int before = count_open_descriptors();
    const muster_id id = new_id();
    const struct unique_id content = content_of(&id);
    const struct handshake_message unsigned_challenge = {
        .header = {HANDSHAKE_CHALLENGE, 40, content.version}};
    const struct handshake_message early_hello = {
        .header = {HANDSHAKE_HELLO, 216, content.version}};
    const size_t challenge_size = offsetof(struct handshake_message, payload);
    const struct {
        const void *bytes;
        size_t size;
    } openings[] = {
        {"", 0},
        {"G", 1},
        {"GET / HTTP/1.1\r\n\r\n", 18},
        {&(struct wire_header){HANDSHAKE_CHALLENGE, UINT32_MAX}, sizeof(struct wire_header)},
        {&(struct wire_header){WIRE_RANK_FAILED, 0}, sizeof(struct wire_header)},
        {&unsigned_challenge, challenge_size - 1},
        {&unsigned_challenge, challenge_size},
        {&early_hello, sizeof early_hello},
    };
    /* Enough unfinished challenges to overflow the listener's queue. */
    int strays[320];
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        strays[i] = connect_and_send(&content, openings[i % COUNT_OF(openings)].bytes,
                                     openings[i % COUNT_OF(openings)].size);
    run_threads(&id, 4, LONG_TIMEOUT_NS, pass_barriers);
    await_descriptor_count(before + (int)COUNT_OF(strays));
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        close(strays[i]);
}

Test(bootstrap_root, a_damaged_id_is_refused)
{
    const muster_id id = new_id();
    struct test_rank self;
    struct unique_id content = content_of(&id);
    content.secret.bytes[15] ^= 1;
    CHECK_STATUS(&self, try_join(&self, &content, LONG_TIMEOUT_NS), MUSTER_PEER);
    CHECK_TEXT(&self, "a job with another token listens");

    content.location.addresses[0] = 5;
    CHECK_STATUS(&self, try_join(&self, &content, LONG_TIMEOUT_NS), MUSTER_INVALID);
    content.version.number++;
    CHECK_STATUS(&self, try_join(&self, &content, LONG_TIMEOUT_NS), MUSTER_INVALID);
    CHECK_TEXT(&self, "version %d", HANDSHAKE_VERSION + 1);
    CHECK_STATUS(&self, try_join(&self, &(struct unique_id){0}, LONG_TIMEOUT_NS), MUSTER_INVALID);
    CHECK_TEXT(&self, "not made by muster_id_create");

    run_threads(&id, 2, LONG_TIMEOUT_NS, pass_barriers);
}

Test(bootstrap_root, an_unused_root_ends)
{
    const int before = count_open_descriptors();
    struct unique_id content;
    const int listener = scripted_listen(&content);
    cr_assert_eq(root_start(&content, listener, 20 * NS_PER_MS, 0, NULL), MUSTER_OK);
    await_descriptor_count(before);
}

Test(bootstrap_root, unused_ids_cost_nothing_and_each_can_be_used_once)
{
    static muster_id ids[500];
    struct unique_id first, last;
    struct test_rank self;
    cr_assert_eq(bootstrap_create_loopback_id(&ids[0], NULL), MUSTER_OK);
    const int with_one = count_open_descriptors();
    for (int i = 1; i < 500; i++)
        cr_assert_eq(bootstrap_create_loopback_id(&ids[i], NULL), MUSTER_OK);
    cr_assert_eq(count_open_descriptors(), with_one);

    run_threads(&ids[499], 2, LONG_TIMEOUT_NS, pass_barriers);
    run_threads(&ids[0], 3, LONG_TIMEOUT_NS, pass_barriers);
    await_descriptor_count(with_one);
    memcpy(&first, &ids[0], sizeof first);
    memcpy(&last, &ids[499], sizeof last);
    CHECK_STATUS(&self, try_join(&self, &first, LONG_TIMEOUT_NS), MUSTER_PEER);
    CHECK_TEXT(&self, "it has failed or ended");
    last.location.serial--;
    CHECK_STATUS(&self, try_join(&self, &last, LONG_TIMEOUT_NS), MUSTER_PEER);
    CHECK_TEXT(&self, "a job with another token listens");
}

Test(bootstrap_root, the_port_of_ids_that_have_expired_closes)
{
    const int before = count_open_descriptors();
    struct unique_id id = {0};
    cr_assert_eq(unique_id_init(NULL, &ip_loopback, &id, NULL), MUSTER_OK);
    cr_assert_eq(shared_port_create_id(&(struct local_settings){0}, 20 * NS_PER_MS, &id, NULL),
                 MUSTER_OK);
    await_descriptor_count(before);
}

Test(bootstrap_root, a_root_that_is_gone_or_silent_is_named)
{
    struct unique_id content;
    struct test_rank self;
    const int listener = scripted_listen(&content);
    CHECK_STATUS(&self, try_join(&self, &content, 1), MUSTER_TIMEOUT);
    CHECK_TEXT(&self, "the listener does not answer");

    close(listener);
    CHECK_STATUS(&self, try_join(&self, &content, LONG_TIMEOUT_NS), MUSTER_PEER);
    CHECK_TEXT(&self, "cannot reach rank 0 (pid %d) at 127.0.0.1 port %d (Connection refused)",
               getpid(), content.location.port);
}

Test(bootstrap_root, a_hello_needs_its_own_mac_and_a_rank_within_the_limit)
{
    const muster_id id = new_id();
    const struct unique_id content = content_of(&id);
    for (int mistake = 0; mistake < 3; mistake++) {
        struct handshake handshake;
        struct wire_hello hello = {.rank = mistake == 1 ? 2 : 1,
                                   .ranks = mistake == 2 ? BOOTSTRAP_MAX_RANKS + 1 : 2};
        const int socket = scripted_challenge(&content, &handshake, NULL);
        handshake.nonces[1].bytes[0] ^= mistake == 0;
        CHECK(handshake_send(&handshake, socket, HANDSHAKE_HELLO, &hello, sizeof hello));
        CHECK(scripted_was_closed(socket));
    }
    run_threads(&id, 2, LONG_TIMEOUT_NS, pass_barriers);
}

Test(bootstrap_root, a_rank_that_sends_a_bad_message_is_named)
{
    static const struct wire_header bad_headers[][2] = {
        {{WIRE_CONTRIBUTION, BOOTSTRAP_MAX_BYTES + 1}},
        {{WIRE_RESULT, 0}},
        {{WIRE_CONTRIBUTION, 0}, {WIRE_CONTRIBUTION, 0}},
    };
    for (size_t i = 0; i < COUNT_OF(bad_headers); i++) {
        const muster_id id = new_id();
        const struct unique_id content = content_of(&id);
        struct test_rank self;
        test_rank_join(&self, &id, 0, 2, LONG_TIMEOUT_NS);
        const int socket = scripted_join(&content, scripted_hello(1, 2), NULL);
        cr_assert_eq(send(socket, bad_headers[i], sizeof bad_headers[i], 0), sizeof bad_headers[i]);
        CHECK_STATUS(&self, await_failure(&self), MUSTER_PEER);
        CHECK_TEXT(&self, "rank 1 (pid %d) sent a message that makes no sense (kind %u, %u bytes)",
                   getpid(), bad_headers[i][0].kind, bad_headers[i][0].length);
        close(socket);
        bootstrap_leave(self.bootstrap);
    }
}

struct fake_root {
    struct unique_id id;
    int listener;
    struct wire_header bad_header;
};

static void *run_fake_root(void *argument)
{
    const struct fake_root *fake = argument;
    const int socket = scripted_admit(&fake->id, fake->listener);
    CHECK(send(socket, &fake->bad_header, sizeof fake->bad_header, MSG_NOSIGNAL) > 0);
    for (char byte = 0; recv(socket, &byte, 1, 0) == 1;)
        continue;
    close(socket);
    return NULL;
}

Test(bootstrap_root, a_root_that_sends_a_bad_message_is_named)
{
    static const struct wire_header bad_headers[] = {{WIRE_RESULT, 2 * BOOTSTRAP_MAX_BYTES + 1},
                                                     {WIRE_RESULT, 0},
                                                     {WIRE_JOB_FAILED, 0},
                                                     {WIRE_TIME, 0},
                                                     {WIRE_WELCOME, 0},
                                                     {0, 0}};
    for (size_t i = 0; i < COUNT_OF(bad_headers); i++) {
        struct fake_root fake = {.bad_header = bad_headers[i]};
        fake.listener = scripted_listen(&fake.id);
        pthread_t thread;
        struct test_rank self;
        char all[2];
        cr_assert_eq(pthread_create(&thread, NULL, run_fake_root, &fake), 0);
        CHECK_STATUS(&self, try_join(&self, &fake.id, LONG_TIMEOUT_NS), MUSTER_OK);
        CHECK_STATUS(&self, bootstrap_all_gather(self.bootstrap, "x", 1, all, &self.error),
                     MUSTER_PEER);
        CHECK_TEXT(&self, "rank 0 (pid %d) sent a ", getpid());
        bootstrap_leave(self.bootstrap);
        pthread_join(thread, NULL);
        close(fake.listener);
    }
}

Test(bootstrap_root, running_out_of_descriptors_names_the_remedy)
{
    const muster_id id = new_id();
    const struct unique_id content = content_of(&id);
    struct test_rank first;
    struct test_rank second;
    test_rank_join(&first, &id, 0, 2, LONG_TIMEOUT_NS);

    /* Leaves room for the second rank's socket, but not for the root's end of it. */
    enum { LIMIT = 128 };
    int copies[LIMIT] = {0};
    int count = 0;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}), 0);
    while ((copies[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    close(copies[--count]);
    const muster_status joined = try_join(&second, &content, LONG_TIMEOUT_NS);
    while (count > 0)
        close(copies[--count]);

    CHECK_STATUS(&second, joined, MUSTER_SYSTEM);
    CHECK_STATUS(&first, await_failure(&first), MUSTER_SYSTEM);
    CHECK_TEXT(&first, "`ulimit -n` is %d", LIMIT);
    bootstrap_leave(first.bootstrap);
}

Test(bootstrap_root, sockets_are_not_delayed_or_inherited)
{
    enum { CHECKED = 256 };
    bool was_open[CHECKED];
    for (int descriptor = 0; descriptor < CHECKED; descriptor++)
        was_open[descriptor] = fcntl(descriptor, F_GETFD) >= 0;
    const muster_id id = new_id();
    struct test_rank self;
    test_rank_join(&self, &id, 0, 1, LONG_TIMEOUT_NS);

    int sockets = 0;
    for (int descriptor = 0; descriptor < CHECKED; descriptor++) {
        int no_delay = 0;
        socklen_t size = sizeof no_delay;
        if (was_open[descriptor] || fcntl(descriptor, F_GETFD) < 0)
            continue;
        CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
        getsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
        sockets += no_delay != 0;
    }
    cr_assert_eq(sockets, 3, "the listener and both ends of the connection");
    bootstrap_leave(self.bootstrap);
}

static void *report_signal_mask(void *mask)
{
    pthread_sigmask(SIG_SETMASK, NULL, mask);
    return NULL;
}

Test(bootstrap_root, helper_threads_block_signals_and_their_creator_does_not)
{
    pthread_t thread;
    sigset_t mask;
    cr_assert_eq(thread_start(&thread, report_signal_mask, &mask, NULL), MUSTER_OK);
    pthread_join(thread, NULL);
    cr_assert(sigismember(&mask, SIGINT) && sigismember(&mask, SIGTERM));
    report_signal_mask(&mask);
    cr_assert_not(sigismember(&mask, SIGINT));
}
