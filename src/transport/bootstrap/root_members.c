/* A hub's roll of ranks, and their exchanges. */
#include "transport/bootstrap/root_members.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

muster_status roll_seat(struct hub_roll *roll, const struct wire_hello *hello, bool elsewhere,
                        muster_error *error)
{
    struct hub_seat taken = {.ranks = hello->ranks, .timeout_ns = hello->timeout_ns};
    snprintf(taken.name, sizeof taken.name, "rank %u (pid %d%s%s)", hello->rank, hello->pid,
             elsewhere ? " on " : "", elsewhere ? hello->host : "");
    struct hub_seat *seat = &roll->seats[hello->rank];
    if (*seat->name)
        return FAIL(
            error, MUSTER_INVALID,
            "rank %u joined twice, as %s and as %s; if these are of two jobs, give each job "
            "its own port or MUSTER_JOB_TOKEN",
            hello->rank, seat->name, taken.name);
    *seat = taken;
    roll->seats_taken++;

    const struct hub_seat *earlier = roll->sizer;
    if (!earlier || seat->ranks > earlier->ranks)
        roll->sizer = seat;
    if (earlier && seat->ranks != earlier->ranks)
        return FAIL(error, MUSTER_INVALID,
                    "ranks disagree on the size of the job: %s counts %u ranks, %s %u",
                    earlier->name, earlier->ranks, seat->name, seat->ranks);
    return MUSTER_OK;
}

bool roll_is_full(const struct hub_roll *roll)
{
    return roll->sizer && roll->seats_taken == roll->sizer->ranks;
}

muster_status roll_check_exchange_can_end(const struct hub_roll *roll, muster_error *error)
{
    if (roll->departed && roll->exchange.shares)
        return FAIL(error, MUSTER_PEER, "%s left the job while %s waits for it",
                    roll->departed->name, roll->exchange.first->name);
    return MUSTER_OK;
}

static void finish_exchange(struct hub_roll *roll)
{
    const uint32_t ranks = roll->exchange.count + roll->absent;
    for (uint32_t rank = 0; rank < ranks; rank++)
        roll->seats[rank].has_shared = false;
    free(roll->result);
    roll->result = roll->exchange.shares;
    roll->result_size = (size_t)ranks * roll->exchange.bytes;
    roll->results++;
    roll->exchange = (struct hub_exchange){.deadline = WIRE_NEVER};
}

void roll_close(struct hub_roll *roll)
{
    if (!roll->sizer)
        return;
    roll->absent = roll->sizer->ranks - roll->seats_taken;
    if (roll->exchange.shares && roll->exchange.count == roll->seats_taken)
        finish_exchange(roll);
}

muster_status roll_add_share(struct hub_roll *roll, uint32_t rank, const struct wire_reader *share,
                             muster_error *error)
{
    struct hub_exchange *exchange = &roll->exchange;
    struct hub_seat *seat = &roll->seats[rank];
    const uint32_t bytes = share->header.length;
    if (!exchange->shares) {
        exchange->shares = calloc(1, (size_t)seat->ranks * bytes + 1);
        if (!exchange->shares)
            return FAIL_MEMORY(error, "rank 0 has no memory to relay an exchange");
        exchange->bytes = bytes;
        exchange->first = exchange->least_patient = seat;
        exchange->start = clock_now();
    }
    if (bytes != exchange->bytes)
        return FAIL(error, MUSTER_INVALID,
                    "ranks are out of step: in one exchange %s gave %u bytes, %s %u",
                    exchange->first->name, exchange->bytes, seat->name, bytes);
    TRY(roll_check_exchange_can_end(roll, error));

    memcpy(exchange->shares + (size_t)rank * bytes, share->payload, bytes);
    seat->has_shared = true;
    seat->wants_result = share->header.kind == WIRE_SHARE;
    const uint64_t deadline = wire_later(clock_now(), seat->timeout_ns);
    if (deadline < exchange->deadline) {
        exchange->deadline = deadline;
        exchange->least_patient = seat;
    }
    if (++exchange->count + roll->absent == seat->ranks)
        finish_exchange(roll);
    return MUSTER_OK;
}

void roll_name_absentees(const struct hub_roll *roll, muster_error *text)
{
    enum { MOST_NAMED = 8 };
    uint32_t absent = 0;
    for (uint32_t rank = 0; rank < roll->exchange.first->ranks; rank++) {
        const struct hub_seat *seat = &roll->seats[rank];
        if (seat->has_shared || (roll->absent && !*seat->name) || ++absent > MOST_NAMED)
            continue;
        const char *comma = absent > 1 ? "," : "";
        if (*seat->name)
            error_format(text, "%s%s %s", text->text, comma, seat->name);
        else
            error_format(text, "%s%s rank %u (never joined)", text->text, comma, rank);
    }
    if (absent > MOST_NAMED)
        error_format(text, "%s and %u more", text->text, absent - MOST_NAMED);
}

muster_status roll_add_history(struct hub_roll *roll, const struct hub_seat *seat,
                               const struct wire_history *history, muster_error *error)
{
    for (uint64_t back = size_min(history->count, WIRE_HISTORIES); back-- > 0;) {
        const struct hub_history given = {history->latest - back, history->hashes[back], seat};
        struct hub_history *known = &roll->histories[given.collective % COUNT_OF(roll->histories)];
        if (!known->seat || known->collective != given.collective)
            *known = given;
        if (known->hash != given.hash)
            return FAIL(error, MUSTER_INVALID,
                        "%s and %s differ in the count, type, operator, root or kind of their "
                        "collective #%" PRIu64 ", or of an earlier one",
                        known->seat->name, seat->name, given.collective);
    }
    return MUSTER_OK;
}

void roll_free(struct hub_roll *roll)
{
    free(roll->exchange.shares);
    free(roll->result);
}
