/* Reading Muster's CSV: one file or several joined, also after a spreadsheet has saved it. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "tools/readers/collective_name.h"
#include "tools/readers/group_rows.h"
#include "tools/readers/reader.h"

enum { MAX_CELLS = 256 };

/* The columns up to START are the same in all rows of a run. */
enum csv_column {
    PROGRAM,
    ENGINE,
    ENGINE_VERSION,
    RANKS,
    GPU,
    HOST,
    START,
    VERSION,
    SIZE,
    TYPE,
    OP,
    ROOT,
    FAILOVERS,
    TIME,
    ALGBW,
    BUSBW,
    WRONG,
    IN_PLACE_TIME,
    FIRST_OPTIONAL = IN_PLACE_TIME + 4,
    STATUS = FIRST_OPTIONAL,
    GROUP_RANKS,
    DEVICE,
    GROUP,
    SLOWEST_GROUP,
    SLOWEST_TIME,
    BIT_DIFFERENCES = SLOWEST_TIME + 2,
    COLUMNS = BIT_DIFFERENCES + 2
};

static const char *const column_names[COLUMNS] = {"program",
                                                  "engine",
                                                  "engine_version",
                                                  "ranks",
                                                  "device_info",
                                                  "hostname",
                                                  "start_time",
                                                  "format_version",
                                                  "size",
                                                  "type",
                                                  "redop",
                                                  "root",
                                                  "failovers",
                                                  "out_of_place_time_us",
                                                  "out_of_place_alg_bw",
                                                  CSV_HEADER_COLUMN,
                                                  "out_of_place_nwrong",
                                                  "in_place_time_us",
                                                  "in_place_alg_bw",
                                                  "in_place_bus_bw",
                                                  "in_place_nwrong",
                                                  "status",
                                                  "group_ranks",
                                                  "device",
                                                  "group",
                                                  "slowest_group",
                                                  "out_of_place_slowest_time_us",
                                                  "in_place_slowest_time_us",
                                                  "out_of_place_bitdiff",
                                                  "in_place_bitdiff"};

struct csv_parser {
    struct saved_runs *runs;
    struct saved_run *run;
    char separator; /* 0 until the header */
    int width;
    int positions[COLUMNS]; /* MAX_CELLS for a column that the file lacks */
    bool has_passed;        /* a row of the run says so */
    bool has_group_lines;
    const char *cells[COLUMNS];
    const char *first_cells[START + 1]; /* of the run's first row */
};

/* Takes the quotes and blanks off the cell at `*rest`, which is NULL after the last. */
static char *next_cell(char **rest, char separator)
{
    char *from = *rest + strspn(*rest, " ");
    char *const cell = from;
    char *to = cell;
    for (bool quoted = false; *from && (quoted || *from != separator); from++) {
        if (*from != '"' || (quoted && from[1] == '"' && from++))
            *to++ = *from;
        else
            quoted = !quoted;
    }
    *rest = *from ? from + 1 : NULL;
    while (to > cell && to[-1] == ' ')
        to--;
    *to = '\0';
    return cell + (*cell == '\'');
}

static int split(char *line, char separator, char *cells[MAX_CELLS])
{
    int count = 0;
    while (line && count < MAX_CELLS)
        cells[count++] = next_cell(&line, separator);
    return count;
}

/* Only the last row of a run has its status, so a run without a status was cut off. */
static void close_run(struct csv_parser *parser)
{
    if (parser->run && !parser->run->lacks_verdict && !parser->has_passed)
        reader_set_end(parser->run, RUN_UNFINISHED, "no row has the status 'passed' or 'failed'");
    parser->run = NULL;
    parser->has_passed = parser->has_group_lines = false;
}

static muster_status parse_header(struct csv_parser *parser, char *line, muster_error *error)
{
    const char *separator = strpbrk(line, ",;\t|");
    char *cells[MAX_CELLS];
    parser->separator = *(separator ? separator : ",");
    close_run(parser);
    const int count = split(line, parser->separator, cells);
    parser->width = 0;
    for (int column = 0; column < COLUMNS; column++) {
        int position = 0;
        while (position < count && strcasecmp(cells[position], column_names[column]) != 0)
            position++;
        parser->positions[column] = position < count ? position : MAX_CELLS;
        if (column >= FIRST_OPTIONAL)
            continue;
        if (position == count)
            return FAIL(error, MUSTER_INVALID, "the column %s is missing", column_names[column]);
        parser->width = position < parser->width ? parser->width : position + 1;
    }
    return MUSTER_OK;
}

