/* Reading a benchmark's output. It takes no name or size from the code under test. */
#include "tests/support/text_output.h"

#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

#define DECIMAL "[0-9]+(\\.[0-9]+)?"
#define FIGURE " +" DECIMAL
#define HALF FIGURE FIGURE FIGURE " +([0-9]+|N/A)(" FIGURE FIGURE FIGURE FIGURE ")?"
#define TIMESTAMP " +[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}"
#define PER_ITERATION "( \\(\\+ per-iteration\\))?"

/* The only lines that may hold a word on which a parser keys. */
enum line_kind { ROW, RANK, PLACES, BOUNDS, AVERAGE, LINE_KINDS };

static const char *const forms[LINE_KINDS] = {
    [ROW] = "^ +[0-9]+ +[0-9]+ +[a-z0-9]+ +[a-z]+ +-?[0-9]+" HALF HALF "(" TIMESTAMP ")?$",
    [RANK] = "^#  Rank +[0-9]+ Group +[0-9]+ Pid +[0-9]+ on +[^ ]+ device +-?[0-9]+ "
             "\\[[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\\] [^ ].*$",
    [PLACES] = "^# +out-of-place" PER_ITERATION " +in-place" PER_ITERATION "$",
    [BOUNDS] = "^# Out of bounds values : (0 OK|[1-9][0-9]* FAILED)$",
    [AVERAGE] = "^# Avg bus bandwidth    : " DECIMAL "( OK| FAILED)?$",
};

static const char *const keywords[] = {"bandwidth", "FAILED", "out-of-place", "float", " on "};

static struct parsed_output last;

/* What the table's head names. */
static bool per_iteration;
static bool timestamps;

static const char *next_field(char **rest)
{
    const char *field = strtok_r(NULL, " ", rest);
    if (!field)
        cr_assert_fail("a row has too few fields\n%s", command_transcript());
    return field;
}

static void read_half(struct parsed_half *half, char **rest)
{
    half->time = strtod(next_field(rest), NULL);
    half->algbw = strtod(next_field(rest), NULL);
    half->busbw = strtod(next_field(rest), NULL);
    const char *wrong = next_field(rest);
    half->wrong = strcmp(wrong, "N/A") == 0 ? NOT_CHECKED : strtoll(wrong, NULL, 10);
    if (!per_iteration)
        return;
    half->i_min = strtod(next_field(rest), NULL);
    half->i_max = strtod(next_field(rest), NULL);
    half->i_p99 = strtod(next_field(rest), NULL);
    half->i_cv = strtod(next_field(rest), NULL);
}

static void read_row(char *line)
{
    REQUIRE(last.row_count < TEXT_OUTPUT_MAX_ROWS);
    struct parsed_row *row = &last.rows[last.row_count++];
    char *rest = NULL;
    row->size = strtoull(strtok_r(line, " ", &rest), NULL, 10);
    row->count = strtoull(next_field(&rest), NULL, 10);
    snprintf(row->type, sizeof row->type, "%s", next_field(&rest));
    snprintf(row->op, sizeof row->op, "%s", next_field(&rest));
    row->root = (int)strtol(next_field(&rest), NULL, 10);
    read_half(&row->halves[0], &rest);
    read_half(&row->halves[1], &rest);
    rest += strspn(rest, " ");
    REQUIRE(strlen(rest) == (timestamps ? strlen("2000-01-01 00:00:00") : 0));
    snprintf(row->timestamp, sizeof row->timestamp, "%s", rest);
}

static void read_head(void)
{
    per_iteration = occurrences(command.out, "#wrong    i_min    i_max    i_p99    i_cv%") == 2;
    timestamps = strstr(command.out, "  timestamp\n") != NULL;
    REQUIRE(!per_iteration || strstr(command.line, " -I") || strstr(command.line, " --per"));
    REQUIRE(!timestamps || strstr(command.line, " -S") || strstr(command.line, " --report"));
}

static void read_line(char *line, enum line_kind kind)
{
    if (kind == ROW)
        read_row(line);
    if (kind == BOUNDS)
        last.failed_checks = strtoll(strchr(line, ':') + 1, NULL, 10);
    if (kind == AVERAGE)
        last.average = strtod(strchr(line, ':') + 1, NULL);
    if (kind != LINE_KINDS)
        return;
    bool harmless = line[0] == '#';
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        harmless &= !strstr(line, keywords[i]);
    cr_assert(harmless, "a parser would trip over: %s\n%s", line, command_transcript());
}

