/* The loss or return of one NIC pair of a network link, as it is reported to users. */
#ifndef MUSTER_COMMON_RECORD_FAILOVER_H
#define MUSTER_COMMON_RECORD_FAILOVER_H

#include <stdbool.h>
#include <stdint.h>

enum { NIC_NAME_SIZE = 32 };

enum failover_kind {
    FAILOVER_LOST,       /* the NIC pair failed, and its traffic moved to the other pairs */
    FAILOVER_RESTORED,   /* it carries traffic again */
    FAILOVER_UNREACHABLE /* it never connected */
};

/* Plain bytes, so that ranks can exchange it. Both ends of a link may report the same loss. */
struct failover {
    int32_t kind;
    int32_t rank; /* that saw it */
    int32_t peer;
    bool degrades;      /* hardware that was meant to carry traffic did not */
    bool port_down;     /* a NIC at one end has reported its port down */
    uint64_t at_ns;     /* clock_now() of that rank, when it saw the event */
    uint64_t silent_ns; /* of a loss by silence: from the last sign of life until then */
    uint64_t switch_ns; /* of a loss: from then until the traffic was on other NIC pairs */
    char nic[NIC_NAME_SIZE];
    char peer_nic[NIC_NAME_SIZE];
    char cause[128]; /* "port down", "no answer", ... */
};

#endif