/* An empty cell is NaN. A comma can be a decimal mark only if commas do not separate the cells. */
static muster_status parse_number(const struct csv_parser *parser, int column, double *number,
                                  muster_error *error)
{
    char text[64], *end;
    READER_COPY(text, parser->cells[column]);
    char *comma = strchr(text, ',');
    if (comma && parser->separator != ',' && column >= TIME)
        *comma = '.';
    *number = text[0] ? strtod(text, &end) : NAN;
    if (text[0] && (*end || !isfinite(*number)))
        return FAIL(error, MUSTER_INVALID, "%s is '%.40s', which is not a plain number",
                    column_names[column], parser->cells[column]);
    return MUSTER_OK;
}

/* A spreadsheet's 1.07E+09 has lost the digits by which sizes are matched. */
static muster_status parse_integer(const struct csv_parser *parser, int column, long long min,
                                   long long max, long long *integer, muster_error *error)
{
    char *end;
    *integer = strtoll(parser->cells[column], &end, 10);
    if (end == parser->cells[column] || (*end && strcmp(end, ".0") != 0) || *integer < min ||
        *integer > max)
        return FAIL(error, MUSTER_INVALID, "%s is '%.40s', and must be a whole number in digits",
                    column_names[column], parser->cells[column]);
    return MUSTER_OK;
}

static muster_status find_run(struct csv_parser *parser, muster_error *error)
{
    bool same = parser->run != NULL;
    for (int column = 0; same && column <= START; column++)
        same = strcmp(parser->cells[column], parser->first_cells[column]) == 0;
    if (same)
        return MUSTER_OK;
    close_run(parser);
    long long ranks, group_ranks = 0;
    if (strcmp(parser->cells[VERSION], "1") != 0 && strcmp(parser->cells[VERSION], "1.0") != 0)
        return FAIL(error, MUSTER_INVALID, "format_version is '%.40s', and only 1 is known",
                    parser->cells[VERSION]);
    TRY(parse_integer(parser, RANKS, 0, INT_MAX, &ranks, error));
    if (*parser->cells[GROUP_RANKS])
        TRY(parse_integer(parser, GROUP_RANKS, 0, INT_MAX, &group_ranks, error));
    TRY(reader_add_run(parser->runs, &parser->run, error));
    struct saved_run *run = parser->run;
    memcpy(parser->first_cells, parser->cells, sizeof parser->first_cells);
    collective_name_from_program(run, parser->cells[PROGRAM]);
    READER_COPY(run->engine, parser->cells[ENGINE]);
    READER_COPY(run->engine_version, parser->cells[ENGINE_VERSION]);
    READER_COPY(run->gpu, parser->cells[GPU]);
    READER_COPY(run->host, parser->cells[HOST]);
    run->ranks = (int)ranks;
    run->group_ranks = (int)group_ranks;
    run->in_host_memory = strcasecmp(parser->cells[DEVICE], "cpu") == 0;
    run->lacks_verdict = parser->positions[STATUS] == MAX_CELLS;
    return MUSTER_OK;
}

/* A group's line comes before the row that it belongs to. */
static muster_status add_group_row(struct csv_parser *parser, int column,
                                   const struct saved_row *row, muster_error *error)
{
    struct saved_run *run = parser->run;
    long long group, ranks;
    TRY(parse_integer(parser, column, 0, INT_MAX, &group, error));
    TRY(parse_integer(parser, GROUP_RANKS, 0, INT_MAX, &ranks, error));
    return group_rows_add(run,
                          &(struct saved_group_row){(int)group,
                                                    run->row_count,
                                                    row->bytes,
                                                    {row->placements[0], row->placements[1]},
                                                    (int)ranks},
                          error);
}

