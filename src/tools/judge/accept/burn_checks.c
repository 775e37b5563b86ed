/* The check of the burn, from the findings of `muster burn`. */
#include "tools/judge/accept/accept_checks.h"
#include "tools/judge/burn/burn_judgement.h"

static const struct accept_check base = {
    "burn", .needed = {"no wrong bit, and no GPU that is slow or throttled"},
    .source = {"muster burn"}};

static bool has_problem(const json_t *finding, enum burn_problem problem)
{
    return json_field_is(finding, "problem", burn_problem_keys[problem]);
}

static void check_finding(struct accept_checks *checks, const struct acceptance *acceptance,
                          const json_t *finding)
{
    struct accept_check check = base;
    const char *host = json_string_value(json_field_item(finding, "hosts", 0));
    const char *bus = json_string_value(json_object_get(finding, "bus"));
    check.advisory = json_field_is(finding, "outcome", "warning");
    check.outcome = json_field_is(finding, "outcome", verdict_keys[VERDICT_INCONCLUSIVE])
                        ? VERDICT_INCONCLUSIVE
                        : VERDICT_FAIL;
    check.measured = phrase("%s", json_field_text(finding, "text"));
    check.advice = phrase("%s", json_field_text(finding, "advice"));
    check.burn_finding = finding;
    if (host) {
        check.subject = bus ? phrase("%s GPU %s", host, bus) : phrase("%s", host);
        check.suspect = (struct suspected_part){SUSPECT_PART, bus ? BLAME_GPU : BLAME_HOST,
                                                .hosts = {host}, .bus = bus};
    } else if (has_problem(finding, BURN_WRONG_LINKS)) {
        check.advice = (muster_error){""};
        accept_checks_attribute(checks, acceptance, checks->nccl, VERDICT_FAIL, &check);
    } else if (check.outcome == VERDICT_FAIL) {
        accept_checks_guess_part(acceptance, false, &check);
    }
    accept_checks_add(checks, &check);
}

/* The acceptance watches the counters itself, so it does not repeat what the burn says of them. */
void burn_checks_add(struct accept_checks *checks, const struct acceptance *acceptance)
{
    const json_t *finding;
    struct accept_check check = base;
    bool has_passed = true, explains_end = false;
    if (acceptance->options.burn_seconds == 0)
        return;
    for (size_t i = 0; (finding = json_field_item(acceptance->burn, "findings", i)); i++) {
        if (has_problem(finding, BURN_COUNTER))
            continue;
        check_finding(checks, acceptance, finding);
        has_passed &= json_field_is(finding, "outcome", "warning");
        explains_end |= has_problem(finding, BURN_UNFINISHED);
    }
    const bool has_finished = json_is_true(json_object_get(acceptance->burn, "finished"));
    if (has_finished && has_passed) {
        check.outcome = VERDICT_PASS;
        check.measured = check.brief =
            phrase("no wrong bit in %.0f s", json_field_number(acceptance->burn, "seconds"));
        accept_checks_add(checks, &check);
    } else if (!has_finished && !explains_end) {
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured = *acceptance->burn_failure.text
                             ? phrase("not measured: %s", acceptance->burn_failure.text)
                             : accept_checks_skip_text(acceptance);
        accept_checks_add(checks, &check);
    }
}
