/* Long runs of calls on one communicator. Built with narrow flags, they wrap them many times. */
#include "tests/engine/call_list.h"

TestSuite(fifo_sequence, .timeout = 240);
TestSuite(gpu_fifo_sequence, .timeout = 120);

/* More slots than a cycle of 6-bit flags has. */
enum { SHORT_CALLS = 70 };

/*
 * Short calls leave most of each slot as a long call wrote it. Their number varies, so that some
 * long call finds those lines again under the same flag that they were written with.
 */
static void run_long_after_short(struct test_job *job, const void *context)
{
    (void)context;
    struct call_list list = {.job = job};
    for (int shorts = SHORT_CALLS - 12; shorts < SHORT_CALLS; shorts++) {
        for (int i = 0; i <= shorts; i++) {
            struct test_call call = {
                .type = MUSTER_INT32, .count = i == 0 ? 256 : 1, .distance = 1};
            call_list_add(&list, call);
            call.kind = CALL_SHIFT;
            call_list_add(&list, call);
        }
        call_list_run(&list);
    }
}

TEST_ON_BOTH(fifo_sequence, lines_that_short_messages_skip_are_never_taken_for_new_data)
{
    for (int hosts = 1; hosts <= 2; hosts++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = 2,
                                               .arena_bytes = MIB,
                                               .algorithm = "one-shot",
                                               .protocol = "LL",
                                               .hosts = hosts > 1 ? "ab" : NULL},
                     run_long_after_short, NULL);
}

TEST_ON_BOTH(fifo_sequence, mixed_calls_and_sizes_stay_exact)
{
    static const char *const protocols[] = {NULL, "LL", "Simple"};
    for (size_t i = 0; i < COUNT_OF(protocols); i++) {
        const struct random_lists lists = {100 + i, 12, 48, gpu ? 4 * MIB : 64 * KIB};
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = 4 - (int)i,
                                               .style = TEST_JOB_THREADS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 24 * lists.largest,
                                               .protocol = protocols[i],
                                               .channels = i == 0 ? NULL : "4"},
                     call_list_run_random, &lists);
    }
}
