/* Which links a job has, and which of them are alike. Pure. */
#ifndef MUSTER_TOOLS_LINKS_LINK_LIST_H
#define MUSTER_TOOLS_LINKS_LINK_LIST_H

#include "tools/links/link_graph.h"
#include "transport/p2p/p2p_type.h"

/* What a rank knows of its link to another rank of its host, or to host memory. */
struct link_traits {
    uint32_t speed_class;
    float nominal_gbps;
    bool is_virtual, is_before_hopper;
    uint8_t medium;   /* enum link_medium */
    uint8_t p2p_type; /* enum p2p_type */
};

/* Between two GPUs, by what CUDA offers and what the server is built to have. */
struct link_traits link_list_peer_traits(const struct topology *topology,
                                         const struct device_info *own,
                                         const struct device_info *peer, enum p2p_type p2p_type,
                                         bool is_virtual);
struct link_traits link_list_memory_traits(const struct topology *topology,
                                           const struct device_info *own, bool is_virtual);

/* Adds the links inside hosts. Each rank has `width` traits, by the peer's local rank. The entry at
 * its own local rank is for host memory. */
muster_status link_list_add_local(struct link_graph *graph, const struct link_traits *traits,
                                  int width, muster_error *error);

/* What a rank knows about its side of the rails, beyond its list of NICs. */
struct rail_end {
    bool gpu_direct;             /* its NICs use its GPU's memory */
    uint32_t distant_nics;       /* except these, which are beyond NCCL_NET_GDR_LEVEL */
    float pci_gbps[MAX_NICS];    /* of each NIC's slowest PCIe link; 0 if it is not known */
    float direct_gbps[MAX_NICS]; /* from its GPU to each NIC on the same PCIe switch; or 0 */
};

/* `topology` may be NULL. */
struct rail_end link_list_rail_end(const struct topology *topology, const struct device_info *own,
                                   const struct nic_list *list, bool gpu_direct);

/* Adds the NICs, the rails, and a finding for each missing NIC. Both arrays are by rank. */
muster_status link_list_add_rails(struct link_graph *graph, const struct nic_list *lists,
                                  const struct rail_end *ends, muster_error *error);

/* What a rank knows about its GPU's NVLinks to other hosts. */
struct mnnvl_end {
    struct fabric_id fabric; /* zeros if it has none */
    float nominal_gbps;
};

struct mnnvl_end link_list_mnnvl_end(const struct topology *topology,
                                     const struct device_info *own);

/* Adds the links between the hosts of each NVLink domain. `ends` is by rank. */
muster_status link_list_add_mnnvl(struct link_graph *graph, const struct mnnvl_end *ends,
                                  muster_error *error);

#endif
