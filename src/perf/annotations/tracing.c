/* Bringing the ranks' flight records into the trace of --trace. */
#include "perf/annotations/tracing.h"

#include <inttypes.h>

#include "common/error.h"
#include "perf/output/output.h"

muster_status tracing_collect(struct rank *rank)
{
    struct job *job = rank->job;
    if (!job->options.trace_file)
        return MUSTER_OK;
    rank_set_activity(rank, "writing the trace");
    const struct record *record = job->backend->record(rank->session);
    int64_t rounds = (int64_t)trace_chunk_count(record, &rank->traced);
    TRY(rank_all_max(rank, &rounds));
    while (rounds-- > 0) {
        struct trace_chunk mine;
        trace_chunk_take(&mine, record, &rank->traced);
        TRY(rank_gather(rank, &mine, sizeof mine));
        if (rank->gathered)
            TRY(chrome_trace_add(job->output.trace, rank->gathered, (size_t)job->ranks,
                                 &rank->error));
    }
    return MUSTER_OK;
}

muster_status tracing_finish(struct rank *rank)
{
    struct job *job = rank->job;
    TRY(tracing_collect(rank));
    if (rank->index == 0 && job->output.trace &&
        chrome_trace_lost_operations(job->output.trace) > 0)
        output_note(job,
                    "Trace: %" PRIu64 " operations are left out, for it holds the last %d of each "
                    "rank and measurement",
                    chrome_trace_lost_operations(job->output.trace), TIMESTAMP_COUNT);
    return MUSTER_OK;
}
