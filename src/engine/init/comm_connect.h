/* Connecting a communicator: all that lies between muster_comm_begin and muster_comm_end. */
#ifndef MUSTER_ENGINE_INIT_COMM_CONNECT_H
#define MUSTER_ENGINE_INIT_COMM_CONNECT_H

#include "muster.h"

/* It blocks, on the thread of the communicator's async job. */
muster_status comm_connect(muster_comm *comm, muster_error *error);

/* The first step of comm_connect. A child of a split takes this step earlier. */
muster_status comm_connect_bootstrap(muster_comm *comm, muster_error *error);

#endif
