/* NVIDIA's data-centre GPUs, and the NVLinks that each has when healthy. */
#ifndef MUSTER_TOPOLOGY_MODELS_H
#define MUSTER_TOPOLOGY_MODELS_H

#include "topology/topology.h"

enum {
    VENDOR_NVIDIA = 0x10de,
    VENDOR_BROADCOM = 0x1000,
    VENDOR_MELLANOX = 0x15b3,
    VENDOR_AMAZON = 0x1d0f
};

enum nvlink_wiring {
    NVLINK_NONE,
    NVLINK_BRIDGE, /* a card, whose links are all down unless a bridge is fitted */
    NVLINK_MESH,   /* straight to the other GPUs, if the server has any */
    NVLINK_BOARD,  /* to NVSwitches on a board of eight, and a mesh on a board of four */
    NVLINK_SWITCH  /* always to NVSwitches */
};

struct gpu_model {
    const char *name;     /* "H100", "H100 PCIe" */
    uint16_t products[4]; /* PCI ids, then zeros */
    int capability;
    int nvlinks;
    enum nvlink_wiring wiring;
    bool on_grace;
};

/* NULL for one that is not listed. */
const struct gpu_model *gpu_model_of(uint16_t product);

/* Of one link and one direction, in GB/s; 0 for an unknown capability. */
float nominal_nvlink_gbps(int capability);

#endif
