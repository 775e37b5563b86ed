/* Lists of hosts in Slurm's notation. */
#include "tools/fleet/host_list.h"

#include <criterion/criterion.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tests/support/temp_folder.h"

TestSuite(host_list, .timeout = 20, .fini = temp_folder_remove);

Test(host_list, ranges_expand_and_join_again)
{
    static const char *const cases[][3] = {
        {"gpu[08-10]", "gpu08 gpu09 gpu10 ", "gpu[08-10]"},
        {"n[9-11,007], login", "n9 n10 n11 n007 login ", "n[9-11,007],login"},
        {"r[1-2]-n[1,3].ib", "r1-n1.ib r1-n3.ib r2-n1.ib r2-n3.ib ",
         "r1-n1.ib,r1-n3.ib,r2-n1.ib,r2-n3.ib"},
        {"a2\ta1 a a01,,10.0.0.[1-2]", "a2 a1 a a01 10.0.0.1 10.0.0.2 ",
         "a[2,1],a,a01,10.0.0.[1-2]"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_list list = {0};
        muster_error error, names = {""};
        cr_assert_eq(host_list_read(&list, "--hosts", cases[i][0], &error), MUSTER_OK, "%s",
                     error.text);
        for (int host = 0; host < list.count; host++) {
            names = phrase("%s%s ", names.text, list.names[host]);
            cr_assert_eq(host_list_find(&list, list.names[host]), host);
        }
        char *joined = host_names_join((const char *const *)list.names, list.count);
        cr_assert_str_eq(names.text, cases[i][1]);
        cr_assert_str_eq(joined, cases[i][2]);
        free(joined);
        host_list_free(&list);
    }
}

Test(host_list, a_bad_list_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"gpu[1-3", "a ']' is missing"},
        {"gpu[3-1]", "rising ranges"},
        {"gpu[]", "rising ranges"},
        {"gpu[1-]", "rising ranges"},
        {"gpu[a-c]", "rising ranges"},
        {"gpu[[2]]", "rising ranges"},
        {"gpu[1-99999999999]", "rising ranges"},
        {"gpu[1-999999999]", "more than 65536"},
        {"gpu1]", "because of its ']'"},
        {"gpu[1-3],gpu2", "gpu2 is named twice"},
        {"-x", "because of its '-'"},
        {"a;reboot", "because of its ';'"},
        {"..", "because of its '.'"},
        {"gpu\xc3\xa9", "the byte 0xc3"},
        {" , ", "names no host"},
        {"./no-such-file", "./no-such-file: "},
        {"a123456789b123456789c123456789d123456789e123456789f123456789g[1000-10000]", "1 to 64"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_list list = {0};
        muster_error error;
        cr_assert_eq(host_list_read(&list, "--hosts", cases[i][0], &error), MUSTER_INVALID, "%s",
                     cases[i][0]);
        cr_assert(strstr(error.text, cases[i][1]), "%s: %s", cases[i][0], error.text);
        host_list_free(&list);
    }
}

Test(host_list, a_file_may_have_comments_and_its_errors_name_the_line)
{
    const muster_error path = phrase("%s/hosts", temp_folder_path());
    struct host_list list = {0};
    muster_error error;
    temp_folder_write("hosts", "# rack 1\r\ngpu[1-2] # new\r\n\r\ngpu3");
    cr_assert_eq(host_list_read(&list, "--hosts", path.text, &error), MUSTER_OK);
    cr_assert_eq(list.count, 3);
    host_list_free(&list);
    temp_folder_write("hosts", "gpu1\ngpu2 slots=8\n");
    cr_assert_eq(host_list_read(&list, "--hosts", path.text, &error), MUSTER_INVALID);
    cr_assert(strstr(error.text, "line 2: 'slots=8' is no name"), "%s", error.text);
    host_list_free(&list);
}
