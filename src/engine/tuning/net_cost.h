/* What a plan costs in a job of several islands. */
#ifndef MUSTER_ENGINE_TUNING_NET_COST_H
#define MUSTER_ENGINE_TUNING_NET_COST_H

#include "engine/tuning/methods.h"

/* Sets the times and slices of a method that has its algorithms and its data path. */
void net_cost_estimate(struct method *method, const struct methods *methods,
                       const struct layout *layout);

/* The microseconds for each byte that the rates alone allow, with slices of so many bytes. */
double net_cost_streaming(const struct link_model *model, int path, const struct algo_cost *cost,
                          double slice, enum rate_limit *limit);

#endif
