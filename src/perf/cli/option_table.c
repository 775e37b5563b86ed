/* Every option and variable of the benchmarks. Names and defaults are those of nccl-tests. */
#include "perf/cli/option_table.h"

#include "common/types.h"
#include "perf/cli/options.h"
#include "transport/bootstrap/bootstrap.h"

enum { MAX_ITERATIONS = INT32_MAX, MAX_AGGREGATED = 4096, MAX_UNALIGN = 1 << 20 };
enum { MAX_SOAK_SECONDS = 100000000 };

const char *const engine_names[ENGINE_CHOICES] = {"muster", "nccl", "mpi"};
static const char *const device_names[DEVICE_CHOICES] = {"auto", "gpu", "cpu"};

#define INTO(field, form) .offset = offsetof(struct options, field), .kind = (form)
#define FLAG(field) INTO(field, OPTION_FLAG)
#define SIZE(field) INTO(field, OPTION_SIZE)
#define INTEGER(field, from, to) INTO(field, OPTION_INTEGER), .low = (from), .high = (to)
#define SWITCH(field) INTEGER(field, 0, 1), .initial = "0"
#define NUMBER(field, to) INTO(field, OPTION_NUMBER), .high = (to)
#define WORDS(field, form, list) INTO(field, form), .words = (list), .high = COUNT_OF(list)
#define NAMED(short_form, pipelined_variant) .letter = (short_form), .name = (pipelined_variant)
#define READ_ELSEWHERE(name) .variable = (name), .kind = OPTION_ELSEWHERE
#define UNSUPPORTED(value, missing) \
    .kind = OPTION_UNSUPPORTED, .initial = (value), .help = (missing)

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
    {NAMED('m', "agg_iters"), INTEGER(aggregated, 1, MAX_AGGREGATED), .initial = "1",
     .help = "operations in each iteration, as one group"},
    {NAMED('N', "run_cycles"), INTEGER(cycles, 0, MAX_ITERATIONS), .initial = "1",
     .help = "how often to run the sweep; 0 for ever"},
    {NAMED('c', "check"), INTEGER(checks, 0, MAX_ITERATIONS), .initial = "1",
     .help = "checked iterations after the timed ones"},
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
     .help = "passes a run in which a link was down, or was replaced by a slower one"},
    {NAMED('h', "help"), FLAG(help), .help = "prints this text"},
    {.name = "version", FLAG(version), .help = "prints the version, and what this build includes"},

    {.variable = "NCCL_TESTS_MIN_BW",
     NUMBER(min_bandwidth, 1000000000),
     .help = "a gate in GB/s: an average busbw below 0.9 of it fails"},
    {.variable = "NCCL_TESTS_DEVICE",
     INTEGER(first_gpu, 0, BOOTSTRAP_MAX_RANKS),
     .per_process = true,
     .help = "the first GPU of this process"},
    {.variable = "NCCL_TESTS_SPLIT",
     INTO(split, OPTION_SPLIT),
     .help = "groups processes by AND, OR, MOD or DIV of their rank, as in 'MOD 8'"},
    {.variable = "NCCL_TESTS_SPLIT_MASK",
     INTO(split_mask, OPTION_MASK),
     .help = "the same, by AND with a hexadecimal number"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_SPREAD"),
     .help = "alltoallv: from 0, even shares, to 1, shares that grow with distance"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_MATRIX_FILE"),
     .help = "alltoallv: a table of the bytes from each row to each column"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE"),
     .help = "alltoallv: a factor for that table"},
    {READ_ELSEWHERE("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY"),
     .help = "alltoallv: 1 adds a comment for each rank"},
    {READ_ELSEWHERE("NCCL_CONF_FILE"),
     .help = "a file of NCCL_* settings, in place of ~/.nccl.conf"},
    {READ_ELSEWHERE("MUSTER_NCCL_LIB"),
     .help = "the library for --engine nccl (default libnccl.so.2)"},

    {NAMED('x', "cta_policy"), UNSUPPORTED("0", "a policy for NCCL's blocks")},
    {NAMED('D', "device_implementation"), UNSUPPORTED("0", "kernels written on NCCL's device API")},
    {NAMED('V', "device_cta_count"), UNSUPPORTED("16", "kernels written on NCCL's device API")},
};

const int option_count = COUNT_OF(option_table);

_Static_assert(COUNT_OF(option_table) < OPTION_TABLE_CAPACITY, "getopt's tables have this size");
