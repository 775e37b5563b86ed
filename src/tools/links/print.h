/* The results of `muster links`, as text and as JSON. */
#ifndef MUSTER_TOOLS_LINKS_PRINT_H
#define MUSTER_TOOLS_LINKS_PRINT_H

#include "formats/json_build.h"
#include "tools/links/mesh.h"

muster_status mesh_print(const struct mesh *mesh, const struct mesh_findings *findings,
                         double seconds, muster_error *error);

/* All keys but those of command_json. NULL if memory runs out. */
json_t *mesh_json(const struct mesh *mesh, const struct mesh_findings *findings, double seconds);

/* The same without `links`, which is all that an acceptance judges by. */
json_t *mesh_summary_json(const struct mesh *mesh, const struct mesh_findings *findings,
                          double seconds);

#endif
