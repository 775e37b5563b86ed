/* Keeping track of the files that a comparison reads. */
#include "tools/compare/run_files.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/list.h"

muster_status run_files_add(struct run_files *files, const char *path, muster_status status,
                            const muster_error *cause, muster_error *error)
{
    if (status != MUSTER_OK && status != MUSTER_INVALID)
        return FAIL(error, status, "%s", cause->text);
    const struct comparison_input input = {path, files->runs.count,
                                           status == MUSTER_OK ? (muster_error){""} : *cause};
    TRY(list_append(&files->inputs, &files->count, &input, sizeof input, error));
    files->unreadable_count += status != MUSTER_OK;
    return MUSTER_OK;
}

muster_status run_files_check(const struct run_files *files, bool is_fleet, muster_error *error)
{
    if (is_fleet && files->runs.count > 0 &&
        files->runs.count + files->unreadable_count >= MIN_FLEET)
        return MUSTER_OK;
    for (int i = 0; i < files->count; i++)
        if (files->inputs[i].unreadable.text[0])
            return FAIL(error, MUSTER_INVALID, "%s", files->inputs[i].unreadable.text);
    return MUSTER_OK;
}

void run_files_free(struct run_files *files)
{
    saved_runs_free(&files->runs);
    free(files->inputs);
}
