/*
 * Keeping a results file valid while it grows.
 *
 * Each event is composed in memory and goes out in one write, which puts the new text and a new
 * ending over the old ending. So a row costs the same however many came before it, and nothing is
 * left to do when the process dies. A write that fails half way is undone.
 */
#include "perf/results_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "perf/results_format.h"

enum { MAX_NUMBERED_NAMES = 100000 };

/* New text for the file, and from `ending_at` on, its new ending. */
struct draft {
    FILE *out;
    char *text;
    size_t size;
    size_t ending_at;
};

struct results_file {
    const struct results_format *format;
    char path[PATH_MAX + 16];
    char announcement[PATH_MAX + 64];
    int descriptor;

    pthread_mutex_t lock; /* guards the rest */
    struct run_facts run;
    off_t body_size;   /* of all but the ending */
    struct draft last; /* that was written; it holds the present ending */
    int cause;         /* an errno: after a failed write, only an error is still recorded */
    bool sealed;       /* by an error */
};

static const struct results_format *find_format(const char *path)
{
    static const struct results_format *const formats[] = {&results_json, &results_csv};
    const char *suffix = strrchr(path, '.');
    for (size_t i = 0; suffix && i < COUNT_OF(formats); i++)
        if (strcasecmp(suffix, formats[i]->suffix) == 0)
            return formats[i];
    return NULL;
}

muster_status results_file_check_name(const char *path, muster_error *error)
{
    if (path && !find_format(path))
        return FAIL(error, MUSTER_INVALID, "-J: the name must end in .json or .csv, not '%s'",
                    path);
    return MUSTER_OK;
}

/* Returns an errno, or 0. */
static int write_at(int descriptor, const char *text, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written = pwrite(descriptor, text + done, size - done, offset + (off_t)done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            return written == 0 ? ENOSPC : errno;
    }
    return 0;
}

static size_t ending_size(const struct draft *draft)
{
    return draft->size - draft->ending_at;
}

/* The old ending needs no room that the file did not have, so this works on a full disk. */
static void undo_write(const struct results_file *file)
{
    const size_t size = ending_size(&file->last);
    if (ftruncate(file->descriptor, file->body_size + (off_t)size) == 0 && size > 0)
        (void)write_at(file->descriptor, file->last.text + file->last.ending_at, size,
                       file->body_size);
}

static bool draft_begin(struct draft *draft)
{
    draft->out = open_memstream(&draft->text, &draft->size);
    return draft->out != NULL;
}

static bool draft_end(const struct results_file *file, struct draft *draft)
{
    draft->ending_at = (size_t)ftello(draft->out);
    bool whole = !file->format->ending || file->format->ending(draft->out, &file->run);
    /* Cutting the file short would be a second step, with an invalid file before it. */
    const off_t uncovered = (off_t)ending_size(&file->last) - ftello(draft->out);
    if (uncovered > 0)
        fprintf(draft->out, "%*s", (int)uncovered, "");
    whole &= !ferror(draft->out);
    return fclose(draft->out) == 0 && whole;
}

/* Adds the ending to a draft, and writes it if it is `whole`. A failure is kept in the file. */
static void commit(struct results_file *file, struct draft *draft, bool whole)
{
    int cause = ENOMEM;
    if (draft->out && draft_end(file, draft) && whole)
        cause = write_at(file->descriptor, draft->text, draft->size, file->body_size);
    if (cause != 0) {
        undo_write(file);
        free(draft->text);
        file->cause = cause;
        return;
    }
    free(file->last.text);
    file->last = *draft;
    file->body_size += (off_t)draft->ending_at;
}

static void renew_ending(struct results_file *file)
{
    struct draft draft = {0};
    commit(file, &draft, draft_begin(&draft));
}

/* Takes the lock, and tells whether the file may still be written. */
static bool enter(struct results_file *file)
{
    pthread_mutex_lock(&file->lock);
    return file->cause == 0 && !file->sealed;
}

static muster_status leave(struct results_file *file, muster_error *error)
{
    const int cause = file->cause;
    pthread_mutex_unlock(&file->lock);
    errno = cause;
    return cause ? FAIL_ERRNO(error, "cannot write to '%.200s'", file->path) : MUSTER_OK;
}

