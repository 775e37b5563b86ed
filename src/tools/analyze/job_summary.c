/*
 * The summary of a job. An operation's time includes the wait for the ranks that come later. So
 * the busbw of a collective that needs all ranks is that of the rank that waits least. In other
 * operations a rank may be done before its data has arrived, and so the slowest rank counts.
 */
#include "tools/analyze/job_summary.h"

#include <inttypes.h>
#include <math.h>

#include "common/list.h"
#include "engine/plan/collective.h"
#include "formats/json_build.h"

enum { MAX_PRINTED_ROWS = 20 };

/* The sums of all ranks of a communicator, for one collective and size class. */
struct class_sums {
    int ranks;
    double ns;
    const struct record_total *usual, *best; /* of the ranks whose rates count */
};

static double rate_of(uint64_t bytes, uint64_t ns)
{
    return (double)bytes / (double)size_max(ns, 1);
}

static void add_total(struct class_sums *sums, const struct digest_total *total)
{
    const struct record_total *own = &total->sums;
    const bool wants_fastest = needs_all_ranks(total->operation, own->bytes);
    if (sums->ranks++ == 0)
        sums->usual = sums->best = own;
    sums->ns += (double)own->ns;
    if ((rate_of(own->bytes, own->ns) > rate_of(sums->usual->bytes, sums->usual->ns)) ==
        wants_fastest)
        sums->usual = own;
    if ((rate_of(own->fastest_bytes, own->fastest_ns) >
         rate_of(sums->best->fastest_bytes, sums->best->fastest_ns)) == wants_fastest)
        sums->best = own;
}

/* Without a GPU's name if the hosts are not known, or have different numbers of ranks. */
static struct system_spec system_of(const struct job_comm *comm)
{
    const struct record_head *head = job_record_head(comm->records);
    json_t *hosts = json_object();
    for (int i = 0; i < comm->count; i++)
        json_object_set_new(hosts, job_record_head(&comm->records[i])->rank_info.host, json_null());
    const size_t count = comm->count == comm->ranks ? json_object_size(hosts) : head->hosts;
    json_decref(hosts);
    if (!*head->gpu || count == 0 || (size_t)comm->ranks % count != 0)
        return (struct system_spec){0};
    return (struct system_spec){head->gpu, comm->ranks / (int)count, .hosts = (int)count};
}

static struct summary_row row_of(const struct job_comm *comm, enum operation operation,
                                 const struct class_sums *sums, const struct system_spec *system,
                                 const struct user_references *references)
{
    const bool has_one_shard = job_record_head(comm->records)->flags & RECORD_RANKS_UNKNOWN &&
                               operation != OPERATION_P2P &&
                               collective_buffers(operation).is_sharded;
    const uint64_t shards = has_one_shard ? (uint64_t)comm->ranks : 1;
    const double factor = (double)shards * collective_bus_factor(operation, comm->ranks);
    return (struct summary_row){
        .comm = comm,
        .operation = operation,
        .count = sums->usual->count,
        .bytes = sums->usual->bytes / size_max(sums->usual->count, 1) * shards,
        .seconds = sums->ns / sums->ranks / NS_PER_S,
        .busbw = factor * rate_of(sums->usual->bytes, sums->usual->ns),
        .best_busbw = factor * rate_of(sums->best->fastest_bytes, sums->best->fastest_ns),
        .expected = expected_busbw_at(references, system, operation_names[operation],
                                      sums->best->fastest_bytes * shards, true)};
}

static void add_coverage(struct job_summary *summary, const struct job_comm *comm)
{
    const struct record_digest *most = comm->records->digest;
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++)
        most = at->snapshot->front.calls > most->snapshot.front.calls ? at->digest : most;
    summary->called += most->snapshot.front.calls;
    for (size_t i = 0; i < most->total_count; i++)
        summary->counted += most->totals[i].sums.count;
    for (uint32_t i = 0; i < most->snapshot.op_count; i++)
        summary->has_graphs |= most->snapshot.ops[i].call.flags & CALL_CAPTURED;
}

static muster_status add_rows(struct job_summary *summary, const struct job_comm *comm,
                              const struct user_references *references, muster_error *error)
{
    struct class_sums sums[OPERATION_COUNT][RECORD_SIZE_CLASSES] = {0};
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++)
        for (const struct digest_total *total = at->digest->totals;
             total < at->digest->totals + at->digest->total_count; total++)
            add_total(&sums[total->operation][total->size_class], total);
    const struct system_spec system = system_of(comm);
    for (enum operation operation = 0; operation < OPERATION_COUNT; operation++)
        for (const struct class_sums *at = sums[operation];
             at < sums[operation] + RECORD_SIZE_CLASSES; at++) {
            if (at->ranks == 0)
                continue;
            const struct summary_row row = row_of(comm, operation, at, &system, references);
            TRY(list_append(&summary->rows, &summary->row_count, &row, sizeof row, error));
        }
    return MUSTER_OK;
}

