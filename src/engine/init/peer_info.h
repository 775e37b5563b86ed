/* Finding out where the ranks of a communicator are, and what lies between them. */
#ifndef MUSTER_ENGINE_INIT_PEER_INFO_H
#define MUSTER_ENGINE_INIT_PEER_INFO_H

#include "muster.h"

/* Collective. Refuses ranks that differ, and fills in the link map. */
muster_status peer_info_exchange(muster_comm *comm, muster_error *error);

#endif
