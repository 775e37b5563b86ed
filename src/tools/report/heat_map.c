/* Links of one kind and method, as tables that are shaded by their figures. */
#include "tools/report/heat_map.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/doubles.h"
#include "tools/json_fields.h"

/* ---- Which row and column each link belongs in */

struct grid_label {
    const char *host; /* empty if all parts are on one host */
    const char *name; /* or NULL, and then it has a number */
    size_t number;
};

struct grid_place {
    size_t row, column;
    const struct map_link *link;
    const struct map_end *end; /* the end that the row is about */
};

struct heat_map_grid {
    const char *corner;
    struct grid_label *rows, *columns;
    size_t row_count, column_count;
    struct grid_place *places; /* by row, then by column; a link may have two */
    size_t place_count;
};

enum { MAX_IN_MATRIX = 16, MAX_NAMED_COLUMNS = 32 };

/* A GPU, a rank or a NIC. */
struct grid_device {
    struct map_end end;
    size_t links, marked;
    size_t row, column;
};

struct grid_devices {
    struct grid_device *list; /* by host and name */
    size_t count;
    bool one_host;
    bool to_memory; /* the links have host memory at one end */
};

static bool is_memory(const struct map_end *end)
{
    return strcmp(end->part, "memory") == 0;
}

/* "GPU 10" comes after "GPU 9". */
static int compare_ends(const void *one, const void *other)
{
    const struct map_end *a = one, *b = other;
    const int order = strverscmp(a->host, b->host);
    return order ? order : strverscmp(a->part, b->part);
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(((const struct grid_label *)one)->name,
                      ((const struct grid_label *)other)->name);
}

static int compare_cells(const void *one, const void *other)
{
    const struct grid_place *a = one, *b = other;
    return a->row != b->row ? (a->row > b->row) - (a->row < b->row)
                            : (a->column > b->column) - (a->column < b->column);
}

static const struct grid_device *find_part(const struct grid_devices *parts,
                                           const struct map_end *end)
{
    return bsearch(end, parts->list, parts->count, sizeof *parts->list, compare_ends);
}

static void list_parts(struct grid_devices *parts, const struct map_link *links, size_t count)
{
    size_t ends = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        const struct map_link *link = &links[i / 2];
        const struct map_end *end = i % 2 ? &link->to : &link->from;
        if (is_memory(end))
            parts->to_memory = true;
        else
            parts->list[ends++] = (struct grid_device){*end, 1, link->mark != MARK_NONE, 0, 0};
    }
    qsort(parts->list, ends, sizeof *parts->list, compare_ends);
    parts->one_host =
        ends == 0 || strcmp(parts->list->end.host, parts->list[ends - 1].end.host) == 0;
    for (size_t i = 0; i < ends; i++) {
        if (i == 0 || compare_ends(&parts->list[parts->count - 1], &parts->list[i]) != 0) {
            parts->list[parts->count++] = parts->list[i];
            continue;
        }
        parts->list[parts->count - 1].links++;
        parts->list[parts->count - 1].marked += parts->list[i].marked;
    }
}

static void lay_out_matrix(struct heat_map_grid *grid, const struct grid_devices *parts,
                           const struct map_link *links, size_t count)
{
    grid->corner = "from \\ to";
    grid->row_count = grid->column_count = parts->count;
    for (size_t i = 0; i < parts->count; i++) {
        const struct map_end *end = &parts->list[i].end;
        grid->rows[i] = grid->columns[i] =
            (struct grid_label){parts->one_host ? "" : end->host, end->part, 0};
    }
    for (const struct map_link *link = links; link < links + count; link++)
        grid->places[grid->place_count++] = (struct grid_place){
            (size_t)(find_part(parts, &link->from) - parts->list),
            (size_t)(find_part(parts, &link->to) - parts->list), link, &link->from};
}

/* The index after the last part of the host of `first`. */
static size_t host_end(const struct grid_devices *parts, size_t first)
{
    size_t end = first;
    while (end < parts->count &&
           strcmp(parts->list[end].end.host, parts->list[first].end.host) == 0)
        end++;
    return end;
}

