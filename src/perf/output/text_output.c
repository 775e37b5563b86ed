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

void text_output_line(struct text_output *text, const char *format, ...)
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
    text_output_line(text, "%s", line);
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
    text_output_line(text, "#  Rank %2d Group %2d Pid %6d on %10s device %2d [%s] %s", rank,
                     rank_info.group, rank_info.pid, rank_info.host[0] ? rank_info.host : "unnamed",
                     rank_info.device, rank_info.info.bus_id, rank_info.info.name);
}

static void put_sweep_options(struct text_output *text, const struct options *options)
{
    const bool factor = options->step_factor > 1;
    text_output_line(
        text,
        "# nThread %" PRId64 " nGpus %" PRId64 " minBytes %" PRId64 " maxBytes %" PRId64
        " step: %" PRId64 "(%s) warmup iters: %" PRId64 " iters: %" PRId64 " agg iters: %" PRId64
        " validation: %" PRId64 " graph: %" PRId64 " unalign: %" PRId64,
        options->threads, options->gpus, options->min_bytes, options->max_bytes,
        factor ? options->step_factor : options->step_bytes, factor ? "factor" : "bytes",
        options->warmups, options->iterations, options->aggregated, options->checks,
        options->graph_launches, options->unalign);
    if (options->bitwise_repeats)
        text_output_line(text,
                         "# Bitwise Repeatability: %" PRId64 " comparisons after one reference run",
                         options->bitwise_repeats);
}

void text_output_header(struct text_output *text, const struct options *options,
                        const char *engine_version, const struct rank_info *rank_infos, int ranks)
{
    text->per_iteration = options->per_iteration;
    text->bitwise = options->bitwise_repeats > 0;
    text->tuning = options->tuning;
    text->all_groups = options->split_verbose;
    text->cpu_time = options->cpu_time;
    text->timestamps = options->timestamps;
    text->host_memory = rank_infos[0].device == MUSTER_HOST;

    text_output_line(text, "# muster version %s engine=%s%s%s", MUSTER_VERSION,
                     engine_names[options->engine], *engine_version ? " library=" : "",
                     engine_version);
    text_output_line(text, "# Collective test starting: %s", text->program);
    if (!options->is_comm_ops)
        put_sweep_options(text, options);
    text_output_line(text, "#");
    text_output_line(text, "# Using devices");
    for (int rank = 0; rank < ranks; rank++)
        put_rank_info(text, rank, rank_infos[rank]);
}

#define TUNING_COLUMNS "  %-4s  %-14s  %-9s  %-18s  %-8s  %-9s  %-6s  %s"

static void put_column_titles(struct text_output *text)
{
    char line[TEXT_LINE_SIZE] = "";
    const char *more = text->per_iteration && text->bitwise ? " (+ bitwise + per-iteration)"
                       : text->per_iteration                ? " (+ per-iteration)"
                       : text->bitwise                      ? " + bitwise"
                                                            : "";
    const int extra = 10 * text->bitwise;
    add(line, "# %*s%s", (text->per_iteration ? 76 : 73) - extra / 2, "out-of-place", more);
    add(line, " %*s%s", (text->per_iteration ? 39 : 30), "in-place", more);
    if (text->tuning)
        add(line, "%*s", (text->per_iteration ? 84 : 63) + 21 * text->timestamps, "tuning");
    text_output_line(text, "%s", line);
}

void text_output_columns(struct text_output *text)
{
    const bool each = text->per_iteration;
    char names[128];
    char units[128];
    char tuning[128] = "";
    snprintf(names, sizeof names, "%9s   algbw   busbw  #wrong%s%s",
             text->cpu_time ? "cputime" : "time", text->bitwise ? "  #bitdiff" : "",
             each ? "    i_min    i_max    i_p99    i_cv%" : "");
    snprintf(units, sizeof units, "     (us)  (GB/s)  (GB/s)%*s%s", each && text->bitwise ? 10 : 0,
             "", each ? "             (us)     (us)     (us)      (%)" : "");
    if (text->tuning)
        snprintf(tuning, sizeof tuning, TUNING_COLUMNS, "impl", "algo", "proto", "kernelVariant",
                 "sync", "#channels", "#warps", "netChunkSize");
    const int width = (int)strlen(names);
    text_output_line(text, "#");
    put_column_titles(text);
    text_output_line(text, "#       size         count      type   redop    root%s%s%s%s", names,
                     names, text->timestamps ? "            timestamp" : "", tuning);
    text_output_line(text, "#        (B)    (elements) %25s%-*s%-*s%s", "", width, units,
                     text->timestamps ? width : 0, units,
                     text->timestamps ? "    " LOCAL_TIME_FORMAT : "");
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

static void add_count(char line[TEXT_LINE_SIZE], int width, bool checked, uint64_t count)
{
    if (checked)
        add(line, "  %*" PRIu64, width, count);
    else
        add(line, "  %*s", width, "N/A");
}

static void add_half(char line[TEXT_LINE_SIZE], const struct text_output *text,
                     const struct measurement *half)
{
    add_figure(line, 7, text->cpu_time ? half->enqueue_microseconds : half->microseconds);
    add_figure(line, 6, half->algorithm_bandwidth);
    add_figure(line, 6, half->bus_bandwidth);
    add_count(line, 6, half->checked, half->wrong_data.wrong);
    if (text->bitwise)
        add_count(line, 8, half->bitwise.repeats > 0, half->bitwise.bits);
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

static void put_bitwise_mismatch(struct text_output *text, const struct bitwise_result *bitwise,
                                 enum placement placement)
{
    text_output_comment(text,
                        "Bitwise mismatch (%s): first repeat %" PRIu64 ", rank %d, element %" PRIu64
                        ", bit %d; %" PRIu64 " elements and %" PRIu64 " bits differ",
                        placement_names[placement], bitwise->first_repeat, bitwise->first_rank,
                        bitwise->first_element, bitwise->first_bit, bitwise->elements,
                        bitwise->bits);
}

static const char *word_or_absent(const char *word)
{
    return *word ? word : "N/A";
}

static void add_tuning(char line[TEXT_LINE_SIZE], const struct tuning_choice *tuning)
{
    const int numbers[] = {tuning->channels, tuning->warps, tuning->net_chunk_bytes};
    char words[COUNT_OF(numbers)][16] = {""};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i] > 0)
            snprintf(words[i], sizeof words[i], "%d", numbers[i]);
    add(line, TUNING_COLUMNS, word_or_absent(tuning->implementation),
        word_or_absent(tuning->algorithm), word_or_absent(tuning->protocol),
        word_or_absent(tuning->kernel_variant), word_or_absent(tuning->sync_strategy),
        word_or_absent(words[0]), word_or_absent(words[1]), word_or_absent(words[2]));
}

