/* NICs, which ranks send by them, and how two ranks pair them. The choices are pure functions. */
#ifndef MUSTER_TRANSPORT_NET_NIC_NIC_H
#define MUSTER_TRANSPORT_NET_NIC_NIC_H

#include "common/record/failover.h"
#include "topology/topology.h"
#include "transport/socket/ip.h"

enum { MAX_NICS = 32 };

/* An IP interface or an RDMA port. Plain bytes, so that ranks can exchange it. */
struct nic {
    char name[NIC_NAME_SIZE];  /* "eth0", or "mlx5_0:1" */
    char bus[BUS_ID_SIZE];     /* its PCI function, as 0000:0c:00.0; empty if it has none */
    struct ip_address address; /* for InfiniBand, its GID as IPv6 with a prefix of 64 */
    bool infiniband;           /* which cannot talk to Ethernet */
    bool last_resort;          /* see ip_interface */
    uint32_t mbps;             /* 0 if unknown */
};

/* The NICs of one rank, as it describes them to the other ranks. */
struct nic_list {
    uint64_t host;
    uint64_t net_namespace; /* from host_net_namespace */
    uint32_t count;
    uint32_t own;                /* a bit for each NIC that it sends by; the others stand by */
    uint32_t assigned;           /* the NICs that any rank of its host sends by: the host's rails */
    uint32_t refused;            /* the NICs that cannot reach its memory, and so are in no pair */
    bool same_rail_only;         /* NCCL_CROSS_NIC=0 */
    uint8_t distances[MAX_NICS]; /* enum pci_distance, from its GPU */
    struct nic nics[MAX_NICS];
};

/* A bit for each NIC that is neither a last resort beside better ones, nor far slower than them. */
uint32_t nics_fast(const struct nic_list *list);

/* Whether two entries from one host's lists are the same NIC. */
bool nics_same(const struct nic *a, const struct nic *b);

/*
 * Sets `own` and `assigned` in all `count` lists, which belong to one host's ranks, in rank order.
 * Each rank gets the fastest of its nearest fast NICs, all of one kind. Equal NICs are divided
 * among the ranks, so that all are used.
 */
void nics_assign(struct nic_list *const *lists, int count);

/* A NIC of each of two ranks. Messages to users call it a rail. Index 0 is the lower rank's end. */
struct nic_pair {
    uint8_t nics[2];
    bool sends[2];       /* that end sends by it while it works; if neither does, it stands by */
    bool expected;       /* it ought to work, so failing to connect it degrades the run */
    bool tentative;      /* it joins two rails, which may be isolated from each other */
    bool is_fallback[2]; /* that end sends by it while one of its tentative pairs is not up */
    bool awaited;        /* it is tentative, but no fallback may send while it may yet come up */
};

/*
 * pairing.c. The NIC pairs between two ranks, best first. There is at least one unless the ranks
 * have no kind of NIC in common. Each end sends by at least one pair. Both ends must pass the lower
 * rank's list first.
 */
int nic_pairs_between(const struct nic_list *lower, const struct nic_list *higher, bool rdma,
                      struct nic_pair pairs[MAX_NICS]);

enum { MAX_CONNS_PER_PAIR = 128 };

/* The NIC pairs between this rank and one peer. Both ends compute the same list. */
struct nic_pair_list {
    int count;
    bool threaded;          /* see net_provider.threads */
    bool standby_on_demand; /* no pair need stand by, connected, before one is lost */
    struct nic_pair pairs[MAX_NICS];
    uint8_t conns[MAX_NICS]; /* how many conns each pair has */
    uint32_t mbps[MAX_NICS]; /* of each pair's slower NIC; 0 if unknown */
};

/* Adds a name to a comma-separated list, if the name is new and fits whole. */
void nic_names_append(char *list, size_t size, const char *name);

/*
 * nic_forecast.c. For a job with a rank on every GPU, sets a bit for each of the topology's ports
 * that a GPU sends by. These are RDMA ports, or Ethernet ports if no RDMA port is usable.
 * `settings` may be NULL. Only NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_SOCKET_IFNAME are read from
 * it.
 */
void nic_forecast_ports(const struct topology *topology, const struct local_settings *settings,
                        uint64_t ports[TOPOLOGY_MAX_GPUS]);

#endif
