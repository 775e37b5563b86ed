/* What timing and checking share: a trial's buffers and data. */
#include "perf/measure/trial.h"

#include "common/error.h"
#include "common/types.h"
#include "perf/measure/buffers.h"

#define PIECE_BYTES (256 * MIB)

/* Fixed, so that a failure can be repeated. */
#define SEED UINT64_C(0x4d7573746572)

struct buffer_shape trial_shape(const struct job *job, const struct sweep_point *point,
                                int group_rank)
{
    const size_t element_size = type_size(point->type);
    const struct rank_role role = {group_rank, job->group_ranks, point->root, element_size,
                                   job->benchmark_state};
    return job->benchmark->shape(point->bytes / element_size, role);
}

muster_status trial_init(struct trial *trial, struct rank *rank, const struct sweep_point *point,
                         enum placement placement)
{
    const struct job *job = rank->job;
    const struct buffer_shape shape = trial_shape(job, point, rank->group_rank);
    const uint64_t element_size = shape.role.element_size;
    const uint64_t start = GUARD_BYTES + (uint64_t)job->options.unalign * element_size;
    const bool wrong_in_place =
        job->benchmark->unchecked_in_place ||
        (job->benchmark->operation == OPERATION_ALLTOALL && job->backend->lacks_in_place_alltoall);

    /* NCCL's kernels for symmetric windows can average by adding first, which is no fault of a
     * server. */
    const bool sum_fits =
        job->options.engine == ENGINE_NCCL && job->options.registration == REGISTER_SYMMETRIC;
    *trial = (struct trial){
        .rank = rank,
        .placement = placement,
        .shape = shape,
        .pattern = {SEED, 0, point->type, point->op, job->benchmark->reduces, job->group_ranks,
                    sum_fits},
        .call = {.operation = job->benchmark->operation,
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
    if (!trial->pattern.reduced)
        return MUSTER_OK;
    if (point->op == MUSTER_MULSUM)
        trial->call.scalar = verifiable_scalar(&trial->pattern, rank->group_rank);
    return job->backend->prepare ? job->backend->prepare(rank->session, &trial->call) : MUSTER_OK;
}

muster_status trial_enqueue(const struct trial *trial, uint64_t offset)
{
    const struct buffer_shape *shape = &trial->shape;
    const uint64_t scale = trial->placement == IN_PLACE ? shape->role.element_size : 0;
    struct op_args call = trial->call;
    call.input = trial->input + offset + shape->input_offset * scale;
    call.output = trial->output + offset + shape->output_offset * scale;
    return trial->rank->job->benchmark->run(trial->rank->session, &call, shape);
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
        TRY(rank_synchronize(rank));
        done += piece.count;
    }
    return MUSTER_OK;
}

muster_status trial_run_once(const struct trial *trial)
{
    struct rank *rank = trial->rank;
    TRY(rank_barrier(rank));
    TRY(trial_enqueue(trial, 0));
    return rank_synchronize(rank);
}
