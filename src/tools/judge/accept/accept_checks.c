/* The list of checks, the findings among them, and the verdict. */
#include "tools/judge/accept/accept_checks.h"

#include <string.h>

#include "common/list.h"

static enum verdict effective_outcome(const struct accept_check *check)
{
    return check->advisory ? VERDICT_SKIPPED : check->outcome;
}

void accept_checks_add(struct accept_checks *checks, const struct accept_check *check)
{
    checks->out_of_memory |=
        list_append(&checks->list, &checks->count, check, sizeof *check, NULL) != MUSTER_OK;
}

bool accept_checks_blame_hardware(const struct accept_checks *checks)
{
    for (int i = 0; i < checks->count; i++) {
        const struct accept_check *check = &checks->list[i];
        if (effective_outcome(check) == VERDICT_FAIL && check->suspect.scope != SUSPECT_UNKNOWN &&
            check->suspect.blame < BLAME_ENGINE && !check->suspect.may_be_engine)
            return true;
    }
    return false;
}

muster_error accept_checks_skip_text(const struct acceptance *acceptance)
{
    return phrase("not measured: %s", *acceptance->stop_reason.text ? acceptance->stop_reason.text
                                                                    : "a sweep did not finish");
}

void accept_checks_attribute(const struct accept_checks *checks,
                             const struct acceptance *acceptance, enum nccl_outcome nccl,
                             enum verdict alone, struct accept_check *check)
{
    if (acceptance->options.only_nccl) {
        nccl = NCCL_UNKNOWN;
        alone = VERDICT_FAIL;
    }
    const bool is_hardware = accept_checks_blame_hardware(checks) || nccl == NCCL_FAILS;
    check->outcome = is_hardware           ? VERDICT_FAIL
                     : nccl == NCCL_PASSES ? VERDICT_INCONCLUSIVE
                                           : alone;
    const char *step = "";
    if (nccl == NCCL_FAILS)
        step = "NCCL does not pass either, so the fault is in the hardware or its settings.";
    else if (!is_hardware && nccl == NCCL_PASSES)
        step =
            "NCCL's sweeps and the plain copies pass, so this may be a fault in Muster's engine. "
            "--engine nccl judges without it.";
    else if (check->outcome == VERDICT_INCONCLUSIVE)
        step = "The plain copies show no fault, so this may be a fault in Muster's engine. Install "
               "NCCL, or set MUSTER_NCCL_LIB, for a second opinion.";
    check->advice =
        phrase("%s%s%s", check->advice.text, *check->advice.text && *step ? " " : "", step);
    check->suspect.may_be_engine = !is_hardware && !acceptance->options.only_nccl;
    check->suspect.in_doubt |= check->suspect.may_be_engine;
    if (check->suspect.scope == SUSPECT_UNKNOWN)
        accept_checks_guess_part(acceptance, nccl == NCCL_PASSES && !is_hardware, check);
}

void accept_checks_guess_part(const struct acceptance *acceptance, bool is_engine,
                              struct accept_check *check)
{
    check->suspect.in_doubt = true;
    check->suspect.hosts[0] =
        acceptance->host_count == 1 && !is_engine ? acceptance->hosts->host : NULL;
    check->suspect.blame = is_engine                     ? BLAME_ENGINE
                           : acceptance->host_count == 1 ? BLAME_HOST
                                                         : BLAME_FABRIC;
}

/* ---- Findings */

static bool are_same(const char *one, const char *other)
{
    return one && other && *one && strcmp(one, other) == 0;
}

/* CUDA's bus ids lack the function, which those of NVML and sysfs have. */
static bool are_same_bus(const char *one, const char *other)
{
    char whole[2][BUS_ID_SIZE];
    return bus_id_parse(one, whole[0]) && bus_id_parse(other, whole[1]) &&
           strcmp(whole[0], whole[1]) == 0;
}

static bool is_on_host(const struct suspected_part *suspect, const char *host)
{
    bool found = are_same(host, suspect->hosts[0]) || are_same(host, suspect->hosts[1]);
    const json_t *name;
    for (size_t i = 0; !found && (name = json_field_item(suspect->links_finding, "hosts", i)); i++)
        found = are_same(host, json_string_value(name));
    return found;
}

static bool is_same_part(const struct accept_check *one, const struct accept_check *other)
{
    const struct suspected_part *a = &one->suspect, *b = &other->suspect;
    if (a->blame != b->blame)
        return false;
    if (a->blame > BLAME_NIC)
        return strcmp(one->subject.text, other->subject.text) == 0;
    return are_same(a->hosts[0], b->hosts[0]) &&
           (are_same(a->devices[0], b->devices[0]) ||
            (a->blame == BLAME_GPU && are_same_bus(a->bus, b->bus)));
}

