/* Choosing the protocol, the channels and the slices of a send or a receive. */
#ifndef MUSTER_ENGINE_TUNING_SELECT_P2P_H
#define MUSTER_ENGINE_TUNING_SELECT_P2P_H

#include "engine/tuning/methods.h"

/* Returns the name of the method. `remote` says that the peer is in another island. */
const char *select_p2p(const struct methods *methods, bool windows, const struct fifo_sizes *link,
                       bool remote, struct p2p_op *op);

#endif
