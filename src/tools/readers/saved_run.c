/* Finding the format of a saved file, and giving its runs their names. */
#include "tools/readers/saved_run.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/list.h"
#include "common/sizes.h"
#include "formats/text_file.h"
#include "formats/text_format.h"
#include "tools/readers/group_rows.h"
#include "tools/readers/reader.h"

/* If a path is too long, its end is kept. */
static void set_source(struct saved_run *run, const char *source, size_t number)
{
    const size_t room = sizeof run->source - sizeof "#10000";
    const size_t length = strlen(source);
    reader_copy(run->source, room, source + (length < room ? 0 : length - room + 1));
    const size_t used = strlen(run->source);
    if (number > 0)
        snprintf(run->source + used, sizeof run->source - used, "#%zu", number);
}

/* Moves the runs of one file over if it was read, and frees the rest. */
static muster_status move_runs(struct saved_runs *runs, struct saved_runs *found,
                               const char *source, muster_status status, muster_error *error)
{
    if (status == MUSTER_OK)
        status = group_rows_apply(found, error);
    if (status == MUSTER_OK && found->count > 0) {
        struct saved_run *list = reallocarray(runs->list, runs->count + found->count, sizeof *list);
        if (list) {
            for (size_t i = 0; i < found->count; i++) {
                set_source(&found->list[i], source, found->count > 1 ? i + 1 : 0);
                list[runs->count++] = found->list[i];
            }
            runs->list = list;
            found->count = 0;
        } else {
            status = FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
        }
    }
    saved_runs_free(found);
    return status;
}

/* A log may begin with a bracket too, as in "[1,0]<stdout>:". */
static bool is_json(const char *text)
{
    text += strspn(text, " \t\n");
    if (*text == '[')
        text += 1 + strspn(text + 1, " \t\n");
    return *text == '{';
}

muster_status saved_runs_parse(struct saved_runs *runs, const char *text, const char *source,
                               muster_error *error)
{
    char *valid = text_format_utf8(text);
    if (!valid)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    struct saved_runs found = {0};
    muster_status status = is_json(valid) ? read_json_text(&found, valid, source, error)
                           : strcasestr(valid, CSV_HEADER_COLUMN)
                               ? read_csv(&found, valid, error)
                               : read_log(&found, valid, source, error);
    free(valid);
    if (status == MUSTER_OK && found.count == 0)
        status = FAIL(error, MUSTER_INVALID,
                      "it holds no run; give the output of a benchmark of Muster or nccl-tests, "
                      "its -J file, or an accept.json with sweeps");
    return move_runs(runs, &found, source, status, error);
}

muster_status saved_file_error(const char *source, muster_status status, const muster_error *cause,
                               muster_error *error)
{
    if (status == MUSTER_OK)
        return status;
    struct saved_run named;
    muster_error clean;
    set_source(&named, source, 0);
    READER_COPY(clean.text, cause->text);
    return FAIL(error, status, "'%s': %s", named.source, clean.text);
}

muster_status saved_file_load(struct saved_file *file, const char *path, muster_error *error)
{
    struct stat info;
    const bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    snprintf(file->path, sizeof file->path, "%s%s", path,
             !is_folder                      ? ""
             : path[strlen(path) - 1] == '/' ? "accept.json"
                                             : "/accept.json");
    file->text = NULL;
    return text_file_load(file->path, SAVED_MAX_MIB * MIB, &file->text, error);
}

muster_status saved_runs_read(struct saved_runs *runs, const char *path, muster_error *error)
{
    struct saved_file file;
    muster_error cause;
    muster_status status = saved_file_load(&file, path, &cause);
    if (status == MUSTER_OK)
        status = saved_runs_parse(runs, file.text, file.path, &cause);
    free(file.text);
    return saved_file_error(file.path, status, &cause, error);
}

muster_status saved_runs_from_json(struct saved_runs *runs, const json_t *document,
                                   const char *source, muster_error *error)
{
    struct saved_runs found = {0};
    muster_error cause;
    const muster_status status = read_json(&found, document, source, &cause);
    return saved_file_error(source, move_runs(runs, &found, source, status, &cause), &cause, error);
}

muster_status saved_facts_add(struct saved_facts *facts, const struct run_fact *fact,
                              muster_error *error)
{
    return list_append(&facts->list, &facts->count, fact, sizeof *fact, error);
}

const struct run_fact *saved_facts_find(const struct saved_facts *facts, enum fact_kind kind,
                                        int subkind)
{
    for (int i = 0; i < facts->count; i++)
        if (facts->list[i].kind == kind &&
            (subkind == FACT_ANY || facts->list[i].subkind == subkind))
            return &facts->list[i];
    return NULL;
}

void saved_run_free(struct saved_run *run)
{
    free(run->rows);
    free(run->groups.list);
    free(run->groups.rows);
    json_decref(run->groups.indexes);
    free(run->devices);
    json_decref(run->host_ranks);
    free(run->facts.list);
    *run = (struct saved_run){0};
}

void saved_runs_free(struct saved_runs *runs)
{
    for (size_t i = 0; i < runs->count; i++)
        saved_run_free(&runs->list[i]);
    free(runs->list);
    *runs = (struct saved_runs){0};
}
