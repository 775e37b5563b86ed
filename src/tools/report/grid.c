/* Which row and column of a heat map each link belongs in. */
#include "tools/report/grid.h"

#include <stdlib.h>
#include <string.h>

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
static int by_end(const void *one, const void *other)
{
    const struct map_end *a = one, *b = other;
    const int order = strverscmp(a->host, b->host);
    return order ? order : strverscmp(a->part, b->part);
}

static int by_name(const void *one, const void *other)
{
    return strverscmp(((const struct grid_label *)one)->name,
                      ((const struct grid_label *)other)->name);
}

static int by_cell(const void *one, const void *other)
{
    const struct grid_place *a = one, *b = other;
    return a->row != b->row ? (a->row > b->row) - (a->row < b->row)
                            : (a->column > b->column) - (a->column < b->column);
}

static const struct grid_device *find_part(const struct grid_devices *parts,
                                           const struct map_end *end)
{
    return bsearch(end, parts->list, parts->count, sizeof *parts->list, by_end);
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
    qsort(parts->list, ends, sizeof *parts->list, by_end);
    parts->one_host =
        ends == 0 || strcmp(parts->list->end.host, parts->list[ends - 1].end.host) == 0;
    for (size_t i = 0; i < ends; i++) {
        if (i == 0 || by_end(&parts->list[parts->count - 1], &parts->list[i]) != 0) {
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
    qsort(grid->columns, parts->count, sizeof *grid->columns, by_name);
    size_t names = 0;
    for (size_t i = 0; i < parts->count; i++)
        if (i == 0 || by_name(&grid->columns[names - 1], &grid->columns[i]) != 0)
            grid->columns[names++] = grid->columns[i];
    if (names > MAX_NAMED_COLUMNS && !parts->one_host)
        return false;
    grid->column_count = names;
    for (struct grid_device *part = parts->list; part < parts->list + parts->count; part++) {
        const struct grid_label *column = bsearch(&(struct grid_label){"", part->end.part, 0},
                                                  grid->columns, names, sizeof *column, by_name);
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

/* 0 if none of the host's links is marked, 1 if some are, and 2 if a part has more than a quarter:
 * one that is slow in one direction has half, and its peers few. */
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

bool grid_make(struct heat_map_grid *grid, const struct map_link *links, size_t count)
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
        qsort(grid->places, grid->place_count, sizeof *grid->places, by_cell);
    }
    free(parts.list);
    return made;
}

void grid_free(struct heat_map_grid *grid)
{
    free(grid->rows);
    free(grid->columns);
    free(grid->places);
}
