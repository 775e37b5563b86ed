/* Jobs for the bootstrap's tests, with ranks as threads or as processes. */
#ifndef MUSTER_TESTS_TRANSPORT_BOOTSTRAP_JOB_FIXTURE_H
#define MUSTER_TESTS_TRANSPORT_BOOTSTRAP_JOB_FIXTURE_H

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "common/clock.h"
#include "tests/support/check.h"
#include "transport/bootstrap/bootstrap.h"

/* Longer than any test's own limit: a test that passes has not waited for a timeout. */
#define LONG_TIMEOUT_NS (1000 * NS_PER_S)

struct test_rank {
    int rank;
    int ranks;
    struct bootstrap *bootstrap;
    muster_error error;
    atomic_int failures;
    muster_status failure_status;
    muster_error failure_text;
};

/* Unlike Criterion's assertions, these work in any thread and in a forked child: they abort. */
#define CHECK_STATUS(self, call, status) \
    ((call) == (status) ? (void)0 : check_failed(__FILE__, __LINE__, #call, (self)->error.text))
#define CHECK_TEXT(self, ...) check_text(__FILE__, __LINE__, (self)->error.text, __VA_ARGS__)

void check_text(const char *file, int line, const char *text, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

muster_id new_id(void);
void test_rank_join(struct test_rank *self, const muster_id *id, int rank, int ranks,
                    uint64_t timeout_ns);
muster_status barrier(struct test_rank *self);

/* Waits for the failure callback, and returns the job's failure. */
muster_status await_failure(struct test_rank *self);

typedef void rank_body(struct test_rank *self);

/* Each rank joins, runs the body and leaves. */
void run_threads(const muster_id *id, int ranks, uint64_t timeout_ns, rank_body *body);

/*
 * The same with a process for each rank, which exits as soon as it has left; the root is in rank
 * 0's. Checks that rank `victim`, if there is one, died of SIGKILL and that all others exited with
 * 0.
 */
enum { NO_VICTIM = -1 };
void run_processes(int ranks, uint64_t timeout_ns, rank_body *body, int victim);

/* In a body of run_processes. */
pid_t pid_of(int rank);

int count_open_descriptors(void);

#endif
