/* Collecting flight records. Each request has a part for the host that answers, and one for the
 * coordinator. */
#include "tools/analyze/collector.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "formats/json_build.h"

/* Their arguments are `recent_ns`, `all_jobs`, and the earliest second at which a record was
 * opened. */
enum request_kind { REQUEST_SIGNS = 1, REQUEST_DIGESTS, REQUEST_TRACE };

enum { NEWEST_JOBS = 16, RECORD_CHUNKS = RECORD_SAMPLES / TRACE_CHUNK_SAMPLES };

/* A job's records are opened at most this long before its oldest communicator's, by wall clocks. */
enum { MAX_LEAD_SECONDS = 3600 };

static muster_status scan(const struct collector *collector, struct record_index *index,
                          muster_error *error)
{
    struct record_source source = collector->source;
    source.other_hosts = collector->group.other_hosts;
    return record_index_scan(index, &source, error);
}

/* ---- Signs */

static void add_signs(struct job_signs *sum, const struct job_signs *more)
{
    *sum = (struct job_signs){sum->recent + more->recent, sum->alive + more->alive,
                              sum->calls + more->calls, size_max(sum->wait_ns, more->wait_ns)};
}

static struct job_signs signs_of(const struct record_index *index, uint64_t recent_ns)
{
    struct job_signs signs = {0};
    for (const struct indexed_record *at = index->records; at < index->records + index->count; at++)
        if (indexed_record_is_recent(at, recent_ns))
            add_signs(&signs, &(struct job_signs){1, record_state_is_alive(&at->state), at->calls,
                                                  at->wait_ns});
    return signs;
}

static void take_signs(void *context, int process, char *reply, size_t bytes)
{
    (void)process;
    if (bytes == sizeof(struct job_signs))
        add_signs(context, (void *)reply);
    free(reply);
}

muster_status collector_read_signs(struct collector *collector, uint64_t recent_ns,
                                   struct job_signs *signs, muster_error *error)
{
    struct record_index index = {0};
    const muster_status status = scan(collector, &index, error);
    *signs = signs_of(&index, recent_ns);
    record_index_free(&index);
    TRY(status);
    return host_group_query(&collector->group, (struct host_request){REQUEST_SIGNS, recent_ns}, -1,
                            take_signs, signs, error);
}

/* ---- Digests */

static bool has_living_rank(const struct comm_records *comm)
{
    for (int i = 0; i < comm->count; i++)
        if (record_state_is_alive(&comm->records[i].state))
            return true;
    return false;
}

static muster_status write_digests(struct record_index *index, bool all_jobs, FILE *stream,
                                   muster_error *error)
{
    TRY(record_index_group(index, error));
    for (int i = index->comm_count, jobs = 0; i-- > 0;) {
        const struct comm_records *comm = &index->comms[i];
        if (!comm->records->digest && (all_jobs || jobs++ < NEWEST_JOBS || has_living_rank(comm)))
            TRY(record_index_load(index, comm->job, error));
    }
    for (const struct indexed_record *at = index->records; at < index->records + index->count; at++)
        if (at->digest)
            fwrite(at->digest, record_digest_size(at->digest), 1, stream);
    return MUSTER_OK;
}

static void take_digests(void *context, int process, char *reply, size_t bytes)
{
    struct digest_list *list = &((struct collector *)context)->lists[process];
    free(list->data);
    *list = (struct digest_list){reply, bytes};
}

/* The last digests of a host that has fallen silent still say which ranks it has. */
static muster_status add_digests(const struct collector *collector, int process,
                                 struct record_index *index, muster_error *error)
{
    const struct digest_list *list = &collector->lists[process];
    const struct group_member *member = &collector->group.members[process];
    if (member->is_silent && !json_object_get(index->silent_hosts, member->host))
        return MUSTER_OK;
    for (size_t at = 0; at < list->bytes;) {
        struct record_digest *digest = (void *)(list->data + at);
        if (!record_digest_sanitize(digest, list->bytes - at))
            return FAIL(error, MUSTER_PEER, "%s has sent a damaged record", member->host);
        TRY(record_index_add(index, digest, member->is_silent, error));
        at += record_digest_size(digest);
    }
    return MUSTER_OK;
}

muster_status collector_read_index(struct collector *collector, bool all_jobs,
                                   struct record_index *index, muster_error *error)
{
    struct host_group *group = &collector->group;
    if (!collector->lists)
        collector->lists = calloc((size_t)group->count + 1, sizeof *collector->lists);
    if (!collector->lists)
        return FAIL_MEMORY(error, "out of memory");
    TRY(host_group_query(group, (struct host_request){REQUEST_DIGESTS, all_jobs}, -1, take_digests,
                         collector, error));
    TRY(scan(collector, index, error));
    index->silent_hosts = host_group_silent_hosts(group);
    if (!index->silent_hosts)
        return FAIL_MEMORY(error, "out of memory");
    for (int process = 0; process < group->count; process++)
        TRY(add_digests(collector, process, index, error));
    return record_index_group(index, error);
}

/* ---- The timeline */

/* Writes the chunks of the records with a path that were opened from that second on. */
static muster_status write_chunks(struct record_index *index, const struct indexed_record *files,
                                  int count, uint64_t from_unix_s, FILE *stream,
                                  muster_error *error)
{
    struct record *record = record_allocate();
    if (!record)
        return FAIL_MEMORY(error, "out of memory");
    for (const struct indexed_record *at = files; at < files + count; at++) {
        struct trace_chunk_cursor cursor = {0};
        struct trace_chunk chunk;
        if (!at->path || at->head.opened_unix_s < from_unix_s ||
            !record_index_read(index, at, record, false, &(struct record_extent){0}))
            continue;
        for (int i = 0; i == 0 || (i < RECORD_CHUNKS && trace_chunk_count(record, &cursor) > 0);
             i++) {
            trace_chunk_take(&chunk, record, &cursor);
            fwrite(&chunk, sizeof chunk, 1, stream);
        }
    }
    free(record);
    return MUSTER_OK;
}

