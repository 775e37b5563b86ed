/* Finding a bootstrap root for the first time, by its id or by a host's name. */
#include "transport/bootstrap/find_root.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/siphash.h"
#include "common/sizes.h"
#include "transport/bootstrap/wire_format.h"

#define LOOK_UP_NS NS_PER_S

/* TCP tries four times within this. */
#define CONNECT_TIMEOUT_NS (8 * NS_PER_S)

static const struct {
    muster_status status;
    const char *remedy;
} failures[DIALER_FAILURES] = {
    [DIALER_OTHER_VERSION] = {MUSTER_INVALID, "Run the same build everywhere"},
    [DIALER_OTHER_SECRET] = {MUSTER_PEER,
                             "The id or MUSTER_JOB_TOKEN must be the same for all ranks"},
    [DIALER_UNREACHABLE] =
        {MUSTER_TIMEOUT,
         "Open the port in the firewall (MUSTER_PORT_RANGE chooses the ports), or name an "
         "interface that all hosts share in NCCL_SOCKET_IFNAME"},
    [DIALER_SILENT] = {MUSTER_TIMEOUT, "Rank 0 may be stopped or stuck"},
    [DIALER_RESET] = {MUSTER_PEER,
                      "Its process has turned this rank away, and says why if it has failed"},
    [DIALER_REFUSED] = {MUSTER_PEER,
                        "Rank 0 is not running there, its job is over or has failed, or a firewall "
                        "rejects the port (MUSTER_PORT_RANGE chooses the ports)"},
    [DIALER_OTHER_PROGRAM] = {MUSTER_PEER, "Rank 0 is not running there"},
};

/* For DIALER_SHORTAGE, which the table leaves out. */
static muster_status fail_to_dial(const struct find_root_search *search, muster_error *error)
{
    errno = dialer_shortage(&search->dialer);
    return FAIL_ERRNO(error, "rank %d cannot open a connection", search->rank);
}

muster_status find_root_by_id(struct find_root_search *search, const struct unique_id *id,
                              muster_error *error)
{
    struct dialer *dialer = &search->dialer;
    unique_id_add_targets(dialer, id,
                          &(struct unique_id_local_interfaces){.settings = &search->settings});
    dialer->connect_deadline =
        clock_now() + size_min(CONNECT_TIMEOUT_NS, wire_outage_ns(&search->settings));
    if (dialer_run(dialer, socket_until(search->deadline)))
        return MUSTER_OK;
    if (dialer_shortage(dialer))
        return fail_to_dial(search, error);

    muster_error offer, tried;
    const enum dialer_failure failure = dialer_explain(dialer, &tried);
    muster_error remedy = phrase("%s", failures[failure].remedy);
    if (unique_id_leads_to_own_host(dialer, id, &offer))
        error_format(&remedy,
                     "It is on another host and offers %s: set NCCL_SOCKET_IFNAME there to an "
                     "interface that all hosts share",
                     offer.text);
    return FAIL(error, failures[failure].status, "rank %d cannot reach rank 0 (pid %d) at %s. %s",
                search->rank, id->location.pid, tried.text, remedy.text);
}

