/*
 * One rank changes one argument of one call, among correct calls. No call may then succeed with
 * data of another call, or of a rank that called it otherwise. In the end every rank has failed.
 */
#include <string.h>

#include "common/clock.h"
#include "engine/comm.h"
#include "tests/engine/test_job.h"
#include "tests/support/rng.h"

TestSuite(property_mismatch, .timeout = 240);
TestSuite(gpu_property_mismatch, .timeout = 240);
TestSuite(slow_mismatch, .timeout = 600);

/* The last call is an all_reduce, which no rank can finish alone. */
enum { BAD_CALL = 3, CALLS = 12, MAX_RANKS = 9 };

/* A p2p op is a send to the next rank and a receive from the one before. */
struct arguments {
    enum operation operation;
    size_t count; /* of one shard */
    muster_type type;
    muster_op op;
    int root;
};

struct program {
    int ranks;
    size_t room;        /* of one buffer */
    bool only_switched; /* all calls are of the kinds that NVLS has */
    struct arguments calls[CALLS];
    int culprit;
    struct arguments bad_call;
};

static const muster_type unsigned_types[] = {MUSTER_UINT8, MUSTER_UINT32, MUSTER_UINT64};

static bool reduces(enum operation operation)
{
    return operation != OPERATION_P2P && collective_buffers(operation).reduces;
}

static bool has_root(enum operation operation)
{
    return operation != OPERATION_P2P && collective_has_root(operation);
}

static size_t bytes_of(const struct arguments *call)
{
    return call->count * type_size(call->type);
}

static bool agree(const struct arguments *a, const struct arguments *b)
{
    return a->operation == b->operation && bytes_of(a) == bytes_of(b) &&
           (!has_root(a->operation) || a->root == b->root) &&
           (!reduces(a->operation) || (a->type == b->type && a->op == b->op));
}

/* Every magnitude is equally likely, so that ranks often choose different methods. */
static size_t draw_count(struct rng *rng, const struct program *program)
{
    const size_t most = program->room / program->ranks / sizeof(uint64_t);
    return 1 + rng_below(rng, size_max(1, most >> rng_below(rng, 16)));
}

static struct arguments draw_call(struct rng *rng, const struct program *program)
{
    struct arguments call = {.operation = rng_below(rng, COLLECTIVE_COUNT + 1)};
    call.count = draw_count(rng, program);
    call.type = unsigned_types[rng_below(rng, COUNT_OF(unsigned_types))];
    call.op = rng_one_in(rng, 2) ? MUSTER_SUM : MUSTER_MAX;
    call.root = (int)rng_below(rng, program->ranks);
    if (program->only_switched) {
        call.operation =
            rng_one_in(rng, 2) ? OPERATION_ALL_REDUCE : rng_below(rng, OPERATION_ALLTOALL);
        call.type = call.type == MUSTER_UINT8 ? MUSTER_UINT32 : call.type;
    }
    return call;
}

static struct arguments change_one_argument(struct rng *rng, const struct program *program,
                                            struct arguments call)
{
    const struct arguments other = draw_call(rng, program);
    switch (rng_below(rng, 7)) {
    case 0:
        call.count = other.count;
        break;
    case 1:
        call.count = rng_one_in(rng, 2) ? 0 : call.count - 1;
        break;
    case 2:
        call.type = rng_below(rng, TYPE_COUNT);
        break;
    case 3:
        call.op = rng_below(rng, MUSTER_MULSUM);
        break;
    case 4:
        if (call.operation != OPERATION_P2P && other.operation != OPERATION_P2P)
            call.operation = other.operation;
        break;
    default:
        call.root = other.root;
    }
    return call;
}

/* Calls often repeat the one before, since only then could stale data pass for theirs. */
static void draw_program(struct rng *rng, struct program *program)
{
    for (int i = 0; i < CALLS; i++)
        program->calls[i] =
            i > 0 && !rng_one_in(rng, 3) ? program->calls[i - 1] : draw_call(rng, program);
    if (program->calls[BAD_CALL].operation == OPERATION_P2P)
        program->calls[CALLS - 2] = program->calls[BAD_CALL];
    program->calls[CALLS - 1] = (struct arguments){OPERATION_ALL_REDUCE, 1, .type = MUSTER_UINT32};
    program->culprit = (int)rng_below(rng, program->ranks);
    do
        program->bad_call = change_one_argument(rng, program, program->calls[BAD_CALL]);
    while (agree(&program->bad_call, &program->calls[BAD_CALL]) ||
           (program->only_switched &&
            !multicast_reduces(program->bad_call.type, program->bad_call.op)));
}

