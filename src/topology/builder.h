/* Filling in a topology. A function that adds an entry gives TOPOLOGY_NONE if there is no room. */
#ifndef MUSTER_TOPOLOGY_BUILDER_H
#define MUSTER_TOPOLOGY_BUILDER_H

#include "topology/topology.h"

/* The upper half of PCI's class codes. */
enum {
    CLASS_ETHERNET = 0x0200,
    CLASS_INFINIBAND = 0x0207,
    CLASS_GPU = 0x0302,
    CLASS_BRIDGE = 0x0604,
    CLASS_NVSWITCH = 0x0680,
    CLASS_UNASSIGNED = 0xff00
};

/* A vendor of 0 is an unknown one. */
enum pci_kind builder_kind(unsigned class, uint16_t vendor);

/* Each returns the index of the entry, and adds the entry if it is missing. */
int builder_node(struct topology *topology, int id);
int builder_device(struct topology *topology, const char bus[BUS_ID_SIZE], int parent, int node);
int builder_gpu(struct topology *topology, int device);

/* NULL when it is full. */
struct nic_port *builder_port(struct topology *topology);

/* The first port of a device, or NULL. */
const struct nic_port *builder_port_at(const struct topology *topology, int device);

/* Keeps what is safe to print, and to put in XML. */
void builder_name(char name[64], const char *text);

/* A sentence that is there already is not repeated. */
void builder_caveat(struct topology *topology, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Links from a GPU to itself stand for links whose far end a virtual machine hides. */
void builder_drop_loops(struct topology *topology);

/* Sorts the ports, and gives GPUs what the table of models says and their source did not. */
void builder_finish(struct topology *topology);

/* The kernel's form, such as 000000ff,ffff0000. */
bool core_set_parse(const char *mask, struct core_set *set);

/* From sysfs' speed, such as "32.0 GT/s PCIe", and width. All zeros unless both are known. */
struct pci_link builder_link(const char *speed, long width);

/* From a vendor such as GenuineIntel. */
enum cpu_kind builder_cpu(const char *vendor);
const char *builder_cpu_vendor(enum cpu_kind cpu);

/* Moves what was found to where a file has it. */
muster_status topology_overlay(struct topology *found, const char *path, muster_error *error);

#endif
