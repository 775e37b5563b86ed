/* What `muster check` reads: any references and any run that it accepts can be judged and printed.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "tools/check/print.h"

static bool is_usable(const struct user_references *references, const struct reference *row)
{
    const struct system_spec system = {row->gpu, row->gpus_per_host, .hosts = row->max_hosts};
    json_t *entry = reference_json(row, true);
    bool usable = entry != NULL;
    json_decref(entry);
    for (uint64_t bytes = 1; bytes < GIB * GIB; bytes *= 16) {
        const struct expected_busbw expected =
            expected_busbw_at(references, &system, row->collective, bytes, true);
        usable &= isfinite(expected.busbw) && expected.fails_below >= 0 &&
                  expected.fails_below <= expected.needed;
    }
    return usable;
}

static void check_runs(const char *text)
{
    static const struct run_check_options options[] = {
        {0}, {.system = {"GB200", 4, .nics = 4, .nic_gbps = 400}}};
    struct saved_runs runs = {0};
    (void)saved_runs_parse(&runs, text, "input", NULL);
    for (size_t i = 0; i < runs.count * COUNT_OF(options); i++) {
        struct run_check check;
        if (run_check_make(&check, &runs.list[i % runs.count], &options[i / runs.count], NULL) !=
            MUSTER_OK)
            continue;
        json_t *entry = run_check_json(&check);
        if (!entry || (check.verdict == VERDICT_PASS && check.speed.sizes == 0))
            abort();
        json_decref(entry);
    }
    saved_runs_free(&runs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct user_references references;
    char *text = strndup((const char *)data, size);
    check_runs(text);
    if (user_references_parse(&references, text, NULL) == MUSTER_OK)
        for (int i = 0; i < references.count; i++)
            if (!is_usable(&references, &references.list[i]))
                abort();
    user_references_free(&references);
    return 0;
}
