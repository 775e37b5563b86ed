/* What the host side of the virtual server shares: the fake server behind a profile. */
#ifndef MUSTER_TESTS_VIRTUAL_SERVER_MACHINE_H
#define MUSTER_TESTS_VIRTUAL_SERVER_MACHINE_H

#include "tests/support/fake_server.h"

/* scripts/virtual-server sets these. The faults are separated by spaces. */
#define PROFILE_VARIABLE "VIRTUAL_SERVER_PROFILE"
#define FAULTS_VARIABLE "VIRTUAL_SERVER_FAULTS"
#define TREE_VARIABLE "VIRTUAL_SERVER_TREE"

/* Holds CUDA_VISIBLE_DEVICES, which the real driver must not see. */
#define VISIBLE_VARIABLE "VIRTUAL_SERVER_VISIBLE_DEVICES"

int machine_host_count(void);

/* Builds the fake server of a host, with its faults. It replaces the fake server built before. */
struct fake_server *machine_build(int host);

/* The host of this process, and its fake server as this process may see it. */
int machine_own_host(void);
const struct fake_server *machine_own_server(void);

/* CUDA_VISIBLE_DEVICES as the product is to see it, or NULL. */
const char *machine_visible_devices(void);

/* Exits with the status of bad usage. */
_Noreturn void machine_refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
