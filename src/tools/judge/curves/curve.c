/* Sorting a run's rows into curves. */
#include "tools/judge/curves/curve.h"

#include <stdlib.h>
#include <string.h>

#include "common/doubles.h"
#include "common/error.h"

/* The figures of a row: out of place, in place, and as its curve shows them. */
struct row_sample {
    const struct saved_row *row;
    const struct row_figures *figures[CURVE_BEST + 1];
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

static const struct row_figures *better_of(const struct saved_row *row, int ranks)
{
    const struct row_figures *out = &row->placements[0], *in = &row->placements[1];
    /* One rank has nothing to do in place. */
    if (ranks == 1 && out->time_us > 0)
        return out;
    const bool in_is_sooner = in->time_us > 0 && (out->time_us == 0 || in->time_us < out->time_us);
    return in->busbw > out->busbw || (in->busbw == out->busbw && in_is_sooner) ? in : out;
}

static struct curve_point make_point(const struct row_sample *samples, size_t count,
                                     double *scratch)
{
    struct curve_figures all[CURVE_BEST + 1];
    for (int placement = 0; placement <= CURVE_BEST; placement++) {
        for (size_t i = 0; i < count; i++)
            scratch[i] = samples[i].figures[placement]->time_us;
        all[placement].time_us = doubles_median(scratch, count);
        for (size_t i = 0; i < count; i++)
            scratch[i] = samples[i].figures[placement]->busbw;
        all[placement].busbw = doubles_median(scratch, count);
        all[placement].max_busbw = scratch[count - 1];
    }
    const struct curve_figures shown = all[CURVE_BEST];
    return (struct curve_point){samples->row->bytes, shown.time_us, shown.busbw,     scratch[0],
                                shown.max_busbw,     (int)count,    {all[0], all[1]}};
}

static bool fill_curve(struct curve *curve, const struct row_sample *samples, size_t count,
                       double *scratch)
{
    size_t sizes = 1;
    for (size_t i = 1; i < count; i++)
        sizes += samples[i].row->bytes != samples[i - 1].row->bytes;
    curve->points = calloc(sizes, sizeof *curve->points);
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
    size_t most_kinds = 1;
    for (size_t i = 1; i < run->row_count; i++)
        most_kinds += compare_kinds(&run->rows[i], &run->rows[i - 1]) != 0;
    *curves = (struct curves){calloc(most_kinds, sizeof *curves->list), 0};
    bool has_memory = samples && scratch && curves->list;
    size_t count = 0;
    for (size_t i = 0; has_memory && i < run->row_count; i++) {
        const struct saved_row *row = &run->rows[i];
        const struct row_figures *shown =
            placement == CURVE_BEST ? better_of(row, run->ranks) : &row->placements[placement];
        samples[count] =
            (struct row_sample){row, {&row->placements[0], &row->placements[1], shown}};
        count +=
            row->bytes > 0 && (placement == CURVE_BEST || shown->time_us > 0 || shown->busbw > 0);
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
