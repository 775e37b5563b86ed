/* How one rank can reach another's memory. */
#ifndef MUSTER_TRANSPORT_P2P_P2P_TYPE_H
#define MUSTER_TRANSPORT_P2P_P2P_TYPE_H

#include "common/device/device.h"

/* From best to worst, so that a pair takes the larger of its two directions. */
enum p2p_type {
    P2P_TYPE_SAME_GPU,
    P2P_TYPE_NVLINK,
    P2P_TYPE_PCIE,

    /* These go through shared host memory, each for its own reason. */
    P2P_TYPE_CPU,
    P2P_TYPE_DISABLED,
    P2P_TYPE_BEYOND_LEVEL,
    P2P_TYPE_TOO_FAR,
    P2P_TYPE_NO_VMM,
    P2P_TYPE_HIDDEN,
    P2P_TYPE_NO_PEER_ACCESS,
    P2P_TYPE_TOO_MANY_PEERS,
    P2P_TYPE_NVLINK_HIDDEN,  /* as P2P_TYPE_HIDDEN, for GPUs that NVLink joins */
    P2P_TYPE_NVLINK_REFUSED, /* NVLink joins the GPUs, but the driver gives them no peer memory */
    P2P_TYPE_NVLINKS_DOWN,
    P2P_TYPE_FAILED_TEST,
    P2P_TYPE_COUNT
};

static inline bool p2p_type_is_peer_memory(enum p2p_type p2p_type)
{
    return p2p_type < P2P_TYPE_CPU;
}

/* The pair should have had peer memory, so the run does not measure the server's real speed. */
static inline bool p2p_type_degrades(enum p2p_type p2p_type)
{
    return p2p_type == P2P_TYPE_NVLINK_HIDDEN || p2p_type == P2P_TYPE_NVLINK_REFUSED ||
           p2p_type == P2P_TYPE_FAILED_TEST;
}

/* Without an NVSwitch, CUDA gives a GPU at most eight peers, so more GPUs form groups. */
static inline bool p2p_type_has_too_many_peers(int gpus, int gpu, int peer)
{
    enum { MAX_PEERS = 8 };
    return gpus > MAX_PEERS + 1 && gpu / MAX_PEERS != peer / MAX_PEERS;
}

/* From the current GPU to another. Its address is NULL in a build without CUDA. */
muster_status p2p_type_query_gpu(const struct device_info *peer, enum p2p_type *p2p_type,
                                 muster_error *error) __attribute__((weak));

#endif
