/*
 * The start-up test of links. Peer access that CUDA reports as fine can still lose or hold back
 * writes, under PCIe ACS or an IOMMU, so each link carries a pattern between two waiting kernels.
 */
#ifndef MUSTER_ENGINE_INIT_LINK_SELFTEST_H
#define MUSTER_ENGINE_INIT_LINK_SELFTEST_H

#include "common/exec/layout.h"
#include "muster.h"

/*
 * Collective. Marks the local ranks from which the pattern did not come whole and in time, on every
 * channel and in every protocol. After a failure on any rank, the links must be reopened.
 */
muster_status link_selftest_run(muster_comm *comm, bool inject_fault,
                                uint8_t failed[ISLAND_MAX_RANKS], muster_error *error);

#endif
