/* The entry point of every NAME_perf program. The Makefile compiles it once for each NAME. */
#include <stdio.h>
#include <string.h>

#include "formats/results.h"
#include "perf/run/harness.h"

#ifndef BENCHMARK_NAME
#define BENCHMARK_NAME ""
#endif

int main(int argc, char **argv)
{
    const struct benchmark *benchmark = strcmp(BENCHMARK_NAME, benchmark_comm_ops.name) == 0
                                            ? &benchmark_comm_ops
                                            : benchmark_find(BENCHMARK_NAME);
    if (!benchmark) {
        fputs("'" BENCHMARK_NAME "' is missing from the table in src/perf/benchmark.c\n", stderr);
        return EXIT_BAD_USAGE;
    }
    return harness_main(&(struct invocation){benchmark, argc, argv, NULL});
}
