/* Rounds of calls: where their buffers lie, what they hold, and what they must hold afterwards. */
#include "tests/engine/round.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/api/inspect.h"
#include "engine/plan/collective.h"

enum { GUARD_BYTES = ARENA_ALIGNMENT, LARGEST_SKEW = 40 * sizeof(uint64_t) };

enum side { SIDE_INPUT, SIDE_OUTPUT, SIDES };

static size_t whole_bytes(const struct round *round, const struct call *call)
{
    const int shares =
        collective_buffers(call->operation).is_sharded ? round->team->config.ranks : 1;
    return shares * call->count * type_size(call->type);
}

static struct buffer_range held_by(const struct round *round, const struct call *call, int rank,
                                   enum side side)
{
    const struct collective_buffers form = collective_buffers(call->operation);
    return collective_buffer_range(side == SIDE_INPUT ? form.input : form.output,
                                   whole_bytes(round, call), rank, round->team->config.ranks,
                                   call->root);
}

static size_t buffer_room(const struct round *round, const struct call *call)
{
    return size_round_up(whole_bytes(round, call) + LARGEST_SKEW, ARENA_ALIGNMENT) +
           2 * (size_t)GUARD_BYTES;
}

static bool has_room(const struct round *round, const struct call *call)
{
    return round->count < ROUND_MAX_CALLS &&
           round->end + SIDES * buffer_room(round, call) <= round->team->config.arena_bytes;
}

static struct call relay_of(const struct call *previous, struct call call)
{
    call.type = previous->type;
    call.count = previous->count;
    call.operation = OPERATION_ALL_REDUCE;
    call.op = MUSTER_MAX;
    call.in_place = call.joins = false;
    return call;
}

void round_add(struct round *round, struct call call)
{
    if (call.kind == CALL_RELAY)
        call = relay_of(&round->calls[round->count - 1], call);
    REQUIRE(round->team, has_room(round, &call), "call %d does not fit", round->count);
    call.in_place &= call.kind == CALL_COLLECTIVE;
    round->starts[round->count] = round->end;
    round->calls[round->count++] = call;
    round->end += SIDES * buffer_room(round, &call);
}

/* Zero, a few elements, about a power of two, or anything, with every magnitude equally likely. */
static size_t draw_count(struct dice *dice, size_t most)
{
    const uint64_t shape = dice_below(dice, 16);
    const size_t power = (size_t)1 << dice_below(dice, 64 - __builtin_clzll(most));
    if (shape < 4)
        return shape == 0 ? 0 : size_min(most, 1 + dice_below(dice, 20));
    if (shape < 8)
        return size_min(most, power - 1 + dice_below(dice, 3));
    return shape == 8 ? most - dice_below(dice, most / 8 + 1)
                      : size_min(most, power + dice_below(dice, power));
}

static uint64_t draw_plain_ranks(struct dice *dice, int ranks)
{
    switch (dice_below(dice, 8)) {
    case 0:
        return ALL_RANKS;
    case 1:
        return UINT64_C(1) << dice_below(dice, ranks) % 64;
    default:
        return 0;
    }
}

static struct call draw_call(struct dice *dice, int ranks, size_t largest)
{
    struct call call = {.kind = dice_one_in(dice, 4) ? CALL_SHIFT : CALL_COLLECTIVE};
    if (call.kind == CALL_COLLECTIVE && !dice_one_in(dice, 4))
        call.operation = dice_below(dice, COLLECTIVE_COUNT);
    call.root = (int)dice_below(dice, ranks);
    if (collective_buffers(call.operation).is_sharded)
        largest = size_max(largest / ranks, sizeof(uint64_t));
    call.type = dice_below(dice, TYPE_COUNT);
    call.op = dice_below(dice, OP_COUNT);
    call.count = draw_count(dice, largest / type_size(call.type));
    call.placing = dice_below(dice, PLACINGS);
    call.in_place = dice_one_in(dice, 2);
    call.joins = dice_one_in(dice, 3);
    call.plain_inputs = draw_plain_ranks(dice, ranks);
    call.plain_outputs = draw_plain_ranks(dice, ranks);
    call.distance = (int)dice_below(dice, ranks);
    call.uneven = dice_one_in(dice, 2);
    return call;
}

