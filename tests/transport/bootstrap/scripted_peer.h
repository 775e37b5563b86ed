/*
 * A rank or a root whose every message is up to the test, on loopback. Sockets block, and whatever
 * goes wrong aborts. It needs no test framework, so that the fuzzer can use it too.
 */
#ifndef MUSTER_TESTS_TRANSPORT_BOOTSTRAP_SCRIPTED_PEER_H
#define MUSTER_TESTS_TRANSPORT_BOOTSTRAP_SCRIPTED_PEER_H

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "transport/bootstrap/handshake.h"
#include "transport/bootstrap/root.h"
#include "transport/bootstrap/unique_id.h"

#define SCRIPTED_REQUIRE(condition) \
    ((condition) ? (void)0          \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Returns a listener, and the id that names it. */
static inline int scripted_listen(struct unique_id *id)
{
    *id = (struct unique_id){{WIRE_MAGIC, WIRE_VERSION}, {{7}}, {0}};
    (void)unique_id_locate(NULL, &ip_loopback, &id->location, NULL);
    const int listener = ip_listen_at(&ip_loopback, &id->location.port);
    SCRIPTED_REQUIRE(listener >= 0);
    return listener;
}

static inline int scripted_connect(uint16_t port)
{
    struct sockaddr_storage location;
    const socklen_t size = ip_socket_address(&ip_loopback, port, &location);
    const int opened = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    SCRIPTED_REQUIRE(connect(opened, (struct sockaddr *)&location, size) == 0);
    return opened;
}

static inline void scripted_send(int socket, enum wire_kind kind, const void *payload, size_t size)
{
    const struct wire_message message = {{kind, size}, payload};
    SCRIPTED_REQUIRE(wire_write(socket, &message, &(size_t){0}) == WIRE_COMPLETE);
}

/* Meanwhile it serves `root`, unless that is NULL because the root has a thread. */
static inline struct wire_reader scripted_receive(int socket, enum wire_kind kind,
                                                  struct bootstrap_root *root)
{
    struct wire_reader message = {0};
    const uint64_t deadline = clock_now() + 30 * NS_PER_S;
    while (root && !wire_await(socket, POLLIN, 0) && clock_now() < deadline)
        root_serve(root, 0);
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
    struct wire_knock knock;
    struct wire_proof proof;
    const int socket = scripted_connect(id->location.port);
    SCRIPTED_REQUIRE(handshake_knock(handshake, &id->secret, id->location.serial, &knock));
    scripted_send(socket, WIRE_KNOCK, &knock, sizeof knock);
    struct wire_reader answer = scripted_receive(socket, WIRE_PROOF, root);
    SCRIPTED_REQUIRE(handshake_check_proof(handshake, &id->secret, &answer, &proof) ==
                     HANDSHAKE_GOOD);
    wire_reader_reset(&answer);
    return socket;
}

static inline struct wire_hello scripted_hello(uint32_t rank, uint32_t ranks)
{
    return (struct wire_hello){.timeout_ns = CLOCK_NEVER,
                               .rank = rank,
                               .ranks = ranks,
                               .pid = getpid(),
                               .stack = (uint32_t)host_net_namespace()};
}

static inline int scripted_send_hello(const struct unique_id *id, struct wire_hello hello,
                                      struct bootstrap_root *root)
{
    struct handshake handshake;
    const int socket = scripted_challenge(id, &handshake, root);
    handshake_seal_hello(&handshake, &id->secret, &hello);
    scripted_send(socket, WIRE_HELLO, &hello, sizeof hello);
    return socket;
}

static inline int scripted_join(const struct unique_id *id, struct wire_hello hello,
                                struct bootstrap_root *root)
{
    const int socket = scripted_send_hello(id, hello, root);
    scripted_skip(socket, WIRE_WELCOME, root);
    return socket;
}

/* Plays the root until a rank has been welcomed. */
static inline int scripted_admit(const struct unique_id *id, int listener)
{
    struct handshake handshake;
    struct wire_proof proof;
    SCRIPTED_REQUIRE(fcntl(listener, F_SETFL, 0) == 0);
    const int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct wire_reader knock = scripted_receive(socket, WIRE_KNOCK, NULL);
    SCRIPTED_REQUIRE(handshake_check_knock(&handshake, id, &knock, &proof) == HANDSHAKE_GOOD);
    wire_reader_reset(&knock);
    scripted_send(socket, WIRE_PROOF, &proof, sizeof proof);
    scripted_skip(socket, WIRE_HELLO, NULL);
    scripted_send(socket, WIRE_WELCOME, NULL, 0);
    return socket;
}

#endif
