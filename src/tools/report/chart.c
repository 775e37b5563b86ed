/* Curves against size, overlaid in SVG. Size and time have logarithmic axes. */
#include "tools/report/chart.h"

#include <math.h>

#include "engine/flight/wording.h"

enum { WIDTH = 480, HEIGHT = 270, LEFT = 54, RIGHT = 456, TOP = 12, BOTTOM = 242 };
enum { COLOURS = 8, DASHES = 3, MOST_TICKS = 6, MOST_DOTS = 40, MOST_DOTTED_CURVES = 8 };

/* In the units that are linear on the page: log2 of bytes, log10 of microseconds, or GB/s. */
struct axis {
    double low, high, step;
};

struct chart {
    struct markup *out;
    enum chart_kind kind;
    struct axis across, up;
};

static double value_of(const struct chart *chart, const struct curve_point *point)
{
    return chart->kind == CHART_BUSBW ? point->busbw : point->time_us;
}

/* The bounds keep the axes finite whatever a file says. */
static bool is_drawn(const struct chart *chart, const struct curve_point *point)
{
    const double value = value_of(chart, point);
    return point->bytes > 0 && value < 1e15 && value >= (chart->kind == CHART_BUSBW ? 0 : 1e-6);
}

static double height_of(const struct chart *chart, double value)
{
    return chart->kind == CHART_BUSBW ? value : log10(value);
}

static double share_of(const struct axis *axis, double place)
{
    return fmin(fmax((place - axis->low) / (axis->high - axis->low), 0), 1);
}

static double x_at(const struct chart *chart, double place)
{
    return LEFT + (RIGHT - LEFT) * share_of(&chart->across, place);
}

static double y_at(const struct chart *chart, double place)
{
    return BOTTOM - (BOTTOM - TOP) * share_of(&chart->up, place);
}

static double x_of(const struct chart *chart, const struct curve_point *point)
{
    return x_at(chart, log2((double)point->bytes));
}

static double y_of(const struct chart *chart, const struct curve_point *point)
{
    return y_at(chart, height_of(chart, value_of(chart, point)));
}

static void widen(struct axis *axis, double place)
{
    axis->low = fmin(axis->low, place);
    axis->high = fmax(axis->high, place);
}

static struct axis whole_powers(struct axis axis)
{
    const double low = floor(axis.low), high = fmax(ceil(axis.high), low + 1);
    return (struct axis){low, high, ceil((high - low) / MOST_TICKS)};
}

/* In steps of 1, 2 or 5 times a power of ten. */
static struct axis from_zero(double most)
{
    const double least_step = fmax(most, 0.01) / MOST_TICKS;
    const double power = pow(10, floor(log10(least_step)));
    const double times = least_step / power;
    const double step = power * (times <= 1 ? 1 : times <= 2 ? 2 : times <= 5 ? 5 : 10);
    return (struct axis){0, step * fmax(ceil(most / step), 1), step};
}

/* Returns false if there is nothing to draw. */
static bool fit_axes(struct chart *chart, const struct curve *curves, size_t count)
{
    struct axis across = {INFINITY, -INFINITY, 0}, up = across;
    for (const struct curve *curve = curves; curve < curves + count; curve++)
        for (size_t i = 0; i < curve->count; i++) {
            const struct curve_point *point = &curve->points[i];
            if (!is_drawn(chart, point))
                continue;
            widen(&across, log2((double)point->bytes));
            widen(&up, height_of(chart, value_of(chart, point)));
            if (chart->kind == CHART_BUSBW && point->most_busbw < 1e15)
                widen(&up, point->most_busbw);
        }
    if (across.low > across.high)
        return false;
    chart->across = whole_powers(across);
    chart->up = chart->kind == CHART_BUSBW ? from_zero(up.high) : whole_powers(up);
    return true;
}

static void print_level(const struct chart *chart, double place)
{
    static const char *const units[] = {"ns", "\xc2\xb5s", "ms", "s"};
    const double y = y_at(chart, place);
    markup_print(chart->out, "<path class=\"grid\" d=\"M%d %.1fH%d\"/>", LEFT, y, RIGHT);
    markup_print(chart->out, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">", LEFT - 7, y + 4);
    if (chart->kind == CHART_BUSBW) {
        markup_print(chart->out, "%g</text>\n", place);
        return;
    }
    const int unit = (int)fmin(fmax(floor(place / 3) + 1, 0), 3);
    markup_print(chart->out, "%g %s</text>\n", pow(10, place - 3 * (unit - 1)), units[unit]);
}

