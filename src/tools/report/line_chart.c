/* Charts in SVG: curves against size, and figures against time. Size and latency are logarithmic.
 */
#include "tools/report/line_chart.h"

#include <math.h>

#include "common/error.h"
#include "common/format.h"

enum { WIDTH = 480, HEIGHT = 270, LEFT = 54, RIGHT = 456, TOP = 12, BOTTOM = 242 };
enum { COLOURS = 8, DASHES = 3, MAX_TICKS = 6, MAX_DOTS = 40, MAX_DOTTED_CURVES = 8 };

/* The units are linear on the page: log2 of bytes, log10 of microseconds, or the figure itself. */
struct chart_axis {
    double low, high, step;
};

struct line_chart {
    struct markup *out;
    enum chart_kind kind;
    struct chart_axis across, up;
    enum curve_placement placement; /* of the line that is being fitted or drawn */
};

static double value_of(const struct line_chart *chart, const struct curve_point *point)
{
    const struct curve_figures figures = curve_figures_of(point, chart->placement);
    return chart->kind == CHART_BUSBW ? figures.busbw : figures.time_us;
}

/* The bounds keep the axes finite whatever a file says. */
static bool is_drawable(const struct line_chart *chart, const struct curve_point *point)
{
    const double value = value_of(chart, point);
    return point->bytes > 0 && value < 1e15 && value >= (chart->kind == CHART_BUSBW ? 0 : 1e-6);
}

static double height_of(const struct line_chart *chart, double value)
{
    return chart->kind == CHART_BUSBW ? value : log10(value);
}

static double fraction_of(const struct chart_axis *axis, double place)
{
    return fmin(fmax((place - axis->low) / (axis->high - axis->low), 0), 1);
}

static double x_at(const struct line_chart *chart, double place)
{
    return LEFT + (RIGHT - LEFT) * fraction_of(&chart->across, place);
}

static double y_at(const struct line_chart *chart, double place)
{
    return BOTTOM - (BOTTOM - TOP) * fraction_of(&chart->up, place);
}

static double x_of(const struct line_chart *chart, const struct curve_point *point)
{
    return x_at(chart, log2((double)point->bytes));
}

static double y_of(const struct line_chart *chart, const struct curve_point *point)
{
    return y_at(chart, height_of(chart, value_of(chart, point)));
}

static void widen(struct chart_axis *axis, double place)
{
    axis->low = fmin(axis->low, place);
    axis->high = fmax(axis->high, place);
}

static struct chart_axis whole_powers(struct chart_axis axis)
{
    const double low = floor(axis.low), high = fmax(ceil(axis.high), low + 1);
    return (struct chart_axis){low, high, ceil((high - low) / MAX_TICKS)};
}

/* Makes an axis with steps of 1, 2 or 5 times a power of ten. */
static struct chart_axis from_zero(double max)
{
    const double min_step = fmax(max, 0.01) / MAX_TICKS;
    const double power = pow(10, floor(log10(min_step)));
    const double times = min_step / power;
    const double step = power * (times <= 1 ? 1 : times <= 2 ? 2 : times <= 5 ? 5 : 10);
    return (struct chart_axis){0, step * fmax(ceil(max / step), 1), step};
}

/* Returns false if there is nothing to draw. */
static bool fit_axes(struct line_chart *chart, const struct chart_line *lines, size_t count)
{
    struct chart_axis across = {INFINITY, -INFINITY, 0}, up = across;
    for (const struct chart_line *line = lines; line < lines + count; line++) {
        chart->placement = line->placement;
        for (size_t i = 0; i < line->curve->count; i++) {
            const struct curve_point *point = &line->curve->points[i];
            if (!is_drawable(chart, point))
                continue;
            widen(&across, log2((double)point->bytes));
            widen(&up, height_of(chart, value_of(chart, point)));
            if (chart->kind == CHART_BUSBW && point->max_busbw < 1e15)
                widen(&up, point->max_busbw);
        }
    }
    if (across.low > across.high)
        return false;
    chart->across = whole_powers(across);
    chart->up = chart->kind == CHART_BUSBW ? from_zero(up.high) : whole_powers(up);
    return true;
}

