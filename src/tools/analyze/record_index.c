/* Finding flight records, and sorting them by communicator and by job. */
#include "tools/analyze/record_index.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/list.h"
#include "formats/json_build.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static void skip(struct record_index *index, const char *path, const char *reason)
{
    index->in_place = false;
    index->skipped = json_appended(index->skipped, json_pack("{s:o, s:o}", "path", json_text(path),
                                                             "reason", json_text(reason)));
}

static muster_status add_file(struct record_index *index, const struct record_source *source,
                              const FTSENT *file, muster_error *error)
{
    struct snapshot snapshot;
    const struct record_front *front = &snapshot.front;
    muster_error reason;
    if (record_read_front(file->fts_path, &snapshot.front, &reason) != MUSTER_OK) {
        skip(index, file->fts_path, reason.text);
        return MUSTER_OK;
    }
    if (json_object_get(source->other_hosts, front->head.rank_info.host) &&
        front->head.rank_info.pid_namespace != host_pid_namespace())
        return MUSTER_OK;
    const struct record_wait *wait = snapshot_longest_wait(&snapshot);
    struct indexed_record found = {.path = strdup(file->fts_path),
                                   .head = front->head,
                                   .state = {.file_bytes = (uint64_t)file->fts_statp->st_size,
                                             .written_unix_s = (uint64_t)file->fts_statp->st_mtime},
                                   .wait_ns = front->failure.at_ns ? CLOCK_NEVER
                                              : wait               ? wait_length(wait)
                                                                   : 0,
                                   .calls = front->calls};
    record_state_find(&found.state, front);
    if (found.path &&
        list_append(&index->records, &index->count, &found, sizeof found, NULL) == MUSTER_OK)
        return MUSTER_OK;
    free(found.path);
    return FAIL_MEMORY(error, "out of memory");
}

static muster_status visit(struct record_index *index, const struct record_source *source,
                           const FTSENT *file, muster_error *error)
{
    const bool named = file->fts_level == FTS_ROOTLEVEL;
    const bool wanted = named || record_has_suffix(file->fts_name);
    const int kind = file->fts_info;
    if (kind == FTS_F && wanted)
        return add_file(index, source, file, error);
    const bool unreadable = kind == FTS_DNR || kind == FTS_NS || kind == FTS_ERR;
    if (!unreadable && !(wanted && (kind == FTS_SLNONE || kind == FTS_DEFAULT)))
        return MUSTER_OK;
    muster_error reason = {"is neither a file nor a folder"};
    errno = unreadable ? file->fts_errno : ENOENT;
    if (kind != FTS_DEFAULT && errno == ENOENT && source->may_be_absent)
        return MUSTER_OK;
    if (kind != FTS_DEFAULT)
        error_format_errno(&reason, "cannot be read");
    if (named)
        return FAIL(error, MUSTER_INVALID, "'%.200s' %s", file->fts_path, reason.text);
    skip(index, file->fts_path, reason.text);
    return MUSTER_OK;
}