static const struct arguments *call_of(const struct program *program, int rank, int index)
{
    return rank == program->culprit && index == BAD_CALL ? &program->bad_call
                                                         : &program->calls[index];
}

static uint8_t input_byte(int rank, int index, size_t offset)
{
    return (uint8_t)hash_word(hash_word(HASH_START, rank * CALLS + index), offset);
}

static muster_status make_call(const struct job_rank *self, int ranks, const struct arguments *call,
                               const char *input, char *output)
{
    muster_comm *comm = self->comm;
    void *stream = self->stream;
    const size_t bytes = bytes_of(call);
    switch (call->operation) {
    case OPERATION_ALL_REDUCE:
        return muster_all_reduce(comm, input, output, call->count, call->type, call->op, NULL,
                                 stream);
    case OPERATION_REDUCE_SCATTER:
        return muster_reduce_scatter(comm, input, output, call->count, call->type, call->op, NULL,
                                     stream);
    case OPERATION_REDUCE:
        return muster_reduce(comm, input, output, call->count, call->type, call->op, NULL,
                             call->root, stream);
    case OPERATION_ALL_GATHER:
        return muster_all_gather(comm, input, output, bytes, stream);
    case OPERATION_ALLTOALL:
        return muster_alltoall(comm, input, output, bytes, stream);
    case OPERATION_BROADCAST:
        return muster_broadcast(comm, input, output, bytes, call->root, stream);
    case OPERATION_GATHER:
        return muster_gather(comm, input, output, bytes, call->root, stream);
    case OPERATION_SCATTER:
        return muster_scatter(comm, input, output, bytes, call->root, stream);
    default:
        (void)muster_group_begin(comm);
        (void)muster_send(comm, input, bytes, (self->rank + 1) % ranks, stream);
        (void)muster_recv(comm, output, bytes, (self->rank + ranks - 1) % ranks, stream);
        return muster_group_end(&comm, 1);
    }
}

/* One call that has succeeded on one rank. */
struct call_result {
    const struct test_job *job;
    const struct program *program;
    int rank;
    int index;
    const uint8_t *output;
};

/* An element of a rank's input. That rank must have made the same call. */
static uint64_t element_of(const struct call_result *outcome, int source, size_t offset,
                           size_t size)
{
    const struct program *program = outcome->program;
    REQUIRE(outcome->job,
            agree(call_of(program, source, outcome->index),
                  call_of(program, outcome->rank, outcome->index)),
            "call %d succeeded on rank %d, though rank %d called it otherwise", outcome->index,
            outcome->rank, source);
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)input_byte(source, outcome->index, offset + i) << 8 * i;
    return value;
}

static uint64_t expected_at(const struct call_result *outcome, const struct arguments *call,
                            size_t offset, size_t size)
{
    const int ranks = outcome->program->ranks;
    const size_t shard = bytes_of(call);
    const size_t own = outcome->rank * shard;
    switch (call->operation) {
    case OPERATION_ALL_GATHER:
    case OPERATION_GATHER:
        return element_of(outcome, (int)(offset / shard), offset % shard, size);
    case OPERATION_ALLTOALL:
        return element_of(outcome, (int)(offset / shard), own + offset % shard, size);
    case OPERATION_BROADCAST:
        return element_of(outcome, call->root, offset, size);
    case OPERATION_SCATTER:
        return element_of(outcome, call->root, own + offset, size);
    case OPERATION_P2P:
        return element_of(outcome, (outcome->rank + ranks - 1) % ranks, offset, size);
    default:
        offset += call->operation == OPERATION_REDUCE_SCATTER ? own : 0;
    }
    uint64_t total = 0;
    for (int source = 0; source < ranks; source++) {
        const uint64_t value = element_of(outcome, source, offset, size);
        total = call->op == MUSTER_SUM ? total + value : size_max(total, value);
    }
    return total;
}

