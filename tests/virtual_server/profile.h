/*
 * The virtual server that this process runs on: its profile and its faults, as the environment
 * gives them. Every process computes the same answers. An error ends the process with a message.
 */
#ifndef MUSTER_TESTS_VIRTUAL_SERVER_PROFILE_H
#define MUSTER_TESTS_VIRTUAL_SERVER_PROFILE_H

#include <stdbool.h>
#include <stdint.h>

enum { VIRTUAL_MAX_GPUS = 8 };

struct virtual_gpu {
    int id; /* among the GPUs of all hosts, visible or not; below VIRTUAL_MAX_GPUS */
    const char *name;
    int capability; /* such as 90 */
    int pci_domain, pci_bus, pci_device;
    uint8_t uuid[16];
};

struct virtual_host {
    int total_gpus; /* of all hosts: they divide the real GPU's SMs and memory */
    int cuda_version;
    int init_result; /* of cuInit */
    int bind_result; /* of cuMulticastBindMem */
    bool has_multicast, has_fabric_handles, has_gdr;

    /* Those that CUDA shows to this process, by ordinal. */
    int gpu_count;
    struct virtual_gpu gpus[VIRTUAL_MAX_GPUS];
};

const struct virtual_host *virtual_host(void);

/* This process among those of its launcher. Without a launcher, it is rank 0 of 1. */
struct virtual_task {
    long rank, size;
};
struct virtual_task virtual_task(void);

/*
 * How a GPU of this process can reach the memory of any other GPU, by their ids. A device cgroup
 * takes the path away, and CUDA_VISIBLE_DEVICES does not. Only a fabric handle can use the last.
 */
enum virtual_path { VIRTUAL_NO_PATH, VIRTUAL_PCIE, VIRTUAL_NVLINK, VIRTUAL_NVLINK_OTHER_HOST };
enum virtual_path virtual_path(int id, int peer_id);

/* What happens to the data that passes between a GPU and its peers. */
enum virtual_peer_fault { VIRTUAL_PEER_WORKS, VIRTUAL_PEER_HANGS, VIRTUAL_PEER_CORRUPTS };
enum virtual_peer_fault virtual_peer_fault(int id);

#endif
