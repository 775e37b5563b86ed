/* Staggered connection attempts, and the dialer's side of the handshake. */
#include "transport/socket/dialer.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"

/* The head start of each target over the next. */
#define STAGGER_NS (100 * NS_PER_MS)

/* A persistent dialer repeats an attempt sooner than TCP's own growing pauses would. */
#define MIN_PAUSE_NS (25 * NS_PER_MS)
#define MAX_PAUSE_NS NS_PER_S
#define OTHER_PROGRAM_PAUSE_NS (3 * NS_PER_S)
#define RETRY_CONNECT_NS (2 * NS_PER_S)
#define RETRY_CHALLENGE_NS (10 * NS_PER_S)

void dialer_add(struct dialer *dialer, const struct ip_address *address, uint16_t port,
                const struct ip_address *source, const char *interface)
{
    struct dialer_target added = {*address, port,
                                  .source = source ? *source : (struct ip_address){0}};
    snprintf(added.interface, sizeof added.interface, "%.15s", interface ? interface : "");
    for (int i = 0; i < dialer->count; i++) {
        const struct dialer_target *known = &dialer->targets[i];
        if (memcmp(&known->address, address, sizeof *address) == 0 && known->port == port &&
            strcmp(known->interface, added.interface) == 0)
            return;
    }
    if (dialer->count < DIALER_MAX_TARGETS)
        dialer->targets[dialer->count++] = added;
}

void dialer_try_last(struct dialer *dialer, const struct ip_address *address)
{
    for (int i = dialer->count - 1; i >= 0; i--) {
        const struct dialer_target target = dialer->targets[i];
        if (memcmp(&target.address, address, sizeof *address) != 0)
            continue;
        memmove(&dialer->targets[i], &dialer->targets[i + 1],
                (size_t)(dialer->count - 1 - i) * sizeof target);
        dialer->targets[dialer->count - 1] = target;
    }
}

static bool is_open(const struct dialer_target *target)
{
    return target->stage == DIALER_CONNECTING || target->stage == DIALER_CHALLENGED;
}

static void close_target(struct dialer_target *target)
{
    if (is_open(target) && target->socket >= 0)
        socket_close(target->socket);
    target->stage = DIALER_CLOSED;
}

static void fail_target(struct dialer *dialer, struct dialer_target *target,
                        enum handshake_result result, int cause)
{
    close_target(target);
    target->result = result;
    target->cause = result > HANDSHAKE_ERRNO ? EPROTO : cause;
    target->pause_ns = size_min(size_max(2 * target->pause_ns, MIN_PAUSE_NS), MAX_PAUSE_NS);
    target->retry_at = clock_now() + (result == HANDSHAKE_OTHER_PROGRAM ? OTHER_PROGRAM_PAUSE_NS
                                                                        : target->pause_ns);
    dialer->next_start = 0;
}

static bool configure(const struct dialer *dialer, const struct dialer_target *target)
{
    const int socket = target->socket;
    struct sockaddr_storage source;
    if (*target->interface)
        socket_bind_to_device(socket, target->interface);
    /* A port that is chosen at connect can serve many peers. */
    (void)ip_set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    /* SO_REUSEADDR, or this socket's own port could be the one that a listener here needs. */
    return ip_set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1) &&
           ip_set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1) &&
           (!dialer->max_segment || ip_is_loopback(&target->address) ||
            ip_set_option(socket, IPPROTO_TCP, TCP_MAXSEG, dialer->max_segment)) &&
           (!target->source.version || bind(socket, (struct sockaddr *)&source,
                                            ip_socket_address(&target->source, 0, &source)) == 0);
}

