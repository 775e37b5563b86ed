/* The way of the reports to the first member, with a thread for each member. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdio.h>

#include "common/list.h"
#include "counters/watch.h"

enum { MEMBERS = 3, MANY_RISES = 50 };

static struct member {
    struct counter_report report;
    muster_status status;
} members[MEMBERS];
static muster_id id;

static void *run_member(void *argument)
{
    struct member *member = argument;
    const struct bootstrap_config config = {(int)(member - members), MEMBERS,
                                            .timeout_ns = 30 * NS_PER_S};
    struct bootstrap *bootstrap = NULL;
    member->status = bootstrap_join(&bootstrap, &id, &config, NULL);
    if (member->status == MUSTER_OK)
        member->status =
            counter_report_exchange(&member->report, bootstrap, config.rank, MEMBERS, NULL);
    bootstrap_leave(bootstrap);
    return NULL;
}

Test(counter_exchange, all_rises_arrive_and_a_gpu_that_two_processes_watch_counts_once,
     .timeout = 60)
{
    pthread_t threads[MEMBERS];
    cr_assert_eq(bootstrap_create_loopback_id(&id, NULL), MUSTER_OK);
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