static void print_level(const struct line_chart *chart, double place)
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

static void print_tick(const struct line_chart *chart, double place, const char *label)
{
    const double x = x_at(chart, place);
    markup_print(chart->out,
                 "<path class=\"grid\" d=\"M%.1f %dV%d\"/>"
                 "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                 x, TOP, BOTTOM + 4, x, BOTTOM + 20, label);
}

static bool is_on_axis(const struct chart_axis *axis, int tick)
{
    return axis->low + tick * axis->step < axis->high + axis->step / 100;
}

static void open_chart(const struct line_chart *chart, const char *title, const char *against)
{
    markup_print(chart->out,
                 "<figure><figcaption>%s</figcaption>\n"
                 "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s against %s\">\n",
                 title, WIDTH, HEIGHT, title, against);
    for (int tick = 0; is_on_axis(&chart->up, tick); tick++)
        print_level(chart, chart->up.low + tick * chart->up.step);
}

/* Points that share a column become its two extremes, so a dip shows among a million points. */
struct svg_path {
    struct markup *out;
    int columns;
    double x;
    struct chart_axis column;
};

static void path_end_column(const struct svg_path *path)
{
    if (path->columns > 0)
        markup_print(path->out, "%s%.1f %.1fV%.1f", path->columns == 1 ? "M" : "L", path->x,
                     path->column.high, path->column.low);
}

static void path_add(struct svg_path *path, double x, double y)
{
    if (path->columns == 0 || x >= path->x + 1) {
        path_end_column(path);
        *path = (struct svg_path){path->out, path->columns + 1, x, {y, y, 0}};
    }
    widen(&path->column, y);
}

static struct svg_path path_begin(struct markup *out)
{
    markup_print(out, "<path class=\"line\" d=\"");
    return (struct svg_path){.out = out};
}

static void path_end(const struct svg_path *path)
{
    path_end_column(path);
    markup_print(path->out, "\"/>\n");
}

static void print_dot(const struct line_chart *chart, const struct curve_point *point)
{
    const double x = x_of(chart, point);
    const struct curve_figures figures = curve_figures_of(point, chart->placement);
    if (chart->kind == CHART_BUSBW && point->repeats > 1 && chart->placement == CURVE_BEST)
        markup_print(chart->out, "<path class=\"range\" d=\"M%.1f %.1fV%.1f\"/>", x,
                     y_at(chart, point->min_busbw), y_at(chart, point->max_busbw));
    markup_print(chart->out,
                 "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.4\">"
                 "<title>%s: %s GB/s, %s &micro;s</title></circle>\n",
                 x, y_of(chart, point), format_size(point->bytes).text,
                 three_digits(figures.busbw).text, three_digits(figures.time_us).text);
}

/* Neighbours differ in colour and in dashes. */
static void open_style(struct markup *out, size_t style)
{
    if (style < CHART_STYLES)
        markup_print(out, "<g class=\"c%zu d%zu\">", style % COLOURS, style % DASHES);
    else
        markup_print(out, "<g class=\"%s\">", style == CHART_REFERENCE ? "reference" : "crowd");
}

static void print_line(struct line_chart *chart, const struct chart_line *line,
                       bool has_room_for_dots)
{
    const struct curve *curve = line->curve;
    const bool dotted = curve->count == 1 || (has_room_for_dots && curve->count <= MAX_DOTS &&
                                              line->style < CHART_STYLES);
    chart->placement = line->placement;
    open_style(chart->out, line->style);
    struct svg_path path = path_begin(chart->out);
    for (size_t i = 0; i < curve->count; i++)
        if (is_drawable(chart, &curve->points[i]))
            path_add(&path, x_of(chart, &curve->points[i]), y_of(chart, &curve->points[i]));
    path_end(&path);
    for (size_t i = 0; dotted && i < curve->count; i++)
        if (is_drawable(chart, &curve->points[i]))
            print_dot(chart, &curve->points[i]);
    markup_print(chart->out, "</g>\n");
}

void line_chart_print(struct markup *out, enum chart_kind kind, const struct chart_line *lines,
                      size_t count)
{
    struct line_chart chart = {.out = out, .kind = kind};
    if (!fit_axes(&chart, lines, count))
        return;
    open_chart(&chart, kind == CHART_BUSBW ? "Bus bandwidth (GB/s)" : "Latency", "size");
    const struct chart_axis *across = &chart.across;
    for (int power = (int)across->high; power >= across->low; power -= (int)across->step)
        if (power < 64)
            print_tick(&chart, power, format_size(UINT64_C(1) << power).text);
    size_t coloured = 0;
    for (size_t i = 0; i < count; i++)
        coloured += lines[i].style < CHART_STYLES;
    for (size_t i = count; i-- > 0;)
        print_line(&chart, &lines[i], coloured <= MAX_DOTTED_CURVES);
    markup_print(out, "</svg></figure>\n");
}

/* The bounds keep the axes finite whatever a file says. */
static double bounded(double value)
{
    return fmin(fmax(value, 0), 1e15);
}

/* Shading that is narrower than a few columns would only blur the chart, and swell the page. */
static void print_shading(const struct line_chart *chart, const struct chart_times *times,
                          double unit)
{
    enum { MIN_WIDTH = 2 };
    for (size_t first = 0, end = 0; times->shaded && first < times->count; first = end + 1) {
        end = first;
        while (end < times->count && times->shaded[end])
            end++;
        const double left = x_at(chart, first ? bounded(times->seconds[first - 1]) / unit : 0);
        const double right = end > first ? x_at(chart, bounded(times->seconds[end - 1]) / unit) : 0;
        if (right - left >= MIN_WIDTH)
            markup_print(chart->out, "<path class=\"shade\" d=\"M%.1f %dH%.1fV%dH%.1fZ\"/>", left,
                         TOP, right, BOTTOM, left);
    }
}

static void print_time_line(const struct line_chart *chart, const struct chart_times *times,
                            double unit, const struct time_line *line)
{
    open_style(chart->out, line->style);
    struct svg_path path = path_begin(chart->out);
    for (size_t i = 0; i < times->count; i++)
        if (!isnan(line->values[i]))
            path_add(&path, x_at(chart, bounded(times->seconds[i]) / unit),
                     y_at(chart, bounded(line->values[i])));
    path_end(&path);
    if (path.columns == 1)
        markup_print(chart->out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.4\"/>", path.x,
                     path.column.high);
    markup_print(chart->out, "</g>\n");
}

void line_chart_print_times(struct markup *out, const char *title, const struct chart_times *times,
                            const struct time_line *lines, size_t count)
{
    double last = 0, highest = -1;
    for (size_t i = 0; i < times->count; i++) {
        last = fmax(last, bounded(times->seconds[i]));
        for (const struct time_line *line = lines; line < lines + count; line++)
            highest = isnan(line->values[i]) ? highest : fmax(highest, bounded(line->values[i]));
    }
    if (highest < 0)
        return;
    const double unit = last <= 300 ? 1 : last <= 2 * 3600 ? 60 : 3600;
    const char *unit_name = unit == 1 ? "s" : unit == 60 ? "min" : "h";
    struct line_chart chart = {out, CHART_BUSBW, from_zero(last / unit), from_zero(highest),
                               CURVE_BEST};
    chart.across.high = fmax(last / unit, chart.across.step);
    open_chart(&chart, title, "time");
    print_shading(&chart, times, unit);
    for (int tick = 0; is_on_axis(&chart.across, tick); tick++)
        print_tick(&chart, tick * chart.across.step,
                   phrase("%g %s", tick * chart.across.step, unit_name).text);
    for (size_t i = count; i-- > 0;)
        print_time_line(&chart, times, unit, &lines[i]);
    markup_print(out, "</svg></figure>\n");
}

void line_chart_print_sample(struct markup *out, size_t style)
{
    markup_print(out, "<svg viewBox=\"0 0 32 10\" aria-hidden=\"true\">");
    open_style(out, style);
    markup_print(out, "<path class=\"line\" d=\"M1 5H31\"/></g></svg>");
}
