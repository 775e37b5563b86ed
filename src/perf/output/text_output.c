/*
 * The text output. Health checks parse it: a row is a line that starts with a space, and they find
 * the other lines by single words. Each line goes out in one write, so that none is ever torn.
 */
#include "perf/output/text_output.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/format.h"
#include "common/log.h"
#include "common/types.h"
#include "formats/text_format.h"
#include "launch/progress_line.h"
#include "perf/measure/statistics.h"

/* Returns an errno, or 0. */
static int write_all(int descriptor, const char *line, size_t length)
{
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

/* Control characters become blanks, and the newline takes the place of the terminator. */
static int write_line(int descriptor, char *line)
{
    const size_t length = strlen(line);
    for (char *letter = line; *letter; letter++)
        if (iscntrl((unsigned char)*letter))
            *letter = ' ';
    line[length] = '\n';
    progress_line_pause(descriptor);
    const int cause = write_all(descriptor, line, length + 1);
    progress_line_resume(descriptor);
    return cause;
}

__attribute__((format(printf, 2, 3))) static void put(struct text_output *text, const char *format,
                                                      ...)
{
    char line[TEXT_LINE_SIZE];
    FORMAT_INTO(line, format);
    if (text->cause == 0)
        text->cause = write_line(text->descriptor, line);
}

__attribute__((format(printf, 2, 3))) static void add(char line[TEXT_LINE_SIZE], const char *format,
                                                      ...)
{
    const size_t used = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, TEXT_LINE_SIZE - used, format, arguments);
    va_end(arguments);
}

muster_status text_output_status(const struct text_output *text, muster_error *error)
{
    errno = text->cause;
    return text->cause ? FAIL_ERRNO(error, "cannot write to the standard output") : MUSTER_OK;
}

void text_output_comment(struct text_output *text, const char *format, ...)
{
    char comment[TEXT_LINE_SIZE - 2], line[TEXT_LINE_SIZE];
    FORMAT_INTO(comment, format);
    snprintf(line, sizeof line, "# %s", comment);
    log_make_comment(line);
    put(text, "%s", line);
}

void text_output_error(const char *program, const char *format, ...)
{
    char message[TEXT_LINE_SIZE], line[TEXT_LINE_SIZE] = "";
    FORMAT_INTO(message, format);
    add(line, "%.64s: %s", program, message);
    (void)write_line(STDERR_FILENO, line);
}

void text_output_raw_error(const char *lines)
{
    progress_line_pause(STDERR_FILENO);
    (void)write_all(STDERR_FILENO, lines, strlen(lines));
    progress_line_resume(STDERR_FILENO);
}

static void put_rank_info(struct text_output *text, int rank, struct rank_info rank_info)
{
    /* Parsers take the host for one word. */
    rank_info.host[strcspn(rank_info.host, ".")] = '\0';
    for (char *letter = rank_info.host; *letter; letter++)
        if (!isgraph((unsigned char)*letter))
            *letter = '_';
    log_make_comment(rank_info.host);
    log_make_comment(rank_info.info.name);
    put(text, "#  Rank %2d Group %2d Pid %6d on %10s device %2d [%s] %s", rank, rank_info.group,
        rank_info.pid, rank_info.host[0] ? rank_info.host : "unnamed", rank_info.device,
        rank_info.info.bus_id, rank_info.info.name);
}

void text_output_header(struct text_output *text, const struct options *options,
                        const char *engine_version, const struct rank_info *rank_infos, int ranks)
{
    text->per_iteration = options->per_iteration;
    text->cpu_time = options->cpu_time;
    text->timestamps = options->timestamps;
    text->host_memory = rank_infos[0].device == MUSTER_HOST;

    const bool factor = options->step_factor > 1;
    put(text, "# muster version %s engine=%s%s%s", MUSTER_VERSION, engine_names[options->engine],
        *engine_version ? " library=" : "", engine_version);
    put(text, "# Collective test starting: %s", text->program);
    put(text,
        "# nThread %" PRId64 " nGpus %" PRId64 " minBytes %" PRId64 " maxBytes %" PRId64
        " step: %" PRId64 "(%s) warmup iters: %" PRId64 " iters: %" PRId64 " agg iters: %" PRId64
        " validation: %" PRId64 " graph: %" PRId64 " unalign: %" PRId64,
        options->threads, options->gpus, options->min_bytes, options->max_bytes,
        factor ? options->step_factor : options->step_bytes, factor ? "factor" : "bytes",
        options->warmups, options->iterations, options->aggregated, options->checks,
        options->graph_launches, options->unalign);
    put(text, "#");
    put(text, "# Using devices");
    for (int rank = 0; rank < ranks; rank++)
        put_rank_info(text, rank, rank_infos[rank]);
}

void text_output_columns(struct text_output *text)
{
    const bool each = text->per_iteration;
    char names[128];
    char units[128];
    snprintf(names, sizeof names, "%9s   algbw   busbw  #wrong%s",
             text->cpu_time ? "cputime" : "time",
             each ? "    i_min    i_max    i_p99    i_cv%" : "");
    snprintf(units, sizeof units, "     (us)  (GB/s)  (GB/s)%s",
             each ? "             (us)     (us)     (us)      (%)" : "");
    const int width = (int)strlen(names);
    put(text, "#");
    if (each)
        put(text, "# %94s %57s", "out-of-place (+ per-iteration)", "in-place (+ per-iteration)");
    else
        put(text, "# %73s %30s", "out-of-place", "in-place");
    put(text, "#       size         count      type   redop    root%s%s%s", names, names,
        text->timestamps ? "            timestamp" : "");
    put(text, "#        (B)    (elements) %25s%-*s%-*s%s", "", width, units,
        text->timestamps ? width : 0, units, text->timestamps ? "    " LOCAL_TIME_FORMAT : "");
}

