/* alltoallv_perf's variables, and the forms in which its matrix may be written. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "perf/workload/alltoallv_matrix.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

#define ALLTOALLV "alltoallv_perf --device cpu -n 2"
#define VARIABLE "NCCL_TESTS_ALLTOALLV_"
#define WITH_MATRIX VARIABLE "MATRIX_FILE=\"$TMPDIR/matrix\" "

TestSuite(perf_alltoallv, .timeout = 120, .fini = command_clean_up);
TestSuite(mpi_alltoallv, .timeout = 120, .fini = command_clean_up);
TestSuite(perf_matrix, .timeout = 60, .fini = temp_folder_remove);

/* An even shard is 1008 bytes, and the proportional shards are 0, 672, 1344 and 2016. */
Test(perf_alltoallv, the_spread_blends_even_and_proportional_shards)
{
    static const struct {
        const char *spread;
        uint64_t size;
    } cases[] = {{"0", 4032}, {"", 672 + 1344 + 2016}, {"0.5", 496 + 832 + 1168 + 1504}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        command_run(0, VARIABLE "SPREAD=%s " ALLTOALLV " -g 4 -b 4040 -e 4040", cases[i].spread);
        const struct parsed_row *row = text_output_require_clean(4, 1)->rows;
        REQUIRE(row->size == cases[i].size && row->count == 252);
        REQUIRE(!strstr(command.out, "send_bytes"));
    }
}

/* Doubled and rounded, the corner is 0 2000 16 / 0 0 0 / 192 100000 64. */
Test(perf_alltoallv, a_matrix_gives_one_row_of_the_busiest_rank)
{
    temp_folder_write("matrix", "0 1000 15 9e9\n0 7 0 1\n100 50001 32 1\n1 1 1 1\n");
    command_run(0, WITH_MATRIX VARIABLE "MATRIX_SCALE=2 " VARIABLE "PRINT_SUMMARY=1 " ALLTOALLV
                                        " -g 3 -b 8 -e 1K -f 2");
    const struct parsed_output *report = text_output_require_clean(3, 1);
    REQUIRE(report->rows[0].size == 102000 && report->rows[0].count == 0);
    text_output_require_bandwidths(report, 2.0 / 3);
    REQUIRE(strstr(command.out, "rank=0 send_bytes=2016 recv_bytes=192"));
    REQUIRE(strstr(command.out, "rank=1 send_bytes=0 recv_bytes=102000"));
    REQUIRE(strstr(command.out, "rank=2 send_bytes=100256 recv_bytes=80"));
}

Test(perf_alltoallv, a_matrix_that_moves_nothing_between_the_ranks_is_refused)
{
    static const char *const matrices[] = {"0,0.5\n0.5,0\n", "0 15\n1 0\n", "1M 0\n0 1M\n",
                                           "0 0 1M\n0 0 1M\n1M 1M 0\n"};
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        temp_folder_write("matrix", matrices[i]);
        command_refused(2, "none of the 2 ranks sends another any data",
                        WITH_MATRIX ALLTOALLV " -g 2");
    }
    temp_folder_write("matrix", matrices[0]);
    command_refused(2, "set " VARIABLE "MATRIX_SCALE",
                    WITH_MATRIX VARIABLE "MATRIX_SCALE=0 " ALLTOALLV " -g 2");
    command_run(0, WITH_MATRIX VARIABLE "MATRIX_SCALE=4096 " ALLTOALLV " -g 2");
    REQUIRE(text_output_require_clean(2, 1)->rows[0].size == 2048);
}

Test(perf_alltoallv, a_matrix_is_timed_by_the_slowest_rank_unless_a_says_otherwise)
{
    temp_folder_write("matrix", "0 1K 0\n0 0 0\n0 0 0\n");
    command_run(0, WITH_MATRIX ALLTOALLV " -g 3 -J $TMPDIR/default.json");
    command_run(0, WITH_MATRIX ALLTOALLV " -g 3 -a 1 -J $TMPDIR/mean.json");
    command_run(0, "jq .muster.config.average $TMPDIR/default.json $TMPDIR/mean.json");
    REQUIRE(strcmp(command.out, "3\n1\n") == 0);
}

Test(perf_alltoallv, a_cell_that_rounds_to_nothing_is_named)
{
    temp_folder_write("matrix", "0 1K\n0.5 0\n");
    command_run(0, WITH_MATRIX ALLTOALLV " -g 2");
    REQUIRE(strstr(command.out, "rank=1 send_bytes=0 recv_bytes=1024; cells of its row that are "
                                "below 16 bytes and send nothing: 1\n"));
    REQUIRE(!strstr(command.out, "rank=0"));
}

Test(perf_alltoallv, bad_variables_are_refused_by_name)
{
    static const char *const settings[] = {"SPREAD=1.5", "SPREAD=0,5", "MATRIX_SCALE=-1",
                                           "PRINT_SUMMARY=2", "MATRIX_FILE=/dev/zero"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        char name[64];
        snprintf(name, sizeof name, VARIABLE "%.*s", (int)strcspn(settings[i], "="), settings[i]);
        command_refused(2, name, VARIABLE "%s " ALLTOALLV, settings[i]);
    }
    temp_folder_write("matrix", "1 2\n3 x\n");
    command_refused(2, "/matrix': line 2, column 2: ", WITH_MATRIX ALLTOALLV);
}

Test(mpi_alltoallv, processes_must_have_the_same_matrix)
{
    require_mpi();
    temp_folder_write("matrix", "0 16\n32 0\n");
    temp_folder_write("other", "0 32\n16 0\n");
    command_run(2, MPIRUN " -np 1 env " WITH_MATRIX ALLTOALLV " : -np 1 env " VARIABLE
                          "MATRIX_FILE=\"$TMPDIR/other\" " ALLTOALLV);
    REQUIRE(strstr(command.err, "differ in the NCCL_TESTS_ALLTOALLV_* variables or the matrix"));
}

