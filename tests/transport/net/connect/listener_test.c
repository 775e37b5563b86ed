/* Who gets through a door, and what strays can do to those who should. */
#include "transport/net/connect/listener.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/sizes.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "transport/socket/socket.h"

TestSuite(net_door, .timeout = 60);

static const struct conn_hello_limits rules = {{{1, 2, 3}}, .rank = 2, .ranks = 4, .nic_count = 2};
static const struct conn_hello rail = {
    {{1, 2, 3}}, .rank = 1, .generation = 1, .kind = CONNECT_PAIR};

Test(net_door, a_hello_needs_the_secret_and_every_field_in_range)
{
    struct conn_hello bad[10];
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        bad[i] = rail;
    bad[0].secret.bytes[15] = 1;
    bad[1].rank = 2;
    bad[2].rank = 3;
    bad[3].rank = UINT32_MAX;
    bad[4].generation = 0;
    bad[5].kind = CONNECT_WAKEUP;
    bad[6].kind = 2;
    bad[7].pair_index = MAX_NICS;
    bad[8].conn_index = MAX_CONNS_PER_PAIR;
    bad[9].nic = 2;
    struct connect_request request;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_expect_not(conn_hello_parse(&rules, &bad[i], &request), "hello %zu", i);
    cr_expect(conn_hello_parse(&rules, &rail, &request) && request.peer == 1 &&
              request.kind == CONNECT_PAIR);
    bad[5].rank = 3;
    cr_expect(conn_hello_parse(&rules, &bad[5], &request) && request.peer == 3 &&
              request.kind == CONNECT_WAKEUP);
}

static void welcome(void *context, int socket, const struct conn_hello *hello,
                    const struct connect_request *request)
{
    (void)hello, (void)request;
    ++*(atomic_int *)context;
    CHECK(write(socket, "!", 1) == 1);
    close(socket);
}

static const struct socket_limit patient = {CLOCK_NEVER, -1};

static int visit(const struct socket_target *target, const void *bytes, size_t count)
{
    const int socket = socket_connect(target, patient);
    cr_assert(socket >= 0 && socket_write(socket, bytes, count, patient));
    return socket;
}

/* The door has no timer, so a caller that a stray held up would wait for ever. */
Test(net_door, hundreds_of_strays_get_nothing_and_hold_up_nobody)
{
    enum { STRAYS = 400 };
    const int descriptors = count_open_descriptors();
    atomic_int admitted = 0;
    struct socket_target target = {.addresses = {{4, 8, {127, 0, 0, 1}}}, .count = 1};
    const struct door_config config = {.rules = rules,
                                       .listener = ip_listen_at(target.addresses, &target.port),
                                       .cancel = eventfd(0, 0),
                                       .context = &admitted,
                                       .admit = welcome};
    struct door *door = NULL;
    cr_assert_eq(door_open(&door, &config, NULL), MUSTER_OK);

    /* In turn: silent, half a true hello, and rubbish. */
    char rubbish[1000], run_accept = 0;
    memset(rubbish, 'x', sizeof rubbish);
    int strays[STRAYS];
    for (int i = 0; i < STRAYS; i++)
        strays[i] = i % 3 == 2 ? visit(&target, rubbish, sizeof rubbish)
                               : visit(&target, &rail, (size_t)(i % 3) * sizeof rail / 2);
    const int caller = visit(&target, &rail, 1);
    cr_assert(socket_write(caller, (const char *)&rail + 1, sizeof rail - 1, patient));
    cr_assert(socket_read(caller, &run_accept, 1, patient) && run_accept == '!');
    cr_assert_lt(count_open_descriptors(), descriptors + STRAYS + 80);

    eventfd_write(config.cancel, 1);
    door_close(door);
    for (int i = 0; i < STRAYS; i++) {
        cr_assert_not(socket_read(strays[i], &run_accept, 1, patient));
        close(strays[i]);
    }
    cr_assert_eq(admitted, 1);
}

Test(net_door, a_caller_takes_the_first_address_that_answers)
{
    struct socket_target target = {
        .addresses = {{4, 8, {127, 0, 0, 2}}, {4, 8, {127, 0, 0, 3}}, {4, 8, {127, 0, 0, 1}}},
        .count = 3};
    const int listener = ip_listen_at(&target.addresses[2], &target.port);
    cr_assert_geq(socket_connect(&target, patient), 0);
    cr_assert(socket_await(listener, POLLIN, patient));
}
