/* `muster fleet judge`: one verdict for a folder of many hosts' results. */
#include <limits.h>

#include "common/parse.h"
#include "common/sizes.h"
#include "tools/fleet/host_list.h"
#include "tools/fleet/output/output.h"
#include "tools/fleet/results/name_hosts.h"
#include "tools/fleet/results/read_folder.h"
#include "tools/fleet/subcommand.h"
#include "tools/json_fields.h"
#include "tools/judge/curves/regression.h"
#include "tools/readers/collective_name.h"
#include "tools/report/out_folder.h"

enum {
    FLAG_HOSTS,
    FLAG_PREVIOUS,
    FLAG_TOLERANCE,
    FLAG_COLLECTIVE,
    FLAG_DRAIN_LIST,
    FLAG_DRAIN_INCONCLUSIVE,
    FLAG_OUT,
    FLAG_PROMETHEUS,
    FLAGS
};

static const struct out_file out_files[OUT_FILES] = {
    {"fleet.json", "\"muster-fleet\"", out_folder_write_json},
    {"junit.xml", "name=\"muster fleet\"", fleet_junit_write},
    {"report.html", "<p class=\"kind\">Muster fleet<", fleet_page_write}};

/* ---- Judging */

static muster_status read_expected(const char *value, json_t **names, muster_error *error)
{
    struct host_list list = {0};
    const muster_status status = host_list_read(&list, "--hosts", value, error);
    *names = json_array();
    for (int i = 0; i < list.count; i++)
        *names = json_appended(*names, json_string(list.names[i]));
    host_list_free(&list);
    TRY(status);
    return *names ? MUSTER_OK : FAIL_MEMORY(error, "out of host memory");
}

/* Either folder may lie in the other. */
static muster_status read_folders(const char *folder, const char *const *values,
                                  struct fleet_results *results, struct fleet_results *previous,
                                  muster_error *error)
{
    struct folder_request request = {
        folder,
        {values[FLAG_PREVIOUS], values[FLAG_HOSTS], values[FLAG_PROMETHEUS]},
        values[FLAG_OUT],
        values[FLAG_COLLECTIVE]};
    if (request.skipped[1] && !strchr(request.skipped[1], '/'))
        request.skipped[1] = NULL;
    if (values[FLAG_PREVIOUS] && out_folder_is_same(values[FLAG_PREVIOUS], folder))
        return FAIL(error, MUSTER_INVALID, "--previous names the folder that is judged");
    TRY(fleet_read_folder(results, &request, error));
    request.folder = values[FLAG_PREVIOUS];
    request.skipped[0] = folder;
    return request.folder ? fleet_read_folder(previous, &request, error) : MUSTER_OK;
}

