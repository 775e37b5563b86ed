/*
 * Parsing the benchmarks' command line (-b, -e and the rest) and their variables. One table serves
 * for parsing, for comparing processes and for --help. Names and defaults are those of nccl-tests.
 */
#include "perf/cli/options.h"

#include <getopt.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/settings/settings.h"
#include "common/types.h"
#include "perf/cli/split.h"
#include "transport/bootstrap/bootstrap.h"

enum { MAX_ITERATIONS = INT32_MAX, MAX_AGGREGATED = 4096, MAX_UNALIGN = 1 << 20 };
enum { MAX_SOAK_SECONDS = 100000000, MAX_CTA_POLICY = 2 };

const char *const engine_names[ENGINE_CHOICES] = {"muster", "nccl", "mpi"};
const char *const comm_op_names[COMM_OPS] = {"init", "split", "shrink", "grow"};
static const char *const device_names[DEVICE_CHOICES] = {"auto", "gpu", "cpu"};

#define INTO(field, form) .offset = offsetof(struct options, field), .kind = (form)
#define FLAG(field) INTO(field, OPTION_FLAG)
#define SIZE(field) INTO(field, OPTION_SIZE)
#define INTEGER(field, from, to) INTO(field, OPTION_INTEGER), .low = (from), .high = (to)
#define SWITCH(field) INTEGER(field, 0, 1), .initial = "0"
#define NUMBER(field, to) INTO(field, OPTION_NUMBER), .high = (to)
#define WORDS(field, form, list) INTO(field, form), .words = (list), .high = COUNT_OF(list)
#define NAMED(short_form, long_form) .letter = (short_form), .name = (long_form)
#define OF_COMM_OPS(short_form, long_form) NAMED(short_form, long_form), .scope = FOR_COMM_OPS
#define READ_ELSEWHERE(name) .variable = (name), .kind = OPTION_ELSEWHERE
#define UNSUPPORTED(value, missing) \
    .kind = OPTION_UNSUPPORTED, .initial = (value), .help = (missing)

