/*
 * The hub: relays exchanges, and decides when and why a job has failed.
 *
 * The hub dies with its process, and that process may exit as soon as its own ranks hear of a
 * failure or rank 0's goodbye is answered. Both are therefore held back until the ranks of other
 * processes have confirmed the news, and with it everything sent before. Otherwise they could lose
 * a result, or blame rank 0 for another's fault.
 *
 * A rank whose path has failed comes back on a new connection (root_connection.h), which takes the
 * old one's seat and is told again all that the rank may have missed.
 */
#include "transport/bootstrap/root.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "common/threads.h"
#include "transport/bootstrap/root_listener.h"
#include "transport/bootstrap/root_members.h"

#define INSPECTION_NS (500 * NS_PER_MS)

/* At the end of a job all ranks leave within moments, and few are left to be told. */
#define DEPARTURES_NS (50 * NS_PER_MS)

struct hub {
    struct hub_port port;
    struct hub_roll roll;
    uint64_t process;
    uint64_t linger_ns;
    uint64_t linger_deadline; /* WIRE_NEVER while it has members */
    bool refusing;
    bool holds_rank_zero;
    bool may_vanish; /* a rank has left whose process may take the hub along */

    struct wire_failure failure;
    struct wire_failure too_late;
    uint64_t join_deadline;   /* WIRE_NEVER if all ranks must come, and once it has passed */
    muster_error notice;      /* empty until it has been given */
    uint64_t hold_deadline;   /* WIRE_NEVER while nothing is held back */
    uint64_t departures_due;  /* WIRE_NEVER while all ranks know who has left */
    uint64_t next_inspection; /* WIRE_NEVER while all have joined, and through loopback */
};

static struct hub_connection *first_of(const struct hub *hub)
{
    return TAILQ_FIRST(&hub->port.lists[HUB_MEMBER]);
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
    return member->hello.process != hub->process;
}

static bool is_on_other_host(const struct hub *hub, const struct hub_connection *member)
{
    return member->hello.stack != hub->port.id.place.stack;
}

static struct hub_seat *seat_of(struct hub *hub, const struct hub_connection *member)
{
    return &hub->roll.seats[member->hello.rank];
}

static void drop(struct hub *hub, struct hub_connection *member)
{
    if (seat_of(hub, member)->member == member)
        seat_of(hub, member)->member = NULL;
    hub_port_drop(&hub->port, member);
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
    hub->roll.exchange.deadline = WIRE_NEVER;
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
            drop(hub, member);
        else if (has_failed(hub))
            tell_failure(hub, member);
    }
}

static void send_result(struct hub *hub, struct hub_connection *member)
{
    const size_t size = seat_of(hub, member)->wants_result ? hub->roll.result_size : 0;
    hub_port_send(&hub->port, member, WIRE_RESULT, hub->roll.result, size);
}

/* A rank of this process may take the hub along as soon as it has its result. */
static void send_results(struct hub *hub)
{
    for (int remote = 1; remote >= 0; remote--)
        for (struct hub_connection *member = first_of(hub); member; member = next_of(member))
            if (!member->leaving && is_remote(hub, member) == remote)
                send_result(hub, member);
}

static void schedule_departures(struct hub *hub)
{
    hub->departures_due = size_min(hub->departures_due, clock_now() + DEPARTURES_NS);
}

static void send_departures(struct hub *hub)
{
    hub->departures_due = WIRE_NEVER;
    for (struct hub_connection *member = first_of(hub); member; member = next_of(member)) {
        if (hub_port_is_sending(member, WIRE_DEPARTURES))
            schedule_departures(hub);
        else if (!member->leaving && !has_failed(hub))
            hub_port_send(&hub->port, member, WIRE_DEPARTURES, hub->roll.left, member->hello.ranks);
    }
}

static muster_status note_departure(struct hub *hub, const struct hub_connection *member,
                                    muster_error *error)
{
    if (!hub->roll.departed)
        hub->roll.departed = seat_of(hub, member);
    hub->roll.left[member->hello.rank] = 1;
    schedule_departures(hub);
    return roll_check_exchange_can_end(&hub->roll, error);
}

