/*
 * The hub: relays exchanges, and decides when and why a job has failed.
 *
 * The hub dies with its process, and that process may exit as soon as its own ranks hear of a
 * failure or rank 0's goodbye is answered. Both are therefore held back until the ranks of other
 * processes have confirmed the news, and with it everything sent before. Otherwise they could lose
 * a result, or blame rank 0 for another's fault.
 */
#include "transport/hub.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/bootstrap.h"
#include "transport/hub_port.h"

/* The rank and pid of a hello, for a format. */
#define WHO "rank %u (pid %lld)"
#define WHO_IS(hello) (hello)->rank, (long long)(hello)->pid

struct seat {
    struct wire_hello hello;
    bool taken;
    bool has_shared; /* in the current exchange */
};

struct exchange {
    char *shares; /* NULL between exchanges */
    uint32_t bytes;
    uint32_t count;
    const struct wire_hello *first;
    const struct wire_hello *least_patient;
    uint64_t deadline;
};

struct hub {
    struct hub_port port;
    pid_t pid;
    uint64_t linger_ns;

    struct seat seats[BOOTSTRAP_MAX_RANKS];
    uint32_t seats_taken;
    const struct wire_hello *sizer;    /* who gave the rank count; the largest, if ranks disagree */
    const struct wire_hello *departed; /* the first to say goodbye */
    bool rank_zero_left;

    struct exchange exchange;
    char *result; /* of the previous exchange, which may still be on its way */

    struct wire_failure failure;
    uint64_t hold_deadline; /* WIRE_NEVER while nothing is held back */
};

static struct hub_connection *first_of(const struct hub *hub)
{
    return TAILQ_FIRST(&hub->port.members);
}

static struct hub_connection *next_of(const struct hub_connection *member)
{
    return TAILQ_NEXT(member, link);
}

static bool has_failed(const struct hub *hub)
{
    return hub->failure.status != MUSTER_OK;
}

static bool is_remote(const struct hub *hub, const struct hub_connection *member)
{
    return member->hello.pid != hub->pid;
}

static void tell_failure(struct hub *hub, struct hub_connection *member)
{
    if (!member->knows_failure)
        hub_port_send(&hub->port, member, WIRE_FAILURE, &hub->failure, sizeof hub->failure);
    member->knows_failure = true;
}

static void fail_job(struct hub *hub, muster_status status, const muster_error *error)
{
    if (has_failed(hub))
        return;
    hub->failure.status = status;
    snprintf(hub->failure.error.text, sizeof error->text, "%s", error->text);
    hub->exchange.deadline = WIRE_NEVER;
    hub->hold_deadline = clock_now() + WIRE_FAILURE_HOLD_NS;
    for (struct hub_connection *member = first_of(hub); member; member = next_of(member))
        if (is_remote(hub, member))
            tell_failure(hub, member);
}

static bool news_has_arrived(const struct hub *hub)
{
    for (struct hub_connection *member = first_of(hub); member; member = next_of(member))
        if (is_remote(hub, member) && !member->leaving &&
            (has_failed(hub) || !member->noted_farewell))
            return false;
    return true;
}

static void release_held(struct hub *hub)
{
    hub->hold_deadline = WIRE_NEVER;
    struct hub_connection *next = NULL;
    for (struct hub_connection *member = first_of(hub); member; member = next) {
        next = next_of(member);
        if (member->leaving)
            hub_port_drop(&hub->port, member);
        else if (has_failed(hub))
            tell_failure(hub, member);
    }
}

static muster_status take_seat(struct hub *hub, const struct wire_hello *hello, muster_error *error)
{
    struct seat *seat = &hub->seats[hello->rank];
    if (seat->taken)
        return FAIL(error, MUSTER_INVALID, "rank %u joined twice, from pid %lld and pid %lld",
                    hello->rank, (long long)seat->hello.pid, (long long)hello->pid);
    *seat = (struct seat){.hello = *hello, .taken = true};
    hub->seats_taken++;

    const struct wire_hello *earlier = hub->sizer;
    if (!earlier || hello->ranks > earlier->ranks)
        hub->sizer = &seat->hello;
    if (earlier && hello->ranks != earlier->ranks)
        return FAIL(error, MUSTER_INVALID,
                    "ranks disagree on the size of the job: " WHO " counts %u ranks, " WHO " %u",
                    WHO_IS(earlier), earlier->ranks, WHO_IS(hello), hello->ranks);
    return MUSTER_OK;
}

static muster_status admit(struct hub *hub, struct hub_connection *member, muster_error *error)
{
    hub_port_send(&hub->port, member, WIRE_WELCOME, NULL, 0);
    if (has_failed(hub))
        tell_failure(hub, member);
    else if (hub->rank_zero_left)
        hub_port_send(&hub->port, member, WIRE_FAREWELL, NULL, 0);
    return take_seat(hub, &member->hello, error);
}