static void read_lines(int counts[LINE_KINDS + 1])
{
    regex_t patterns[LINE_KINDS];
    for (int kind = 0; kind < LINE_KINDS; kind++)
        cr_assert_eq(regcomp(&patterns[kind], forms[kind], REG_EXTENDED | REG_NOSUB), 0);
    int latest = RANK;
    for (const char *start = command.out; *start; start = strchr(start, '\n') + 1) {
        char line[2048];
        if (!strchr(start, '\n'))
            cr_assert_fail("the last line is torn\n%s", command_transcript());
        snprintf(line, sizeof line, "%.*s", (int)strcspn(start, "\n"), start);
        int kind = 0;
        while (kind < LINE_KINDS && regexec(&patterns[kind], line, 0, NULL, 0) != 0)
            kind++;
        if (kind == ROW ? latest != PLACES : kind < latest)
            cr_assert_fail("out of order: %s\n%s", line, command_transcript());
        if (kind != ROW && kind != LINE_KINDS)
            latest = kind;
        counts[kind]++;
        read_line(line, kind);
    }
    for (int kind = 0; kind < LINE_KINDS; kind++)
        regfree(&patterns[kind]);
}

const struct parsed_output *text_output_parse(void)
{
    int counts[LINE_KINDS + 1] = {0};
    memset(&last, 0, sizeof last);
    read_head();
    read_lines(counts);
    last.ranks = counts[RANK];
    REQUIRE(counts[PLACES] == 1 && counts[BOUNDS] == 1 && counts[AVERAGE] == 1);
    REQUIRE(strstr(command.out, "# muster version ") == command.out);
    REQUIRE(occurrences(command.out, "\n# Collective test starting: ") == 1);
    REQUIRE(occurrences(command.out, "\n# Collective test concluded: ") == 1);
    REQUIRE((strstr(command.out, "Test failure") != NULL) == (command.status == 1));
    return &last;
}

static bool ran(const char *name)
{
    char line[128];
    snprintf(line, sizeof line, "\n# Collective test starting: %s_perf\n", name);
    return strstr(command.out, line) != NULL;
}

const struct parsed_output *text_output_require_clean(int ranks, int rows)
{
    text_output_parse();
    REQUIRE(last.ranks == ranks);
    REQUIRE(last.row_count == rows);
    REQUIRE(last.failed_checks == 0);
    const int64_t in_place = ran("sendrecv") || ran("alltoallv") ||
                                     (ran("alltoall") && strstr(command.out, "engine=nccl"))
                                 ? NOT_CHECKED
                                 : 0;
    const bool rooted = ran("broadcast") || ran("reduce") || ran("gather") || ran("scatter");
    for (const struct parsed_row *row = last.rows; row < last.rows + rows; row++)
        REQUIRE(row->halves[0].wrong == 0 && row->halves[1].wrong == in_place &&
                (rooted ? row->root >= 0 && row->root < ranks : row->root == -1));
    return &last;
}

void text_output_require_every_type_and_op(const struct parsed_output *report, int sizes)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } types[] = {{"int8", 1},   {"uint8", 1},    {"int32", 4},  {"uint32", 4},
                 {"int64", 8},  {"uint64", 8},   {"half", 2},   {"float", 4},
                 {"double", 8}, {"bfloat16", 2}, {"f8e4m3", 1}, {"f8e5m2", 1}};
    static const char *const ops[] = {"sum", "prod", "max", "min", "avg", "mulsum"};
    REQUIRE(report->row_count == 12 * 6 * sizes);
    for (int i = 0; i < report->row_count; i++) {
        const struct parsed_row *row = &report->rows[i];
        const uint64_t asked = report->rows[i % sizes].size; /* int8 rounds nothing away */
        const uint64_t element = types[i / sizes / 6].bytes;
        REQUIRE(strcmp(row->type, types[i / sizes / 6].name) == 0 &&
                strcmp(row->op, ops[i / sizes % 6]) == 0 && row->count == asked / element &&
                row->size == asked - asked % element);
    }
}

/* How far a printed figure can be from the true one, in a column that holds `digits`. */
static double rounding(double value, int digits)
{
    const double whole_from = pow(10, digits - 1);
    return value >= whole_from ? 0.501 : value >= whole_from / 10 ? 0.0501 : 0.00501;
}

void text_output_require_bandwidths(const struct parsed_output *report, double factor)
{
    double sum = 0;
    double slack = 0;
    for (const struct parsed_row *row = report->rows; row < report->rows + report->row_count;
         row++) {
        for (const struct parsed_half *half = row->halves; half < row->halves + 2; half++) {
            const double kilobytes = (double)row->size / 1000;
            const double least = kilobytes / (half->time + rounding(half->time, 6));
            const double most = kilobytes / fmax(half->time - rounding(half->time, 6), 1e-9);
            const double algbw_error = rounding(half->algbw, 5);
            const double busbw_error = rounding(half->busbw, 5);
            REQUIRE(half->algbw >= least - algbw_error && half->algbw <= most + algbw_error);
            REQUIRE(half->busbw >= factor * least - busbw_error &&
                    half->busbw <= factor * most + busbw_error);
            sum += half->busbw;
            slack += busbw_error;
        }
    }
    REQUIRE(fabs(2 * report->row_count * report->average - sum) <=
            slack + 0.0001 * report->row_count);
}
