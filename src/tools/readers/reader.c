/* Filling in saved runs, whichever format they come from. */
#include "tools/readers/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/list.h"
#include "formats/text_format.h"

/* These are far beyond any measurement, and small enough that sums and ratios stay finite. */
static const double MIN_FIGURE = 1e-15, MAX_FIGURE = 1e15;

muster_status reader_add_run(struct saved_runs *runs, struct saved_run **run, muster_error *error)
{
    int count = (int)runs->count;
    if (count == SAVED_MAX_RUNS)
        return FAIL(error, MUSTER_INVALID, "it holds more than %d runs", SAVED_MAX_RUNS);
    TRY(list_append(&runs->list, &count, &(struct saved_run){0}, sizeof **run, error));
    *run = &runs->list[runs->count++];
    return MUSTER_OK;
}

static bool is_plausible(double figure)
{
    return figure == 0 || (figure >= MIN_FIGURE && figure <= MAX_FIGURE);
}

muster_status reader_check_figures(struct saved_run *run, uint64_t bytes,
                                   const struct row_figures placements[2], muster_error *error)
{
    for (const struct row_figures *figures = placements; figures < placements + 2; figures++) {
        if (!is_plausible(figures->time_us) || !is_plausible(figures->algbw) ||
            !is_plausible(figures->busbw))
            return FAIL(error, MUSTER_INVALID,
                        "the row of %" PRIu64 " bytes has a negative or impossible figure", bytes);
        if (figures->wrong > 0)
            reader_set_end(run, RUN_FAILED, "%" PRId64 " wrong element%s at %" PRIu64 " bytes",
                           figures->wrong, figures->wrong == 1 ? "" : "s", bytes);
    }
    return MUSTER_OK;
}

void reader_check_bitwise(struct saved_run *run, uint64_t bytes, double bits)
{
    if (bits > 0)
        reader_set_end(run, RUN_FAILED,
                       "its results at %" PRIu64 " bytes did not repeat bit for bit", bytes);
}

muster_status reader_add_row(struct saved_run *run, const struct saved_row *row,
                             muster_error *error)
{
    TRY(reader_check_figures(run, row->bytes, row->placements, error));
    int count = (int)run->row_count;
    TRY(list_append(&run->rows, &count, row, sizeof *row, error));
    struct saved_row *added = &run->rows[run->row_count++];
    if (!added->op[0])
        READER_COPY(added->op, "none");
    return MUSTER_OK;
}

void reader_set_end(struct saved_run *run, enum run_end end, const char *format, ...)
{
    if (run->end == RUN_FAILED || run->end == end)
        return;
    /* This is longer than the reason, so that only the copy can cut a character. */
    char text[sizeof run->reason.text + 8];
    FORMAT_INTO(text, format);
    run->end = end;
    READER_COPY(run->reason.text, text);
}

void reader_copy(char *to, size_t size, const char *text)
{
    char *valid = text_format_utf8(text ? text : "");
    size_t used = 0;
    const unsigned char *from = (const unsigned char *)(valid ? valid : "");
    for (; *from && used + 1 < size; from++) {
        const bool high_control = from[0] == 0xc2 && from[1] < 0xa0;
        from += high_control;
        const bool blank = high_control || *from <= ' ' || *from == 0x7f;
        if (used > 0 || !blank)
            to[used++] = (char)(blank ? ' ' : *from);
    }
    for (; used > 0 && (*from & 0xc0) == 0x80; from--)
        used--;
    while (used > 0 && to[used - 1] == ' ')
        used--;
    memset(to + used, 0, size - used);
    free(valid);
}

void reader_set_nccl_version(struct saved_run *run, long long code)
{
    /* Before 2.9, the minor version had one digit. */
    const int major = code < 10000 ? 1000 : 10000;
    if (code > 0 && code < 1000000)
        snprintf(run->engine_version, sizeof run->engine_version, "%d.%d.%d", (int)code / major,
                 (int)code % major / 100, (int)code % 100);
}

int64_t reader_to_wrong_count(double figure)
{
    return isnan(figure) ? WRONG_NOT_CHECKED : (int64_t)ceil(fmin(fabs(figure), MAX_FIGURE));
}

double reader_time_from_algbw(uint64_t bytes, double algbw)
{
    return algbw >= 1 ? (double)bytes / algbw / 1e3 : 0;
}
