/*
 * Judging a curve: busbw must rise to a plateau, with no cliff.
 *
 * Where time = latency + size / bandwidth, a curve that gains 20% over its last fourfold in size
 * has come within 7% of its limit. Healthy servers jitter severalfold at sizes where latency
 * dominates, and dip by up to a quarter where the algorithm changes, so neither counts as a cliff.
 */
#include "tools/judge/curves/curve_shape.h"

#include <math.h>

#include "common/error.h"
#include "common/format.h"
#include "tools/judge/three_digits.h"

static const double PLATEAU_SPAN = 4;
static const double SHARD_ROUNDING = 1.02; /* sizes are cut to whole shards */
static const double MAX_CHANGE = 0.2;
static const double MAX_FALL = 0.3;
static const double MIN_HEIGHT = 0.1; /* of the highest level, for a fall from it to count */

bool curve_uses_links(const struct curve *curve)
{
    /* At this algbw, in GB/s, even the two decimals of a log would show a busbw. */
    const double visible_algbw = 0.1;
    const struct curve_point *last = &curve->points[curve->count - 1];
    return curve->run->ranks != 1 &&
           (last->busbw > 0 || (double)last->bytes < visible_algbw * 1e3 * last->time_us);
}

bool curve_is_on_plateau(uint64_t bytes, uint64_t largest)
{
    return (double)bytes * PLATEAU_SPAN * SHARD_ROUNDING >= (double)largest;
}

/* Returns busbw, or algbw for a curve without busbw, as with one rank. */
static double level(const struct curve_shape *shape, const struct curve_point *point)
{
    if (shape->plateau > 0)
        return point->busbw;
    return point->time_us > 0 ? (double)point->bytes / point->time_us / 1e3 : 0;
}

static void measure_plateau(struct curve_shape *shape, const struct curve *curve)
{
    size_t start = 0;
    while (!curve_is_on_plateau(curve->points[start].bytes, curve->points[curve->count - 1].bytes))
        start++;
    double sum = 0, widest = 0;
    for (const struct curve_point *point = curve->points + start;
         point < curve->points + curve->count; point++) {
        sum += point->busbw;
        const double spread = point->max_busbw > 0 ? 1 - point->min_busbw / point->max_busbw : 0;
        shape->spread = fmax(shape->spread, fmin(widest, spread));
        widest = fmax(widest, spread);
    }
    shape->plateau = sum / (double)(curve->count - start);
    shape->plateau_bytes = curve->points[start].bytes;
}

static void judge_plateau(struct curve_shape *shape, const struct curve *curve)
{
    const struct curve_point *last = &curve->points[curve->count - 1], *from = last;
    const double max_bytes = (double)last->bytes / PLATEAU_SPAN * SHARD_ROUNDING;
    while (from > curve->points && (double)from->bytes > max_bytes)
        from--;
    const double before = level(shape, from), end = level(shape, last);
    shape->last_change = (struct curve_change){from->bytes, last->bytes, before, end};
    shape->is_too_short = (double)from->bytes > max_bytes;
    if (shape->is_too_short)
        return;
    shape->ends_falling = fmax(end, last->max_busbw) < before * (1 - MAX_CHANGE);
    shape->levels_off = end > 0 && !shape->ends_falling && end <= before * (1 + MAX_CHANGE);
}

/* A fall counts only as far as every repeat shows it. */
static void judge_cliff(struct curve_shape *shape, const struct curve *curve)
{
    const struct curve_point *const end = curve->points + curve->count;
    const struct curve_point *peak = curve->points;
    double highest = 0;
    for (const struct curve_point *point = curve->points; point < end; point++)
        highest = fmax(highest, level(shape, point));
    for (const struct curve_point *point = curve->points; point < end; point++) {
        if (level(shape, point) > level(shape, peak))
            peak = point;
        const double height = level(shape, peak);
        if (height == 0 || height < MIN_HEIGHT * highest)
            continue;
        const double fall = 1 - fmax(level(shape, point), point->max_busbw) / height;
        if (fall > shape->fall) {
            shape->fall = fall;
            shape->deepest_fall =
                (struct curve_change){peak->bytes, point->bytes, height, height * (1 - fall)};
        }
    }
    shape->has_cliff = shape->fall > MAX_FALL;
}

struct curve_shape curve_shape_of(const struct curve *curve)
{
    struct curve_shape shape = {0};
    measure_plateau(&shape, curve);
    judge_plateau(&shape, curve);
    judge_cliff(&shape, curve);
    return shape;
}

static muster_error change_text(const char *title, const struct curve_change *change)
{
    return phrase("%s: %s GB/s at %s, %s at %s", title, three_digits(change->from).text,
                  format_size(change->from_bytes).text, three_digits(change->to).text,
                  format_size(change->to_bytes).text);
}

muster_error curve_shape_plateau_text(const struct curve_shape *shape)
{
    if (shape->is_too_short)
        return phrase("too few sizes to show a plateau: none below %s",
                      format_size(shape->last_change.from_bytes).text);
    return change_text(shape->levels_off     ? "levels off"
                       : shape->ends_falling ? "falls at its largest sizes"
                                             : "stops before its plateau",
                       &shape->last_change);
}

muster_error curve_shape_cliff_text(const struct curve_shape *shape)
{
    if (shape->fall < 0.005)
        return phrase("no fall");
    return change_text(phrase("falls by %s%%", three_digits(100 * shape->fall).text).text,
                       &shape->deepest_fall);
}

muster_error curve_shape_needed_text(void)
{
    return phrase("a change of at most %.0f%% over the last fourfold rise in size; "
                  "no fall of more than %.0f%% as the size rises",
                  100 * MAX_CHANGE, 100 * MAX_FALL);
}
