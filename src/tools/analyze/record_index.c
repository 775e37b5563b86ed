/* Finding flight records, and sorting them by communicator. */
#include "tools/analyze/record_index.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/record/record_file.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static muster_status add_record(struct record_index *index, const FTSENT *file, muster_error *error)
{
    struct indexed_record found = {.bytes = (uint64_t)file->fts_statp->st_size,
                                   .written = file->fts_statp->st_mtime};
    muster_error reason;
    bool failed = false;
    if (record_read_head(file->fts_path, &found.head, &failed, &reason) != MUSTER_OK) {
        index->warn(index->context, file->fts_path, reason.text);
        return MUSTER_OK;
    }
    struct indexed_record *records = reallocarray(index->records, index->count + 1, sizeof found);
    index->records = records ? records : index->records;
    found.path = records ? strdup(file->fts_path) : NULL;
    if (!found.path)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    records[index->count++] = found;
    return MUSTER_OK;
}

static muster_status visit(struct record_index *index, const FTSENT *file, muster_error *error)
{
    const bool named = file->fts_level == FTS_ROOTLEVEL;
    const bool wanted = named || record_has_suffix(file->fts_name);
    const int kind = file->fts_info;
    if (kind == FTS_F && wanted)
        return add_record(index, file, error);
    const bool unreadable = kind == FTS_DNR || kind == FTS_NS || kind == FTS_ERR;
    if (!unreadable && !(wanted && (kind == FTS_SLNONE || kind == FTS_DEFAULT)))
        return MUSTER_OK;
    muster_error reason = {"is neither a file nor a folder"};
    errno = unreadable ? file->fts_errno : ENOENT;
    if (kind != FTS_DEFAULT)
        error_format_errno(&reason, "cannot be read");
    if (named)
        return FAIL(error, MUSTER_INVALID, "'%.200s' %s", file->fts_path, reason.text);
    index->warn(index->context, file->fts_path, reason.text);
    return MUSTER_OK;
}

/* Of two copies of a record, the longer comes first, and then the later. */
static int by_job_and_rank(const void *a, const void *b)
{
    const struct indexed_record *one = a, *other = b;
    const int orders[] = {ORDER(one->head.job, other->head.job),
                          ORDER(one->head.ranks, other->head.ranks),
                          ORDER(one->head.rank, other->head.rank), ORDER(other->bytes, one->bytes),
                          ORDER(other->written, one->written)};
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
    size_t kept = 1;
    for (size_t i = 1; i < index->count; i++) {
        const struct indexed_record *last = &index->records[kept - 1], *next = &index->records[i];
        if (same_communicator(last, next) && last->head.rank == next->head.rank)
            free(next->path);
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

static muster_status group_by_comm(struct record_index *index, muster_error *error)
{
    qsort(index->records, index->count, sizeof *index->records, by_job_and_rank);
    drop_copies(index);
    index->comms = calloc(index->count, sizeof *index->comms);
    if (!index->comms)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    for (size_t i = 0; i < index->count; i++) {
        if (i == 0 || !same_communicator(&index->records[i - 1], &index->records[i]))
            index->comms[index->comm_count++].records = &index->records[i];
        index->comms[index->comm_count - 1].count++;
    }
    qsort(index->comms, index->comm_count, sizeof *index->comms, by_age);
    return MUSTER_OK;
}

muster_status record_index_build(struct record_index *index, char *const *paths,
                                 muster_error *error)
{
    for (char *const *path = paths; *path; path++)
        if (!**path)
            return FAIL(error, MUSTER_INVALID, "an empty word is no folder");
    FTS *tree = fts_open(paths, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return FAIL_ERRNO(error, "cannot look for records");
    muster_status status = MUSTER_OK;
    for (const FTSENT *file = NULL; status == MUSTER_OK && (file = fts_read(tree));)
        status = visit(index, file, error);
    fts_close(tree);
    TRY(status);
    if (index->count == 0)
        return FAIL(error, MUSTER_INVALID,
                    "found no flight record (*" RECORD_SUFFIX ") in '%.200s'%s; a job that ends "
                    "cleanly leaves none",
                    paths[0], paths[1] ? " or the other places" : "");
    return group_by_comm(index, error);
}

muster_error record_index_comm_id(const struct comm_records *comm)
{
    return phrase("%016" PRIx64, comm->records->head.job);
}

static bool shares_a_process(const struct comm_records *a, const struct comm_records *b)
{
    for (size_t i = 0; i < a->count; i++)
        for (size_t k = 0; k < b->count; k++)
            if (a->records[i].head.rank_info.process == b->records[k].head.rank_info.process)
                return true;
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each communicator */
static void choose_with_linked_comms(struct record_index *index, struct comm_records *comm)
{
    comm->chosen = true;
    for (size_t i = 0; i < index->comm_count; i++)
        if (!index->comms[i].chosen && shares_a_process(comm, &index->comms[i]))
            choose_with_linked_comms(index, &index->comms[i]);
}

muster_status record_index_choose(struct record_index *index, const char *prefix,
                                  muster_error *error)
{
    size_t first = index->comm_count - 1;
    size_t matches = 0;
    for (size_t i = 0; prefix && i < index->comm_count; i++) {
        if (strncmp(record_index_comm_id(&index->comms[i]).text, prefix, strlen(prefix)) == 0) {
            first = i;
            matches++;
        }
    }
    if (prefix && matches != 1)
        return FAIL(error, MUSTER_INVALID, "--job: %s id here begins with '%.40s'",
                    matches ? "more than one" : "no", prefix);
    choose_with_linked_comms(index, &index->comms[first]);
    return MUSTER_OK;
}

void record_index_free(struct record_index *index)
{
    for (size_t i = 0; i < index->count; i++)
        free(index->records[i].path);
    free(index->records);
    free(index->comms);
}
