/* A rank's connection to its root, and reconnecting over another path. */
#include "transport/bootstrap/root_connection.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"

#define POLL_INTERVAL_NS (250 * NS_PER_MS)

/* With the lock held, as is send_hello. */
static void post(struct root_connection *connection, const struct wire_message *message)
{
    wire_outbox_add(&connection->outbox, connection->socket, message);
    wire_outbox_flush(&connection->outbox, connection->socket);
}

static void send_hello(struct root_connection *connection, struct dialer *dialer)
{
    connection->socket = dialer_finish(dialer, &connection->hello, sizeof connection->hello);
    connection->address = dialer->winner->address;
    if (connection->remote)
        socket_keep_alive(connection->socket);
    connection->outbox = (struct wire_outbox){0};
    for (int kind = 0; kind < WIRE_KINDS; kind++)
        if (connection->unanswered[kind].header.kind != 0)
            post(connection, &connection->unanswered[kind]);
}

static muster_status await_welcome(struct root_connection *connection, uint64_t deadline,
                                   muster_error *error)
{
    struct wire_reader answer = {0};
    const enum wire_progress progress = wire_read_until(connection->socket, &answer, 0, deadline);
    /* A welcome is its header alone, and so needs no memory. */
    const bool welcome = (progress == WIRE_COMPLETE || progress == WIRE_NO_MEMORY) &&
                         answer.header.kind == WIRE_WELCOME;
    wire_reader_reset(&answer);
    if (welcome)
        return MUSTER_OK;
    if (progress == WIRE_PENDING || progress == WIRE_BROKEN)
        return FAIL(error, MUSTER_TIMEOUT, "%s does not answer rank %u", connection->root_name,
                    connection->hello.rank);
    return FAIL(error, MUSTER_PEER, "%s did not admit rank %u: it has failed or ended",
                connection->root_name, connection->hello.rank);
}

muster_status root_connection_open(struct root_connection *connection, struct dialer *dialer,
                                   const struct local_settings *settings,
                                   const struct bootstrap_config *config, uint64_t deadline,
                                   muster_error *error)
{
    struct wire_banner banner;
    memcpy(&banner, dialer->winner->handshake.message.payload, sizeof banner);
    wire_clean_name(banner.host);
    connection->settings = *settings;
    connection->id = (struct unique_id){.secret = dialer->secret, .location = banner.location};
    connection->id.location.serial = dialer->serial;
    connection->first_address = dialer->winner->address;
    connection->hello = (struct wire_hello){.timeout_ns = config->timeout_ns,
                                            .outage_ns = wire_outage_ns(settings),
                                            .process = host_process_hash(),
                                            .rank = config->rank,
                                            .ranks = config->ranks,
                                            .pid = getpid(),
                                            .net_namespace = (uint32_t)host_net_namespace()};
    host_name(connection->hello.host);
    connection->remote = banner.location.net_namespace != connection->hello.net_namespace;
    snprintf(connection->root_name, sizeof connection->root_name, "%s (pid %d%s%s)",
             settings->root_anywhere ? "the process that made the id" : "rank 0",
             banner.location.pid, connection->remote ? " on " : "",
             connection->remote ? banner.host : "");
    pthread_mutex_init(&connection->lock, NULL);
    send_hello(connection, dialer);
    const muster_status status = await_welcome(connection, deadline, error);
    if (status != MUSTER_OK)
        root_connection_close(connection);
    return status;
}

static void close_old_sockets(struct root_connection *connection)
{
    while (connection->old_socket_count > 0)
        socket_close(connection->old_sockets[--connection->old_socket_count]);
}

void root_connection_close(struct root_connection *connection)
{
    close_old_sockets(connection);
    socket_close(connection->socket);
    pthread_mutex_destroy(&connection->lock);
}

void root_connection_shutdown(struct root_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    connection->shut_down = true;
    shutdown(connection->socket, SHUT_RDWR);
    pthread_mutex_unlock(&connection->lock);
}

/* Writes what the socket takes. True if that was all. */
static bool flush(struct root_connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    wire_outbox_flush(&connection->outbox, connection->socket);
    const bool empty = connection->outbox.queued == 0;
    pthread_mutex_unlock(&connection->lock);
    return empty;
}

void root_connection_send(struct root_connection *connection, const struct wire_message *message,
                          uint64_t deadline)
{
    struct wire_message kept = *message;
    const uint32_t kind = kept.header.kind;
    pthread_mutex_lock(&connection->lock);
    connection->contributing |= wire_is_contribution(kind);
    if (wire_is_contribution(kind) && kept.header.length > 0)
        kept.payload = memcpy(connection->contribution, kept.payload, kept.header.length);
    if (connection->unanswered[kind].header.kind == 0) {
        connection->unanswered[kind] = kept;
        post(connection, &kept);
    }
    pthread_mutex_unlock(&connection->lock);
    while (!flush(connection)) {
        if (clock_now() >= deadline)
            root_connection_shutdown(connection);
        clock_sleep(100 * NS_PER_US);
    }
}

