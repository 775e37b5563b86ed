/* Parts of a call's buffers as messages, and the collectives that can be made of them. */
#ifndef MUSTER_PERF_WORKLOAD_P2P_H
#define MUSTER_PERF_WORKLOAD_P2P_H

#include "perf/backends/backend.h"

/* Call these inside a group. They take `count` elements from element `at`, and skip 0. */
muster_status p2p_send(struct session *session, const struct op_args *args, uint64_t at,
                       uint64_t count, int peer);
muster_status p2p_receive(struct session *session, const struct op_args *args, uint64_t at,
                          uint64_t count, int peer);

/* An all-gather, alltoall, gather or scatter as one group, where a library has no call for it. */
muster_status p2p_collective(struct session *session, const struct op_args *args);

/* What a backend's last_method returns after p2p_collective. */
#define P2P_METHOD_NAME "grouped send/recv"

#endif
