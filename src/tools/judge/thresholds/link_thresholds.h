/* Whether one link is healthy: what its figures are compared with, and how far they may miss. */
#ifndef MUSTER_TOOLS_JUDGE_THRESHOLDS_LINK_THRESHOLDS_H
#define MUSTER_TOOLS_JUDGE_THRESHOLDS_LINK_THRESHOLDS_H

#include "tools/links/link_graph.h"

/*
 * Sets every reading's usual figures. Call it once, before any link is measured again, since the
 * best of several tries would raise the threshold for the other links.
 */
muster_status link_thresholds_set_usual(struct link_graph *graph, muster_error *error);

enum link_basis {
    BASIS_PEERS,  /* links that are built alike */
    BASIS_RATED,  /* the nominal rate of the link */
    BASIS_ONE_WAY /* the link's own rate while only one direction runs */
};

/* A link's worst figure, or its worst bad figure if it has one. */
struct link_speed {
    unsigned bad;    /* a metric_bit for each figure that misses its limit */
    double fraction; /* of what a healthy link reaches */
    enum link_metric metric;
    int direction;
    enum link_basis basis;
    double value, reference;
};

/* `directions` are the readings of one of the link's results. */
struct link_speed link_speed_of(const struct link_graph *graph, const struct graph_link *link,
                                enum link_method method, const struct link_reading directions[2]);

/* The fraction of its TCP segments that a link sent again, if that is far above the usual; or 0. */
double link_loss_of(const struct link_reading directions[2]);

/* How often a slow link must be measured alone before it counts as slow. */
int link_thresholds_tries(const struct graph_link *link);

/* How far a rate may be below the usual rate, as a share of it. */
double link_tolerance_of(const struct link_graph *graph, const struct graph_link *link,
                         enum link_method method);

/* The rate of a healthy link, from the rates of one or more links that should be equally fast. */
double link_usual_rate(const float *descending, size_t count, double tolerance);

#endif
