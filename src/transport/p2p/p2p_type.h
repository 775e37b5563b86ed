/* How one rank can reach another's memory. */
#ifndef MUSTER_TRANSPORT_P2P_P2P_TYPE_H
#define MUSTER_TRANSPORT_P2P_P2P_TYPE_H

#include "common/device/device.h"

/* From best to worst, so that a pair takes the larger of its two directions. */
enum reach {
    REACH_SAME_GPU,
    REACH_NVLINK,
    REACH_PCIE,

    /* These go through shared host memory, each for its own reason. */
    REACH_CPU,
    REACH_DISABLED,
    REACH_BEYOND_LEVEL,
    REACH_TOO_FAR,
    REACH_NO_VMM,
    REACH_HIDDEN,
    REACH_NO_PEER_ACCESS,
    REACH_TOO_MANY_PEERS,
    REACH_NVLINK_HIDDEN,  /* as REACH_HIDDEN, for GPUs that NVLink joins */
    REACH_NVLINK_REFUSED, /* NVLink joins the GPUs, but the driver gives them no peer memory */
    REACH_NVLINKS_DOWN,
    REACH_FAILED_TEST,
    REACH_COUNT
};

static inline bool reach_is_peer(enum reach reach)
{
    return reach < REACH_CPU;
}

/* The pair should have had peer memory, so the run does not measure the server's real speed. */
static inline bool reach_degrades(enum reach reach)
{
    return reach == REACH_NVLINK_HIDDEN || reach == REACH_NVLINK_REFUSED ||
           reach == REACH_FAILED_TEST;
}

/* Without an NVSwitch, CUDA gives a GPU at most eight peers, so more GPUs form groups. */
static inline bool reach_has_too_many_peers(int gpus, int gpu, int peer)
{
    enum { MOST_PEERS = 8 };
    return gpus > MOST_PEERS + 1 && gpu / MOST_PEERS != peer / MOST_PEERS;
}

/* From the current GPU to another. Its address is NULL in a build without CUDA. */
muster_status reach_gpu(const struct device_info *peer, enum reach *reach, muster_error *error)
    __attribute__((weak));

#endif
