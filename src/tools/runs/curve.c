/* Sorting a run's rows into curves. */
#include "tools/runs/curve.h"

#include <stdlib.h>
#include <string.h>

#include "common/doubles.h"
#include "common/error.h"

/* A row, at one placement. */
struct sample {
    const struct saved_row *row;
    double time_us, busbw;
};

static int order_kinds(const struct saved_row *a, const struct saved_row *b)
{
    const int by_type = strcmp(a->type, b->type);
    return by_type ? by_type : strcmp(a->op, b->op);
}

static int order_samples(const void *first, const void *second)
{
    const struct saved_row *a = ((const struct sample *)first)->row;
    const struct saved_row *b = ((const struct sample *)second)->row;
    const int by_kind = order_kinds(a, b);
    return by_kind ? by_kind : (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* A curve's type points into its first row. */
static int order_curves(const void *first, const void *second)
{
    const char *a = ((const struct curve *)first)->type, *b = ((const struct curve *)second)->type;
    return (a > b) - (a < b);
}

static struct sample sample_of(const struct saved_row *row, int ranks,
                               enum curve_placement placement)
{
    if (placement != CURVE_BETTER_PLACEMENT)
        return (struct sample){row, row->halves[placement].time_us, row->halves[placement].busbw};
    const struct saved_half *out = &row->halves[0], *in = &row->halves[1];
    /* One rank has nothing to do in place. */
    if (ranks == 1 && out->time_us > 0)
        return (struct sample){row, out->time_us, out->busbw};
    const bool in_is_sooner = in->time_us > 0 && (out->time_us == 0 || in->time_us < out->time_us);
    const struct saved_half *better =
        in->busbw > out->busbw || (in->busbw == out->busbw && in_is_sooner) ? in : out;
    return (struct sample){row, better->time_us, better->busbw};
}

static struct curve_half make_half(const struct sample *samples, size_t count, int placement,
                                   double *scratch)
{
    struct curve_half half = {0};
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].row->halves[placement].time_us;
    half.time_us = doubles_median(scratch, count);
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].row->halves[placement].busbw;
    half.busbw = doubles_median(scratch, count);
    half.most_busbw = scratch[count - 1];
    return half;
}

static struct curve_point make_point(const struct sample *samples, size_t count, double *scratch)
{
    struct curve_point point = {.bytes = samples->row->bytes, .repeats = (int)count};
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].time_us;
    point.time_us = doubles_median(scratch, count);
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].busbw;
    point.busbw = doubles_median(scratch, count);
    point.least_busbw = scratch[0];
    point.most_busbw = scratch[count - 1];
    for (int placement = CURVE_OUT_OF_PLACE; placement <= CURVE_IN_PLACE; placement++)
        point.halves[placement] = make_half(samples, count, placement, scratch);
    return point;
}

static bool fill_curve(struct curve *curve, const struct sample *samples, size_t count,
                       double *scratch)
{
    curve->points = calloc(count, sizeof *curve->points);
    if (!curve->points)
        return false;
    const struct saved_row *first = samples->row;
    for (size_t start = 0, end = 0; start < count; start = end) {
        for (; end < count && samples[end].row->bytes == samples[start].row->bytes; end++)
            first = samples[end].row < first ? samples[end].row : first;
        curve->points[curve->count++] = make_point(samples + start, end - start, scratch);
    }
    curve->type = first->type;
    curve->op = first->op;
    return true;
}

muster_status curves_make(struct curves *curves, const struct saved_run *run,
                          enum curve_placement placement, muster_error *error)
{
    struct sample *samples = calloc(run->row_count + 1, sizeof *samples);
    double *scratch = calloc(run->row_count + 1, sizeof *scratch);
    *curves = (struct curves){calloc(run->row_count + 1, sizeof *curves->list), 0};
    bool whole = samples && scratch && curves->list;
    size_t count = 0;
    for (size_t i = 0; whole && i < run->row_count; i++) {
        const struct sample sample = samples[count] =
            sample_of(&run->rows[i], run->ranks, placement);
        count += run->rows[i].bytes > 0 &&
                 (placement == CURVE_BETTER_PLACEMENT || sample.time_us > 0 || sample.busbw > 0);
    }
    if (whole)
        qsort(samples, count, sizeof *samples, order_samples);
    for (size_t start = 0, end = 1; whole && start < count; start = end++) {
        while (end < count && order_kinds(samples[end].row, samples[start].row) == 0)
            end++;
        struct curve *curve = &curves->list[curves->count++];
        curve->run = run;
        whole = fill_curve(curve, samples + start, end - start, scratch);
    }
    free(samples);
    free(scratch);
    if (!whole) {
        curves_free(curves);
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    }
    qsort(curves->list, curves->count, sizeof *curves->list, order_curves);
    return MUSTER_OK;
}

void curves_free(struct curves *curves)
{
    for (size_t i = 0; i < curves->count; i++)
        free(curves->list[i].points);
    free(curves->list);
    *curves = (struct curves){0};
}

int curve_order_points(const void *first, const void *second)
{
    const struct curve_point *a = first, *b = second;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

const struct curve_point *curve_point_at(const struct curve *curve, uint64_t bytes)
{
    return bsearch(&(struct curve_point){.bytes = bytes}, curve->points, curve->count,
                   sizeof *curve->points, curve_order_points);
}

struct curve_half curve_half_of(const struct curve_point *point, enum curve_placement placement)
{
    return placement == CURVE_BETTER_PLACEMENT
               ? (struct curve_half){point->time_us, point->busbw, point->most_busbw}
               : point->halves[placement];
}
