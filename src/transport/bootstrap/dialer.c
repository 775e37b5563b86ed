/* Finding a root among several addresses and ports. */
#include "transport/bootstrap/dialer.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/bootstrap/unique_id.h"

#define HEAD_START_NS (100 * NS_PER_MS)

/* For a persistent dial. It repeats a connection sooner than TCP's own growing pauses would. */
#define LEAST_PAUSE_NS (25 * NS_PER_MS)
#define MOST_PAUSE_NS NS_PER_S
#define FOREIGN_PAUSE_NS (3 * NS_PER_S)
#define CONNECT_NS (2 * NS_PER_S)
#define ANSWER_NS (10 * NS_PER_S)

/* Both ends keep to it, so that ranks can meet, and name the fault, behind a port with a wrong MTU.
 */
enum { SEGMENT_BYTES = 1200 };

static void add_target(struct dialer *dialer, const struct ip_address *address, uint16_t port,
                       const struct ip_interface *from)
{
    const struct dial_target added = {.address = *address, .port = port, .from = *from};
    for (const struct dial_target *had = dialer->targets; had < dialer->targets + dialer->count;
         had++)
        if (memcmp(&had->address, address, sizeof *address) == 0 && had->port == port &&
            had->from.index == from->index)
            return;
    if (dialer->count < DIALER_MAX_TARGETS)
        dialer->targets[dialer->count++] = added;
}

void dialer_add(struct dialer *dialer, const struct ip_address *address, uint16_t port)
{
    add_target(dialer, address, port, &(struct ip_interface){0});
}

void unique_id_add_targets(struct dialer *dialer, const struct unique_id_location *location,
                           struct unique_id_local_interfaces *origin)
{
    struct ip_address addresses[IP_MAX_INTERFACES];
    const int count = unique_id_addresses(location, addresses);
    dialer->serial = location->serial;
    if (count > 0 && location->stack == (uint32_t)host_net_namespace()) {
        dialer_add(dialer, ip_is_loopback(addresses) ? addresses : &ip_loopback, location->port);
        return;
    }
    if (!origin->listed)
        (void)ip_interfaces(origin->settings, origin->interfaces, &origin->count, NULL);
    origin->listed = true;
    const struct ip_interface *own = origin->interfaces;
    const int owned = origin->count;
    int neighbours[IP_MAX_INTERFACES] = {0};
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < owned; k++)
            neighbours[i] += ip_same_subnet(&own[k].address, &addresses[i]);
        if (neighbours[i] > 0)
            dialer_add(dialer, &addresses[i], location->port);
    }
    for (int i = 0; i < count; i++)
        dialer_add(dialer, &addresses[i], location->port);
    /* Of several NICs in one subnet, routing always takes the same, even if it is dead. */
    for (int turn = 0; turn < owned; turn++) {
        for (int i = 0; i < count; i++) {
            const struct ip_interface *from = &own[(i + turn) % owned];
            if (neighbours[i] > 1 && ip_same_subnet(&from->address, &addresses[i]))
                add_target(dialer, &addresses[i], location->port, from);
        }
    }
}

bool unique_id_leads_to_own_host(const struct dialer *dialer,
                                 const struct unique_id_location *location, muster_error *offer)
{
    if (dialer->count == 0 || location->stack == (uint32_t)host_net_namespace())
        return false;
    const struct ip_address *address = &dialer->targets[0].address;
    error_format(offer, "only loopback");
    if (ip_is_loopback(address))
        return true;
    struct ip_interface own[IP_MAX_INTERFACES];
    int count = 0;
    (void)ip_interfaces(&(struct local_settings){0}, own, &count, NULL);
    for (int i = 0; i < count && dialer->count == 1; i++) {
        error_format(offer, "the address that this host has on %s", own[i].name);
        if (memcmp(own[i].address.bytes, address->bytes, sizeof address->bytes) == 0)
            return true;
    }
    return false;
}

