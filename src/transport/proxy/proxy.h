/*
 * A rank's proxy carries the links that leave its island. A link is named by its index in the table
 * of links. A few links get their memory at the start, and the others when the rank asks for them.
 * A link connects when its first slot is sent.
 *
 * A thread that the process's proxies share polls a GPU's FIFOs. A rank in host memory does that
 * work itself while it runs an operation, and the thread works only between operations.
 */
#ifndef MUSTER_TRANSPORT_PROXY_PROXY_H
#define MUSTER_TRANSPORT_PROXY_PROXY_H

#include "common/device/device.h"
#include "common/exec/fifo_link.h"
#include "transport/net/network.h"

struct proxy;

struct proxy_config {
    struct network_config network; /* the proxy fills in `deliver` and gpu_has_dma_buf */
    const struct device_ops *device;
    bootstrap_failure_callback *on_failure; /* once, on any thread, when a link has failed */
    void *context;

    /* For any thread. A link that does not exist has no channels. Both ends must agree. */
    struct fifo_sizes (*link_sizes)(void *context, int link);
};

/* Collective. Close the proxy whether or not this succeeds. */
muster_status proxy_open(struct proxy **opened, const struct proxy_config *config,
                         struct network_facts *facts, muster_error *error);

/*
 * Collective. Gives memory to these links of the collective traffic class, which their other ends
 * must list too. Updates what `facts` says of GPUDirect.
 */
muster_status proxy_start(struct proxy *proxy, const int *links, size_t count,
                          struct network_facts *facts, muster_error *error);

/*
 * For the rank's thread, with its device current. Gives memory to those of these distinct links
 * that have none, and writes the FIFOs and the sizes of all of them into the table. It waits for no
 * other rank, but an allocation may wait for the kernels of this process.
 */
muster_status proxy_open_links(struct proxy *proxy, const int *links, size_t count,
                               struct fifo_link *table, muster_error *error);

struct proxy_memory {
    uint64_t on_gpu, in_host;
};

struct proxy_memory proxy_memory(struct proxy *proxy);

/* For a GPU's rank: slots are about to be published, so the thread should not sleep. */
void proxy_keep_awake(struct proxy *proxy);

/* For a rank in host memory: makes progress once in the caller's thread. True if anything moved. */
bool proxy_poll(struct proxy *proxy);

/* Likewise, but true if all that the executor has published is on its way. */
bool proxy_flush(struct proxy *proxy);

/* As network_failover. */
bool proxy_failover(struct proxy *proxy, int index, struct failover *failover);

/* As network_nic_bytes. */
int proxy_nic_bytes(const struct proxy *proxy, struct nic_bytes *nics);

/* Call once the executor is idle. With `graceful`, peers first get all data. Accepts NULL. */
void proxy_close(struct proxy *proxy, bool graceful);

#endif