const struct option_entry option_table[] = {
    {OF_COMM_OPS('i', "iterations"), INTEGER(comm.iterations, 1, MAX_ITERATIONS), .initial = "2",
     .help = "timed iterations for each number of ranks"},
    {OF_COMM_OPS('w', "warmup"), INTEGER(comm.warmups, 0, MAX_ITERATIONS), .initial = "1",
     .help = "untimed iterations before them"},
    {OF_COMM_OPS('W', "work_iterations"), INTEGER(comm.work_iterations, 0, MAX_ITERATIONS),
     .initial = "2", .help = "timed all_reduce calls in each new communicator"},
    {OF_COMM_OPS('b', "sweep_begin"), INTEGER(comm.first_ranks, 0, INT32_MAX), .initial = "0",
     .help = "the first number of ranks; 0 for all"},
    {OF_COMM_OPS('e', "sweep_end"), INTEGER(comm.last_ranks, 0, INT32_MAX), .initial = "1",
     .help = "the last number of ranks"},
    {OF_COMM_OPS('s', "sweep_comms"), INTO(comm.sweep, OPTION_STEP), .initial = "factor-2",
     .help = "factor-X or step-N between them; fixed for only the first"},
    {OF_COMM_OPS('r', "resize"), INTO(comm.resize, OPTION_STEP), .initial = "factor-2",
     .help = "factor-X or step-N by which the smaller communicator is smaller"},
    {OF_COMM_OPS('a', "abort"), FLAG(comm.aborts),
     .help = "aborts each communicator, and does not finalize and destroy it"},
    {OF_COMM_OPS('S', "share"), FLAG(comm.share),
     .help = "sets splitShare and shrinkShare; needs --engine nccl"},
    {OF_COMM_OPS('R', "root_every"), INTEGER(comm.root_every, 0, INT32_MAX), .initial = "0",
     .help = "one bootstrap root for every N ranks; needs --engine nccl"},
    {OF_COMM_OPS('F', "flush_interval"), INTEGER(comm.flush_interval, 1, OPTION_MAX_FLUSH_INTERVAL),
     .initial = "1", .help = "timed calls from one collection of the times to the next"},
    {OF_COMM_OPS('A', "all_timers"), FLAG(comm.all_timers),
     .help = "also shows the times of barriers, of exchanging ids and of the stream"},
    {OF_COMM_OPS('v', "verbose"), FLAG(comm.verbose), .help = "also shows each timed call"},

    {NAMED('b', "minbytes"), SIZE(min_bytes), .initial = "32M", .help = "the first size"},
    {NAMED('e', "maxbytes"), SIZE(max_bytes), .initial = "32M",
     .help = "the last size; lowered to what memory holds"},
    {NAMED('i', "stepbytes"), SIZE(step_bytes), .initial = "1M",
     .help = "bytes from one size to the next"},
    {NAMED('f', "stepfactor"), INTEGER(step_factor, 0, INT32_MAX), .initial = "1",
     .help = "a factor between sizes; above 1, it replaces -i"},
    {NAMED('n', "iters"), INTEGER(iterations, 1, MAX_ITERATIONS), .initial = "20",
     .help = "timed iterations"},
    {NAMED('w', "warmup_iters"), INTEGER(warmups, 0, MAX_ITERATIONS), .initial = "1",
     .help = "untimed iterations before them"},
    {NAMED('m', "agg_iters"), INTEGER(aggregated, 1, MAX_AGGREGATED), .initial = "1",
     .help = "operations in each iteration, as one group"},
    {NAMED('N', "run_cycles"), INTEGER(cycles, 0, MAX_ITERATIONS), .initial = "1",
     .help = "how often to run the sweep; 0 for ever"},
    {NAMED('c', "check"), INTEGER(checks, 0, MAX_ITERATIONS), .initial = "1",
     .help = "checked iterations after the timed ones"},
    {NAMED('B', "bitwise"), INTEGER(bitwise_repeats, 0, MAX_ITERATIONS), .initial = "0",
     .help = "repeats an operation N times, and requires the same bits each time"},
    {NAMED('o', "op"), WORDS(op, OPTION_WORD_OR_ALL, op_names), .initial = "sum",
     .help = "the reduction"},
    {NAMED('d', "datatype"), WORDS(type, OPTION_WORD_OR_ALL, type_names), .initial = "float",
     .help = "the element type"},
    {NAMED('r', "root"), INTO(root, OPTION_RANK), .high = BOOTSTRAP_MAX_RANKS - 1, .initial = "0",
     .help = "the root, where there is one; all or -1 for each rank in turn"},
    {NAMED('t', "nthreads"), .scope = FOR_ALL, INTEGER(threads, 1, BOOTSTRAP_MAX_RANKS),
     .initial = "1", .help = "each process runs -t times -g ranks"},
    {NAMED('g', "ngpus"), .scope = FOR_ALL, INTEGER(gpus, 1, BOOTSTRAP_MAX_RANKS), .initial = "1",
     .help = "GPUs, or CPU ranks, for each of -t"},
    {NAMED('R', "local_register"), INTEGER(registration, REGISTER_NONE, REGISTER_SYMMETRIC),
     .help = "0 plain buffers, 1 or 2 registered (default 1; other engines 0)"},
    {NAMED('T', "timeout"), .scope = FOR_ALL, NUMBER(timeout_seconds, OPTION_MAX_TIMEOUT),
     .initial = "60", .help = "seconds without progress that end the run; 0 for the longest"},
    {NAMED('a', "average"), INTEGER(average, AVERAGE_RANK_0, AVERAGE_SLOWEST),
     .help = "whose time: 0 rank 0, 1 the mean, 2 the fastest, 3 the slowest (default 1; 3 with a "
             "matrix)"},
    {NAMED('z', "blocking"), INTEGER(blocking, BLOCK_NEVER, BLOCK_EACH_ITERATION), .initial = "0",
     .help = "1 wait and barrier after each operation, 2 wait only, 3 both after each iteration"},
    {NAMED('G', "cudagraph"), INTEGER(graph_launches, 0, MAX_ITERATIONS), .initial = "0",
     .help = "captures the iterations in a graph, and replays it N times"},
    {NAMED('u', "unalign"), INTEGER(unalign, 0, MAX_UNALIGN), .initial = "0",
     .help = "the offset of the buffers, in elements"},
    {NAMED('I', "per_iter_timing"), SWITCH(per_iteration),
     .help = "1 adds statistics of the single iterations"},
    {NAMED('K', "per_iter_skip"), INTEGER(skipped, 0, MAX_ITERATIONS), .initial = "0",
     .help = "iterations at the start that those statistics leave out"},
    {NAMED('C', "report_cputime"), SWITCH(cpu_time),
     .help = "1 shows the time to enqueue in place of the time"},
    {NAMED('S', "report_timestamps"), SWITCH(timestamps), .help = "1 adds a timestamp to each row"},
    {NAMED('M', "memory"), SWITCH(memory), .help = "1 reports the memory used"},
    {NAMED('U', "tuning"), SWITCH(tuning),
     .help = "1 adds the algorithm, protocol and channels to each row"},
    {NAMED('x', "cta_policy"), INTEGER(cta_policy, 0, MAX_CTA_POLICY), .initial = "0",
     .help = "with --engine nccl: 1 for efficiency, 2 for the copy engines"},
    {NAMED('y', "stream_null"), SWITCH(null_stream), .help = "1 uses CUDA's default stream"},
    {NAMED('p', "parallel_init"), SWITCH(parallel_init),
     .help = "0 or 1; ranks always start in parallel",
     .hint = "-p is no port. To run across hosts, use mpirun -np 16 -H a:8,b:8, srun or torchrun, "
             "or give each process RANK, WORLD_SIZE and NCCL_COMM_ID=HOST:PORT"},
    {NAMED('J', "output_file"), INTO(output_file, OPTION_PATH), .per_process = true,
     .help = "also writes the results to a .json or .csv file"},
    {.name = "trace",
     INTO(trace_file, OPTION_PATH),
     .help = "also writes a timeline of all ranks and NICs, as JSON for Perfetto"},
    {.name = "soak",
     NUMBER(soak_seconds, MAX_SOAK_SECONDS),
     .help = "repeats the sweep for X seconds, checking every iteration"},
    {.name = "device",
     .scope = FOR_ALL,
     .variable = "MUSTER_DEVICE",
     WORDS(device, OPTION_WORD, device_names),
     .initial = "auto",
     .help = "auto means cpu only without any NVIDIA GPU or driver"},
    {.name = "engine",
     .scope = FOR_ALL,
     WORDS(engine, OPTION_WORD, engine_names),
     .initial = "muster",
     .help = "the library to measure"},
    {.name = "oversubscribe",
     .scope = FOR_ALL,
     .variable = "MUSTER_OVERSUBSCRIBE",
     FLAG(oversubscribe),
     .help = "lets ranks share a GPU"},
    {.name = "allow_degraded",
     .scope = FOR_ALL,
     .variable = "MUSTER_ALLOW_DEGRADED",
     FLAG(allow_degraded),
     .help = "passes a run in which a link was down, or was replaced by a slower one"},
    {NAMED('h', "help"), .scope = FOR_ALL, FLAG(help), .help = "prints this text"},
    {.name = "version",
     .scope = FOR_ALL,
     FLAG(version),
     .help = "prints the version, and what this build includes"},

    {.variable = "NCCL_TESTS_MIN_BW",
     NUMBER(min_bandwidth, 1000000000),
     .help = "a gate in GB/s: an average busbw below 0.9 of it fails"},
    {.variable = "NCCL_TESTS_DEVICE",
     .scope = FOR_ALL,
     INTEGER(first_gpu, 0, BOOTSTRAP_MAX_RANKS),
     .per_process = true,
     .help = "the first GPU of this process"},
    {.variable = "NCCL_TESTS_SPLIT",
     INTO(split, OPTION_SPLIT),
     .help = "groups processes by AND, OR, MOD or DIV of their rank, as in 'MOD 8'"},
    {.variable = "NCCL_TESTS_SPLIT_MASK",
     INTO(split_mask, OPTION_MASK),
     .help = "the same, by AND with a hexadecimal number"},
    {.variable = "NCCL_TESTS_SPLIT_VERBOSE",
     FLAG(split_verbose),
     .help = "1 shows each group's results for every size"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_SPREAD"),
     .help = "alltoallv: from 0, even shares, to 1, shares that grow with distance"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_MATRIX_FILE"),
     .help = "alltoallv: a table of the bytes from each row to each column"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE"),
     .help = "alltoallv: a factor for that table"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY"),
     .help = "alltoallv: 1 adds a comment for each rank"},
    {READ_ELSEWHERE("NCCL_CONF_FILE"), .scope = FOR_ALL,
     .help = "a file of NCCL_* settings, in place of ~/.nccl.conf"},
    {READ_ELSEWHERE("MUSTER_NCCL_LIB"), .scope = FOR_ALL,
     .help = "the library for --engine nccl (default libnccl.so.2)"},

    {NAMED('D', "device_implementation"), UNSUPPORTED("0", "kernels written on NCCL's device API")},
    {NAMED('V', "device_cta_count"), UNSUPPORTED("16", "kernels written on NCCL's device API")},
    {NAMED('H', "host_rma_implementation"),
     UNSUPPORTED("0", "collectives made of NCCL's host RMA")},
};

