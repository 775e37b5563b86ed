/* Which part a counter's rise is about, given all other rises. */
#ifndef MUSTER_TOOLS_JUDGE_COUNTER_BLAME_H
#define MUSTER_TOOLS_JUDGE_COUNTER_BLAME_H

#include "counters/counter.h"
#include "tools/judge/blame.h"

struct counter_blame {
    enum counter_severity severity; /* COUNTER_NORMAL if there is nothing to tell */
    enum blame blame;
    bool in_doubt;
    muster_error part; /* "node3 GPU 3 (0000:5d:00.0)" */
    muster_error text, advice;
};

/*
 * Of a part's rises with one group and one severity, only the first has anything to tell, and it
 * counts the others.
 */
struct counter_blame counter_blame_of(const struct counter_report *report, int index);

#endif
