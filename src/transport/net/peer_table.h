/* What all ranks learn when a network opens: the provider, and each rank's NICs and listener. */
#ifndef MUSTER_TRANSPORT_NET_PEER_TABLE_H
#define MUSTER_TRANSPORT_NET_PEER_TABLE_H

#include "transport/net/network.h"
#include "transport/net/provider.h"
#include "transport/socket/dialer.h"

/* The addresses of its listener follow its NICs. Every entry has the size of the largest. */
struct peer_entry {
    uint64_t host, net_namespace;
    uint32_t own, assigned, refused; /* as in a nic_list */
    uint32_t gdr_nics;               /* the NICs that should be able to reach its GPU's memory */
    uint32_t beyond_level;           /* the NICs that are beyond its NCCL_NET_GDR_LEVEL */
    uint32_t mirrored;               /* the NICs that use the mirror of its GPU memory */
    uint32_t last_resorts;           /* a bit for each address */
    uint16_t port;
    uint8_t conns; /* as net_provider.conns_per_pair */
    uint8_t nic_count, address_count;
    uint8_t threaded, same_rail_only;
    uint8_t distances[MAX_NICS];
    struct nic nics[];
};

/* It does not change once the network has started, so any thread may read it. */
struct peer_table {
    int rank, ranks;
    struct fact_list *facts; /* as in network_config */
    struct bootstrap *bootstrap;
    bool rdma;
    const struct net_provider_ops *ops;
    struct net_provider *provider;
    char *entries;
    size_t entry_bytes;
};

/* Collective. Opens the provider that all ranks can use. Close the table even after a failure. */
muster_status peer_table_open(struct peer_table *table, const struct network_config *config,
                              uint16_t port, struct network_facts *facts, muster_error *error);
void peer_table_close(struct peer_table *table);

/* Collective. See network_check_nics. */
muster_status peer_table_check_nics(struct peer_table *table, bool has_mirror,
                                    struct network_facts *facts, muster_error *error);

const struct peer_entry *peer_table_entry(const struct peer_table *table, int rank);
void peer_table_nic_list(const struct peer_entry *entry, struct nic_list *list);
void peer_table_nic_pairs(const struct peer_table *table, int peer,
                          struct nic_pair_list *pair_list);

/* See network_is_staged. */
bool peer_table_is_staged(const struct peer_table *table, int peer);

/* The standby NICs that must never get the rank's GPU memory, which its own NICs do get. */
uint32_t peer_table_distant_nics(const struct peer_table *table, int rank);

/* Adds the addresses at which a peer may be reached through any interface, best first. */
void peer_table_add_targets(const struct peer_table *table, int peer, uint16_t port,
                            struct dialer *dialer);

/* In select_provider.c. Collective. Sets the provider. */
muster_status net_select_provider(struct peer_table *table, const struct network_config *config,
                                  struct network_facts *facts, muster_error *error);

#endif
