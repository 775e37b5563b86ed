/*
 * Stands in for NCCL in one rank's process, and reports to the real profiler plug-in the events
 * that NCCL would report. It moves no data. A thread is the rank's GPU and its proxy, and runs
 * one stream. Ranks wait for each other through a file, so a fault in one stalls the others.
 *
 * tests/scripts/fake_torch loads it as mocks/libfake_nccl.so.
 */
#ifndef MUSTER_TESTS_PROFILER_FAKE_NCCL_H
#define MUSTER_TESTS_PROFILER_FAKE_NCCL_H

#include <stdbool.h>
#include <stdint.h>

enum { FAKE_NCCL_RANKS = 8 };

struct fake_comm;

/* The seed chooses the numbers of channels and steps, and must be the same on all ranks. */
void fake_nccl_start(const char *plugin, int version, uint64_t seed, bool over_network);

/* The ranks of a communicator give the same folder and id. */
struct fake_comm *fake_nccl_init(const char *folder, uint64_t id, int ranks, int rank);

/* The first collective blocks until all ranks have called it, as when NCCL connects them. */
void fake_nccl_collective(struct fake_comm *comm, const char *function, uint64_t count);

/* The same as the replay of a graph: there is no call, and the stream's thread reports it. */
void fake_nccl_replay(struct fake_comm *comm, const char *function, uint64_t count);

/* A group of a send and a receive. Either peer may be -1. */
void fake_nccl_exchange(struct fake_comm *comm, int to, int from, uint64_t count);

/* Returns when the stream is empty, or has been aborted. */
void fake_nccl_synchronize(void);

/* From now on, no data goes to this rank or leaves it. */
void fake_nccl_cut(void);

void fake_nccl_abort(void);

/* Waits for the stream, destroys all communicators, and closes the plug-in. */
void fake_nccl_finish(void);

#endif
