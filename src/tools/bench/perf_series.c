/* perf_series: runs several benchmarks in one job, for scripts/bench. See perf/run/series.h. */
#include <stdlib.h>
#include <string.h>

#include "formats/results.h"
#include "perf/run/harness.h"
#include "perf/workload/shapes.h"

static struct buffer_shape shape_without_output(uint64_t elements, struct rank_role role)
{
    struct buffer_shape shape = shape_whole_buffer(elements, role);
    shape.output_count = 0;
    return shape;
}

static muster_status run_nothing(struct session *session, const struct op_args *args,
                                 const struct buffer_shape *shape)
{
    (void)session, (void)args, (void)shape;
    return MUSTER_OK;
}

/*
 * Two benchmarks have no program of their own. In fill_all_reduce, each all_reduce follows a kernel
 * that writes its input. The benchmark fill times that kernel alone.
 */
static const struct benchmark *find_benchmark(const char *name)
{
    static struct benchmark with_fill, fill;
    with_fill = *benchmark_find("all_reduce");
    with_fill.name = "fill_all_reduce";
    with_fill.fills_input = true;
    fill = with_fill;
    fill.name = "fill";
    fill.shape = shape_without_output;
    fill.run = run_nothing;
    if (strcmp(name, with_fill.name) == 0)
        return &with_fill;
    return strcmp(name, fill.name) == 0 ? &fill : benchmark_find(name);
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
        return EXIT_UNFINISHED;
    }
    const int status = read_series(series, argv + 1) ? harness_main(series) : EXIT_BAD_USAGE;
    free(series);
    return status;
}