/* That group has the row's size, so its rates follow from its times. */
static muster_status add_slowest_group(struct csv_parser *parser, struct saved_row row,
                                       muster_error *error)
{
    for (int placement = 0; placement < 2; placement++) {
        struct row_figures *figures = &row.placements[placement];
        double time_us;
        TRY(parse_number(parser, SLOWEST_TIME + placement, &time_us, error));
        if (!(time_us > 0))
            return MUSTER_OK;
        figures->algbw *= figures->time_us / time_us;
        figures->busbw *= figures->time_us / time_us;
        figures->time_us = time_us;
    }
    return add_group_row(parser, SLOWEST_GROUP, &row, error);
}

static muster_status parse_row(struct csv_parser *parser, muster_error *error)
{
    long long bytes, root, failovers;
    TRY(find_run(parser, error));
    TRY(parse_integer(parser, SIZE, 0, LLONG_MAX, &bytes, error));
    TRY(parse_integer(parser, ROOT, -1, INT_MAX, &root, error));
    TRY(parse_integer(parser, FAILOVERS, 0, LLONG_MAX, &failovers, error));
    struct saved_row row = {.bytes = (uint64_t)bytes, .root = (int)root};
    READER_COPY(row.type, parser->cells[TYPE]);
    READER_COPY(row.op, parser->cells[OP]);
    for (int placement = 0; placement < 2; placement++) {
        double figures[4];
        for (int i = 0; i < 4; i++) {
            TRY(parse_number(parser, (placement ? IN_PLACE_TIME : TIME) + i, &figures[i], error));
            if (i < 3 && isnan(figures[i]))
                figures[i] = 0;
        }
        row.placements[placement] = (struct row_figures){figures[0], figures[1], figures[2],
                                                         reader_to_wrong_count(figures[3])};
        double bits;
        TRY(parse_number(parser, BIT_DIFFERENCES + placement, &bits, error));
        reader_check_bitwise(parser->run, row.bytes, bits);
    }
    if (failovers > 0)
        reader_set_end(parser->run, RUN_FAILED, "a NIC failed over or never connected");
    parser->has_group_lines |= *parser->cells[GROUP] != '\0';
    if (*parser->cells[GROUP])
        return add_group_row(parser, GROUP, &row, error);
    if (*parser->cells[SLOWEST_GROUP] && !parser->has_group_lines)
        TRY(add_slowest_group(parser, row, error));
    return reader_add_row(parser->run, &row, error);
}

static muster_status parse_line(struct csv_parser *parser, char *line, bool is_last,
                                muster_error *error)
{
    if (strcasestr(line, CSV_HEADER_COLUMN))
        return parse_header(parser, line, error);
    if (!parser->separator || !line[strspn(line, " \t,;|\"")])
        return MUSTER_OK;
    char *cells[MAX_CELLS];
    const int count = split(line, parser->separator, cells);
    const bool is_short = count < parser->width || !*cells[parser->positions[FAILOVERS]];
    if (is_short && is_last && parser->run) {
        reader_set_end(parser->run, RUN_UNFINISHED, "its last row is cut off");
        return MUSTER_OK;
    }
    if (count < parser->width)
        return FAIL(error, MUSTER_INVALID, "it has %d cells, and a row needs %d", count,
                    parser->width);
    for (int column = 0; column < COLUMNS; column++)
        parser->cells[column] =
            parser->positions[column] < count ? cells[parser->positions[column]] : "";
    TRY(parse_row(parser, error));
    const char *status = parser->cells[STATUS];
    parser->has_passed |= strcasecmp(status, "passed") == 0;
    if (strcasecmp(status, "failed") == 0)
        reader_set_end(parser->run, RUN_FAILED, "its status is 'failed'");
    if (strcasecmp(status, "unfinished") == 0)
        reader_set_end(parser->run, RUN_UNFINISHED, "its status is 'unfinished'");
    return MUSTER_OK;
}

muster_status read_csv(struct saved_runs *runs, char *text, muster_error *error)
{
    struct csv_parser parser = {.runs = runs};
    for (size_t number = 1; text; number++) {
        muster_error cause;
        char *line = strsep(&text, "\n");
        const muster_status status = parse_line(&parser, line, !text, &cause);
        if (status != MUSTER_OK)
            return FAIL(error, status, "line %zu: %s", number, cause.text);
    }
    close_run(&parser);
    return MUSTER_OK;
}
