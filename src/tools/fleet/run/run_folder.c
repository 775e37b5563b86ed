/* Every file that a resumed run relies on appears whole or not at all. */
#include "tools/fleet/run/run_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/folders.h"
#include "common/format.h"
#include "common/temporary.h"
#include "tools/fleet/run/run_json.h"
#include "tools/json_fields.h"

/* Leaves room for the longest name within the folder. */
enum { MAX_FOLDER_LENGTH = PATH_MAX - 256 };

static const char *const end_names[JOB_ENDS] = {"not_run", "not_started", "unfinished", "done"};

__attribute__((format(printf, 1, 2))) static struct run_path path_of(const char *format, ...)
{
    struct run_path path;
    FORMAT_INTO(path.text, format);
    return path;
}

static muster_status write_json(struct run_path path, const json_t *document, muster_error *error)
{
    if (!document)
        return FAIL_MEMORY(error, "out of host memory");
    folders_make_parents(path.text, 0777);
    struct temporary draft;
    FILE *stream = temporary_open_draft(&draft, path.text);
    const bool is_whole =
        stream && json_dumpf(document, stream, JSON_INDENT(1) | JSON_REAL_PRECISION(10)) == 0 &&
        fputc('\n', stream) != EOF;
    return stream && temporary_close_draft(&draft, stream, is_whole ? path.text : NULL)
               ? MUSTER_OK
               : FAIL_ERRNO(error, "cannot write '%.300s'", path.text);
}

muster_status run_folder_save(const struct fleet_run *run, bool is_finished, muster_error *error)
{
    json_t *document = run_json(run, is_finished);
    const muster_status status =
        write_json(path_of("%s/run.json", run->options.out), document, error);
    json_decref(document);
    return status;
}

/* ---- Opening */

/* Hidden files do not count, since a run that is killed at once may leave some. */
static bool is_empty(const char *path)
{
    DIR *folder = opendir(path);
    const struct dirent *entry = NULL;
    while (folder && (entry = readdir(folder)) && entry->d_name[0] == '.')
        continue;
    if (folder)
        closedir(folder);
    return !entry;
}

/* NULL if the document is of this run. */
static const char *first_difference(const json_t *saved, const json_t *own)
{
    static const char *const settings[][2] = {{"options", "other options"},
                                              {"topology", "another --topology"},
                                              {"blocking", "another --blocking"},
                                              {"muster_version", "another version of Muster"}};
    if (!json_equal(json_object_get(saved, "version"), json_object_get(own, "version")))
        return "another version of Muster";
    if (!json_equal(json_object_get(saved, "hosts"), json_object_get(own, "hosts")))
        return "other hosts";
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (!json_equal(json_object_get(json_object_get(saved, "settings"), settings[i][0]),
                        json_object_get(json_object_get(own, "settings"), settings[i][0])))
            return settings[i][1];
    return NULL;
}

static muster_status check_contents(struct fleet_run *run, muster_error *error)
{
    const char *folder = run->options.out;
    json_t *saved = json_load_file(path_of("%s/run.json", folder).text, 0, NULL),
           *own = run_json(run, false);
    const bool is_run = json_field_is(saved, "format", RUN_FORMAT), has_memory = own;
    const char *difference = is_run ? first_difference(saved, own) : NULL;
    run->earlier_seconds = json_field_number(saved, "seconds");
    json_decref(saved);
    json_decref(own);
    if (!has_memory)
        return FAIL_MEMORY(error, "out of host memory");
    if (difference)
        return FAIL(error, MUSTER_INVALID,
                    "--out: '%.200s' holds a run with %s (see its run.json); name another folder",
                    folder, difference);
    if (!is_run && !is_empty(folder))
        return FAIL(
            error, MUSTER_INVALID,
            "--out: '%.200s' has files, but no run.json of muster fleet run; name another folder",
            folder);
    return MUSTER_OK;
}

/* The folder is checked before it gets a lock file, and again when no other run can change it. */
muster_status run_folder_open(struct fleet_run *run, muster_error *error)
{
    const char *folder = run->options.out;
    if (strlen(folder) > MAX_FOLDER_LENGTH)
        return FAIL(error, MUSTER_INVALID, "--out: the path is too long");
    TRY(check_contents(run, error));
    struct run_path lock = path_of("%s/.lock", folder);
    folders_make_parents(lock.text, 0777);
    run->lock = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (run->lock < 0)
        return FAIL_FILE(error, "--out: cannot write in '%.300s'", folder);
    if (flock(run->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL(error, MUSTER_INVALID, "--out: another run is using '%.300s'", folder);
    return check_contents(run, error);
}

/* ---- Jobs */

struct run_path run_folder_job_name(const struct fleet_run *run, const struct fleet_job *job,
                                    const char *ending)
{
    return path_of("jobs/%02d-%s/%s.%s", job->id.round, job_kind_names[job->kind],
                   run->options.hosts.names[job->hosts[0]], ending);
}

struct run_path run_folder_job_path(const struct fleet_run *run, const struct fleet_job *job,
                                    const char *ending)
{
    return path_of("%s/%s", run->options.out, run_folder_job_name(run, job, ending).text);
}

struct run_path run_folder_result_path(const struct fleet_run *run, const struct fleet_job *job)
{
    return job->kind == JOB_ALONE ? path_of("%s/hosts/%s/accept.json", run->options.out,
                                            run->options.hosts.names[job->hosts[0]])
                                  : run_folder_job_path(run, job, "out");
}

void run_folder_forget_job(const struct fleet_run *run, const struct fleet_job *job)
{
    unlink(run_folder_job_path(run, job, "json").text);
    unlink(run_folder_job_path(run, job, "out").text);
    unlink(run_folder_result_path(run, job).text);
}

static json_t *hosts_of(const struct fleet_run *run, const struct fleet_job *job)
{
    json_t *names = json_array();
    for (int i = 0; i < job->host_count; i++)
        names = json_appended(names, json_string(run->options.hosts.names[job->hosts[i]]));
    return names;
}

muster_status run_folder_save_job(const struct fleet_run *run, const struct fleet_job *job,
                                  const struct job_outcome *outcome, const json_t *acceptance,
                                  muster_error *error)
{
    if (acceptance) {
        TRY(write_json(run_folder_result_path(run, job), acceptance, error));
        unlink(run_folder_job_path(run, job, "out").text);
    }
    json_t *record = json_pack("{s:o, s:s, s:b, s:i, s:o}", "hosts", hosts_of(run, job), "end",
                               end_names[outcome->end], "final", outcome->is_final, "status",
                               outcome->status, "reason", json_text(outcome->reason.text));
    const muster_status status = write_json(run_folder_job_path(run, job, "json"), record, error);
    json_decref(record);
    return status;
}

bool run_folder_load_job(const struct fleet_run *run, const struct fleet_job *job,
                         struct job_outcome *outcome)
{
    json_t *record = json_load_file(run_folder_job_path(run, job, "json").text, 0, NULL),
           *hosts = hosts_of(run, job);
    *outcome = (struct job_outcome){.is_final = json_is_true(json_object_get(record, "final")),
                                    .status = (int)json_field_number(record, "status"),
                                    .reason = phrase("%s", json_field_text(record, "reason"))};
    while (outcome->end < JOB_ENDS && !json_field_is(record, "end", end_names[outcome->end]))
        outcome->end++;
    const bool is_same =
        outcome->end < JOB_ENDS && json_equal(json_object_get(record, "hosts"), hosts);
    json_decref(record);
    json_decref(hosts);
    return is_same &&
           (outcome->end != END_DONE || access(run_folder_result_path(run, job).text, F_OK) == 0);
}
