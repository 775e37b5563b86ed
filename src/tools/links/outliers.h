/* Which figures stand out among those of like links. Pure. */
#ifndef MUSTER_TOOLS_LINKS_OUTLIERS_H
#define MUSTER_TOOLS_LINKS_OUTLIERS_H

#include "tools/links/mesh.h"

/*
 * Sets every reading's usual figures. It is done once, before any suspect is measured alone, since
 * those better figures would raise the bar for the rest.
 */
muster_status outliers_set_usual(struct mesh *mesh, muster_error *error);

/* One bit for each figure of each direction. */
enum { ALL_FIGURES = (1 << 2 * FIGURES) - 1 };

static inline unsigned figure_bit(enum figure figure, int way)
{
    return 1U << (2 * figure + way);
}

/* The figures of a gauging that are too bad. */
unsigned outliers_in(const struct mesh *mesh, int tie, enum tie_method method);

/* Such a figure, with what it is held against. */
muster_error outliers_describe(const struct mesh *mesh, int tie, enum tie_method method,
                               enum figure figure, int way);

/* How often a slow tie must be measured alone before it is accused. */
int outliers_tries(const struct tie *tie);

#endif
