/* `muster check`: whether saved runs are normal for their systems, without a baseline. */
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "tools/check/print.h"
#include "tools/command.h"
#include "tools/readers/collective_name.h"
#include "topology/gpu_model.h"

enum { MAX_COUNT = 32768, MAX_NIC_GBPS = 6400 };
enum {
    FLAG_NICS,
    FLAG_GPU,
    FLAG_HOSTS,
    FLAG_GPUS_PER_HOST,
    FLAG_NVLINK_HOSTS,
    FLAG_COLLECTIVE,
    FLAG_RING,
    FLAG_REFERENCES,
    FLAG_LIST
};

struct check_results {
    json_t *runs;
    json_t *unreadable; /* a message for each such file */
    int counts[VERDICTS];
    enum verdict verdict;
};

static muster_status read_count(const char *name, const char *text, int *count, muster_error *error)
{
    int64_t value = 0;
    if (text)
        TRY(parse_integer(name, text, 1, MAX_COUNT, &value, error));
    *count = (int)value;
    return MUSTER_OK;
}

static muster_status read_nics(const char *text, struct system_spec *system, muster_error *error)
{
    char count[16];
    const size_t length = strcspn(text, "xX");
    snprintf(count, sizeof count, "%.*s", (int)size_min(length, sizeof count), text);
    if (!text[length] || read_count("--nics", count, &system->nics, NULL) != MUSTER_OK ||
        parse_number("--nics", text + length + 1, 1, MAX_NIC_GBPS, &system->nic_gbps, NULL) !=
            MUSTER_OK)
        return parse_invalid("--nics", text,
                             "the number of NICs in a host and the Gb/s of each, such as 8x400",
                             error);
    return MUSTER_OK;
}

static muster_status read_options(struct run_check_options *options,
                                  struct user_references *references, const char *const *values,
                                  muster_error *error)
{
    struct system_spec *system = &options->system;
    const struct gpu_model *model;
    *options = (struct run_check_options){references, {.gpu = values[FLAG_GPU]}, values[FLAG_RING]};
    TRY(read_count("--hosts", values[FLAG_HOSTS], &system->hosts, error));
    TRY(read_count("--gpus-per-host", values[FLAG_GPUS_PER_HOST], &system->gpus_per_host, error));
    TRY(read_count("--nvlink-hosts", values[FLAG_NVLINK_HOSTS], &system->nvlink_hosts, error));
    if (values[FLAG_NICS])
        TRY(read_nics(values[FLAG_NICS], system, error));
    TRY(collective_name_check("--collective", values[FLAG_COLLECTIVE], error));
    if (values[FLAG_REFERENCES])
        return user_references_read(references, values[FLAG_REFERENCES], error);
    return system->gpu ? gpu_model_parse(system->gpu, &model, error) : MUSTER_OK;
}

static enum exit_status list_references(const struct command_line *line,
                                        const struct user_references *users)
{
    json_t *list = json_array();
    if (!line->json)
        printf(REFERENCES_FORMAT " 1\n%s", users->count ? "# Your own references\n" : "");
    for (int i = 0; i < users->count + (int)published_reference_count; i++) {
        const struct reference *row =
            i < users->count ? &users->list[i] : &published_references[i - users->count];
        list = json_appended(list, reference_json(row, i < users->count));
        if (!line->json && i == users->count)
            puts("# Published figures of NCCL, in GB/s of busbw. The sources are on GitHub.");
        if (!line->json)
            reference_print_line(stdout, row);
    }
    if (line->json)
        return command_print_json(line, json_pack("{s:o}", "references", list), EXIT_PASSED);
    json_decref(list);
    return EXIT_PASSED;
}

/* A file that cannot be read does not keep the others from being judged. */
static muster_status check_file(struct check_results *results, const char *path,
                                const struct command_line *line,
                                const struct run_check_options *options, muster_error *error)
{
    struct saved_runs runs = {0};
    muster_status status = saved_runs_read(&runs, path, error);
    if (status == MUSTER_INVALID) {
        command_fail(line, status, error);
        results->unreadable = json_appended(results->unreadable, json_text(error->text));
        results->verdict = verdict_worse(results->verdict, VERDICT_INCONCLUSIVE);
        status = MUSTER_OK;
    }
    collective_name_set_default(&runs, line->values[FLAG_COLLECTIVE]);
    for (size_t i = 0; status == MUSTER_OK && i < runs.count; i++) {
        struct run_check check;
        status = run_check_make(&check, &runs.list[i], options, error);
        if (status != MUSTER_OK)
            break;
        results->runs = json_appended(results->runs, run_check_json(&check));
        results->counts[check.verdict]++;
        results->verdict = verdict_worse(results->verdict, check.verdict);
    }
    saved_runs_free(&runs);
    if (status == MUSTER_OK && (!results->runs || !results->unreadable))
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return status;
}

