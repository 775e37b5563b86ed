/* Whom the hub admits, what it makes of bad messages, and when it ends. */
#include <fcntl.h>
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
#include "transport/bootstrap/root_acceptor.h"
#include "transport/bootstrap/unique_id.h"

TestSuite(bootstrap_hub, .timeout = 60);

static struct wire_id content_of(const muster_id *id)
{
    struct wire_id content;
    CHECK(bootstrap_id_read(&content, id, NULL) == MUSTER_OK);
    return content;
}

static muster_status try_join(struct seat *seat, const struct wire_id *content, uint64_t timeout_ns)
{
    muster_id id = {{0}};
    memcpy(&id, content, sizeof *content);
    const struct bootstrap_config config = {.rank = 1, .ranks = 2, .timeout_ns = timeout_ns};
    return bootstrap_join(&seat->bootstrap, &id, &config, &seat->error);
}

static int connect_and_send(const struct wire_id *content, const void *bytes, size_t size)
{
    const int socket = puppet_connect(content->place.port);
    CHECK(send(socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
    return socket;
}

static void pass_barriers(struct seat *seat)
{
    for (int i = 0; i < 3; i++)
        CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
}

static void await_descriptor_count(int count)
{
    while (count_open_descriptors() != count)
        clock_sleep(NS_PER_MS);
}

Test(bootstrap_hub, strays_do_not_disturb_the_job_or_keep_the_hub_alive)
{
    const int before = count_open_descriptors();
    const muster_id id = new_id();
    const struct wire_id content = content_of(&id);
    const struct {
        struct wire_header header;
        struct wire_knock knock;
    } tokenless = {{WIRE_KNOCK, sizeof(struct wire_knock)}, {.dialect = content.dialect}};
    const struct {
        struct wire_header header;
        struct wire_hello hello;
    } abrupt = {{WIRE_HELLO, sizeof(struct wire_hello)}, {.rank = 1, .ranks = 4}};
    const struct {
        const void *bytes;
        size_t size;
    } openings[] = {
        {"", 0},
        {"G", 1},
        {"GET / HTTP/1.1\r\n\r\n", 18},
        {&(struct wire_header){WIRE_KNOCK, UINT32_MAX}, sizeof(struct wire_header)},
        {&(struct wire_header){WIRE_FAIL, 0}, sizeof(struct wire_header)},
        {&tokenless, sizeof tokenless - 1},
        {&tokenless, sizeof tokenless},
        {&abrupt, sizeof abrupt},
    };
    /* Enough unfinished ones to overflow the hub's room for strangers. */
    int strays[320];
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        strays[i] = connect_and_send(&content, openings[i % COUNT_OF(openings)].bytes,
                                     openings[i % COUNT_OF(openings)].size);
    run_threads(&id, 4, PATIENT_NS, pass_barriers);
    await_descriptor_count(before + (int)COUNT_OF(strays));
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        close(strays[i]);
}

Test(bootstrap_hub, a_damaged_id_is_refused)
{
    const muster_id id = new_id();
    struct seat seat;
    struct wire_id content = content_of(&id);
    content.token.bytes[15] ^= 1;
    CHECK_STATUS(&seat, try_join(&seat, &content, PATIENT_NS), MUSTER_PEER);
    CHECK_TEXT(&seat, "a job with another token listens");

    content.place.addresses[0] = 5;
    CHECK_STATUS(&seat, try_join(&seat, &content, PATIENT_NS), MUSTER_INVALID);
    content.dialect.version++;
    CHECK_STATUS(&seat, try_join(&seat, &content, PATIENT_NS), MUSTER_INVALID);
    CHECK_TEXT(&seat, "version %d", WIRE_VERSION + 1);
    CHECK_STATUS(&seat, try_join(&seat, &(struct wire_id){0}, PATIENT_NS), MUSTER_INVALID);
    CHECK_TEXT(&seat, "not made by muster_id_create");

    run_threads(&id, 2, PATIENT_NS, pass_barriers);
}

Test(bootstrap_hub, an_unused_hub_ends)
{
    const int before = count_open_descriptors();
    struct wire_id content;
    const int listener = puppet_listen(&content);
    cr_assert_eq(hub_start(&content, listener, 20 * NS_PER_MS, 0, NULL), MUSTER_OK);
    await_descriptor_count(before);
}

Test(bootstrap_hub, unused_ids_cost_nothing_and_each_can_be_used_once)
{
    static muster_id ids[500];
    struct wire_id first, last;
    struct seat seat;
    cr_assert_eq(bootstrap_listen_locally(&ids[0], NULL), MUSTER_OK);
    const int with_one = count_open_descriptors();
    for (int i = 1; i < 500; i++)
        cr_assert_eq(bootstrap_listen_locally(&ids[i], NULL), MUSTER_OK);
    cr_assert_eq(count_open_descriptors(), with_one);

    run_threads(&ids[499], 2, PATIENT_NS, pass_barriers);
    run_threads(&ids[0], 3, PATIENT_NS, pass_barriers);
    await_descriptor_count(with_one);
    memcpy(&first, &ids[0], sizeof first);
    memcpy(&last, &ids[499], sizeof last);
    CHECK_STATUS(&seat, try_join(&seat, &first, PATIENT_NS), MUSTER_PEER);
    CHECK_TEXT(&seat, "it has failed or ended");
    last.place.serial--;
    CHECK_STATUS(&seat, try_join(&seat, &last, PATIENT_NS), MUSTER_PEER);
    CHECK_TEXT(&seat, "a job with another token listens");
}

Test(bootstrap_hub, the_port_of_ids_that_have_expired_closes)
{
    const int before = count_open_descriptors();
    struct wire_id id = {0};
    cr_assert_eq(bootstrap_id_place(NULL, &ip_loopback, &id.place, NULL), MUSTER_OK);
    cr_assert_eq(hub_acceptor_make_id(&(struct local_settings){0}, 20 * NS_PER_MS, &id, NULL),
                 MUSTER_OK);
    await_descriptor_count(before);
}

Test(bootstrap_hub, a_hub_that_is_gone_or_deaf_is_named)
{
    struct wire_id content;
    struct seat seat;
    const int listener = puppet_listen(&content);
    CHECK_STATUS(&seat, try_join(&seat, &content, 1), MUSTER_TIMEOUT);
    CHECK_TEXT(&seat, "the listener does not answer");

    close(listener);
    CHECK_STATUS(&seat, try_join(&seat, &content, PATIENT_NS), MUSTER_PEER);
    CHECK_TEXT(&seat, "cannot reach rank 0 (pid %d) at 127.0.0.1 port %d (Connection refused)",
               getpid(), content.place.port);
}

Test(bootstrap_hub, a_hello_needs_its_own_seal_and_a_rank_within_the_limit)
{
    const muster_id id = new_id();
    const struct wire_id content = content_of(&id);
    for (int mistake = 0; mistake < 3; mistake++) {
        struct handshake handshake;
        struct wire_hello hello = {.rank = mistake == 1 ? 2 : 1, .ranks = mistake == 2 ? 5000 : 2};
        const int socket = puppet_knock(&content, &handshake, NULL);
        handshake.hub_nonce.bytes[0] ^= mistake == 0;
        handshake_seal_hello(&handshake, &content.token, &hello);
        puppet_say(socket, WIRE_HELLO, &hello, sizeof hello);
        CHECK(puppet_is_hung_up_on(socket));
    }
    run_threads(&id, 2, PATIENT_NS, pass_barriers);
}

Test(bootstrap_hub, a_member_that_talks_nonsense_is_named)
{
    static const struct wire_header nonsense[][2] = {
        {{WIRE_SHARE, BOOTSTRAP_MAX_BYTES + 1}},
        {{WIRE_RESULT, 0}},
        {{WIRE_SHARE, 0}, {WIRE_SHARE, 0}},
    };
    for (size_t i = 0; i < COUNT_OF(nonsense); i++) {
        const muster_id id = new_id();
        const struct wire_id content = content_of(&id);
        struct seat seat;
        take_seat(&seat, &id, 0, 2, PATIENT_NS);
        const int socket = puppet_join(&content, puppet_hello(1, 2), NULL);
        cr_assert_eq(send(socket, nonsense[i], sizeof nonsense[i], 0), sizeof nonsense[i]);
        CHECK_STATUS(&seat, await_alarm(&seat), MUSTER_PEER);
        CHECK_TEXT(&seat, "rank 1 (pid %d) sent a message that makes no sense (kind %u, %u bytes)",
                   getpid(), nonsense[i][0].kind, nonsense[i][0].length);
        close(socket);
        bootstrap_leave(seat.bootstrap);
    }
}

struct impostor {
    struct wire_id id;
    int listener;
    struct wire_header nonsense;
};

static void *play_hub(void *argument)
{
    const struct impostor *impostor = argument;
    const int socket = puppet_admit(&impostor->id, impostor->listener);
    CHECK(send(socket, &impostor->nonsense, sizeof impostor->nonsense, MSG_NOSIGNAL) > 0);
    for (char byte = 0; recv(socket, &byte, 1, 0) == 1;)
        continue;
    close(socket);
    return NULL;
}

Test(bootstrap_hub, a_hub_that_talks_nonsense_is_named)
{
    static const struct wire_header nonsense[] = {{WIRE_RESULT, 2 * BOOTSTRAP_MAX_BYTES + 1},
                                                  {WIRE_RESULT, 0},
                                                  {WIRE_FAILURE, 0},
                                                  {WIRE_TIME, 0},
                                                  {WIRE_WELCOME, 0},
                                                  {0, 0}};
    for (size_t i = 0; i < COUNT_OF(nonsense); i++) {
        struct impostor impostor = {.nonsense = nonsense[i]};
        impostor.listener = puppet_listen(&impostor.id);
        pthread_t thread;
        struct seat seat;
        char all[2];
        cr_assert_eq(pthread_create(&thread, NULL, play_hub, &impostor), 0);
        CHECK_STATUS(&seat, try_join(&seat, &impostor.id, PATIENT_NS), MUSTER_OK);
        CHECK_STATUS(&seat, bootstrap_all_gather(seat.bootstrap, "x", 1, all, &seat.error),
                     MUSTER_PEER);
        CHECK_TEXT(&seat, "rank 0 (pid %d) sent a ", getpid());
        bootstrap_leave(seat.bootstrap);
        pthread_join(thread, NULL);
        close(impostor.listener);
    }
}

Test(bootstrap_hub, running_out_of_descriptors_names_the_remedy)
{
    const muster_id id = new_id();
    const struct wire_id content = content_of(&id);
    struct seat first;
    struct seat second;
    take_seat(&first, &id, 0, 2, PATIENT_NS);

    /* Leaves room for the second rank's socket, but not for the hub's end of it. */
    enum { LIMIT = 128 };
    int copies[LIMIT] = {0};
    int count = 0;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}), 0);
    while ((copies[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    close(copies[--count]);
    const muster_status joined = try_join(&second, &content, PATIENT_NS);
    while (count > 0)
        close(copies[--count]);

    CHECK_STATUS(&second, joined, MUSTER_SYSTEM);
    CHECK_STATUS(&first, await_alarm(&first), MUSTER_SYSTEM);
    CHECK_TEXT(&first, "`ulimit -n` is %d", LIMIT);
    bootstrap_leave(first.bootstrap);
}

Test(bootstrap_hub, sockets_are_not_delayed_or_inherited)
{
    enum { LOOKED_AT = 256 };
    bool was_open[LOOKED_AT];
    for (int descriptor = 0; descriptor < LOOKED_AT; descriptor++)
        was_open[descriptor] = fcntl(descriptor, F_GETFD) >= 0;
    const muster_id id = new_id();
    struct seat seat;
    take_seat(&seat, &id, 0, 1, PATIENT_NS);

    int sockets = 0;
    for (int descriptor = 0; descriptor < LOOKED_AT; descriptor++) {
        int no_delay = 0;
        socklen_t size = sizeof no_delay;
        if (was_open[descriptor] || fcntl(descriptor, F_GETFD) < 0)
            continue;
        CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
        getsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
        sockets += no_delay != 0;
    }
    cr_assert_eq(sockets, 3, "the listener and both ends of the connection");
    bootstrap_leave(seat.bootstrap);
}

static void *report_signal_mask(void *mask)
{
    pthread_sigmask(SIG_SETMASK, NULL, mask);
    return NULL;
}

Test(bootstrap_hub, helper_threads_block_signals_and_their_creator_does_not)
{
    pthread_t thread;
    sigset_t mask;
    cr_assert_eq(thread_start(&thread, report_signal_mask, &mask, NULL), MUSTER_OK);
    pthread_join(thread, NULL);
    cr_assert(sigismember(&mask, SIGINT) && sigismember(&mask, SIGTERM));
    report_signal_mask(&mask);
    cr_assert_not(sigismember(&mask, SIGINT));
}
