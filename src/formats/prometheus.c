/*
 * Prometheus' text format, version 0.0.4.
 *
 * The textfile collector reads every *.prom file at each scrape, so a draft has another name. The
 * collector refuses a file whose samples have timestamps, so the time is a gauge of its own.
 */
#include "formats/prometheus.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/error.h"
#include "formats/json_build.h"

static bool is_earlier_file(const char *path, const char *prefix)
{
    const muster_error expected = phrase("# HELP %s_timestamp_seconds ", prefix);
    muster_error found = {""};
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    const size_t length = fread(found.text, 1, strlen(expected.text), stream);
    fclose(stream);
    return length == 0 || strcmp(found.text, expected.text) == 0;
}

muster_status prometheus_open(struct prometheus_file *file, const char *path, const char *prefix,
                              muster_error *error)
{
    struct stat earlier;
    const bool exists = lstat(path, &earlier) == 0;
    if (!*path)
        return FAIL(error, MUSTER_INVALID, "the name of the file for Prometheus is empty");
    if (exists && !(S_ISREG(earlier.st_mode) && is_earlier_file(path, prefix)))
        return FAIL(error, MUSTER_INVALID,
                    "'%.300s' exists, and is not a file of %s metrics; name another file", path,
                    prefix);
    *file = (struct prometheus_file){.path = path, .prefix = prefix};
    file->stream = temporary_open_draft(&file->draft, path);
    if (!file->stream) {
        const muster_status status = FAIL_FILE(error, "cannot create a file beside '%.300s'", path);
        unlink(path);
        return status;
    }
    /* node_exporter runs as another user, whom a strict umask would keep out. */
    (void)fchmod(fileno(file->stream), exists ? earlier.st_mode & 0777 : 0644);
    file->series = json_object();
    prometheus_gauge(file, "timestamp_seconds", "When this file was written, in Unix time.");
    prometheus_sample(file, (double)time(NULL), NULL);
    return MUSTER_OK;
}

void prometheus_gauge(struct prometheus_file *file, const char *name, const char *help)
{
    fprintf(file->stream, "# HELP %s_%s %s\n# TYPE %s_%s gauge\n", file->prefix, name, help,
            file->prefix, name);
    file->gauge = name;
    json_object_clear(file->series);
}

static bool write_label_value(FILE *stream, const char *value)
{
    char *valid = text_format_utf8(value);
    if (!valid)
        return false;
    size_t length = strnlen(valid, PROMETHEUS_MAX_LABEL_BYTES);
    while ((valid[length] & 0xc0) == 0x80)
        length--;
    for (size_t i = 0; i < length; i++) {
        if (strchr("\\\"\n", valid[i]))
            fputc('\\', stream);
        fputc(valid[i] == '\n' ? 'n' : valid[i], stream);
    }
    free(valid);
    return true;
}

/* Returns a text from malloc, or NULL. */
static char *format_labels(va_list labels)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    bool fine = true, has_any = false;
    for (const char *name; (name = va_arg(labels, const char *));) {
        const char *value = va_arg(labels, const char *);
        if (!value || !*value)
            continue;
        fprintf(stream, "%c%s=\"", has_any ? ',' : '{', name);
        fine &= write_label_value(stream, value);
        fputc('"', stream);
        has_any = true;
    }
    fputs(has_any ? "}" : "", stream);
    fine &= !ferror(stream);
    if (fclose(stream) == 0 && fine)
        return text;
    free(text);
    return NULL;
}

void prometheus_sample(struct prometheus_file *file, double value, ...)
{
    va_list arguments;
    va_start(arguments, value);
    char *labels = format_labels(arguments);
    va_end(arguments);
    if (!labels || !json_object_get(file->series, labels)) {
        file->series = json_with(file->series, labels, json_true());
        fprintf(file->stream, "%s_%s%s ", file->prefix, file->gauge, labels ? labels : "");
        if (isfinite(value))
            fprintf(file->stream, "%.15g\n", value);
        else
            fputs(isnan(value) ? "NaN\n" : value > 0 ? "+Inf\n" : "-Inf\n", file->stream);
    }
    free(labels);
}

muster_status prometheus_close(struct prometheus_file *file, muster_error *error)
{
    const bool is_whole = file->series != NULL;
    json_decref(file->series);
    if (temporary_close_draft(&file->draft, file->stream, is_whole ? file->path : NULL))
        return MUSTER_OK;
    const muster_status status = is_whole ? FAIL_ERRNO(error, "cannot write '%.300s'", file->path)
                                          : FAIL_MEMORY(error, "out of host memory");
    unlink(file->path);
    return status;
}
