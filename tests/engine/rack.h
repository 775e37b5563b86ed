/*
 * Communicators on fake GPUs: the whole engine, over the fake driver, with the CPU executor in the
 * place of the kernels. Rank r has GPU r. A test changes the rack, then runs a body on every rank.
 */
#ifndef MUSTER_TESTS_ENGINE_RACK_H
#define MUSTER_TESTS_ENGINE_RACK_H

#include "tests/engine/rack_hardware.h"
#include "tests/transport/bootstrap/job_fixture.h"

typedef void rack_body(struct seat *seat, muster_comm *comm);

/* The body also runs if connecting has failed. Several hosts need processes. */
void rack_run_threads(int ranks, rack_body *body);
void rack_run_processes(int ranks, rack_body *body);

/* ---- In a body. All are collective. */

#define CHECK_COMM(comm, call)     \
    ((call) == MUSTER_OK ? (void)0 \
                         : check_failed(__FILE__, __LINE__, #call, muster_comm_error(comm)))

/* All of a communicator's notes, a line each, into the seat's error for CHECK_TEXT. */
void rack_read_notes(struct seat *seat, const muster_comm *comm);

/* Enough for NVLS to be the fastest, twice over. */
enum { ARENA_BYTES = 4 * MIB, BUFFER_COUNT = 384 * KIB };

struct test_arena {
    char *memory;
    bool legacy;
    muster_window *window;
};

/* Registers all but the first `skipped` bytes, of memory as from muster_alloc or cudaMalloc. */
struct test_arena arena_open(struct seat *seat, muster_comm *comm, bool legacy, size_t skipped);
void arena_close(struct test_arena *arena);

/* Runs a large collective on floats, checks its result, and returns the method's name. */
const char *rack_collective(muster_comm *comm, enum operation operation, char *input, char *output);

/* An all_reduce in a fresh window. */
const char *rack_all_reduce(struct seat *seat, muster_comm *comm);

#endif