/* Wrong data would be another call's in whole slices, so some of the elements are enough. */
static void check_output(const struct call_result *outcome)
{
    enum { SAMPLES = 300 };
    const struct arguments *call = call_of(outcome->program, outcome->rank, outcome->index);
    const int ranks = outcome->program->ranks;
    size_t bytes = bytes_of(call);
    if (call->operation != OPERATION_P2P) {
        const struct collective_buffers form = collective_buffers(call->operation);
        bytes = collective_buffer_range(form.output, bytes * (form.is_sharded ? ranks : 1),
                                        outcome->rank, ranks, call->root)
                    .bytes;
    }
    const size_t size = type_size(call->type);
    for (size_t offset = 0; offset < bytes; offset += (1 + bytes / size / SAMPLES) * size) {
        const uint64_t expected = expected_at(outcome, call, offset, size);
        REQUIRE(outcome->job, memcmp(outcome->output + offset, &expected, size) == 0,
                "call %d (%s) succeeded on rank %d with wrong data at byte %zu", outcome->index,
                operation_names[call->operation], outcome->rank, offset);
    }
}

static size_t input_start(const struct program *program, int index)
{
    return 2 * program->room * index;
}

static void write_inputs(struct test_job *job, const struct program *program, uint8_t *copy)
{
    const struct job_rank *self = test_job_select(job, 0);
    for (int index = 0; index < CALLS; index++) {
        const size_t bytes = bytes_of(call_of(program, self->rank, index)) * program->ranks;
        for (size_t offset = 0; offset < bytes; offset++)
            copy[input_start(program, index) + offset] = input_byte(self->rank, index, offset);
    }
    test_job_copy(job, self, self->registered, copy, job->config.arena_bytes);
    test_job_barrier(job);
}

/* Returns how many succeed. Ranks may now wait for each other, so the timeout is cut. */
static int make_calls(struct test_job *job, const struct program *program)
{
    const struct job_rank *self = test_job_select(job, 0);
    muster_comm *comm = self->comm;
    for (int index = 0; index < CALLS; index++) {
        if (index == BAD_CALL) {
            test_job_barrier(job);
            comm->timeout_ns = comm->device.executor->endpoint.timeout_ns = 100 * NS_PER_MS;
        }
        char *input = self->registered + input_start(program, index);
        const muster_status status =
            make_call(self, program->ranks, call_of(program, self->rank, index), input,
                      input + program->room);
        test_job_wait(job);
        if (status != MUSTER_OK || muster_comm_status(comm) != MUSTER_OK)
            return index;
    }
    return CALLS;
}

static void run_program(struct test_job *job, const void *context)
{
    const struct program *program = context;
    const struct job_rank *self = &job->locals[0];
    uint8_t *copy = calloc(1, job->config.arena_bytes);
    REQUIRE(job, copy, "out of memory");
    write_inputs(job, program, copy);
    const int succeeded = make_calls(job, program);
    test_job_barrier(job);
    test_job_copy(job, self, copy, self->registered, job->config.arena_bytes);
    for (int index = 0; index < succeeded; index++)
        check_output(&(struct call_result){job, program, self->rank, index,
                                           copy + input_start(program, index) + program->room});
    REQUIRE(job, succeeded >= BAD_CALL && succeeded < CALLS,
            "%d calls succeeded on rank %d, which says \"%s\"", succeeded, self->rank,
            muster_comm_error(self->comm));
    REQUIRE(job, muster_comm_status(self->comm) != MUSTER_OK, "rank %d's call was refused: %s",
            self->rank, muster_comm_error(self->comm));
    free(copy);
}

/* Without flight records, since the search for the culprit takes longer than all the rest. */
static void run_programs(bool gpu, int first, int count)
{
    static const char *const protocols[] = {NULL, "LL", "Simple", NULL, "LL128"};
    static const char *const algorithms[] = {NULL, "one-shot", "two-shot", "ring", "tree", NULL};
    static const char *const layouts[] = {"ab", "aab", "abc", "aabb"};
    setenv("NCCL_RASP_DISABLE", "1", 1);
    for (int turn = first; turn < first + count; turn++) {
        struct rng rng = rng_create(turn);
        struct test_job_config config = {.gpu = gpu, .style = TEST_JOB_THREADS, .same_gpu = true};
        config.protocol = protocols[turn % COUNT_OF(protocols)];
        config.ranks = rng_one_in(&rng, 8) ? MAX_RANKS : 2 + (int)rng_below(&rng, 3);
        config.window = rng_one_in(&rng, 2) ? WINDOW_MUSTER_ALLOC : WINDOW_NONE;
        if (turn % COUNT_OF(protocols) < 3 && rng_one_in(&rng, 3)) {
            config.hosts = layouts[rng_below(&rng, COUNT_OF(layouts))];
            config.ranks = (int)strlen(config.hosts);
        } else {
            config.algorithm = algorithms[rng_below(&rng, COUNT_OF(algorithms))];
        }
        struct program program = {config.ranks, .room = gpu ? 2 * MIB : 256 * KIB};
        draw_program(&rng, &program);
        config.arena_bytes = input_start(&program, CALLS);
        test_job_run(&config, run_program, &program);
    }
}

