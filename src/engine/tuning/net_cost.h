/* What a plan costs in a job of several islands. */
#ifndef MUSTER_ENGINE_TUNING_NET_COST_H
#define MUSTER_ENGINE_TUNING_NET_COST_H

#include "engine/tuning/methods.h"

/* Sets the times and slices of a method that has its algorithms and its data path. */
void net_cost_estimate(struct method *method, const struct methods *methods,
                       const struct layout *layout);

/* An alltoall in which every rank sends straight to every other rank. */
struct method net_cost_direct_alltoall(const struct methods *methods, const struct layout *layout,
                                       enum protocol protocol);

/* An algorithm's cost on a method's channels, which may be too few for all its variants. */
struct algo_cost net_cost_on_channels(struct algo_cost cost, uint32_t channels);

/* The microseconds for each byte that the rates alone allow, with slices of so many bytes. */
double net_cost_streaming(const struct link_model *model, int path, const struct algo_cost *cost,
                          double slice, enum rate_limit *limit);

#endif
