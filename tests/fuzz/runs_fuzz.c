/* Saved runs: whatever is accepted has clean texts, and can be compared as a fleet. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "tools/compare/display.h"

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
    require((run->end == ENDED_WELL) == (run->reason.text[0] == '\0'));
    for (size_t i = 0; i < run->row_count; i++)
        for (int half = 0; half < 2; half++)
            require(run->rows[i].halves[half].wrong <= 0 || run->end == ENDED_FAILED);
}

static void require_comparable(struct comparison *comparison)
{
    comparison->file_ends = malloc(sizeof *comparison->file_ends);
    *comparison->file_ends = comparison->runs.count;
    require(comparison_make(comparison, NULL) == MUSTER_OK);
    for (size_t i = 0; i < comparison->contender_count; i++)
        require(isfinite(comparison->contenders[i].shape.plateau) &&
                isfinite(comparison->contenders[i].shape.spread));
    json_t *document = display_comparison_json(comparison);
    require(document != NULL);
    json_decref(document);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *const paths[] = {"input"};
    struct comparison comparison = {.paths = paths, .file_count = 1, .is_fleet = true};
    char *text = strndup((const char *)data, size);
    muster_error error;
    for (int copy = 0; copy < LEAST_FLEET; copy++)
        if (saved_runs_parse(&comparison.runs, text, *paths, &error) != MUSTER_OK)
            break;
    for (size_t i = 0; i < comparison.runs.count; i++)
        require_clean(&comparison.runs.list[i]);
    if (comparison.runs.count > 0)
        require_comparable(&comparison);
    comparison_free(&comparison);
    free(text);
    return 0;
}
