/* The pipelined hierarchical plans on real data, in islands large enough to have helper ranks. */
#include "tests/engine/call_list.h"

TestSuite(engine_pipelined, .timeout = 240);
TestSuite(gpu_engine_pipelined, .timeout = 240);

/* An average shows where a value is completed, and mulsum where an input is read. */
static void run_long_calls(struct test_job *job, const void *context)
{
    static const enum operation operations[] = {OPERATION_ALL_REDUCE, OPERATION_REDUCE,
                                                OPERATION_BROADCAST};
    const size_t bytes = *(const size_t *)context;
    struct call_list list = {.job = job};
    for (size_t i = 0; i < 2 * COUNT_OF(operations); i++) {
        const enum operation operation = operations[i / 2];
        const muster_op op = i % 2 ? MUSTER_AVG : MUSTER_MULSUM;
        call_list_add(&list,
                      (struct test_call){.type = MUSTER_FLOAT,
                                         .op = operation == OPERATION_BROADCAST ? MUSTER_SUM : op,
                                         .count = bytes / sizeof(float) + 1,
                                         .operation = operation,
                                         .root = operation == OPERATION_ALL_REDUCE ? 0 : (int)i,
                                         .in_place = i % 2,
                                         .method = "hierarchical/Simple"});
        call_list_run(&list);
    }
}

TEST_ON_BOTH(engine_pipelined, are_exact_in_place_and_out_of_place)
{
    const size_t bytes = gpu ? 48 * MIB : 4 * MIB;
    const struct test_job_config config = {.gpu = gpu,
                                           .ranks = 8,
                                           .hosts = "aabbabab",
                                           .algorithm = "hierarchical",
                                           .arena_bytes = 3 * bytes,
                                           .timeout_seconds = 60};
    test_job_run(&config, run_long_calls, &bytes);
}