static void welcome(struct hub *hub, struct hub_connection *member)
{
    if (is_on_other_host(hub, member))
        wire_keep_alive(member->socket);
    hub->next_inspection = size_min(hub->next_inspection, clock_now() + INSPECTION_NS);
    hub_port_send(&hub->port, member, WIRE_WELCOME, NULL, 0);
    if (member->hello.generation > 0 && member->hello.results < hub->roll.results)
        send_result(hub, member);
    if (hub->roll.departed)
        schedule_departures(hub);
    if (has_failed(hub))
        tell_failure(hub, member);
    else if (hub->may_vanish)
        hub_port_send(&hub->port, member, WIRE_FAREWELL, NULL, 0);
}

static void close_roll(struct hub *hub)
{
    const uint64_t results = hub->roll.results;
    hub->join_deadline = WIRE_NEVER;
    if (!has_failed(hub))
        roll_close(&hub->roll);
    if (hub->roll.results > results)
        send_results(hub);
}

/* As a member that is leaving, it can neither take part in the job nor fail it. */
static void turn_away(struct hub *hub, struct hub_connection *member)
{
    member->leaving = member->knows_failure = true;
    hub_port_send(&hub->port, member, WIRE_WELCOME, NULL, 0);
    hub_port_send(&hub->port, member, WIRE_FAILURE, &hub->too_late, sizeof hub->too_late);
}

static muster_status admit(struct hub *hub, struct hub_connection *member, muster_error *error)
{
    struct hub_seat *seat = seat_of(hub, member);
    const bool vacant = !*seat->name;
    hub->holds_rank_zero |= member->hello.rank == 0 && !is_remote(hub, member);
    welcome(hub, member);
    const muster_status status =
        roll_seat(&hub->roll, &member->hello, is_on_other_host(hub, member), error);
    if (vacant)
        seat->member = member;
    return status;
}

/* A hello can be overtaken by a later one, or by the rank's goodbye. */
static void readmit(struct hub *hub, struct hub_connection *member)
{
    struct hub_connection *former = seat_of(hub, member)->member;
    if (!former || former->leaving || former->hello.process != member->hello.process ||
        former->hello.generation >= member->hello.generation) {
        drop(hub, member);
        return;
    }
    drop(hub, former);
    seat_of(hub, member)->member = member;
    welcome(hub, member);
}

static muster_status add_share(struct hub *hub, const struct hub_connection *sharer,
                               const struct wire_reader *share, muster_error *error)
{
    TRY(roll_add_share(&hub->roll, sharer->hello.rank, share, error));
    if (!hub->roll.exchange.shares)
        send_results(hub);
    return MUSTER_OK;
}

static muster_status report_absentees(const struct hub *hub, muster_error *error)
{
    const struct hub_seat *waiter = hub->roll.exchange.least_patient;
    error_format(error, "%s waited %g s for", waiter->name, (double)waiter->timeout_ns / NS_PER_S);
    roll_name_absentees(&hub->roll, error);
    return MUSTER_TIMEOUT;
}

/*
 * The answer to a goodbye is to drop the member. For rank 0, release_held does that; and for the
 * ranks of this process too, where a program for NCCL has made the id elsewhere than at rank 0.
 */
static muster_status see_off(struct hub *hub, struct hub_connection *leaver, muster_error *error)
{
    const muster_status status = note_departure(hub, leaver, error);
    if (leaver->hello.rank != 0 && (hub->holds_rank_zero || is_remote(hub, leaver))) {
        drop(hub, leaver);
        return status;
    }
    leaver->leaving = true;
    hub->may_vanish = true;
    hub->hold_deadline = clock_now() + WIRE_FAREWELL_HOLD_NS;
    for (struct hub_connection *member = first_of(hub); member; member = next_of(member))
        if (!member->leaving)
            hub_port_send(&hub->port, member, WIRE_FAREWELL, NULL, 0);
    return status;
}

static muster_status report_nonsense(const struct hub_seat *seat, const struct wire_header *header,
                                     muster_error *error)
{
    return FAIL(error, MUSTER_PEER, "%s sent a message that makes no sense (kind %u, %u bytes)",
                seat->name, header->kind, header->length);
}

