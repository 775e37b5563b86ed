/* Choosing the algorithm and the protocol of a collective. Every rank makes the same choice. */
#ifndef MUSTER_ENGINE_TUNING_SELECT_ALGORITHM_H
#define MUSTER_ENGINE_TUNING_SELECT_ALGORITHM_H

#include "engine/tuning/methods.h"

/* What a choice is called, such as "two-shot/LL". That depends on where the rank's buffers lie. */
struct method_names {
    const char *staged; /* outside windows, or where a zero-copy plan cannot use them */
    const char *zero_copy;
};

/*
 * Sets a work's plans, channels and protocol from its operation, size, type, operator and root.
 * `windows` says whether the communicator has any, on which all ranks agree. Whether the buffers
 * lie in them must not matter, because only their own rank knows. The names are static strings, or
 * NULL if the settings leave no method.
 */
struct method_names select_algorithm(const struct methods *methods, bool windows,
                                     struct work *work);

/* What this rank expects to run, once the work has its buffers. */
static inline const char *select_algorithm_name_for(struct method_names names,
                                                    const struct work *work)
{
    const bool suits = work->sliced.plan.multicast
                           ? work->multicast.key != 0
                           : work->input_peer_offsets && work->output_peer_offsets;
    return suits ? names.zero_copy : names.staged;
}

/* Whether the collective runs as sends and receives, and so needs no other choice. */
bool select_algorithm_uses_sends(const struct methods *methods, const struct work *work);

/* The choice alone, which needs no plans. If it is NULL, the next function says why. */
const struct method *select_algorithm_fastest(const struct methods *methods, bool windows,
                                              const struct work *work);
muster_status select_algorithm_explain_none(const struct methods *methods, const struct work *work,
                                            muster_error *error);
const char *select_algorithm_name(const struct method *method);

#endif