/* Returns false if the hosts' names for their parts differ too much to share columns. */
static bool name_columns(struct heat_map_grid *grid, struct grid_devices *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        grid->columns[i] = (struct grid_label){"", parts->list[i].end.part, 0};
    qsort(grid->columns, parts->count, sizeof *grid->columns, compare_names);
    size_t names = 0;
    for (size_t i = 0; i < parts->count; i++)
        if (i == 0 || compare_names(&grid->columns[names - 1], &grid->columns[i]) != 0)
            grid->columns[names++] = grid->columns[i];
    if (names > MAX_NAMED_COLUMNS && !parts->one_host)
        return false;
    grid->column_count = names;
    for (struct grid_device *part = parts->list; part < parts->list + parts->count; part++) {
        const struct grid_label *column =
            bsearch(&(struct grid_label){"", part->end.part, 0}, grid->columns, names,
                    sizeof *column, compare_names);
        part->column = (size_t)(column - grid->columns);
    }
    return true;
}

static void number_columns(struct heat_map_grid *grid, struct grid_devices *parts)
{
    for (size_t first = 0, end; first < parts->count; first = end) {
        end = host_end(parts, first);
        for (size_t column = 0; column < end - first; column++) {
            parts->list[first + column].column = column;
            grid->columns[column] = (struct grid_label){"", NULL, column};
        }
        if (end - first > grid->column_count)
            grid->column_count = end - first;
    }
}

/*
 * Returns 0 if none of the host's links is marked, 1 if some are, and 2 if more than a quarter of
 * one part's links are. A part that is slow in one direction has half marked, and its peers have
 * few.
 */
static int severity_of(const struct grid_device *first, const struct grid_device *end)
{
    int severity = 0;
    for (const struct grid_device *part = first; part < end && severity < 2; part++)
        if (part->marked > 0)
            severity = 4 * part->marked > part->links ? 2 : 1;
    return severity;
}

static void add_rows(struct heat_map_grid *grid, struct grid_devices *parts, int severity)
{
    for (size_t first = 0, end; first < parts->count; first = end) {
        end = host_end(parts, first);
        if (severity_of(parts->list + first, parts->list + end) != severity)
            continue;
        for (size_t i = first; i < end; i++)
            parts->list[i].row = grid->row_count;
        const char *host = parts->one_host ? "" : parts->list[first].end.host;
        grid->rows[grid->row_count++] =
            (struct grid_label){host, parts->to_memory ? "to host" : "out", 0};
        grid->rows[grid->row_count++] =
            (struct grid_label){host, parts->to_memory ? "to GPU" : "in", 0};
    }
}

static void lay_out_hosts(struct heat_map_grid *grid, struct grid_devices *parts,
                          const struct map_link *links, size_t count)
{
    if (!name_columns(grid, parts))
        number_columns(grid, parts);
    for (int severity = 2; severity >= 0; severity--)
        add_rows(grid, parts, severity);
    for (size_t i = 0; i < 2 * count; i++) {
        const struct map_link *link = &links[i / 2];
        const struct map_end *end = i % 2 ? &link->to : &link->from;
        const struct grid_device *part = find_part(parts, end);
        if (part)
            grid->places[grid->place_count++] =
                (struct grid_place){part->row + i % 2, part->column, link, end};
    }
}

/* Returns false if memory runs out. Free the grid in either case. */
static bool grid_make(struct heat_map_grid *grid, const struct map_link *links, size_t count)
{
    *grid = (struct heat_map_grid){.corner = ""};
    struct grid_devices parts = {.list = calloc(2 * count + 1, sizeof *parts.list)};
    if (!parts.list)
        return false;
    list_parts(&parts, links, count);
    grid->rows = calloc(2 * parts.count + 1, sizeof *grid->rows);
    grid->columns = calloc(parts.count + 1, sizeof *grid->columns);
    grid->places = calloc(2 * count + 1, sizeof *grid->places);
    const bool made = grid->rows && grid->columns && grid->places;
    if (made) {
        if (parts.count <= MAX_IN_MATRIX && !parts.to_memory)
            lay_out_matrix(grid, &parts, links, count);
        else
            lay_out_hosts(grid, &parts, links, count);
        qsort(grid->places, grid->place_count, sizeof *grid->places, compare_cells);
    }
    free(parts.list);
    return made;
}

static void grid_free(struct heat_map_grid *grid)
{
    free(grid->rows);
    free(grid->columns);
    free(grid->places);
}

/* ---- The tables */

enum { SHADES = 8, MAX_CELLS_EXPLAINED = 256 };

static const struct {
    const char *key, *usual_key, *title;
} measures[] = {
    [MEASURE_ONE_WAY] = {"one_way", "usual_one_way", "One way (GB/s)"},
    [MEASURE_BOTH_WAYS] = {"both_ways", "usual_both_ways", "Both ways at once (GB/s each)"},
    [MEASURE_LATENCY] = {"latency_us", "usual_latency_us", "Latency (\xc2\xb5s)"},
};

