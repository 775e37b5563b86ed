/* What timing and checking share: a test case's buffers and data, and the loop that runs it. */
#include "perf/measure/test_case.h"

#include "common/clock.h"
#include "common/error.h"
#include "common/types.h"
#include "perf/cli/option_rules.h"
#include "perf/measure/buffers.h"
#include "perf/measure/iteration_timer.h"
#include "perf/rank.h"

#define PIECE_BYTES (256 * MIB)

/* Fixed, so that a failure can be repeated. */
#define SEED UINT64_C(0x4d7573746572)

struct buffer_shape test_case_shape(const struct job *job, const struct sweep_point *point,
                                    int group_rank)
{
    const size_t element_size = type_size(point->type);
    const struct rank_role role = {group_rank, job->group_ranks, point->root, element_size,
                                   job->benchmark_state};
    struct buffer_shape shape = job->benchmark->shape(point->bytes / element_size, role);
    if (!job->benchmark->rooted || role.rank == role.root)
        return shape;
    if (job->benchmark->root_receives)
        shape.output_count = 0;
    else
        shape.input_count = 0;
    return shape;
}

muster_status test_case_init(struct test_case *test, struct rank *rank,
                             const struct sweep_point *point, enum placement placement)
{
    const struct job *job = rank->job;
    const struct buffer_shape shape = test_case_shape(job, point, rank->group_rank);
    const uint64_t element_size = shape.role.element_size;
    const uint64_t start = GUARD_BYTES + (uint64_t)job->options.unalign * element_size;
    const bool wrong_in_place =
        job->benchmark->unchecked_in_place ||
        (job->benchmark->operation == OPERATION_ALLTOALL && job->backend->lacks_in_place_alltoall);

    /* NCCL's kernels for symmetric windows may average by adding first, which is no fault. */
    const bool sum_fits =
        job->options.engine == ENGINE_NCCL && job->options.registration == REGISTER_SYMMETRIC;
    *test = (struct test_case){
        .rank = rank,
        .placement = placement,
        .shape = shape,
        .pattern = {SEED, 0, point->type, point->op, job->benchmark->reduces, job->group_ranks,
                    sum_fits},
        .args = {.operation = job->benchmark->operation,
                 .stream = rank->stream,
                 .count = shape.count,
                 .root = point->root,
                 .type = point->type,
                 .op = point->op},
        .checkable = placement == OUT_OF_PLACE || !wrong_in_place,
        .input =
            (placement == IN_PLACE ? rank->buffers.output : rank->buffers.input).memory + start,
        .output = rank->buffers.output.memory + start,
        .stride = shape.max_count * element_size,
        .requested_bytes = point->bytes - point->bytes % element_size,
    };
    const uint64_t scale = placement == IN_PLACE ? element_size : 0;
    test->args.input = test->input + shape.input_offset * scale;
    test->args.output = test->output + shape.output_offset * scale;
    if (!test->pattern.reduced)
        return MUSTER_OK;
    /* All groups must take the same steps, so the largest group decides. */
    struct pattern largest = test->pattern;
    largest.ranks = job->split.largest * job->local_ranks;
    if (!verifiable_supports(&largest))
        test->checkable = test->pattern.reduced = false;
    if (point->op == MUSTER_MULSUM)
        test->args.scalar = verifiable_scalar(&test->pattern, rank->group_rank);
    return job->backend->prepare ? job->backend->prepare(rank->session, &test->args) : MUSTER_OK;
}

/* Starts one operation, `offset` bytes into the buffers. */
static muster_status start_operation(const struct test_case *test, uint64_t offset)
{
    struct op_args args = test->args;
    args.input = (const char *)args.input + offset;
    args.output = (char *)args.output + offset;
    return test->rank->job->benchmark->run(test->rank->session, &args, &test->shape);
}

struct span test_case_piece(struct span span, uint64_t done)
{
    span.first += done;
    span.count = size_min(span.count - done, PIECE_BYTES / type_size(span.pattern.type));
    return span;
}

muster_status test_case_write(const struct test_case *test, span_writer *writer, char *memory,
                              struct span span)
{
    struct rank *rank = test->rank;
    for (uint64_t done = 0; done < span.count;) {
        const struct span piece = test_case_piece(span, done);
        TRY(writer(memory + done * type_size(span.pattern.type), &piece, rank->stream,
                   &rank->error));
        TRY(rank_synchronize(rank));
        done += piece.count;
    }
    return MUSTER_OK;
}

muster_status test_case_run_once(const struct test_case *test)
{
    struct rank *rank = test->rank;
    TRY(rank_barrier(rank));
    TRY(start_operation(test, 0));
    return rank_synchronize(rank);
}

