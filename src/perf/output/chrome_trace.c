/*
 * A trace in Chrome's trace format. A host is a process, and a rank of a communicator is one of
 * its threads. Ranks may share a NIC, so its slices are asynchronous ones, which may overlap.
 */
#include "perf/output/chrome_trace.h"

#include <errno.h>
#include <pthread.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/list.h"
#include "engine/diagnosis/format.h"
#include "formats/atomic_append.h"
#include "formats/json_build.h"
#include "formats/results.h"

enum { FORMAT_VERSION = 1 };

/* Perfetto wants the numbers of threads to differ from those of processes. */
enum { FIRST_THREAD = 100000 };

static const char ending[] = "\n]}\n";

struct track {
    struct record_head head;
    int process;
    uint64_t start_ns, end_ns; /* of its last slice */
};

struct chrome_trace {
    pthread_mutex_t lock; /* of the file */
    struct atomic_append_file file;
    uint64_t origin_ns;
    uint64_t events;
    uint64_t lost;
    struct track *tracks;
    int track_count;
    json_t *track_numbers; /* by communicator and rank */
    json_t *processes;     /* by host */

    /* Of the piece that is being made. */
    FILE *stream;
    struct append_piece piece;
    bool failed;
};

static void begin_piece(struct chrome_trace *trace)
{
    trace->piece = (struct append_piece){0};
    trace->stream = open_memstream(&trace->piece.text, &trace->piece.size);
    trace->failed = !trace->stream;
}

static muster_status end_piece(struct chrome_trace *trace, muster_error *error)
{
    if (trace->stream) {
        trace->failed |= fputs(ending, trace->stream) < 0 || ferror(trace->stream);
        trace->failed |= fclose(trace->stream) != 0;
    }
    /* Without memory, fclose succeeds and leaves no text. */
    if (trace->failed || !trace->piece.text) {
        free(trace->piece.text);
        return FAIL_MEMORY(error, "out of host memory");
    }
    trace->piece.ending_at = trace->piece.size - strlen(ending);
    pthread_mutex_lock(&trace->lock);
    const int cause = atomic_append_piece(&trace->file, trace->piece);
    pthread_mutex_unlock(&trace->lock);
    errno = cause;
    return cause ? FAIL_ERRNO(error, "cannot write '%.200s'", trace->file.path) : MUSTER_OK;
}

