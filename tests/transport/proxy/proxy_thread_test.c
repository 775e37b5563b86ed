/* The thread that proxies share, with tasks that only count their turns. */
#include "transport/proxy/proxy_thread.h"

#include <criterion/criterion.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/threads.h"

TestSuite(proxy_thread, .timeout = 60);

struct counter {
    struct proxy_task task;
    atomic_int turns, quick_turns;
    _Atomic pthread_t thread;
    atomic_bool fails;
};

static unsigned count_turn(void *context, bool scan_all)
{
    struct counter *counter = context;
    counter->thread = pthread_self();
    counter->quick_turns += !scan_all;
    counter->turns++;
    return counter->fails ? PROXY_FAILED : 0;
}

static void await_above(const atomic_int *count, int value)
{
    while (*count <= value)
        clock_sleep(NS_PER_MS);
}

static void start(struct counter *counter, const struct device_ops *device)
{
    counter->task = (struct proxy_task){count_turn, counter, .descriptor = eventfd(0, EFD_CLOEXEC)};
    cr_assert_eq(proxy_task_start(&counter->task, device, NULL), MUSTER_OK);
    await_above(&counter->turns, 0);
}

static void stop(struct counter *counter)
{
    proxy_task_stop(&counter->task);
    close(counter->task.descriptor);
}

Test(proxy_thread, a_gpus_proxies_share_a_thread_which_spins_only_for_those_that_are_active)
{
    const struct device_ops gpu = device_host;
    static struct counter active, idle, on_host;
    start(&active, &gpu);
    start(&idle, &gpu);
    start(&on_host, &device_host);
    cr_assert(pthread_equal(active.thread, idle.thread) &&
              !pthread_equal(active.thread, on_host.thread));
    cr_assert_eq(active.quick_turns, 0);

    const uint64_t began = clock_now();
    const int turns_before = idle.turns;
    proxy_task_wake(&active.task);
    await_above(&active.quick_turns, 0);
    await_above(&idle.turns, turns_before + 10);
    cr_assert_eq(idle.quick_turns, 0);
    cr_assert_leq((uint64_t)(idle.turns - turns_before),
                  2 + (clock_now() - began) / (64 * NS_PER_US));

    stop(&active);
    const int turns_at_stop = active.turns;
    await_above(&idle.turns, idle.turns + 10);
    cr_assert_eq(active.turns, turns_at_stop);
    stop(&idle);
    stop(&on_host);
}

Test(proxy_thread, a_failed_proxy_is_left_alone_although_its_descriptor_stays_readable)
{
    static struct counter failed = {.fails = true}, other;
    start(&failed, &device_host);
    eventfd_write(failed.task.descriptor, 1);
    proxy_task_wake(&failed.task);
    start(&other, &device_host);
    await_above(&other.turns, 5);
    cr_assert_eq(failed.turns, 1);
    stop(&failed);
    stop(&other);
}
