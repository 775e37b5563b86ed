/* NVIDIA's GPU models, and the NVLinks that each has when healthy. */
#ifndef MUSTER_TOPOLOGY_GPU_MODEL_H
#define MUSTER_TOPOLOGY_GPU_MODEL_H

#include "topology/topology.h"

enum {
    VENDOR_NVIDIA = 0x10de,
    VENDOR_AMD = 0x1002,
    VENDOR_BROADCOM = 0x1000,
    VENDOR_MELLANOX = 0x15b3,
    VENDOR_AMAZON = 0x1d0f
};

enum { NVL72_HOSTS = 18 };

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
    bool geforce;        /* NVIDIA's driver gives it no peer access over PCIe */
    const char *variant; /* the name of a sibling with the same links, or NULL */
};

/* NULL for a model that is not listed. */
const struct gpu_model *gpu_model_of(uint16_t product);

/*
 * From a name as CUDA prints it, such as "NVIDIA H100 80GB HBM3", or as the table has it. NULL if
 * the name is unknown, or fits several models.
 */
const struct gpu_model *gpu_model_of_name(const char *name);

/* The same for an option. Its error lists the models. */
muster_status gpu_model_parse(const char *name, const struct gpu_model **model,
                              muster_error *error);

/* By its PCI id, or else by its name. NULL if neither is listed. */
const struct gpu_model *topology_gpu_model(const struct topology *topology, int gpu);

/* Over PCIe. Only GeForce cards lack it. */
bool topology_has_peer_access(const struct topology *topology, int gpu);

/* Whether it is built for NVLink between hosts, as in an NVL72 rack. False for NULL. */
bool gpu_model_has_mnnvl(const struct gpu_model *model);

/* Of one link and one direction, in GB/s; 0 for an unknown capability. */
float gpu_model_nvlink_gbps(int capability);

#endif