/* Takes ownership of `more`. */
static void emit(struct chrome_trace *trace, const struct track *track, const char *phase,
                 const char *name, json_t *more)
{
    json_t *event = json_pack("{s:s, s:s, s:i, s:i}", "ph", phase, "name", name, "pid",
                              track->process, "tid", FIRST_THREAD + (int)(track - trace->tracks));
    event = json_merged(event, more);
    trace->failed = trace->failed || !event ||
                    fputs(trace->events++ ? ",\n" : "\n", trace->stream) < 0 ||
                    json_dumpf(event, trace->stream, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(event);
}

static double microseconds_at(const struct chrome_trace *trace, const struct track *track,
                              uint64_t instant)
{
    const int64_t since_ns = (int64_t)(instant - track->head.ahead_ns - trace->origin_ns);
    return since_ns > 0 ? (double)since_ns / NS_PER_US : 0;
}

static struct track *add_track(struct chrome_trace *trace, const struct record_head *head)
{
    const struct track added = {.head = *head};
    if (list_append(&trace->tracks, &trace->track_count, &added, sizeof added, NULL) != MUSTER_OK)
        return NULL;
    struct track *track = &trace->tracks[trace->track_count - 1];
    const char *host = head->rank_info.host;
    track->process = (int)json_integer_value(json_object_get(trace->processes, host));
    if (!track->process) {
        track->process = (int)json_object_size(trace->processes) + 1;
        trace->failed |=
            json_object_set_new(trace->processes, host, json_integer(track->process)) != 0;
        emit(trace, track, "M", "process_name",
             json_pack("{s:{s:s}}", "args", "name", head->rank_info.host));
    }
    emit(trace, track, "M", "thread_name",
         json_pack("{s:{s:s++}}", "args", "name", format_rank(&head->rank_info).text,
                   *head->name ? " in " : "", head->name));
    return track;
}

/* NULL if memory runs out. */
static struct track *track_of(struct chrome_trace *trace, const struct record_head *head)
{
    const muster_error key = phrase("%llx %u", (unsigned long long)head->job, head->rank);
    const json_t *number = json_object_get(trace->track_numbers, key.text);
    if (number)
        return &trace->tracks[json_integer_value(number)];
    struct track *track = add_track(trace, head);
    return track && json_object_set_new(trace->track_numbers, key.text,
                                        json_integer(track - trace->tracks)) == 0
               ? track
               : NULL;
}

static void add_op(struct chrome_trace *trace, struct track *track, const struct trace_chunk *chunk,
                   const struct record_op *op_entry)
{
    const struct record_call *call = &op_entry->call;
    uint64_t start = op_entry->start_ns;
    const uint64_t end = op_entry->end_ns ? op_entry->end_ns : size_max(chunk->ended_ns, start);
    /* A kernel may start before the last has ended, and the slices of a thread must not cross. */
    if (start >= track->start_ns && start < track->end_ns && end > track->end_ns)
        start = track->end_ns;
    track->start_ns = start;
    track->end_ns = end;
    json_t *details =
        json_pack("{s:I, s:I, s:s, s:s}", "number", (json_int_t)call->number, "bytes",
                  (json_int_t)call->bytes, "method", chunk->methods[call->method].name, "call",
                  format_call(call, !record_is_from_nccl(&chunk->head)).text);
    if (!op_entry->end_ns)
        details = json_with(details, "unfinished", json_true());
    emit(trace, track, "X", operation_names[call->operation],
         json_pack("{s:f, s:f, s:o}", "ts", microseconds_at(trace, track, start), "dur",
                   (double)(end - start) / NS_PER_US, "args", details));
}

static void add_sample(struct chrome_trace *trace, const struct track *track,
                       const struct trace_chunk *chunk, const struct record_sample *sample)
{
    char name[NIC_NAME_SIZE + 8], id[24];
    snprintf(name, sizeof name, "NIC %s", chunk->nics[sample->nic]);
    snprintf(id, sizeof id, "%#llx", (unsigned long long)trace->events);
    emit(trace, track, "b", name,
         json_pack("{s:s, s:{s:s}, s:f, s:{s:i, s:I}}", "cat", "nic", "id2", "local", id, "ts",
                   microseconds_at(trace, track, sample->end_ns - sample->span_ns), "args", "rank",
                   track->head.rank_info.job_rank, "bytes", (json_int_t)sample->bytes));
    emit(trace, track, "e", name,
         json_pack("{s:s, s:{s:s}, s:f}", "cat", "nic", "id2", "local", id, "ts",
                   microseconds_at(trace, track, sample->end_ns)));
}

static void add_failover(struct chrome_trace *trace, const struct track *track,
                         const struct failover *failover)
{
    char name[NIC_NAME_SIZE + 32];
    snprintf(name, sizeof name, "rail %s: %s", failover_kind_names[failover->kind], failover->nic);
    emit(trace, track, "i", name,
         json_pack("{s:s, s:f, s:{s:i, s:s, s:s}}", "s", "p", "ts",
                   microseconds_at(trace, track, failover->at_ns), "args", "peer", failover->peer,
                   "peer_nic", failover->peer_nic, "cause", failover->cause));
}

static void add_trace_chunk(struct chrome_trace *trace, const struct trace_chunk *chunk)
{
    struct track *track = track_of(trace, &chunk->head);
    trace->failed |= !track;
    if (!track)
        return;
    trace->lost += chunk->lost;
    for (uint32_t i = 0; i < chunk->op_count; i++)
        if (chunk->ops[i].start_ns)
            add_op(trace, track, chunk, &chunk->ops[i]);
    for (uint32_t i = 0; i < chunk->sample_count; i++)
        add_sample(trace, track, chunk, &chunk->samples[i]);
    for (uint32_t i = 0; i < chunk->failover_count; i++)
        add_failover(trace, track, &chunk->failovers[i]);
}

muster_status chrome_trace_add(struct chrome_trace *trace, const struct trace_chunk *chunks,
                               size_t count, muster_error *error)
{
    begin_piece(trace);
    for (size_t i = 0; i < count; i++)
        add_trace_chunk(trace, &chunks[i]);
    return end_piece(trace, error);
}

muster_status chrome_trace_open(struct chrome_trace **trace, const char *path, uint64_t origin_ns,
                                muster_error *error)
{
    struct chrome_trace *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of host memory");
    pthread_mutex_init(&made->lock, NULL);
    made->origin_ns = origin_ns;
    made->track_numbers = json_object();
    made->processes = json_object();
    muster_status status = atomic_append_create(&made->file, path, error);
    if (status == MUSTER_OK) {
        begin_piece(made);
        if (made->stream)
            fprintf(made->stream,
                    "{\"format\":\"muster-trace\",\"version\":%d,\"displayTimeUnit\":\"ns\","
                    "\"traceEvents\":[",
                    FORMAT_VERSION);
        status = end_piece(made, error);
    }
    if (status == MUSTER_OK)
        *trace = made;
    else
        chrome_trace_close(made);
    return status;
}

const char *chrome_trace_path(const struct chrome_trace *trace)
{
    return trace->file.path;
}

uint64_t chrome_trace_lost_operations(const struct chrome_trace *trace)
{
    return trace->lost;
}

/* It keeps the lock, so that no piece is cut short by the end of the process. */
void chrome_trace_freeze(struct chrome_trace *trace)
{
    if (!trace)
        return;
    pthread_mutex_lock(&trace->lock);
    atomic_append_drop_shadow(&trace->file);
}

void chrome_trace_close(struct chrome_trace *trace)
{
    if (!trace)
        return;
    atomic_append_close(&trace->file);
    pthread_mutex_destroy(&trace->lock);
    json_decref(trace->track_numbers);
    json_decref(trace->processes);
    free(trace->tracks);
    free(trace);
}
