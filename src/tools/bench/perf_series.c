/* perf_series: runs several benchmarks in one job, for scripts/bench. See perf/run/series.h. */
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "launch/watchdog.h"
#include "perf/run/harness.h"

/* The Makefile gives each program's `benchmark` such a name. */
extern const struct benchmark all_gather_benchmark, all_reduce_benchmark, alltoall_benchmark,
    alltoallv_benchmark, broadcast_benchmark, gather_benchmark, hypercube_benchmark,
    reduce_benchmark, reduce_scatter_benchmark, scatter_benchmark, sendrecv_benchmark;

static const struct benchmark *find_benchmark(const char *name)
{
    static const struct benchmark *const all[] = {
        &all_gather_benchmark, &all_reduce_benchmark, &alltoall_benchmark,
        &alltoallv_benchmark,  &broadcast_benchmark,  &gather_benchmark,
        &hypercube_benchmark,  &reduce_benchmark,     &reduce_scatter_benchmark,
        &scatter_benchmark,    &sendrecv_benchmark};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (strcmp(all[i]->name, name) == 0)
            return all[i];
    return NULL;
}

/* Each benchmark's name takes the place of the program's in its command line. */
static bool read_series(struct invocation *series, char **words)
{
    for (struct invocation *last = series;; last++) {
        *last = (struct invocation){*words ? find_benchmark(*words) : NULL, 0, words, NULL};
        if (!last->benchmark) {
            fprintf(stderr, "perf_series: '%s' is no benchmark; usage: %s\n", *words ? *words : "",
                    "perf_series NAME [OPTION...] [-- NAME [OPTION...]]...");
            return false;
        }
        for (; *words && strcmp(*words, "--") != 0; words++)
            last->argc++;
        if (!*words)
            return true;
        *words++ = NULL;
        last->next = last + 1;
    }
}

int main(int argc, char **argv)
{
    struct invocation *series = calloc((size_t)argc, sizeof *series);
    if (!series) {
        fputs("perf_series: out of memory\n", stderr);
        return watchdog_exit_status(MUSTER_NO_MEMORY);
    }
    const int status =
        read_series(series, argv + 1) ? harness_main(series) : watchdog_exit_status(MUSTER_INVALID);
    free(series);
    return status;
}