TEST_ON_BOTH(property_mismatch, no_call_succeeds_with_data_of_another_or_of_ranks_that_differ)
{
    run_programs(gpu, 0, gpu ? 150 : 40);
}

Test(property_mismatch, signals_and_the_barriers_of_an_island_find_a_difference_too)
{
    static const char *const layouts[] = {"aaa", "aabb", "abaab"};
    setenv("NCCL_RASP_DISABLE", "1", 1);
    for (int turn = 0; turn < 12; turn++) {
        struct rng rng = rng_create(turn);
        const char *hosts = layouts[turn % COUNT_OF(layouts)];
        struct test_job_config config = {.ranks = (int)strlen(hosts),
                                         .style = TEST_JOB_THREADS,
                                         .window = turn % 2 ? WINDOW_MUSTER_ALLOC : WINDOW_NONE,
                                         .algorithm =
                                             turn % 4 == 3 && turn % 3 ? "hierarchical" : "NVLS",
                                         .hosts = hosts};
        struct program program = {config.ranks, .room = 256 * KIB, .only_switched = true};
        draw_program(&rng, &program);
        config.arena_bytes = input_start(&program, CALLS);
        test_job_run(&config, run_program, &program);
    }
}

Test(slow_mismatch, no_call_succeeds_with_such_data_in_many_more_programs)
{
    run_programs(false, 1000, 100);
}

/* Neither rank receives in the first call, so only a later one can find the difference. */
static void run_two_roots(struct test_job *job, const void *context)
{
    const size_t bytes = *(const size_t *)context;
    const struct job_rank *self = test_job_select(job, 0);
    muster_comm *comm = self->comm;
    char *buffer = self->registered;
    (void)muster_broadcast(comm, buffer, buffer, bytes, self->rank, self->stream);
    (void)muster_broadcast(comm, buffer, buffer, bytes, 0, self->stream);
    test_job_wait(job);
    REQUIRE(job,
            self->rank == 0 || (muster_comm_status(comm) == MUSTER_INVALID &&
                                strstr(muster_comm_error(comm), "rank 0 called it with another")),
            "rank 1 says \"%s\"", muster_comm_error(comm));
}

TEST_ON_BOTH(property_mismatch, after_a_broadcast_with_two_roots_the_next_fails_at_once)
{
    static const size_t sizes[] = {4, 256, 64 * KIB};
    setenv("NCCL_RASP_DISABLE", "1", 1);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = 2,
                                               .style = TEST_JOB_THREADS,
                                               .arena_bytes = sizes[i],
                                               .same_gpu = true},
                     run_two_roots, &sizes[i]);
}

/* A group that is refused changes nothing, and a call that moves nothing needs no stream. */
static void run_empty_calls(struct test_job *job, const void *context)
{
    (void)context;
    const struct job_rank *self = test_job_select(job, 0);
    muster_comm *comm = self->comm;
    char *buffer = self->registered;
    const int peer = 1 - self->rank;
    for (int refused = self->rank; refused >= 0; refused--) {
        REQUIRE_COMM(job, self, muster_group_begin(comm));
        (void)muster_broadcast(comm, NULL, NULL, 0, 0, NULL);
        (void)muster_send(comm, NULL, 0, peer, NULL);
        (void)muster_recv(comm, NULL, 0, peer, NULL);
        (void)muster_all_gather(comm, buffer, buffer + 64, 8, self->stream);
        (void)muster_send(comm, buffer, 8, peer, self->stream);
        (void)muster_recv(comm, buffer + 128, 8, refused ? -1 : peer, self->stream);
        REQUIRE(job, muster_group_end(&comm, 1) == (refused ? MUSTER_INVALID : MUSTER_OK), "%s",
                muster_comm_error(comm));
    }
    test_job_wait(job);
    REQUIRE_COMM(job, self, muster_comm_status(comm));
}

TEST_ON_BOTH(property_mismatch, empty_calls_that_all_ranks_make_are_no_difference)
{
    test_job_run(
        &(struct test_job_config){
            .gpu = gpu, .ranks = 2, .style = TEST_JOB_THREADS, .arena_bytes = KIB},
        run_empty_calls, NULL);
}
