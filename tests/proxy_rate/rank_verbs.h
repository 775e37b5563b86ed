/* Rank 0 of a job on H100 servers: its real relays, bond and verbs provider, over free NICs. */
#ifndef MUSTER_TESTS_PROXY_RATE_RANK_VERBS_H
#define MUSTER_TESTS_PROXY_RATE_RANK_VERBS_H

#include "engine/comm.h"

/* A communicator that has only its layout, its methods and its plans. A process can make one. */
const muster_comm *rank_open(int hosts);

/* A link as the executor sees it. It gets its memory on first use. */
const struct fifo_link *rank_link(enum traffic_class traffic_class, int peer);

/* One turn of the proxy. */
void rank_progress(void);

#endif
