/*
 * Checked iterations. Each has new data, an output that starts out wrong, and guard bands on both
 * sides of it, so that neither doing nothing nor doing too much can pass.
 */
#include <stdlib.h>

#include "common/error.h"
#include "common/types.h"
#include "perf/buffers.h"
#include "perf/trial.h"
#include "perf/waiting.h"

/* One checked operation on one rank. */
struct scene {
    const struct trial *trial;
    char *input;
    char *output;
    struct span given;
    struct span guard;
    struct damage damage;
};

/* The guard bands enclose all that the operation may touch, which in place includes the input. */
static char *past_output(const struct scene *scene)
{
    const struct trial *trial = scene->trial;
    return scene->output + (trial->placement == IN_PLACE
                                ? trial->stride
                                : trial->shape.output_count * type_size(trial->pattern.type));
}

static struct span expected_at(const struct trial *trial, uint64_t at)
{
    const struct rank *rank = trial->rank;
    return rank->job->benchmark->expect(&trial->pattern, &trial->shape, at);
}

static muster_status set_scene(const struct scene *scene)
{
    const struct trial *trial = scene->trial;
    const struct verifiable_ops *verifiable = trial->rank->job->verifiable;
    const size_t element = type_size(trial->pattern.type);

    /* In place, the input takes the place of as much poison. */
    uint64_t at = trial->placement == IN_PLACE ? trial->shape.input_count : 0;
    while (at < trial->shape.output_count) {
        const struct span span = expected_at(trial, at);
        TRY(trial_write(trial, verifiable->poison, scene->output + at * element, span));
        at += span.count;
    }
    TRY(trial_write(trial, verifiable->fill, scene->input, scene->given));
    TRY(trial_write(trial, verifiable->fill, scene->output - GUARD_BYTES, scene->guard));
    return trial_write(trial, verifiable->fill, past_output(scene), scene->guard);
}

/* Compares a span with the memory `offset` bytes into a region. */
static muster_status inspect(struct scene *scene, enum region region, const char *start,
                             uint64_t offset, struct span span)
{
    struct rank *rank = scene->trial->rank;
    const struct verifiable_ops *verifiable = rank->job->verifiable;
    const size_t element = type_size(span.pattern.type);
    for (uint64_t done = 0; done < span.count;) {
        const struct span piece = trial_piece(span, done);
        const uint64_t at = offset + done * element;
        TRY(verifiable->check(rank->scratch, start + at, &piece, rank->stream, &rank->error));
        TRY(wait_finished(rank));
        const struct verdict verdict = verifiable->verdict(rank->scratch);
        if (verdict.wrong > 0 && scene->damage.wrong == 0) {
            const uint64_t first = at + verdict.index * element;
            scene->damage = (struct damage){
                .offset = region == REGION_BEFORE_OUTPUT ? GUARD_BYTES - first : first,
                .expected = verdict.expected,
                .found = verdict.found,
                .region = region,
                .rank = rank->index,
            };
        }
        scene->damage.wrong += verdict.wrong;
        done += piece.count;
    }
    return MUSTER_OK;
}

static muster_status inspect_scene(struct scene *scene)
{
    const struct trial *trial = scene->trial;
    for (uint64_t at = 0; at < trial->shape.output_count;) {
        const struct span span = expected_at(trial, at);
        TRY(inspect(scene, REGION_OUTPUT, scene->output, at * type_size(span.pattern.type), span));
        at += span.count;
    }
    TRY(inspect(scene, REGION_BEFORE_OUTPUT, scene->output - GUARD_BYTES, 0, scene->guard));
    TRY(inspect(scene, REGION_AFTER_OUTPUT, past_output(scene), 0, scene->guard));
    if (trial->placement == IN_PLACE)
        return MUSTER_OK;
    return inspect(scene, REGION_INPUT, scene->input, 0, scene->given);
}

static muster_status check_once(struct trial *trial, uint64_t slot, struct damage *damage)
{
    struct rank *rank = trial->rank;
    const uint64_t iteration = ++rank->checks_done;
    TRY(trial_use_data(trial, iteration));
    struct scene scene = {
        .trial = trial,
        .input = trial->input + slot * trial->stride,
        .output = trial->output + slot * trial->stride,
        .given = {trial->pattern, rank->index, 0, trial->shape.input_count},
        /* Different on every rank, or an overrun that copied a peer's band would not show. */
        .guard = verifiable_guard(iteration * BOOTSTRAP_MAX_RANKS + rank->index, GUARD_BYTES),
    };
    TRY(set_scene(&scene));
    TRY(wait_barrier(rank));

    trial->call.input = scene.input;
    trial->call.output = scene.output;
    TRY(rank->job->benchmark->run(rank->session, &trial->call, &trial->shape));
    TRY(wait_finished(rank));
    TRY(inspect_scene(&scene));
    *damage = scene.damage;
    return MUSTER_OK;
}

muster_status trial_check(struct trial *trial, struct measurement *measurement)
{
    struct rank *rank = trial->rank;
    struct damage *total = &measurement->damage;
    for (uint64_t check = 0; check < (uint64_t)rank->job->options.checks; check++) {
        struct damage mine = {0};
        void *gathered = NULL;
        TRY(check_once(trial, check % trial->slots, &mine));
        TRY(wait_gather(rank, &mine, sizeof mine, &gathered));

        const struct damage *damages = gathered;
        const uint64_t before = total->wrong;
        for (int other = 0; other < rank->job->ranks; other++) {
            if (total->wrong == 0)
                *total = damages[other];
            else
                total->wrong += damages[other].wrong;
        }
        free(gathered);
        measurement->checked = true;
        measurement->failed_checks += total->wrong > before;
    }
    return MUSTER_OK;
}
