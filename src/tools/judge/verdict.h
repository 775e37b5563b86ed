/* The outcomes that every command gives, with one word and one exit status for each. */
#ifndef MUSTER_TOOLS_JUDGE_VERDICT_H
#define MUSTER_TOOLS_JUDGE_VERDICT_H

#include "formats/results.h"

/* From best to worst. PASS means that a measurement was compared with a reference, and met it. */
enum verdict { VERDICT_SKIPPED, VERDICT_PASS, VERDICT_INCONCLUSIVE, VERDICT_FAIL, VERDICTS };

/* The names are for a whole run, and the keys for one check. */
static const char *const verdict_names[VERDICTS] = {"SKIPPED", "PASS", "INCONCLUSIVE", "FAIL"};
static const char *const verdict_keys[VERDICTS] = {"skipped", "pass", "inconclusive", "fail"};

static inline enum verdict verdict_worse(enum verdict one, enum verdict other)
{
    return one > other ? one : other;
}

/* Where everything was skipped, nothing has passed. */
static inline enum exit_status verdict_exit_status(enum verdict verdict)
{
    return verdict == VERDICT_PASS   ? EXIT_PASSED
           : verdict == VERDICT_FAIL ? EXIT_TEST_FAILED
                                     : EXIT_UNFINISHED;
}

#endif
