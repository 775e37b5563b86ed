/* Links of one kind and method, as tables that are shaded by their figures. */
#ifndef MUSTER_TOOLS_REPORT_HEAT_MAP_H
#define MUSTER_TOOLS_REPORT_HEAT_MAP_H

#include <jansson.h>

#include "tools/report/markup.h"

/* From best to worst. */
enum link_mark { MARK_NONE, MARK_OUTLIER, MARK_WRONG, MARK_DEAD };
enum link_measure { MEASURE_ONE_WAY, MEASURE_BOTH_WAYS, MEASURE_LATENCY, MEASURE_COUNT };

struct map_end {
    const char *host, *part;
};

/* It points into the document. */
struct map_link {
    const json_t *entry;
    struct map_end from, to;
    double figures[MEASURE_COUNT]; /* negative if not measured */
    double usual[MEASURE_COUNT];   /* of similar links; 0 if unknown */
    enum link_mark mark;
};

struct map_link heat_map_read_link(const json_t *entry);

/*
 * Prints a table for each measure. With few parts, each link gets a cell. With many, each part gets
 * a cell for what it sends and another for what it receives, so the page grows with the parts and
 * not with the links. Returns whether it used this second form.
 */
bool heat_map_print_all(struct markup *out, const struct map_link *links, size_t count);

void heat_map_print_key(struct markup *out);

#endif
