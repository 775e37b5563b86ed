/*
 * Reading the square matrix of alltoallv_perf, which may come from a script or a spreadsheet.
 *
 * Nothing is guessed. A cell that could mean two numbers is refused, and a separator that was
 * really part of a number makes the rows longer than their count, which is refused too.
 */
#include "perf/workload/alltoallv_matrix.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "formats/text_file.h"

#define BLANKS " \t"
#define DIGITS "0123456789"

struct matrix_reader {
    double scale;
    int ranks;
    uint64_t *amounts;
    muster_error *error;
    const char *separators; /* chosen by the first row */
    int line;
    int rows;
    int width;
};

/* What a spreadsheet saves for a formula that failed is a bad cell, not a comment. */
static bool is_formula_error(const char *text)
{
    static const char *const errors[] = {"#N/A",   "#DIV/0!", "#VALUE!", "#REF!",
                                         "#NAME?", "#NUM!",   "#NULL!"};
    for (size_t i = 0; i < COUNT_OF(errors); i++)
        if (strncmp(text, errors[i], strlen(errors[i])) == 0)
            return true;
    return false;
}

/* Cuts off a comment. A spreadsheet quotes one that holds a separator. */
static void cut_comment(char *line)
{
    char *mark = strchr(line, '#');
    if (!mark || is_formula_error(mark))
        return;
    const bool opens_cell =
        mark > line && mark[-1] == '"' && (mark == line + 1 || strchr(",;" BLANKS, mark[-2]));
    mark[opens_cell ? -1 : 0] = '\0';
}

/* Spreadsheets pad rows with empty cells, which some of them quote. */
static void cut_padding(char *line)
{
    size_t length = strlen(line);
    for (;;) {
        if (length > 0 && strchr(",;" BLANKS, line[length - 1]))
            length--;
        else if (length > 1 && line[length - 1] == '"' && line[length - 2] == '"')
            length -= 2;
        else
            break;
    }
    line[length] = '\0';
}

/* Where blanks alone divide two cells, a comma is part of a number. */
static const char *choose_separators(const char *row)
{
    if (strchr(row, ';'))
        return ";";
    for (const char *at = row + strcspn(row, BLANKS); *at; at += strcspn(at, BLANKS)) {
        const bool after_comma = at[-1] == ',';
        at += strspn(at, BLANKS);
        if (!after_comma && strchr(DIGITS "\"", *at))
            return BLANKS;
    }
    return strchr(row, ',') ? "," : BLANKS;
}

/* Returns the next cell without its blanks and quotes. After the last, `rest` is NULL. */
static char *take_cell(char **rest, const char *separators)
{
    char *cell = *rest + strspn(*rest, BLANKS);
    const char *closing = *cell == '"' ? strchr(cell + 1, '"') : NULL;
    char *end = closing ? cell + (closing - cell) : cell;
    end += strcspn(end, separators);
    *rest = *end ? end + 1 : NULL;
    while (end > cell && strchr(BLANKS, end[-1]))
        end--;
    const bool quoted = closing && end == closing + 1;
    end[quoted ? -1 : 0] = '\0';
    return cell + quoted;
}

/* Such as 1.024, which is a thousand times more in much of the world. */
static bool may_group_thousands(const char *cell)
{
    cell += strspn(cell, BLANKS "+");
    const size_t whole = strspn(cell, DIGITS);
    if (whole < 1 || whole > 3 || *cell == '0' || cell[whole] != '.')
        return false;
    const char *fraction = cell + whole + 1;
    return strspn(fraction, DIGITS) == 3 && fraction[3 + strspn(fraction + 3, BLANKS)] == '\0';
}