struct trace_writer {
    const struct job_records *job;
    struct chrome_trace *trace;
    json_t
        *untraced; /* the job's rank numbers, by communicator and rank, until a record is traced */
    muster_status status;
    muster_error *error;
};

static muster_error key_of(const struct record_head *head)
{
    return phrase("%" PRIx64 " %u %" PRIx64, head->job, head->rank, head->rank_info.process);
}

/* Hosts may send records of other jobs, and records that another host has sent too. */
static void take_chunks(void *context, int process, char *reply, size_t bytes)
{
    (void)process;
    struct trace_writer *writer = context;
    struct trace_chunk *chunks = (void *)reply;
    const size_t count = bytes / sizeof *chunks;
    for (size_t first = 0, end = 0; first < count && writer->status == MUSTER_OK; first = end) {
        const muster_error key = key_of(&chunks[first].head);
        const json_t *number = json_object_get(writer->untraced, key.text);
        for (; end < count && end - first < RECORD_CHUNKS &&
               strcmp(key_of(&chunks[end].head).text, key.text) == 0;
             end++)
            chunks[end].head.rank_info.job_rank = (uint16_t)json_integer_value(number);
        if (number)
            writer->status =
                chrome_trace_add(writer->trace, chunks + first, end - first, writer->error);
        json_object_del(writer->untraced, key.text);
    }
    free(reply);
}

static muster_status trace_own_record(struct trace_writer *writer,
                                      const struct indexed_record *file)
{
    char *chunks = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&chunks, &bytes);
    if (!stream)
        return FAIL_MEMORY(writer->error, "out of memory");
    writer->status = write_chunks(writer->job->index, file, 1, 0, stream, writer->error);
    const bool failed = ferror(stream);
    if (fclose(stream) != 0 || failed || !chunks)
        writer->status = FAIL_MEMORY(writer->error, "out of memory");
    take_chunks(writer, 0, chunks, bytes);
    return writer->status;
}

/* The hosts are asked one by one, because their timelines are large. */
static muster_status trace_records(struct collector *collector, struct trace_writer *writer)
{
    const struct job_records *job = writer->job;
    struct host_group *group = &collector->group;
    const uint64_t opened_s = job->comms->files->records->head.opened_unix_s;
    const struct host_request request = {REQUEST_TRACE,
                                         opened_s - size_min(opened_s, MAX_LEAD_SECONDS)};
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++)
        for (int i = 0; i < comm->files->count; i++)
            TRY(trace_own_record(writer, &comm->files->records[i]));
    uint64_t signed_at = clock_now();
    for (int process = 0; process < group->count && writer->status == MUSTER_OK; process++) {
        if (process != group->own && !group->members[process].is_silent)
            TRY(host_group_query(group, request, process, take_chunks, writer, writer->error));
        /* The other processes must not take the coordinator for silent meanwhile. */
        if (clock_now() - signed_at > NS_PER_S) {
            TRY(host_group_query(group, (struct host_request){REQUEST_SIGNS, 0}, -1, NULL, NULL,
                                 writer->error));
            signed_at = clock_now();
        }
    }
    return writer->status;
}

muster_status collector_write_trace(struct collector *collector, const struct job_records *job,
                                    const char *path, struct chrome_trace **trace,
                                    muster_error *error)
{
    struct trace_writer writer = {job, .untraced = json_object(), .error = error};
    uint64_t origin_ns = 0;
    for (const struct job_record *at = job->records; at < job->records + job->record_count; at++) {
        const struct record_head *head = job_record_head(at);
        const uint64_t opened_ns = head->opened_ns - head->ahead_ns;
        origin_ns =
            at == job->records || (int64_t)(opened_ns - origin_ns) < 0 ? opened_ns : origin_ns;
        writer.untraced =
            json_with(writer.untraced, key_of(head).text, json_integer(head->rank_info.job_rank));
    }
    muster_status status = writer.untraced ? chrome_trace_open(trace, path, origin_ns, error)
                                           : FAIL_MEMORY(error, "out of memory");
    writer.trace = *trace;
    if (status == MUSTER_OK)
        status = trace_records(collector, &writer);
    json_decref(writer.untraced);
    return status;
}

/* ---- Answering the coordinator */

static muster_status answer(void *context, struct host_request request, FILE *stream,
                            muster_error *error)
{
    const struct collector *collector = context;
    struct record_index index = {0};
    muster_status status = scan(collector, &index, error);
    if (status == MUSTER_OK && request.kind == REQUEST_SIGNS) {
        const struct job_signs signs = signs_of(&index, request.argument);
        fwrite(&signs, sizeof signs, 1, stream);
    } else if (status == MUSTER_OK && request.kind == REQUEST_DIGESTS) {
        status = write_digests(&index, request.argument, stream, error);
        if (!collector->is_watching)
            record_index_warn(&index);
    } else if (status == MUSTER_OK) {
        status = write_chunks(&index, index.records, index.count, request.argument, stream, error);
    }
    record_index_free(&index);
    return status;
}

void collector_open(struct collector *collector)
{
    collector->group = (struct host_group){answer, .context = collector};
}

enum exit_status collector_close(struct collector *collector, enum exit_status status)
{
    for (int process = 0; collector->lists && process < collector->group.count; process++)
        free(collector->lists[process].data);
    free(collector->lists);
    return host_group_close(&collector->group, status);
}
