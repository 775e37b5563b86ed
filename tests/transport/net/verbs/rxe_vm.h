/*
 * The Soft-RoCE VM that the stage rdma runs in, and the faults that a test can cause on its rails.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_VERBS_RXE_VM_H
#define MUSTER_TESTS_TRANSPORT_NET_VERBS_RXE_VM_H

#include <stdint.h>

enum rxe_cut { RXE_NIC_DOWN, RXE_CABLE_OUT, RXE_SILENT_DROP, RXE_LOST_ACKS, RXE_CUTS };

extern const char *const rxe_cut_names[RXE_CUTS];

/* Skips the test, visibly, outside the VM. Inside, it repairs what an earlier test left cut. */
void require_rxe_vm(void);

/* At the NIC of host 'a' or 'b' on rail 0 or 1. With lost acknowledgements, it can still send. */
void rxe_cut(char host, int rail, enum rxe_cut cut);

/* Undoes any cut there, and waits until the port is active. */
void rxe_repair(char host, int rail);

uint64_t rxe_packets_sent(char host, int rail);

#endif
