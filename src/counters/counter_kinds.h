/* Each counter that Muster reads: where it is, how it overflows, and how far it may rise. */
#ifndef MUSTER_COUNTERS_COUNTER_KINDS_H
#define MUSTER_COUNTERS_COUNTER_KINDS_H

#include "counters/counter.h"

enum counter_source {
    FROM_XID_EVENTS,
    FROM_ECC_FIELDS,
    FROM_PCIE_FIELDS,
    FROM_NVLINK_FIELDS,   /* up to Hopper */
    FROM_NVLINK_5_FIELDS, /* from Blackwell on */
    FROM_INFINIBAND_PORT,
    FROM_RDMA_TRANSPORT, /* of InfiniBand and RoCE alike */
    FROM_EFA,
    FROM_INTERFACE,
    FROM_AER,
    FROM_TCP
};

/* A rise of up to `count` + `per_second` * seconds is within it. A negative count means no limit.
 */
struct counter_limit {
    double count, per_second;
};

struct counter_kind {
    const char *key;
    enum counter_source source;
    unsigned field;   /* NVML's id */
    const char *file; /* in the source's folder */
    const char *verb, *noun;
    struct counter_limit warning, fault;
    const char *advice;
    unsigned saturating_bits; /* it stops at its highest value; 0 if it wraps */
};

/* The last has no key. */
extern const struct counter_kind counter_kinds[];

/* NULL if there is none. */
const struct counter_kind *counter_kind_find(const char *key);

struct xid_meaning {
    int xid;
    enum counter_severity severity;
    const char *text, *advice;
};

/* An Xid that is not listed is a warning. */
struct xid_meaning xid_meaning_of(int xid);

#endif
