/* Lists of calls: where their buffers lie, what they hold, and what they must hold afterwards. */
#include "tests/engine/call_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/api/comm_query.h"
#include "engine/plan/collective.h"

enum { GUARD_BYTES = ARENA_ALIGNMENT, LARGEST_SKEW = 40 * sizeof(uint64_t) };

enum side { SIDE_INPUT, SIDE_OUTPUT, SIDES };

static size_t whole_bytes(const struct call_list *list, const struct test_call *call)
{
    const int shards = collective_buffers(call->operation).is_sharded ? list->job->config.ranks : 1;
    return shards * call->count * type_size(call->type);
}

static struct buffer_range held_by(const struct call_list *list, const struct test_call *call,
                                   int rank, enum side side)
{
    const struct collective_buffers form = collective_buffers(call->operation);
    return collective_buffer_range(side == SIDE_INPUT ? form.input : form.output,
                                   whole_bytes(list, call), rank, list->job->config.ranks,
                                   call->root);
}

static size_t buffer_room(const struct call_list *list, const struct test_call *call)
{
    return size_round_up(whole_bytes(list, call) + LARGEST_SKEW, ARENA_ALIGNMENT) +
           2 * (size_t)GUARD_BYTES;
}

static bool has_room(const struct call_list *list, const struct test_call *call)
{
    return list->count < CALL_LIST_MAX_CALLS &&
           list->end + SIDES * buffer_room(list, call) <= list->job->config.arena_bytes;
}

static struct test_call dependent_on(const struct test_call *previous, struct test_call call)
{
    call.type = previous->type;
    call.count = previous->count;
    call.operation = OPERATION_ALL_REDUCE;
    call.op = MUSTER_MAX;
    call.in_place = call.same_group = false;
    return call;
}

void call_list_add(struct call_list *list, struct test_call call)
{
    if (call.kind == CALL_DEPENDENT)
        call = dependent_on(&list->calls[list->count - 1], call);
    REQUIRE(list->job, has_room(list, &call), "call %d does not fit", list->count);
    call.in_place &= call.kind == CALL_COLLECTIVE;
    list->starts[list->count] = list->end;
    list->calls[list->count++] = call;
    list->end += SIDES * buffer_room(list, &call);
}

/* Zero, a few elements, about a power of two, or anything, with every magnitude equally likely. */
static size_t draw_count(struct rng *rng, size_t most)
{
    const uint64_t shape = rng_below(rng, 16);
    const size_t power = (size_t)1 << rng_below(rng, 64 - __builtin_clzll(most));
    if (shape < 4)
        return shape == 0 ? 0 : size_min(most, 1 + rng_below(rng, 20));
    if (shape < 8)
        return size_min(most, power - 1 + rng_below(rng, 3));
    return shape == 8 ? most - rng_below(rng, most / 8 + 1)
                      : size_min(most, power + rng_below(rng, power));
}

static uint64_t draw_plain_ranks(struct rng *rng, int ranks)
{
    switch (rng_below(rng, 8)) {
    case 0:
        return ALL_RANKS;
    case 1:
        return UINT64_C(1) << rng_below(rng, ranks) % 64;
    default:
        return 0;
    }
}

static struct test_call draw_call(struct rng *rng, int ranks, size_t largest)
{
    struct test_call call = {.kind = rng_one_in(rng, 4) ? CALL_SHIFT : CALL_COLLECTIVE};
    if (call.kind == CALL_COLLECTIVE && !rng_one_in(rng, 4))
        call.operation = rng_below(rng, COLLECTIVE_COUNT);
    call.root = (int)rng_below(rng, ranks);
    if (collective_buffers(call.operation).is_sharded)
        largest = size_max(largest / ranks, sizeof(uint64_t));
    call.type = rng_below(rng, TYPE_COUNT);
    call.op = rng_below(rng, OP_COUNT);
    call.count = draw_count(rng, largest / type_size(call.type));
    call.placement = rng_below(rng, PLACEMENT_COUNT);
    call.in_place = rng_one_in(rng, 2);
    call.same_group = rng_one_in(rng, 3);
    call.plain_inputs = draw_plain_ranks(rng, ranks);
    call.plain_outputs = draw_plain_ranks(rng, ranks);
    call.distance = (int)rng_below(rng, ranks);
    call.uneven = rng_one_in(rng, 2);
    return call;
}

