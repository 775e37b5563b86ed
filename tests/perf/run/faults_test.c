/* Wrong data, dead links and signals, with ranks as threads in host memory. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

TestSuite(perf_faults, .timeout = 240, .fini = command_clean_up);

/* A value is printed as "1.5 (0x3fc00000)". */
static uint64_t bits_after(const char *line, const char *word)
{
    const char *value = strstr(line, word);
    const char *bits = value ? strstr(value, "(0x") : NULL;
    REQUIRE(bits != NULL);
    return strtoull(bits + 1, NULL, 16);
}

/* The injected fault changes the top byte of the middle element. */
Test(perf_faults, wrong_data_is_reported_with_rank_offset_and_values)
{
    command_run(1, "MUSTER_FAULT=corrupt:2 " ALL_REDUCE_CPU " -g 3 -b 4000 -e 4000 -n 1 -c 3");
    const struct parsed_output *report = text_output_parse();
    REQUIRE(report->failed_checks == 6);
    REQUIRE(report->rows[0].halves[0].wrong == 3 && report->rows[0].halves[1].wrong == 3);
    REQUIRE(strstr(command.out, "# FAULT INJECTION: MUSTER_FAULT=corrupt:2"));
    REQUIRE(strstr(command.out, "Wrong data, in place: rank 2, byte offset 2000 in the output"));

    const char *line = strstr(command.out, "Wrong data, out of place: rank 2, byte offset 2000 in");
    REQUIRE(line != NULL);
    const uint64_t flipped = bits_after(line, "expected ") ^ bits_after(line, "found ");
    REQUIRE(flipped != 0 && (flipped & ~UINT64_C(0xff000000)) == 0);
}

Test(perf_faults, one_wrong_element_shows_with_every_type_and_operator)
{
    command_run(1, "MUSTER_FAULT=corrupt:0 " ALL_REDUCE_CPU " -g 2 -d all -o all -b 1K -e 1K -n 1");
    const struct parsed_output *report = text_output_parse();
    text_output_require_every_type_and_op(report, 1);
    for (const struct parsed_row *row = report->rows; row < report->rows + report->row_count; row++)
        REQUIRE(row->halves[0].wrong == 1 && row->halves[1].wrong == 1);
}

Test(perf_faults, sendrecv_finds_wrong_data)
{
    command_run(1, "MUSTER_FAULT=corrupt:1 " SENDRECV_CPU " -g 2 -b 1M -e 1M -n 1");
    REQUIRE(text_output_parse()->failed_checks == 1);
    REQUIRE(strstr(command.out, "rank 1, byte offset 524288 in the output"));
}

Test(perf_faults, a_dead_link_without_a_substitute_ends_the_run)
{
    command_run(3, "MUSTER_FAULT=link:1 " ALL_REDUCE_CPU " -g 2 -b 8 -e 8 --allow_degraded");
    REQUIRE(strstr(command.err, "the link from rank 1 to rank 0 failed its pattern test"));
    REQUIRE(occurrences(command.err, "\n") == 1 && !strstr(command.out, " OK"));
}

Test(perf_faults, forbidding_shared_memory_puts_one_hosts_ranks_on_the_network)
{
    command_run(0, "NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_P2P_DISABLE=1 "
                   "NCCL_SHM_DISABLE=1 " ALL_REDUCE_CPU " -g 2 -b 8 -e 8");
    text_output_require_clean(2, 1);
    REQUIRE(strstr(command.out, "All links use TCP") && strstr(command.out, "NCCL_SHM_DISABLE=1"));
}

Test(perf_faults, a_signal_ends_the_run_with_what_it_was_doing)
{
    for (int i = 0; i < 2; i++) {
        command_start(ALL_REDUCE_CPU " -g 3 " ENDLESS);
        kill(command.pid, i ? SIGTERM : SIGINT);
        command_finish(5);
        REQUIRE(command.status == 3);
        REQUIRE(strstr(command.err, i ? "by SIGTERM (while " : "by SIGINT (while "));
        REQUIRE(occurrences(command.err, "\n") == 1 && !strstr(command.out, " OK"));
    }
}

Test(perf_faults, a_reader_that_leaves_ends_the_run)
{
    command_run(0, "sh -c '{ " ALL_REDUCE_CPU " -g 2 -b 8 -e 1M -i 8; echo exit $? >&2; } | true'");
    REQUIRE(strstr(command.err, "Broken pipe") && strstr(command.err, "exit 3\n"));
}

/* A row that lasts longer than -T is no stall. */
Test(perf_faults, a_long_row_is_progress)
{
    command_start(ALL_REDUCE_CPU " -g 2 -T 2 " ENDLESS);
    clock_sleep(7 * NS_PER_S);
    kill(command.pid, SIGINT);
    command_finish(5);
    REQUIRE(strstr(command.err, "interrupted by SIGINT (while timing all_reduce of 65536 bytes"));
}

static DIR *open_in_command(const char *folder)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/root%s", command.pid, folder);
    DIR *opened = opendir(path);
    cr_assert_not_null(opened, "cannot open %s", path);
    return opened;
}

/* In a mount namespace these folders are the run's alone, and an open one outlives it. */
Test(perf_faults, nothing_but_flight_records_is_left_in_shared_memory_or_tmp)
{
    /* A sanitiser would create the folder that its options name for a log. */
    static const char private[] = "NCCL_RASP_DISABLE=1 ASAN_OPTIONS= UBSAN_OPTIONS= TMPDIR=/tmp "
                                  "unshare -rm sh -c 'cd \"$BUILD\" && "
                                  "mount -t tmpfs none /dev/shm && mount -t tmpfs none /tmp &&";
    command_run(0, "sh -c '\"$@\" || true' - env %s echo private'", private);
    if (strcmp(command.out, "private\n") != 0) {
        temp_folder_remove();
        cr_skip_test("needs user and mount namespaces");
    }
    for (int i = 0; i < 2; i++) {
        command_start("%s exec ./" ALL_REDUCE_CPU " -g 3 " ENDLESS "'", private);
        DIR *folders[] = {open_in_command("/dev/shm"), open_in_command("/tmp")};
        kill(command.pid, i ? SIGKILL : SIGINT);
        command_finish(5);
        command_require_ranks_gone(0);
        for (int j = 0; j < 2; j++)
            temp_folder_require_empty(folders[j]);
    }
}
