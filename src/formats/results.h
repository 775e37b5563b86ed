/* The results of a run, from which every output format is written. */
#ifndef MUSTER_FORMATS_RESULTS_H
#define MUSTER_FORMATS_RESULTS_H

#include "common/device/device.h"
#include "common/run_fact/run_fact.h"

enum exit_status { EXIT_PASSED, EXIT_TEST_FAILED, EXIT_BAD_USAGE, EXIT_UNFINISHED };

static inline enum exit_status exit_status_of_failure(muster_status status)
{
    return status == MUSTER_INVALID ? EXIT_BAD_USAGE : EXIT_UNFINISHED;
}

/* The `muster` command sets it to a descriptor, to which a benchmark writes why it has failed. */
#define CAUSE_VARIABLE "MUSTER_CAUSE_FD"

/* Where one rank runs. */
struct rank_info {
    char host[68];
    int pid;
    int group;   /* of NCCL_TESTS_SPLIT */
    int device;  /* a CUDA ordinal of its process, or MUSTER_HOST */
    int visible; /* GPUs that its process sees */
    struct device_info info;
    uint64_t machine;       /* from host_boot_hash */
    uint64_t net_namespace; /* from host_net_namespace */
};

enum wrong_data_region { REGION_OUTPUT, REGION_BEFORE_OUTPUT, REGION_AFTER_OUTPUT, REGION_INPUT };

/* A number of wrong elements, and the first of them. */
struct wrong_data {
    uint64_t wrong;
    uint64_t offset; /* in bytes, from the start of the output, or of the input */
    uint64_t expected;
    uint64_t found;
    enum wrong_data_region region; /* in a guard, elements are bytes and `offset` is a distance */
    int rank;
};

struct wrong_data_values {
    char expected[64];
    char found[64];
};

/* The first wrong element as text, in a row of `type`. */
struct wrong_data_values wrong_data_format(const struct wrong_data *wrong_data, muster_type type);

enum placement { OUT_OF_PLACE, IN_PLACE, PLACEMENTS };

static const char *const placement_names[PLACEMENTS] = {"out of place", "in place"};

/* In the file of -J. */
static const char *const placement_keys[PLACEMENTS] = {"out_of_place", "in_place"};

/* Under -I: the time of each timed iteration, of which the first -K are left out of statistics. */
struct iteration_times {
    const double *microseconds;
    uint64_t count;
    uint64_t skipped;
};

/* What one NIC carried in each operation, for all the ranks of its host. */
struct nic_rate {
    const char *host;
    char name[NIC_NAME_SIZE];
    int first_rank; /* of those that moved data by it */
    int ranks;      /* how many they are */
    double sent_bytes;
    double received_bytes;
};

/* Under -B: how the repeats of an operation differ from its first run, on all ranks. */
struct bitwise_result {
    uint64_t repeats; /* 0 where it was not checked */
    uint64_t elements;
    uint64_t bits;

    /* The first difference, by repeat and then by rank. All count from 0. */
    uint64_t first_repeat;
    uint64_t first_element;
    int first_rank;
    int first_bit;
};

/* Under -U: how an operation ran. An empty text or a 0 means that the engine does not tell. */
struct tuning_choice {
    char implementation[8];
    char algorithm[32];
    char protocol[16];
    char kernel_variant[64];
    char sync_strategy[32];
    int channels;
    int warps;
    int net_chunk_bytes;
};

/* Half a row. */
struct measurement {
    double microseconds;
    double enqueue_microseconds; /* what -C shows in its place */
    struct iteration_times iterations;
    double algorithm_bandwidth; /* GB/s */
    double bus_bandwidth;
    const char *method; /* a static string; NULL if the engine does not tell */
    bool checked;
    uint64_t failed_checks;
    struct wrong_data wrong_data;       /* of all ranks and checks */
    const double *process_microseconds; /* for each process, a row like `iterations`; or NULL */
    int processes;
    const struct nic_rate *nics; /* NULL where they were not counted */
    int nic_count;
    struct bitwise_result bitwise;

    /* Of this rank alone. */
    double own_microseconds;
    uint64_t own_wrong;
};

struct group_figures {
    double microseconds;
    double algorithm_bandwidth;
    double bus_bandwidth;
    uint64_t wrong;
};

/* A row, for one group of NCCL_TESTS_SPLIT. */
struct group_result {
    int group;
    int ranks;
    int first_rank;
    uint64_t bytes;
    uint64_t count;
    struct group_figures halves[PLACEMENTS];
    double bus_bandwidth_sum; /* over both halves of this row and the earlier rows */
};

struct result_row {
    uint64_t bytes;
    uint64_t count;
    muster_type type;
    const char *op_name; /* the redop column */
    int root;            /* -1 where there is none */
    uint64_t iterations; /* timed ones, as they were run */
    struct measurement halves[PLACEMENTS];
    struct tuning_choice tuning;       /* of rank 0, in place */
    bool has_largest_size;             /* of the sweep */
    const struct group_result *groups; /* NULL if there is only one group */
    int group_count;
};

struct timed_failover {
    struct failover failover; /* with ranks numbered as in the whole job */
    uint64_t unix_us;         /* by the wall clock of the rank that saw it */
};

enum { MAX_METHODS = 32 };

struct method_range {
    const char *method;
    uint64_t min_bytes;
    uint64_t max_bytes;
};

/* The best figure of a run, and the size that gave it: 0 until there is one. */
struct best_value {
    double value;
    uint64_t bytes;
};

/* Under -M: the bytes of a device that each stage took, at most, over all ranks. */
struct memory_use {
    bool measured;
    int64_t initialization; /* signed, since others may free memory meanwhile */
    int64_t buffers;
    int64_t collectives;
};

/* Under --soak; all zero without it. */
struct soak_totals {
    double seconds;
    uint64_t sweeps; /* that were begun */
    uint64_t checks; /* checked iterations, of both halves of all rows */
};

/* The group with the lowest average, of those with several ranks. `groups` is 0 without groups. */
struct slowest_group {
    int groups;
    int group;
    int ranks;
    int first_rank;
    char host[68]; /* of that rank */
    double average;
    double median; /* of the averages of those groups */
};

/* summary_add keeps the figures of rows; the harness sets the gate and what follows it. */
struct summary {
    uint64_t measurements;
    uint64_t failed_checks;
    uint64_t bitwise_mismatches; /* halves of rows */
    double bus_bandwidth_sum;
    struct best_value min_latency;   /* the least time */
    struct best_value max_bandwidth; /* the highest bus bandwidth */
    int method_count;
    struct method_range methods[MAX_METHODS];
    double gate;             /* GB/s; negative without one */
    bool fails_for_link;     /* a link is faulty, and --allow_degraded was not given */
    bool fails_for_failover; /* the same for a NIC that failed over */
    bool fails_for_counters; /* the same for an error counter that shows a fault */
    struct slowest_group slowest_group;
    struct memory_use memory;
    struct soak_totals soak;
};

void summary_add(struct summary *summary, const struct result_row *result);
double summary_average(const struct summary *summary);

/* The gate applies to the average of the table, and to the average of each group. */
bool summary_misses_gate(const struct summary *summary);
bool summary_passes(const struct summary *summary);

/* The reasons why a run fails, from index 0; the text is empty after the last. */
muster_error summary_failure(const struct summary *summary, int index);

#endif
