/* Reading the files that a report is made from. */
#include "tools/report/inputs.h"

#include <stdlib.h>

#include "common/error.h"
#include "formats/text_format.h"
#include "tools/json_fields.h"

enum { KNOWN_VERSION = 1 };

static muster_status check_version(const json_t *document, const char *format, muster_error *error)
{
    if (!json_is_number(json_object_get(document, "version")))
        return FAIL(error, MUSTER_INVALID, "its %s document has no version", format);
    if (json_field_number(document, "version") != KNOWN_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "it has version %g of %s, and this Muster reads only version %d",
                    json_field_number(document, "version"), format, KNOWN_VERSION);
    return MUSTER_OK;
}

static muster_status take_links(struct report_inputs *inputs, json_t *links, muster_error *error)
{
    TRY(check_version(links, "muster-links", error));
    if (inputs->links)
        return FAIL(error, MUSTER_INVALID,
                    "it holds links, as an earlier file does; a page shows one set");
    inputs->links = json_incref(links);
    return MUSTER_OK;
}

static muster_status take_acceptance(struct report_inputs *inputs, json_t *acceptance,
                                     muster_error *error)
{
    TRY(check_version(acceptance, "muster-accept", error));
    if (inputs->acceptance)
        return FAIL(error, MUSTER_INVALID,
                    "it is a second acceptance, and a page shows one; muster compare takes many");
    inputs->acceptance = json_incref(acceptance);
    json_t *links = json_object_get(acceptance, "links");
    return json_is_object(links) ? take_links(inputs, links, error) : MUSTER_OK;
}

/* Leaves `*document` NULL for a text that holds nothing but runs. */
static muster_status parse_document(const char *text, json_t **document, muster_error *error)
{
    if (!strchr("{[", text[strspn(text, " \t\n")]) ||
        !(strstr(text, "\"muster-accept\"") || strstr(text, "\"muster-links\"")))
        return MUSTER_OK;
    char *valid = text_format_utf8(text);
    if (!valid)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    json_error_t flaw;
    *document = json_loads(valid, 0, &flaw);
    free(valid);
    if (!*document)
        return FAIL(error, MUSTER_INVALID, "its JSON is broken or cut off at line %d, column %d",
                    flaw.line, flaw.column);
    return MUSTER_OK;
}

static muster_status take_document(struct report_inputs *inputs, json_t *document,
                                   muster_error *error)
{
    if (json_field_is(document, "format", "muster-accept"))
        return take_acceptance(inputs, document, error);
    if (json_field_is(document, "format", "muster-links"))
        return take_links(inputs, document, error);
    return FAIL(error, MUSTER_INVALID,
                "it holds an acceptance or links inside other JSON; give that document alone");
}

static muster_status take_runs(struct report_inputs *inputs, const char *path,
                               const struct saved_file *file, muster_status loaded,
                               muster_error *cause, muster_error *error)
{
    const muster_status status =
        loaded == MUSTER_OK ? saved_runs_parse(&inputs->others.runs, file->text, file->path, cause)
                            : loaded;
    muster_error named;
    return run_files_add(&inputs->others, path, saved_file_error(file->path, status, cause, &named),
                         &named, error);
}

muster_status report_inputs_add(struct report_inputs *inputs, const char *path, muster_error *error)
{
    struct saved_file file;
    json_t *document = NULL;
    muster_error cause;
    const muster_status loaded = saved_file_load(&file, path, &cause);
    muster_status status =
        loaded == MUSTER_OK ? parse_document(file.text, &document, &cause) : MUSTER_OK;
    const bool holds_runs = status == MUSTER_OK && !document;
    if (holds_runs)
        status = take_runs(inputs, path, &file, loaded, &cause, error);
    free(file.text);
    if (holds_runs)
        return status;
    if (status == MUSTER_OK)
        status = take_document(inputs, document, &cause);
    const bool is_acceptance = document == inputs->acceptance;
    json_decref(document);
    if (status != MUSTER_OK)
        return FAIL(error, status, "'%.200s': %s", file.path, cause.text);
    return is_acceptance
               ? saved_runs_from_json(&inputs->accepted_runs, inputs->acceptance, file.path, error)
               : MUSTER_OK;
}

void report_inputs_free(struct report_inputs *inputs)
{
    json_decref(inputs->acceptance);
    json_decref(inputs->links);
    saved_runs_free(&inputs->accepted_runs);
    run_files_free(&inputs->others);
}