/* With two decimals, or as many as fit the column. */
static void add_figure(char line[TEXT_LINE_SIZE], int width, double value)
{
    int decimals = 2;
    while (decimals > 0 && snprintf(NULL, 0, "%.*f", decimals, value) > width)
        decimals--;
    if (isfinite(value))
        add(line, "  %*.*f", width, decimals, value);
    else
        add(line, "  %*s", width, "N/A");
}

static void add_half(char line[TEXT_LINE_SIZE], const struct text_output *text,
                     const struct measurement *half)
{
    add_figure(line, 7, text->cpu_time ? half->enqueue_microseconds : half->microseconds);
    add_figure(line, 6, half->algorithm_bandwidth);
    add_figure(line, 6, half->bus_bandwidth);
    if (half->checked)
        add(line, "  %6" PRIu64, half->wrong_data.wrong);
    else
        add(line, "  %6s", "N/A");
    if (!text->per_iteration)
        return;
    const struct statistics statistics = statistics_of(&half->iterations);
    add_figure(line, 7, statistics.min);
    add_figure(line, 7, statistics.max);
    add_figure(line, 7, statistics.p99);
    add_figure(line, 7, statistics.variation);
}

static void put_wrong_data(struct text_output *text, const struct result_row *result,
                           enum placement placement)
{
    static const char *const regions[] = {
        [REGION_OUTPUT] = "in the output",
        [REGION_BEFORE_OUTPUT] = "before the start of the output",
        [REGION_AFTER_OUTPUT] = "past the end of the output",
        [REGION_INPUT] = "in the input, which must not change",
    };
    const struct wrong_data *wrong_data = &result->halves[placement].wrong_data;
    const struct wrong_data_values values = wrong_data_format(wrong_data, result->type);
    text_output_comment(
        text, "Wrong data, %s: rank %d, byte offset %" PRIu64 " %s: expected %s, found %s",
        placement_names[placement], wrong_data->rank, wrong_data->offset,
        regions[wrong_data->region], values.expected, values.found);
}

void text_output_row(struct text_output *text, const struct result_row *result)
{
    char line[TEXT_LINE_SIZE] = "";
    add(line, " %11" PRIu64 "  %12" PRIu64 "  %8s  %6s  %6d", result->bytes, result->count,
        type_names[result->type], result->op_name, result->root);
    for (int placement = 0; placement < PLACEMENTS; placement++)
        add_half(line, text, &result->halves[placement]);
    if (text->timestamps)
        add(line, "  %s", text_format_local_time(time(NULL)).text);
    put(text, "%s", line);
    for (int placement = 0; placement < PLACEMENTS; placement++)
        if (result->halves[placement].wrong_data.wrong > 0)
            put_wrong_data(text, result, placement);
}

/* Three digits, in nccl-tests' units, which are powers of 1024. */
static void add_amount(char line[TEXT_LINE_SIZE], const char *before, int64_t bytes)
{
    static const char *const units[] = {"B", "KB", "MB", "GB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; fabs(amount) >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    add(line, "%s%.*f %s", before, (fabs(amount) < 100) + (fabs(amount) < 10), amount, units[unit]);
}

static void put_memory(struct text_output *text, const struct memory_use *memory)
{
    char line[TEXT_LINE_SIZE] = "";
    add_amount(line, "Initialization ", memory->initialization);
    add_amount(line, " | User-Allocated ", memory->buffers);
    add_amount(line, " | Collective ", memory->collectives);
    add_amount(line, " | Total  ", memory->initialization + memory->buffers + memory->collectives);
    put(text, "# %-20s : %s", text->host_memory ? "Host memory usage" : "GPU memory usage", line);
}

static void put_findings(struct text_output *text, const struct summary *summary)
{
    if (summary->min_latency.bytes > 0)
        text_output_comment(text, "Latency floor: %.2f us, at %" PRIu64 " bytes",
                            summary->min_latency.value, summary->min_latency.bytes);
    if (summary->max_bandwidth.bytes > 0)
        text_output_comment(text, "Plateau: %.2f GB/s of busbw, at %" PRIu64 " bytes",
                            summary->max_bandwidth.value, summary->max_bandwidth.bytes);
    for (int i = 0; i < summary->method_count; i++)
        text_output_comment(text, "Method: %s from %" PRIu64 " to %" PRIu64 " bytes",
                            summary->methods[i].method, summary->methods[i].min_bytes,
                            summary->methods[i].max_bytes);
    if (summary->soak.seconds > 0)
        text_output_comment(text, "Soak: %.1f s, sweeps: %" PRIu64 ", checked iterations: %" PRIu64,
                            summary->soak.seconds, summary->soak.sweeps, summary->soak.checks);
}

void text_output_summary(struct text_output *text, const struct summary *summary)
{
    const char *verdict = summary_misses_gate(summary) ? " FAILED" : " OK";
    put(text, "# Out of bounds values : %" PRIu64 " %s", summary->failed_checks,
        summary->failed_checks ? "FAILED" : "OK");
    put(text, "# Avg bus bandwidth    : %.4f%s", summary_average(summary),
        summary->gate < 0 ? "" : verdict);
    put_findings(text, summary);
    for (int i = 0; summary_failure(summary, i).text[0]; i++)
        put(text, "# Test failure: %s", summary_failure(summary, i).text);
    put(text, "#");
    put(text, "# Collective test concluded: %s", text->program);
    if (summary->memory.measured)
        put_memory(text, &summary->memory);
}