/* The job's name counts too, so that jobs that are given the same secret stay apart. */
struct secret find_root_secret(const struct bootstrap_rendezvous *rendezvous)
{
    const char *token = rendezvous->secret ? rendezvous->secret : "";
    const struct secret of_token = secret_derive(&(struct secret){{0}}, token, strlen(token));
    return secret_derive(&of_token, rendezvous->job, strlen(rendezvous->job));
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

/* Fails only for a shortage, which must not be reported as a name that does not resolve. */
static muster_status check_resolver(int code, const struct bootstrap_rendezvous *rendezvous,
                                    muster_error *error)
{
    if (code == EAI_MEMORY)
        errno = ENOMEM;
    const bool shortage = (code == EAI_MEMORY || code == EAI_SYSTEM) && error_is_shortage(errno);
    return shortage ? FAIL_ERRNO(error, "cannot look up %.100s", rendezvous->host) : MUSTER_OK;
}

/* A name is not trusted to mean loopback: on its own host it often does, and elsewhere does not. */
static muster_status start_root(struct find_root_search *search,
                                const struct bootstrap_rendezvous *rendezvous, muster_error *error)
{
    struct ip_address literal;
    int literals = 0;
    TRY(check_resolver(resolve(rendezvous->host, AI_NUMERICHOST, &literal, 1, &literals),
                       rendezvous, error));
    const struct ip_address *only = literals > 0 && ip_is_loopback(&literal) ? &literal : NULL;
    struct unique_id id;
    TRY(unique_id_init(&search->settings, only, &id, error));
    id.secret = search->dialer.secret;
    for (int i = 0; i < rendezvous->port_count; i++) {
        id.location.port = rendezvous->ports[i];
        const int listener = ip_listen_at(only, &id.location.port);
        if (listener >= 0) {
            TRY(unique_id_start_root(&id, listener, rendezvous->join_ns, error));
            return find_root_by_id(search, &id, error);
        }
    }
    if (rendezvous->port_count == 1)
        return FAIL_ERRNO(error, "rank 0 cannot listen at port %u (%s)", rendezvous->ports[0],
                          rendezvous->origin);
    return FAIL_ERRNO(error, "rank 0 cannot listen at any port from %u to %u (%s)",
                      rendezvous->ports[0], rendezvous->ports[rendezvous->port_count - 1],
                      rendezvous->origin);
}

static int look_up(struct dialer *dialer, const struct bootstrap_rendezvous *rendezvous)
{
    struct ip_address addresses[DIALER_MAX_TARGETS / BOOTSTRAP_MAX_PORTS];
    int count = 0;
    const int code = resolve(rendezvous->host, 0, addresses, COUNT_OF(addresses), &count);
    for (int port = 0; port < rendezvous->port_count; port++)
        for (int i = 0; i < count; i++)
            dialer_add(dialer, &addresses[i], rendezvous->ports[port], NULL, NULL);
    return code;
}

static void explain_wait(const struct find_root_search *search,
                         const struct bootstrap_rendezvous *rendezvous, int code,
                         muster_error *text)
{
    muster_error tried;
    const enum dialer_failure failure = dialer_explain(&search->dialer, &tried);
    if (search->dialer.count == 0)
        error_format(text, "%.100s (%s), a name that does not resolve: %s", rendezvous->host,
                     rendezvous->origin, gai_strerror(code));
    else
        error_format(text, "%.100s (%s): %s. %s", rendezvous->host, rendezvous->origin, tried.text,
                     failures[failure].remedy);
}

muster_status find_root_by_rendezvous(struct find_root_search *search,
                                      const struct bootstrap_rendezvous *rendezvous,
                                      muster_error *error)
{
    if (search->rank == 0)
        return start_root(search, rendezvous, error);
    struct dialer *dialer = &search->dialer;
    dialer->persistent = true;
    const uint64_t start = clock_now();
    muster_error text;
    bool told = !rendezvous->notice;
    do {
        const int code = look_up(dialer, rendezvous);
        TRY(check_resolver(code, rendezvous, error));
        if (dialer_run(dialer, socket_until(size_min(clock_now() + LOOK_UP_NS, search->deadline))))
            return MUSTER_OK;
        if (dialer_shortage(dialer))
            return fail_to_dial(search, error);
        if (search->caller_status && *search->caller_status != MUSTER_OK)
            return FAIL(error, MUSTER_ABORTED, "rank %d stopped waiting for rank 0", search->rank);
        explain_wait(search, rendezvous, code, &text);
        if (!told && clock_now() - start >= WIRE_NOTICE_NS) {
            const muster_error notice =
                phrase("rank %d is waiting for rank 0 at %s", search->rank, text.text);
            rendezvous->notice(rendezvous->context, notice.text);
            told = true;
        }
    } while (clock_now() < search->deadline);
    return FAIL(error, MUSTER_TIMEOUT, "rank %d waited %.0f s for rank 0 at %s", search->rank,
                (double)(clock_now() - start) / NS_PER_S, text.text);
}

/* An abstract socket has one holder in a network namespace, as a port has, and leaves no file. */
static bool reserve(const struct secret *secret, uint16_t port)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int held = -1;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "muster-rank-0-%016" PRIx64,
             siphash(secret->bytes, &port, sizeof port));
    pthread_mutex_lock(&lock);
    if (held >= 0)
        close(held);
    held = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool reserved = held >= 0 && bind(held, (struct sockaddr *)&name, sizeof name) == 0;
    pthread_mutex_unlock(&lock);
    return reserved;
}

muster_status find_root_reserve_rendezvous(struct find_root_search *search,
                                           const struct bootstrap_rendezvous *rendezvous,
                                           muster_error *error)
{
    struct dialer *dialer = &search->dialer;
    if (reserve(&dialer->secret, rendezvous->ports[0]))
        return MUSTER_OK;
    if (errno != EADDRINUSE)
        return FAIL_ERRNO(error, "rank 0 cannot reserve port %u (%s)", rendezvous->ports[0],
                          rendezvous->origin);
    dialer->persistent = true;
    (void)look_up(dialer, rendezvous);
    (void)dialer_run(dialer, socket_until(clock_now() + 2 * LOOK_UP_NS));
    return FAIL(error, MUSTER_INVALID,
                "another rank 0 on this host already uses port %u (%s) and the same token, so the "
                "ranks of the two jobs could mix; give each job its own port or MUSTER_JOB_TOKEN",
                rendezvous->ports[0], rendezvous->origin);
}