void call_list_add_random(struct call_list *list, struct rng *rng, int calls, size_t largest)
{
    for (int i = 0; i < calls; i++) {
        struct test_call call = draw_call(rng, list->job->config.ranks, largest);
        const struct test_call *previous = list->count > 0 ? &list->calls[list->count - 1] : NULL;
        if (rng_one_in(rng, 6) && previous && previous->kind == CALL_COLLECTIVE &&
            previous->operation == OPERATION_ALL_REDUCE) {
            call.kind = CALL_DEPENDENT;
            call = dependent_on(previous, call);
        }
        if (has_room(list, &call))
            call_list_add(list, call);
    }
}

static char *buffer_of(const struct call_list *list, int index, const struct job_rank *self,
                       enum side side)
{
    if (list->calls[index].kind == CALL_DEPENDENT && side == SIDE_INPUT) {
        index--;
        side = SIDE_OUTPUT;
    }
    const struct test_call *call = &list->calls[index];
    const size_t start = call->in_place ? held_by(list, call, self->rank, side).start : 0;
    if (call->in_place)
        side = SIDE_OUTPUT;
    const uint64_t plain = side == SIDE_INPUT ? call->plain_inputs : call->plain_outputs;
    size_t skew = call->placement == PLACE_ALIGNED ? 0 : 1 + index % 3;
    if (call->placement == PLACE_SCATTERED)
        skew = (index + 3 * self->rank + 7 * side) % (LARGEST_SKEW / sizeof(uint64_t));
    return (plain >> self->rank % 64 & 1 ? self->plain : self->registered) + list->starts[index] +
           side * buffer_room(list, call) + GUARD_BYTES + skew * type_size(call->type) + start;
}

static int sender_to(const struct call_list *list, const struct test_call *call, int rank)
{
    const int ranks = list->job->config.ranks;
    return (rank + ranks - call->distance % ranks) % ranks;
}

/* An output is one span, or one from each rank. */
static int spans_in_output(const struct call_list *list, const struct test_call *call, int rank)
{
    const struct collective_buffers form = collective_buffers(call->operation);
    if (form.output == BUFFER_WHOLE_AT_ROOT && rank != call->root)
        return 0;
    return form.is_sharded && form.output != BUFFER_OWN_SHARD ? list->job->config.ranks : 1;
}

static struct span input_span(const struct call_list *list, int index, int rank)
{
    const struct test_call *call = &list->calls[index];
    const bool reduced = call->kind != CALL_SHIFT && collective_buffers(call->operation).reduces;
    struct span span = {{rng_seed(), list->number * CALL_LIST_MAX_CALLS + index, call->type,
                         call->op, reduced, list->job->config.ranks, false},
                        .rank = rank,
                        .count =
                            held_by(list, call, rank, SIDE_INPUT).bytes / type_size(call->type)};
    if (call->kind == CALL_SHIFT && call->uneven)
        span.count = call->count * ((rank + index) % 4) / 3;
    return span;
}