void round_draw(struct round *round, struct dice *dice, int calls, size_t largest)
{
    for (int i = 0; i < calls; i++) {
        struct call call = draw_call(dice, round->team->config.ranks, largest);
        const struct call *previous = round->count > 0 ? &round->calls[round->count - 1] : NULL;
        if (dice_one_in(dice, 6) && previous && previous->kind == CALL_COLLECTIVE &&
            previous->operation == OPERATION_ALL_REDUCE) {
            call.kind = CALL_RELAY;
            call = relay_of(previous, call);
        }
        if (has_room(round, &call))
            round_add(round, call);
    }
}

static char *buffer_of(const struct round *round, int index, const struct player *player,
                       enum side side)
{
    if (round->calls[index].kind == CALL_RELAY && side == SIDE_INPUT) {
        index--;
        side = SIDE_OUTPUT;
    }
    const struct call *call = &round->calls[index];
    const size_t start = call->in_place ? held_by(round, call, player->rank, side).start : 0;
    if (call->in_place)
        side = SIDE_OUTPUT;
    const uint64_t plain = side == SIDE_INPUT ? call->plain_inputs : call->plain_outputs;
    size_t skew = call->placing == PLACE_ALIGNED ? 0 : 1 + index % 3;
    if (call->placing == PLACE_SCATTERED)
        skew = (index + 3 * player->rank + 7 * side) % (LARGEST_SKEW / sizeof(uint64_t));
    return (plain >> player->rank % 64 & 1 ? player->plain : player->registered) +
           round->starts[index] + side * buffer_room(round, call) + GUARD_BYTES +
           skew * type_size(call->type) + start;
}

static int sender_to(const struct round *round, const struct call *call, int rank)
{
    const int ranks = round->team->config.ranks;
    return (rank + ranks - call->distance % ranks) % ranks;
}

/* An output is one span, or one from each rank. */
static int spans_in_output(const struct round *round, const struct call *call, int rank)
{
    const struct collective_buffers form = collective_buffers(call->operation);
    if (form.output == BUFFER_WHOLE_AT_ROOT && rank != call->root)
        return 0;
    return form.is_sharded && form.output != BUFFER_OWN_SHARD ? round->team->config.ranks : 1;
}

static struct span input_span(const struct round *round, int index, int rank)
{
    const struct call *call = &round->calls[index];
    const bool reduced = call->kind != CALL_SHIFT && collective_buffers(call->operation).reduces;
    struct span span = {{dice_seed(), round->number * ROUND_MAX_CALLS + index, call->type, call->op,
                         reduced, round->team->config.ranks, false},
                        .rank = rank,
                        .count =
                            held_by(round, call, rank, SIDE_INPUT).bytes / type_size(call->type)};
    if (call->kind == CALL_SHIFT && call->uneven)
        span.count = call->count * ((rank + index) % 4) / 3;
    return span;
}

/* A relay repeats the result of the call before it. */
static struct span output_span(const struct round *round, int index, int rank, int number)
{
    index -= round->calls[index].kind == CALL_RELAY;
    const struct call *call = &round->calls[index];
    if (call->kind == CALL_SHIFT)
        return input_span(round, index, sender_to(round, call, rank));
    const struct collective_buffers form = collective_buffers(call->operation);
    struct span span =
        input_span(round, index, form.input == BUFFER_WHOLE_AT_ROOT ? call->root : number);
    span.rank = form.reduces ? SPAN_RESULT : span.rank;
    span.first = form.is_sharded && form.input != BUFFER_OWN_SHARD ? rank * call->count : 0;
    span.count = call->count;
    return span;
}

static size_t span_bytes(const struct span *span)
{
    return span->count * type_size(span->pattern.type);
}

