/* Whom a listener admits, what strays can do to it, and which target a dialer takes. */
#include "transport/socket/listener.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"

static const struct secret secret = {{1, 2, 3}};
static struct listener listener;
static struct dialer dialer;
static uint16_t port;
static char hello[6];

static void set_up(void)
{
    cr_assert_eq(listener_open(&listener, ip_listen_at(&ip_loopback, &port), &secret, NULL),
                 MUSTER_OK);
    dialer.secret = secret;
}

TestSuite(net_listener, .timeout = 60, .init = set_up);

static int step_listener(void)
{
    return listener_accept(&listener, hello, sizeof hello, socket_until(0));
}

static void dial_until_winner(void)
{
    while (!dialer_run(&dialer, socket_until(0)))
        cr_assert(step_listener() < 0 && dialer_is_trying(&dialer));
}

static void require_admission(void)
{
    (void)dialer_finish(&dialer, "hello", sizeof hello);
    cr_assert_geq(listener_accept(&listener, hello, sizeof hello, socket_until(CLOCK_NEVER)), 0);
    cr_assert_str_eq(hello, "hello");
}

/* In turn: silent, the start of a true challenge, and rubbish. */
static void add_strays(int *strays, int count)
{
    const struct handshake_header start = {
        HANDSHAKE_CHALLENGE, 40, {HANDSHAKE_MAGIC, HANDSHAKE_VERSION}};
    char rubbish[1000];
    memset(rubbish, 'x', sizeof rubbish);
    for (int i = 0; i < count; i++) {
        strays[i] = scripted_connect(port);
        if (i % 3 == 1)
            cr_assert_eq(send(strays[i], &start, sizeof start, 0), sizeof start);
        if (i % 3 == 2)
            cr_assert_eq(send(strays[i], rubbish, sizeof rubbish, 0), sizeof rubbish);
        cr_assert_lt(step_listener(), 0);
    }
}

/* The listener has no timer, so a dialer that a stray held up would wait for ever. */
Test(net_listener, hundreds_of_strays_neither_delay_nor_displace_a_dialer)
{
    enum { STRAYS = 600 };
    const int descriptors = count_open_descriptors();
    int strays[STRAYS];
    add_strays(strays, STRAYS / 2);
    dialer_add(&dialer, &ip_loopback, port, NULL, NULL);
    dial_until_winner();
    add_strays(strays + STRAYS / 2, STRAYS / 2);
    require_admission();
    cr_assert_lt(count_open_descriptors(), descriptors + STRAYS + 80);
    listener_close(&listener);
    for (int i = 0; i < STRAYS; i++)
        if (i % 3 != 0)
            cr_assert(scripted_was_closed(strays[i]), "stray %d was sent something", i);
}

Test(net_listener, a_dialer_passes_a_closed_port_a_silent_listener_and_another_secret)
{
    struct listener other;
    uint16_t silent_port = 0, other_port = 0;
    cr_assert_geq(ip_listen_at(&ip_loopback, &silent_port), 0);
    cr_assert_eq(
        listener_open(&other, ip_listen_at(&ip_loopback, &other_port), &(struct secret){{9}}, NULL),
        MUSTER_OK);
    dialer_add(&dialer, &(struct ip_address){4, 8, {127, 0, 0, 2}}, port, NULL, NULL);
    dialer_add(&dialer, &ip_loopback, silent_port, NULL, NULL);
    dialer_add(&dialer, &ip_loopback, other_port, NULL, NULL);
    while (dialer.targets[2].stage != DIALER_CLOSED)
        cr_assert(!dialer_run(&dialer, socket_until(clock_now() + NS_PER_MS)) &&
                  listener_accept(&other, NULL, 0, socket_until(0)) < 0);
    muster_error text;
    cr_assert_eq(dialer_explain(&dialer, &text), DIALER_OTHER_SECRET);
    cr_assert(strstr(text.text, "does not answer") && strstr(text.text, "refused"), "%s",
              text.text);
    dialer_add(&dialer, &ip_loopback, port, &ip_loopback, "lo");
    dial_until_winner();
    require_admission();
}

Test(net_listener, a_hello_that_was_changed_on_its_way_is_refused)
{
    int relay[2];
    struct handshake_message message;
    dialer_add(&dialer, &ip_loopback, port, NULL, NULL);
    dial_until_winner();
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, relay), 0);
    cr_assert(handshake_send(&dialer.winner->handshake, relay[0], HANDSHAKE_HELLO, "hello", 6));
    cr_assert_eq(recv(relay[1], &message, sizeof message, 0), sizeof message);
    message.payload[0] = 'j';
    cr_assert_eq(send(dialer.winner->socket, &message, sizeof message, 0), sizeof message);
    while (!socket_await(dialer.winner->socket, POLLIN, socket_until(0)))
        cr_assert_lt(step_listener(), 0);
    cr_assert(scripted_was_closed(dialer.winner->socket));
}

