/* Tasks that share a thread. */
#include <criterion/criterion.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/shared_thread.h"

TestSuite(shared_thread, .timeout = 60);

struct counter {
    struct shared_task task;
    atomic_int runs, thread;
    atomic_bool blocks;
};

static uint64_t count(void *context)
{
    struct counter *counter = context;
    if (counter->runs > 0 && counter->task.descriptor >= 0)
        cr_assert_eq(read(counter->task.descriptor, &(char){0}, 1), 1);
    counter->thread = gettid();
    counter->runs++;
    while (counter->blocks)
        clock_sleep(NS_PER_MS);
    return CLOCK_NEVER;
}

static void await_runs(const struct counter *counter, int runs)
{
    while (counter->runs < runs)
        clock_sleep(NS_PER_MS);
    cr_assert_eq(counter->runs, runs);
}

static void start(struct counter *counter, int key, int descriptor)
{
    counter->task = (struct shared_task){count, counter, .descriptor = descriptor};
    cr_assert_eq(shared_task_start(&counter->task, key, NULL), MUSTER_OK);
    await_runs(counter, 1);
}

Test(shared_thread, tasks_of_one_key_share_a_thread_that_outlives_the_first)
{
    static struct counter first, reader, apart;
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    start(&first, 0, -1);
    start(&reader, 0, ends[0]);
    start(&apart, 1, -1);
    cr_assert(first.thread == reader.thread && first.thread != apart.thread);
    shared_task_wake(&first.task);
    await_runs(&first, 2);
    shared_task_stop(&first.task);
    shared_task_wake(&first.task);
    cr_assert_eq(write(ends[1], "x", 1), 1);
    await_runs(&reader, 2);
    cr_assert_eq(first.runs, 2);
    shared_task_stop(&reader.task);
    shared_task_stop(&apart.task);
}

Test(shared_thread, a_task_that_hangs_does_not_hold_up_the_end_of_another)
{
    static struct counter quick, hung = {.blocks = true};
    start(&quick, 0, -1);
    start(&hung, 0, -1);
    shared_task_stop(&quick.task);
    shared_task_halt(&hung.task, clock_now() + NS_PER_MS);
    shared_task_wake(&hung.task);
    hung.blocks = false;
    shared_task_stop(&hung.task);
    cr_assert_eq(hung.runs, 1);
}
