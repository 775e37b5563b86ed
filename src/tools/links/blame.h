/* Which part is behind the bad links. Pure. */
#ifndef MUSTER_TOOLS_LINKS_BLAME_H
#define MUSTER_TOOLS_LINKS_BLAME_H

#include "tools/links/mesh.h"

/* What to measure alone next. */
struct suspect {
    int32_t tie; /* -1 for none */
    uint8_t methods;
    uint8_t figures; /* as from outliers_in */
};

/* Any other failure is a want of something at one end, and says nothing about the link. */
bool blame_means_dead(muster_status status);

bool blame_shows(const struct mesh *mesh, int tie, enum tie_method method, enum problem problem);

/*
 * Gives the findings, whose list the caller frees. One that is not yet borne out by links that were
 * measured alone counts as unmeasured, and `next` names such a link.
 */
muster_status blame_parts(const struct mesh *mesh, struct mesh_findings *findings,
                          struct suspect *next, muster_error *error);

enum exit_status blame_verdict(const struct mesh_findings *findings);

#endif
