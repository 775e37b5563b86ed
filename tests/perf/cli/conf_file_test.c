/* NCCL's files of settings. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/settings/conf_file.h"
#include "common/sizes.h"
#include "tests/support/command.h"
#include "tests/support/temp_folder.h"

TestSuite(perf_conf_file, .timeout = 60, .fini = command_clean_up);

static struct conf_notes notes;

Test(perf_conf_file, the_environment_wins_and_then_the_file_in_the_users_real_home)
{
    muster_error error;
    temp_folder_write("etc/nccl.conf", "# NCCL_DEBUG=INFO\nNCCL_IB_TC=106\nNCCL_IB_SL=3\nPATH=/x\n"
                                       "NCCL_PXN_C2C=a=b\nrubbish\nNCCL_IB_HCA==mlx5_1");
    const struct passwd *user = getpwuid(getuid());
    if (!user)
        cr_skip_test("needs a user with a home");
    temp_folder_write(phrase("%s/.nccl.conf", user->pw_dir).text, "NCCL_IB_SL=5\n");
    clearenv();
    setenv("HOME", "/elsewhere", 1);
    setenv("NCCL_IB_TC", "7", 1);
    cr_assert_eq(conf_files_load(temp_folder_path(), &notes, &error), MUSTER_OK, "%s", error.text);
    cr_expect_str_eq(getenv("NCCL_IB_TC"), "7");
    cr_expect_str_eq(getenv("NCCL_IB_SL"), "5");
    cr_expect_str_eq(getenv("NCCL_IB_HCA"), "=mlx5_1");
    cr_expect(!getenv("NCCL_DEBUG") && !getenv("PATH"));
    cr_expect(strstr(notes.taken.text, "/.nccl.conf sets NCCL_IB_SL; ") &&
                  strstr(notes.taken.text, "/etc/nccl.conf sets NCCL_PXN_C2C NCCL_IB_HCA"),
              "%s", notes.taken.text);
    cr_expect_eq(notes.warning_count, 4);
}

Test(perf_conf_file, a_line_means_what_it_means_to_nccl)
{
    static const struct {
        const char *text, *name, *value, *warning;
    } cases[] = {
        {"NCCL_SHM_DISABLE=1 # until the ticket is closed\n", "NCCL_SHM_DISABLE", "1", NULL},
        {"NCCL_IB_TIMEOUT=22 # large fabric\n", "NCCL_IB_TIMEOUT", "22", NULL},
        {"  # indented\r\n\r\nNCCL_IB_TC= 0x6a\r\n", "NCCL_IB_TC", "106", NULL},
        {"NCCL_P2P_LEVEL=2#near", "NCCL_P2P_LEVEL", "2", NULL},
        {"NCCL_NVB_DISABLE=1 # unknown here", "NCCL_NVB_DISABLE", "1 # unknown here", NULL},
        {"NCCL_HOSTID=010a", "NCCL_HOSTID", "010a", NULL},
        {"NCCL_IB_TC=010", "NCCL_IB_TC", "8", "line 1: NCCL reads the value of NCCL_IB_TC as 8"},
        {"NCCL_BUFFSIZE=4M", "NCCL_BUFFSIZE", "4", "NCCL_BUFFSIZE as 4,"},
        {"NCCL_IB_HCA=mlx5 # rails", "NCCL_IB_HCA", "mlx5 # rails", "as part of the value"},
        {"NCCL_SOCKET_IFNAME=eth0\r\n", "NCCL_SOCKET_IFNAME", "eth0\r", "as part of the value"},
        {"NCCL_IB_HCA=\"mlx5\"", "NCCL_IB_HCA", "\"mlx5\"", "as part of the value"},
        {"NCCL_ALGO = Tree\n", "NCCL_ALGO", NULL, "line 1: NCCL ignores this line"},
        {"\n NCCL_ALGO=Tree\n", "NCCL_ALGO", NULL, "line 2: NCCL ignores this line"},
        {"# site\rNCCL_ALGO=Tree\r", "NCCL_ALGO", NULL, "with Unix line ends"},
        {"export NCCL_ALGO=Tree\n", "NCCL_ALGO", NULL, "NCCL ignores this line"},
        {"\xef\xbb\xbfNCCL_ALGO=Tree\n", "NCCL_ALGO", NULL, "NCCL ignores this line"},
        {"NCCL_ALGO=Ring\nNCCL_ALGO=Tree\n", "NCCL_ALGO", "Ring", "line 2: this line is ignored"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        muster_error error;
        temp_folder_write("etc/nccl.conf", cases[i].text);
        clearenv();
        cr_assert_eq(conf_files_load(temp_folder_path(), &notes, &error), MUSTER_OK, "%s",
                     error.text);
        const char *value = getenv(cases[i].name);
        cr_expect(cases[i].value ? value && strcmp(value, cases[i].value) == 0 : !value, "%s",
                  cases[i].text);
        cr_expect_eq(notes.warning_count, cases[i].warning != NULL, "%s", cases[i].text);
        cr_expect(!cases[i].warning || strstr(notes.warnings[0].text, cases[i].warning), "%s: %s",
                  cases[i].text, notes.warnings[0].text);
    }
}

Test(perf_conf_file, programs_obey_it_and_name_the_line_of_a_bad_value)
{
    temp_folder_write("good", "NCCL_ALGO=Tree\nNCCL_PROTO = LL\n");
    temp_folder_write("bad", "\nNCCL_P2P_LEVEL=near\n");
    command_run(0, "NCCL_CONF_FILE=$TMPDIR/good " ALL_REDUCE_CPU " -g 2 -b 8 -e 8");
    REQUIRE(strstr(command.out, "/good sets NCCL_ALGO\n") && strstr(command.out, "Method: tree/"));
    REQUIRE(!strstr(command.out, "not used") && strstr(command.out, "/good, line 2: NCCL ignores"));
    command_refused(2, "/bad, line 2: NCCL_P2P_LEVEL",
                    "NCCL_CONF_FILE=$TMPDIR/bad " ALL_REDUCE_CPU);
    command_refused(2, "/bad, line 2", "NCCL_CONF_FILE=$TMPDIR/bad muster topo");
    command_refused(2, "NCCL_CONF_FILE", "NCCL_CONF_FILE=$TMPDIR/none " ALL_REDUCE_CPU);
    command_refused(2, "Is a directory", "NCCL_CONF_FILE=$TMPDIR " ALL_REDUCE_CPU);
    command_run(1, "NCCL_CONF_FILE=$TMPDIR/bad muster doctor");
    REQUIRE(strstr(command.out, "NCCL_P2P_LEVEL") && strstr(command.err, "/bad, line 2"));
}