void dialer_try_last(struct dialer *dialer, const struct ip_address *address)
{
    for (int i = dialer->count - 1; i >= 0; i--) {
        const struct dial_target target = dialer->targets[i];
        if (memcmp(&target.address, address, sizeof *address) != 0)
            continue;
        memmove(&dialer->targets[i], &dialer->targets[i + 1],
                (size_t)(dialer->count - 1 - i) * sizeof target);
        dialer->targets[dialer->count - 1] = target;
    }
}

static bool is_open(const struct dial_target *target)
{
    return target->stage == DIAL_CONNECTING || target->stage == DIAL_KNOCKED;
}

static void hang_up(struct dial_target *target)
{
    if (is_open(target) && target->socket >= 0)
        socket_close(target->socket);
    wire_reader_reset(&target->answer);
    target->stage = DIAL_FAILED;
}

static void give_up(struct dialer *dialer, struct dial_target *target, int cause,
                    enum handshake_verdict verdict)
{
    hang_up(target);
    target->cause = cause;
    target->verdict = verdict;
    target->pause_ns = size_min(size_max(2 * target->pause_ns, LEAST_PAUSE_NS), MOST_PAUSE_NS);
    target->due =
        clock_now() + (verdict == HANDSHAKE_FOREIGN ? FOREIGN_PAUSE_NS : target->pause_ns);
    dialer->next_start = 0;
}

static bool bind_to(int socket, const struct ip_interface *from)
{
    /* Old kernels keep this from users. The source address may then still steer the route. */
    (void)setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, from->name, strlen(from->name));
    struct sockaddr_storage source;
    const socklen_t size = ip_socket_address(&from->address, 0, &source);
    return bind(socket, (struct sockaddr *)&source, size) == 0;
}

