/* The results of `muster links`, as text and as JSON. */
#ifndef MUSTER_TOOLS_LINKS_PRINT_H
#define MUSTER_TOOLS_LINKS_PRINT_H

#include "formats/json_build.h"
#include "tools/links/link_graph.h"

muster_status print_links_text(const struct link_graph *graph, const json_t *inventory,
                               const struct link_findings *findings, double seconds,
                               muster_error *error);

/* All keys but those of command_json. NULL if memory runs out. */
json_t *print_links_json(const struct link_graph *graph, const struct link_findings *findings,
                         double seconds);

/* The same without `links`, which is all that an acceptance judges by. */
json_t *print_links_summary_json(const struct link_graph *graph,
                                 const struct link_findings *findings, double seconds);

#endif
