/* A rank's connection to its hub, and its resumption over another path. */
#include "transport/bootstrap/root_connection.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"

#define LOOK_NS (250 * NS_PER_MS)

/* With the lock held, like the next. */
static void post(struct tether *tether, const struct wire_message *message)
{
    if (!wire_outbox_add(&tether->outbox, message))
        shutdown(tether->socket, SHUT_RDWR);
    wire_outbox_flush(&tether->outbox, tether->socket);
}

static void greet(struct tether *tether, struct dial *dial)
{
    tether->socket = dial_take(dial);
    tether->address = dial->winner->address;
    if (tether->remote)
        wire_keep_alive(tether->socket);
    tether->outbox = (struct wire_outbox){0};
    handshake_seal_hello(&dial->winner->handshake, &tether->token, &tether->hello);
    post(tether, &(struct wire_message){{WIRE_HELLO, sizeof tether->hello}, &tether->hello});
    for (int kind = 0; kind < WIRE_KINDS; kind++)
        if (tether->unanswered[kind].header.kind != 0)
            post(tether, &tether->unanswered[kind]);
}

static muster_status await_welcome(struct tether *tether, uint64_t deadline, muster_error *error)
{
    struct wire_reader answer = {0};
    const enum wire_progress progress = wire_read_until(tether->socket, &answer, 0, deadline);
    /* A welcome is its header alone, and so needs no memory. */
    const bool welcome = (progress == WIRE_COMPLETE || progress == WIRE_NO_MEMORY) &&
                         answer.header.kind == WIRE_WELCOME;
    wire_reader_reset(&answer);
    if (welcome)
        return MUSTER_OK;
    if (progress == WIRE_PENDING || progress == WIRE_BROKEN)
        return FAIL(error, MUSTER_TIMEOUT, "%s does not answer rank %u", tether->hub_name,
                    tether->hello.rank);
    return FAIL(error, MUSTER_PEER, "%s did not admit rank %u: it has failed or ended",
                tether->hub_name, tether->hello.rank);
}

muster_status tether_open(struct tether *tether, struct dial *dial,
                          const struct local_settings *settings,
                          const struct bootstrap_config *config, uint64_t deadline,
                          muster_error *error)
{
    tether->settings = *settings;
    tether->token = dial->token;
    tether->place = dial->proof.place;
    tether->first_address = dial->winner->address;
    tether->hello = (struct wire_hello){.timeout_ns = config->timeout_ns,
                                        .outage_ns = wire_outage_ns(settings),
                                        .process = host_process_hash(),
                                        .rank = config->rank,
                                        .ranks = config->ranks,
                                        .pid = getpid(),
                                        .stack = (uint32_t)host_net_namespace()};
    host_name(tether->hello.host);
    tether->remote = tether->place.stack != tether->hello.stack;
    snprintf(tether->hub_name, sizeof tether->hub_name, "%s (pid %d%s%s)",
             settings->root_anywhere ? "the process that made the id" : "rank 0", tether->place.pid,
             tether->remote ? " on " : "", tether->remote ? dial->proof.host : "");
    pthread_mutex_init(&tether->lock, NULL);
    greet(tether, dial);
    const muster_status status = await_welcome(tether, deadline, error);
    if (status != MUSTER_OK)
        tether_close(tether);
    return status;
}

static void close_retired(struct tether *tether)
{
    while (tether->retired_count > 0)
        wire_close(tether->retired[--tether->retired_count]);
}

void tether_close(struct tether *tether)
{
    close_retired(tether);
    wire_close(tether->socket);
    pthread_mutex_destroy(&tether->lock);
}

void tether_cut(struct tether *tether)
{
    pthread_mutex_lock(&tether->lock);
    tether->cut = true;
    shutdown(tether->socket, SHUT_RDWR);
    pthread_mutex_unlock(&tether->lock);
}

/* Writes what the socket takes. True if that was all. */
static bool flush(struct tether *tether)
{
    pthread_mutex_lock(&tether->lock);
    wire_outbox_flush(&tether->outbox, tether->socket);
    const bool empty = tether->outbox.queued == 0;
    pthread_mutex_unlock(&tether->lock);
    return empty;
}

void tether_send(struct tether *tether, const struct wire_message *message, uint64_t deadline)
{
    struct wire_message kept = *message;
    const uint32_t kind = kept.header.kind;
    pthread_mutex_lock(&tether->lock);
    tether->sharing |= wire_is_share(kind);
    if (wire_is_share(kind) && kept.header.length > 0)
        kept.payload = memcpy(tether->share, kept.payload, kept.header.length);
    if (tether->unanswered[kind].header.kind == 0) {
        tether->unanswered[kind] = kept;
        post(tether, &kept);
    }
    pthread_mutex_unlock(&tether->lock);
    while (!flush(tether)) {
        if (clock_now() >= deadline)
            tether_cut(tether);
        clock_sleep(100 * NS_PER_US);
    }
}