static void start(struct dialer *dialer, struct dial_target *target)
{
    if (is_open(target))
        give_up(dialer, target, target->stage == DIAL_CONNECTING ? ETIMEDOUT : 0, HANDSHAKE_GOOD);
    else if (target->stage == DIAL_NEW)
        dialer->next_start = clock_now() + HEAD_START_NS;

    struct sockaddr_storage location;
    const socklen_t size = ip_socket_address(&target->address, target->port, &location);
    const int opened = socket(location.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    target->socket = opened;
    target->stage = DIAL_CONNECTING;
    target->due = clock_now() + CONNECT_NS;
    /* SO_REUSEADDR, or the port that this socket is dealt could be the one that the root needs. */
    if (opened < 0 || !ip_set_option(opened, IPPROTO_TCP, TCP_NODELAY, 1) ||
        !ip_set_option(opened, SOL_SOCKET, SO_REUSEADDR, 1) ||
        (!ip_is_loopback(&target->address) &&
         !ip_set_option(opened, IPPROTO_TCP, TCP_MAXSEG, SEGMENT_BYTES)) ||
        (*target->from.name && !bind_to(opened, &target->from)) ||
        (connect(opened, (struct sockaddr *)&location, size) != 0 && errno != EINPROGRESS))
        give_up(dialer, target, errno, HANDSHAKE_GOOD);
}

static void knock(struct dialer *dialer, struct dial_target *target)
{
    int cause = 0;
    socklen_t size = sizeof cause;
    struct wire_knock content;
    const struct wire_message message = {{WIRE_KNOCK, sizeof content}, &content};
    if (getsockopt(target->socket, SOL_SOCKET, SO_ERROR, &cause, &size) != 0 || cause != 0 ||
        !handshake_knock(&target->handshake, &dialer->secret, dialer->serial, &content) ||
        wire_write(target->socket, &message, &(size_t){0}) != WIRE_COMPLETE) {
        give_up(dialer, target, cause ? cause : errno, HANDSHAKE_GOOD);
        return;
    }
    target->stage = DIAL_KNOCKED;
    target->due = clock_now() + ANSWER_NS;
}

static void handle_message(struct dialer *dialer, struct dial_target *target)
{
    const enum wire_progress progress =
        wire_read(target->socket, &target->answer, sizeof dialer->proof);
    if (progress == WIRE_PENDING)
        return;
    if (progress == WIRE_NO_MEMORY) {
        give_up(dialer, target, ENOMEM, HANDSHAKE_GOOD);
        return;
    }
    if (progress == WIRE_CLOSED || progress == WIRE_BROKEN) {
        give_up(dialer, target, progress == WIRE_CLOSED ? ECONNRESET : ETIMEDOUT, HANDSHAKE_GOOD);
        return;
    }
    const enum handshake_verdict verdict =
        progress == WIRE_COMPLETE ? handshake_check_proof(&target->handshake, &dialer->secret,
                                                          &target->answer, &dialer->proof)
                                  : HANDSHAKE_FOREIGN;
    if (verdict == HANDSHAKE_GOOD)
        dialer->winner = target;
    else
        give_up(dialer, target, 0, verdict);
}

static uint64_t start_time(const struct dialer *dialer, const struct dial_target *target)
{
    if (target->stage == DIAL_NEW)
        return dialer->next_start;
    return dialer->persistent ? target->due : CLOCK_NEVER;
}

/* False if there is nothing left to wait for. */
static bool take_turn(struct dialer *dialer, uint64_t deadline)
{
    struct pollfd watched[DIALER_MAX_TARGETS];
    struct dial_target *owners[DIALER_MAX_TARGETS];
    nfds_t count = 0;
    uint64_t wake = CLOCK_NEVER;
    for (int i = 0; i < dialer->count; i++) {
        struct dial_target *target = &dialer->targets[i];
        if (start_time(dialer, target) <= clock_now())
            start(dialer, target);
        wake = size_min(wake, start_time(dialer, target));
        if (!is_open(target))
            continue;
        owners[count] = target;
        watched[count++] = (struct pollfd){
            .fd = target->socket, .events = target->stage == DIAL_KNOCKED ? POLLIN : POLLOUT};
    }
    if (count == 0 && wake == CLOCK_NEVER && !dialer->persistent)
        return false;
    (void)poll(watched, count, clock_poll_timeout(size_min(wake, deadline)));
    for (nfds_t i = 0; i < count && !dialer->winner; i++) {
        if (watched[i].revents && owners[i]->stage == DIAL_KNOCKED)
            handle_message(dialer, owners[i]);
        else if (watched[i].revents)
            knock(dialer, owners[i]);
    }
    return true;
}

bool dialer_run(struct dialer *dialer, uint64_t deadline)
{
    while (!dialer->winner && take_turn(dialer, deadline) && clock_now() < deadline)
        continue;
    return dialer->winner != NULL;
}

bool dialer_awaits_response(const struct dialer *dialer)
{
    for (int i = 0; i < dialer->count; i++)
        if (dialer->targets[i].stage == DIAL_KNOCKED)
            return true;
    return false;
}

int dialer_take(struct dialer *dialer)
{
    dialer->winner->stage = DIAL_FAILED;
    return dialer->winner->socket;
}

void dialer_close(struct dialer *dialer)
{
    for (int i = 0; i < dialer->count; i++)
        hang_up(&dialer->targets[i]);
}

/* From the most telling. */
enum finding {
    OTHER_VERSION,
    OTHER_JOB,
    LOCAL,
    BLOCKED,
    SILENT,
    RESET,
    REFUSED,
    FOREIGN,
    FINDINGS
};

static const struct {
    muster_status status;
    const char *text; /* NULL for that of the errno */
    const char *remedy;
} findings[FINDINGS] = {
    [OTHER_VERSION] = {MUSTER_INVALID, "another version of Muster listens",
                       "Run the same build everywhere"},
    [OTHER_JOB] = {MUSTER_PEER, "a job with another token listens",
                   "The id or MUSTER_JOB_TOKEN must be the same for all ranks"},
    [LOCAL] = {MUSTER_SYSTEM, NULL, "This process has reached a limit"},
    [BLOCKED] = {MUSTER_TIMEOUT, NULL,
                 "Open the port in the firewall (MUSTER_PORT_RANGE chooses the ports), or name an "
                 "interface that all hosts share in NCCL_SOCKET_IFNAME"},
    [SILENT] = {MUSTER_TIMEOUT, "the listener does not answer", "Rank 0 may be stopped or stuck"},
    [RESET] = {MUSTER_PEER, NULL,
               "Its process has turned this rank away, and says why if it has failed"},
    [REFUSED] = {MUSTER_PEER, NULL,
                 "Rank 0 is not running there, its job is over or has failed, or a firewall "
                 "rejects the port "
                 "(MUSTER_PORT_RANGE chooses the ports)"},
    [FOREIGN] = {MUSTER_PEER, "another program listens", "Rank 0 is not running there"},
};

static int cause_of(const struct dial_target *target)
{
    return target->cause || target->stage == DIAL_FAILED ? target->cause : ETIMEDOUT;
}

static enum finding finding_of(const struct dial_target *target)
{
    if (target->verdict == HANDSHAKE_OTHER_VERSION)
        return OTHER_VERSION;
    if (target->verdict != HANDSHAKE_GOOD)
        return target->verdict == HANDSHAKE_OTHER_JOB ? OTHER_JOB : FOREIGN;
    const int cause = cause_of(target);
    if (target->stage == DIAL_KNOCKED || cause == 0)
        return SILENT;
    if (error_is_shortage(cause))
        return LOCAL;
    if (cause == ECONNRESET)
        return RESET;
    return cause == ECONNREFUSED ? REFUSED : BLOCKED;
}

static bool has_finding(const struct dialer *dialer, enum finding finding)
{
    for (int i = 0; i < dialer->count; i++)
        if (finding_of(&dialer->targets[i]) == finding)
            return true;
    return false;
}

bool dialer_was_refused(const struct dialer *dialer)
{
    return has_finding(dialer, REFUSED) || has_finding(dialer, RESET) ||
           has_finding(dialer, OTHER_JOB);
}

int dialer_shortage(const struct dialer *dialer)
{
    for (int i = 0; i < dialer->count; i++)
        if (finding_of(&dialer->targets[i]) == LOCAL)
            return dialer->targets[i].cause;
    return 0;
}

bool dialer_is_trying(const struct dialer *dialer)
{
    for (int i = 0; i < dialer->count; i++)
        if (dialer->targets[i].stage != DIAL_FAILED)
            return true;
    return false;
}

static void describe(const struct dial_target *target, muster_error *list)
{
    char address[IP_TEXT_SIZE];
    char reason[64];
    const char *text = findings[finding_of(target)].text;
    error_format(list, "%s%s%s port %u%s%s (%s)", list->text, *list->text ? ", " : "",
                 ip_text(&target->address, address), target->port,
                 *target->from.name ? " from " : "", target->from.name,
                 text ? text : strerror_r(cause_of(target), reason, sizeof reason));
}

muster_status dial_explain(const struct dialer *dialer, bool with_remedy, muster_error *error)
{
    enum { MOST_NAMED = 3 };
    muster_error list = {""};
    enum finding chief = BLOCKED;
    int named = 0;
    for (enum finding finding = 0; finding < FINDINGS; finding++) {
        for (int i = 0; i < dialer->count && named < MOST_NAMED; i++) {
            if (finding_of(&dialer->targets[i]) != finding)
                continue;
            chief = named++ == 0 ? finding : chief;
            describe(&dialer->targets[i], &list);
        }
    }
    if (dialer->count > named)
        error_format(&list, "%s and %d more", list.text, dialer->count - named);
    return FAIL(error, findings[chief].status, "%s%s%s%s", list.text, with_remedy ? ". " : "",
                with_remedy ? findings[chief].remedy : "",
                error_limits(dialer_shortage(dialer)).text);
}