/* Differs by rank, or an overrun that copied a peer's band would not show. */
static struct span guard_of(int index, const struct player *player)
{
    return verifiable_guard((uint64_t)index * TEAM_MAX_RANKS + player->rank, GUARD_BYTES);
}

/* What the guard bands enclose: the output, and in place the input too. */
static struct buffer_range guarded(const struct round *round, int index,
                                   const struct player *player)
{
    const struct call *call = &round->calls[index];
    const uintptr_t output = (uintptr_t)buffer_of(round, index, player, SIDE_OUTPUT);
    const struct span span = output_span(round, index, player->rank, 0);
    if (call->in_place)
        return (struct buffer_range){output - held_by(round, call, player->rank, SIDE_OUTPUT).start,
                                     whole_bytes(round, call)};
    return (struct buffer_range){output,
                                 span_bytes(&span) * spans_in_output(round, call, player->rank)};
}

static bool keeps_input(const struct call *call)
{
    return !call->in_place && call->kind != CALL_RELAY;
}

static void fill_call(struct round *round, int index, const struct player *player)
{
    struct team *team = round->team;
    const struct verifiable_ops *ops = team->verifiable;
    const struct span guard = guard_of(index, player);
    const struct span input = input_span(round, index, player->rank);
    const struct buffer_range inside = guarded(round, index, player);
    char *output = buffer_of(round, index, player, SIDE_OUTPUT);
    REQUIRE_OK(team,
               ops->fill((char *)inside.start - GUARD_BYTES, &guard, player->stream, &team->error));
    REQUIRE_OK(
        team, ops->fill((char *)inside.start + inside.bytes, &guard, player->stream, &team->error));
    for (int i = 0; i < spans_in_output(round, &round->calls[index], player->rank); i++) {
        const struct span result = output_span(round, index, player->rank, i);
        REQUIRE_OK(team, ops->poison(output + i * span_bytes(&result), &result, player->stream,
                                     &team->error));
    }
    if (round->calls[index].kind != CALL_RELAY)
        REQUIRE_OK(team, ops->fill(buffer_of(round, index, player, SIDE_INPUT), &input,
                                   player->stream, &team->error));
}

void round_fill(struct round *round)
{
    round->number++;
    for (int i = 0; i < round->team->count; i++) {
        const struct player *player = team_player(round->team, i);
        for (int index = 0; index < round->count; index++)
            fill_call(round, index, player);
    }
    team_settle(round->team);
}

static muster_error describe_call(const struct round *round, int index)
{
    const char *const kinds[] = {operation_names[round->calls[index].operation], "shift", "relay"};
    static const char *const placings[PLACINGS] = {"aligned", "shifted alike", "scattered"};
    const struct call *call = &round->calls[index];
    muster_error said;
    snprintf(said.text, sizeof said.text,
             "round %" PRIu64
             ", call %d: %s of %zu %s, %s, root %d, distance %d, %s%s%s%s, plain inputs "
             "%#" PRIx64 " and outputs %#" PRIx64,
             round->number, index, kinds[call->kind], call->count, type_names[call->type],
             op_names[call->op], call->root, call->distance, placings[call->placing],
             call->in_place ? ", in place" : "", call->uneven ? ", uneven" : "",
             call->joins ? ", grouped" : "", call->plain_inputs, call->plain_outputs);
    return said;
}

/* Prints the whole round, because one call's fault may surface in another. */
static void require_healthy(const struct round *round, const struct player *player)
{
    const muster_status status = muster_comm_status(player->comm);
    for (int index = 0; index < round->count && status != MUSTER_OK; index++)
        fprintf(stderr, "%s\n", describe_call(round, index).text);
    REQUIRE_COMM(round->team, player, status);
}

static bool obeys(const char *method, const char *setting)
{
    if (!setting || strstr(method, setting))
        return true;
    return strcmp(setting, "Simple") == 0 && strstr(method, "zero-copy");
}

