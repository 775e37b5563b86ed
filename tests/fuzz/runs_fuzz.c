/* Saved runs: whatever is accepted has clean texts, and can be compared. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "tools/compare/print.h"
#include "tools/compare/run_files.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void require_clean(const struct saved_run *run)
{
    const char *const texts[] = {run->source,         run->collective, run->engine,
                                 run->engine_version, run->gpu,        run->reason.text,
                                 run->acceptance,     run->host};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        json_t *valid = json_string(texts[i]);
        require(valid != NULL);
        json_decref(valid);
        for (const char *letter = texts[i]; *letter; letter++)
            require(!iscntrl((unsigned char)*letter));
    }
    require((run->end == RUN_PASSED) == (run->reason.text[0] == '\0'));
    for (size_t i = 0; i < run->row_count; i++)
        for (int half = 0; half < 2; half++)
            require(run->rows[i].placements[half].wrong <= 0 || run->end == RUN_FAILED);
}

static void require_comparable(const struct run_files *files, bool is_fleet)
{
    const struct comparison_request request = {&files->runs, files->inputs, files->count, is_fleet,
                                               .tolerance = REGRESSION_DEFAULT_TOLERANCE};
    struct comparison comparison;
    require(comparison_make(&comparison, &request, NULL) == MUSTER_OK);
    for (size_t i = 0; i < comparison.curve_count; i++)
        require(isfinite(comparison.curves[i].shape.plateau) &&
                isfinite(comparison.curves[i].shape.spread));
    json_t *document = comparison_json(&comparison);
    require(document != NULL);
    json_decref(document);
    comparison_free(&comparison);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct run_files files = {0};
    char *text = strndup((const char *)data, size);
    for (int copy = 0; copy < MIN_FLEET; copy++) {
        muster_error cause;
        const muster_status status = saved_runs_parse(&files.runs, text, "input", &cause);
        require(run_files_add(&files, "input", status, &cause, NULL) == MUSTER_OK);
    }
    for (size_t i = 0; i < files.runs.count; i++)
        require_clean(&files.runs.list[i]);
    require_comparable(&files, true);
    require_comparable(&files, false);
    run_files_free(&files);
    free(text);
    return 0;
}