static void start_attempt(struct dialer *dialer, struct dialer_target *target)
{
    if (is_open(target))
        fail_target(dialer, target,
                    target->stage == DIALER_CONNECTING ? HANDSHAKE_ERRNO : HANDSHAKE_PENDING,
                    ETIMEDOUT);
    else if (target->stage == DIALER_NEW)
        dialer->next_start = clock_now() + STAGGER_NS;

    struct sockaddr_storage peer;
    const socklen_t size = ip_socket_address(&target->address, target->port, &peer);
    target->socket = socket(peer.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    target->stage = DIALER_CONNECTING;
    target->retry_at = clock_now() + RETRY_CONNECT_NS;
    if (target->socket < 0 || !configure(dialer, target) ||
        (connect(target->socket, (struct sockaddr *)&peer, size) != 0 && errno != EINPROGRESS))
        fail_target(dialer, target, HANDSHAKE_ERRNO, errno);
}

static void send_challenge(struct dialer *dialer, struct dialer_target *target)
{
    int cause = 0;
    (void)getsockopt(target->socket, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    target->has_connected |= cause == 0;
    target->handshake = (struct handshake){.secret = dialer->secret, .serial = dialer->serial};
    if (cause != 0 ||
        !handshake_send(&target->handshake, target->socket, HANDSHAKE_CHALLENGE, NULL, 0)) {
        fail_target(dialer, target, HANDSHAKE_ERRNO, cause ? cause : errno);
        return;
    }
    if (dialer->peer_timeout_ns)
        socket_set_peer_timeout(target->socket, dialer->peer_timeout_ns);
    target->stage = DIALER_CHALLENGED;
    target->retry_at = clock_now() + RETRY_CHALLENGE_NS;
}

static void read_response(struct dialer *dialer, struct dialer_target *target)
{
    const enum handshake_result result =
        handshake_read(&target->handshake, target->socket, HANDSHAKE_RESPONSE);
    if (result == HANDSHAKE_OK && handshake_verify(&target->handshake))
        dialer->winner = target;
    else if (result != HANDSHAKE_PENDING)
        fail_target(dialer, target, result == HANDSHAKE_OK ? HANDSHAKE_OTHER_PROGRAM : result,
                    errno);
}

static uint64_t start_time(const struct dialer *dialer, const struct dialer_target *target)
{
    if (target->stage == DIALER_NEW)
        return dialer->next_start;
    return dialer->persistent ? target->retry_at : CLOCK_NEVER;
}

/* False if there is nothing left to wait for. */
static bool poll_targets(struct dialer *dialer, struct socket_limit limit)
{
    struct pollfd watched[1 + DIALER_MAX_TARGETS] = {{limit.cancel, POLLIN, 0}};
    struct dialer_target *owners[1 + DIALER_MAX_TARGETS];
    nfds_t count = 1;
    uint64_t wake = CLOCK_NEVER;
    const uint64_t connect_deadline =
        dialer->connect_deadline ? dialer->connect_deadline : CLOCK_NEVER;
    /* Read before the poll, so that a starved caller still sees what the kernel has done. */
    const bool late = clock_now() >= connect_deadline;
    for (int i = 0; i < dialer->count; i++) {
        struct dialer_target *target = &dialer->targets[i];
        if (start_time(dialer, target) <= clock_now())
            start_attempt(dialer, target);
        wake = size_min(wake, start_time(dialer, target));
        if (!is_open(target))
            continue;
        const bool connecting = target->stage == DIALER_CONNECTING;
        wake = connecting ? size_min(wake, connect_deadline) : wake;
        owners[count] = target;
        watched[count++] = (struct pollfd){target->socket, connecting ? POLLOUT : POLLIN, 0};
    }
    if (count == 1 && wake == CLOCK_NEVER && !dialer->persistent)
        return false;
    (void)poll(watched, count, clock_poll_timeout(size_min(wake, limit.deadline)));
    for (nfds_t i = 1; i < count && !dialer->winner; i++) {
        const bool connecting = owners[i]->stage == DIALER_CONNECTING;
        if (watched[i].revents)
            (connecting ? send_challenge : read_response)(dialer, owners[i]);
        else if (connecting && late)
            fail_target(dialer, owners[i], HANDSHAKE_ERRNO, ETIMEDOUT);
    }
    return !watched[0].revents;
}

bool dialer_run(struct dialer *dialer, struct socket_limit limit)
{
    while (!dialer->winner && poll_targets(dialer, limit) && clock_now() < limit.deadline)
        continue;
    return dialer->winner != NULL;
}

/* A failure to send shows when the caller reads the socket. */
int dialer_finish(struct dialer *dialer, const void *hello, size_t size)
{
    struct dialer_target *winner = dialer->winner;
    if (!handshake_send(&winner->handshake, winner->socket, HANDSHAKE_HELLO, hello, size))
        shutdown(winner->socket, SHUT_RDWR);
    winner->stage = DIALER_CLOSED;
    dialer_close(dialer);
    return winner->socket;
}

void dialer_close(struct dialer *dialer)
{
    for (int i = 0; i < dialer->count; i++)
        close_target(&dialer->targets[i]);
}

bool dialer_is_trying(const struct dialer *dialer)
{
    for (int i = 0; i < dialer->count; i++)
        if (dialer->targets[i].stage != DIALER_CLOSED)
            return true;
    return false;
}

bool dialer_awaits_response(const struct dialer *dialer)
{
    for (int i = 0; i < dialer->count; i++)
        if (dialer->targets[i].stage == DIALER_CHALLENGED)
            return true;
    return false;
}

static int cause_of(const struct dialer_target *target)
{
    return target->cause ? target->cause : ETIMEDOUT;
}

static enum dialer_failure failure_of(const struct dialer_target *target)
{
    if (target->result == HANDSHAKE_OTHER_VERSION)
        return DIALER_OTHER_VERSION;
    if (target->result > HANDSHAKE_ERRNO)
        return target->result == HANDSHAKE_OTHER_SECRET ? DIALER_OTHER_SECRET
                                                        : DIALER_OTHER_PROGRAM;
    if (target->stage == DIALER_CHALLENGED || target->result == HANDSHAKE_PENDING)
        return DIALER_SILENT;
    if (error_is_shortage(target->cause))
        return DIALER_SHORTAGE;
    if (target->cause == ECONNRESET || target->cause == EPIPE)
        return DIALER_RESET;
    return target->cause == ECONNREFUSED ? DIALER_REFUSED : DIALER_UNREACHABLE;
}

static const struct dialer_target *find_failure(const struct dialer *dialer,
                                                enum dialer_failure failure)
{
    for (int i = 0; i < dialer->count; i++)
        if (failure_of(&dialer->targets[i]) == failure)
            return &dialer->targets[i];
    return NULL;
}

bool dialer_was_refused(const struct dialer *dialer)
{
    return find_failure(dialer, DIALER_REFUSED) || find_failure(dialer, DIALER_RESET) ||
           find_failure(dialer, DIALER_OTHER_SECRET);
}

int dialer_shortage(const struct dialer *dialer)
{
    const struct dialer_target *target = find_failure(dialer, DIALER_SHORTAGE);
    return target ? target->cause : 0;
}

const struct dialer_target *dialer_best_failure(const struct dialer *dialer)
{
    const struct dialer_target *best = dialer->targets;
    for (int i = 0; i < dialer->count && !best->has_connected; i++)
        best = dialer->targets[i].has_connected ? &dialer->targets[i] : best;
    errno = cause_of(best);
    return best;
}

static void describe(const struct dialer_target *target, muster_error *list)
{
    static const char *const texts[DIALER_FAILURES] = {
        [DIALER_OTHER_VERSION] = "another version of Muster listens",
        [DIALER_OTHER_SECRET] = "a job with another token listens",
        [DIALER_SILENT] = "the listener does not answer",
        [DIALER_OTHER_PROGRAM] = "another program listens"};
    char address[IP_TEXT_SIZE];
    char reason[64];
    const char *text = texts[failure_of(target)];
    error_format(list, "%s%s%s port %u%s%s (%s)", list->text, *list->text ? ", " : "",
                 ip_text(&target->address, address), target->port,
                 *target->interface ? " from " : "", target->interface,
                 text ? text : strerror_r(cause_of(target), reason, sizeof reason));
}

enum dialer_failure dialer_explain(const struct dialer *dialer, muster_error *text)
{
    enum { MAX_NAMED = 3 };
    enum dialer_failure first = DIALER_UNREACHABLE;
    int named = 0;
    *text->text = '\0';
    for (enum dialer_failure failure = 0; failure < DIALER_FAILURES; failure++) {
        for (int i = 0; i < dialer->count && named < MAX_NAMED; i++) {
            if (failure_of(&dialer->targets[i]) != failure)
                continue;
            first = named++ == 0 ? failure : first;
            describe(&dialer->targets[i], text);
        }
    }
    if (dialer->count > named)
        error_format(text, "%s and %d more", text->text, dialer->count - named);
    return first;
}
