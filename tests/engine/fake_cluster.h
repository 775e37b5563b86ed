/*
 * Communicators on fake GPUs: the whole engine, over the fake driver, with the CPU executor in the
 * place of the kernels. Rank r has GPU r. A test changes the cluster, then runs a body on every
 * rank.
 */
#ifndef MUSTER_TESTS_ENGINE_FAKE_CLUSTER_H
#define MUSTER_TESTS_ENGINE_FAKE_CLUSTER_H

#include "tests/engine/fake_cluster_hardware.h"
#include "tests/transport/bootstrap/job_fixture.h"

typedef void fake_cluster_body(struct test_rank *self, muster_comm *comm);

/* The body also runs if connecting has failed. Several hosts need processes. */
void fake_cluster_run_threads(int ranks, fake_cluster_body *body);
void fake_cluster_run_processes(int ranks, fake_cluster_body *body);

/* ---- In a body. All are collective. */

#define CHECK_COMM(comm, call)     \
    ((call) == MUSTER_OK ? (void)0 \
                         : check_failed(__FILE__, __LINE__, #call, muster_comm_error(comm)))

/* Puts all of a communicator's notes, a line each, into the rank's error for CHECK_TEXT. */
void fake_cluster_read_notes(struct test_rank *self, const muster_comm *comm);

/* Enough for NVLS to be the fastest, twice over. */
enum { ARENA_BYTES = 4 * MIB, BUFFER_COUNT = 384 * KIB };

struct test_arena {
    char *memory;
    bool legacy;
    muster_window *window;
};

/* Registers all but the first `skipped` bytes, of memory as from muster_alloc or cudaMalloc. */
struct test_arena arena_open(struct test_rank *self, muster_comm *comm, bool legacy,
                             size_t skipped);
void arena_close(struct test_arena *arena);

/* Runs a large collective on floats, checks its result, and returns the method's name. */
const char *fake_cluster_collective(muster_comm *comm, enum operation operation, char *input,
                                    char *output);

/* An all_reduce in a fresh window. */
const char *fake_cluster_all_reduce(struct test_rank *self, muster_comm *comm);

#endif
