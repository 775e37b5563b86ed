/* Reading every result below a folder. One file at a time is in memory. */
#include "tools/fleet/results/read_folder.h"

#include <dirent.h>
#include <malloc.h>
#include <sys/stat.h>

#include "common/list.h"
#include "common/sizes.h"
#include "formats/json_build.h"
#include "formats/json_omit.h"
#include "formats/text_file.h"
#include "tools/accept/outputs.h"
#include "tools/json_fields.h"
#include "tools/readers/collective_name.h"

enum { MAX_DEPTH = 64 };

struct folder_reader {
    struct fleet_results *results;
    const struct folder_request *request;
    json_t *visited;     /* a set of devices and inodes, so that links make no loop */
    char path[PATH_MAX]; /* of the present file or folder */
    size_t below;        /* where the part of the path that is below the folder begins */
    const char *host;    /* in a folder of `fleet run`, the host that the path names; or NULL */
    int depth;
    muster_error *error;
};

static const char *relative_path(const struct folder_reader *reader)
{
    return strlen(reader->path) < reader->below ? "." : reader->path + reader->below;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcasecmp(text + strlen(text) - strlen(end), end) == 0;
}

/* Whether the present folder has this entry. */
static bool has_entry(const struct folder_reader *reader, const char *name, struct stat *facts)
{
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", reader->path, name);
    return lstat(path, facts ? facts : &(struct stat){0}) == 0;
}

/* ---- Keeping results */

/* `status` is that of making the result, which this function takes over. */
static muster_status keep(struct folder_reader *reader, struct fleet_result *result,
                          muster_status status)
{
    if (status == MUSTER_OK && reader->host) {
        json_decref(result->hosts);
        result->hosts = json_pack("[o]", json_text(reader->host));
        result->host_count = 1;
        result->is_named = true;
    }
    result->path = text_format_utf8(relative_path(reader));
    if (status == MUSTER_OK)
        status = result->path && result->hosts
                     ? list_append(&reader->results->list, &reader->results->count, result,
                                   sizeof *result, reader->error)
                     : FAIL_MEMORY(reader->error, "out of host memory");
    if (status != MUSTER_OK)
        fleet_result_free(result);
    return status;
}

static muster_status keep_flaw(struct folder_reader *reader, const char *cause)
{
    const muster_error text =
        phrase("no result was read from '%.200s': %s", relative_path(reader), cause);
    struct fleet_result result;
    return keep(reader, &result,
                fleet_result_of_flaw(&result, VERDICT_FAIL, text.text, reader->error));
}

static muster_status keep_not_read(struct folder_reader *reader, const char *path)
{
    return json_array_append_new(reader->results->not_read, json_text(path)) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(reader->error, "out of host memory");
}

/* ---- Files. MUSTER_INVALID from these functions gives the cause of a flaw. */

/* A list has room to grow, and a fleet has tens of thousands of runs. */
static void trim_rows(struct saved_runs *runs)
{
    for (struct saved_run *run = runs->list; run < runs->list + runs->count; run++) {
        struct saved_row *rows = reallocarray(run->rows, run->row_count + 1, sizeof *rows);
        run->rows = rows ? rows : run->rows;
    }
}

static muster_status read_runs(struct folder_reader *reader, const char *text)
{
    struct saved_runs runs = {0};
    muster_status status = saved_runs_parse(&runs, text, relative_path(reader), reader->error);
    collective_name_set_default(&runs, reader->request->collective);
    trim_rows(&runs);
    for (size_t i = 0; status == MUSTER_OK && i < runs.count; i++) {
        struct fleet_result result;
        status = keep(reader, &result, fleet_result_of_run(&result, &runs.list[i], reader->error));
    }
    saved_runs_free(&runs);
    return status;
}

/* Returns the first format of Muster's that a text names, as `accept",...`; or NULL. */
static const char *find_format(const char *text)
{
    static const char key[] = "\"format\"", prefix[] = "\"muster-";
    if (text[strspn(text, " \t\n")] != '{')
        return NULL;
    while ((text = strstr(text, key))) {
        text += strlen(key);
        text += strspn(text, " \t\n:");
        if (strncmp(text, prefix, strlen(prefix)) == 0)
            return text + strlen(prefix);
    }
    return NULL;
}