static muster_status enqueue_fill(const struct test_case *test, uint64_t offset)
{
    struct rank *rank = test->rank;
    /* The guard pattern is the quickest to generate. */
    const struct span span =
        verifiable_guard(SEED, test->shape.input_count * test->shape.role.element_size);
    return rank->job->verifiable->fill((char *)test->args.input + offset, &span, rank->stream,
                                       &rank->error);
}

static muster_status enqueue_operation(struct test_case_loop *loop)
{
    struct rank *rank = loop->test->rank;
    const struct options *options = &rank->job->options;
    if (loop->timed && rank->job->benchmark->fills_input)
        TRY(enqueue_fill(loop->test, loop->slot * loop->pitch));
    TRY(start_operation(loop->test, loop->slot * loop->pitch));
    if (++loop->slot == loop->slots)
        loop->slot = 0;
    if (!loop->timed || !option_rules_wait_for_each(options))
        return MUSTER_OK;
    TRY(rank_synchronize(rank));
    return options->blocking == BLOCK_WITH_BARRIER ? rank_barrier(rank) : MUSTER_OK;
}

static muster_status enqueue_iteration(struct test_case_loop *loop)
{
    const struct job *job = loop->test->rank->job;
    struct session *session = loop->test->rank->session;
    const bool grouped =
        loop->operations > 1 && option_rules_can_group(&job->options, job->benchmark);
    if (grouped)
        TRY(job->backend->group_begin(session));
    for (uint64_t i = 0; i < loop->operations; i++)
        TRY(enqueue_operation(loop));
    return grouped ? job->backend->group_end(session) : MUSTER_OK;
}

static bool uses_iteration_timer(const struct test_case_loop *loop)
{
    return loop->timed && loop->test->rank->timer;
}

static muster_status enqueue(struct test_case_loop *loop, uint64_t steps)
{
    struct rank *rank = loop->test->rank;
    const struct job *job = rank->job;
    const bool marks = uses_iteration_timer(loop);
    for (uint64_t i = 0; i < steps && !watchdog_failed(&job->watchdog); i++) {
        if (marks)
            TRY(iteration_timer_mark(rank));
        TRY(loop->graph ? job->streams->graph_launch(loop->graph, rank->stream, &rank->error)
                        : enqueue_iteration(loop));
    }
    return marks ? iteration_timer_mark(rank) : MUSTER_OK;
}

/*
 * A busy stream looks the same as a stuck one, so a long run waits for it now and then to show
 * progress: every eighth of -T, too seldom to show in the time.
 */
static uint64_t steps_until_wait(const struct test_case_loop *loop)
{
    const double timeout = loop->test->rank->job->options.timeout_seconds;
    const uint64_t interval_ns = (uint64_t)(timeout * NS_PER_S / 8);
    const uint64_t fitting = loop->step_ns ? size_max(interval_ns / loop->step_ns, 1) : 1;
    return uses_iteration_timer(loop) ? size_min(fitting, ITERATION_TIMER_INTERVALS) : fitting;
}

muster_status test_case_loop_run(struct test_case_loop *loop, uint64_t steps, uint64_t start)
{
    struct rank *rank = loop->test->rank;
    while (steps > 0) {
        const uint64_t batch = size_min(steps, steps_until_wait(loop));
        TRY(enqueue(loop, batch));
        loop->enqueue_ns += clock_now() - start;
        TRY(rank_wait_idle(rank));
        const uint64_t elapsed_ns = clock_now() - start;
        TRY(rank_check_health(rank));
        if (uses_iteration_timer(loop))
            TRY(iteration_timer_read(rank, loop->operations));
        loop->elapsed_ns += elapsed_ns;
        loop->step_ns = size_max(elapsed_ns / batch, 1);
        steps -= batch;
        start = clock_now();
    }
    return MUSTER_OK;
}

muster_status test_case_loop_capture(struct test_case_loop *loop, uint64_t iterations)
{
    struct rank *rank = loop->test->rank;
    const struct job *job = rank->job;
    if (!job->options.graph_launches)
        return MUSTER_OK;
    const uint64_t first = loop->slot;
    TRY(rank_barrier(rank));
    TRY(job->streams->capture_begin(rank->stream, &rank->error));
    TRY(enqueue(loop, iterations));
    TRY(job->streams->capture_end(rank->stream, &loop->graph, &rank->error));
    loop->slot = first;

    /* Building and uploading may wait for the kernels of a shared GPU, so none may run yet. */
    TRY(rank_synchronize(rank));
    TRY(rank_barrier(rank));
    return test_case_loop_run(loop, 1, clock_now());
}

void test_case_loop_release(struct test_case_loop *loop)
{
    if (loop->graph)
        loop->test->rank->job->streams->graph_destroy(loop->graph);
    loop->graph = NULL;
}
