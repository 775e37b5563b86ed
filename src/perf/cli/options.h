/* The command line and the environment variables of the benchmarks. */
#ifndef MUSTER_PERF_CLI_OPTIONS_H
#define MUSTER_PERF_CLI_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "muster.h"

enum device_choice { DEVICE_AUTO, DEVICE_GPU, DEVICE_CPU, DEVICE_CHOICES };
enum engine_choice { ENGINE_MUSTER, ENGINE_NCCL, ENGINE_MPI, ENGINE_CHOICES };
enum registration { REGISTER_NONE, REGISTER_LOCAL, REGISTER_SYMMETRIC };

enum average { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_FASTEST, AVERAGE_SLOWEST };
enum blocking { BLOCK_NEVER, BLOCK_WITH_BARRIER, BLOCK_WITHOUT_BARRIER, BLOCK_EACH_ITERATION };

enum comm_op { COMM_INIT, COMM_SPLIT, COMM_SHRINK, COMM_GROW, COMM_OPS };

enum { OPTION_UNSET = -1 };

extern const char *const engine_names[ENGINE_CHOICES];
extern const char *const comm_op_names[COMM_OPS];

/* The options that only comm_ops_perf has. */
struct comm_ops_options {
    int64_t op; /* enum comm_op */
    int64_t iterations;
    int64_t warmups;
    int64_t work_iterations;
    int64_t first_ranks; /* 0 for all */
    int64_t last_ranks;
    double sweep;  /* an OPTION_STEP */
    double resize; /* likewise */
    int64_t root_every;
    int64_t share;
    int64_t aborts;
    int64_t flush_interval;
    int64_t all_timers;
    int64_t verbose;
};

/* Fields of one size, so that one table can fill them and processes can compare them. */
struct options {
    int64_t threads;
    int64_t gpus;
    int64_t min_bytes;
    int64_t max_bytes;
    int64_t step_bytes;
    int64_t step_factor;
    int64_t iterations;
    int64_t warmups;
    int64_t checks;
    int64_t op;           /* a muster_op, or OP_COUNT for all */
    int64_t type;         /* a muster_type, or TYPE_COUNT for all */
    int64_t registration; /* enum registration */
    double timeout_seconds;
    int64_t device; /* enum device_choice */
    int64_t engine; /* enum engine_choice */
    int64_t oversubscribe;
    int64_t allow_degraded;
    double min_bandwidth;    /* may be OPTION_UNSET */
    int64_t first_gpu;       /* may be OPTION_UNSET */
    int64_t aggregated;      /* -m */
    int64_t cycles;          /* -N; 0 for ever */
    int64_t root;            /* -r; OPTION_UNSET for each in turn */
    int64_t average;         /* -a; enum average */
    int64_t blocking;        /* -z; enum blocking */
    int64_t graph_launches;  /* -G */
    int64_t unalign;         /* -u */
    int64_t per_iteration;   /* -I */
    int64_t skipped;         /* -K */
    int64_t cpu_time;        /* -C */
    int64_t timestamps;      /* -S */
    int64_t memory;          /* -M */
    int64_t null_stream;     /* -y */
    int64_t parallel_init;   /* -p */
    int64_t tuning;          /* -U */
    int64_t bitwise_repeats; /* -B */
    int64_t cta_policy;      /* -x */
    double soak_seconds;     /* 0 without --soak */
    int64_t split;           /* a rule of split.h */
    int64_t split_mask;      /* the same, which overrides it; may be OPTION_UNSET */
    int64_t split_verbose;
    const char *output_file; /* -J; may be NULL */
    const char *trace_file;  /* may be NULL */
    int64_t help;
    int64_t version;
    int64_t average_is_default; /* -a was not given */
    int64_t is_comm_ops;
    struct comm_ops_options comm;
};

enum option_kind {
    OPTION_FLAG,        /* takes no value; its variable is 0 or 1 */
    OPTION_INTEGER,     /* from `low` to `high` */
    OPTION_NUMBER,      /* the same, with fractions */
    OPTION_SIZE,        /* bytes */
    OPTION_WORD,        /* one of `high` words */
    OPTION_WORD_OR_ALL, /* the same, or "all", which is stored as `high` */
    OPTION_RANK,        /* an integer, or "all", which is stored as OPTION_UNSET like -1 */
    OPTION_SPLIT,       /* an operator and a number */
    OPTION_MASK,        /* hexadecimal */
    OPTION_STEP, /* factor-F is stored as F or 1/F, whichever is larger; step-N as -N; fixed as 0 */
    OPTION_PATH, /* kept as it is */
    OPTION_ELSEWHERE,  /* a variable that is read where it is used */
    OPTION_UNSUPPORTED /* nccl-tests has it; only its default is accepted */
};

/* Which programs take an option. A letter may mean something else in comm_ops_perf. */
enum option_scope { FOR_COLLECTIVES, FOR_COMM_OPS, FOR_ALL };

struct option_entry {
    const char *name;     /* the long form; NULL for a variable alone */
    const char *variable; /* NULL for an option alone */
    const char *help;     /* of an unsupported option: what is missing */
    const char *hint;     /* follows the refusal of a value */
    const char *initial;  /* the default, as a user would type it */
    const char *const *words;
    size_t offset; /* in struct options */
    int64_t low;
    int64_t high;
    enum option_kind kind;
    enum option_scope scope;
    char letter;
    bool per_process; /* processes of one job may differ in it */
};

enum { OPTION_MAX_TIMEOUT = 1000000, OPTION_MAX_FLUSH_INTERVAL = 1024 };

extern const struct option_entry option_table[];
extern const int option_count;

/* Reads the defaults, the environment, then the arguments. A refusal is MUSTER_INVALID. */
muster_status options_parse(struct options *options, int argc, char **argv, muster_error *error);

/* The same for comm_ops_perf, whose first argument names the test. */
muster_status options_parse_comm_ops(struct options *options, int argc, char **argv,
                                     muster_error *error);

/* Finds an option that two processes of one job must share and do not. */
bool options_differ(const struct options *a, const struct options *b, char *name, size_t size);

bool options_know_variable(const struct options *options, const char *name);

void options_print_help(const struct options *options, FILE *file);

#endif
