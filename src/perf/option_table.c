/* Every option and variable of the benchmarks. Names and defaults are those of nccl-tests. */
#include "perf/option_table.h"

#include "common/types.h"
#include "perf/options.h"
#include "transport/bootstrap.h"

enum { MAX_ITERATIONS = 100000000 };

const char *const engine_names[ENGINE_CHOICES] = {"muster", "nccl", "mpi"};
static const char *const device_names[DEVICE_CHOICES] = {"auto", "gpu", "cpu"};

#define INTO(field, form) .offset = offsetof(struct options, field), .kind = (form)
#define FLAG(field) INTO(field, OPTION_FLAG)
#define SIZE(field) INTO(field, OPTION_SIZE)
#define INTEGER(field, from, to) INTO(field, OPTION_INTEGER), .low = (from), .high = (to)
#define NUMBER(field, to) INTO(field, OPTION_NUMBER), .high = (to)
#define WORDS(field, form, list) INTO(field, form), .words = (list), .high = COUNT_OF(list)
#define NAMED(short_form, long_form) .letter = (short_form), .name = (long_form)
#define READ_ELSEWHERE(name) .variable = (name), .kind = OPTION_PATH
#define ABSENT(value, missing) .kind = OPTION_ABSENT, .initial = (value), .help = (missing)

const struct option_entry option_table[] = {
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
    {NAMED('c', "check"), INTEGER(checks, 0, MAX_ITERATIONS), .initial = "1",
     .help = "checked iterations after them"},
    {NAMED('o', "op"), WORDS(op, OPTION_WORD_OR_ALL, op_names), .initial = "sum",
     .help = "the reduction"},
    {NAMED('d', "datatype"), WORDS(type, OPTION_WORD_OR_ALL, type_names), .initial = "float",
     .help = "the element type"},
    {NAMED('r', "root"), INTO(root, OPTION_RANK), .high = BOOTSTRAP_MAX_RANKS - 1, .initial = "0",
     .help = "the root, where there is one; all or -1 for each rank in turn"},
    {NAMED('t', "nthreads"), INTEGER(threads, 1, BOOTSTRAP_MAX_RANKS), .initial = "1",
     .help = "each process runs -t times -g ranks"},
    {NAMED('g', "ngpus"), INTEGER(gpus, 1, BOOTSTRAP_MAX_RANKS), .initial = "1",
     .help = "GPUs, or CPU ranks, for each of -t"},
    {NAMED('R', "local_register"), INTEGER(registration, REGISTER_NONE, REGISTER_SYMMETRIC),
     .help = "0 plain buffers, 1 or 2 registered (default 1; other engines 0)"},
    {NAMED('T', "timeout"), NUMBER(timeout_seconds, OPTION_MAX_TIMEOUT), .initial = "60",
     .help = "seconds without progress that end the run; 0 for the longest"},
    {.name = "device",
     .variable = "MUSTER_DEVICE",
     WORDS(device, OPTION_WORD, device_names),
     .initial = "auto",
     .help = "auto means cpu only without any NVIDIA GPU or driver"},
    {.name = "engine",
     WORDS(engine, OPTION_WORD, engine_names),
     .initial = "muster",
     .help = "the library to measure"},
    {.name = "oversubscribe",
     .variable = "MUSTER_OVERSUBSCRIBE",
     FLAG(oversubscribe),
     .help = "lets ranks share a GPU"},
    {.name = "allow_degraded",
     .variable = "MUSTER_ALLOW_DEGRADED",
     FLAG(allow_degraded),
     .help = "passes a run in which a failed link was replaced by a slower one"},
    {NAMED('h', "help"), FLAG(help), .help = "prints this text"},
    {.name = "version", FLAG(version), .help = "prints the version, and what this build includes"},

    {.variable = "NCCL_TESTS_MIN_BW",
     NUMBER(min_bandwidth, 1000000000),
     .help = "a gate in GB/s: an average busbw below 0.9 of it fails"},
    {.variable = "NCCL_TESTS_DEVICE",
     INTEGER(first_gpu, 0, BOOTSTRAP_MAX_RANKS),
     .per_process = true,
     .help = "the first GPU of this process"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_SPREAD"),
     .help = "alltoallv: from 0, even shares, to 1, shares that grow with distance"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_MATRIX_FILE"),
     .help = "alltoallv: a table of the bytes from each row to each column"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE"),
     .help = "alltoallv: a factor for that table"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY"),
     .help = "alltoallv: 1 adds a comment for each rank"},
    {READ_ELSEWHERE("MUSTER_NCCL_LIB"),
     .help = "the library for --engine nccl (default libnccl.so.2)"},

    {NAMED('m', "agg_iters"), ABSENT("1", "aggregation")},
    {NAMED('N', "run_cycles"), ABSENT("1", "repeated sweeps")},
    {NAMED('a', "average"), ABSENT("1", "other times than the mean of the ranks")},
    {NAMED('z', "blocking"), ABSENT("0", "blocking modes")},
    {NAMED('G', "cudagraph"), ABSENT("0", "timing in CUDA graphs")},
    {NAMED('u', "unalign"), ABSENT("0", "offset buffers")},
    {NAMED('I', "per_iter_timing"), ABSENT("0", "per-iteration times")},
    {NAMED('K', "per_iter_skip"), ABSENT("0", "per-iteration times")},
    {NAMED('C', "report_cputime"), ABSENT("0", "enqueue times")},
    {NAMED('S', "report_timestamps"), ABSENT("0", "timestamps")},
    {NAMED('M', "memory"), ABSENT("0", "a memory report")},
    {NAMED('y', "stream_null"), ABSENT("0", "the default stream")},
    {NAMED('p', "parallel_init"),
     ABSENT("0", "a choice of how ranks start (-p is no port: mpirun joins processes)")},
    {NAMED('J', "output_file"), ABSENT(NULL, "output files")},
    {NAMED('x', "cta_policy"), ABSENT("0", "NCCL's internal policies")},
    {NAMED('D', "device_implementation"), ABSENT("0", "NCCL's device API")},
    {NAMED('V', "device_cta_count"), ABSENT("16", "NCCL's device API")},
    {.name = "soak", ABSENT(NULL, "soak runs")},
    {.name = "trace", ABSENT(NULL, "traces")},
    {.variable = "NCCL_TESTS_SPLIT", ABSENT(NULL, "split groups")},
    {.variable = "NCCL_TESTS_SPLIT_MASK", ABSENT("0", "split groups")},
};

const int option_count = COUNT_OF(option_table);

_Static_assert(COUNT_OF(option_table) < OPTION_TABLE_ROOM, "getopt's tables have this size");