static muster_status obey(struct hub *hub, struct hub_connection *member,
                          const struct wire_reader *message, muster_error *error)
{
    const uint32_t kind = message->header.kind;
    struct hub_seat *seat = seat_of(hub, member);
    if (has_failed(hub) || member->leaving)
        return MUSTER_OK;
    if (wire_is_share(kind) && member->hello.repeats) {
        member->hello.repeats = false;
        if (seat->has_shared || member->hello.results < hub->roll.results)
            return MUSTER_OK;
    }
    if (wire_is_share(kind) && !seat->has_shared && !hub_port_is_sending(member, WIRE_RESULT))
        return add_share(hub, member, message, error);
    if (kind == WIRE_FAIL)
        return FAIL(error, MUSTER_PEER, REMOTE_ERROR_TAG "%s", (int)member->hello.rank,
                    message->payload);
    if (kind == WIRE_GOODBYE)
        return see_off(hub, member, error);
    if (kind == WIRE_WITHDRAW)
        return note_departure(hub, member, error);
    if (kind == WIRE_MAY_EXIT) {
        seat->may_exit = true;
        return MUSTER_OK;
    }
    if (kind == WIRE_ASK_TIME && !hub_port_is_sending(member, WIRE_TIME)) {
        member->time = clock_now();
        hub_port_send(&hub->port, member, WIRE_TIME, &member->time, sizeof member->time);
        return MUSTER_OK;
    }
    struct wire_history history;
    if (wire_take(message, WIRE_HISTORY, &history, sizeof history) &&
        !hub_port_is_sending(member, WIRE_COMPARED)) {
        hub_port_send(&hub->port, member, WIRE_COMPARED, NULL, 0);
        return roll_add_history(&hub->roll, seat, &history, error);
    }
    if (kind != WIRE_NOTED)
        return report_nonsense(seat, &message->header, error);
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

static muster_status explain_loss(struct hub *hub, const struct hub_event *event,
                                  muster_error *error)
{
    const struct hub_seat *seat = seat_of(hub, event->member);
    if (event->member->leaving)
        return MUSTER_OK;
    if (event->cause == WIRE_OVERSIZED)
        return report_nonsense(seat, &event->member->reader.header, error);
    if (event->cause == WIRE_NO_MEMORY)
        return FAIL_MEMORY(error, "rank 0 has no memory to hear %s", seat->name);
    if (seat->may_exit)
        return note_departure(hub, event->member, error);
    return FAIL(error, MUSTER_PEER, "%s is gone: it was killed, crashed or exited early",
                seat->name);
}

static muster_status handle(struct hub *hub, const struct hub_event *event, muster_error *error)
{
    muster_status status = MUSTER_OK;
    switch (event->kind) {
    case HUB_IDLE:
    case HUB_NOTHING:
        break;
    case HUB_ADMITTED:
        if (event->member->hello.generation > 0)
            readmit(hub, event->member);
        else if (hub->roll.absent > 0)
            turn_away(hub, event->member);
        else
            return admit(hub, event->member, error);
        break;
    case HUB_MESSAGE:
        return hear(hub, event->member, error);
    case HUB_LOST:
        status = explain_loss(hub, event, error);
        /* The member lives, and would take a bare close for the death of rank 0. */
        if (status == MUSTER_NO_MEMORY) {
            fail_job(hub, status, error);
            tell_failure(hub, event->member);
        }
        drop(hub, event->member);
        break;
    case HUB_REFUSING:
        hub->refusing = true;
        if (roll_is_full(&hub->roll) || hub->roll.absent > 0)
            break;
        return FAIL_ERRNO(error, "rank 0 (pid %d) has accepted %u ranks and cannot accept more",
                          (int)getpid(), hub->roll.seats_taken);
    }
    return status;
}

static void give_notice(struct hub *hub)
{
    const struct hub_exchange *exchange = &hub->roll.exchange;
    if (*hub->notice.text || has_failed(hub) || !exchange->shares ||
        clock_now() - exchange->start < WIRE_NOTICE_NS)
        return;
    error_format(&hub->notice, "is waiting for");
    roll_name_absentees(&hub->roll, &hub->notice);
    for (struct hub_connection *member = first_of(hub); member; member = next_of(member))
        hub_port_send(&hub->port, member, WIRE_NOTICE, hub->notice.text, strlen(hub->notice.text));
}

/* Finds what brings no event: ranks that have not started, and hosts that have vanished. */
static void inspect(struct hub *hub)
{
    bool needed = !roll_is_full(&hub->roll) && hub->roll.absent == 0;
    if (needed)
        give_notice(hub);
    struct hub_connection *next = NULL;
    for (struct hub_connection *member = first_of(hub); member; member = next) {
        next = next_of(member);
        if (!is_on_other_host(hub, member) || member->leaving)
            continue;
        needed = true;
        wire_ignore_peer_if_stuck(member->socket);
        const uint64_t silence_ns = wire_silence_ns(member->socket);
        /* The rank gives up first, and not for having been dropped. */
        if (silence_ns <= wire_later(member->hello.outage_ns, NS_PER_S))
            continue;
        muster_error error;
        error_format(&error,
                     "%s has been out of reach for %.0f s: its host is down, or no path to it is "
                     "left",
                     seat_of(hub, member)->name, (double)silence_ns / NS_PER_S);
        drop(hub, member);
        fail_job(hub, MUSTER_PEER, &error);
    }
    hub->next_inspection = needed && first_of(hub) ? clock_now() + INSPECTION_NS : WIRE_NEVER;
}

uint64_t hub_deadline(const struct hub *hub)
{
    return size_min(size_min(size_min(hub->roll.exchange.deadline, hub->hold_deadline),
                             size_min(hub->next_inspection, hub->departures_due)),
                    size_min(hub->join_deadline, hub->linger_deadline));
}

void hub_take_event(struct hub *hub, const struct hub_event *event)
{
    muster_error error;
    muster_status status = handle(hub, event, &error);
    const uint64_t now = clock_now();
    if (status == MUSTER_OK && now >= hub->join_deadline)
        close_roll(hub);
    if (status == MUSTER_OK && now >= hub->roll.exchange.deadline)
        status = report_absentees(hub, &error);
    if (status != MUSTER_OK)
        fail_job(hub, status, &error);
    if (now >= hub->next_inspection)
        inspect(hub);
    if (now >= hub->departures_due)
        send_departures(hub);
    if (hub->hold_deadline != WIRE_NEVER && (now >= hub->hold_deadline || news_has_arrived(hub)))
        release_held(hub);
    if (first_of(hub))
        hub->linger_deadline = WIRE_NEVER;
    else
        hub->linger_deadline = size_min(hub->linger_deadline, wire_later(now, hub->linger_ns));
}

bool hub_serve(struct hub *hub, uint64_t deadline)
{
    const struct hub_event event = hub_port_wait(&hub->port, size_min(deadline, hub_deadline(hub)));
    hub_take_event(hub, &event);
    return event.kind != HUB_IDLE;
}

bool hub_adopt(struct hub *hub, struct hub_port *from, struct hub_connection *member)
{
    if (!hub_port_move(from, &hub->port, member))
        return false;
    hub_take_event(hub, &(struct hub_event){.kind = HUB_ADMITTED, .member = member});
    return true;
}

int hub_poller(const struct hub *hub)
{
    return hub->port.poller;
}

bool hub_is_over(const struct hub *hub)
{
    return !first_of(hub) && (roll_is_full(&hub->roll) || hub->roll.absent > 0 || hub->refusing ||
                              clock_now() >= hub->linger_deadline);
}

static void *run_hub(void *hub)
{
    while (!hub_is_over(hub))
        hub_serve(hub, WIRE_NEVER);
    hub_close(hub);
    return NULL;
}

muster_status hub_open(struct hub **hub, const struct wire_id *id, int listener, uint64_t linger_ns,
                       muster_error *error)
{
    struct hub *opened = calloc(1, sizeof *opened);
    if (!opened) {
        if (listener >= 0)
            close(listener);
        return FAIL_MEMORY(error, "no memory for the ranks' meeting point");
    }
    opened->process = host_process_hash();
    opened->linger_ns = linger_ns;
    opened->linger_deadline = wire_later(clock_now(), linger_ns);
    opened->roll.exchange.deadline = opened->hold_deadline = opened->next_inspection =
        opened->departures_due = opened->join_deadline = WIRE_NEVER;
    const muster_status status = hub_port_open(&opened->port, id, listener, error);
    if (status == MUSTER_OK)
        *hub = opened;
    else
        free(opened);
    return status;
}

void hub_close(struct hub *hub)
{
    hub_port_close(&hub->port);
    roll_free(&hub->roll);
    free(hub);
}

muster_status hub_start(const struct wire_id *id, int listener, uint64_t linger_ns,
                        uint64_t join_ns, muster_error *error)
{
    struct hub *hub = NULL;
    TRY(hub_open(&hub, id, listener, linger_ns, error));
    hub->join_deadline = join_ns ? wire_later(clock_now(), join_ns) : WIRE_NEVER;
    hub->too_late.status = FAIL(
        &hub->too_late.error, MUSTER_ABORTED,
        "this process came too late: the others waited %g s for it, and have gone on without it",
        (double)join_ns / NS_PER_S);
    pthread_t thread;
    const muster_status status = thread_start(&thread, run_hub, hub, error);
    if (status == MUSTER_OK)
        pthread_detach(thread);
    else
        hub_close(hub);
    return status;
}