static muster_status create(struct results_file *file, const char *path, muster_error *error)
{
    /* A path that is cut short here is still too long for open. */
    snprintf(file->path, sizeof file->path, "%s", path);
    for (int number = 0; number <= MAX_NUMBERED_NAMES; number++) {
        file->descriptor = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file->descriptor >= 0)
            return MUSTER_OK;
        if (errno != EEXIST) {
            error_format_errno(error, "-J: cannot create '%.200s'", file->path);
            return MUSTER_INVALID;
        }
        snprintf(file->path, sizeof file->path, "%s.%d", path, number);
    }
    return FAIL(error, MUSTER_INVALID, "-J: '%.200s' exists, and so do its %d numbered names", path,
                MAX_NUMBERED_NAMES);
}

static muster_status write_opening(struct results_file *file, int argc, char **argv,
                                   muster_error *error)
{
    struct draft draft = {0};
    if (enter(file))
        commit(file, &draft,
               draft_begin(&draft) && file->format->opening(draft.out, &file->run, argc, argv));
    if (file->cause != 0)
        unlink(file->path);
    return leave(file, error);
}

muster_status results_file_open(struct results_file **file, const char *path, const char *program,
                                int argc, char **argv, muster_error *error)
{
    *file = NULL;
    if (!path)
        return MUSTER_OK;
    TRY(results_file_check_name(path, error));
    struct results_file *opened = calloc(1, sizeof *opened);
    if (!opened)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    pthread_mutex_init(&opened->lock, NULL);
    opened->format = find_format(path);
    opened->run.start = time(NULL);
    snprintf(opened->run.program, sizeof opened->run.program, "%s", program);

    muster_status status = create(opened, path, error);
    if (status == MUSTER_OK)
        status = write_opening(opened, argc, argv, error);
    if (status != MUSTER_OK) {
        results_file_close(opened);
        return status;
    }
    snprintf(opened->announcement, sizeof opened->announcement, "Writing %.8s output to %s",
             opened->format->name, opened->path);
    *file = opened;
    return MUSTER_OK;
}

const char *results_file_announcement(const struct results_file *file)
{
    return file ? file->announcement : NULL;
}

muster_status results_file_header(struct results_file *file, const struct options *options,
                                  const char *engine_version, const struct seat *seats, int ranks,
                                  muster_error *error)
{
    if (!file)
        return MUSTER_OK;
    if (enter(file)) {
        struct run_facts *run = &file->run;
        run->options = *options;
        snprintf(run->engine_version, sizeof run->engine_version, "%s",
                 options->engine == ENGINE_MUSTER ? MUSTER_VERSION : engine_version);
        run->first_seat = seats[0];
        run->ranks = ranks;
        struct draft draft = {0};
        if (file->format->header)
            commit(file, &draft,
                   draft_begin(&draft) && file->format->header(draft.out, run, seats));
    }
    return leave(file, error);
}

void results_file_note(struct results_file *file, const char *note)
{
    if (!file)
        return;
    if (enter(file)) {
        struct run_facts *run = &file->run;
        if (run->note_count < MAX_NOTES && !(run->notes[run->note_count] = strdup(note))) {
            file->cause = ENOMEM;
        } else {
            run->note_count++;
            renew_ending(file);
        }
    }
    (void)leave(file, NULL);
}

muster_status results_file_row(struct results_file *file, const struct result *result,
                               muster_error *error)
{
    if (!file)
        return MUSTER_OK;
    if (enter(file)) {
        struct draft draft = {0};
        const bool whole = draft_begin(&draft) && file->format->row(draft.out, &file->run, result);
        file->run.rows++;
        commit(file, &draft, whole);
        if (file->cause != 0)
            file->run.rows--;
    }
    return leave(file, error);
}

muster_status results_file_summary(struct results_file *file, const struct summary *summary,
                                   muster_error *error)
{
    if (!file)
        return MUSTER_OK;
    if (enter(file)) {
        file->run.summary = *summary;
        file->run.concluded = true;
        renew_ending(file);
        /* A network file system reports a full disk only now. Some cannot be asked at all. */
        if (file->cause == 0 && fdatasync(file->descriptor) != 0 && errno != EINVAL)
            file->cause = errno;
    }
    return leave(file, error);
}

void results_file_error(struct results_file *file, const char *message)
{
    if (!file)
        return;
    (void)enter(file);
    if (!file->sealed) {
        file->sealed = true;
        file->run.error = message;
        renew_ending(file);
        file->run.error = NULL;
    }
    (void)leave(file, NULL);
}

void results_file_close(struct results_file *file)
{
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    for (int i = 0; i < MAX_NOTES; i++)
        free(file->run.notes[i]);
    free(file->last.text);
    pthread_mutex_destroy(&file->lock);
    free(file);
}
