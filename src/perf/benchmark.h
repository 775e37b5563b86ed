/* What describes a benchmark: its counts, its bus factor, its calls and its expected output. */
#ifndef MUSTER_PERF_BENCHMARK_H
#define MUSTER_PERF_BENCHMARK_H

#include "perf/backends/backend.h"
#include "verifiable/verifiable.h"

/* A rank's part in a row. Ranks are those of its group. */
struct rank_role {
    int rank;
    int ranks;
    int root;
    size_t element_size; /* in bytes */
    const void *state;   /* from the benchmark's `configure` */
};

/* One rank's buffers for one size, in elements. */
struct buffer_shape {
    struct rank_role role;
    uint64_t total; /* the size column */
    uint64_t count; /* the count column, and the call's count */

    /* Zero for a buffer that this rank does not use. It is still passed, and must not change. */
    uint64_t input_count;
    uint64_t output_count;

    /* In place, the call's two pointers lie this far into the one buffer. */
    uint64_t input_offset;
    uint64_t output_offset;

    /* Enough for any rank's buffers, in place too. Equal on all ranks, and within the request. */
    uint64_t max_count;
};

struct benchmark {
    const char *name;
    enum operation operation; /* OPERATION_P2P if it is made of sends and receives */
    bool reduces;
    bool shows_op;           /* its redop column repeats -o, though it reduces nothing */
    bool rooted;             /* only the root has an input, unless `root_receives` */
    bool root_receives;      /* only the root has an output */
    bool unchecked_in_place; /* in place, it overwrites what it has yet to send */
    bool has_stages;  /* each stage needs the result of the last, so -m must not group them */
    bool fills_input; /* before each timed operation, a kernel on its stream writes its input */

    /*
     * Optional; once in each process, before anything starts. Reads the benchmark's variables, and
     * refuses bad values or a bad number of ranks with MUSTER_INVALID. The state is one block from
     * malloc, which the caller frees after a failure too.
     */
    muster_status (*configure)(void **state, int ranks, muster_error *error);

    /* Optional. A number that the processes of a group must agree on, and what it covers. */
    uint64_t (*digest)(const void *state);
    const char *digest_subject;

    /* Optional. True if there is no sweep but a single size, which it gives. */
    bool (*fixed_size)(const void *state, uint64_t *bytes);

    /* Optional. True if a comment about a rank follows each row; any rank's can be asked for. */
    bool (*describe_rank)(const struct buffer_shape *shape, char *text, size_t size);

    /* Of a rooted benchmark, the root's. test_case_shape takes away what other ranks lack. */
    struct buffer_shape (*shape)(uint64_t elements, struct rank_role role);

    /* algbw counts the size column times the first of these, which is optional. */
    double (*size_factor)(int ranks);
    double (*bus_factor)(int ranks);

    muster_status (*run)(struct session *session, const struct op_args *args,
                         const struct buffer_shape *shape);

    /*
     * What the output must hold from element `at`; asked again where the span ends. Each rank's
     * input is its own span from index 0.
     */
    struct span (*expect)(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at);
};

/* In GB/s. */
static inline double benchmark_algbw(const struct benchmark *benchmark, int ranks, uint64_t bytes,
                                     double microseconds)
{
    const double size_factor = benchmark->size_factor ? benchmark->size_factor(ranks) : 1;
    return (double)bytes * size_factor / microseconds / 1e3;
}

/* The table of all benchmarks. A name comes before any name that it contains. */
enum { BENCHMARK_COUNT = 11 };
extern const struct benchmark *const benchmark_table[BENCHMARK_COUNT];

/* It is not in the table, and has only a name, because it has no sweep. See perf/comm_ops. */
extern const struct benchmark benchmark_comm_ops;

/* Returns NULL if no benchmark of the table has this name. */
const struct benchmark *benchmark_find(const char *name);

#endif