const int option_count = COUNT_OF(option_table);

/* What getopt returns for a long option is this plus its index: above every letter. */
enum { LONG_FORM = 256 };

enum { LABEL_SIZE = 64, VARIABLE_WIDTH = 35 };

static bool applies(const struct option_entry *entry, const struct options *options)
{
    return entry->scope == FOR_ALL ||
           entry->scope == (options->is_comm_ops ? FOR_COMM_OPS : FOR_COLLECTIVES);
}

/* What messages call an entry. */
static void write_label(const struct option_entry *entry, char *label, size_t size)
{
    if (entry->letter)
        snprintf(label, size, "-%c (--%s)", entry->letter, entry->name);
    else if (entry->name)
        snprintf(label, size, "--%s", entry->name);
    else
        snprintf(label, size, "%s", entry->variable);
}

static muster_status read_word(const struct option_entry *entry, const char *label,
                               const char *text, int64_t *value, muster_error *error)
{
    const char *words[TYPE_COUNT + 1];
    int count = (int)entry->high;
    memcpy(words, entry->words, (size_t)count * sizeof *words);
    if (entry->kind == OPTION_WORD_OR_ALL)
        words[count++] = "all";
    int index = 0;
    TRY(parse_choice(label, text, words, count, &index, error));
    *value = index;
    return MUSTER_OK;
}

