/* Files for node_exporter's textfile collector. */
#include "formats/prometheus.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/support/promtool.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

TestSuite(prometheus, .timeout = 60, .fini = command_clean_up);

static struct prometheus_file open_with_gauge(void)
{
    struct prometheus_file file;
    cr_assert_eq(prometheus_open(&file, saved_path("a.prom"), "muster_test", NULL), MUSTER_OK);
    prometheus_gauge(&file, "value", "A value.");
    return file;
}

Test(prometheus, any_label_is_escaped_and_bounded_and_no_series_repeats)
{
    char long_text[4 * PROMETHEUS_MAX_LABEL_BYTES] = "x";
    for (size_t at = 1; at + 2 < sizeof long_text; at += 2)
        memcpy(long_text + at, "\xc3\xa9", sizeof "\xc3\xa9");
    struct prometheus_file file = open_with_gauge();
    prometheus_sample(&file, 1.5, "a", "q\"b\\n\nx\xff", "b", "", "c", NULL, NULL);
    prometheus_sample(&file, NAN, "a", long_text, NULL);
    long_text[sizeof long_text / 2] = '\0';
    prometheus_sample(&file, 7, "a", long_text, NULL);
    prometheus_sample(&file, -INFINITY, NULL);
    cr_assert_eq(prometheus_close(&file, NULL), MUSTER_OK);
    const char *text = saved_text("a.prom");
    cr_assert(strstr(text, "\nmuster_test_value{a=\"q\\\"b\\\\n\\nx\xef\xbf\xbd\"} 1.5\n"));
    cr_assert(strstr(text, "\xc3\xa9\"} NaN\nmuster_test_value -Inf\n"));
    cr_assert_eq(occurrences(text, "\xc3\xa9"), PROMETHEUS_MAX_LABEL_BYTES / 2 - 1);
    cr_assert(strstr(text, "gauge\nmuster_test_timestamp_seconds 1"));
    promtool_check("$TMPDIR/a.prom");
}

Test(prometheus, only_its_own_file_is_replaced_and_only_by_a_whole_one)
{
    umask(077);
    struct prometheus_file file = open_with_gauge();
    prometheus_sample(&file, 1, NULL);
    cr_assert_eq(prometheus_close(&file, NULL), MUSTER_OK);
    struct stat facts;
    cr_assert(stat(saved_path("a.prom"), &facts) == 0 && (facts.st_mode & S_IROTH));
    cr_assert_eq(prometheus_open(&file, saved_path("a.prom"), "muster", NULL), MUSTER_INVALID);
    file = open_with_gauge();
    prometheus_sample(&file, 2, NULL);
    fflush(file.stream);
    cr_assert(strstr(saved_text("a.prom"), "\nmuster_test_value 1\n"));
    cr_assert_eq(prometheus_close(&file, NULL), MUSTER_OK);
    cr_assert(strstr(saved_text("a.prom"), "\nmuster_test_value 2\n"));
}

Test(prometheus, a_write_that_fails_leaves_no_outdated_file)
{
    struct prometheus_file file = open_with_gauge();
    cr_assert_eq(prometheus_close(&file, NULL), MUSTER_OK);
    file = open_with_gauge();
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, limit.rlim_max});
    const muster_status status = prometheus_close(&file, NULL);
    setrlimit(RLIMIT_FSIZE, &limit);
    cr_assert_eq(status, MUSTER_SYSTEM);
    temp_folder_require_empty(opendir(temp_folder_path()));
}
