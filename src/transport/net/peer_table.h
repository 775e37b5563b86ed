/* What the ranks agree on when a network opens: the transport, and everyone's NICs and door. */
#ifndef MUSTER_TRANSPORT_NET_PEER_TABLE_H
#define MUSTER_TRANSPORT_NET_PEER_TABLE_H

#include "transport/bootstrap/protocol.h"
#include "transport/net/network.h"
#include "transport/net/provider.h"

/* As many NICs follow it as the rank with the most has. */
struct card {
    struct wire_token secret; /* that its door asks for */
    uint64_t host, stack;
    uint32_t own, assigned, refused; /* as in a nic_list */
    uint32_t last_resorts;           /* a bit for each of `addresses` */
    uint16_t port;
    uint8_t conns, nic_count, address_count;
    uint8_t threaded, same_rail_only;
    uint8_t distances[MAX_NICS];
    struct ip_address addresses[IP_MAX_INTERFACES]; /* of its door */
    struct nic nics[];
};

/* It does not change once the network has started, so any thread may read it. */
struct roster {
    int rank, ranks;
    struct fact_list *facts; /* as in network_config */
    bool rdma;
    const struct net_provider_ops *ops;
    struct net_provider *provider;
    char *cards;
    size_t card_bytes;
};

/* Collective. Opens the driver that all can use. Close the roster even after a failure. */
muster_status roster_open(struct roster *roster, const struct network_config *config,
                          const struct wire_token *secret, uint16_t port,
                          struct network_facts *facts, muster_error *error);
void roster_close(struct roster *roster);

/* Collective. See network_check_nics. */
muster_status roster_review(struct roster *roster, struct bootstrap *bootstrap,
                            struct network_facts *facts, muster_error *error);

const struct card *roster_card(const struct roster *roster, int rank);
void card_expand(const struct card *card, struct nic_list *list);
void roster_nic_pairs(const struct roster *roster, int peer, struct nic_pair_list *pair_list);

/* Where a peer's door may be reached by any interface, best first. Returns how many. */
int roster_doors(const struct roster *roster, int peer, struct ip_address doors[MAX_NICS]);

/* select_provider.c. Collective. Sets the roster's driver, and says how many NICs the longest list
 * has. */
muster_status net_select_provider(struct roster *roster, const struct network_config *config,
                                  struct network_facts *facts, int *most_nics, muster_error *error);

#endif
