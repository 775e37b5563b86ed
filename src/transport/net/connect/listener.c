/*
 * The door never waits for one connection. Those that have not yet said a whole hello sit in a
 * porch of fixed size, where a newcomer displaces the oldest. So strays cost a bounded number of
 * descriptors, and hold up nobody; a true caller that is displaced dials again.
 */
#include "transport/net/connect/listener.h"
#include "common/threads.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"

enum { PORCH_SIZE = 64, JAM_PAUSE_MS = 100 };

struct visitor {
    int socket;
    size_t received;
    struct conn_hello hello;
};

struct door {
    struct door_config config;
    pthread_t thread;
    int count;
    struct visitor porch[PORCH_SIZE]; /* oldest first */
};

bool conn_hello_parse(const struct conn_hello_limits *rules, const struct conn_hello *hello,
                      struct connect_request *request)
{
    if (!secret_equal(&hello->secret, &rules->secret) || hello->rank >= (uint32_t)rules->ranks)
        return false;
    const int peer = (int)hello->rank;
    if (hello->kind == CONNECT_WAKEUP) {
        *request = (struct connect_request){.kind = CONNECT_WAKEUP, .peer = peer};
        return peer > rules->rank;
    }
    *request = (struct connect_request){.kind = CONNECT_PAIR,
                                        .peer = peer,
                                        .pair_index = hello->pair_index,
                                        .generation = hello->generation,
                                        .nic = hello->nic,
                                        .any_interface = hello->any_interface != 0};
    return hello->kind == CONNECT_PAIR && peer < rules->rank && hello->pair_index < MAX_NICS &&
           hello->conn_index < MAX_CONNS_PER_PAIR && hello->nic < rules->nic_count &&
           hello->generation > 0;
}

/* False once the visitor has been admitted or sent away. */
static bool hear(const struct door *door, struct visitor *visitor)
{
    const ssize_t count = recv(visitor->socket, (char *)&visitor->hello + visitor->received,
                               sizeof visitor->hello - visitor->received, 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return true;
    if (count > 0 && (visitor->received += (size_t)count) < sizeof visitor->hello)
        return true;
    struct connect_request request;
    if (count > 0 && conn_hello_parse(&door->config.rules, &visitor->hello, &request))
        door->config.admit(door->config.context, visitor->socket, &visitor->hello, &request);
    else
        socket_close(visitor->socket);
    return false;
}

static void displace_oldest(struct door *door)
{
    if (hear(door, &door->porch[0]))
        socket_close(door->porch[0].socket);
    door->count--;
    memmove(door->porch, door->porch + 1, (size_t)door->count * sizeof *door->porch);
}

static void receive_visitors(struct door *door)
{
    const struct door_config *config = &door->config;
    for (int i = 0; i < PORCH_SIZE / 2; i++) {
        struct visitor visitor = {
            .socket = accept4(config->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)};
        if (visitor.socket < 0) {
            /* Any other error is that of one connection, which is gone. */
            if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS)
                return;
            /* The kernel looks for a descriptor before it looks for a connection. */
            if (i > 0)
                return;
            if (door->count > 0) {
                displace_oldest(door);
                return;
            }
            config->jammed(config->context);
            poll(&(struct pollfd){config->cancel, POLLIN, 0}, 1, JAM_PAUSE_MS);
            return;
        }
        if (!hear(door, &visitor))
            continue;
        if (door->count == PORCH_SIZE)
            displace_oldest(door);
        door->porch[door->count++] = visitor;
    }
}

static void *keep_door(void *argument)
{
    struct door *door = argument;
    for (;;) {
        struct pollfd watched[2 + PORCH_SIZE] = {{door->config.cancel, POLLIN, 0},
                                                 {door->config.listener, POLLIN, 0}};
        const int count = door->count;
        for (int i = 0; i < count; i++)
            watched[2 + i] = (struct pollfd){door->porch[i].socket, POLLIN, 0};
        if (poll(watched, 2 + (nfds_t)count, -1) < 0)
            clock_sleep(NS_PER_MS);
        if (watched[0].revents)
            return NULL;
        door->count = 0;
        for (int i = 0; i < count; i++)
            if (!watched[2 + i].revents || hear(door, &door->porch[i]))
                door->porch[door->count++] = door->porch[i];
        if (watched[1].revents)
            receive_visitors(door);
    }
}

muster_status door_open(struct door **opened, const struct door_config *config, muster_error *error)
{
    struct door *door = calloc(1, sizeof *door);
    if (!door)
        return FAIL_MEMORY(error, "no memory to listen for other ranks");
    door->config = *config;
    const muster_status status = thread_start(&door->thread, keep_door, door, error);
    if (status == MUSTER_OK)
        *opened = door;
    else
        free(door);
    return status;
}

void door_close(struct door *door)
{
    if (!door)
        return;
    pthread_join(door->thread, NULL);
    for (int i = 0; i < door->count; i++)
        socket_close(door->porch[i].socket);
    free(door);
}