static muster_error error;
static uint64_t amounts[4];

static const char *matrix_path(void)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/matrix", temp_folder_path());
    return path;
}

static void write_bytes(const char *bytes, size_t size)
{
    FILE *file = fopen(matrix_path(), "we");
    cr_assert(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void require_accepted(const char *bytes, size_t size)
{
    static const uint64_t expected[] = {0, 1024, 2000000, 48};
    write_bytes(bytes, size);
    memset(amounts, 0xff, sizeof amounts);
    cr_assert_eq(alltoallv_matrix_read(matrix_path(), 1, 2, amounts, &error), MUSTER_OK, "%s: %s",
                 bytes, error.text);
    cr_assert_arr_eq(amounts, expected, sizeof expected, "%s", bytes);
}

static void require_refused(const char *words)
{
    cr_assert_eq(alltoallv_matrix_read(matrix_path(), 1, 2, amounts, &error), MUSTER_INVALID, "%s",
                 words);
    cr_assert(strstr(error.text, words), "no '%s' in: %s", words, error.text);
}

Test(perf_matrix, scripts_and_spreadsheets_give_the_same_numbers)
{
    static const char *const forms[] = {
        "0 1024\n2000000 48",
        "   0 \t 1024 \n\n \n 2e6   48.0\n",
        "0,1024\r\n2.00E+06,48\r\n",
        "0 , 1K\r2000000 , 48 B\r",
        "0,1 KiB\n2000000,48\n",
        "\xef\xbb\xbf\"0\";\"1024\";\"\"\n;;\n\"2000000\";\"048\";\"\"\n",
        "sep=;\n0;1024;;\n2000000;48;;\n",
        "\"# bytes, by rank\",\n0,1024 # from 0; to 1\n# 1,2\n2000000,48\n",
        "\"0\"\t\"1 KiB\"\t7\n2000000\t48\t7\n7\t7\t7\n",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        require_accepted(forms[i], strlen(forms[i]));

    const size_t length = strlen(forms[2]);
    for (int big_endian = 0; big_endian < 2; big_endian++) {
        char wide[128] = "";
        wide[big_endian] = '\xff';
        wide[!big_endian] = '\xfe';
        for (size_t i = 0; i < length; i++)
            wide[2 + 2 * i + (size_t)big_endian] = forms[2][i];
        require_accepted(wide, 2 + 2 * length);
    }
}

Test(perf_matrix, what_is_wrong_or_could_mean_two_things_is_refused_with_its_place)
{
    static const char *const cases[][2] = {
        {"", "no numbers"},
        {"# 1 2\n,,\n", "no numbers"},
        {"5\n", "1 wide, but there are 2 ranks"},
        {"1 2\n", "its height is 1 and its width 2"},
        {"1 2\n3 4\n5 6\n", "line 3: the matrix must be square"},
        {"1 2\r\n\r\n3\r\n", "line 3: its width is 1"},
        {"1,2\n3,#N/A\n", "line 2, column 2: "},
        {"from,to\n1,2\n", "line 1, column 1: "},
        {",0,1\n0,16,16\n1,16,16\n", "line 1, column 1: the cell is empty"},
        {"1;1,5\n3;4\n", "line 1, column 2: "},
        {"1 1,024\n3 4\n", "line 1, column 2: "},
        {"1,\"1,024\"\n3,4\n", "line 1, column 2: "},
        {"1;1 024\n3;4\n", "line 1, column 2: "},
        {"1\t1 024\n3\t1 024\n", "must be square"},
        {"1;2\n1.024;4\n", "line 2, column 1: the point in '1.024'"},
        {"1 2\n3 -4\n", "line 2, column 2: "},
        {"1 2\n3 nan\n", "line 2, column 2: "},
        {"1 2\n3 0x10\n", "line 2, column 2: "},
        {"1 2\n3 50%\n", "line 2, column 2: "},
        {"1,2\n3,\"4\n", "line 2, column 2: "},
        {"1,2\n3,\"4\"5\n", "line 2, column 2: "},
        {"1 2\n3 2e12\n", "line 2, column 2: 2e+12 bytes are more than the limit"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        temp_folder_write("matrix", cases[i][0]);
        require_refused(cases[i][1]);
    }
}

Test(perf_matrix, files_that_cannot_hold_a_matrix_are_refused_at_once)
{
    require_refused("No such file");
    cr_assert_eq(mkfifo(matrix_path(), 0600), 0);
    require_refused("not a regular file");
    cr_assert_eq(unlink(matrix_path()), 0);
    write_bytes("PK\3\4\0", 5);
    require_refused("save it as CSV");
    cr_assert_eq(truncate(matrix_path(), 256 * MIB + 1), 0);
    require_refused("larger than 256 MiB");

    static char row[2 * 4097];
    for (size_t i = 0; i < sizeof row; i++)
        row[i] = i % 2 ? ' ' : '0';
    write_bytes(row, sizeof row);
    require_refused("column 4097: a matrix has at most 4096 columns");
}

Test(perf_matrix, utf_16_keeps_all_its_characters_and_must_be_valid)
{
    write_bytes("\xff\xfe\xac\x20\x3d\xd8\x00\xde", 8);
    require_refused("\xe2\x82\xac\xf0\x9f\x98\x80");
    write_bytes("\xff\xfe\x31\x00\x32", 5);
    require_refused("cut short at byte 4");
    write_bytes("\xfe\xff\xdc\x00\x00\x31", 6);
    require_refused("UTF-16 is invalid");
    write_bytes("\xff\xfe", 2);
    require_refused("no numbers");
}