static muster_status read_number(const char *cell, double *number, muster_error *error)
{
    if (cell[strspn(cell, BLANKS)] == '\0')
        return FAIL(error, MUSTER_INVALID, "the cell is empty; write 0 where nothing is sent");
    if (may_group_thousands(cell))
        return FAIL(error, MUSTER_INVALID,
                    "the point in '%.40s' may mark thousands or a fraction; remove it, or add a 0 "
                    "at the end",
                    cell);
    if (parse_number("", cell, 0, (double)MATRIX_MAX_AMOUNT, number, NULL) == MUSTER_OK)
        return MUSTER_OK;
    uint64_t bytes = 0;
    muster_error reason;
    if (parse_size("a cell", cell, &bytes, &reason) != MUSTER_OK)
        return FAIL(error, MUSTER_INVALID,
                    "%s; leave out headings, thousands separators and decimal commas", reason.text);
    *number = (double)bytes;
    return MUSTER_OK;
}

static muster_status read_cell(const struct matrix_reader *reader, const char *cell, int column,
                               muster_error *error)
{
    double number = 0;
    if (column == MATRIX_MAX_WIDTH)
        return FAIL(error, MUSTER_INVALID, "a matrix has at most %d columns", MATRIX_MAX_WIDTH);
    TRY(read_number(cell, &number, error));
    const double amount = number * reader->scale;
    if (amount > (double)MATRIX_MAX_AMOUNT)
        return FAIL(error, MUSTER_INVALID, "%.6g bytes are more than the limit of %d GiB", amount,
                    (int)(MATRIX_MAX_AMOUNT / GIB));
    if (reader->rows < reader->ranks && column < reader->ranks)
        reader->amounts[(size_t)reader->rows * (size_t)reader->ranks + (size_t)column] =
            amount > 0 && amount < 1 ? 1 : (uint64_t)amount;
    return MUSTER_OK;
}

static muster_status read_row(struct matrix_reader *reader, char *row)
{
    if (reader->rows == 0)
        reader->separators = choose_separators(row);
    int columns = 0;
    for (char *rest = row; rest; columns++) {
        muster_error reason;
        if (read_cell(reader, take_cell(&rest, reader->separators), columns, &reason) != MUSTER_OK)
            return FAIL(reader->error, MUSTER_INVALID, "line %d, column %d: %s", reader->line,
                        columns + 1, reason.text);
    }
    if (reader->rows++ == 0)
        reader->width = columns;
    if (columns != reader->width)
        return FAIL(reader->error, MUSTER_INVALID,
                    "line %d: its width is %d, but that of the first row is %d", reader->line,
                    columns, reader->width);
    if (reader->rows > reader->width)
        return FAIL(reader->error, MUSTER_INVALID,
                    "line %d: the matrix must be square, but this is row %d and its width is %d",
                    reader->line, reader->rows, reader->width);
    return MUSTER_OK;
}

static muster_status read_rows(struct matrix_reader *reader, char *text)
{
    /* Excel's way to announce the separator. */
    if (strncmp(text, "sep=", 4) == 0 && strcspn(text, "\n") == 5)
        text += 5;
    for (reader->line = 1; text; reader->line++) {
        char *line = strsep(&text, "\n");
        line += strspn(line, BLANKS);
        cut_comment(line);
        cut_padding(line);
        if (*line)
            TRY(read_row(reader, line));
    }
    if (reader->rows == 0)
        return FAIL(reader->error, MUSTER_INVALID, "it holds no numbers");
    if (reader->rows != reader->width)
        return FAIL(reader->error, MUSTER_INVALID,
                    "the matrix must be square, but its height is %d and its width %d",
                    reader->rows, reader->width);
    if (reader->width < reader->ranks)
        return FAIL(reader->error, MUSTER_INVALID, "the matrix is %d wide, but there are %d ranks",
                    reader->width, reader->ranks);
    return MUSTER_OK;
}

muster_status alltoallv_matrix_read(const char *path, double scale, int ranks, uint64_t *amounts,
                                    muster_error *error)
{
    struct matrix_reader reader = {.scale = scale, .ranks = ranks, .error = error};
    reader.amounts = amounts;
    char *text = NULL;
    TRY(text_file_load(path, MATRIX_MAX_FILE_BYTES, &text, error));
    const muster_status status = read_rows(&reader, text);
    free(text);
    return status;
}
