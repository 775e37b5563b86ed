/* A benchmark that hits a limit at start-up exits 3, names the limit, and blames no other rank. */
#include <string.h>

#include "common/sizes.h"
#include "tests/support/command.h"

#define SHORTAGES "bash tests/perf/run/shortages.bash "
#define SHORT_RUN " env MUSTER_RECORD_DIR=\"$TMPDIR\" " ALL_REDUCE_CPU " -b 8 -e 8 -n 1 -w 0"

TestSuite(slow_shortages, .timeout = 240, .fini = command_clean_up);

Test(slow_shortages, each_call_of_two_ranks_in_one_process_may_fail)
{
    command_run(0, SHORTAGES "-g 2 -d 2");
}

Test(slow_shortages, a_sample_of_lasting_shortages_among_many_ranks)
{
    command_run(0, SHORTAGES "-g 8 -d 2 -s 9 -l");
}

Test(slow_shortages, a_sample_in_one_of_several_processes)
{
    command_run(0, SHORTAGES "-p 3 -v 1 -d 2 -s 9");
}

Test(slow_shortages, a_sample_on_one_of_several_hosts)
{
    command_run(0, SHORTAGES "-p 2 -H -d 2 -s 7");
}

Test(slow_shortages, real_limits_are_named_in_one_line)
{
    static const struct {
        const char *limit;
        int ranks;
        const char *words;
    } cases[] = {
        {"--nofile=64:64", 32, "`ulimit -n` is 64"},
        {"--nofile=300:300", 32, "`ulimit -n` is 300"},
        {"--nofile=1024:1024", 128, "`ulimit -n` is 1024"},
        {"--as=268435456", 32, "`ulimit -v` is 262144"},
        {"--data=134217728", 32, "`ulimit -d` is 131072"},
        {"--stack=65536", 2, "`ulimit -s` is 64"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        command_run(3, "prlimit %s" SHORT_RUN " -g %d", cases[i].limit, cases[i].ranks);
        REQUIRE(strstr(command.err, cases[i].words) && occurrences(command.err, "\n") == 1);
    }
}

Test(slow_shortages, limits_that_the_program_can_work_around_do_no_harm)
{
    command_run(0, "prlimit --stack=262144 --nofile=32:" SHORT_RUN " -g 8");
}