/* The acceptance has judged all of this, and its findings repeat what matters. */
static const struct json_omission placement_omissions[] = {
    {.key = "alg_bw"}, {.key = "nwrong"}, {0}};
static const struct json_omission row_omissions[] = {{.key = "muster"},
                                                     {"out_of_place", placement_omissions},
                                                     {"in_place", placement_omissions},
                                                     {.key = "count"},
                                                     {.key = "root"},
                                                     {.key = "actual_iterations"},
                                                     {.key = "experiment_name"},
                                                     {0}};
static const struct json_omission addition_omissions[] = {
    {.key = "summary"}, {.key = "notes"}, {0}};
static const struct json_omission run_omissions[] = {
    {"results", row_omissions}, {"muster", addition_omissions}, {0}};
static const struct json_omission acceptance_omissions[] = {
    {"runs", run_omissions},  {.key = "links"},
    {.key = "links_after"},   {.key = "burn"},
    {.key = "counters"},      {.key = "doctor"},
    {.key = "soaks"},         {.key = "soak_series"},
    {.key = "baseline_runs"}, {0}};

static muster_status take_fleet_run(struct folder_reader *reader, const json_t *document,
                                    const struct fleet_result *result)
{
    struct fleet_results *results = reader->results;
    results->is_unfinished |= !json_is_true(json_object_get(document, "finished"));
    results->expected = results->expected ? results->expected : json_array();
    int failed = json_array_extend(results->expected, result->hosts);
    json_t *note;
    for (size_t i = 0; (note = json_array_get(json_object_get(document, "notes"), i)); i++)
        failed |= json_is_string(note) ? json_array_append(results->notes, note) : 0;
    return failed ? FAIL_MEMORY(reader->error, "out of host memory") : MUSTER_OK;
}

static muster_status read_document(struct folder_reader *reader, const json_t *document)
{
    static const char *const formats[RESULT_FLAW] = {[RESULT_ACCEPTANCE] = "muster-accept",
                                                     [RESULT_LINKS] = "muster-links",
                                                     [RESULT_BURN] = "muster-burn",
                                                     [RESULT_FLEET_RUN] = "muster-fleet-run"};
    enum result_kind kind = RESULT_ACCEPTANCE;
    while (kind < RESULT_FLAW && !json_field_is(document, "format", formats[kind]))
        kind++;
    if (!*json_field_text(document, "format"))
        return FAIL(reader->error, MUSTER_INVALID, "it holds a result inside other JSON");
    if (kind == RESULT_FLAW)
        return keep_not_read(reader, relative_path(reader));
    struct fleet_result result;
    muster_status status = fleet_result_of_document(&result, kind, document, reader->error);
    if (status == MUSTER_OK && kind == RESULT_ACCEPTANCE)
        status = saved_runs_from_json(&result.runs, document, "runs", reader->error);
    if (status == MUSTER_OK && kind == RESULT_FLEET_RUN)
        status = take_fleet_run(reader, document, &result);
    trim_rows(&result.runs);
    return keep(reader, &result, status);
}

static muster_status read_text(struct folder_reader *reader, char *text)
{
    const char *format = find_format(text);
    if (!format)
        return read_runs(reader, text);
    const bool is_acceptance = strncmp(format, "accept\"", strlen("accept\"")) == 0;
    json_t *document;
    TRY(json_load_omitting(text, is_acceptance ? acceptance_omissions : NULL, &document,
                           reader->error));
    const muster_status status = read_document(reader, document);
    json_decref(document);
    return status;
}

