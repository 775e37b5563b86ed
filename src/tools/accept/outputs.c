/* The files that `muster accept` writes. None of them may leave an earlier pass standing. */
#include "tools/accept/outputs.h"

#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/report/page.h"
#include "tools/report/verdict_metrics.h"

/* ---- Prometheus */

enum { MAX_PARTS = 32 };

/* A check may have many subjects, and only the first sample of a label counts. */
static void add_checks(struct prometheus_file *file, const json_t *acceptance)
{
    prometheus_gauge(file, "check_passed", "1 if the required check passed, and otherwise 0.");
    const json_t *check;
    for (enum verdict verdict = VERDICT_FAIL; verdict >= VERDICT_PASS; verdict--)
        for (size_t i = 0; (check = json_field_item(acceptance, "checks", i)); i++)
            if (check_is_required(check) && page_verdict_of_check(check) == verdict)
                prometheus_sample(file, verdict == VERDICT_PASS, "check",
                                  json_field_text(check, "id"), NULL);
}

static void add_findings(struct prometheus_file *file, const json_t *acceptance)
{
    prometheus_gauge(file, "findings", "The number of parts at fault.");
    prometheus_sample(file, (double)json_field_count(acceptance, "findings"), NULL);
    prometheus_gauge(file, "finding", "1 for each of the first parts at fault.");
    const json_t *finding;
    for (size_t i = 0; i < MAX_PARTS && (finding = json_field_item(acceptance, "findings", i)); i++)
        prometheus_sample(file, 1, "check", json_field_text(finding, "check"), "outcome",
                          json_field_text(finding, "outcome"), "blame",
                          json_field_text(finding, "blame"), "part",
                          json_field_text(finding, "part"), NULL);
}

static void add_plateaus(struct prometheus_file *file, const json_t *acceptance)
{
    struct saved_runs runs = {0};
    (void)saved_runs_from_json(&runs, acceptance, "accept.json", &(muster_error){""});
    prometheus_gauge(file, "busbw_bytes_per_second", "The plateau of each sweep that passed.");
    for (size_t i = 0; i < runs.count; i++) {
        const struct saved_run *run = &runs.list[i];
        struct curves curves = {0};
        if (run->end == RUN_PASSED && curves_make(&curves, run, CURVE_BEST, NULL) == MUSTER_OK &&
            curves.count > 0)
            prometheus_sample(file, round(1e9 * curve_shape_of(curves.list).plateau), "collective",
                              run->collective, "engine", run->engine, NULL);
        curves_free(&curves);
    }
    saved_runs_free(&runs);
}

static muster_status write_metrics(const char *path, const json_t *acceptance, muster_error *error)
{
    struct prometheus_file file;
    TRY(verdict_metrics_open(&file, path, "muster_accept", acceptance, error));
    if (acceptance) {
        prometheus_gauge(&file, "duration_seconds", "How long the last run took.");
        prometheus_sample(&file, json_field_number(acceptance, "seconds"), NULL);
        add_checks(&file, acceptance);
        add_findings(&file, acceptance);
        add_plateaus(&file, acceptance);
    }
    return prometheus_close(&file, error);
}

muster_status accept_outputs_clear_metrics(const struct command_line *line, muster_error *error)
{
    const char *path = accept_options_metrics_path(line);
    return path ? write_metrics(path, NULL, error) : MUSTER_OK;
}

/* ---- The folder */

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

static const struct out_file files[OUT_FILES] = {
    {"accept.json", "\"muster-accept\"", out_folder_write_json},
    {"junit.xml", "name=\"muster accept\"", junit_write},
    {"report.html", "<p class=\"kind\">Muster acceptance<", write_page}};

struct marker_path {
    char text[PATH_MAX + sizeof ACCEPT_UNFINISHED_FILE];
};

static struct marker_path marker_path_of(const struct accept_outputs *outputs)
{
    struct marker_path path;
    snprintf(path.text, sizeof path.text, "%s/" ACCEPT_UNFINISHED_FILE, outputs->folder.path);
    return path;
}

/*
 * A marker that a killed check has left keeps its time. The lock is POSIX's, which the children
 * that read the counters do not inherit. Some file systems have no locks.
 */
static muster_status mark_unfinished(struct accept_outputs *outputs, double limit_seconds,
                                     muster_error *error)
{
    const struct marker_path path = marker_path_of(outputs);
    struct stat facts;
    const bool exists = lstat(path.text, &facts) == 0;
    if (exists && (!S_ISREG(facts.st_mode) || facts.st_size > 0))
        return FAIL(error, MUSTER_INVALID,
                    "--out: '%.300s' exists, and this command did not write it", path.text);
    const int marker = open(path.text, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (marker < 0)
        return FAIL_FILE(error, "--out: cannot create '%.300s'", path.text);
    if (fcntl(marker, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 &&
        (errno == EAGAIN || errno == EACCES)) {
        close(marker);
        return FAIL(error, MUSTER_INVALID, "--out: another muster accept is using '%.300s'",
                    outputs->folder.path);
    }
    const struct timespec end = {.tv_sec = time(NULL) + (time_t)ceil(limit_seconds)};
    if (!exists)
        (void)futimens(marker, (const struct timespec[]){end, end});
    outputs->marker = marker;
    outputs->is_marked = true;
    return MUSTER_OK;
}

muster_status accept_outputs_prepare(struct accept_outputs *outputs,
                                     const struct accept_options *options, muster_error *error)
{
    outputs->folder = (struct out_folder){options->out, files, .replaces = options->replaces};
    outputs->metrics = accept_options_metrics_path(options->line);
    if (!options->out)
        return MUSTER_OK;
    TRY(out_folder_prepare(&outputs->folder, error));
    return options->replaces ? mark_unfinished(outputs, options->limit_seconds, error) : MUSTER_OK;
}

/* Neither output may say PASS unless the other was written. */
muster_status accept_outputs_save(struct accept_outputs *outputs, const json_t *acceptance,
                                  muster_error *error)
{
    const bool passes = json_field_is(acceptance, "verdict", "PASS");
    const muster_status saved =
        outputs->folder.path ? out_folder_fill(&outputs->folder, acceptance, error) : MUSTER_OK;
    const muster_status written = outputs->metrics && (saved == MUSTER_OK || !passes)
                                      ? write_metrics(outputs->metrics, acceptance, error)
                                      : MUSTER_OK;
    if (outputs->is_marked && saved == MUSTER_OK && (written == MUSTER_OK || !passes)) {
        unlink(marker_path_of(outputs).text);
        close(outputs->marker);
        outputs->is_marked = false;
    }
    return written == MUSTER_OK ? saved : written;
}
