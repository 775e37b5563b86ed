/* A slow group among fast ones: in the output, at the gate, and when the files are read again. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"
#include "tools/readers/saved_run.h"

#define SAYS(words) REQUIRE(strstr(command.out, words))

TestSuite(mpi_groups, .timeout = 240, .fini = command_clean_up);

/* Each operation of the second pair takes 50 ms. With -a 2, the table shows only the first pair. */
static void run(int status, const char *variables, const char *file)
{
    command_run(status,
                "NCCL_TESTS_SPLIT='DIV 1' MUSTER_FAULT=slow:3:50000 %s " MPIRUN
                " -np 2 " ALL_REDUCE_CPU
                " -g 2 -a 2 -b 32K -e 64K -f 2 -n 1 -w 0 -c 1 -J \"$TMPDIR/%s\"",
                variables, file);
}

/* Requires the rows that the readers take from a file to be those of the slow group. */
static void require_slow_rows(const char *file, size_t first)
{
    struct saved_runs runs = {0};
    muster_error error;
    cr_assert_eq(saved_runs_read(&runs, saved_path(file), &error), MUSTER_OK, "%s", error.text);
    REQUIRE(runs.count == 1 && runs.list->row_count == 2);
    REQUIRE(strncmp(runs.list->group_note.text, "group 1", 7) == 0);
    for (size_t row = first; row < 2; row++)
        REQUIRE(runs.list->rows[row].placements[1].time_us > 25000);
    saved_runs_free(&runs);
}

Test(mpi_groups, a_slow_group_is_named_and_misses_the_gate)
{
    require_mpi();
    run(1, "NCCL_TESTS_MIN_BW=0.004", "a.json");
    REQUIRE(text_output_require_clean(4, 2)->average > 0.004);
    SAYS(" FAILED\n# Latency floor");
    SAYS("# Slowest group: 1 (2 ranks, from rank 2 at ");
    SAYS("# Test failure: the average of group 1 is below 0.9 of NCCL_TESTS_MIN_BW");
    REQUIRE(occurrences(command.out, "     Group       ") == 2);
    saved_json("a.json");
    saved_require("muster.summary.slowest_group.first_rank", "2");
    saved_require("average_bus_bandwidth.okay", "'false'");
    REQUIRE(saved_real("results.0.muster.groups.1.out_of_place.time") > 25000);
    REQUIRE(saved_real("results.0.muster.groups.0.out_of_place.time") ==
            saved_real("results.0.out_of_place.time"));
    require_slow_rows("a.json", 0);
    temp_folder_write("a.log", command.out);
    require_slow_rows("a.log", 1);
}

Test(mpi_groups, csv_names_the_slowest_group_and_has_lines_for_groups_on_request)
{
    require_mpi();
    run(0, "", "a.csv");
    REQUIRE(saved_csv("a.csv") == 2 && strcmp(saved_field(1, "slowest_group"), "1") == 0);
    require_slow_rows("a.csv", 0);
    run(0, "NCCL_TESTS_SPLIT_VERBOSE=1", "b.csv");
    REQUIRE(occurrences(command.out, "     Group       ") == 4);
    REQUIRE(saved_csv("b.csv") == 6 && strcmp(saved_field(4, "group"), "1") == 0);
    REQUIRE(strcmp(saved_field(5, "status"), "passed") == 0);
    require_slow_rows("b.csv", 0);
    temp_folder_write("b.log", command.out);
    require_slow_rows("b.log", 0);
}
