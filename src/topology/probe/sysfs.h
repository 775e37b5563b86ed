/* Reading the kernel's files. Each path is a printf format. */
#ifndef MUSTER_TOPOLOGY_PROBE_SYSFS_H
#define MUSTER_TOPOLOGY_PROBE_SYSFS_H

#include <glob.h>

#include "topology/topology.h"

#define SYSFS_PATH(at) __attribute__((format(printf, at, (at) + 1)))

/* The first line without its end, or nothing if it cannot be read. Returns `text`. */
const char *sysfs_line(char *text, size_t size, const char *path, ...) SYSFS_PATH(3);

/* The number that the file starts with, decimal or after 0x; or else `otherwise`. */
long sysfs_number(long otherwise, const char *path, ...) SYSFS_PATH(2);

bool sysfs_exists(const char *path, ...) SYSFS_PATH(1);

/* The paths that match a shell pattern, in natural order. Free them with globfree. */
glob_t sysfs_list(const char *pattern, ...) SYSFS_PATH(1);

/* The PCI function behind a link such as /sys/class/net/eth0/device; empty if it has none. */
void sysfs_pci_function(const char *path, char bus[BUS_ID_SIZE]);

/* Whether the system below `root` is a virtual machine, whose PCI tree may be emulated. */
bool sysfs_is_virtual(const char *root);

/* The rate of an RDMA port, from the device's folder; 0 if it is not known. */
uint32_t sysfs_port_mbps(const char *device, int number);

/* How many functions the card behind an RDMA device's folder has; 0 for a virtual function. */
int sysfs_card_functions(const char *device);

/* Whether a PCI function should have RDMA ports. Ethernet may lack RDMA, but not a driver. */
bool sysfs_is_rdma_card(const char *folder);

/* Whether an RDMA port leads to the server's own NVSwitches, and so to no other host. */
bool sysfs_port_manages_switches(const char *device, int number);

#endif
