/* The hardware of fake_cluster.h, for tests that make their communicators themselves. */
#ifndef MUSTER_TESTS_ENGINE_FAKE_CLUSTER_HARDWARE_H
#define MUSTER_TESTS_ENGINE_FAKE_CLUSTER_HARDWARE_H

#include "engine/api/comm_create.h"
#include "engine/comm.h"
#include "tests/transport/p2p/fake_gpus.h"

enum switch_fault {
    SWITCH_HEALTHY,
    SWITCH_MISROUTES, /* the last rank gets one wrong byte */
    SWITCH_STALLS,    /* all kernels give up, each at another point */
    SWITCH_CRASHES    /* the last rank's GPU fails */
};

/* In memory that all ranks share. */
struct fake_cluster {
    struct fake_gpus *gpus;
    struct topology topology; /* all GPUs, which every host takes for its own */
    struct comm_platform platform;
    enum switch_fault fault;
    bool old_kernels;

    /* By rank, of the works that were meant for the switch. */
    struct switch_use {
        int count;
        uint64_t key, input, output; /* of the last; the places are fake_multicast_place's */
    } uses[FAKE_GPUS];
};

extern struct fake_cluster *cluster;

/* For a suite's init and fini. It starts as one healthy NVSwitch server. */
void fake_cluster_start(void);
void fake_cluster_stop(void);

/* A letter for each rank names its host. All are in one NVLink domain, with a working IMEX. */
void fake_cluster_set_hosts(const char *hosts);

#endif
