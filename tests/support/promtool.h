/* Checking a file of metrics with Prometheus' own parser and linter. */
#ifndef MUSTER_TESTS_SUPPORT_PROMTOOL_H
#define MUSTER_TESTS_SUPPORT_PROMTOOL_H

#include "tests/support/command.h"

/* `path` is a word of a command line. Call it last, since it skips the test without promtool. */
static inline void promtool_check(const char *path)
{
    command_run(0, "sh -c 'command -v promtool || true'");
    if (!*command.out)
        cr_skip_test("needs promtool");
    command_run(0, "promtool check metrics <%s", path);
}

#endif