static void mark_answered(struct root_connection *connection, uint32_t kind)
{
    pthread_mutex_lock(&connection->lock);
    if (kind == WIRE_RESULT) {
        connection->hello.results++;
        connection->contributing = false;
        for (int asked = 0; asked < WIRE_KINDS; asked++)
            if (wire_is_contribution(asked))
                connection->unanswered[asked] = (struct wire_message){0};
    } else if (kind == WIRE_TIME) {
        connection->unanswered[WIRE_TIME_REQUEST] = (struct wire_message){0};
    } else if (kind == WIRE_HISTORY_ACK) {
        connection->unanswered[WIRE_HISTORY] = (struct wire_message){0};
    }
    pthread_mutex_unlock(&connection->lock);
}

static void switch_socket(struct root_connection *connection, struct dialer *dialer)
{
    connection->old_sockets[connection->old_socket_count++] = connection->socket;
    pthread_mutex_lock(&connection->lock);
    connection->hello.generation++;
    connection->hello.repeats = connection->contributing;
    send_hello(connection, dialer);
    if (connection->shut_down)
        shutdown(connection->socket, SHUT_RDWR);
    pthread_mutex_unlock(&connection->lock);
}

/*
 * Returns WIRE_PENDING when there is a socket to read again: a new socket, on which the message
 * starts again, or the old socket if its path works again.
 */
static enum wire_progress reconnect(struct root_connection *connection, struct wire_reader *message,
                                    bool dead)
{
    struct dialer *dialer = calloc(1, sizeof *dialer);
    if (!dialer)
        return WIRE_NO_MEMORY;

    dialer->persistent = true;
    unique_id_add_targets(dialer, &connection->id,
                          &(struct unique_id_local_interfaces){.settings = &connection->settings});
    dialer_try_last(dialer, &connection->address);
    if (connection->old_socket_count == 0)
        connection->resume_deadline = clock_now() + connection->hello.outage_ns - WIRE_SILENCE_NS;

    enum wire_progress progress = WIRE_BROKEN;
    while (progress == WIRE_BROKEN &&
           connection->old_socket_count < ROOT_CONNECTION_MAX_OLD_SOCKETS &&
           clock_now() < connection->resume_deadline) {
        if (connection->shut_down) {
            progress = WIRE_CLOSED;
        } else if (dialer_run(dialer, socket_until(clock_now() + POLL_INTERVAL_NS))) {
            switch_socket(connection, dialer);
            wire_reader_reset(message);
            progress = WIRE_PENDING;
        } else if (!dead && (socket_await(connection->socket, POLLIN, socket_until(0)) ||
                             socket_silence_ns(connection->socket) < WIRE_SILENCE_NS)) {
            progress = WIRE_PENDING;
        }
    }
    muster_error tried;
    (void)dialer_explain(dialer, &tried);
    error_format(&connection->why_broken,
                 "rank %u has had no path to %s for %.0f s: a host or its last link is down. "
                 "Tried %s%s",
                 connection->hello.rank, connection->root_name,
                 (double)connection->hello.outage_ns / NS_PER_S, tried.text,
                 error_limits(dialer_shortage(dialer)).text);
    dialer_close(dialer);
    free(dialer);
    return progress;
}

static enum wire_progress receive_more(struct root_connection *connection,
                                       struct wire_reader *message, size_t limit)
{
    const short events = flush(connection) ? POLLIN : POLLIN | POLLOUT;
    const uint64_t deadline = connection->remote ? clock_now() + POLL_INTERVAL_NS : CLOCK_NEVER;
    if (!socket_await(connection->socket, events, socket_until(deadline)))
        return socket_silence_ns(connection->socket) < WIRE_SILENCE_NS
                   ? WIRE_PENDING
                   : reconnect(connection, message, false);
    enum wire_progress progress = wire_read(connection->socket, message, limit);
    if (progress == WIRE_CLOSED) {
        pthread_mutex_lock(&connection->lock);
        progress = connection->outbox.broken ? WIRE_BROKEN : progress;
        pthread_mutex_unlock(&connection->lock);
    }
    return progress == WIRE_BROKEN ? reconnect(connection, message, true) : progress;
}

enum wire_progress root_connection_receive(struct root_connection *connection,
                                           struct wire_reader *message, size_t limit)
{
    for (;;) {
        const enum wire_progress progress = receive_more(connection, message, limit);
        if (progress == WIRE_PENDING)
            continue;
        if (progress != WIRE_COMPLETE)
            return progress;
        if (message->header.kind != WIRE_WELCOME || connection->old_socket_count == 0) {
            mark_answered(connection, message->header.kind);
            return progress;
        }
        close_old_sockets(connection);
        connection->reconnects++;
        wire_reader_reset(message);
    }
}
