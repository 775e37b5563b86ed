/*
 * The first run's output is kept in a third buffer. Each repeat's output is compared with it on the
 * host, a piece at a time, so that one comparison serves both devices.
 */
#include "perf/measure/bitwise.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/hash.h"

#define PIECE_BYTES (4 * MIB)

/* A library may reduce in the order in which data arrives, so ranks start up to this far apart. */
#define MAX_DELAY_NS (300 * NS_PER_US)

/* Inexact inputs repeat after this many elements. It is a prime, so no two shards are alike. */
enum { PERIOD = 16381 };

struct bitwise_check {
    const struct test_case *test;
    struct test_case_loop loop;
    char *pieces; /* two, in host memory */
    struct bitwise_result *result;
};

static muster_status copy(struct rank *rank, void *to, const void *from, uint64_t bytes)
{
    TRY(rank->job->device->copy(to, from, bytes, rank->stream, &rank->error));
    return rank_synchronize(rank);
}

static muster_status write_input(const struct bitwise_check *check)
{
    const struct test_case *test = check->test;
    struct rank *rank = test->rank;
    char *input = (char *)test->args.input;
    if (!verifiable_can_be_inexact(&test->pattern))
        return test_case_write(
            test, rank->job->verifiable->fill, input,
            (struct span){test->pattern, rank->group_rank, 0, test->shape.input_count});
    const uint64_t size = test->shape.role.element_size;
    const uint64_t bytes = test->shape.input_count * size;
    const uint64_t period = size_min(PERIOD, test->shape.input_count);
    for (uint64_t i = 0; i < period; i++) {
        const uint64_t bits = verifiable_inexact_input(&test->pattern, rank->group_rank, i);
        memcpy(check->pieces + i * size, &bits, size);
    }
    if (period > 0)
        TRY(copy(rank, input, check->pieces, period * size));
    for (uint64_t done = period * size; done < bytes; done *= 2)
        TRY(copy(rank, input + done, input, size_min(done, bytes - done)));
    return MUSTER_OK;
}

static uint64_t output_bytes(const struct test_case *test)
{
    return test->shape.output_count * test->shape.role.element_size;
}

/* The output starts with other bytes in each run, so an element that is not written differs. */
static muster_status run_once(struct bitwise_check *check, uint64_t run)
{
    const struct test_case *test = check->test;
    struct rank *rank = test->rank;
    if (output_bytes(test) > 0)
        TRY(rank->job->device->fill(test->args.output, (int)(run % 256), output_bytes(test),
                                    rank->stream, &rank->error));
    TRY(write_input(check));
    TRY(rank_synchronize(rank));
    TRY(rank_barrier(rank));
    clock_sleep(hash_word(hash_word(HASH_START, run), (uint64_t)rank->index) % MAX_DELAY_NS);
    return test_case_loop_run(&check->loop, 1, clock_now());
}

static void count_differences(const struct bitwise_check *check, uint64_t repeat, uint64_t offset,
                              uint64_t bytes)
{
    const uint64_t size = check->test->shape.role.element_size;
    struct bitwise_result *result = check->result;
    for (uint64_t at = 0; at < bytes; at += size) {
        uint64_t reference = 0, found = 0;
        memcpy(&reference, check->pieces + at, size);
        memcpy(&found, check->pieces + PIECE_BYTES + at, size);
        if (found == reference)
            continue;
        if (result->elements++ == 0) {
            result->first_repeat = repeat;
            result->first_rank = check->test->rank->index;
            result->first_element = (offset + at) / size;
            result->first_bit = __builtin_ctzll(found ^ reference);
        }
        result->bits += (uint64_t)__builtin_popcountll(found ^ reference);
    }
}

static muster_status compare(const struct bitwise_check *check, uint64_t repeat)
{
    const struct test_case *test = check->test;
    struct rank *rank = test->rank;
    for (uint64_t done = 0; done < output_bytes(test); done += PIECE_BYTES) {
        const uint64_t bytes = size_min(PIECE_BYTES, output_bytes(test) - done);
        TRY(copy(rank, check->pieces, (char *)rank->buffers.reference + done, bytes));
        TRY(copy(rank, check->pieces + PIECE_BYTES, (char *)test->args.output + done, bytes));
        if (memcmp(check->pieces, check->pieces + PIECE_BYTES, bytes) != 0)
            count_differences(check, repeat, done, bytes);
    }
    return MUSTER_OK;
}

static void fold_results(const struct job *job, void *total, const void *next)
{
    (void)job;
    struct bitwise_result *so_far = total;
    const struct bitwise_result *other = next;
    const uint64_t elements = so_far->elements + other->elements, bits = so_far->bits + other->bits;
    if (other->bits > 0 && (so_far->bits == 0 || other->first_repeat < so_far->first_repeat))
        *so_far = *other;
    so_far->elements = elements;
    so_far->bits = bits;
}

static muster_status run_repeats(struct bitwise_check *check)
{
    const struct test_case *test = check->test;
    struct rank *rank = test->rank;
    TRY(test_case_loop_capture(&check->loop, 1));
    TRY(run_once(check, 0));
    if (output_bytes(test) > 0)
        TRY(copy(rank, rank->buffers.reference, test->args.output, output_bytes(test)));
    for (uint64_t repeat = 0; repeat < check->result->repeats; repeat++) {
        TRY(run_once(check, repeat + 1));
        TRY(compare(check, repeat));
    }
    return rank_all_reduce(rank, check->result, sizeof *check->result, fold_results);
}

muster_status bitwise_run(const struct test_case *test, struct bitwise_result *result)
{
    *result =
        (struct bitwise_result){.repeats = (uint64_t)test->rank->job->options.bitwise_repeats};
    if (result->repeats == 0)
        return MUSTER_OK;
    struct bitwise_check check = {
        test, {.test = test, .operations = 1, .slots = 1}, malloc(2 * PIECE_BYTES), result};
    if (!check.pieces)
        return FAIL_MEMORY(&test->rank->error, "out of host memory");
    const muster_status status = run_repeats(&check);
    test_case_loop_release(&check.loop);
    free(check.pieces);
    return status;
}
