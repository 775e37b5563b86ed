/*
 * The file that -J names. Each event is composed in memory, together with a new ending for the
 * file, so that nothing is left to do when the process dies.
 */
#include "perf/output/results_file.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/error.h"
#include "common/list.h"
#include "common/sizes.h"
#include "formats/atomic_append.h"
#include "perf/output/results_format.h"
#include "perf/run/gpu_assignment.h"

/* A piece that is being composed. */
struct draft {
    FILE *out;
    struct append_piece piece;
};

struct results_file {
    const struct results_format *format;
    char announcement[PATH_MAX + 128];

    pthread_mutex_t lock; /* guards the rest */
    struct atomic_append_file disk;
    struct run_description run;
    int cause;   /* an errno: after a failed write, only an error is still recorded */
    bool frozen; /* by an error */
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

static bool draft_begin(struct draft *draft)
{
    draft->out = open_memstream(&draft->piece.text, &draft->piece.size);
    return draft->out != NULL;
}

static bool draft_end(const struct results_file *file, struct draft *draft)
{
    draft->piece.ending_at = (size_t)ftello(draft->out);
    bool complete = !file->format->ending || file->format->ending(draft->out, &file->run);
    const off_t uncovered = (off_t)atomic_append_ending_size(&file->disk) - ftello(draft->out);
    if (uncovered > 0)
        fprintf(draft->out, "%*s", (int)uncovered, "");
    complete &= !ferror(draft->out);
    return fclose(draft->out) == 0 && draft->piece.text && complete;
}

/* Adds the ending, and writes the piece if it is `complete`. The file keeps any failure. */
static void commit(struct results_file *file, struct draft *draft, bool complete)
{
    if (draft->out && draft_end(file, draft) && complete) {
        file->cause = atomic_append_piece(&file->disk, draft->piece);
    } else {
        free(draft->piece.text);
        file->cause = ENOMEM;
    }
}

static void rewrite_ending(struct results_file *file)
{
    struct draft draft = {0};
    commit(file, &draft, draft_begin(&draft));
}

/* Takes the lock, and tells whether the file may still be written. Both accept NULL. */
static bool lock_file(struct results_file *file)
{
    if (!file)
        return false;
    pthread_mutex_lock(&file->lock);
    return file->cause == 0 && !file->frozen;
}

static muster_status unlock_file(struct results_file *file, muster_error *error)
{
    if (!file)
        return MUSTER_OK;
    const int cause = file->cause;
    pthread_mutex_unlock(&file->lock);
    errno = cause;
    return cause ? FAIL_ERRNO(error, "cannot write to '%.200s'", file->disk.path) : MUSTER_OK;
}

static muster_status write_opening(struct results_file *file, int argc, char **argv,
                                   muster_error *error)
{
    struct draft draft = {0};
    if (lock_file(file))
        commit(file, &draft,
               draft_begin(&draft) && file->format->opening(draft.out, &file->run, argc, argv));
    if (file->cause != 0)
        unlink(file->disk.path);
    return unlock_file(file, error);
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
        return FAIL_MEMORY(error, "out of host memory");
    pthread_mutex_init(&opened->lock, NULL);
    opened->format = find_format(path);
    opened->run.start = time(NULL);
    snprintf(opened->run.program, sizeof opened->run.program, "%s", program);

    muster_status status = atomic_append_create(&opened->disk, path, error);
    if (status == MUSTER_OK)
        status = write_opening(opened, argc, argv, error);
    if (status != MUSTER_OK) {
        results_file_close(opened);
        return FAIL(error, status, "-J: %s", error ? error->text : "");
    }
    snprintf(opened->announcement, sizeof opened->announcement, "Writing %.8s output to %s%s",
             opened->format->name, opened->disk.path,
             opened->disk.shadow < 0 ? " (in place, since its folder cannot swap files)" : "");
    *file = opened;
    return MUSTER_OK;
}

muster_status results_file_open_next(struct results_file *file, const char *path,
                                     const char *program, int argc, char **argv,
                                     muster_error *error)
{
    struct results_file *other = NULL;
    TRY(results_file_open(&other, path, program, argc, argv, error));
    if (!other)
        return MUSTER_OK;
    /* Other threads hold `file`, so the two swap contents, and the old contents are closed. */
    if (lock_file(file)) {
        const struct results_file old = {.disk = file->disk, .run = file->run};
        file->format = other->format;
        memcpy(file->announcement, other->announcement, sizeof file->announcement);
        file->disk = other->disk;
        file->run = other->run;
        other->disk = old.disk;
        other->run = old.run;
    }
    results_file_close(other);
    return unlock_file(file, error);
}

const char *results_file_announcement(const struct results_file *file)
{
    return file ? file->announcement : NULL;
}

muster_status results_file_header(struct results_file *file, const struct options *options,
                                  const char *engine_version, const struct rank_info *rank_infos,
                                  int ranks, muster_error *error)
{
    if (lock_file(file)) {
        struct run_description *run = &file->run;
        run->options = *options;
        snprintf(run->engine_version, sizeof run->engine_version, "%s",
                 options->engine == ENGINE_MUSTER ? MUSTER_VERSION : engine_version);
        run->first_rank_info = rank_infos[0];
        run->ranks = ranks;
        run->shared_gpu_blocks = gpu_assignment_nccl_max_ctas(options, rank_infos, ranks);
        for (int rank = 0; rank < ranks; rank++)
            run->group_ranks += rank_infos[rank].group == rank_infos[0].group;
        struct draft draft = {0};
        if (file->format->header)
            commit(file, &draft,
                   draft_begin(&draft) && file->format->header(draft.out, run, rank_infos));
    }
    return unlock_file(file, error);
}

void results_file_note(struct results_file *file, const char *note)
{
    if (lock_file(file)) {
        struct run_description *run = &file->run;
        if (run->note_count < MAX_NOTES && !(run->notes[run->note_count] = strdup(note))) {
            file->cause = ENOMEM;
        } else {
            run->note_count++;
            rewrite_ending(file);
        }
    }
    (void)unlock_file(file, NULL);
}

void results_file_facts(struct results_file *file, struct fact_list *facts)
{
    if (facts->count == 0 && !facts->incomplete)
        return;
    if (lock_file(file)) {
        for (int i = 0; i < facts->count; i++)
            fact_list_add_entry(&file->run.facts, &facts->entries[i]);
        if (facts->incomplete || file->run.facts.incomplete)
            file->cause = ENOMEM;
        else
            rewrite_ending(file);
    }
    (void)unlock_file(file, NULL);
}

void results_file_counters(struct results_file *file, json_t *counters)
{
    if (lock_file(file)) {
        json_decref(file->run.counters);
        file->run.counters = json_incref(counters);
        if (counters)
            rewrite_ending(file);
        else
            file->cause = ENOMEM;
    }
    json_decref(counters);
    (void)unlock_file(file, NULL);
}

static bool is_worth_keeping(const struct run_description *run, const struct failover *failover)
{
    if (run->kept_failovers < MAX_FAILOVERS)
        return true;
    for (int i = 0; i < run->kept_failovers && failover->degrades; i++) {
        const struct failover *kept = &run->failovers[i].timed.failover;
        if (kept->degrades && kept->rank == failover->rank && strcmp(kept->nic, failover->nic) == 0)
            return false;
    }
    return failover->degrades;
}

/* False when memory runs out. */
static bool add_failover(struct run_description *run, const struct timed_failover *timed)
{
    run->failover_count++;
    run->degrading_count += timed->failover.degrades;
    if (!is_worth_keeping(run, &timed->failover))
        return true;
    const struct kept_failover kept = {*timed, run->rows};
    return list_append(&run->failovers, &run->kept_failovers, &kept, sizeof kept, NULL) ==
           MUSTER_OK;
}

void results_file_failovers(struct results_file *file, const struct timed_failover *failovers,
                            int count)
{
    if (count == 0)
        return;
    if (lock_file(file)) {
        bool complete = true;
        for (int i = 0; i < count && complete; i++)
            complete = add_failover(&file->run, &failovers[i]);
        if (complete)
            rewrite_ending(file);
        else
            file->cause = ENOMEM;
    }
    (void)unlock_file(file, NULL);
}

muster_status results_file_row(struct results_file *file, const struct result_row *result,
                               muster_error *error)
{
    if (lock_file(file)) {
        struct draft draft = {0};
        const bool complete =
            draft_begin(&draft) && file->format->row(draft.out, &file->run, result);
        file->run.rows++;
        commit(file, &draft, complete);
        if (file->cause != 0)
            file->run.rows--;
    }
    return unlock_file(file, error);
}

muster_status results_file_summary(struct results_file *file, const struct summary *summary,
                                   muster_error *error)
{
    if (lock_file(file)) {
        file->run.summary = *summary;
        file->run.finished = true;
        rewrite_ending(file);
        atomic_append_drop_shadow(&file->disk);
        /* A network file system reports a full disk only now. */
        if (file->cause == 0)
            file->cause = atomic_append_sync(&file->disk);
    }
    return unlock_file(file, error);
}

void results_file_error(struct results_file *file, const char *message)
{
    if (!file)
        return;
    (void)lock_file(file);
    if (!file->frozen) {
        file->frozen = true;
        file->run.error = message;
        rewrite_ending(file);
        file->run.error = NULL;
        atomic_append_drop_shadow(&file->disk);
    }
    (void)unlock_file(file, NULL);
}

void results_file_close(struct results_file *file)
{
    if (!file)
        return;
    atomic_append_close(&file->disk);
    for (int i = 0; i < MAX_NOTES; i++)
        free(file->run.notes[i]);
    free(file->run.failovers);
    json_decref(file->run.counters);
    fact_list_free(&file->run.facts);
    pthread_mutex_destroy(&file->lock);
    free(file);
}
