/* The NICs that a job would give each GPU of a server, predicted from its topology alone. */
#ifndef MUSTER_TRANSPORT_NET_NIC_NIC_FORECAST_H
#define MUSTER_TRANSPORT_NET_NIC_NIC_FORECAST_H

#include "topology/topology.h"

/*
 * For a job with a rank on every GPU, sets a bit for each of the topology's ports that a GPU sends
 * by. These are RDMA ports, or Ethernet ports if no RDMA port is usable. `settings` may be NULL.
 * Only NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_SOCKET_IFNAME are read from it.
 */
void nic_forecast_ports(const struct topology *topology, const struct local_settings *settings,
                        uint64_t ports[TOPOLOGY_MAX_GPUS]);

#endif
