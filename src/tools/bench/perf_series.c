/* perf_series: runs several benchmarks in one job, for scripts/bench. See perf/run/series.h. */
#include <stdlib.h>
#include <string.h>

#include "formats/results.h"
#include "perf/run/harness.h"

/* Each benchmark's name takes the place of the program's in its command line. */
static bool read_series(struct invocation *series, char **words)
{
    for (struct invocation *last = series;; last++) {
        *last = (struct invocation){*words ? benchmark_find(*words) : NULL, 0, words, NULL};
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
        return EXIT_UNFINISHED;
    }
    const int status = read_series(series, argv + 1) ? harness_main(series) : EXIT_BAD_USAGE;
    free(series);
    return status;
}
