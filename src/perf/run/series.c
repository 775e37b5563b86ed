/* Switching a job to its next sweep. */
#include "perf/run/series.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/hash.h"
#include "perf/cli/option_rules.h"
#include "perf/output/output.h"
#include "perf/run/rows.h"

static muster_status read_options(const struct options *first, const struct invocation *next,
                                  struct options *options, muster_error *error)
{
    TRY(options_parse(options, next->argc, next->argv, error));
    struct options allowed = *first;
    allowed.min_bytes = options->min_bytes;
    allowed.max_bytes = options->max_bytes;
    allowed.step_factor = options->step_factor;
    allowed.iterations = options->iterations;
    allowed.warmups = options->warmups;
    allowed.cycles = options->cycles;
    allowed.type = options->type;
    allowed.op = options->op;
    allowed.graph_launches = options->graph_launches;
    char name[64];
    if (options_differ(&allowed, options, name, sizeof name))
        return FAIL(error, MUSTER_INVALID, "the sweeps of a series must not differ in %s", name);
    if (!first->output_file != !options->output_file)
        return FAIL(error, MUSTER_INVALID, "give -J to every sweep of a series, or to none");
    TRY(results_file_check_name(options->output_file, error));
    return option_rules_check(options, error);
}

/* The caller frees the state, after a failure too. */
static muster_status plan(const struct job *job, const struct benchmark *benchmark,
                          const struct options *options, struct sweep *sweep, void **state,
                          muster_error *error)
{
    if (job->backend->check_options)
        TRY(job->backend->check_options(options, benchmark->reduces, error));
    if (benchmark->configure)
        TRY(benchmark->configure(state, job->group_ranks, error));
    uint64_t bytes = 0;
    if (benchmark->fixed_size && benchmark->fixed_size(*state, &bytes))
        return FAIL(error, MUSTER_INVALID, "a series cannot take a matrix for %s", benchmark->name);
    return sweep_init(sweep, options, benchmark, *state, job->group_ranks, job->split.smallest,
                      error);
}

muster_status series_validate(const struct job *job, muster_error *error)
{
    const struct options *first = &job->options;
    if (job->invocation->next && (first->trace_file || first->per_iteration))
        return FAIL(error, MUSTER_INVALID, "a series takes no -I or --trace");
    for (const struct invocation *next = job->invocation->next; next; next = next->next) {
        struct options options;
        struct sweep sweep;
        void *state = NULL;
        TRY(read_options(first, next, &options, error));
        const muster_status status = plan(job, next->benchmark, &options, &sweep, &state, error);
        free(state);
        TRY(status);
    }
    return MUSTER_OK;
}

uint64_t series_digest(const struct job *job)
{
    uint64_t digest = HASH_START;
    for (const struct invocation *next = job->invocation->next; next; next = next->next) {
        digest = hash_text(digest, next->benchmark->name);
        for (int i = 1; i < next->argc; i++)
            digest = hash_text(digest, next->argv[i]);
    }
    return digest;
}

static muster_status switch_to_sweep(struct rank *rank, const struct invocation *next,
                                     uint64_t capacity)
{
    struct job *job = rank->job;
    struct options options;
    TRY(read_options(&job->requested_options, next, &options, &rank->error));
    TRY(option_rules_apply(&options, job->device != &device_host, false, &rank->error));
    job->options = options;
    job->benchmark = next->benchmark;
    free(job->benchmark_state);
    job->benchmark_state = NULL;
    TRY(plan(job, job->benchmark, &job->options, &job->sweep, &job->benchmark_state, &rank->error));
    const uint64_t needed = sweep_max_size(&job->sweep, UINT64_MAX);
    if (needed > capacity)
        return FAIL(&rank->error, MUSTER_INVALID,
                    "the first sweep of this series has buffers for %" PRIu64
                    " bytes, and a later one needs %" PRIu64,
                    capacity, needed);
    return MUSTER_OK;
}

static muster_status start_output(struct job *job, const struct invocation *next,
                                  muster_error *error)
{
    snprintf(job->output.series_program, sizeof job->output.series_program, "%s_perf",
             job->benchmark->name);
    job->output.text.program = job->output.series_program;
    TRY(results_file_open_next(job->output.results, job->options.output_file,
                               job->output.series_program, next->argc, next->argv, error));
    TRY(output_header(job, error));
    text_output_columns(&job->output.text);
    return text_output_status(&job->output.text, error);
}

muster_status series_run(struct rank *rank)
{
    struct job *job = rank->job;
    const uint64_t capacity = rank->buffers.max_size;
    for (const struct invocation *next = job->invocation->next;
         next && summary_passes(&rank->summary); next = next->next) {
        /* The ranks of a process share the sweep, so one switches it while the others wait. */
        TRY(rank_barrier(rank));
        if (rank == &job->locals[0])
            TRY(switch_to_sweep(rank, next, capacity));
        TRY(rank_barrier(rank));
        rank->buffers.max_size = sweep_max_size(&job->sweep, UINT64_MAX);
        rank->summary = (struct summary){0};
        if (rank->index == 0)
            TRY(start_output(job, next, &rank->error));
        TRY(rows_run(rank));
    }
    return MUSTER_OK;
}