/* It is measured on the clock of one rank. */
static double seconds_of(const struct job_records *job)
{
    uint64_t first = UINT64_MAX, last = 0;
    for (const struct job_record *at = job->records; at < job->records + job->record_count; at++)
        if (at->owner == job->records->owner && at->digest->first_start_ns) {
            first = size_min(first, at->digest->first_start_ns);
            last = size_max(last, at->digest->last_end_ns);
        }
    return (double)(last - size_min(first, last)) / NS_PER_S;
}

static int longest_first(const void *a, const void *b)
{
    const struct summary_row *one = a, *other = b;
    if (one->seconds != other->seconds)
        return one->seconds < other->seconds ? 1 : -1;
    return (one->comm > other->comm) - (one->comm < other->comm);
}

muster_status job_summary_make(struct job_summary *summary, const struct job_records *job,
                               const struct user_references *references, muster_error *error)
{
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        if (comm->count == 0)
            continue;
        add_coverage(summary, comm);
        TRY(add_rows(summary, comm, references, error));
    }
    summary->seconds = seconds_of(job);
    if (summary->row_count > 0)
        qsort(summary->rows, (size_t)summary->row_count, sizeof *summary->rows, longest_first);
    return MUSTER_OK;
}

/* ---- Text and JSON */

static bool is_slow(const struct summary_row *row)
{
    return row->best_busbw < row->expected.fails_below;
}

static void print_row(const struct summary_row *row)
{
    const struct record_head *head = job_record_head(row->comm->records);
    printf("  %.8s %-10.10s %5d  %-14s %10s %9" PRIu64 " %8s %8.2f %8.2f",
           record_index_comm_id(row->comm->files).text, head->name, row->comm->ranks,
           operation_names[row->operation], format_bytes(row->bytes, false).text, row->count,
           format_duration((uint64_t)fmin(row->seconds * NS_PER_S, 1e19)).text, row->busbw,
           row->best_busbw);
    if (row->expected.busbw > 0)
        printf(" %9.0f %4.0f%%%s", row->expected.busbw, 100 * row->best_busbw / row->expected.busbw,
               is_slow(row) ? " slow" : "");
    putchar('\n');
}

void job_summary_print(const struct job_summary *summary)
{
    if (summary->called == 0)
        return;
    printf("\nsummary of %" PRIu64 " operations in %.1f s", summary->counted, summary->seconds);
    if (summary->counted < summary->called)
        printf("; the records have no times for %" PRIu64 " more",
               summary->called - summary->counted);
    if (summary->has_graphs)
        printf("; the replays of graphs are left out");
    puts(summary->counted >= summary->called && !summary->has_graphs ? ", which is the whole job"
                                                                     : "");
    if (summary->row_count > 0)
        printf("  %-19s %5s  %-14s %10s %9s %8s %8s %8s %9s\n", "communicator", "ranks",
               "collective", "size", "count", "time", "busbw", "best", "reference");
    int slow = 0, left_out = 0;
    for (int i = 0; i < summary->row_count; i++) {
        const bool is_slow_row = is_slow(&summary->rows[i]);
        slow += is_slow_row;
        if (i < MAX_PRINTED_ROWS || (is_slow_row && slow <= MAX_PRINTED_ROWS))
            print_row(&summary->rows[i]);
        else
            left_out++;
    }
    if (left_out > 0)
        printf("  and %d rows with less time, which --json lists\n", left_out);
    if (slow > 0)
        printf("%d row%s slow: even the best operation is below the reference. Kernels that run "
               "at the same time can cause that; muster accept tests the hosts alone.\n",
               slow, slow == 1 ? " is" : "s are");
}

json_t *job_summary_json(const struct job_summary *summary)
{
    json_t *rows = json_array();
    for (const struct summary_row *row = summary->rows; row < summary->rows + summary->row_count;
         row++)
        rows = json_appended(
            rows, json_pack("{s:s, s:i, s:s, s:I, s:I, s:f, s:f, s:f, s:o, s:b}", "communicator",
                            record_index_comm_id(row->comm->files).text, "ranks", row->comm->ranks,
                            "collective", operation_names[row->operation], "bytes",
                            (json_int_t)row->bytes, "count", (json_int_t)row->count, "seconds",
                            row->seconds, "busbw", row->busbw, "best_busbw", row->best_busbw,
                            "reference_busbw", json_figure_or_null(row->expected.busbw), "slow",
                            is_slow(row)));
    return json_pack("{s:o, s:{s:I, s:I, s:f, s:b}}", "summary", rows, "coverage", "called",
                     (json_int_t)summary->called, "counted", (json_int_t)summary->counted,
                     "seconds", summary->seconds, "lacks_graph_replays", summary->has_graphs);
}
