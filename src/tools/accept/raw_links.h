/* What `muster links` says about the hardware itself. */
#ifndef MUSTER_TOOLS_ACCEPT_RAW_LINKS_H
#define MUSTER_TOOLS_ACCEPT_RAW_LINKS_H

#include "tools/accept/acceptance.h"

/* Whether plain copies are among the methods that made a finding. */
bool raw_links_show(const json_t *finding);

/* The first part that plain copies find slow, dead or wrong; or NULL. */
const char *raw_links_culprit(const struct acceptance *acceptance);

/* The busbw that links of the measured rates could carry without help from switches; 0 if unknown.
 */
double raw_links_capacity(const struct acceptance *acceptance, enum operation operation);

#endif
