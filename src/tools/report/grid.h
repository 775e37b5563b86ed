/* Which row and column of a heat map each link belongs in. */
#ifndef MUSTER_TOOLS_REPORT_GRID_H
#define MUSTER_TOOLS_REPORT_GRID_H

#include "tools/report/heat_map.h"

struct grid_label {
    const char *host; /* empty where it goes without saying */
    const char *name; /* or NULL, and then it has a number */
    size_t number;
};

struct grid_place {
    size_t row, column;
    const struct map_link *link;
    const struct map_end *end; /* the one that the row is about */
};

struct heat_map_grid {
    const char *corner;
    struct grid_label *rows, *columns;
    size_t row_count, column_count;
    struct grid_place *places; /* by row, then by column; a link may have two */
    size_t place_count;
};

/* Returns false if memory runs out. It must be freed in either case. */
bool grid_make(struct heat_map_grid *grid, const struct map_link *links, size_t count);
void grid_free(struct heat_map_grid *grid);

#endif
