/*
 * A checked operation has new data and an output that starts out wrong. All other memory that any
 * rank's buffers could cover, and a band on both sides, holds a guard pattern, so that neither
 * doing nothing nor doing too much can pass.
 */
#include "perf/measure/check_layout.h"

#include "common/error.h"
#include "common/types.h"
#include "perf/measure/buffers.h"
#include "perf/waiting.h"

/* In bytes from the start of a scene. */
struct range {
    uint64_t start;
    uint64_t end;
};

/* One checked operation on one rank: its part of the output buffer, from band to band. */
struct scene {
    const struct trial *trial;
    struct pattern pattern;
    char *memory;
    uint64_t bytes;
    struct range output;
    struct range input; /* empty out of place */
    char *separate_input;
};

/* A stretch of a scene that holds one span. */
struct part {
    enum damage_region region;
    uint64_t offset; /* as in struct damage */
    struct span span;
};

static struct scene make_scene(const struct trial *trial, uint64_t offset, uint64_t iteration)
{
    const struct shape *shape = &trial->shape;
    const uint64_t element = shape->role.element;
    const bool in_place = trial->placement == IN_PLACE;
    const uint64_t output = GUARD_BYTES + (in_place ? shape->output_at * element : 0);
    const uint64_t input = GUARD_BYTES + shape->input_at * element;
    struct scene scene = {
        .trial = trial,
        .pattern = trial->pattern,
        .memory = trial->output + offset - GUARD_BYTES,
        .bytes = buffers_scene_bytes(trial->stride),
        .output = {output, output + shape->output_count * element},
    };
    scene.pattern.iteration = iteration;
    if (in_place)
        scene.input = (struct range){input, input + shape->input_count * element};
    else
        scene.separate_input = trial->input + offset;
    return scene;
}

/* An input that the rank does not use is filled all the same, to show a write to it. */
static struct span separate_span(const struct scene *scene)
{
    const struct shape *shape = &scene->trial->shape;
    return (struct span){scene->pattern, shape->role.rank, 0,
                         shape->input_count ? shape->input_count : shape->extent};
}

static bool holds(struct range range, uint64_t at)
{
    return range.start <= at && at < range.end;
}

static uint64_t next_edge(const struct scene *scene, uint64_t at)
{
    const uint64_t edges[] = {scene->input.start, scene->input.end, scene->output.start,
                              scene->output.end};
    uint64_t next = scene->bytes;
    for (size_t i = 0; i < COUNT_OF(edges); i++)
        if (edges[i] > at)
            next = size_min(next, edges[i]);
    return next;
}

static struct part guard_at(const struct scene *scene, uint64_t at, uint64_t bytes)
{
    /* Different on every rank, or an overrun that copied a peer's band would not show. */
    const uint64_t seed =
        scene->pattern.iteration * BOOTSTRAP_MAX_RANKS + (uint64_t)scene->trial->rank->index;
    struct span span = verifiable_guard(seed, bytes);
    span.first = at;
    if (at < scene->output.start)
        return (struct part){REGION_BEFORE_OUTPUT, scene->output.start - at, span};
    return (struct part){REGION_AFTER_OUTPUT, at - scene->output.end, span};
}

/* Where input and output overlap, memory holds the one before the operation and the other after. */
static struct part part_at(const struct scene *scene, uint64_t at, bool finished)
{
    const struct shape *shape = &scene->trial->shape;
    const uint64_t element = shape->role.element;
    const uint64_t bytes = next_edge(scene, at) - at;
    if (holds(scene->output, at) && (finished || !holds(scene->input, at))) {
        const uint64_t offset = at - scene->output.start;
        struct span span =
            scene->trial->rank->job->benchmark->expect(&scene->pattern, shape, offset / element);
        span.count = size_min(span.count, bytes / element);
        return (struct part){REGION_OUTPUT, offset, span};
    }
    if (!holds(scene->input, at))
        return guard_at(scene, at, bytes);
    const uint64_t offset = at - scene->input.start;
    return (struct part){
        REGION_INPUT,
        offset,
        {scene->pattern, shape->role.rank, offset / element, bytes / element},
    };
}

static uint64_t part_bytes(const struct part *part)
{
    return part->span.count * type_size(part->span.pattern.type);
}

muster_status scene_set(const struct trial *trial, uint64_t offset, uint64_t number)
{
    const struct scene scene = make_scene(trial, offset, number);
    const struct verifiable_ops *verifiable = trial->rank->job->verifiable;
    for (uint64_t at = 0; at < scene.bytes;) {
        const struct part part = part_at(&scene, at, false);
        TRY(trial_write(trial, part.region == REGION_OUTPUT ? verifiable->poison : verifiable->fill,
                        scene.memory + at, part.span));
        at += part_bytes(&part);
    }
    if (!scene.separate_input)
        return MUSTER_OK;
    return trial_write(trial, verifiable->fill, scene.separate_input, separate_span(&scene));
}

static muster_status inspect(struct rank *rank, const char *memory, const struct part *part,
                             struct damage *damage)
{
    const struct verifiable_ops *verifiable = rank->job->verifiable;
    const size_t element = type_size(part->span.pattern.type);
    for (uint64_t done = 0; done < part->span.count;) {
        const struct span piece = trial_piece(part->span, done);
        TRY(verifiable->check(rank->scratch, memory + done * element, &piece, rank->stream,
                              &rank->error));
        TRY(wait_finished(rank));
        const struct wrong_elements verdict = verifiable->verdict(rank->scratch);
        if (verdict.wrong > 0 && damage->wrong == 0) {
            const uint64_t into = (done + verdict.index) * element;
            *damage = (struct damage){
                .offset = part->region == REGION_BEFORE_OUTPUT ? part->offset - into
                                                               : part->offset + into,
                .expected = verdict.expected,
                .found = verdict.found,
                .region = part->region,
                .rank = rank->index,
            };
        }
        damage->wrong += verdict.wrong;
        done += piece.count;
    }
    return MUSTER_OK;
}

muster_status scene_inspect(const struct trial *trial, uint64_t offset, uint64_t number,
                            struct damage *damage)
{
    struct rank *rank = trial->rank;
    const struct scene scene = make_scene(trial, offset, number);
    for (uint64_t at = 0; at < scene.bytes;) {
        const struct part part = part_at(&scene, at, true);
        TRY(inspect(rank, scene.memory + at, &part, damage));
        at += part_bytes(&part);
    }
    if (!scene.separate_input)
        return MUSTER_OK;
    return inspect(rank, scene.separate_input,
                   &(struct part){REGION_INPUT, 0, separate_span(&scene)}, damage);
}
