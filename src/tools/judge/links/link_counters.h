/* What the error counters add to the judgement of the links. */
#ifndef MUSTER_TOOLS_JUDGE_LINKS_LINK_COUNTERS_H
#define MUSTER_TOOLS_JUDGE_LINKS_LINK_COUNTERS_H

#include "counters/counter.h"
#include "tools/judge/links/link_judgement.h"

/* Marks the rises of the rails' NICs as used. Faults become findings, and the rest notes. */
muster_status link_counters_judge(struct link_judgement *judgement, struct link_graph *graph,
                                  struct counter_report *report, muster_error *error);

#endif
