/* Sorting a run's rows into curves. */
#include "tools/judge/curves/curve.h"

#include <stdlib.h>
#include <string.h>

#include "common/doubles.h"
#include "common/error.h"

/* A row, at one placement. */
struct row_sample {
    const struct saved_row *row;
    double time_us, busbw;
};

static int compare_kinds(const struct saved_row *a, const struct saved_row *b)
{
    const int by_type = strcmp(a->type, b->type);
    return by_type ? by_type : strcmp(a->op, b->op);
}

static int compare_samples(const void *first, const void *second)
{
    const struct saved_row *a = ((const struct row_sample *)first)->row;
    const struct saved_row *b = ((const struct row_sample *)second)->row;
    const int by_kind = compare_kinds(a, b);
    return by_kind ? by_kind : (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* A curve's type points into its first row. */
static int compare_curves(const void *first, const void *second)
{
    const char *a = ((const struct curve *)first)->type, *b = ((const struct curve *)second)->type;
    return (a > b) - (a < b);
}

static struct row_sample sample_of(const struct saved_row *row, int ranks,
                                   enum curve_placement placement)
{
    if (placement != CURVE_BEST)
        return (struct row_sample){row, row->placements[placement].time_us,
                                   row->placements[placement].busbw};
    const struct row_figures *out = &row->placements[0], *in = &row->placements[1];
    /* One rank has nothing to do in place. */
    if (ranks == 1 && out->time_us > 0)
        return (struct row_sample){row, out->time_us, out->busbw};
    const bool in_is_sooner = in->time_us > 0 && (out->time_us == 0 || in->time_us < out->time_us);
    const struct row_figures *better =
        in->busbw > out->busbw || (in->busbw == out->busbw && in_is_sooner) ? in : out;
    return (struct row_sample){row, better->time_us, better->busbw};
}

static struct curve_figures make_figures(const struct row_sample *samples, size_t count,
                                         int placement, double *scratch)
{
    struct curve_figures figures = {0};
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].row->placements[placement].time_us;
    figures.time_us = doubles_median(scratch, count);
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].row->placements[placement].busbw;
    figures.busbw = doubles_median(scratch, count);
    figures.max_busbw = scratch[count - 1];
    return figures;
}

static struct curve_point make_point(const struct row_sample *samples, size_t count,
                                     double *scratch)
{
    struct curve_point point = {.bytes = samples->row->bytes, .repeats = (int)count};
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].time_us;
    point.time_us = doubles_median(scratch, count);
    for (size_t i = 0; i < count; i++)
        scratch[i] = samples[i].busbw;
    point.busbw = doubles_median(scratch, count);
    point.min_busbw = scratch[0];
    point.max_busbw = scratch[count - 1];
    for (int placement = CURVE_OUT_OF_PLACE; placement <= CURVE_IN_PLACE; placement++)
        point.placements[placement] = make_figures(samples, count, placement, scratch);
    return point;
}

static bool fill_curve(struct curve *curve, const struct row_sample *samples, size_t count,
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
    struct row_sample *samples = calloc(run->row_count + 1, sizeof *samples);
    double *scratch = calloc(run->row_count + 1, sizeof *scratch);
    *curves = (struct curves){calloc(run->row_count + 1, sizeof *curves->list), 0};
    bool has_memory = samples && scratch && curves->list;
    size_t count = 0;
    for (size_t i = 0; has_memory && i < run->row_count; i++) {
        const struct row_sample sample = samples[count] =
            sample_of(&run->rows[i], run->ranks, placement);
        count += run->rows[i].bytes > 0 &&
                 (placement == CURVE_BEST || sample.time_us > 0 || sample.busbw > 0);
    }
    if (has_memory)
        qsort(samples, count, sizeof *samples, compare_samples);
    for (size_t start = 0, end = 1; has_memory && start < count; start = end++) {
        while (end < count && compare_kinds(samples[end].row, samples[start].row) == 0)
            end++;
        struct curve *curve = &curves->list[curves->count++];
        curve->run = run;
        has_memory = fill_curve(curve, samples + start, end - start, scratch);
    }
    free(samples);
    free(scratch);
    if (!has_memory) {
        curves_free(curves);
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    }
    qsort(curves->list, curves->count, sizeof *curves->list, compare_curves);
    return MUSTER_OK;
}

void curves_free(struct curves *curves)
{
    for (size_t i = 0; i < curves->count; i++)
        free(curves->list[i].points);
    free(curves->list);
    *curves = (struct curves){0};
}

int curve_compare_points(const void *first, const void *second)
{
    const struct curve_point *a = first, *b = second;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

const struct curve_point *curve_point_at(const struct curve *curve, uint64_t bytes)
{
    return bsearch(&(struct curve_point){.bytes = bytes}, curve->points, curve->count,
                   sizeof *curve->points, curve_compare_points);
}

struct curve_figures curve_figures_of(const struct curve_point *point,
                                      enum curve_placement placement)
{
    return placement == CURVE_BEST
               ? (struct curve_figures){point->time_us, point->busbw, point->max_busbw}
               : point->placements[placement];
}
