/* A sample of scripts/campaign --verdicts. docs/reference/performance.md has the figures of larger
 * ones. */
#include <string.h>

#include "tests/support/command.h"

TestSuite(slow_verdicts, .timeout = 240, .fini = command_clean_up);

Test(slow_verdicts, a_sample_of_generated_clusters_meets_the_targets)
{
    command_run(0,
                "scripts/campaign --prebuilt \"$BUILD\" --verdicts --clusters 300 --most-hosts 40");
    REQUIRE(strstr(command.out, "PASS with a serious fault "));
}
