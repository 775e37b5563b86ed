/* Reaching a hub for the first time, by its id or by a host's name. */
#include "transport/bootstrap/find_root.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/siphash.h"
#include "common/sizes.h"
#include "transport/bootstrap/unique_id.h"

#define LOOK_UP_NS NS_PER_S

/* TCP tries four times within this. */
#define REACH_NS (8 * NS_PER_S)

static muster_status fail_to_dial(const struct seeker *seeker, muster_error *error)
{
    errno = dial_shortage(&seeker->dial);
    return FAIL_ERRNO(error, "rank %d cannot open a connection", seeker->rank);
}

muster_status seek_id(struct seeker *seeker, const struct wire_id *id, muster_error *error)
{
    struct dial *dial = &seeker->dial;
    dial_add_place(dial, &id->place, &(struct dial_origin){.settings = &seeker->settings});
    const uint64_t soon = clock_now() + size_min(REACH_NS, wire_outage_ns(&seeker->settings));
    if (dial_run(dial, size_min(soon, seeker->deadline)) ||
        (dial_awaits_answer(dial) && dial_run(dial, seeker->deadline)))
        return MUSTER_OK;
    if (dial_shortage(dial))
        return fail_to_dial(seeker, error);

    muster_error remedy = {""}, offer, tried;
    if (dial_leads_to_own_host(dial, &id->place, &offer))
        error_format(&remedy,
                     ". It is on another host and offers %s: set NCCL_SOCKET_IFNAME there to an "
                     "interface that all hosts share",
                     offer.text);
    const muster_status status = dial_explain(dial, !*remedy.text, &tried);
    return FAIL(error, status, "rank %d cannot reach rank 0 (pid %d) at %s%s", seeker->rank,
                id->place.pid, tried.text, remedy.text);
}

/* The job's name counts too, so that jobs that are given the same secret stay apart. */
struct wire_token seek_derive_token(const struct bootstrap_venue *venue)
{
    struct wire_token token = {{0}};
    const char *const texts[] = {venue->secret ? venue->secret : "", venue->job};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        uint64_t halves[2];
        for (size_t half = 0; half < COUNT_OF(halves); half++) {
            token.bytes[0]++;
            halves[half] = siphash(token.bytes, texts[i], strlen(texts[i]));
        }
        memcpy(token.bytes, halves, sizeof token.bytes);
    }
    return token;
}

/* Returns getaddrinfo's code. */
static int resolve(const char *host, int flags, struct ip_address *addresses, int room, int *count)
{
    const struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    const int code = getaddrinfo(host, NULL, &hints, &found);
    *count = 0;
    if (code != 0)
        return code;
    for (const struct addrinfo *entry = found; entry && *count < room; entry = entry->ai_next)
        *count += ip_address_from(entry->ai_addr, &addresses[*count]);
    freeaddrinfo(found);
    return 0;
}

/* Fails only for a shortage, which must not pass for a name that does not resolve. */
static muster_status check_resolver(int code, const struct bootstrap_venue *venue,
                                    muster_error *error)
{
    if (code == EAI_MEMORY)
        errno = ENOMEM;
    const bool shortage = (code == EAI_MEMORY || code == EAI_SYSTEM) && error_is_shortage(errno);
    return shortage ? FAIL_ERRNO(error, "cannot look up %.100s", venue->host) : MUSTER_OK;
}

/* A name is not trusted to mean loopback: on its own host it often does, and elsewhere does not. */
static muster_status open_venue(struct seeker *seeker, const struct bootstrap_venue *venue,
                                muster_error *error)
{
    struct ip_address literal;
    int literals = 0;
    TRY(check_resolver(resolve(venue->host, AI_NUMERICHOST, &literal, 1, &literals), venue, error));
    const struct ip_address *only = literals > 0 && ip_is_loopback(&literal) ? &literal : NULL;
    struct wire_id id = {.token = seeker->dial.token};
    TRY(bootstrap_id_place(&seeker->settings, only, &id.place, error));
    for (int i = 0; i < venue->port_count; i++) {
        id.place.port = venue->ports[i];
        const int listener = ip_listen_at(only, &id.place.port);
        if (listener >= 0) {
            TRY(bootstrap_id_start(&id, listener, venue->join_ns, error));
            return seek_id(seeker, &id, error);
        }
    }
    if (venue->port_count == 1)
        return FAIL_ERRNO(error, "rank 0 cannot listen at port %u (%s)", venue->ports[0],
                          venue->origin);
    return FAIL_ERRNO(error, "rank 0 cannot listen at any port from %u to %u (%s)", venue->ports[0],
                      venue->ports[venue->port_count - 1], venue->origin);
}