/* Returns a connection that has sent the challenge, once the listener has answered it. */
static int send_challenge(const struct handshake_message *challenge)
{
    const int socket = scripted_connect(port);
    const ssize_t size = offsetof(struct handshake_message, payload);
    cr_assert_eq(send(socket, challenge, size, 0), size);
    while (!socket_await(socket, POLLIN, socket_until(0)))
        cr_assert_lt(step_listener(), 0);
    return socket;
}

Test(net_listener, a_replayed_handshake_holds_one_place_at_most_and_is_not_admitted)
{
    int relay[2];
    struct handshake handshake = {.secret = secret};
    struct handshake_message challenge, true_hello;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, relay), 0);
    cr_assert(handshake_send(&handshake, relay[0], HANDSHAKE_CHALLENGE, NULL, 0));
    cr_assert_gt(recv(relay[1], &challenge, sizeof challenge, 0), 0);
    const int first = send_challenge(&challenge);
    for (int i = 0; i < 20; i++)
        (void)send_challenge(&challenge);
    cr_assert_eq(listener.counts[LISTENER_AWAITS_HELLO], 1);

    cr_assert(handshake_read(&handshake, first, HANDSHAKE_RESPONSE) == HANDSHAKE_OK &&
              handshake_verify(&handshake));
    cr_assert(handshake_send(&handshake, relay[0], HANDSHAKE_HELLO, "hello", sizeof hello));
    cr_assert_eq(recv(relay[1], &true_hello, sizeof true_hello, 0), sizeof true_hello);
    cr_assert_eq(send(first, &true_hello, sizeof true_hello, 0), sizeof true_hello);
    cr_assert_geq(listener_accept(&listener, hello, sizeof hello, socket_until(CLOCK_NEVER)), 0);

    const int later = send_challenge(&challenge);
    cr_assert_eq(handshake_read(&handshake, later, HANDSHAKE_RESPONSE), HANDSHAKE_OK);
    cr_assert_eq(send(later, &true_hello, sizeof true_hello, 0), sizeof true_hello);
    while (!socket_await(later, POLLIN, socket_until(0)))
        cr_assert_lt(step_listener(), 0);
    cr_assert(scripted_was_closed(later));
}

/* The numbers are spelt out, because every version must keep them. */
Test(net_listener, both_ends_recognise_another_version)
{
    const uint32_t challenge[12] = {1, 40, 0x5254534d, 3};
    uint32_t refusal[4];
    const int old_dialer = scripted_connect(port);
    cr_assert_eq(send(old_dialer, challenge, sizeof challenge, 0), sizeof challenge);
    while (!socket_await(old_dialer, POLLIN, socket_until(0)))
        cr_assert_lt(step_listener(), 0);
    cr_assert_eq(recv(old_dialer, refusal, sizeof refusal, 0), sizeof refusal);
    cr_assert_arr_eq(refusal, ((uint32_t[]){2, 8, 0x5254534d, HANDSHAKE_VERSION}), sizeof refusal);

    uint16_t old_port = 0;
    const int old_listener = ip_listen_at(&ip_loopback, &old_port);
    dialer_add(&dialer, &ip_loopback, old_port, NULL, NULL);
    while (!dialer_awaits_response(&dialer))
        cr_assert_not(dialer_run(&dialer, socket_until(0)));
    refusal[3] = 3;
    cr_assert(socket_await(old_listener, POLLIN, socket_until(CLOCK_NEVER)));
    cr_assert_eq(send(accept(old_listener, NULL, NULL), refusal, sizeof refusal, 0),
                 sizeof refusal);
    cr_assert_not(dialer_run(&dialer, socket_until(CLOCK_NEVER)));
    cr_assert_eq(dialer_explain(&dialer, &(muster_error){""}), DIALER_OTHER_VERSION);
}

Test(net_listener, both_ends_stop_waiting_when_cancelled)
{
    const struct socket_limit cancelled = {CLOCK_NEVER, eventfd(1, 0)};
    dialer_add(&dialer, &ip_loopback, port, NULL, NULL);
    cr_assert_not(dialer_run(&dialer, cancelled));
    cr_assert(listener_accept(&listener, hello, sizeof hello, cancelled) < 0 && errno == ECANCELED);
}
