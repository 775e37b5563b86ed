/* The calling side of a hearing. */
#include "transport/bootstrap/direct_query.h"

#include <stdlib.h>

#include "transport/bootstrap/dial.h"

/* Time for a rank's other addresses to answer, when one has refused. */
#define REFUSAL_NS (400 * NS_PER_MS)

/* A call that has had less time says nothing against its rank. */
#define LEAST_CALL_NS (600 * NS_PER_MS)

/* So few that a caller who is about to give way has not yet troubled a whole job. */
enum { CALLS_PER_TURN = 32 };

struct call {
    struct dial *dial; /* while it dials */
    uint64_t dialled_at;
    int socket; /* once it is admitted; or -1 */
    struct wire_reader statement;
    enum presence presence;
    bool over;
};

struct hearing {
    const struct wire_id *ids;
    struct dial_origin origin;
    int rank, ranks;
    int placed;
    size_t statement_bytes;
    struct call calls[];
};

struct hearing *hearing_open(const struct wire_id *ids, const struct local_settings *settings,
                             int rank, int ranks, size_t statement_bytes)
{
    struct hearing *hearing = calloc(1, sizeof *hearing + (size_t)ranks * sizeof(struct call));
    if (!hearing)
        return NULL;
    *hearing = (struct hearing){ids, {.settings = settings}, rank, ranks, 0, statement_bytes};
    for (int other = 0; other < ranks; other++)
        hearing->calls[other] =
            (struct call){.socket = -1, .over = other == rank || ids[other].place.port == 0};
    return hearing;
}

static void stop_dialling(struct call *call)
{
    if (call->dial)
        dial_close(call->dial);
    free(call->dial);
    call->dial = NULL;
}

static void end_call(struct call *call, enum presence presence)
{
    stop_dialling(call);
    call->presence = presence;
    call->over = true;
}

static void place_call(struct hearing *hearing, struct call *call, const struct wire_id *id)
{
    call->dial = call->over ? NULL : calloc(1, sizeof *call->dial);
    call->over = !call->dial;
    if (call->over)
        return;
    call->dial->token = id->token;
    call->dialled_at = clock_now();
    dial_add_place(call->dial, &id->place, &hearing->origin);
}

/* A new socket has room for the hello. */
static void say_hello(const struct hearing *hearing, struct call *call)
{
    struct wire_hello hello = {.rank = hearing->rank, .ranks = hearing->ranks};
    handshake_seal_hello(&call->dial->winner->handshake, &call->dial->token, &hello);
    call->socket = dial_take(call->dial);
    call->presence = PRESENCE_SILENT;
    stop_dialling(call);
    (void)wire_write(call->socket, &(struct wire_message){{WIRE_HELLO, sizeof hello}, &hello},
                     &(size_t){0});
}

static void go_on_dialling(const struct hearing *hearing, struct call *call)
{
    const struct dial *dial = call->dial;
    const struct wire_place *place = &hearing->ids[call - hearing->calls].place;
    if (dial_run(call->dial, 0))
        say_hello(hearing, call);
    else if (dial_awaits_answer(dial))
        call->presence = PRESENCE_SILENT;
    else if (dial_shortage(dial))
        end_call(call, PRESENCE_UNKNOWN);
    else if (dial_was_refused(dial) &&
             (!dial_goes_on(dial) || clock_now() - call->dialled_at > REFUSAL_NS))
        end_call(call,
                 dial_leads_to_own_host(dial, place, NULL) ? PRESENCE_UNKNOWN : PRESENCE_GONE);
    else if (!dial_goes_on(dial))
        end_call(call, PRESENCE_UNREACHABLE);
    else
        call->presence = PRESENCE_UNREACHABLE;
}

static void go_on_listening(const struct hearing *hearing, struct call *call)
{
    const enum wire_progress progress =
        wire_read(call->socket, &call->statement, hearing->statement_bytes);
    const struct wire_header *header = &call->statement.header;
    if (progress == WIRE_COMPLETE && header->kind == WIRE_SHARE &&
        header->length == hearing->statement_bytes)
        end_call(call, PRESENCE_ANSWERS);
    else if (progress != WIRE_PENDING)
        end_call(call, progress == WIRE_CLOSED ? PRESENCE_GONE : PRESENCE_UNKNOWN);
}

bool hearing_advance(struct hearing *hearing)
{
    for (int i = 0; i < CALLS_PER_TURN && hearing->placed < hearing->ranks; i++, hearing->placed++)
        place_call(hearing, &hearing->calls[hearing->placed], &hearing->ids[hearing->placed]);
    bool over = hearing->placed == hearing->ranks;
    for (struct call *call = hearing->calls; call < hearing->calls + hearing->placed; call++) {
        if (call->dial)
            go_on_dialling(hearing, call);
        else if (!call->over)
            go_on_listening(hearing, call);
        over &= call->over;
    }
    return over;
}

void *hearing_statement(const struct hearing *hearing, int rank)
{
    const struct call *call = &hearing->calls[rank];
    return call->presence == PRESENCE_ANSWERS ? call->statement.payload : NULL;
}

enum presence hearing_presence(const struct hearing *hearing, int rank)
{
    const struct call *call = &hearing->calls[rank];
    const bool too_young = !call->over && clock_now() - call->dialled_at < LEAST_CALL_NS;
    return too_young ? PRESENCE_UNKNOWN : call->presence;
}

void hearing_close(struct hearing *hearing, const void *outcome, size_t bytes)
{
    for (int rank = 0; hearing && rank < hearing->ranks; rank++) {
        struct call *call = &hearing->calls[rank];
        if (outcome && call->socket >= 0)
            (void)wire_write(call->socket, &(struct wire_message){{WIRE_RESULT, bytes}, outcome},
                             &(size_t){0});
        if (call->socket >= 0)
            wire_close(call->socket);
        stop_dialling(call);
        wire_reader_reset(&call->statement);
    }
    free(hearing);
}