/* Whether `other` says at least as much about the same fault. */
static bool covers(const struct accept_check *other, const struct accept_check *check)
{
    if (!other->is_finding || effective_outcome(other) < effective_outcome(check))
        return false;
    if (check->suspect.scope == SUSPECT_UNKNOWN)
        return check->suspect.blame != BLAME_ENGINE || other->suspect.blame == BLAME_ENGINE;

    /* A bad link does not say that a GPU is missing. */
    if (strcmp(check->id, "gpus") == 0 && other->suspect.links_finding)
        return false;
    return check->suspect.scope == SUSPECT_HOST
               ? is_on_host(&other->suspect, check->suspect.hosts[0])
               : is_same_part(other, check);
}

/* Ports of one name that fail on several hosts probably lead to one switch. */
static void flag_common_nics(struct accept_checks *checks, struct accept_check *check)
{
    for (const struct accept_check *other = checks->list; other < checks->list + checks->count;
         other++) {
        if (other == check || !other->is_finding || other->suspect.blame != BLAME_NIC ||
            !are_same(other->suspect.devices[0], check->suspect.devices[0]))
            continue;
        check->suspect.in_doubt = true;
        check->advice = phrase("%s Other hosts have a bad port of the same name, so first look for "
                               "a switch that they share.",
                               check->advice.text);
        return;
    }
}

static void choose_findings(struct accept_checks *checks)
{
    struct accept_check *const end = checks->list + checks->count;
    for (enum verdict outcome = VERDICT_FAIL; outcome > VERDICT_PASS; outcome--) {
        for (int scope = SUSPECT_PART; scope >= SUSPECT_UNKNOWN; scope--) {
            for (struct accept_check *check = checks->list; check < end; check++) {
                if (effective_outcome(check) != outcome || (int)check->suspect.scope != scope)
                    continue;
                const struct accept_check *other = checks->list;
                while (other < end && !covers(other, check))
                    other++;
                check->is_finding = other == end;
                check->repeats_finding = other < end && scope != SUSPECT_UNKNOWN;
                if (check->is_finding && !checks->deciding_check)
                    checks->deciding_check = check;
            }
        }
    }
    for (struct accept_check *check = checks->list; check < end; check++)
        if (check->is_finding && check->suspect.blame == BLAME_NIC && !check->suspect.links_finding)
            flag_common_nics(checks, check);
}

/*
 * Where only the engine shows a fault at a part, the engine is a suspect too. If there are many
 * such parts, the engine replaces them, since so many parts do not fail at once.
 */
static void suspect_engine(struct accept_checks *checks)
{
    enum { MAX_PARTS = 3 };
    struct accept_check engine = {"engine",
                                  .outcome = VERDICT_INCONCLUSIVE,
                                  .measured = {"nothing but Muster's engine shows this fault"},
                                  .needed = {"no fault"},
                                  .source = {"always"},
                                  .suspect = {.blame = BLAME_ENGINE, .in_doubt = true}};
    struct accept_check *const end = checks->list + checks->count;
    int all = 0, parts = 0;
    for (const struct accept_check *check = checks->list; check < end; check++) {
        const bool counts = check->suspect.may_be_engine && !check->advisory;
        all += counts;
        parts += counts && check->suspect.links_finding;
    }
    for (struct accept_check *check = checks->list; check < end && parts > MAX_PARTS; check++)
        if (check->suspect.may_be_engine)
            check->suspect = (struct suspected_part){.blame = BLAME_ENGINE,
                                                     .in_doubt = true,
                                                     .links_finding = check->suspect.links_finding};
    if (all > 0)
        accept_checks_add(checks, &engine);
}

static void add_unfinished(struct accept_checks *checks, const char *id, const char *needed,
                           const muster_error *why)
{
    accept_checks_add(checks,
                      &(struct accept_check){id, .outcome = VERDICT_INCONCLUSIVE, .measured = *why,
                                             .needed = phrase("%s", needed), .source = {"always"}});
}

muster_status accept_checks_judge(struct accept_checks *checks, const struct acceptance *acceptance,
                                  muster_error *error)
{
    accept_checks_free(checks);
    checks->nccl = speed_checks_nccl_outcome(acceptance);
    if (*acceptance->save_error.text)
        add_unfinished(checks, "saved", "the files of --out and --prometheus",
                       &acceptance->save_error);
    host_checks_add(checks, acceptance);
    link_checks_add(checks, acceptance);
    counter_checks_add(checks, acceptance);
    burn_checks_add(checks, acceptance);
    benchmark_checks_add(checks, acceptance);
    soak_checks_add(checks, acceptance);
    speed_checks_add(checks, acceptance);
    if (*acceptance->stop_reason.text)
        add_unfinished(checks, "finished", "every step", &acceptance->stop_reason);
    suspect_engine(checks);
    if (checks->out_of_memory)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (struct accept_check *check = checks->list; check < checks->list + checks->count; check++)
        if (check->suspect.scope == SUSPECT_UNKNOWN && !check->suspect.in_doubt)
            check->suspect = (struct suspected_part){.blame = BLAME_SOFTWARE, .in_doubt = true};
    choose_findings(checks);
    checks->verdict = checks->deciding_check ? checks->deciding_check->outcome : VERDICT_PASS;
    return MUSTER_OK;
}

void accept_checks_free(struct accept_checks *checks)
{
    free(checks->list);
    *checks = (struct accept_checks){0};
}
