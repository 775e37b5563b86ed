/*
 * A rank or a hub whose every message is up to the test, on loopback. Sockets block, and whatever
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

#define PUPPET_NEEDS(condition) \
    ((condition) ? (void)0      \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Returns a listener, and the id that names it. */
static inline int puppet_listen(struct wire_id *id)
{
    *id = (struct wire_id){{WIRE_MAGIC, WIRE_VERSION}, {{7}}, {0}};
    (void)bootstrap_id_place(NULL, &ip_loopback, &id->place, NULL);
    const int listener = ip_listen_at(&ip_loopback, &id->place.port);
    PUPPET_NEEDS(listener >= 0);
    return listener;
}

static inline int puppet_connect(uint16_t port)
{
    struct sockaddr_storage place;
    const socklen_t size = ip_socket_address(&ip_loopback, port, &place);
    const int opened = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    PUPPET_NEEDS(connect(opened, (struct sockaddr *)&place, size) == 0);
    return opened;
}

static inline void puppet_say(int socket, enum wire_kind kind, const void *payload, size_t size)
{
    const struct wire_message message = {{kind, size}, payload};
    PUPPET_NEEDS(wire_write(socket, &message, &(size_t){0}) == WIRE_COMPLETE);
}

/* Meanwhile it serves `hub`, unless that is NULL because the hub has a thread. */
static inline struct wire_reader puppet_hear(int socket, enum wire_kind kind, struct hub *hub)
{
    struct wire_reader message = {0};
    const uint64_t deadline = clock_now() + 30 * NS_PER_S;
    while (hub && !wire_await(socket, POLLIN, 0) && clock_now() < deadline)
        hub_serve(hub, 0);
    PUPPET_NEEDS(wire_read_until(socket, &message, 1 << 20, deadline) == WIRE_COMPLETE);
    PUPPET_NEEDS(message.header.kind == kind);
    return message;
}

static inline void puppet_skip(int socket, enum wire_kind kind, struct hub *hub)
{
    free(puppet_hear(socket, kind, hub).payload);
}

/* Closes the socket too. */
static inline bool puppet_is_hung_up_on(int socket)
{
    const bool ended = recv(socket, &(char){0}, 1, 0) <= 0;
    close(socket);
    return ended;
}

static inline int puppet_knock(const struct wire_id *id, struct handshake *handshake,
                               struct hub *hub)
{
    struct wire_knock knock;
    struct wire_proof proof;
    const int socket = puppet_connect(id->place.port);
    PUPPET_NEEDS(handshake_knock(handshake, &id->token, id->place.serial, &knock));
    puppet_say(socket, WIRE_KNOCK, &knock, sizeof knock);
    struct wire_reader answer = puppet_hear(socket, WIRE_PROOF, hub);
    PUPPET_NEEDS(handshake_check_proof(handshake, &id->token, &answer, &proof) == HANDSHAKE_GOOD);
    wire_reader_reset(&answer);
    return socket;
}

static inline struct wire_hello puppet_hello(uint32_t rank, uint32_t ranks)
{
    return (struct wire_hello){.timeout_ns = WIRE_NEVER,
                               .rank = rank,
                               .ranks = ranks,
                               .pid = getpid(),
                               .stack = (uint32_t)host_net_namespace()};
}

static inline int puppet_greet(const struct wire_id *id, struct wire_hello hello, struct hub *hub)
{
    struct handshake handshake;
    const int socket = puppet_knock(id, &handshake, hub);
    handshake_seal_hello(&handshake, &id->token, &hello);
    puppet_say(socket, WIRE_HELLO, &hello, sizeof hello);
    return socket;
}

static inline int puppet_join(const struct wire_id *id, struct wire_hello hello, struct hub *hub)
{
    const int socket = puppet_greet(id, hello, hub);
    puppet_skip(socket, WIRE_WELCOME, hub);
    return socket;
}

/* Plays the hub until a rank has been welcomed. */
static inline int puppet_admit(const struct wire_id *id, int listener)
{
    struct handshake handshake;
    struct wire_proof proof;
    PUPPET_NEEDS(fcntl(listener, F_SETFL, 0) == 0);
    const int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct wire_reader knock = puppet_hear(socket, WIRE_KNOCK, NULL);
    PUPPET_NEEDS(handshake_check_knock(&handshake, id, &knock, &proof) == HANDSHAKE_GOOD);
    wire_reader_reset(&knock);
    puppet_say(socket, WIRE_PROOF, &proof, sizeof proof);
    puppet_skip(socket, WIRE_HELLO, NULL);
    puppet_say(socket, WIRE_WELCOME, NULL, 0);
    return socket;
}

#endif
