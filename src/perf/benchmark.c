/* The table of all benchmarks. Each entry is defined in its own file under benchmarks/. */
#include "perf/benchmark.h"

#include <string.h>

extern const struct benchmark benchmark_all_reduce, benchmark_all_gather, benchmark_reduce_scatter,
    benchmark_alltoallv, benchmark_alltoall, benchmark_broadcast, benchmark_reduce,
    benchmark_gather, benchmark_scatter, benchmark_sendrecv, benchmark_hypercube;

const struct benchmark *const benchmark_table[] = {
    &benchmark_all_reduce, &benchmark_all_gather, &benchmark_reduce_scatter, &benchmark_alltoallv,
    &benchmark_alltoall,   &benchmark_broadcast,  &benchmark_reduce,         &benchmark_gather,
    &benchmark_scatter,    &benchmark_sendrecv,   &benchmark_hypercube};

const struct benchmark benchmark_comm_ops = {.name = "comm_ops"};

const struct benchmark *benchmark_find(const char *name)
{
    for (int i = 0; i < BENCHMARK_COUNT; i++)
        if (strcmp(benchmark_table[i]->name, name) == 0)
            return benchmark_table[i];
    return NULL;
}