static void require_method(const struct round *round, int index, const struct player *player)
{
    const struct team *team = round->team;
    const struct call *call = &round->calls[index];
    const char *method = inspect_last_method(player->comm);
    bool right =
        call->kind == CALL_SHIFT || call->count == 0 || strcmp(method, "send") == 0 ||
        ((call->operation != OPERATION_ALL_REDUCE || obeys(method, team->config.algorithm)) &&
         obeys(method, team->config.protocol));
    if (call->method && (team_is_direct(team) || !strstr(call->method, "zero-copy")))
        right &= strcmp(method, call->method) == 0;
    REQUIRE(team, right, "rank %d chose %s\n  %s", player->rank, method,
            describe_call(round, index).text);
}

static muster_status call_collective(const struct call *call, const struct player *player,
                                     const void *input, void *output)
{
    muster_comm *comm = player->comm;
    const uint64_t scalar = verifiable_scalar(&(struct pattern){.type = call->type}, player->rank);
    const size_t bytes = call->count * type_size(call->type);
    switch (call->operation) {
    case OPERATION_ALL_GATHER:
        return muster_all_gather(comm, input, output, bytes, player->stream);
    case OPERATION_REDUCE_SCATTER:
        return muster_reduce_scatter(comm, input, output, call->count, call->type, call->op,
                                     &scalar, player->stream);
    case OPERATION_ALLTOALL:
        return muster_alltoall(comm, input, output, bytes, player->stream);
    case OPERATION_BROADCAST:
        return muster_broadcast(comm, input, output, bytes, call->root, player->stream);
    case OPERATION_REDUCE:
        return muster_reduce(comm, input, output, call->count, call->type, call->op, &scalar,
                             call->root, player->stream);
    case OPERATION_GATHER:
        return muster_gather(comm, input, output, bytes, call->root, player->stream);
    case OPERATION_SCATTER:
        return muster_scatter(comm, input, output, bytes, call->root, player->stream);
    default:
        return muster_all_reduce(comm, input, output, call->count, call->type, call->op, &scalar,
                                 player->stream);
    }
}

/* Odd ranks pass NULL for a buffer that they do not use. */
static void post_collective(struct round *round, int index, const struct player *player)
{
    const struct call *call = &round->calls[index];
    char *buffers[SIDES] = {0};
    for (int side = 0; side < SIDES; side++)
        if (player->rank % 2 == 0 || held_by(round, call, player->rank, side).bytes > 0)
            buffers[side] = buffer_of(round, index, player, side);
    const muster_status status =
        call_collective(call, player, buffers[SIDE_INPUT], buffers[SIDE_OUTPUT]);
    require_healthy(round, player);
    REQUIRE_COMM(round->team, player, status);
    require_method(round, index, player);
}

static void post_message(struct round *round, int index, const struct player *player,
                         enum side side)
{
    const struct span span = side == SIDE_INPUT ? input_span(round, index, player->rank)
                                                : output_span(round, index, player->rank, 0);
    const int ahead = (player->rank + round->calls[index].distance) % round->team->config.ranks;
    char *buffer = buffer_of(round, index, player, side);
    REQUIRE_COMM(
        round->team, player,
        side == SIDE_INPUT
            ? muster_send(player->comm, buffer, span_bytes(&span), ahead, player->stream)
            : muster_recv(player->comm, buffer, span_bytes(&span), span.rank, player->stream));
}

/* Even ranks name all their sends first and odd ranks their receives, which must not matter. */
static void post_calls(struct round *round, int first, int end, const struct player *player)
{
    for (int pass = 0; pass < SIDES; pass++) {
        for (int index = first; index < end; index++) {
            if (round->calls[index].kind == CALL_SHIFT)
                post_message(round, index, player, (pass + player->rank) % SIDES);
            else if (pass == 0)
                post_collective(round, index, player);
        }
    }
}

void round_post(struct round *round, const struct player *player)
{
    post_calls(round, 0, round->count, player);
}

