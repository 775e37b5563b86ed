/* The totals of the error counters, and past Xids. Their age is not known, so none is a fault. */
#include <inttypes.h>

#include "tools/doctor/check.h"

#define WATCH_THEM "`muster accept --soak 600` shows whether they still rise under load"

static const char *subject_of(const struct doctor_facts *facts, const char *bus, const char *name)
{
    for (int i = 0; i < facts->gpu_count && *bus; i++)
        if (strcmp(facts->gpus[i].nvml.bus, bus) == 0)
            return facts->gpus[i].subject;
    return name;
}

/* Reports the part whose counters begin at `first`, and returns where the next part's begin. */
static int judge_part(struct check_ctx *ctx, const struct counter_table *table, int first)
{
    const struct counter_part *part = &table->counters[first].rise.part;
    const char *fix = "";
    muster_error totals = {""};
    int next = first;
    for (; next < table->count && strcmp(table->counters[next].rise.part.name, part->name) == 0;
         next++) {
        const struct tracked_counter *counter = &table->counters[next];
        const struct counter_kind *kind = counter->kind;
        const struct counter_rise *rise = &counter->rise;

        /* check_ecc has the memory's errors. A link that has come up has changed once or twice. */
        if (rise->total == 0 || rise->group == COUNTERS_ECC || rise->group == COUNTERS_TCP ||
            (strcmp(kind->key, "carrier_changes") == 0 && rise->total <= 2))
            continue;
        check_list_add(&totals, "%s%s %" PRIu64 "%s %s%s",
                       rise->index == COUNTER_NO_INDEX ? ""
                                                       : phrase("NVLink %d ", rise->index).text,
                       kind->verb, rise->total, counter->was_saturated ? " or more" : "",
                       kind->noun, rise->total == 1 ? "" : "s");

        /* A port also counts when its switch restarts, but a GPU's links never need to. */
        if (counter->was_saturated)
            fix = "clear the full counter with `sudo perfquery -R`; " WATCH_THEM;
        else if (part->kind == COUNTER_PART_GPU && kind->fault.count >= 0 &&
                 kind->fault.per_second == 0)
            fix = WATCH_THEM;
    }
    if (*totals.text)
        check_report(ctx, *fix ? OUTCOME_WARNING : OUTCOME_OK,
                     part->kind == COUNTER_PART_GPU ? subject_of(ctx->facts, part->bus, part->name)
                                                    : part->name,
                     fix, "since the last reset: %s", totals.text);
    return next;
}

void check_counters(struct check_ctx *ctx)
{
    const struct counter_table *tables[] = {&ctx->facts->gpu_counters, &ctx->facts->nic_counters};
    struct counter_report all = {0};
    for (int i = 0; i < 2; i++) {
        for (int next = 0; next < tables[i]->count;)
            next = judge_part(ctx, tables[i], next);
        for (int at = 0; at < tables[i]->count; at++)
            all.counters_read[tables[i]->counters[at].rise.group]++;
    }
    all.counters_read[COUNTERS_ECC] = all.counters_read[COUNTERS_TCP] = 0;
    if (counter_report_has_readings(&all))
        check_report_default(ctx, OUTCOME_OK, "no errors in the %s counters",
                             counter_report_groups(&all).text);
    for (int i = 0; i < 2; i++)
        for (const struct counter_gap *gap = tables[i]->gaps;
             gap < tables[i]->gaps + tables[i]->gap_count; gap++)
            if (gap->group != COUNTERS_ECC && gap->group != COUNTERS_TCP)
                check_report(ctx, OUTCOME_UNCHECKED, "", "", "%s", counter_gap_text(gap).text);
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no GPU or NIC answers");
}

void check_xids(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    if (!facts_expects_gpus(facts))
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no NVIDIA GPU");
    else if (facts->kernel_log_error)
        check_report(ctx, OUTCOME_UNCHECKED, "", "`sudo dmesg | grep Xid` on the host",
                     "the kernel's log cannot be read: %s", strerror(facts->kernel_log_error));
    for (const struct past_xid *past = facts->xids; past < facts->xids + facts->xid_count; past++) {
        const struct xid_meaning meaning = xid_meaning_of(past->xid);
        const bool is_grave = meaning.severity == COUNTER_FAULT;
        check_report(ctx, is_grave ? OUTCOME_WARNING : OUTCOME_OK,
                     subject_of(facts, past->bus, phrase("GPU %s", past->bus).text),
                     is_grave ? "unless the GPU was repaired since, test it with `muster burn`"
                              : "",
                     "Xid %d (%s), %s %.1f hours after the boot", past->xid, meaning.text,
                     past->count == 1 ? "once," : phrase("%d times, last", past->count).text,
                     past->last_seconds / 3600);
    }
    check_report_default(ctx, OUTCOME_OK, "none in the kernel's log");
}
