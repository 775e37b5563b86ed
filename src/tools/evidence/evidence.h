/*
 * Gives each finding of a command's JSON what a vendor asks for: the identity of its parts, their
 * counters, and commands that reproduce it. Each function takes over the document, and returns it,
 * or NULL if memory runs out.
 */
#ifndef MUSTER_TOOLS_EVIDENCE_EVIDENCE_H
#define MUSTER_TOOLS_EVIDENCE_EVIDENCE_H

#include "tools/evidence/reproduce.h"

/*
 * The document has `inventory` and `counters` already, and its findings have `reproduce`. `ranks`
 * is as for inventory_identify.
 */
json_t *evidence_add_to_findings(json_t *document, const json_t *ranks);

/* For the JSON of `muster links` and of `muster burn`. They add the inventory and the commands too.
 */
json_t *evidence_add_to_burn(json_t *burn, const struct reproduce_job *job);
json_t *evidence_add_to_links(json_t *links, const struct reproduce_job *job);

#endif