static void print_results(const struct check_results *results)
{
    const size_t runs = json_array_size(results->runs);
    const size_t unreadable = json_array_size(results->unreadable);
    for (size_t i = 0; i < runs; i++) {
        const json_t *lines = json_object_get(json_array_get(results->runs, i), "text");
        for (size_t j = 0; j < json_array_size(lines); j++)
            printf("%s%s\n", j ? "  " : "", json_string_value(json_array_get(lines, j)));
    }
    if (runs == 0 || runs + unreadable == 1)
        return;
    printf("\n%s: %d passed, %d failed, %d inconclusive", verdict_names[results->verdict],
           results->counts[VERDICT_PASS], results->counts[VERDICT_FAIL],
           results->counts[VERDICT_INCONCLUSIVE]);
    if (unreadable)
        printf(", and %zu file%s could not be read", unreadable, unreadable == 1 ? "" : "s");
    putchar('\n');
}

static enum exit_status check_files(const struct command_line *line,
                                    const struct run_check_options *options)
{
    struct check_results results = {json_array(), json_array(), .verdict = VERDICT_SKIPPED};
    muster_error error;
    muster_status status = MUSTER_OK;
    for (char **path = line->operands; *path && status == MUSTER_OK; path++)
        status = check_file(&results, *path, line, options, &error);
    enum exit_status exit_status =
        json_array_size(results.unreadable) && results.verdict != VERDICT_FAIL
            ? EXIT_BAD_USAGE
            : verdict_exit_status(results.verdict);
    if (status != MUSTER_OK)
        exit_status = command_fail(line, status, &error);
    else if (line->json)
        exit_status = command_print_json(line,
                                         json_pack("{s:s, s:O, s:O}", "verdict",
                                                   verdict_names[results.verdict], "runs",
                                                   results.runs, "unreadable", results.unreadable),
                                         exit_status);
    else
        print_results(&results);
    json_decref(results.runs);
    json_decref(results.unreadable);
    return exit_status;
}

static enum exit_status run(const struct command_line *line)
{
    struct user_references references = {0};
    struct run_check_options options;
    muster_error error;
    const bool lists = line->values[FLAG_LIST] != NULL;
    muster_status status = read_options(&options, &references, line->values, &error);
    if (status == MUSTER_OK && lists == (*line->operands != NULL))
        status = FAIL(&error, MUSTER_INVALID, "give either logs or --list; see --help");
    const enum exit_status exit_status = status != MUSTER_OK ? command_fail(line, status, &error)
                                         : lists             ? list_references(line, &references)
                                                             : check_files(line, &options);
    user_references_free(&references);
    return exit_status;
}

static const struct command_flag flags[] = {
    [FLAG_NICS] = {"nics", "COUNTxGBPS", "the NICs of one host and the Gb/s of each, as in 8x400",
                   0},
    [FLAG_GPU] = {"gpu", "MODEL", "for logs that do not name a known model", 0},
    [FLAG_HOSTS] = {"hosts", "N", "for logs that do not list all ranks", 0},
    [FLAG_GPUS_PER_HOST] = {"gpus-per-host", "N", "likewise", 0},
    [FLAG_NVLINK_HOSTS] = {"nvlink-hosts", "N",
                           "in one NVLink domain; 18 for GB200 and GB300, else 1", 0},
    [FLAG_COLLECTIVE] = {"collective", "NAME", "for logs that leave it open", 0},
    [FLAG_RING] = {"ring", NULL, "a ring was meant, so expect no gain from NVLS or a tree", 0},
    [FLAG_REFERENCES] = {"references", "FILE", "your own figures, which take precedence", 0},
    [FLAG_LIST] = {"list", NULL, "print the references, in the format of that file", 0},
};

const struct subcommand check_command = {
    .name = "check",
    .operand = "LOG...",
    .takes_many_operands = true,
    .summary = "Says whether saved runs are as fast as their systems should be",
    .details =
        "Each file is the log or JSON of a benchmark of nccl-tests or Muster. Its runs are\n"
        "compared with published figures, and across hosts with the rated speed of the NICs.\n\n"
        "  muster check all_reduce.log\n"
        "  muster check --nics 8x400 16-hosts.log\n"
        "  muster check --references ours.txt node*.log\n\n"
        "Exit status: 0 all runs are normal; 1 a run is too slow, failed or did not finish;\n"
        "2 bad usage, or an unreadable file; 3 a run has no reference, or cannot be judged.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
