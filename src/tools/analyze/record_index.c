/* Finding flight records, and sorting them by communicator. */
#include "tools/analyze/record_index.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/record/record_file.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static muster_status shelve(struct shelf *shelf, const FTSENT *file, muster_error *error)
{
    struct shelved found = {.bytes = (uint64_t)file->fts_statp->st_size,
                            .written = file->fts_statp->st_mtime};
    muster_error reason;
    if (record_read_head(file->fts_path, &found.head, &reason) != MUSTER_OK) {
        shelf->warn(shelf->context, file->fts_path, reason.text);
        return MUSTER_OK;
    }
    struct shelved *records = reallocarray(shelf->records, shelf->count + 1, sizeof found);
    shelf->records = records ? records : shelf->records;
    found.path = records ? strdup(file->fts_path) : NULL;
    if (!found.path)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    records[shelf->count++] = found;
    return MUSTER_OK;
}

static muster_status visit(struct shelf *shelf, const FTSENT *file, muster_error *error)
{
    const bool named = file->fts_level == FTS_ROOTLEVEL;
    const bool wanted = named || record_is_named(file->fts_name);
    const int kind = file->fts_info;
    if (kind == FTS_F && wanted)
        return shelve(shelf, file, error);
    const bool unreadable = kind == FTS_DNR || kind == FTS_NS || kind == FTS_ERR;
    if (!unreadable && !(wanted && (kind == FTS_SLNONE || kind == FTS_DEFAULT)))
        return MUSTER_OK;
    muster_error reason = {"is neither a file nor a folder"};
    errno = unreadable ? file->fts_errno : ENOENT;
    if (kind != FTS_DEFAULT)
        error_format_errno(&reason, "cannot be read");
    if (named)
        return FAIL(error, MUSTER_INVALID, "'%.200s' %s", file->fts_path, reason.text);
    shelf->warn(shelf->context, file->fts_path, reason.text);
    return MUSTER_OK;
}

/* Of two copies of a record, the longer comes first, and then the later. */
static int by_job_and_rank(const void *a, const void *b)
{
    const struct shelved *one = a, *other = b;
    const int orders[] = {ORDER(one->head.job, other->head.job),
                          ORDER(one->head.ranks, other->head.ranks),
                          ORDER(one->head.rank, other->head.rank), ORDER(other->bytes, one->bytes),
                          ORDER(other->written, one->written)};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        if (orders[i])
            return orders[i];
    return 0;
}

static bool same_communicator(const struct shelved *a, const struct shelved *b)
{
    return a->head.job == b->head.job && a->head.ranks == b->head.ranks;
}

static void drop_copies(struct shelf *shelf)
{
    size_t kept = 1;
    for (size_t i = 1; i < shelf->count; i++) {
        const struct shelved *last = &shelf->records[kept - 1], *next = &shelf->records[i];
        if (same_communicator(last, next) && last->head.rank == next->head.rank)
            free(next->path);
        else
            shelf->records[kept++] = *next;
    }
    shelf->count = kept;
}

static int by_age(const void *a, const void *b)
{
    const struct record_head *one = &((const struct bundle *)a)->records->head;
    const struct record_head *other = &((const struct bundle *)b)->records->head;
    return one->opened_unix_s != other->opened_unix_s
               ? ORDER(one->opened_unix_s, other->opened_unix_s)
               : ORDER(one->opened_ns - one->ahead_ns, other->opened_ns - other->ahead_ns);
}

static muster_status make_bundles(struct shelf *shelf, muster_error *error)
{
    qsort(shelf->records, shelf->count, sizeof *shelf->records, by_job_and_rank);
    drop_copies(shelf);
    shelf->bundles = calloc(shelf->count, sizeof *shelf->bundles);
    if (!shelf->bundles)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    for (size_t i = 0; i < shelf->count; i++) {
        if (i == 0 || !same_communicator(&shelf->records[i - 1], &shelf->records[i]))
            shelf->bundles[shelf->bundle_count++].records = &shelf->records[i];
        shelf->bundles[shelf->bundle_count - 1].count++;
    }
    qsort(shelf->bundles, shelf->bundle_count, sizeof *shelf->bundles, by_age);
    return MUSTER_OK;
}

muster_status shelf_fill(struct shelf *shelf, char *const *paths, muster_error *error)
{
    for (char *const *path = paths; *path; path++)
        if (!**path)
            return FAIL(error, MUSTER_INVALID, "an empty word is no folder");
    FTS *tree = fts_open(paths, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return FAIL_ERRNO(error, "cannot look for records");
    muster_status status = MUSTER_OK;
    for (const FTSENT *file = NULL; status == MUSTER_OK && (file = fts_read(tree));)
        status = visit(shelf, file, error);
    fts_close(tree);
    TRY(status);
    if (shelf->count == 0)
        return FAIL(error, MUSTER_INVALID,
                    "found no flight record (*" RECORD_SUFFIX ") in '%.200s'%s; a job that ends "
                    "cleanly leaves none",
                    paths[0], paths[1] ? " or the other places" : "");
    return make_bundles(shelf, error);
}

struct bundle_id bundle_id(const struct bundle *bundle)
{
    struct bundle_id id;
    snprintf(id.text, sizeof id.text, "%016" PRIx64, bundle->records->head.job);
    return id;
}

static bool shares_a_process(const struct bundle *a, const struct bundle *b)
{
    for (size_t i = 0; i < a->count; i++)
        for (size_t k = 0; k < b->count; k++)
            if (a->records[i].head.seat.process == b->records[k].head.seat.process)
                return true;
    return false;
}

static muster_status choose_kin(struct shelf *shelf, size_t first, muster_error *error)
{
    size_t *queue = calloc(shelf->bundle_count, sizeof *queue);
    if (!queue)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    struct bundle *bundles = shelf->bundles;
    size_t count = 0;
    bundles[queue[count++] = first].chosen = true;
    for (size_t next = 0; next < count; next++)
        for (size_t i = 0; i < shelf->bundle_count; i++)
            if (!bundles[i].chosen && shares_a_process(&bundles[queue[next]], &bundles[i]))
                bundles[queue[count++] = i].chosen = true;
    free(queue);
    return MUSTER_OK;
}

muster_status shelf_choose(struct shelf *shelf, const char *prefix, muster_error *error)
{
    size_t first = shelf->bundle_count - 1;
    size_t matches = 0;
    for (size_t i = 0; prefix && i < shelf->bundle_count; i++) {
        if (strncmp(bundle_id(&shelf->bundles[i]).text, prefix, strlen(prefix)) == 0) {
            first = i;
            matches++;
        }
    }
    if (prefix && matches != 1)
        return FAIL(error, MUSTER_INVALID, "--job: %s id here begins with '%.40s'",
                    matches ? "more than one" : "no", prefix);
    return choose_kin(shelf, first, error);
}

void shelf_free(struct shelf *shelf)
{
    for (size_t i = 0; i < shelf->count; i++)
        free(shelf->records[i].path);
    free(shelf->records);
    free(shelf->bundles);
}