static int look_up(struct dial *dial, const struct bootstrap_venue *venue)
{
    struct ip_address addresses[DIAL_MAX_TARGETS / BOOTSTRAP_MAX_PORTS];
    int count = 0;
    const int code = resolve(venue->host, 0, addresses, COUNT_OF(addresses), &count);
    for (int port = 0; port < venue->port_count; port++)
        for (int i = 0; i < count; i++)
            dial_add(dial, &addresses[i], venue->ports[port]);
    return code;
}

static void explain_wait(const struct seeker *seeker, const struct bootstrap_venue *venue, int code,
                         muster_error *text)
{
    if (seeker->dial.count == 0)
        error_format(text, "%.100s (%s), a name that does not resolve: %s", venue->host,
                     venue->origin, gai_strerror(code));
    else if (dial_explain(&seeker->dial, true, text) != MUSTER_OK)
        error_format(text, "%.100s (%s): %s", venue->host, venue->origin, text->text);
}

muster_status seek_venue(struct seeker *seeker, const struct bootstrap_venue *venue,
                         muster_error *error)
{
    if (seeker->rank == 0)
        return open_venue(seeker, venue, error);
    struct dial *dial = &seeker->dial;
    dial->persistent = true;
    const uint64_t start = clock_now();
    muster_error text;
    bool told = !venue->notice;
    do {
        const int code = look_up(dial, venue);
        TRY(check_resolver(code, venue, error));
        if (dial_run(dial, size_min(clock_now() + LOOK_UP_NS, seeker->deadline)))
            return MUSTER_OK;
        if (dial_shortage(dial))
            return fail_to_dial(seeker, error);
        if (seeker->caller_status && *seeker->caller_status != MUSTER_OK)
            return FAIL(error, MUSTER_ABORTED, "rank %d stopped waiting for rank 0", seeker->rank);
        explain_wait(seeker, venue, code, &text);
        if (!told && clock_now() - start >= WIRE_NOTICE_NS) {
            muster_error notice;
            error_format(&notice, "rank %d is waiting for rank 0 at %s", seeker->rank, text.text);
            venue->notice(venue->context, notice.text);
            told = true;
        }
    } while (clock_now() < seeker->deadline);
    return FAIL(error, MUSTER_TIMEOUT, "rank %d waited %.0f s for rank 0 at %s", seeker->rank,
                (double)(clock_now() - start) / NS_PER_S, text.text);
}

/* An abstract socket has one holder among the processes that share ports, and leaves no file. */
static bool reserve(const struct wire_token *token, uint16_t port)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int held = -1;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "muster-rank-0-%016" PRIx64,
             siphash(token->bytes, &port, sizeof port));
    pthread_mutex_lock(&lock);
    if (held >= 0)
        close(held);
    held = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool reserved = held >= 0 && bind(held, (struct sockaddr *)&name, sizeof name) == 0;
    pthread_mutex_unlock(&lock);
    return reserved;
}

muster_status seek_reserve_venue(struct seeker *seeker, const struct bootstrap_venue *venue,
                                 muster_error *error)
{
    struct dial *dial = &seeker->dial;
    if (reserve(&dial->token, venue->ports[0]))
        return MUSTER_OK;
    if (errno != EADDRINUSE)
        return FAIL_ERRNO(error, "rank 0 cannot reserve port %u (%s)", venue->ports[0],
                          venue->origin);
    dial->persistent = true;
    (void)look_up(dial, venue);
    (void)dial_run(dial, clock_now() + 2 * LOOK_UP_NS);
    return FAIL(error, MUSTER_INVALID,
                "another rank 0 on this host already uses port %u (%s) and the same token, so the "
                "ranks of the two jobs could mix; give each job its own port or MUSTER_JOB_TOKEN",
                venue->ports[0], venue->origin);
}
