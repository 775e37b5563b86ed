/* The counters of a whole job: which process watches what, and the way of the reports to process 0.
 */
#include "common/clock.h"
#include "common/list.h"
#include "common/sizes.h"
#include "counters/counter_table.h"
#include "counters/watch.h"

static muster_status is_first_on_network(struct process_group *group, bool *is_first,
                                         muster_error *error)
{
    uint64_t stacks[group->launch.processes];
    const uint64_t mine = host_boot_hash() ^ host_net_namespace();
    TRY(process_group_all_gather(group, &mine, sizeof mine, stacks, error));
    *is_first = true;
    for (int process = 0; process < group->launch.process; process++)
        *is_first &= stacks[process] != mine;
    return MUSTER_OK;
}

muster_status counter_watch_start_job(struct counter_watch **watch, struct process_group *group,
                                      const struct rank_info *ranks, int count,
                                      double peers_wait_seconds, muster_error *error)
{
    struct counter_watch_options options = {
        .timeout_ns = size_min((uint64_t)(peers_wait_seconds / 3 * NS_PER_S), 20 * NS_PER_S)};
    *watch = NULL;
    TRY(is_first_on_network(group, &options.reads_network, error));
    for (const struct rank_info *rank = ranks; rank < ranks + count; rank++) {
        bool is_new = rank->device != MUSTER_HOST && options.gpu_count < TOPOLOGY_MAX_GPUS;
        for (int i = 0; i < options.gpu_count; i++)
            is_new &= memcmp(options.gpus[i], rank->info.uuid, sizeof options.gpus[i]) != 0;
        if (is_new)
            memcpy(options.gpus[options.gpu_count++], rank->info.uuid, sizeof options.gpus[0]);
    }
    return process_group_agree(group, counter_watch_start(watch, &options, error), error);
}

enum { RISES_OF_A_PAGE = 16, GAPS_OF_A_PAGE = 8 };

struct report_page {
    int counters_read[COUNTER_GROUPS];
    int rise_count, gap_count;
    struct counter_rise rises[RISES_OF_A_PAGE];
    struct counter_gap gaps[GAPS_OF_A_PAGE];
};

_Static_assert(sizeof(struct report_page) <= BOOTSTRAP_MAX_BYTES, "one exchange takes it");

static void fill_page(struct report_page *page, const struct counter_report *report, int number)
{
    memset(page, 0, sizeof *page);
    if (number == 0)
        memcpy(page->counters_read, report->counters_read, sizeof page->counters_read);
    for (int i = number * RISES_OF_A_PAGE;
         i < report->rise_count && page->rise_count < RISES_OF_A_PAGE; i++)
        page->rises[page->rise_count++] = report->rises[i];
    for (int i = number * GAPS_OF_A_PAGE; i < report->gap_count && page->gap_count < GAPS_OF_A_PAGE;
         i++)
        page->gaps[page->gap_count++] = report->gaps[i];
}

/* Several processes may watch the same GPU. The larger rise stands. */
static muster_status add_rise(struct counter_report *report, const struct counter_rise *rise,
                              muster_error *error)
{
    for (int i = 0; rise->part.kind == COUNTER_PART_GPU && i < report->rise_count; i++) {
        struct counter_rise *other = &report->rises[i];
        if (memcmp(other->part.uuid, rise->part.uuid, sizeof rise->part.uuid) != 0 ||
            other->index != rise->index || strcmp(other->counter, rise->counter) != 0 ||
            strcmp(other->host, rise->host) != 0)
            continue;
        if (rise->increase > other->increase)
            *other = *rise;
        return MUSTER_OK;
    }
    return list_append(&report->rises, &report->rise_count, rise, sizeof *rise, error);
}

muster_status counter_report_add(struct counter_report *report, const struct counter_report *other,
                                 muster_error *error)
{
    for (int group = 0; group < COUNTER_GROUPS; group++)
        report->counters_read[group] += other->counters_read[group];
    for (int i = 0; i < other->rise_count; i++)
        TRY(add_rise(report, &other->rises[i], error));
    for (int i = 0; i < other->gap_count; i++)
        TRY(counter_report_add_gap(report, &other->gaps[i], error));
    return MUSTER_OK;
}

static muster_status add_page(struct counter_report *report, struct report_page *page,
                              muster_error *error)
{
    struct counter_report other = {page->rises, page->gaps, page->rise_count, page->gap_count, {0}};
    memcpy(other.counters_read, page->counters_read, sizeof other.counters_read);
    return counter_report_add(report, &other, error);
}

/* `all` is NULL except in the first member. */
static muster_status gather_pages(struct counter_report *report, struct bootstrap *bootstrap,
                                  int count, struct report_page *all, muster_error *error)
{
    const uint64_t own = size_max(size_divide_up(report->rise_count, RISES_OF_A_PAGE),
                                  size_divide_up(report->gap_count, GAPS_OF_A_PAGE));
    int64_t pages = all ? 1 : (int64_t)own;
    TRY(bootstrap_max(bootstrap, &pages, error));
    for (int number = 0; number < pages; number++) {
        struct report_page mine;
        fill_page(&mine, report, number);
        TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, all, error));
        for (int member = 1; all && member < count; member++)
            TRY(add_page(report, &all[member], error));
    }
    return MUSTER_OK;
}

muster_status counter_report_exchange(struct counter_report *report, struct bootstrap *bootstrap,
                                      int member, int count, muster_error *error)
{
    if (count == 1)
        return MUSTER_OK;
    struct report_page *all = member == 0 ? calloc(count, sizeof *all) : NULL;
    const muster_status status = member == 0 && !all
                                     ? FAIL_MEMORY(error, "out of host memory")
                                     : gather_pages(report, bootstrap, count, all, error);
    free(all);
    return status;
}

/* The bootstrap also has a place for each absent process, whose page is all zeros. */
muster_status counter_report_gather(struct counter_report *report, struct process_group *group,
                                    muster_error *error)
{
    return counter_report_exchange(report, group->bootstrap, group->launch.process,
                                   group->bootstrap ? group->expected : 1, error);
}
