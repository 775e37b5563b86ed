/*
 * A timeline in Chrome's trace format. A host is a process, and a rank of a communicator is one of
 * its threads. Ranks may share a NIC, so its slices are asynchronous ones, which may overlap.
 */
#include "formats/chrome_trace.h"

#include <errno.h>
#include <pthread.h>

#include "common/clock.h"
#include "common/error.h"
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

struct timeline {
    pthread_mutex_t lock; /* of the file */
    struct growing_file file;
    uint64_t origin_ns;
    uint64_t events;
    uint64_t lost;
    struct track *tracks;
    int track_count;
    int hosts;

    /* Of the piece that is being made. */
    FILE *stream;
    struct piece piece;
    bool failed;
};

static void begin_piece(struct timeline *timeline)
{
    timeline->piece = (struct piece){0};
    timeline->stream = open_memstream(&timeline->piece.text, &timeline->piece.size);
    timeline->failed = !timeline->stream;
}

static muster_status end_piece(struct timeline *timeline, muster_error *error)
{
    if (timeline->stream) {
        timeline->failed |= fputs(ending, timeline->stream) < 0 || ferror(timeline->stream);
        timeline->failed |= fclose(timeline->stream) != 0;
    }
    /* Without memory, fclose succeeds and leaves no text. */
    if (timeline->failed || !timeline->piece.text) {
        free(timeline->piece.text);
        return FAIL_MEMORY(error, "out of host memory");
    }
    timeline->piece.ending_at = timeline->piece.size - strlen(ending);
    pthread_mutex_lock(&timeline->lock);
    const int cause = growing_file_add(&timeline->file, timeline->piece);
    pthread_mutex_unlock(&timeline->lock);
    errno = cause;
    return cause ? FAIL_ERRNO(error, "cannot write '%.200s'", timeline->file.path) : MUSTER_OK;
}