/* A lone call needs no group, unless it would block the thread that drives its peers. */
static void launch_group(struct round *round, int first, int end)
{
    struct team *team = round->team;
    const bool lone = end == first + 1;
    const bool shifts = round->calls[first].kind == CALL_SHIFT;
    const bool grouped = !lone || shifts || (!team->config.gpu && team->count > 1);
    muster_comm *comms[TEAM_MAX_RANKS];
    for (int i = 0; i < team->count; i++) {
        const struct player *player = &team->players[i];
        comms[i] = player->comm;
        require_healthy(round, player);
        if (grouped)
            REQUIRE_COMM(team, player, muster_group_begin(player->comm));
        post_calls(round, first, end, player);
    }
    const muster_status status = grouped ? muster_group_end(comms, team->count) : MUSTER_OK;
    for (int i = 0; i < team->count; i++) {
        require_healthy(round, &team->players[i]);
        REQUIRE_COMM(team, &team->players[i], status);
        if (lone && shifts)
            require_method(round, first, &team->players[i]);
    }
}

void round_launch(struct round *round)
{
    for (int first = 0, end = 1; first < round->count; first = end++) {
        while (end < round->count && round->calls[end].joins)
            end++;
        launch_group(round, first, end);
    }
}

static void check_span(struct round *round, int index, const struct player *player,
                       const char *what, const char *memory, struct span span)
{
    struct team *team = round->team;
    REQUIRE_OK(team, team->verifiable->check(player->scratch, memory, &span, player->stream,
                                             &team->error));
    for (bool idle = false; !idle;)
        REQUIRE_OK(team, team->device->stream_query(player->stream, &idle, &team->error));
    const struct wrong_elements verdict = team->verifiable->verdict(player->scratch);
    REQUIRE(team, verdict.wrong == 0,
            "rank %d's %s has %" PRIu64 " wrong elements; element %" PRIu64 " is %#" PRIx64
            ", not %#" PRIx64 "\n  %s",
            player->rank, what, verdict.wrong, verdict.index, verdict.found, verdict.expected,
            describe_call(round, index).text);
}

static void check_call(struct round *round, int index, const struct player *player)
{
    const struct span guard = guard_of(index, player);
    const struct buffer_range inside = guarded(round, index, player);
    const char *output = buffer_of(round, index, player, SIDE_OUTPUT);
    for (int i = 0; i < spans_in_output(round, &round->calls[index], player->rank); i++) {
        const struct span result = output_span(round, index, player->rank, i);
        check_span(round, index, player, "output", output + i * span_bytes(&result), result);
    }
    check_span(round, index, player, "lower guard", (char *)inside.start - GUARD_BYTES, guard);
    check_span(round, index, player, "upper guard", (char *)inside.start + inside.bytes, guard);
    if (keeps_input(&round->calls[index]))
        check_span(round, index, player, "input", buffer_of(round, index, player, SIDE_INPUT),
                   input_span(round, index, player->rank));
}

void round_check(struct round *round)
{
    team_settle(round->team);
    for (int i = 0; i < round->team->count; i++) {
        const struct player *player = team_player(round->team, i);
        require_healthy(round, player);
        for (int index = 0; index < round->count; index++)
            check_call(round, index, player);
    }
}

void round_play(struct round *round)
{
    round_fill(round);
    round_launch(round);
    round_check(round);
    round->count = 0;
    round->end = 0;
}

void play_calls(struct team *team, const void *context)
{
    struct round round = {.team = team};
    for (const struct call *call = context; call->count > 0; call++) {
        if (!has_room(&round, call))
            round_play(&round);
        round_add(&round, *call);
    }
    round_play(&round);
}

void play_random_rounds(struct team *team, const void *context)
{
    const struct random_rounds *wanted = context;
    struct dice dice = dice_for(wanted->stream);
    struct round round = {.team = team};
    for (int i = 0; i < wanted->rounds; i++) {
        round_draw(&round, &dice, wanted->calls, wanted->largest);
        round_play(&round);
    }
}