static muster_status read_rank(const struct option_entry *entry, const char *label,
                               const char *text, int64_t *value, muster_error *error)
{
    static const char *const all[] = {"all"};
    int index = 0;
    *value = OPTION_UNSET;
    if (parse_choice(label, text, all, 1, &index, NULL) == MUSTER_OK ||
        parse_integer(label, text, OPTION_UNSET, entry->high, value, NULL) == MUSTER_OK)
        return MUSTER_OK;
    return parse_invalid(label, text, "a rank of the job, -1 or all", error);
}

static muster_status read_step(const char *label, const char *text, double *step,
                               muster_error *error)
{
    static const char factor[] = "factor-", linear[] = "step-";
    int64_t ranks = 0;
    *step = 0;
    if (strncmp(text, factor, strlen(factor)) == 0 &&
        parse_number(label, text + strlen(factor), 1e-6, 1e6, step, NULL) == MUSTER_OK)
        *step = *step < 1 ? 1 / *step : *step;
    else if (strncmp(text, linear, strlen(linear)) == 0 &&
             parse_integer(label, text + strlen(linear), 1, INT32_MAX, &ranks, NULL) == MUSTER_OK)
        *step = -(double)ranks;
    else if (strcmp(text, "fixed") != 0)
        return parse_invalid(label, text, "factor-X or step-N with a number above 0, or fixed",
                             error);
    return MUSTER_OK;
}

