/* What timing and checking share: a trial's buffers and data. */
#include "perf/trial.h"

#include "common/error.h"
#include "common/types.h"
#include "perf/buffers.h"
#include "perf/waiting.h"

#define PIECE_BYTES (256 * MIB)

/* Fixed, so that a failure can be repeated. */
#define SEED UINT64_C(0x4d7573746572)

void trial_init(struct trial *trial, struct rank *rank, const struct sweep_point *point,
                enum placement placement)
{
    const struct job *job = rank->job;
    const size_t element = type_size(point->type);
    const struct shape shape = job->benchmark->shape(
        point->bytes / element, (struct role){rank->index, job->ranks, 0, element, NULL});
    const uint64_t stride = shape.extent * element;
    const uint64_t operations = (uint64_t)(1 + job->options.warmups + job->options.iterations);
    *trial = (struct trial){
        .rank = rank,
        .placement = placement,
        .shape = shape,
        .pattern = {SEED, 0, point->type, point->op, job->benchmark->reduces, job->ranks},
        .call = {.stream = rank->stream,
                 .count = shape.count,
                 .type = point->type,
                 .op = point->op},
        .input = (placement == IN_PLACE ? rank->output : rank->input).memory + GUARD_BYTES,
        .output = rank->output.memory + GUARD_BYTES,
        .stride = stride,
        .slots = stride == 0 ? 1 : size_min(rank->capacity / stride, operations),
    };
}

muster_status trial_use_data(struct trial *trial, uint64_t iteration)
{
    struct rank *rank = trial->rank;
    const struct engine *engine = rank->job->engine;
    trial->pattern.iteration = iteration;
    if (!trial->pattern.reduced)
        return MUSTER_OK;
    if (trial->pattern.op == MUSTER_MULSUM)
        trial->call.scalar = verifiable_scalar(&trial->pattern, rank->index);
    return engine->prepare ? engine->prepare(rank->session, &trial->call) : MUSTER_OK;
}

struct span trial_piece(struct span span, uint64_t done)
{
    span.first += done;
    span.count = size_min(span.count - done, PIECE_BYTES / type_size(span.pattern.type));
    return span;
}

muster_status trial_write(const struct trial *trial, span_writer *writer, char *memory,
                          struct span span)
{
    struct rank *rank = trial->rank;
    for (uint64_t done = 0; done < span.count;) {
        const struct span piece = trial_piece(span, done);
        TRY(writer(memory + done * type_size(span.pattern.type), &piece, rank->stream,
                   &rank->error));
        TRY(wait_finished(rank));
        done += piece.count;
    }
    return MUSTER_OK;
}

muster_status trial_rehearse(struct trial *trial)
{
    struct rank *rank = trial->rank;
    TRY(trial_use_data(trial, 0));
    TRY(wait_barrier(rank));
    trial->call.input = trial->input;
    trial->call.output = trial->output;
    TRY(rank->job->benchmark->run(rank->session, &trial->call, &trial->shape));
    return wait_finished(rank);
}
