/* Common servers, by name, for `muster plan --server`. */
#ifndef MUSTER_TOOLS_PLAN_SERVER_PRESET_H
#define MUSTER_TOOLS_PLAN_SERVER_PRESET_H

#include "topology/topology.h"

/* Free it with free(). The error for an unknown name lists the names. */
muster_status server_preset_build(struct topology **topology, const char *name,
                                  muster_error *error);

#endif