/* Scripts spell out defaults, such as -G 0, which ask for nothing that is missing. */
static muster_status parse_unsupported(const struct option_entry *entry, const char *label,
                                       const char *text, muster_error *error)
{
    int64_t value = 0;
    TRY(parse_integer(label, entry->initial, 0, INT64_MAX, &value, error));
    if (parse_integer(label, text, value, value, &value, NULL) != MUSTER_OK)
        return FAIL(error, MUSTER_INVALID, "%s can only be %s: this version lacks %s", label,
                    entry->initial, entry->help);
    return MUSTER_OK;
}

static muster_status read_value(struct options *options, const struct option_entry *entry,
                                const char *label, const char *text, muster_error *error)
{
    void *field = (char *)options + entry->offset;
    bool on = false;
    switch (entry->kind) {
    case OPTION_FLAG:
        TRY(parse_switch(label, text, &on, error));
        *(int64_t *)field = on;
        break;
    case OPTION_INTEGER:
        return parse_integer(label, text, entry->low, entry->high, field, error);
    case OPTION_RANK:
        return read_rank(entry, label, text, field, error);
    case OPTION_NUMBER:
        return parse_number(label, text, (double)entry->low, (double)entry->high, field, error);
    case OPTION_SIZE:
        return parse_size(label, text, field, error);
    case OPTION_WORD:
    case OPTION_WORD_OR_ALL:
        return read_word(entry, label, text, field, error);
    case OPTION_UNSUPPORTED:
        return parse_unsupported(entry, label, text, error);
    case OPTION_SPLIT:
        return split_parse(label, text, field, error);
    case OPTION_MASK:
        return split_parse_mask(label, text, field, error);
    case OPTION_STEP:
        return read_step(label, text, field, error);
    case OPTION_PATH:
        *(const char **)field = text;
        break;
    case OPTION_ELSEWHERE:
        break;
    }
    return MUSTER_OK;
}

static muster_status read_defaults(struct options *options, bool is_comm_ops, muster_error *error)
{
    *options = (struct options){.registration = OPTION_UNSET,
                                .average = OPTION_UNSET,
                                .min_bandwidth = OPTION_UNSET,
                                .first_gpu = OPTION_UNSET,
                                .split_mask = OPTION_UNSET,
                                .soak_seconds = OPTION_UNSET,
                                .is_comm_ops = is_comm_ops};
    for (const struct option_entry *entry = option_table; entry < option_table + option_count;
         entry++) {
        if (entry->initial)
            TRY(read_value(options, entry, "a default", entry->initial, error));
        const char *text =
            entry->variable && applies(entry, options) ? parse_environment(entry->variable) : NULL;
        if (text)
            TRY(read_value(options, entry, entry->variable, text, error));
    }
    return MUSTER_OK;
}

struct getopt_tables {
    char letters[2 * COUNT_OF(option_table) + 3];
    struct option names[COUNT_OF(option_table) + 1];
};

static void build_getopt_tables(struct getopt_tables *tables, const struct options *options)
{
    /* Stop at the first word that is no option, and tell a missing value from an unknown name. */
    *tables = (struct getopt_tables){.letters = "+:"};
    char *letter = tables->letters + strlen(tables->letters);
    struct option *name = tables->names;
    for (int i = 0; i < option_count; i++) {
        const struct option_entry *entry = &option_table[i];
        if (!applies(entry, options))
            continue;
        const int takes = entry->kind == OPTION_FLAG ? no_argument : required_argument;
        if (entry->name)
            *name++ = (struct option){entry->name, takes, NULL, LONG_FORM + i};
        if (entry->letter)
            *letter++ = entry->letter;
        if (entry->letter && takes == required_argument)
            *letter++ = ':';
    }
}