muster_status record_index_scan(struct record_index *index, const struct record_source *source,
                                muster_error *error)
{
    index->in_place = source->in_place;
    index->skipped = json_array();
    for (char *const *path = source->paths; *path; path++)
        if (!**path)
            return FAIL(error, MUSTER_INVALID, "an empty word is no folder");
    FTS *tree = fts_open(source->paths, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return FAIL_ERRNO(error, "cannot look for records");
    muster_status status = MUSTER_OK;
    for (const FTSENT *file = NULL; status == MUSTER_OK && (file = fts_read(tree));)
        status = visit(index, source, file, error);
    fts_close(tree);
    return status;
}

muster_status record_index_add(struct record_index *index, struct record_digest *digest,
                               bool is_outdated, muster_error *error)
{
    const struct indexed_record added = {.head = digest->snapshot.front.head,
                                         .state = digest->state,
                                         .is_outdated = is_outdated,
                                         .digest = digest};
    return list_append(&index->records, &index->count, &added, sizeof added, error);
}

static void free_record(struct indexed_record *file)
{
    if (file->path)
        free(file->digest);
    free(file->path);
}

/*
 * Under NCCL_COMM_ID two runs share their ids, and the later run comes first. Of two copies of a
 * record, that whose process can be seen comes first, then the longer, and then the later.
 */
static int by_job_and_rank(const void *a, const void *b)
{
    const struct indexed_record *one = a, *other = b;
    const int orders[] = {
        ORDER(one->head.job, other->head.job),
        ORDER(one->head.ranks, other->head.ranks),
        ORDER(one->head.rank, other->head.rank),
        ORDER(other->head.opened_unix_s, one->head.opened_unix_s),
        ORDER(one->state.process == PROCESS_HIDDEN, other->state.process == PROCESS_HIDDEN),
        ORDER(other->state.file_bytes, one->state.file_bytes),
        ORDER(other->state.written_unix_s, one->state.written_unix_s)};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        if (orders[i])
            return orders[i];
    return 0;
}

static bool same_communicator(const struct indexed_record *a, const struct indexed_record *b)
{
    return a->head.job == b->head.job && a->head.ranks == b->head.ranks;
}

static void drop_copies(struct record_index *index)
{
    int kept = 1;
    for (int i = 1; i < index->count; i++) {
        struct indexed_record *last = &index->records[kept - 1], *next = &index->records[i];
        if (same_communicator(last, next) && last->head.rank == next->head.rank)
            free_record(next);
        else
            index->records[kept++] = *next;
    }
    index->count = kept;
}

static int by_age(const void *a, const void *b)
{
    const struct record_head *one = &((const struct comm_records *)a)->records->head;
    const struct record_head *other = &((const struct comm_records *)b)->records->head;
    return one->opened_unix_s != other->opened_unix_s
               ? ORDER(one->opened_unix_s, other->opened_unix_s)
               : ORDER(one->opened_ns - one->ahead_ns, other->opened_ns - other->ahead_ns);
}

static void group_by_comm(struct record_index *index, const int *jobs)
{
    for (int i = 0; i < index->count; i++) {
        if (i == 0 || !same_communicator(&index->records[i - 1], &index->records[i]))
            index->comms[index->comm_count++] =
                (struct comm_records){&index->records[i], .job = jobs[i]};
        index->comms[index->comm_count - 1].count++;
    }
    qsort(index->comms, (size_t)index->comm_count, sizeof *index->comms, by_age);
}

muster_status record_index_group(struct record_index *index, muster_error *error)
{
    if (index->count == 0)
        return MUSTER_OK;
    qsort(index->records, (size_t)index->count, sizeof *index->records, by_job_and_rank);
    drop_copies(index);
    index->comms = calloc((size_t)index->count, sizeof *index->comms);
    int *jobs = calloc((size_t)index->count, sizeof *jobs);
    const muster_status status =
        index->comms && jobs ? record_group_into_jobs(&index->records->head, sizeof *index->records,
                                                      index->count, jobs, error)
                             : FAIL_MEMORY(error, "out of memory");
    if (status == MUSTER_OK)
        group_by_comm(index, jobs);
    free(jobs);
    return status;
}

muster_error record_index_comm_id(const struct comm_records *comm)
{
    return phrase("%016" PRIx64, comm->records->head.job);
}

muster_status record_index_choose(const struct record_index *index, const char *prefix, int *job,
                                  muster_error *error)
{
    int first = index->comm_count - 1;
    int matches = 0;
    for (int i = 0; prefix && i < index->comm_count; i++) {
        if (strncmp(record_index_comm_id(&index->comms[i]).text, prefix, strlen(prefix)) == 0) {
            first = i;
            matches++;
        }
    }
    if (prefix && matches != 1)
        return FAIL(error, MUSTER_INVALID, "--job: %s id here begins with '%.40s'",
                    matches ? "more than one" : "no", prefix);
    *job = index->comms[first].job;
    return MUSTER_OK;
}

bool record_index_read(struct record_index *index, const struct indexed_record *file,
                       struct record *record, bool with_rank_infos, struct record_extent *extent)
{
    const struct record_head *head = &record->front.head;
    muster_error reason = {"has been replaced"};
    const bool is_read =
        record_read(file->path, record, with_rank_infos, extent, &reason) == MUSTER_OK &&
        head->ranks == file->head.ranks && head->rank == file->head.rank;
    if (!is_read)
        skip(index, file->path, reason.text);
    return is_read;
}

static muster_status load_comm(struct record_index *index, struct comm_records *comm,
                               struct record *record, muster_error *error)
{
    const struct record_head *head = &comm->records->head;
    for (struct indexed_record *file = comm->records; file < comm->records + comm->count; file++) {
        const bool wants_table =
            !comm->rank_infos && !record_is_from_nccl(head) && (uint32_t)comm->count < head->ranks;
        struct record_extent extent;
        if (file->digest || !record_index_read(index, file, record, wants_table, &extent))
            continue;
        file->digest = record_digest_make(record, &extent, &file->state);
        if (!file->digest)
            return FAIL_MEMORY(error, "out of memory");
        file->state = file->digest->state;
        if (!wants_table || extent.rank_infos < head->ranks)
            continue;
        comm->rank_infos = calloc(head->ranks, sizeof *comm->rank_infos);
        if (!comm->rank_infos)
            return FAIL_MEMORY(error, "out of memory");
        memcpy(comm->rank_infos, record_rank_infos(record), head->ranks * sizeof *comm->rank_infos);
    }
    return MUSTER_OK;
}

muster_status record_index_load(struct record_index *index, int job, muster_error *error)
{
    struct record *record = record_allocate();
    muster_status status = record ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
    for (int i = 0; status == MUSTER_OK && i < index->comm_count; i++)
        if (index->comms[i].job == job)
            status = load_comm(index, &index->comms[i], record, error);
    free(record);
    return status;
}

void record_index_warn(const struct record_index *index)
{
    for (size_t i = 0; i < json_array_size(index->skipped); i++) {
        const json_t *file = json_array_get(index->skipped, i);
        fprintf(stderr, "muster analyze: '%s' %s\n",
                json_string_value(json_object_get(file, "path")),
                json_string_value(json_object_get(file, "reason")));
    }
}

void record_index_free(struct record_index *index)
{
    for (int i = 0; i < index->count; i++)
        free_record(&index->records[i]);
    for (int i = 0; i < index->comm_count; i++)
        free(index->comms[i].rank_infos);
    free(index->records);
    free(index->comms);
    json_decref(index->skipped);
    json_decref(index->silent_hosts);
    *index = (struct record_index){0};
}
