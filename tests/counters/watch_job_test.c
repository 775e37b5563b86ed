/* The way of the reports to the first member, with a thread for each member. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdio.h>

#include "common/list.h"
#include "counters/watch.h"

enum { MEMBERS = 3, MANY_RISES = 50 };

static struct member {
    struct counter_report report;
    const void *offer;
    muster_status status;
} members[MEMBERS];
static pthread_barrier_t barrier;

static muster_status all_gather(void *context, const void *mine, size_t bytes, void *all,
                                muster_error *error)
{
    (void)error;
    ((struct member *)context)->offer = mine;
    pthread_barrier_wait(&barrier);
    for (int i = 0; all && i < MEMBERS; i++)
        memcpy((char *)all + i * bytes, members[i].offer, bytes);
    pthread_barrier_wait(&barrier);
    return MUSTER_OK;
}

static void *run_member(void *argument)
{
    struct member *member = argument;
    const struct counter_exchange exchange = {all_gather, member, (int)(member - members), MEMBERS};
    member->status = counter_report_exchange(&member->report, &exchange, NULL);
    return NULL;
}

Test(counter_exchange, all_rises_arrive_and_a_gpu_that_two_processes_watch_counts_once,
     .timeout = 60)
{
    pthread_t threads[MEMBERS];
    pthread_barrier_init(&barrier, NULL, MEMBERS);
    for (int i = 0; i < MEMBERS; i++) {
        struct counter_report *report = &members[i].report;
        struct counter_rise rise = {"a", .counter = "nvlink_replays", .increase = 1 + i};
        struct counter_gap gap = {.host = {i < 2 ? 'a' : 'b'}, .reason = "not supported"};
        rise.host[0] = gap.host[0];
        for (; rise.index < (i == 0 ? 1 : MANY_RISES); rise.index++)
            list_append(&report->rises, &report->rise_count, &rise, sizeof rise, NULL);
        list_append(&report->gaps, &report->gap_count, &gap, sizeof gap, NULL);
        report->counters_read[COUNTERS_TCP] = 1;
        pthread_create(&threads[i], NULL, run_member, &members[i]);
    }
    for (int i = 0; i < MEMBERS; i++)
        cr_assert(pthread_join(threads[i], NULL) == 0 && members[i].status == MUSTER_OK);
    const struct counter_report *all = &members[0].report;
    cr_assert_eq(all->rise_count, 2 * MANY_RISES);
    cr_assert_eq(all->rises[0].increase, 2);
    cr_assert(all->gap_count == 1 && all->gaps->other_parts == 1);
    cr_assert_eq(all->counters_read[COUNTERS_TCP], MEMBERS);
    for (int i = 0; i < MEMBERS; i++)
        counter_report_free(&members[i].report);
}
