/* The checks of the error counters and Xids. */
#include "tools/judge/accept/accept_checks.h"
#include "tools/judge/counter_blame.h"

static bool check_rise(struct accept_checks *checks, const struct counter_report *report, int index)
{
    const struct counter_rise *rise = &report->rises[index];
    const struct counter_blame found = counter_blame_of(report, index);
    if (found.severity == COUNTER_NORMAL)
        return false;
    accept_checks_add(
        checks, &(struct accept_check){
                    "counters",
                    found.severity != COUNTER_FAULT,
                    VERDICT_FAIL,
                    found.part,
                    found.text,
                    counter_rise_limit(rise),
                    {"Muster's limits for error counters"},
                    found.advice,
                    .suspect = {SUSPECT_PART, found.blame, found.in_doubt, .hosts = {rise->host},
                                .devices = {found.blame <= BLAME_NIC ? rise->part.name : NULL},
                                .bus = found.blame == BLAME_GPU && *rise->part.bus ? rise->part.bus
                                                                                   : NULL}});
    return found.severity == COUNTER_FAULT;
}

/* Many virtual machines hide counters, so only a driver that stops answering prevents a pass. */
static void check_gap(struct accept_checks *checks, const struct counter_gap *gap)
{
    struct accept_check check = {"unchecked",           true,
                                 VERDICT_SKIPPED,       phrase("%s", gap->host),
                                 counter_gap_text(gap), {"counters that can be read"},
                                 .source = {"always"}};
    if (gap->is_failure) {
        check.id = "counters";
        check.advisory = false;
        check.outcome = VERDICT_INCONCLUSIVE;
        check.advice = phrase("Look for errors of the driver in `dmesg`.");
        check.suspect =
            (struct suspected_part){SUSPECT_HOST, BLAME_HOST, true, .hosts = {gap->host}};
    } else {
        check.brief = check.measured;
    }
    accept_checks_add(checks, &check);
}

void counter_checks_add(struct accept_checks *checks, const struct acceptance *acceptance)
{
    const struct counter_report *report = &acceptance->counters;
    struct accept_check check = {"counters", .outcome = VERDICT_PASS, .needed = {"no fault"},
                                 .source = {"Muster's limits for error counters"}};
    bool has_problem = false;
    for (int i = 0; i < report->rise_count; i++)
        has_problem |= check_rise(checks, report, i);
    for (int i = 0; i < report->gap_count; i++)
        has_problem |= report->gaps[i].is_failure;
    check.measured = phrase("no fault in the %s counters", counter_report_groups(report).text);
    if (!counter_report_has_readings(report)) {
        check.outcome = VERDICT_SKIPPED;
        check.advisory = true;
        check.measured = phrase("not checked, because none was read");
    }
    check.brief = check.measured;
    if (!has_problem)
        accept_checks_add(checks, &check);
    for (int i = 0; i < report->gap_count; i++)
        check_gap(checks, &report->gaps[i]);
}