static const struct {
    const char *sign, *name, *style;
} marks[] = {
    [MARK_OUTLIER] = {"\xe2\x96\xbc", "outlier", "slow"},
    [MARK_WRONG] = {"\xe2\x89\xa0", "wrong data", "bad"},
    [MARK_DEAD] = {"\xe2\x9c\x95", "dead", "bad"},
};

static struct map_end read_end(const json_t *end)
{
    return (struct map_end){json_field_text(end, "host"), json_field_text(end, "part")};
}

struct map_link heat_map_read_link(const json_t *entry)
{
    struct map_link link = {.entry = entry,
                            .from = read_end(json_object_get(entry, "from")),
                            .to = read_end(json_object_get(entry, "to"))};
    for (enum link_measure measure = 0; measure < MEASURE_COUNT; measure++) {
        const json_t *figure = json_object_get(entry, measures[measure].key);
        link.figures[measure] = json_is_number(figure) ? json_number_value(figure) : -1;
        link.usual[measure] = json_field_number(entry, measures[measure].usual_key);
    }
    const bool dead =
        *json_field_text(entry, "error") && !json_field_is(entry, "error", "not tried");
    link.mark = dead                                              ? MARK_DEAD
                : json_field_number(entry, "wrong") > 0           ? MARK_WRONG
                : json_is_true(json_object_get(entry, "outlier")) ? MARK_OUTLIER
                                                                  : MARK_NONE;
    return link;
}

static bool is_near_usual(const struct map_link *link, enum link_measure measure)
{
    const double figure = link->figures[measure], usual = link->usual[measure];
    return usual > 0 && (measure == MEASURE_LATENCY ? figure <= 2 * usual : figure >= 0.95 * usual);
}

/* The JSON does not say which figure is the outlier. Unusual figures are marked, or else all. */
static enum link_mark mark_in(const struct map_link *link, enum link_measure measure)
{
    if (link->mark != MARK_OUTLIER || !is_near_usual(link, measure))
        return link->mark;
    for (enum link_measure other = 0; other < MEASURE_COUNT; other++)
        if (link->figures[other] >= 0 && !is_near_usual(link, other))
            return MARK_NONE;
    return MARK_OUTLIER;
}

struct heat_map {
    struct markup *out;
    const struct heat_map_grid *grid;
    enum link_measure measure;
    double max;
    double *scratch; /* for the figures of a cell */
};

struct heat_map_cell {
    double median; /* negative if none was measured */
    enum link_mark worst;
    size_t links, marked;
};

/* Summarizes the places from `first` on that are in the same cell. */
static struct heat_map_cell summarize_cell(const struct heat_map *map,
                                           const struct grid_place *first)
{
    const struct grid_place *end = map->grid->places + map->grid->place_count;
    struct heat_map_cell cell = {.median = -1};
    size_t measured = 0;
    for (const struct grid_place *at = first;
         at < end && at->row == first->row && at->column == first->column; at++) {
        const enum link_mark mark = mark_in(at->link, map->measure);
        cell.links++;
        cell.marked += mark != MARK_NONE;
        if (mark > cell.worst)
            cell.worst = mark;
        if (at->link->figures[map->measure] >= 0)
            map->scratch[measured++] = at->link->figures[map->measure];
    }
    doubles_sort(map->scratch, measured);
    if (measured > 0)
        cell.median = map->scratch[(measured - 1) / 2];
    return cell;
}

static void print_hint(const struct heat_map *map, const struct grid_place *place,
                       const struct heat_map_cell *cell)
{
    const struct map_link *link = place->link;
    if (cell->links > 1)
        markup_print(map->out, " title=\"%s %s: %zu of %zu links marked\"", place->end->host,
                     place->end->part, cell->marked, cell->links);
    else
        markup_print(map->out, " title=\"%s %s to %s %s%s%s\"", link->from.host, link->from.part,
                     link->to.host, link->to.part, link->mark ? ": " : "",
                     link->mark ? marks[link->mark].name : "");
}