/* It is a comment, in the columns of its row, so that no parser counts it as a row. */
static void put_group(struct text_output *text, const struct result_row *result,
                      const struct group_result *group)
{
    char line[TEXT_LINE_SIZE] = "";
    add(line, "# %10" PRIu64 "  %12" PRIu64 "  %8s  %6d  %6s", group->bytes, group->count, "Group",
        group->group, "");
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        const struct group_figures *half = &group->halves[placement];
        add(line, "%*s", placement * (10 * text->bitwise + 36 * text->per_iteration), "");
        add_figure(line, 7, half->microseconds);
        add_figure(line, 6, half->algorithm_bandwidth);
        add_figure(line, 6, half->bus_bandwidth);
        add_count(line, 6, result->halves[placement].checked, half->wrong);
    }
    text_output_line(text, "%s", line);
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
    if (text->tuning)
        add_tuning(line, &result->tuning);
    text_output_line(text, "%s", line);
    for (int i = 0; (text->all_groups || result->has_largest_size) && i < result->group_count; i++)
        put_group(text, result, &result->groups[i]);
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        if (result->halves[placement].wrong_data.wrong > 0)
            put_wrong_data(text, result, placement);
        if (result->halves[placement].bitwise.bits > 0)
            put_bitwise_mismatch(text, &result->halves[placement].bitwise, placement);
    }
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
    text_output_line(text, "# %-20s : %s",
                     text->host_memory ? "Host memory usage" : "GPU memory usage", line);
}

static void put_findings(struct text_output *text, const struct summary *summary)
{
    if (summary->min_latency.bytes > 0)
        text_output_comment(text, "Latency floor: %.2f us, at %" PRIu64 " bytes",
                            summary->min_latency.value, summary->min_latency.bytes);
    if (summary->max_bandwidth.bytes > 0)
        text_output_comment(text, "Plateau: %.2f GB/s of busbw, at %" PRIu64 " bytes",
                            summary->max_bandwidth.value, summary->max_bandwidth.bytes);
    const struct slowest_group *slowest = &summary->slowest_group;
    if (slowest->groups > 0)
        text_output_comment(
            text,
            "Slowest group: %d (%d ranks, from rank %d at %s), with an average busbw "
            "of %.4f GB/s; the median of %d groups is %.4f",
            slowest->group, slowest->ranks, slowest->first_rank, slowest->host, slowest->average,
            slowest->groups, slowest->median);
    for (int i = 0; i < summary->method_count; i++)
        text_output_comment(text, "Method: %s from %" PRIu64 " to %" PRIu64 " bytes",
                            summary->methods[i].method, summary->methods[i].min_bytes,
                            summary->methods[i].max_bytes);
    if (summary->soak.seconds > 0)
        text_output_comment(text, "Soak: %.1f s, sweeps: %" PRIu64 ", checked iterations: %" PRIu64,
                            summary->soak.seconds, summary->soak.sweeps, summary->soak.checks);
}

void text_output_wrong_data_total(struct text_output *text, const struct summary *summary)
{
    text_output_line(text, "# Out of bounds values : %" PRIu64 " %s", summary->failed_checks,
                     summary->failed_checks ? "FAILED" : "OK");
}

void text_output_conclusion(struct text_output *text, const struct summary *summary)
{
    for (int i = 0; summary_failure(summary, i).text[0]; i++)
        text_output_line(text, "# Test failure: %s", summary_failure(summary, i).text);
    text_output_line(text, "#");
    text_output_line(text, "# Collective test concluded: %s", text->program);
}

void text_output_summary(struct text_output *text, const struct summary *summary)
{
    const char *verdict = summary_misses_gate(summary) ? " FAILED" : " OK";
    text_output_wrong_data_total(text, summary);
    if (text->bitwise)
        text_output_line(text, "# Bitwise mismatches   : %" PRIu64 " %s",
                         summary->bitwise_mismatches,
                         summary->bitwise_mismatches ? "FAILED" : "OK");
    text_output_line(text, "# Avg bus bandwidth    : %.4f%s", summary_average(summary),
                     summary->gate < 0 ? "" : verdict);
    put_findings(text, summary);
    text_output_conclusion(text, summary);
    if (summary->memory.measured)
        put_memory(text, &summary->memory);
}
