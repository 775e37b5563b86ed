/* The files of --out. No file is replaced unless asked for, since it may be a baseline. */
#include "tools/report/out_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/folders.h"
#include "common/temporary.h"
#include "tools/command.h"
#include "tools/json_fields.h"

/* A page has its style before its mark. */
enum { MARK_WITHIN_BYTES = 32 << 10 };

struct file_draft {
    char path[PATH_MAX];
    struct temporary temporary;
    FILE *stream; /* NULL unless the draft is complete */
};

muster_status out_folder_write_json(FILE *stream, const json_t *document, muster_error *error)
{
    const size_t layout = command_json_is_large(document) ? JSON_COMPACT : JSON_INDENT(1);
    const bool fine = json_dumpf(document, stream, layout | JSON_REAL_PRECISION(10)) == 0 &&
                      fputc('\n', stream) != EOF;
    return fine || ferror(stream) ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "out of memory");
}

bool out_folder_is_same(const char *one, const char *other)
{
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* An empty file holds nothing that could be lost. */
static bool has_mark(const char *path, const char *mark)
{
    char start[MARK_WITHIN_BYTES];
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    const size_t size = fread(start, 1, sizeof start, stream);
    const bool is_empty = size == 0 && !ferror(stream);
    fclose(stream);
    return is_empty || memmem(start, size, mark, strlen(mark));
}

static muster_status find_path(const struct out_folder *folder, int index, char path[PATH_MAX],
                               muster_error *error)
{
    const struct out_file *file = &folder->files[index];
    struct stat facts;
    if (snprintf(path, PATH_MAX, "%s/%s", folder->path, file->name) >= PATH_MAX)
        return FAIL(error, MUSTER_INVALID, "--out: the path is too long");
    if (lstat(path, &facts) != 0 || folder->has_written[index])
        return MUSTER_OK;
    if (!folder->replaces)
        return FAIL(error, MUSTER_INVALID,
                    "--out: '%.300s' exists; name another folder, or remove it", path);
    return S_ISREG(facts.st_mode) && has_mark(path, file->mark)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--out: '%.300s' exists, and this command did not write it; name another "
                      "folder, or remove it",
                      path);
}

muster_status out_folder_prepare(const struct out_folder *folder, muster_error *error)
{
    char path[PATH_MAX];
    for (int i = 0; i < OUT_FILES; i++)
        TRY(find_path(folder, i, path, error));
    folders_make_parents(path, 0777);
    struct stat facts;
    if (stat(folder->path, &facts) == 0 && !S_ISDIR(facts.st_mode))
        return FAIL(error, MUSTER_INVALID, "--out: '%.300s' is no folder", folder->path);
    if (access(folder->path, W_OK | X_OK) == 0)
        return MUSTER_OK;
    error_format_errno(error, "--out: cannot write in '%.300s'", folder->path);
    return MUSTER_INVALID;
}

static muster_status write_draft(const struct out_folder *folder, int index,
                                 struct file_draft *draft, const json_t *document,
                                 muster_error *error)
{
    if (find_path(folder, index, draft->path, NULL) != MUSTER_OK)
        return FAIL(error, MUSTER_SYSTEM, "cannot create '%.300s': the name is taken", draft->path);
    FILE *stream = temporary_open_draft(&draft->temporary, draft->path);
    if (!stream)
        return FAIL_ERRNO(error, "cannot create '%.300s'", draft->path);
    muster_status status = folder->files[index].write(stream, document, error);
    if (status == MUSTER_OK && (fflush(stream) != 0 || ferror(stream)))
        status = FAIL_ERRNO(error, "cannot write '%.300s'", draft->path);
    if (status == MUSTER_OK)
        draft->stream = stream;
    else
        (void)temporary_close_draft(&draft->temporary, stream, NULL);
    return status;
}

/* Two commands may have been given the same folder, so a name is claimed before it is used. */
static muster_status publish(struct out_folder *folder, int index, const struct file_draft *draft,
                             muster_error *error)
{
    const bool claims = !folder->replaces && !folder->has_written[index];
    const int claim =
        claims ? open(draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
    if (claim >= 0)
        close(claim);
    if (temporary_close_draft(&draft->temporary, draft->stream,
                              claims && claim < 0 ? NULL : draft->path)) {
        folder->has_written[index] = true;
        return MUSTER_OK;
    }
    const muster_status status = FAIL_ERRNO(error, "cannot write '%.300s'", draft->path);
    if (claim >= 0)
        unlink(draft->path);
    return status;
}

muster_status out_folder_fill(struct out_folder *folder, const json_t *document,
                              muster_error *error)
{
    const bool passes = json_field_is(document, "verdict", "PASS");
    struct file_draft drafts[OUT_FILES] = {0};
    muster_status status = MUSTER_OK;
    for (int i = 0; i < OUT_FILES; i++) {
        const muster_status written = write_draft(folder, i, &drafts[i], document, error);
        status = written == MUSTER_OK ? status : written;
    }

    /* The JSON is last, so that the earlier result stands until all of the new result does. */
    for (int i = OUT_FILES - 1; i >= 0; i--) {
        if (drafts[i].stream && passes && status != MUSTER_OK) {
            (void)temporary_close_draft(&drafts[i].temporary, drafts[i].stream, NULL);
        } else if (drafts[i].stream) {
            const muster_status published = publish(folder, i, &drafts[i], error);
            status = published == MUSTER_OK ? status : published;
        }
    }
    for (int i = 0; i < OUT_FILES && passes && status != MUSTER_OK; i++)
        if (folder->has_written[i])
            unlink(drafts[i].path);
    return status;
}
