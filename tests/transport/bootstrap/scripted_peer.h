/*
 * A rank or a bootstrap root whose every message is up to the test, on loopback. Sockets block, and
 * any failure aborts. It needs no test framework, so that the fuzzer can use it too.
 */
#ifndef MUSTER_TESTS_TRANSPORT_BOOTSTRAP_SCRIPTED_PEER_H
#define MUSTER_TESTS_TRANSPORT_BOOTSTRAP_SCRIPTED_PEER_H

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "transport/bootstrap/root.h"
#include "transport/bootstrap/unique_id.h"

#define SCRIPTED_REQUIRE(condition) \
    ((condition) ? (void)0          \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Returns a listener, and the id that names it. */
static inline int scripted_listen(struct unique_id *id)
{
    SCRIPTED_REQUIRE(unique_id_init(NULL, &ip_loopback, id, NULL) == MUSTER_OK);
    id->secret = (struct secret){{7}};
    const int listener = ip_listen_at(&ip_loopback, &id->location.port);
    SCRIPTED_REQUIRE(listener >= 0);
    return listener;
}

static inline int scripted_connect(uint16_t port)
{
    struct sockaddr_storage address;
    const socklen_t size = ip_socket_address(&ip_loopback, port, &address);
    const int opened = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    SCRIPTED_REQUIRE(connect(opened, (struct sockaddr *)&address, size) == 0);
    return opened;
}

static inline void scripted_send(int socket, enum wire_kind kind, const void *payload, size_t size)
{
    const struct wire_message message = {{kind, size}, payload};
    SCRIPTED_REQUIRE(wire_write(socket, &message, &(size_t){0}) == WIRE_COMPLETE);
}

/* Meanwhile it serves `root`, unless that is NULL because the root has a thread. */
static inline void scripted_await(int socket, struct bootstrap_root *root)
{
    const uint64_t deadline = clock_now() + 30 * NS_PER_S;
    while (root && !socket_await(socket, POLLIN, socket_until(0)) && clock_now() < deadline)
        root_serve(root, 0);
    SCRIPTED_REQUIRE(socket_await(socket, POLLIN, socket_until(deadline)));
}

static inline struct wire_reader scripted_receive(int socket, enum wire_kind kind,
                                                  struct bootstrap_root *root)
{
    struct wire_reader message = {0};
    scripted_await(socket, root);
    const uint64_t deadline = clock_now() + 30 * NS_PER_S;
    SCRIPTED_REQUIRE(wire_read_until(socket, &message, 1 << 20, deadline) == WIRE_COMPLETE);
    SCRIPTED_REQUIRE(message.header.kind == kind);
    return message;
}

static inline void scripted_skip(int socket, enum wire_kind kind, struct bootstrap_root *root)
{
    free(scripted_receive(socket, kind, root).payload);
}

/* Closes the socket too. */
static inline bool scripted_was_closed(int socket)
{
    const bool ended = recv(socket, &(char){0}, 1, 0) <= 0;
    close(socket);
    return ended;
}

static inline int scripted_challenge(const struct unique_id *id, struct handshake *handshake,
                                     struct bootstrap_root *root)
{
    const int socket = scripted_connect(id->location.port);
    *handshake = (struct handshake){.secret = id->secret, .serial = id->location.serial};
    SCRIPTED_REQUIRE(handshake_send(handshake, socket, HANDSHAKE_CHALLENGE, NULL, 0));
    scripted_await(socket, root);
    SCRIPTED_REQUIRE(handshake_read(handshake, socket, HANDSHAKE_RESPONSE) == HANDSHAKE_OK &&
                     handshake_verify(handshake));
    return socket;
}

static inline struct wire_hello scripted_hello(uint32_t rank, uint32_t ranks)
{
    return (struct wire_hello){.timeout_ns = CLOCK_NEVER,
                               .rank = rank,
                               .ranks = ranks,
                               .pid = getpid(),
                               .net_namespace = (uint32_t)host_net_namespace()};
}

static inline int scripted_send_hello(const struct unique_id *id, struct wire_hello hello,
                                      struct bootstrap_root *root)
{
    struct handshake handshake;
    const int socket = scripted_challenge(id, &handshake, root);
    SCRIPTED_REQUIRE(handshake_send(&handshake, socket, HANDSHAKE_HELLO, &hello, sizeof hello));
    return socket;
}

static inline int scripted_join(const struct unique_id *id, struct wire_hello hello,
                                struct bootstrap_root *root)
{
    const int socket = scripted_send_hello(id, hello, root);
    scripted_skip(socket, WIRE_WELCOME, root);
    return socket;
}

/* Acts as the root until a rank has been welcomed. The listening socket stays the caller's. */
static inline int scripted_admit(const struct unique_id *id, int listening)
{
    struct listener listener;
    struct wire_hello hello;
    SCRIPTED_REQUIRE(listener_open(&listener, dup(listening), &id->secret, NULL) == MUSTER_OK);
    memcpy(listener.banner, &id->location, sizeof id->location);
    const int socket = listener_accept(&listener, &hello, sizeof hello, socket_until(CLOCK_NEVER));
    SCRIPTED_REQUIRE(socket >= 0 && fcntl(socket, F_SETFL, 0) == 0);
    listener_close(&listener);
    scripted_send(socket, WIRE_WELCOME, NULL, 0);
    return socket;
}

#endif
