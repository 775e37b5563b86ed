/* The checks of each host by itself: its GPUs, its NICs, and what the doctor has found. */
#include <inttypes.h>
#include <string.h>

#include "tools/accept/checks.h"

static struct check check_gpus(const struct acceptance *acceptance, const struct inventory *host)
{
    const int64_t given = acceptance->demands.expected_gpus;
    const int64_t needed = given == NOT_GIVEN ? host->gpus_on_bus : given;
    const bool ran = acceptance_devices(acceptance) != NULL;
    const int found = ran ? acceptance_gpus_used(acceptance, host->host) : host->gpus_visible;
    struct check check = {
        "gpus",
        .outcome = found >= needed ? CHECK_PASS : CHECK_FAIL,
        .subject = phrase("%s", host->host),
        .measured = phrase("%d %s", found, ran ? "tested" : "visible"),
        .needed = phrase("%" PRId64, needed),
        .source = phrase(given == NOT_GIVEN ? "the GPUs on its PCI bus" : "--expect-gpus")};
    if (*host->trouble) {
        check.outcome = CHECK_INCONCLUSIVE;
        check.measured = phrase("not counted: %s", host->trouble);
    } else if (found == 0 && needed == 0) {
        check.outcome = CHECK_INCONCLUSIVE;
        check.measured = phrase("no GPU");
        check.needed = phrase("at least one");
        check.advice = phrase("--device cpu tests host memory and the network");
    } else if (!ran && found < needed && host->processes > 1 && host->gpus_on_bus >= needed) {
        /* Its other processes may each see another. */
        check.outcome = CHECK_INCONCLUSIVE;
    } else if (found < needed) {
        check.advice =
            phrase("%d are on its bus. Look for a lost GPU with muster doctor, give every GPU "
                   "a rank, or name fewer with --expect-gpus",
                   host->gpus_on_bus);
    }
    return check;
}

static struct check check_nics(const struct acceptance *acceptance, const struct inventory *host)
{
    const int64_t given = acceptance->demands.expected_nics;
    int64_t needed = given;
    for (int i = 0; given == NOT_GIVEN && i < acceptance->host_count; i++)
        needed = acceptance->hosts[i].nics > needed ? acceptance->hosts[i].nics : needed;
    struct check check = {
        "nics",
        .outcome = host->nics >= needed ? CHECK_PASS : CHECK_FAIL,
        .subject = phrase("%s", host->host),
        .measured = phrase("%d working%s%s", host->nics, host->nics ? ": " : "", host->nic_names),
        .needed = phrase("%" PRId64, needed),
        .source = phrase(given == NOT_GIVEN ? "the most that a host has" : "--expect-nics")};
    if (given == NOT_GIVEN && acceptance->host_count == 1) {
        check.outcome = CHECK_SKIPPED;
        check.advisory = true;
        check.needed = check.source = (muster_error){""};
        check.advice = phrase("--expect-nics requires a number; a run on two hosts tests them");
    }
    return check;
}

/* One check for each host that does not pass, or else one for all. */
static void judge_each(struct checks *checks, const struct acceptance *acceptance,
                       struct check (*judge)(const struct acceptance *, const struct inventory *))
{
    const int before = checks->count;
    for (int i = 0; i < acceptance->host_count; i++) {
        const struct check check = judge(acceptance, &acceptance->hosts[i]);
        if (check.outcome != CHECK_PASS)
            checks_add(checks, &check);
    }
    if (checks->count > before || acceptance->host_count == 0)
        return;
    struct check check = judge(acceptance, acceptance->hosts);
    if (acceptance->host_count > 1)
        check.subject =
            phrase("%s, and %d more hosts", check.subject.text, acceptance->host_count - 1);
    checks_add(checks, &check);
}

static void judge_doctor(struct checks *checks, const struct acceptance *acceptance)
{
    struct check check = {"doctor", .needed = {"no fault"}, .source = {"muster doctor"}};
    size_t faults = 0;
    for (size_t i = 0; i < json_array_size(acceptance->doctor); i++) {
        const json_t *finding = json_array_get(acceptance->doctor, i);
        const char *subject = field_text(finding, "subject");
        struct check one = check;
        one.outcome = CHECK_FAIL;
        one.advisory = !field_is(finding, "outcome", "fault");
        one.subject = phrase("%s%s%s", field_text(finding, "host"), *subject ? " " : "", subject);
        one.measured =
            phrase("%s: %s", field_text(finding, "check"), field_text(finding, "evidence"));
        one.needed = one.advisory ? phrase("no warning") : one.needed;
        one.advice = phrase("%s", field_text(finding, "fix"));
        faults += !one.advisory;
        checks_add(checks, &one);
    }
    const bool whole = acceptance->doctor && !*acceptance->doctor_trouble.text;
    check.outcome = whole ? CHECK_PASS : CHECK_INCONCLUSIVE;
    check.measured = whole ? phrase("no fault")
                     : acceptance->doctor
                         ? phrase("not examined: %s", acceptance->doctor_trouble.text)
                         : checks_excuse(acceptance);
    if (faults == 0 || !whole)
        checks_add(checks, &check);
}

void judge_hosts(struct checks *checks, const struct acceptance *acceptance)
{
    judge_doctor(checks, acceptance);
    if (!acceptance->demands.on_cpu)
        judge_each(checks, acceptance, check_gpus);
    judge_each(checks, acceptance, check_nics);
}
