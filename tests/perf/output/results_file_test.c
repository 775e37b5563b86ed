/* A results file stays valid whatever happens to the run, and harms no other file. */
#include "perf/output/results_file.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/perf/output/synthetic_results.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

static struct synthetic_run run;
static struct results_file *file;
static muster_error error;
static const struct summary passed = {.gate = OPTION_UNSET};

static void set_up(void)
{
    run = synthetic_run_create();
    signal(SIGXFSZ, SIG_IGN);
}

static void clean_up(void)
{
    results_file_close(file);
    temp_folder_remove();
}

TestSuite(perf_results_file, .timeout = 60, .init = set_up, .fini = clean_up);

static muster_status open_file(const char *name)
{
    results_file_close(file);
    return results_file_open(&file, saved_path(name), "x_perf", 0, NULL, &error);
}

static void begin(const char *name)
{
    cr_assert_eq(open_file(name), MUSTER_OK, "%s", error.text);
    cr_assert_eq(results_file_header(file, &run.options, "", run.rank_infos, 2, &error), MUSTER_OK);
}

static void add_rows(int count)
{
    for (int i = 0; i < count; i++)
        if (results_file_row(file, &run.result, &error) != MUSTER_OK)
            cr_assert_fail("%s", error.text);
}

static int count_rows(const char *name)
{
    if (strstr(name, ".csv"))
        return saved_csv(name);
    saved_json(name);
    cr_assert(json_is_array(saved_find("results")));
    return (int)json_array_size(saved_find("results"));
}

static void require_only(const char *name)
{
    cr_assert_eq(remove(saved_path(name)), 0);
    temp_folder_require_empty(opendir(temp_folder_path()));
}

static void require_unfinished(int rows, const char *errors)
{
    cr_assert_eq(count_rows("a.json"), rows);
    saved_require("muster.status", "'unfinished'");
    saved_require("errors", errors);
    cr_assert(!saved_find("out_of_bounds") && !saved_find("average_bus_bandwidth"));
}

Test(perf_results_file, no_path_means_no_file)
{
    cr_assert_eq(results_file_open(&file, NULL, "x_perf", 0, NULL, &error), MUSTER_OK);
    cr_assert(!file && !results_file_announcement(file));
    results_file_note(file, "a");
    results_file_error(file, "b");
    cr_assert_eq(results_file_header(file, &run.options, "", run.rank_infos, 2, &error), MUSTER_OK);
    cr_assert_eq(results_file_row(file, &run.result, &error), MUSTER_OK);
    cr_assert_eq(results_file_summary(file, &passed, &error), MUSTER_OK);
}

Test(perf_results_file, it_is_valid_at_every_step_and_passes_only_at_the_end)
{
    cr_assert_eq(open_file("a.json"), MUSTER_OK);
    require_unfinished(0, "['the run has not finished']");
    cr_assert_eq(results_file_header(file, &run.options, "", run.rank_infos, 2, &error), MUSTER_OK);
    for (int rows = 0; rows < 20; rows++) {
        require_unfinished(rows, "['the run has not finished']");
        add_rows(1);
    }
    cr_assert_eq(results_file_summary(file, &passed, &error), MUSTER_OK);
    cr_assert_eq(count_rows("a.json"), 20);
    saved_require("muster.status", "'passed'");
    require_only("a.json");
}

Test(perf_results_file, the_first_error_is_the_last_word)
{
    begin("a.json");
    add_rows(2);
    results_file_error(file, "lost");
    results_file_error(file, "later");
    add_rows(1);
    cr_assert_eq(results_file_summary(file, &passed, &error), MUSTER_OK);
    require_unfinished(2, "['lost']");
    require_only("a.json");
}

Test(perf_results_file, an_error_after_the_summary_takes_the_pass_back)
{
    begin("a.json");
    cr_assert_eq(results_file_summary(file, &passed, &error), MUSTER_OK);
    results_file_error(file, "lost");
    saved_json("a.json");
    saved_require("muster.status", "'unfinished'");
    saved_require("errors", "['lost']");
}

Test(perf_results_file, notes_beyond_the_limit_are_counted)
{
    begin("a.json");
    for (int i = 0; i < 70; i++)
        results_file_note(file, "again");
    saved_json("a.json");
    cr_assert_eq(json_array_size(saved_find("muster.notes")), 64);
    saved_require("muster.notes_omitted", "6");
}

Test(perf_results_file, taken_names_are_left_alone)
{
    temp_folder_write("a.JSON", "mine");
    cr_assert_eq(symlink("target", saved_path("a.JSON.0")), 0);
    begin("a.JSON");
    cr_assert_not_null(strstr(results_file_announcement(file), saved_path("a.JSON.1")));
    cr_assert_eq(count_rows("a.JSON.1"), 0);
    cr_assert_str_eq(saved_text("a.JSON"), "mine");
    cr_assert_neq(access(saved_path("target"), F_OK), 0);
}

Test(perf_results_file, a_moved_file_goes_on_and_its_successor_is_left_alone)
{
    begin("a.json");
    add_rows(1);
    cr_assert_eq(chdir(temp_folder_path()), 0);
    cr_assert_eq(rename("a.json", "b.json"), 0);
    temp_folder_write("a.json", "mine");
    add_rows(2);
    cr_assert_eq(count_rows("b.json"), 3);
    cr_assert_str_eq(saved_text("a.json"), "mine");
}

Test(perf_results_file, bad_names_are_refused_and_leave_nothing)
{
    cr_assert_eq(open_file("a.txt"), MUSTER_INVALID);
    cr_assert_not_null(strstr(error.text, ".json or .csv"));
    cr_assert_eq(open_file("a.json/"), MUSTER_INVALID);
    cr_assert_eq(open_file("absent/a.csv"), MUSTER_INVALID);
    cr_assert_not_null(strstr(error.text, "absent/a.csv': No such file"), "%s", error.text);
    temp_folder_require_empty(opendir(temp_folder_path()));
}

/* A write stops half way at this limit, as it does on a full disk. */
static void limit_files(rlim_t bytes)
{
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    setrlimit(RLIMIT_FSIZE, &limit);
}

static void run_out_of_space(const char *name, rlim_t room)
{
    begin(name);
    limit_files(room);
    int rows = 0;
    while (rows < 1000 && results_file_row(file, &run.result, &error) == MUSTER_OK)
        rows++;
    const muster_status status = results_file_summary(file, &passed, &error);
    limit_files(RLIM_INFINITY);
    cr_assert(status == MUSTER_SYSTEM && strstr(error.text, "File too large"));
    cr_assert(rows > 0 && count_rows(name) == rows);
    results_file_error(file, error.text);
    cr_assert_eq(count_rows(name), rows);
    require_only(name);
}

Test(perf_results_file, running_out_of_room_is_an_error_that_keeps_the_rows)
{
    for (rlim_t room = 4000; room < 4600; room += 37) {
        run_out_of_space("a.csv", room);
        run_out_of_space("a.json", room);
        saved_require("muster.status", "'unfinished'");
    }
}

Test(perf_results_file, no_room_at_the_start_leaves_no_file)
{
    limit_files(10);
    const muster_status status = open_file("a.json");
    limit_files(RLIM_INFINITY);
    cr_assert_eq(status, MUSTER_SYSTEM);
    temp_folder_require_empty(opendir(temp_folder_path()));
}