/* A dependent call repeats the result of the call before it. */
static struct span output_span(const struct call_list *list, int index, int rank, int number)
{
    index -= list->calls[index].kind == CALL_DEPENDENT;
    const struct test_call *call = &list->calls[index];
    if (call->kind == CALL_SHIFT)
        return input_span(list, index, sender_to(list, call, rank));
    const struct collective_buffers form = collective_buffers(call->operation);
    struct span span =
        input_span(list, index, form.input == BUFFER_WHOLE_AT_ROOT ? call->root : number);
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
static struct span guard_of(int index, const struct job_rank *self)
{
    return verifiable_guard((uint64_t)index * TEST_JOB_MAX_RANKS + self->rank, GUARD_BYTES);
}

/* What the guard bands enclose: the output, and in place the input too. */
static struct buffer_range guarded(const struct call_list *list, int index,
                                   const struct job_rank *self)
{
    const struct test_call *call = &list->calls[index];
    const uintptr_t output = (uintptr_t)buffer_of(list, index, self, SIDE_OUTPUT);
    const struct span span = output_span(list, index, self->rank, 0);
    if (call->in_place)
        return (struct buffer_range){output - held_by(list, call, self->rank, SIDE_OUTPUT).start,
                                     whole_bytes(list, call)};
    return (struct buffer_range){output,
                                 span_bytes(&span) * spans_in_output(list, call, self->rank)};
}

static bool keeps_input(const struct test_call *call)
{
    return !call->in_place && call->kind != CALL_DEPENDENT;
}

static void fill_call(struct call_list *list, int index, const struct job_rank *self)
{
    struct test_job *job = list->job;
    const struct verifiable_ops *ops = job->verifiable;
    const struct span guard = guard_of(index, self);
    const struct span input = input_span(list, index, self->rank);
    const struct buffer_range inside = guarded(list, index, self);
    char *output = buffer_of(list, index, self, SIDE_OUTPUT);
    REQUIRE_OK(job,
               ops->fill((char *)inside.start - GUARD_BYTES, &guard, self->stream, &job->error));
    REQUIRE_OK(job,
               ops->fill((char *)inside.start + inside.bytes, &guard, self->stream, &job->error));
    for (int i = 0; i < spans_in_output(list, &list->calls[index], self->rank); i++) {
        const struct span result = output_span(list, index, self->rank, i);
        REQUIRE_OK(
            job, ops->poison(output + i * span_bytes(&result), &result, self->stream, &job->error));
    }
    if (list->calls[index].kind != CALL_DEPENDENT)
        REQUIRE_OK(job, ops->fill(buffer_of(list, index, self, SIDE_INPUT), &input, self->stream,
                                  &job->error));
}

void call_list_fill(struct call_list *list)
{
    list->number++;
    for (int i = 0; i < list->job->count; i++) {
        const struct job_rank *self = test_job_select(list->job, i);
        for (int index = 0; index < list->count; index++)
            fill_call(list, index, self);
    }
    test_job_sync(list->job);
}

static muster_error describe_call(const struct call_list *list, int index)
{
    const char *const kinds[] = {operation_names[list->calls[index].operation], "shift",
                                 "dependent"};
    static const char *const placements[PLACEMENT_COUNT] = {"aligned", "shifted alike",
                                                            "scattered"};
    const struct test_call *call = &list->calls[index];
    muster_error said;
    snprintf(said.text, sizeof said.text,
             "list %" PRIu64
             ", call %d: %s of %zu %s, %s, root %d, distance %d, %s%s%s%s, plain inputs "
             "%#" PRIx64 " and outputs %#" PRIx64,
             list->number, index, kinds[call->kind], call->count, type_names[call->type],
             op_names[call->op], call->root, call->distance, placements[call->placement],
             call->in_place ? ", in place" : "", call->uneven ? ", uneven" : "",
             call->same_group ? ", grouped" : "", call->plain_inputs, call->plain_outputs);
    return said;
}

/* Prints the whole list, because one call's fault may show in another call. */
static void require_healthy(const struct call_list *list, const struct job_rank *self)
{
    const muster_status status = muster_comm_status(self->comm);
    for (int index = 0; index < list->count && status != MUSTER_OK; index++)
        fprintf(stderr, "%s\n", describe_call(list, index).text);
    REQUIRE_COMM(list->job, self, status);
}

static bool obeys(const char *method, const char *setting)
{
    if (!setting || strstr(method, setting))
        return true;
    return strcmp(setting, "Simple") == 0 && strstr(method, "zero-copy");
}

static void require_method(const struct call_list *list, int index, const struct job_rank *self)
{
    const struct test_job *job = list->job;
    const struct test_call *call = &list->calls[index];
    const char *method = comm_query_last_method(self->comm);
    bool right =
        call->kind == CALL_SHIFT || call->count == 0 || strcmp(method, "send") == 0 ||
        ((call->operation != OPERATION_ALL_REDUCE || obeys(method, job->config.algorithm)) &&
         obeys(method, job->config.protocol));
    if (call->method && (test_job_has_zero_copy(job) || !strstr(call->method, "zero-copy")))
        right &= strcmp(method, call->method) == 0;
    REQUIRE(job, right, "rank %d chose %s\n  %s", self->rank, method,
            describe_call(list, index).text);
}

static muster_status call_collective(const struct test_call *call, const struct job_rank *self,
                                     const void *input, void *output)
{
    muster_comm *comm = self->comm;
    const uint64_t scalar = verifiable_scalar(&(struct pattern){.type = call->type}, self->rank);
    const size_t bytes = call->count * type_size(call->type);
    switch (call->operation) {
    case OPERATION_ALL_GATHER:
        return muster_all_gather(comm, input, output, bytes, self->stream);
    case OPERATION_REDUCE_SCATTER:
        return muster_reduce_scatter(comm, input, output, call->count, call->type, call->op,
                                     &scalar, self->stream);
    case OPERATION_ALLTOALL:
        return muster_alltoall(comm, input, output, bytes, self->stream);
    case OPERATION_BROADCAST:
        return muster_broadcast(comm, input, output, bytes, call->root, self->stream);
    case OPERATION_REDUCE:
        return muster_reduce(comm, input, output, call->count, call->type, call->op, &scalar,
                             call->root, self->stream);
    case OPERATION_GATHER:
        return muster_gather(comm, input, output, bytes, call->root, self->stream);
    case OPERATION_SCATTER:
        return muster_scatter(comm, input, output, bytes, call->root, self->stream);
    default:
        return muster_all_reduce(comm, input, output, call->count, call->type, call->op, &scalar,
                                 self->stream);
    }
}

/* Odd ranks pass NULL for a buffer that they do not use. */
static void post_collective(struct call_list *list, int index, const struct job_rank *self)
{
    const struct test_call *call = &list->calls[index];
    char *buffers[SIDES] = {0};
    for (int side = 0; side < SIDES; side++)
        if (self->rank % 2 == 0 || held_by(list, call, self->rank, side).bytes > 0)
            buffers[side] = buffer_of(list, index, self, side);
    const muster_status status =
        call_collective(call, self, buffers[SIDE_INPUT], buffers[SIDE_OUTPUT]);
    require_healthy(list, self);
    REQUIRE_COMM(list->job, self, status);
    require_method(list, index, self);
}

static void post_message(struct call_list *list, int index, const struct job_rank *self,
                         enum side side)
{
    const struct span span = side == SIDE_INPUT ? input_span(list, index, self->rank)
                                                : output_span(list, index, self->rank, 0);
    const int ahead = (self->rank + list->calls[index].distance) % list->job->config.ranks;
    char *buffer = buffer_of(list, index, self, side);
    REQUIRE_COMM(list->job, self,
                 side == SIDE_INPUT
                     ? muster_send(self->comm, buffer, span_bytes(&span), ahead, self->stream)
                     : muster_recv(self->comm, buffer, span_bytes(&span), span.rank, self->stream));
}

/* Even ranks name all their sends first and odd ranks their receives, which must not matter. */
static void post_calls(struct call_list *list, int first, int end, const struct job_rank *self)
{
    for (int pass = 0; pass < SIDES; pass++) {
        for (int index = first; index < end; index++) {
            if (list->calls[index].kind == CALL_SHIFT)
                post_message(list, index, self, (pass + self->rank) % SIDES);
            else if (pass == 0)
                post_collective(list, index, self);
        }
    }
}

void call_list_post(struct call_list *list, const struct job_rank *self)
{
    post_calls(list, 0, list->count, self);
}

/* A lone call needs no group, unless it would block the thread that drives its peers. */
static void launch_group(struct call_list *list, int first, int end)
{
    struct test_job *job = list->job;
    const bool lone = end == first + 1;
    const bool shifts = list->calls[first].kind == CALL_SHIFT;
    const bool grouped = !lone || shifts || (!job->config.gpu && job->count > 1);
    muster_comm *comms[TEST_JOB_MAX_RANKS];
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = &job->locals[i];
        comms[i] = self->comm;
        require_healthy(list, self);
        if (grouped)
            REQUIRE_COMM(job, self, muster_group_begin(self->comm));
        post_calls(list, first, end, self);
    }
    const muster_status status = grouped ? muster_group_end(comms, job->count) : MUSTER_OK;
    for (int i = 0; i < job->count; i++) {
        require_healthy(list, &job->locals[i]);
        REQUIRE_COMM(job, &job->locals[i], status);
        if (lone && shifts)
            require_method(list, first, &job->locals[i]);
    }
}

