/* An assertion that aborts. Unlike Criterion's, it works in any thread, process or program. */
#ifndef MUSTER_TESTS_SUPPORT_CHECK_H
#define MUSTER_TESTS_SUPPORT_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition, ""))

__attribute__((noreturn)) static inline void check_failed(const char *file, int line,
                                                          const char *condition, const char *text)
{
    fprintf(stderr, "%s:%d: failed: %s\n  %s\n", file, line, condition, text);
    abort();
}

#endif