static muster_status judge(const char *folder, const char *const *values, json_t **judgement,
                           muster_error *error)
{
    struct speed_options options = {REGRESSION_DEFAULT_TOLERANCE, values[FLAG_TOLERANCE] != NULL};
    if (values[FLAG_TOLERANCE])
        TRY(parse_percent("--tolerance", values[FLAG_TOLERANCE], 0, 100, &options.tolerance,
                          error));
    TRY(collective_name_check("--collective", values[FLAG_COLLECTIVE], error));
    struct fleet_results results = {0}, previous = {0};
    json_t *expected = NULL;
    muster_status status =
        values[FLAG_HOSTS] ? read_expected(values[FLAG_HOSTS], &expected, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = read_folders(folder, values, &results, &previous, error);
    if (expected) {
        json_decref(results.expected);
        results.expected = expected;
    }
    if (status == MUSTER_OK)
        status = fleet_name_hosts(&results, &previous, error);
    if (status == MUSTER_OK)
        status = fleet_judge(&results, &previous, options, judgement, error);
    fleet_results_free(&results);
    fleet_results_free(&previous);
    return status;
}

/* ---- Links to the hosts' own pages */

/* Both paths are absolute and resolved. */
static json_t *path_between(const char *folder, const char *file)
{
    size_t shared = 0, i = 0;
    for (; folder[i] && folder[i] == file[i]; i++)
        shared = file[i] == '/' ? i : shared;
    shared = !folder[i] && file[i] == '/' ? i : shared;
    char path[3 * PATH_MAX], *end = path;
    for (const char *at = folder + shared; *at; at++)
        end = *at == '/' && at[1] ? stpcpy(end, "../") : end;
    stpcpy(end, file + shared + 1);
    return json_text(path);
}

static json_t *page_of(const json_t *host, const char *folder, const char *out)
{
    const char *acceptance = json_field_text(host, "acceptance");
    const char *name = strrchr(acceptance, '/') ? strrchr(acceptance, '/') + 1 : acceptance;
    char path[PATH_MAX], page[PATH_MAX];
    snprintf(path, sizeof path, "%s/%.*sreport.html", folder, (int)(name - acceptance), acceptance);
    return *out && strcmp(name, "accept.json") == 0 && realpath(path, page)
               ? path_between(out, page)
               : json_null();
}

static json_t *with_pages(json_t *judgement, const char *folder, const char *out)
{
    char resolved[PATH_MAX];
    if (!out || !realpath(out, resolved))
        resolved[0] = '\0';
    json_t *host;
    for (size_t i = 0; (host = json_array_get(json_object_get(judgement, "hosts"), i)); i++)
        judgement = json_unless_failed(
            judgement, json_object_set_new(host, "page", page_of(host, folder, resolved)));
    return judgement;
}

/* ---- The command */

static muster_status judge_and_save(const struct command_line *line, const char *folder,
                                    const char *const *values, json_t **document,
                                    muster_error *error)
{
    struct out_folder out = {values[FLAG_OUT], out_files, .replaces = true};
    if (values[FLAG_PROMETHEUS])
        TRY(fleet_metrics_write(values[FLAG_PROMETHEUS], NULL, error));
    if (line->json && (values[FLAG_DRAIN_LIST] || values[FLAG_DRAIN_INCONCLUSIVE]))
        return FAIL(error, MUSTER_INVALID, "give either --json or a drain list");
    json_t *judgement;
    TRY(judge(folder, values, &judgement, error));
    const muster_status status = out.path ? out_folder_prepare(&out, error) : MUSTER_OK;
    *document = command_json(line, with_pages(judgement, folder, out.path));
    TRY(status);
    if (!*document)
        return FAIL_MEMORY(error, "out of host memory");
    TRY(out.path ? out_folder_fill(&out, *document, error) : MUSTER_OK);
    return values[FLAG_PROMETHEUS] ? fleet_metrics_write(values[FLAG_PROMETHEUS], *document, error)
                                   : MUSTER_OK;
}

/* `values` has this command's flags, and `line` may be that of another command. */
static enum exit_status judge_and_print(const struct command_line *line, const char *folder,
                                        const char *const *values)
{
    json_t *document = NULL;
    muster_error error;
    muster_status status = judge_and_save(line, folder, values, &document, &error);
    enum exit_status verdict = verdict_exit_status(fleet_verdict_of(document));
    if (status == MUSTER_OK && line->json)
        verdict = command_print_json(line, json_incref(document), verdict);
    else if (status == MUSTER_OK && (values[FLAG_DRAIN_LIST] || values[FLAG_DRAIN_INCONCLUSIVE]))
        fleet_print_drain_list(document, values[FLAG_DRAIN_INCONCLUSIVE] ? VERDICT_INCONCLUSIVE
                                                                         : VERDICT_FAIL);
    else if (status == MUSTER_OK)
        status = fleet_print(document, &error);
    json_decref(document);
    return status == MUSTER_OK ? verdict : command_fail(line, status, &error);
}

enum exit_status fleet_judge_run_folder(const struct command_line *line, const char *folder)
{
    return judge_and_print(line, folder, (const char *const[FLAGS]){[FLAG_OUT] = folder});
}

static enum exit_status run(const struct command_line *line)
{
    return judge_and_print(line, *line->operands, line->values);
}

static void clear_metrics(const struct command_line *line)
{
    if (line->values[FLAG_PROMETHEUS])
        (void)fleet_metrics_write(line->values[FLAG_PROMETHEUS], NULL, NULL);
}

static const struct command_flag flags[FLAGS] = {
    [FLAG_HOSTS] = {"hosts", "LIST", "those that must have a result, as gpu[001-200] or a file", 0},
    [FLAG_PREVIOUS] = {"previous", "DIR", "earlier results, to compare each host with its past", 0},
    [FLAG_TOLERANCE] = {"tolerance", "PERCENT", "how much slower a plateau may be; 5", 0},
    [FLAG_COLLECTIVE] = {"collective", "NAME", "that of logs which leave it open", 0},
    [FLAG_DRAIN_LIST] = {"drain-list", NULL, "print only 'host reason' for each host that fails",
                         0},
    [FLAG_DRAIN_INCONCLUSIVE] = {"drain-inconclusive", NULL,
                                 "the same for each host that does not pass", 0},
    [FLAG_OUT] = {"out", "DIR", "also write fleet.json, junit.xml and report.html there", 0},
    [FLAG_PROMETHEUS] = {"prometheus", "FILE", "also write gauges for node_exporter there", 0},
};

const struct subcommand fleet_judge_command = {
    .name = "fleet judge",
    .operand = "DIR",
    .summary = "Judges a folder of results, host by host",
    .details =
        "It reads all results below DIR: those of muster accept, links, burn and fleet run, and\n"
        "the logs, JSON and CSV of Muster's benchmarks and of nccl-tests. Each host is also\n"
        "compared with its peers, as by muster compare --fleet.\n"
        "\n"
        "  muster fleet judge results --hosts 'gpu[001-200]' --previous last-week --out page\n"
        "  muster fleet judge results --drain-list\n"
        "\n"
        "Exit status: 0 PASS; 1 FAIL, as when a host is missing or a file cannot be read; 2 bad\n"
        "usage, or DIR holds no result; 3 INCONCLUSIVE.\n",
    .flags = flags,
    .flag_count = FLAGS,
    .run = run,
    .on_refusal = clear_metrics,
};