static const struct option_entry *find_entry(const struct options *options, int code)
{
    for (int i = 0; i < option_count; i++)
        if (applies(&option_table[i], options) &&
            (code == LONG_FORM + i || (code != 0 && code == option_table[i].letter)))
            return &option_table[i];
    return NULL;
}

/* Gives a long option the table's spelling. Its value, after '=', is left alone. */
static void normalize_long_option(char *word)
{
    if (strncmp(word, "--", 2) != 0)
        return;
    for (char *letter = word + 2; *letter && *letter != '='; letter++)
        if (*letter == '-')
            *letter = '_';
}

static muster_status read_argument(struct options *options, int code, const char *word,
                                   muster_error *error)
{
    const struct option_entry *entry =
        find_entry(options, code == ':' || code == '?' ? optopt : code);
    if (!entry)
        return FAIL(error, MUSTER_INVALID, "unknown or ambiguous option '%.40s'; see --help", word);
    char label[LABEL_SIZE];
    write_label(entry, label, sizeof label);
    if (code == ':')
        return FAIL(error, MUSTER_INVALID, "%s needs a value", label);
    if (code == '?')
        return FAIL(error, MUSTER_INVALID, "%s takes no value", label);
    muster_error reason;
    if (read_value(options, entry, label, entry->kind == OPTION_FLAG ? "1" : optarg, &reason) ==
        MUSTER_OK)
        return MUSTER_OK;
    return FAIL(error, MUSTER_INVALID, "%s%s%s", reason.text, entry->hint ? "; " : "",
                entry->hint ? entry->hint : "");
}

static muster_status read_arguments(struct options *options, int argc, char **argv,
                                    muster_error *error)
{
    struct getopt_tables tables;
    build_getopt_tables(&tables, options);
    optind = 1;
    while (optind < argc) {
        char *word = argv[optind];
        normalize_long_option(word);
        const int code = getopt_long(argc, argv, tables.letters, tables.names, NULL);
        if (code == -1)
            break;
        TRY(read_argument(options, code, word, error));
    }
    if (optind < argc)
        return FAIL(error, MUSTER_INVALID, "'%.40s' belongs to no option; see --help",
                    argv[optind]);
    return MUSTER_OK;
}

/* Settles the values that depend on other options, or that stand for another value. */
static muster_status complete(struct options *options, muster_error *error)
{
    if (options->registration == OPTION_UNSET)
        options->registration = options->engine == ENGINE_MUSTER ? REGISTER_LOCAL : REGISTER_NONE;
    options->average_is_default = options->average == OPTION_UNSET;
    if (options->average_is_default)
        options->average = AVERAGE_MEAN;
    if (options->soak_seconds == 0)
        return FAIL(error, MUSTER_INVALID, "--soak must be more than 0 seconds");
    if (options->soak_seconds == OPTION_UNSET)
        options->soak_seconds = 0;
    if (options->timeout_seconds == 0)
        options->timeout_seconds = OPTION_MAX_TIMEOUT;
    if (options->timeout_seconds < 0.001)
        return FAIL(error, MUSTER_INVALID, "-T (--timeout) must be 0, or at least 0.001 seconds");
    return MUSTER_OK;
}

muster_status options_parse(struct options *options, int argc, char **argv, muster_error *error)
{
    TRY(read_defaults(options, false, error));
    TRY(read_arguments(options, argc, argv, error));
    return complete(options, error);
}

muster_status options_parse_comm_ops(struct options *options, int argc, char **argv,
                                     muster_error *error)
{
    const bool names_test = argc > 1 && argv[1][0] != '-';
    int op = 0;
    TRY(read_defaults(options, true, error));
    options->help = names_test && strcmp(argv[1], "help") == 0;
    if (names_test && !options->help)
        TRY(parse_choice("the test", argv[1], comm_op_names, COMM_OPS, &op, error));
    options->comm.op = op;
    const muster_status status =
        read_arguments(options, argc - names_test, argv + names_test, error);
    if (!names_test && !options->help && !options->version)
        return FAIL(error, MUSTER_INVALID,
                    "the first argument must be init, split, shrink or grow; see --help");
    return status == MUSTER_OK ? complete(options, error) : status;
}