static muster_status read_file(struct folder_reader *reader)
{
    static const char *const others[] = {".html", ".xml",    ".prom", ".md",  ".pdf",
                                         ".png",  ".svg",    ".sh",   ".py",  ".yml",
                                         ".yaml", ".sbatch", ".conf", ".err", ".stderr"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (ends_with(reader->path, others[i]))
            return keep_not_read(reader, relative_path(reader));
    char *text = NULL;
    muster_status status = text_file_load(reader->path, SAVED_MAX_MIB * MIB, &text, reader->error);
    if (status == MUSTER_OK)
        status = read_text(reader, text);
    free(text);
    return status == MUSTER_INVALID ? keep_flaw(reader, reader->error->text) : status;
}

/* ---- Folders */

static muster_status read_entry(struct folder_reader *reader, const char *name,
                                muster_status (*read)(struct folder_reader *reader))
{
    const size_t length = strlen(reader->path);
    if (length + 1 + strlen(name) >= sizeof reader->path || reader->depth == MAX_DEPTH)
        return keep_flaw(reader, "a path in it is too long");
    sprintf(reader->path + length, "/%s", name);
    reader->depth++;
    const muster_status status = read(reader);
    reader->depth--;
    reader->path[length] = '\0';
    return status;
}

static int is_shown(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0 &&
           strcmp(entry->d_name, ACCEPT_UNFINISHED_FILE) != 0;
}

/* `count` gets the number of entries, or -1 if the folder has become a flaw. */
static muster_status read_entries(struct folder_reader *reader,
                                  muster_status (*read)(struct folder_reader *reader), int *count)
{
    struct dirent **entries;
    *count = scandir(reader->path, &entries, is_shown, versionsort);
    if (*count < 0)
        return FAIL_FILE(reader->error, "cannot read it") == MUSTER_INVALID
                   ? keep_flaw(reader, reader->error->text)
                   : MUSTER_SYSTEM;
    muster_status status = MUSTER_OK;
    for (int i = 0; i < *count; i++) {
        status = status == MUSTER_OK ? read_entry(reader, entries[i]->d_name, read) : status;
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* A host without a result is missing, and `fleet run` says why. */
static muster_status read_host_of_fleet_run(struct folder_reader *reader)
{
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s", strrchr(reader->path, '/') + 1);
    reader->host = name;
    const muster_status status = has_entry(reader, "accept.json", NULL)
                                     ? read_entry(reader, "accept.json", read_file)
                                     : MUSTER_OK;
    reader->host = NULL;
    return status;
}

static muster_status read_hosts_of_fleet_run(struct folder_reader *reader)
{
    return read_entries(reader, read_host_of_fleet_run, &(int){0});
}

/* The jobs that `fleet run` keeps are evidence for its findings, and are not judged again. */
static bool is_fleet_run(const struct folder_reader *reader)
{
    char path[PATH_MAX + sizeof "/run.json"], *text = NULL;
    snprintf(path, sizeof path, "%s/run.json", reader->path);
    const char *format = text_file_load(path, SAVED_MAX_MIB * MIB, &text, NULL) == MUSTER_OK
                             ? find_format(text)
                             : NULL;
    const bool says_so = format && strncmp(format, "fleet-run\"", strlen("fleet-run\"")) == 0;
    free(text);
    return says_so || (has_entry(reader, "run.json", NULL) && has_entry(reader, "hosts", NULL) &&
                       has_entry(reader, "jobs", NULL));
}

/* `first` is the first result of the present folder. */
static muster_status flag_outdated_acceptance(struct folder_reader *reader, int first)
{
    struct stat marker;
    if (!has_entry(reader, ACCEPT_UNFINISHED_FILE, &marker) || marker.st_mtime > time(NULL))
        return MUSTER_OK;
    for (int i = first; i < reader->results->count; i++) {
        struct fleet_result *result = &reader->results->list[i];
        if (result->kind != RESULT_ACCEPTANCE)
            continue;
        result->findings = json_appended(
            result->findings,
            fleet_finding_make(VERDICT_INCONCLUSIVE, "finished",
                               "a later muster accept has started, and has saved no result."));
        if (!result->findings)
            return FAIL_MEMORY(reader->error, "out of host memory");
    }
    return MUSTER_OK;
}

/* False if the file or folder was already visited. */
static bool visit(struct folder_reader *reader, const struct stat *facts)
{
    const muster_error key = phrase("%jx:%jx", (uintmax_t)facts->st_dev, (uintmax_t)facts->st_ino);
    const bool is_new = !json_object_get(reader->visited, key.text);
    reader->visited = json_with(reader->visited, key.text, json_null());
    return is_new;
}

static muster_status read_any(struct folder_reader *reader);

static muster_status read_folder(struct folder_reader *reader)
{
    if (is_fleet_run(reader)) {
        TRY(read_entry(reader, "run.json", read_file));
        return has_entry(reader, "hosts", NULL)
                   ? read_entry(reader, "hosts", read_hosts_of_fleet_run)
                   : MUSTER_OK;
    }
    const int first = reader->results->count;
    int count;
    TRY(read_entries(reader, read_any, &count));
    if (count == 0 &&
        !(reader->request->out && out_folder_is_same(reader->request->out, reader->path)))
        return keep_flaw(reader, "it is an empty folder");
    if (has_entry(reader, "junit.xml", NULL) && !has_entry(reader, "accept.json", NULL) &&
        !has_entry(reader, "fleet.json", NULL))
        return keep_flaw(reader, "it has a junit.xml, and no accept.json");
    return flag_outdated_acceptance(reader, first);
}

static muster_status read_any(struct folder_reader *reader)
{
    struct stat facts;
    if (stat(reader->path, &facts) != 0)
        return read_file(reader);
    const bool is_new = visit(reader, &facts);
    if (!reader->visited)
        return FAIL_MEMORY(reader->error, "out of host memory");
    return !is_new ? MUSTER_OK : S_ISDIR(facts.st_mode) ? read_folder(reader) : read_file(reader);
}

/* ---- The saved output of `muster accept` */

/* Whether a result is a text in the folder of an acceptance, or beside it with the same name. */
static bool is_beside_acceptance(const struct folder_reader *reader,
                                 const struct fleet_result *result)
{
    const char *const path = result->path, *const slash = strrchr(path, '/');
    if (!ends_with(path, ".log") && !ends_with(path, ".out") && !ends_with(path, ".txt"))
        return false;
    const int lengths[] = {slash ? (int)(slash - path) : 0, (int)(strrchr(path, '.') - path)};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        char acceptance[PATH_MAX];
        snprintf(acceptance, sizeof acceptance, "%s/%.*s/accept.json", reader->request->folder,
                 lengths[i], path);
        if (stat(acceptance, &(struct stat){0}) == 0)
            return true;
    }
    return false;
}

/* If any such text holds a run, the others are logs of benchmarks that died. */
static muster_status excuse_saved_output(struct folder_reader *reader)
{
    struct fleet_results *results = reader->results;
    struct fleet_result *const end = results->list + results->count;
    for (const struct fleet_result *result = results->list; result < end; result++)
        if (result->kind == RESULT_RUN && is_beside_acceptance(reader, result))
            return MUSTER_OK;
    muster_status status = MUSTER_OK;
    results->count = 0;
    for (struct fleet_result *result = results->list; result < end; result++) {
        if (status == MUSTER_OK && result->kind == RESULT_FLAW &&
            is_beside_acceptance(reader, result)) {
            status = keep_not_read(reader, result->path);
            fleet_result_free(result);
        } else {
            results->list[results->count++] = *result;
        }
    }
    return status;
}

/* A wrong folder must not fail, and so drain, every host. */
static muster_status require_result(const struct folder_reader *reader)
{
    const struct fleet_results *results = reader->results;
    for (int i = 0; i < results->count; i++)
        if (results->list[i].kind != RESULT_FLAW)
            return MUSTER_OK;
    const char *cause =
        results->count ? json_field_text(json_array_get(results->list->findings, 0), "text") : "";
    return FAIL(reader->error, MUSTER_INVALID, "'%.150s' holds no result%s%s",
                reader->request->folder, *cause ? "; " : "", cause);
}

muster_status fleet_read_folder(struct fleet_results *results, const struct folder_request *request,
                                muster_error *error)
{
    struct folder_reader reader = {results, request, .below = strlen(request->folder) + 1,
                                   .error = error};
    struct stat root, skipped;
    if (stat(request->folder, &root) != 0)
        return FAIL_FILE(error, "cannot read '%.300s'", request->folder);
    if (!S_ISDIR(root.st_mode))
        return FAIL(error, MUSTER_INVALID, "'%.300s' is no folder", request->folder);

    /* Each file frees thousands of small blocks, which malloc's fast bins would merge twice. */
    mallopt(M_MXFAST, 0);
    snprintf(reader.path, sizeof reader.path, "%s", request->folder);
    *results = (struct fleet_results){.notes = json_array(), .not_read = json_array()};
    reader.visited = json_object();
    (void)visit(&reader, &root);
    for (size_t i = 0; i < COUNT_OF(request->skipped); i++)
        if (request->skipped[i] && stat(request->skipped[i], &skipped) == 0)
            (void)visit(&reader, &skipped);
    const muster_status status = results->notes && results->not_read
                                     ? read_folder(&reader)
                                     : FAIL_MEMORY(error, "out of host memory");
    json_decref(reader.visited);
    TRY(status);
    TRY(excuse_saved_output(&reader));
    return require_result(&reader);
}