static void print_axes(const struct chart *chart)
{
    const struct axis *up = &chart->up, *across = &chart->across;
    for (int tick = 0; up->low + tick * up->step < up->high + up->step / 100; tick++)
        print_level(chart, up->low + tick * up->step);
    for (int power = (int)across->high; power >= across->low; power -= (int)across->step) {
        const double x = x_at(chart, power);
        if (power < 64)
            markup_print(chart->out,
                         "<path class=\"grid\" d=\"M%.1f %dV%d\"/>"
                         "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                         x, TOP, BOTTOM + 4, x, BOTTOM + 20,
                         words_for_bytes(UINT64_C(1) << power).text);
    }
}

/* Points that share a column become its two extremes, so a dip shows among a million sizes. */
static void print_line(const struct chart *chart, const struct curve *curve)
{
    const struct curve_point *point = curve->points, *end = point + curve->count;
    const char *move = "M";
    markup_print(chart->out, "<path class=\"line\" d=\"");
    while (point < end) {
        if (!is_drawn(chart, point)) {
            point++;
            continue;
        }
        const double x = x_of(chart, point);
        struct axis column = {INFINITY, -INFINITY, 0};
        for (; point < end && x_of(chart, point) < x + 1; point++)
            if (is_drawn(chart, point))
                widen(&column, y_of(chart, point));
        markup_print(chart->out, "%s%.1f %.1fV%.1f", move, x, column.high, column.low);
        move = "L";
    }
    markup_print(chart->out, "\"/>\n");
}

static void print_dot(const struct chart *chart, const struct curve_point *point)
{
    const double x = x_of(chart, point);
    if (chart->kind == CHART_BUSBW && point->repeats > 1)
        markup_print(chart->out, "<path class=\"range\" d=\"M%.1f %.1fV%.1f\"/>", x,
                     y_at(chart, point->least_busbw), y_at(chart, point->most_busbw));
    markup_print(chart->out,
                 "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.4\">"
                 "<title>%s: %s GB/s, %s &micro;s</title></circle>\n",
                 x, y_of(chart, point), words_for_bytes(point->bytes).text,
                 figure_of(point->busbw).text, figure_of(point->time_us).text);
}

/* Neighbours differ in colour and in dashes. */
static void open_look(struct markup *out, size_t index)
{
    if (index < CHART_LOOKS)
        markup_print(out, "<g class=\"c%zu d%zu\">", index % COLOURS, index % DASHES);
    else
        markup_print(out, "<g class=\"crowd\">");
}

void chart_print(struct markup *out, enum chart_kind kind, const struct curve *curves, size_t count)
{
    struct chart chart = {.out = out, .kind = kind};
    if (!fit_axes(&chart, curves, count))
        return;
    const char *title = kind == CHART_BUSBW ? "Bus bandwidth (GB/s)" : "Latency";
    markup_print(out,
                 "<figure><figcaption>%s</figcaption>\n"
                 "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s against size\">\n",
                 title, WIDTH, HEIGHT, title);
    print_axes(&chart);
    for (size_t index = count; index-- > 0;) {
        const struct curve *curve = &curves[index];
        const bool dotted = count <= MOST_DOTTED_CURVES && curve->count <= MOST_DOTS;
        open_look(out, index);
        print_line(&chart, curve);
        for (size_t i = 0; (dotted || curve->count == 1) && i < curve->count; i++)
            if (is_drawn(&chart, &curve->points[i]))
                print_dot(&chart, &curve->points[i]);
        markup_print(out, "</g>\n");
    }
    markup_print(out, "</svg></figure>\n");
}

void chart_print_sample(struct markup *out, size_t index)
{
    markup_print(out, "<svg viewBox=\"0 0 32 10\" aria-hidden=\"true\">");
    open_look(out, index);
    markup_print(out, "<path class=\"line\" d=\"M1 5H31\"/></g></svg>");
}