bool options_differ(const struct options *a, const struct options *b, char *name, size_t size)
{
    if (a->comm.op != b->comm.op) {
        snprintf(name, size, "the test");
        return true;
    }
    /* Backwards, because the default of -R follows from --engine, which is the one to name. */
    for (int i = option_count - 1; i >= 0; i--) {
        const struct option_entry *entry = &option_table[i];
        if (entry->per_process || entry->kind == OPTION_ELSEWHERE ||
            entry->kind == OPTION_UNSUPPORTED)
            continue;
        int64_t one, other;
        memcpy(&one, (const char *)a + entry->offset, sizeof one);
        memcpy(&other, (const char *)b + entry->offset, sizeof other);
        /* A path means nothing in another process, so only its presence counts. */
        if (entry->kind == OPTION_PATH ? !one != !other : one != other) {
            write_label(entry, name, size);
            return true;
        }
    }
    return false;
}

bool options_know_variable(const struct options *options, const char *name)
{
    for (int i = 0; i < option_count; i++)
        if (option_table[i].variable && strcmp(option_table[i].variable, name) == 0)
            return applies(&option_table[i], options);
    return false;
}

static void print_option(FILE *file, const struct option_entry *entry)
{
    static const char *const values[] = {
        [OPTION_FLAG] = "",     [OPTION_INTEGER] = "N",        [OPTION_NUMBER] = "X",
        [OPTION_RANK] = "RANK", [OPTION_PATH] = "FILE",        [OPTION_SIZE] = "SIZE",
        [OPTION_WORD] = "WORD", [OPTION_WORD_OR_ALL] = "WORD", [OPTION_STEP] = "STEP",
    };
    char form[LABEL_SIZE];
    snprintf(form, sizeof form, "--%s %s", entry->name, values[entry->kind]);
    if (entry->letter)
        fprintf(file, "  -%c, %-22s %s", entry->letter, form, entry->help);
    else
        fprintf(file, "      %-22s %s", form, entry->help);
    if (entry->initial)
        fprintf(file, " (default %s)", entry->initial);
    if (entry->words) {
        fprintf(file, "\n%28s", "");
        for (int i = 0; i < entry->high; i++)
            fprintf(file, " %s", entry->words[i]);
        fputs(entry->kind == OPTION_WORD_OR_ALL ? " all" : "", file);
    }
    fputc('\n', file);
}

static void print_variable(FILE *file, const struct option_entry *entry)
{
    fprintf(file, "  %-*s ", VARIABLE_WIDTH, entry->variable);
    if (entry->name)
        fprintf(file, "%sas --%s\n", entry->kind == OPTION_FLAG ? "1 acts " : "", entry->name);
    else
        fprintf(file, "%s\n", entry->help);
}

static void print_unsupported(FILE *file)
{
    fputs("\nOptions of nccl-tests that are accepted only with their defaults:\n ", file);
    for (int i = 0; i < option_count; i++)
        if (option_table[i].kind == OPTION_UNSUPPORTED)
            fprintf(file, " -%c %s", option_table[i].letter, option_table[i].initial);
    fputc('\n', file);
}

void options_print_help(const struct options *options, FILE *file)
{
    fputs(options->is_comm_ops ? "Options:\n"
                               : "Options (sizes take K, M and G, which are powers of 1024):\n",
          file);
    for (int i = 0; i < option_count; i++)
        if (option_table[i].name && option_table[i].kind != OPTION_UNSUPPORTED &&
            applies(&option_table[i], options))
            print_option(file, &option_table[i]);
    if (!options->is_comm_ops)
        print_unsupported(file);

    fputs("\nEnvironment:\n", file);
    for (int i = 0; i < option_count; i++)
        if (option_table[i].variable && applies(&option_table[i], options))
            print_variable(file, &option_table[i]);
    for (const struct setting *setting = settings_table; setting->name; setting++)
        fprintf(file, "  %-*s %s\n", VARIABLE_WIDTH, setting->name, setting->help);
}
