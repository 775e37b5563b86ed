/*
 * NICs that cost nothing, for one rank of a job in which all ranks do the same. What a QP sends
 * arrives at once on the same QP, as the peer's equal message would. No payload is moved.
 */
#ifndef MUSTER_TESTS_PROXY_RATE_FREE_NIC_VERBS_H
#define MUSTER_TESTS_PROXY_RATE_FREE_NIC_VERBS_H

#include "transport/net/provider.h"

/* Opens the verbs provider on so many InfiniBand devices, which can reach GPU memory. */
struct net_provider *free_nics_open(int count);

int free_nics_count_qps(void);

#endif
