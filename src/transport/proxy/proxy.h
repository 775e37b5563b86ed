/*
 * A rank's proxy carries the links that leave its island. All their memory is set up at the start,
 * because allocating later could wait for a kernel; a link connects when its first slot is sent.
 *
 * The proxy's thread polls a GPU's FIFOs. A rank in host memory does that work itself while it runs
 * an operation, and the thread works only between operations.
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
};

/* Collective. Close the proxy whether or not this succeeds. */
muster_status proxy_open(struct proxy **opened, const struct proxy_config *config,
                         struct network_facts *facts, muster_error *error);

/*
 * Carries every link of `table` that has channels but no FIFO memory, and gives it that memory. The
 * table is by traffic class and then by rank. Both ends must give a link the same FIFO sizes.
 * Updates what `facts` says of GPUDirect.
 */
muster_status proxy_start(struct proxy *proxy, struct fifo_link *table, struct network_facts *facts,
                          muster_error *error);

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
