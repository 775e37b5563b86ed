/* The guest of scripts/rxe-vm, and what can befall its rails. */
#ifndef MUSTER_TESTS_TRANSPORT_NET_VERBS_GUEST_H
#define MUSTER_TESTS_TRANSPORT_NET_VERBS_GUEST_H

#include <stdint.h>

enum guest_cut { GUEST_NIC_DOWN, GUEST_CABLE_OUT, GUEST_SILENT_DROP, GUEST_LOST_ACKS, GUEST_CUTS };

extern const char *const guest_cut_names[GUEST_CUTS];

/* Skips the test, visibly, outside the guest. Inside, it repairs what an earlier test left cut. */
void require_guest(void);

/* At the NIC of host 'a' or 'b' on rail 0 or 1. With lost acknowledgements, it can still send. */
void guest_cut(char host, int rail, enum guest_cut cut);

/* Undoes any cut there, and waits until the port is active. */
void guest_repair(char host, int rail);

uint64_t guest_packets_sent(char host, int rail);

#endif
