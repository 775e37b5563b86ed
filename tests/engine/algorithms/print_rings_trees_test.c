/* The rings and trees that NCCL_DEBUG=INFO shows. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "engine/algorithms/algorithm.h"
#include "tests/engine/plan/plan_fixture.h"

TestSuite(algorithms_log, .timeout = 60);

/* Each expected line is given without its prefix, and ends in a newline. */
static void expect_log(const char *job, int rank, const char *expected)
{
    FILE *file = tmpfile();
    cr_assert_not_null(file);
    const struct layout layout = islands_of(job);
    algorithms_log(&layout, rank, &(struct log){.level = LOG_INFO, .descriptor = fileno(file)});
    rewind(file);
    char line[1024];
    char text[4096] = "";
    for (size_t used = 0; used < sizeof text && fgets(line, sizeof line, file);)
        used += snprintf(text + used, sizeof text - used, "%s",
                         strstr(line, "INFO ") + strlen("INFO "));
    fclose(file);
    cr_expect(strstr(text, expected), "rank %d of %s logs:\n%s", rank, job, text);
}

Test(algorithms_log, a_rail_leader_names_its_neighbours_in_both_rings_and_both_trees)
{
    expect_log("4x2", 5,
               "Ring: 4 -> 5 -> 6\n"
               "Rail 1 ring: 3 <-> 5 <-> 7\n"
               "Rail 1 tree 0: parent 1, children 3 7\n"
               "Rail 1 tree 1: parent 3, children none\n");
    expect_log("4x2", 0, "Rail 0 tree 0: parent none, children 4\n");
}

Test(algorithms_log, a_rank_without_a_rail_says_so)
{
    expect_log(
        "1x3,1x2", 2,
        "Ring: 1 -> 2 -> 3\nRail: none; the first 2 of this island's 3 ranks hold the rails\n");
}

Test(algorithms_log, rank_0_gives_the_order_of_the_ring_and_shortens_a_long_one)
{
    expect_log("~2x3", 0, "Ring order: 0 2 4 | 1 3 5\nRing: 5 -> 0 -> 2\n");
    expect_log("1024x1", 0, " | 30 | 31 ... | 992 | 993 ");
    expect_log("1024x1", 0, " | 1022 | 1023\nRing: 1023 -> 0 -> 1\n");
}
