/*
 * The text output. Health checks parse it: a row is a line that starts with a space, and they find
 * the other lines by single words. Each line goes out in one write, so that none is ever torn.
 */
#include "perf/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/types.h"
#include "verifiable/verifiable.h"

/* Words that some parser keys on, each with a stand-in of the same length. */
static const char *const keywords[][2] = {
    {"bandwidth", "Bandwidth"}, {"FAILED", "failed"}, {"out-of-place", "out of place"},
    {"float", "Float"},         {" on ", " at "},     {"Test failure", "test failure"},
};

static void hide_keywords(char *line)
{
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        for (char *found; (found = strstr(line, keywords[i][0]));)
            memcpy(found, keywords[i][1], strlen(keywords[i][1]));
}

/* Returns an errno, or 0. The newline takes the place of the terminator. */
static int write_line(int descriptor, char *line)
{
    size_t length = 0;
    for (; line[length]; length++)
        if (iscntrl((unsigned char)line[length]))
            line[length] = ' ';
    line[length++] = '\n';

    for (size_t done = 0; done < length;) {
        const ssize_t written = write(descriptor, line + done, length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            (void)poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

__attribute__((format(printf, 2, 3))) static void put(struct text *text, const char *format, ...)
{
    char line[TEXT_LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (text->cause == 0)
        text->cause = write_line(text->descriptor, line);
}

muster_status text_status(const struct text *text, muster_error *error)
{
    errno = text->cause;
    return text->cause ? FAIL_ERRNO(error, "cannot write to the standard output") : MUSTER_OK;
}

void text_comment(struct text *text, const char *format, ...)
{
    char line[TEXT_LINE_SIZE] = "# ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + 2, sizeof line - 2, format, arguments);
    va_end(arguments);
    /* Before the search, since a space in place of a tab could complete a keyword. */
    for (char *letter = line; *letter; letter++)
        if (iscntrl((unsigned char)*letter))
            *letter = ' ';
    hide_keywords(line);
    put(text, "%s", line);
}

void text_complain(const char *program, const char *format, ...)
{
    char line[TEXT_LINE_SIZE];
    const size_t used = (size_t)snprintf(line, sizeof line, "%.64s: ", program);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, sizeof line - used, format, arguments);
    va_end(arguments);
    (void)write_line(STDERR_FILENO, line);
}

static void put_seat(struct text *text, int rank, struct seat seat)
{
    /* Parsers take the host for one word. */
    seat.host[strcspn(seat.host, ".")] = '\0';
    for (char *letter = seat.host; *letter; letter++)
        if (!isgraph((unsigned char)*letter))
            *letter = '_';
    hide_keywords(seat.host);
    hide_keywords(seat.info.name);
    put(text, "#  Rank %2d Group %2d Pid %6d on %10s device %2d [%s] %s", rank, 0, seat.pid,
        seat.host[0] ? seat.host : "unnamed", seat.device, seat.info.bus_id, seat.info.name);
}

void text_header(struct text *text, const struct options *options, const char *engine_version,
                 const struct seat *seats, int ranks)
{
    const bool factor = options->step_factor > 1;
    put(text, "# muster version %s engine=%s%s%s", MUSTER_VERSION, engine_names[options->engine],
        *engine_version ? " library=" : "", engine_version);
    put(text, "# Collective test starting: %s", text->program);
    put(text,
        "# nThread %" PRId64 " nGpus %" PRId64 " minBytes %" PRId64 " maxBytes %" PRId64
        " step: %" PRId64 "(%s) warmup iters: %" PRId64 " iters: %" PRId64
        " agg iters: 1 validation: %" PRId64 " graph: 0 unalign: 0",
        options->threads, options->gpus, options->min_bytes, options->max_bytes,
        factor ? options->step_factor : options->step_bytes, factor ? "factor" : "bytes",
        options->warmups, options->iterations, options->checks);
    put(text, "#");
    put(text, "# Using devices");
    for (int rank = 0; rank < ranks; rank++)
        put_seat(text, rank, seats[rank]);
}

void text_columns(struct text *text)
{
    static const char names[] = "     time   algbw   busbw  #wrong";
    static const char units[] = "     (us)  (GB/s)  (GB/s)";
    put(text, "#");
    put(text, "# %73s %30s", "out-of-place", "in-place");
    put(text, "#       size         count      type   redop    root%s%s", names, names);
    put(text, "#        (B)    (elements) %25s%s %7s%s", "", units, "", units);
}

/* Two decimals, or as many as fit the column. */
static int decimals(double value, int width)
{
    int count = 2;
    while (count > 0 && snprintf(NULL, 0, "%.*f", count, value) > width)
        count--;
    return count;
}

static void format_half(const struct measurement *half, char *columns, size_t size)
{
    char wrong[24] = "N/A";
    if (half->checked)
        snprintf(wrong, sizeof wrong, "%" PRIu64, half->damage.wrong);
    snprintf(columns, size, "  %7.*f  %6.*f  %6.*f  %6s", decimals(half->microseconds, 7),
             half->microseconds, decimals(half->algorithm_bandwidth, 6), half->algorithm_bandwidth,
             decimals(half->bus_bandwidth, 6), half->bus_bandwidth, wrong);
}

static void put_damage(struct text *text, const struct result *result, enum placement placement)
{
    static const char *const regions[] = {
        [REGION_OUTPUT] = "in the output",
        [REGION_BEFORE_OUTPUT] = "before the start of the output",
        [REGION_AFTER_OUTPUT] = "past the end of the output",
        [REGION_INPUT] = "in the input, which must not change",
    };
    const struct damage *damage = &result->halves[placement].damage;
    const bool element = damage->region == REGION_OUTPUT || damage->region == REGION_INPUT;
    const muster_type type = element ? result->type : MUSTER_UINT8;
    char expected[64];
    char found[64];
    verifiable_format(type, damage->expected, expected, sizeof expected);
    verifiable_format(type, damage->found, found, sizeof found);
    text_comment(text, "Wrong data, %s: rank %d, byte offset %" PRIu64 " %s: expected %s, found %s",
                 placement == IN_PLACE ? "in place" : "out of place", damage->rank, damage->offset,
                 regions[damage->region], expected, found);
}

void text_result(struct text *text, const struct result *result)
{
    char halves[PLACEMENTS][128];
    for (int placement = 0; placement < PLACEMENTS; placement++)
        format_half(&result->halves[placement], halves[placement], sizeof halves[placement]);
    put(text, " %11" PRIu64 "  %12" PRIu64 "  %8s  %6s  %6d%s%s", result->bytes, result->count,
        type_names[result->type], result->op_name, result->root, halves[OUT_OF_PLACE],
        halves[IN_PLACE]);
    for (int placement = 0; placement < PLACEMENTS; placement++)
        if (result->halves[placement].damage.wrong > 0)
            put_damage(text, result, placement);
}

void text_summary(struct text *text, const struct summary *summary)
{
    const bool missed = summary_misses_gate(summary);
    const char *verdict = missed ? " FAILED" : " OK";
    put(text, "# Out of bounds values : %" PRIu64 " %s", summary->failed_checks,
        summary->failed_checks ? "FAILED" : "OK");
    put(text, "# Avg bus bandwidth    : %.4f%s", summary_average(summary),
        summary->gate < 0 ? "" : verdict);
    if (summary->floor.bytes > 0)
        text_comment(text, "Latency floor: %.2f us, at %" PRIu64 " bytes", summary->floor.value,
                     summary->floor.bytes);
    if (summary->plateau.bytes > 0)
        text_comment(text, "Plateau: %.2f GB/s of busbw, at %" PRIu64 " bytes",
                     summary->plateau.value, summary->plateau.bytes);
    for (int i = 0; i < summary->method_count; i++)
        text_comment(text, "Method: %s from %" PRIu64 " to %" PRIu64 " bytes",
                     summary->methods[i].method, summary->methods[i].least_bytes,
                     summary->methods[i].most_bytes);
    if (summary->failed_checks)
        put(text, "# Test failure: wrong data");
    if (missed)
        put(text, "# Test failure: the average is below 0.9 of NCCL_TESTS_MIN_BW, %.4f GB/s",
            summary->gate);
    if (summary->refused_degraded)
        put(text, "# Test failure: a link failed its test; --allow_degraded accepts such a run");
    put(text, "#");
    put(text, "# Collective test concluded: %s", text->program);
}
