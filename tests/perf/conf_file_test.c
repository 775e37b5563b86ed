/* NCCL's files of settings. */
#include <stdlib.h>
#include <string.h>

#include "common/conf_file.h"
#include "tests/common/folder.h"
#include "tests/perf/command.h"

TestSuite(perf_conf_file, .timeout = 60, .fini = command_clean_up);

Test(perf_conf_file, the_environment_wins_and_then_the_users_file)
{
    muster_error taken, error;
    folder_write("etc/nccl.conf", "# NCCL_DEBUG=INFO\nNCCL_IB_TC=106\nNCCL_IB_SL=3\nPATH=/x\n"
                                  "NCCL_PXN_C2C=a=b\nrubbish\nNCCL_IB_HCA==mlx5_1");
    folder_write(".nccl.conf", "\xef\xbb\xbfNCCL_IB_SL = 5\r\n");
    clearenv();
    setenv("HOME", folder_path(), 1);
    setenv("NCCL_IB_TC", "7", 1);
    cr_assert_eq(conf_files_load(folder_path(), &taken, &error), MUSTER_OK, "%s", error.text);
    cr_expect_str_eq(getenv("NCCL_IB_TC"), "7");
    cr_expect_str_eq(getenv("NCCL_IB_SL"), "5");
    cr_expect_str_eq(getenv("NCCL_IB_HCA"), "=mlx5_1");
    cr_expect(!getenv("NCCL_DEBUG") && !getenv("PATH"));
    cr_expect(strstr(taken.text, "/.nccl.conf sets NCCL_IB_SL; ") &&
                  strstr(taken.text, "/etc/nccl.conf sets NCCL_PXN_C2C NCCL_IB_HCA"),
              "%s", taken.text);
}

Test(perf_conf_file, programs_obey_it_and_name_the_line_of_a_bad_value)
{
    folder_write("good", "NCCL_ALGO=Tree\n");
    folder_write("bad", "\nNCCL_P2P_LEVEL=near\n");
    command_run(0, "NCCL_CONF_FILE=$TMPDIR/good " ALL_REDUCE_CPU " -g 2 -b 8 -e 8");
    REQUIRE(strstr(command.out, "/good sets NCCL_ALGO\n") && strstr(command.out, "Method: tree/"));
    REQUIRE(!strstr(command.out, "not used"));
    command_refused(2, "/bad, line 2: NCCL_P2P_LEVEL",
                    "NCCL_CONF_FILE=$TMPDIR/bad " ALL_REDUCE_CPU);
    command_refused(2, "/bad, line 2", "NCCL_CONF_FILE=$TMPDIR/bad muster topo");
    command_refused(2, "NCCL_CONF_FILE", "NCCL_CONF_FILE=$TMPDIR/none " ALL_REDUCE_CPU);
    command_refused(2, "Is a directory", "NCCL_CONF_FILE=$TMPDIR " ALL_REDUCE_CPU);
    command_run(1, "NCCL_CONF_FILE=$TMPDIR/bad muster doctor");
    REQUIRE(strstr(command.out, "NCCL_P2P_LEVEL") && strstr(command.err, "/bad, line 2"));
}