/* Takes `more` over. */
static void emit(struct timeline *timeline, const struct track *track, const char *phase,
                 const char *name, json_t *more)
{
    json_t *event =
        json_pack("{s:s, s:s, s:i, s:i}", "ph", phase, "name", name, "pid", track->process, "tid",
                  FIRST_THREAD + (int)(track - timeline->tracks));
    event = json_merged(event, more);
    timeline->failed = timeline->failed || !event ||
                       fputs(timeline->events++ ? ",\n" : "\n", timeline->stream) < 0 ||
                       json_dumpf(event, timeline->stream, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(event);
}

static double microseconds_at(const struct timeline *timeline, const struct track *track,
                              uint64_t instant)
{
    const int64_t since_ns = (int64_t)(instant - track->head.ahead_ns - timeline->origin_ns);
    return since_ns > 0 ? (double)since_ns / NS_PER_US : 0;
}

static struct track *add_track(struct timeline *timeline, const struct record_head *head)
{
    struct track *tracks =
        reallocarray(timeline->tracks, (size_t)timeline->track_count + 1, sizeof *tracks);
    if (!tracks)
        return NULL;
    timeline->tracks = tracks;
    struct track *track = &tracks[timeline->track_count++];
    *track = (struct track){.head = *head};
    for (const struct track *other = tracks; other < track && !track->process; other++)
        track->process = strcmp(other->head.seat.host, head->seat.host) == 0 ? other->process : 0;
    if (!track->process) {
        track->process = ++timeline->hosts;
        emit(timeline, track, "M", "process_name",
             json_pack("{s:{s:s}}", "args", "name", head->seat.host));
    }
    emit(timeline, track, "M", "thread_name",
         json_pack("{s:{s:s}}", "args", "name", words_for_rank(&head->seat).text));
    return track;
}

/* NULL for want of memory. */
static struct track *track_of(struct timeline *timeline, const struct record_head *head)
{
    for (int i = timeline->track_count; i-- > 0;)
        if (timeline->tracks[i].head.job == head->job &&
            timeline->tracks[i].head.rank == head->rank)
            return &timeline->tracks[i];
    return add_track(timeline, head);
}

static void add_deed(struct timeline *timeline, struct track *track, const struct excerpt *excerpt,
                     const struct deed *deed)
{
    const struct record_call *call = &deed->call;
    uint64_t start = deed->start_ns;
    const uint64_t end = deed->end_ns ? deed->end_ns : size_max(excerpt->ended_ns, start);
    /* A kernel may start before the last has ended, and the slices of a thread must not cross. */
    if (start >= track->start_ns && start < track->end_ns && end > track->end_ns)
        start = track->end_ns;
    track->start_ns = start;
    track->end_ns = end;
    json_t *details =
        json_pack("{s:I, s:I, s:s, s:s}", "number", (json_int_t)call->number, "bytes",
                  (json_int_t)call->bytes, "method", excerpt->methods[call->method].name, "call",
                  words_for_arguments(call).text);
    if (!deed->end_ns)
        details = json_with(details, "unfinished", json_true());
    emit(timeline, track, "X", operation_names[call->operation],
         json_pack("{s:f, s:f, s:o}", "ts", microseconds_at(timeline, track, start), "dur",
                   (double)(end - start) / NS_PER_US, "args", details));
}

static void add_sample(struct timeline *timeline, const struct track *track,
                       const struct excerpt *excerpt, const struct record_sample *sample)
{
    char name[NIC_NAME_SIZE + 8], id[24];
    snprintf(name, sizeof name, "NIC %s", excerpt->nics[sample->nic]);
    snprintf(id, sizeof id, "%#llx", (unsigned long long)timeline->events);
    emit(timeline, track, "b", name,
         json_pack("{s:s, s:{s:s}, s:f, s:{s:i, s:I}}", "cat", "nic", "id2", "local", id, "ts",
                   microseconds_at(timeline, track, sample->end_ns - sample->span_ns), "args",
                   "rank", track->head.seat.job_rank, "bytes", (json_int_t)sample->bytes));
    emit(timeline, track, "e", name,
         json_pack("{s:s, s:{s:s}, s:f}", "cat", "nic", "id2", "local", id, "ts",
                   microseconds_at(timeline, track, sample->end_ns)));
}

static void add_failover(struct timeline *timeline, const struct track *track,
                         const struct failover *failover)
{
    char name[NIC_NAME_SIZE + 32];
    snprintf(name, sizeof name, "rail %s: %s", failover_kind_names[failover->kind], failover->nic);
    emit(timeline, track, "i", name,
         json_pack("{s:s, s:f, s:{s:i, s:s, s:s}}", "s", "p", "ts",
                   microseconds_at(timeline, track, failover->at_ns), "args", "peer",
                   failover->peer, "peer_nic", failover->peer_nic, "cause", failover->cause));
}

static void add_excerpt(struct timeline *timeline, const struct excerpt *excerpt)
{
    struct track *track = track_of(timeline, &excerpt->head);
    timeline->failed |= !track;
    if (!track)
        return;
    timeline->lost += excerpt->lost;
    for (uint32_t i = 0; i < excerpt->deed_count; i++)
        if (excerpt->deeds[i].start_ns)
            add_deed(timeline, track, excerpt, &excerpt->deeds[i]);
    for (uint32_t i = 0; i < excerpt->sample_count; i++)
        add_sample(timeline, track, excerpt, &excerpt->samples[i]);
    for (uint32_t i = 0; i < excerpt->failover_count; i++)
        add_failover(timeline, track, &excerpt->failovers[i]);
}

muster_status timeline_add(struct timeline *timeline, const struct excerpt *excerpts, size_t count,
                           muster_error *error)
{
    begin_piece(timeline);
    for (size_t i = 0; i < count; i++)
        add_excerpt(timeline, &excerpts[i]);
    return end_piece(timeline, error);
}

muster_status timeline_open(struct timeline **timeline, const char *path, uint64_t origin_ns,
                            muster_error *error)
{
    struct timeline *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of host memory");
    pthread_mutex_init(&made->lock, NULL);
    made->origin_ns = origin_ns;
    muster_status status = growing_file_create(&made->file, path, error);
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
        *timeline = made;
    else
        timeline_close(made);
    return status;
}

const char *timeline_path(const struct timeline *timeline)
{
    return timeline->file.path;
}

uint64_t timeline_lost(const struct timeline *timeline)
{
    return timeline->lost;
}

/* It keeps the lock, so that no piece is cut short by the end of the process. */
void timeline_abandon(struct timeline *timeline)
{
    if (!timeline)
        return;
    pthread_mutex_lock(&timeline->lock);
    growing_file_drop_twin(&timeline->file);
}

void timeline_close(struct timeline *timeline)
{
    if (!timeline)
        return;
    growing_file_close(&timeline->file);
    pthread_mutex_destroy(&timeline->lock);
    free(timeline->tracks);
    free(timeline);
}
