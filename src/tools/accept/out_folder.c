/* The files of --out. An existing file is never replaced, since it may be a baseline. */
#include "tools/accept/out_folder.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/folders.h"
#include "common/sizes.h"
#include "tools/command.h"
#include "tools/json_fields.h"
#include "tools/report/page.h"

static muster_status write_json(FILE *stream, const json_t *acceptance, muster_error *error)
{
    const size_t layout = command_json_is_large(acceptance) ? JSON_COMPACT : JSON_INDENT(1);
    const bool fine = json_dumpf(acceptance, stream, layout | JSON_REAL_PRECISION(10)) == 0 &&
                      fputc('\n', stream) != EOF;
    return fine || ferror(stream) ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "out of memory");
}

/* An acceptance that ended early has no runs, and still has its page. */
static muster_status write_page(FILE *stream, const json_t *acceptance, muster_error *error)
{
    struct saved_runs runs = {0};
    (void)saved_runs_from_json(&runs, acceptance, "accept.json", error);
    const muster_status status =
        page_write(stream, &(struct page_content){acceptance, .runs = &runs}, error);
    saved_runs_free(&runs);
    return status;
}

static const struct out_file {
    const char *name;
    muster_status (*write)(FILE *stream, const json_t *acceptance, muster_error *error);
} files[] = {{"accept.json", write_json}, {"junit.xml", junit_write}, {"report.html", write_page}};

muster_status out_folder_prepare(const char *folder, muster_error *error)
{
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (snprintf(path, sizeof path, "%s/%s", folder, files[i].name) >= PATH_MAX)
            return FAIL(error, MUSTER_INVALID, "--out: the path is too long");
        if (access(path, F_OK) == 0)
            return FAIL(error, MUSTER_INVALID,
                        "--out: '%.300s' exists; name another folder, or remove it", path);
    }
    folders_make_parents(path, 0777);
    struct stat facts;
    if (stat(folder, &facts) == 0 && !S_ISDIR(facts.st_mode))
        return FAIL(error, MUSTER_INVALID, "--out: '%.300s' is no folder", folder);
    if (access(folder, W_OK | X_OK) == 0)
        return MUSTER_OK;
    error_format_errno(error, "--out: cannot write in '%.300s'", folder);
    return MUSTER_INVALID;
}

static muster_status write_file(const char *folder, const struct out_file *file,
                                const json_t *acceptance, muster_error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, file->name);
    FILE *stream = fopen(path, "wxe");
    if (!stream)
        return FAIL_ERRNO(error, "cannot create '%.300s'", path);
    muster_status status = file->write(stream, acceptance, error);
    const bool broken = ferror(stream);
    if ((fclose(stream) != 0 || broken) && status == MUSTER_OK)
        status = FAIL_ERRNO(error, "cannot write '%.300s'", path);
    if (status != MUSTER_OK)
        unlink(path);
    return status;
}

/* After a failure, the files that were already written must not say PASS. */
muster_status out_folder_fill(const char *folder, const json_t *acceptance, muster_error *error)
{
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const muster_status status = write_file(folder, &files[i], acceptance, error);
        if (status == MUSTER_OK)
            continue;
        while (i-- > 0 && json_field_is(acceptance, "verdict", "PASS")) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s/%s", folder, files[i].name);
            unlink(path);
        }
        return status;
    }
    return MUSTER_OK;
}