static void take_note(struct tether *tether, uint32_t kind)
{
    pthread_mutex_lock(&tether->lock);
    if (kind == WIRE_RESULT) {
        tether->hello.results++;
        tether->sharing = false;
        tether->unanswered[WIRE_SHARE] = tether->unanswered[WIRE_DEPOSIT] =
            (struct wire_message){0};
    } else if (kind == WIRE_TIME) {
        tether->unanswered[WIRE_ASK_TIME] = (struct wire_message){0};
    } else if (kind == WIRE_COMPARED) {
        tether->unanswered[WIRE_HISTORY] = (struct wire_message){0};
    }
    pthread_mutex_unlock(&tether->lock);
}

static void move_to(struct tether *tether, struct dial *dial)
{
    tether->retired[tether->retired_count++] = tether->socket;
    pthread_mutex_lock(&tether->lock);
    tether->hello.generation++;
    tether->hello.repeats = tether->sharing;
    greet(tether, dial);
    if (tether->cut)
        shutdown(tether->socket, SHUT_RDWR);
    pthread_mutex_unlock(&tether->lock);
}

/*
 * Returns WIRE_PENDING when there is a socket to read again: a new one, on which the message starts
 * afresh, or the old one if it has come back to life.
 */
static enum wire_progress find_path(struct tether *tether, struct wire_reader *message, bool dead)
{
    struct dial *dial = calloc(1, sizeof *dial);
    if (!dial)
        return WIRE_NO_MEMORY;
    dial->token = tether->token;
    dial->persistent = true;
    dial_add_place(dial, &tether->place, &(struct dial_origin){.settings = &tether->settings});
    dial_try_last(dial, &tether->address);
    if (tether->retired_count == 0)
        tether->resume_deadline = clock_now() + tether->hello.outage_ns - WIRE_SILENCE_NS;

    enum wire_progress progress = WIRE_BROKEN;
    while (progress == WIRE_BROKEN && tether->retired_count < TETHER_MAX_RETIRED &&
           clock_now() < tether->resume_deadline) {
        if (tether->cut) {
            progress = WIRE_CLOSED;
        } else if (dial_run(dial, clock_now() + LOOK_NS)) {
            move_to(tether, dial);
            wire_reader_reset(message);
            progress = WIRE_PENDING;
        } else if (!dead && (wire_await(tether->socket, POLLIN, 0) ||
                             wire_silence_ns(tether->socket) < WIRE_SILENCE_NS)) {
            progress = WIRE_PENDING;
        }
    }
    muster_error tried;
    (void)dial_explain(dial, false, &tried);
    error_format(&tether->why_broken,
                 "rank %u has had no path to %s for %.0f s: a host or its last link is down. "
                 "Tried %s",
                 tether->hello.rank, tether->hub_name, (double)tether->hello.outage_ns / NS_PER_S,
                 tried.text);
    dial_close(dial);
    free(dial);
    return progress;
}

static enum wire_progress receive_more(struct tether *tether, struct wire_reader *message,
                                       size_t limit)
{
    const short events = flush(tether) ? POLLIN : POLLIN | POLLOUT;
    if (!wire_await(tether->socket, events, tether->remote ? clock_now() + LOOK_NS : WIRE_NEVER))
        return wire_silence_ns(tether->socket) < WIRE_SILENCE_NS
                   ? WIRE_PENDING
                   : find_path(tether, message, false);
    enum wire_progress progress = wire_read(tether->socket, message, limit);
    if (progress == WIRE_CLOSED) {
        pthread_mutex_lock(&tether->lock);
        progress = tether->outbox.broken ? WIRE_BROKEN : progress;
        pthread_mutex_unlock(&tether->lock);
    }
    return progress == WIRE_BROKEN ? find_path(tether, message, true) : progress;
}

enum wire_progress tether_receive(struct tether *tether, struct wire_reader *message, size_t limit)
{
    for (;;) {
        const enum wire_progress progress = receive_more(tether, message, limit);
        if (progress == WIRE_PENDING)
            continue;
        if (progress != WIRE_COMPLETE)
            return progress;
        if (message->header.kind != WIRE_WELCOME || tether->retired_count == 0) {
            take_note(tether, message->header.kind);
            return progress;
        }
        close_retired(tether);
        tether->detours++;
        wire_reader_reset(message);
    }
}
