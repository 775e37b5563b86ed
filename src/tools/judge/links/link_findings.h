/* Turning a group of bad links into a finding: its part, its sentence, and the advice. */
#ifndef MUSTER_TOOLS_JUDGE_LINKS_LINK_FINDINGS_H
#define MUSTER_TOOLS_JUDGE_LINKS_LINK_FINDINGS_H

#include "tools/judge/links/link_blame.h"
#include "tools/judge/thresholds/link_thresholds.h"

/* What is wrong with the links of one group. */
struct group_fault {
    const struct link_group *group;
    enum link_problem problem;
    enum link_method method;
    int example; /* a link that shows the problem */
    int links;
    bool is_confirmed;
};

/* Start the finding from zeros, add each link of the group, and then describe it. */
void link_finding_add_link(struct link_finding *finding, const struct link_graph *graph,
                           const struct link_group *group, int index);
void link_finding_describe(struct link_finding *finding, const struct link_graph *graph,
                           const struct group_fault *fault);

/* Adds a switch for each two consecutive hosts that are equally bad, since they may share it. */
muster_status link_findings_add_switches(struct link_findings *findings,
                                         const struct link_graph *graph, muster_error *error);

/* Adds what was wrong before anything was measured. */
muster_status link_findings_add_setup_faults(struct link_findings *findings,
                                             const struct link_graph *graph, muster_error *error);

#endif