void call_list_launch(struct call_list *list)
{
    for (int first = 0, end = 1; first < list->count; first = end++) {
        while (end < list->count && list->calls[end].same_group)
            end++;
        launch_group(list, first, end);
    }
}

static void check_span(struct call_list *list, int index, const struct job_rank *self,
                       const char *what, const char *memory, struct span span)
{
    struct test_job *job = list->job;
    REQUIRE_OK(job,
               job->verifiable->check(self->scratch, memory, &span, self->stream, &job->error));
    for (bool idle = false; !idle;)
        REQUIRE_OK(job, job->device->stream_query(self->stream, &idle, &job->error));
    const struct wrong_elements verdict = job->verifiable->verdict(self->scratch);
    REQUIRE(job, verdict.wrong == 0,
            "rank %d's %s has %" PRIu64 " wrong elements; element %" PRIu64 " is %#" PRIx64
            ", not %#" PRIx64 "\n  %s",
            self->rank, what, verdict.wrong, verdict.index, verdict.found, verdict.expected,
            describe_call(list, index).text);
}

static void check_call(struct call_list *list, int index, const struct job_rank *self)
{
    const struct span guard = guard_of(index, self);
    const struct buffer_range inside = guarded(list, index, self);
    const char *output = buffer_of(list, index, self, SIDE_OUTPUT);
    for (int i = 0; i < spans_in_output(list, &list->calls[index], self->rank); i++) {
        const struct span result = output_span(list, index, self->rank, i);
        check_span(list, index, self, "output", output + i * span_bytes(&result), result);
    }
    check_span(list, index, self, "lower guard", (char *)inside.start - GUARD_BYTES, guard);
    check_span(list, index, self, "upper guard", (char *)inside.start + inside.bytes, guard);
    if (keeps_input(&list->calls[index]))
        check_span(list, index, self, "input", buffer_of(list, index, self, SIDE_INPUT),
                   input_span(list, index, self->rank));
}

void call_list_check(struct call_list *list)
{
    test_job_sync(list->job);
    for (int i = 0; i < list->job->count; i++) {
        const struct job_rank *self = test_job_select(list->job, i);
        require_healthy(list, self);
        for (int index = 0; index < list->count; index++)
            check_call(list, index, self);
    }
}

void call_list_run(struct call_list *list)
{
    call_list_fill(list);
    call_list_launch(list);
    call_list_check(list);
    list->count = 0;
    list->end = 0;
}

void call_list_run_array(struct test_job *job, const void *context)
{
    struct call_list list = {.job = job};
    for (const struct test_call *call = context; call->count > 0; call++) {
        if (!has_room(&list, call))
            call_list_run(&list);
        call_list_add(&list, *call);
    }
    call_list_run(&list);
}

void call_list_run_random(struct test_job *job, const void *context)
{
    const struct random_lists *wanted = context;
    struct rng rng = rng_create(wanted->stream);
    struct call_list list = {.job = job};
    for (int i = 0; i < wanted->lists; i++) {
        call_list_add_random(&list, &rng, wanted->calls, wanted->largest);
        call_list_run(&list);
    }
}