/* An exchange needs every rank, so it cannot end once one has left. */
static muster_status check_exchange_can_end(const struct hub *hub, muster_error *error)
{
    if (hub->departed && hub->exchange.shares)
        return FAIL(error, MUSTER_PEER, WHO " left the job while " WHO " waits for it",
                    WHO_IS(hub->departed), WHO_IS(hub->exchange.first));
    return MUSTER_OK;
}

static void finish_exchange(struct hub *hub)
{
    const size_t length = (size_t)hub->exchange.count * hub->exchange.bytes;
    free(hub->result);
    hub->result = hub->exchange.shares;
    hub->exchange = (struct exchange){.deadline = WIRE_NEVER};
    for (struct hub_connection *member = first_of(hub); member; member = next_of(member)) {
        hub->seats[member->hello.rank].has_shared = false;
        hub_port_send(&hub->port, member, WIRE_RESULT, hub->result, length);
    }
}

static muster_status add_share(struct hub *hub, struct seat *seat, const struct wire_reader *share,
                               muster_error *error)
{
    struct exchange *exchange = &hub->exchange;
    const struct wire_hello *hello = &seat->hello;
    const uint32_t bytes = share->header.length;
    if (!exchange->shares) {
        exchange->shares = malloc((size_t)hello->ranks * bytes + 1);
        if (!exchange->shares)
            return FAIL(error, MUSTER_NO_MEMORY, "rank 0 has no memory to relay an exchange");
        exchange->bytes = bytes;
        exchange->first = exchange->least_patient = hello;
    }
    if (bytes != exchange->bytes)
        return FAIL(error, MUSTER_INVALID,
                    "ranks are out of step: in one exchange " WHO " gave %u bytes, " WHO " %u",
                    WHO_IS(exchange->first), exchange->bytes, WHO_IS(hello), bytes);
    TRY(check_exchange_can_end(hub, error));

    memcpy(exchange->shares + (size_t)hello->rank * bytes, share->payload, bytes);
    seat->has_shared = true;
    const uint64_t deadline = wire_later(clock_now(), hello->timeout_ns);
    if (deadline < exchange->deadline) {
        exchange->deadline = deadline;
        exchange->least_patient = hello;
    }
    if (++exchange->count == hello->ranks)
        finish_exchange(hub);
    return MUSTER_OK;
}

static muster_status report_absentees(const struct hub *hub, muster_error *error)
{
    enum { MOST_NAMED = 8 };
    const struct wire_hello *waiter = hub->exchange.least_patient;
    error_format(error, WHO " waited %g s for", WHO_IS(waiter),
                 (double)waiter->timeout_ns / NS_PER_S);
    uint32_t absent = 0;
    for (uint32_t rank = 0; rank < waiter->ranks; rank++) {
        const struct seat *seat = &hub->seats[rank];
        if (seat->has_shared || ++absent > MOST_NAMED)
            continue;
        const char *comma = absent > 1 ? "," : "";
        if (seat->taken)
            error_format(error, "%s%s " WHO, error->text, comma, WHO_IS(&seat->hello));
        else
            error_format(error, "%s%s rank %u (never joined)", error->text, comma, rank);
    }
    if (absent > MOST_NAMED)
        error_format(error, "%s and %u more", error->text, absent - MOST_NAMED);
    return MUSTER_TIMEOUT;
}

/* The answer to a goodbye is to drop the member. For rank 0, release_held does that. */
static muster_status see_off(struct hub *hub, struct hub_connection *leaver, muster_error *error)
{
    const uint32_t rank = leaver->hello.rank;
    if (!hub->departed)
        hub->departed = &hub->seats[rank].hello;
    if (rank != 0) {
        hub_port_drop(&hub->port, leaver);
        return check_exchange_can_end(hub, error);
    }
    leaver->leaving = true;
    hub->rank_zero_left = true;
    hub->hold_deadline = clock_now() + WIRE_FAREWELL_HOLD_NS;
    for (struct hub_connection *member = first_of(hub); member; member = next_of(member))
        if (member != leaver)
            hub_port_send(&hub->port, member, WIRE_FAREWELL, NULL, 0);
    return check_exchange_can_end(hub, error);
}

static muster_status report_nonsense(const struct wire_hello *hello,
                                     const struct wire_header *header, muster_error *error)
{
    return FAIL(error, MUSTER_PEER, WHO " sent a message that makes no sense (kind %u, %u bytes)",
                WHO_IS(hello), header->kind, header->length);
}