/* A bad part makes one link of each peer bad, and the peers must not look as bad as that part. */
static void print_cell(const struct heat_map *map, const struct grid_place *place,
                       const struct heat_map_cell *cell)
{
    const bool mostly = 2 * cell->marked > cell->links;
    if (mostly)
        markup_print(map->out, "<td class=%s", marks[cell->worst].style);
    else if (cell->median < 0 || map->max <= 0)
        markup_print(map->out, "<td class=h0");
    else
        markup_print(map->out, "<td class=h%.0f", round(SHADES * (cell->median / map->max)));
    if (mostly || map->grid->row_count * map->grid->column_count <= MAX_CELLS_EXPLAINED)
        print_hint(map, place, cell);
    markup_print(map->out, ">");
    if (mostly)
        markup_print(map->out, "<i>%s</i>", marks[cell->worst].sign);
    markup_print(map->out, "%s%s",
                 cell->median >= 0 ? three_digits(cell->median).text
                 : mostly          ? ""
                                   : "?",
                 cell->marked && !mostly ? "*" : "");
}

static void print_label(struct markup *out, const struct grid_label *label)
{
    markup_print(out, "<th>");
    if (*label->host)
        markup_print(out, "<span>%s</span> ", label->host);
    if (label->name)
        markup_print(out, "%s", label->name);
    else
        markup_print(out, "#%zu", label->number);
}

static void print_gap(struct markup *out, size_t columns)
{
    if (columns > 0)
        markup_print(out, "<td colspan=%zu>", columns);
}

/* HTML lets cells go without end tags and quotes, which halves a large table. */
static void print_table(const struct heat_map *map)
{
    const struct heat_map_grid *grid = map->grid;
    const struct grid_place *place = grid->places, *end = place + grid->place_count;
    markup_print(map->out, "<table class=\"map\">\n<thead><tr><th>%s", grid->corner);
    for (size_t column = 0; column < grid->column_count; column++)
        print_label(map->out, &grid->columns[column]);
    markup_print(map->out, "</thead>\n");
    for (size_t row = 0; row < grid->row_count; row++) {
        markup_print(map->out, "<tr>");
        print_label(map->out, &grid->rows[row]);
        for (size_t column = 0; place < end && place->row == row;) {
            const struct heat_map_cell cell = summarize_cell(map, place);
            print_gap(map->out, place->column - column);
            print_cell(map, place, &cell);
            column = place->column + 1;
            place += cell.links;
        }
        markup_print(map->out, "\n");
    }
    markup_print(map->out, "</table>");
}

static void print_map(struct heat_map map)
{
    const struct heat_map_grid *grid = map.grid;
    bool marked = false;
    map.max = -1;
    for (size_t at = 0; at < grid->place_count;) {
        const struct heat_map_cell cell = summarize_cell(&map, &grid->places[at]);
        map.max = fmax(map.max, cell.median);
        marked |= cell.marked > 0;
        at += cell.links;
    }
    if (map.max < 0 && !(marked && map.measure == MEASURE_ONE_WAY))
        return;
    markup_print(map.out, "<figure><figcaption>%s</figcaption><div tabindex=\"0\">",
                 measures[map.measure].title);
    print_table(&map);
    markup_print(map.out, "</div></figure>\n");
}

bool heat_map_print_all(struct markup *out, const struct map_link *links, size_t count)
{
    struct heat_map_grid grid;
    out->out_of_memory |= !grid_make(&grid, links, count);
    double *scratch = markup_allocate(out, grid.place_count, sizeof *scratch);
    markup_print(out, "<div class=\"maps\">\n");
    for (enum link_measure measure = 0; !out->out_of_memory && measure < MEASURE_COUNT; measure++)
        print_map((struct heat_map){out, &grid, measure, 0, scratch});
    markup_print(out, "</div>\n");
    const bool is_summarized = grid.place_count > count;
    if (is_summarized)
        markup_print(out,
                     "<p class=\"faint\">A cell is the median of that part's links. It has a "
                     "mark if most of them do, and * if some do. Marked hosts come first.</p>\n");
    free(scratch);
    grid_free(&grid);
    return is_summarized;
}

void heat_map_print_key(struct markup *out)
{
    markup_print(out, "<p class=\"key\"><span>0 ");
    for (int shade = 0; shade <= SHADES; shade += 2)
        markup_print(out, "<i class=\"h%d\"></i>", shade);
    markup_print(out, " a table's highest</span>");
    for (enum link_mark mark = MARK_OUTLIER; mark <= MARK_DEAD; mark++)
        markup_print(out, " <span><i class=\"%s\">%s</i> %s</span>", marks[mark].style,
                     marks[mark].sign, marks[mark].name);
    markup_print(out, " <span><i class=\"h0\">?</i> not measured</span></p>\n");
}