static muster_status obey(struct hub *hub, struct hub_connection *member,
                          const struct wire_reader *message, muster_error *error)
{
    const uint32_t kind = message->header.kind;
    struct seat *seat = &hub->seats[member->hello.rank];
    if (has_failed(hub) || member->leaving)
        return MUSTER_OK;
    if (kind == WIRE_SHARE && !seat->has_shared && !hub_port_is_sending(member, WIRE_RESULT))
        return add_share(hub, seat, message, error);
    if (kind == WIRE_FAIL)
        return FAIL(error, MUSTER_PEER, "rank %u: %s", member->hello.rank, message->payload);
    if (kind == WIRE_GOODBYE)
        return see_off(hub, member, error);
    if (kind != WIRE_NOTED)
        return report_nonsense(&member->hello, &message->header, error);
    member->noted_farewell = true;
    return MUSTER_OK;
}

static muster_status hear(struct hub *hub, struct hub_connection *member, muster_error *error)
{
    /* Taken out of the connection, which a goodbye ends. */
    struct wire_reader message = member->reader;
    member->reader = (struct wire_reader){0};
    const muster_status status = obey(hub, member, &message, error);
    wire_reader_reset(&message);
    return status;
}

static muster_status explain_loss(const struct hub_event *event, muster_error *error)
{
    const struct hub_connection *member = event->member;
    if (member->leaving)
        return MUSTER_OK;
    if (event->cause == WIRE_OVERSIZED)
        return report_nonsense(&member->hello, &member->reader.header, error);
    if (event->cause == WIRE_NO_MEMORY)
        return FAIL(error, MUSTER_NO_MEMORY, "rank 0 has no memory to hear " WHO,
                    WHO_IS(&member->hello));
    return FAIL(error, MUSTER_PEER, WHO " is gone: it was killed, crashed or exited early",
                WHO_IS(&member->hello));
}

static muster_status handle(struct hub *hub, const struct hub_event *event, muster_error *error)
{
    muster_status status = MUSTER_OK;
    switch (event->kind) {
    case HUB_NOTHING:
        break;
    case HUB_ADMITTED:
        return admit(hub, event->member, error);
    case HUB_MESSAGE:
        return hear(hub, event->member, error);
    case HUB_LOST:
        status = explain_loss(event, error);
        hub_port_drop(&hub->port, event->member);
        break;
    case HUB_REFUSING:
        return FAIL_ERRNO(error, "rank 0 (pid %d) has accepted %u ranks and cannot accept more%s",
                          (int)hub->pid, hub->seats_taken,
                          errno == EMFILE ? " until `ulimit -n` is raised" : "");
    }
    return status;
}

static void serve_event(struct hub *hub, uint64_t deadline)
{
    muster_error error;
    const struct hub_event event = hub_port_wait(&hub->port, deadline);
    muster_status status = handle(hub, &event, &error);
    const uint64_t now = clock_now();
    if (status == MUSTER_OK && now >= hub->exchange.deadline)
        status = report_absentees(hub, &error);
    if (status != MUSTER_OK)
        fail_job(hub, status, &error);
    if (hub->hold_deadline != WIRE_NEVER && (now >= hub->hold_deadline || news_has_arrived(hub)))
        release_held(hub);
}

static void *run_hub(void *argument)
{
    struct hub *hub = argument;
    uint64_t linger_deadline = wire_later(clock_now(), hub->linger_ns);
    for (;;) {
        if (first_of(hub)) {
            serve_event(hub, size_min(hub->exchange.deadline, hub->hold_deadline));
            linger_deadline = wire_later(clock_now(), hub->linger_ns);
            continue;
        }
        const bool all_came = hub->sizer && hub->seats_taken == hub->sizer->ranks;
        if (all_came || hub->port.listener < 0 || clock_now() >= linger_deadline)
            break;
        serve_event(hub, linger_deadline);
    }
    hub_port_close(&hub->port);
    free(hub->exchange.shares);
    free(hub->result);
    free(hub);
    return NULL;
}

muster_status hub_start(struct wire_id *id, uint64_t linger_ns, muster_error *error)
{
    struct hub *hub = calloc(1, sizeof *hub);
    if (!hub)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the ranks' meeting point");
    hub->pid = getpid();
    hub->linger_ns = linger_ns;
    hub->exchange.deadline = hub->hold_deadline = WIRE_NEVER;

    pthread_t thread;
    muster_status status = hub_port_open(&hub->port, id, error);
    if (status != MUSTER_OK)
        goto free_hub;
    status = wire_thread_start(&thread, run_hub, hub, error);
    if (status == MUSTER_OK) {
        pthread_detach(thread);
        return MUSTER_OK;
    }
    hub_port_close(&hub->port);
free_hub:
    free(hub);
    return status;
}
