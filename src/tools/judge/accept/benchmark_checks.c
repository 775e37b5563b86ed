/* The checks of what benchmarks report: how they ended, wrong data, fallbacks and stragglers. */
#include <inttypes.h>
#include <string.h>

#include "engine/diagnosis/format.h"
#include "tools/judge/accept/accept_checks.h"

enum { ACCEPT_RUNS = SERIES_COUNT * SWEEP_COUNT };

struct benchmark_judge {
    struct accept_checks *checks;
    const struct acceptance *acceptance;
    bool hardware_blamed; /* doctor or links has named a part of the hardware */
};

static const struct accept_run *run_at(const struct acceptance *acceptance, int index)
{
    return &acceptance->runs[index / SWEEP_COUNT][index % SWEEP_COUNT];
}

static bool is_nccl(const struct acceptance *acceptance, int index)
{
    return acceptance->options.only_nccl || index / SWEEP_COUNT == SERIES_NCCL;
}

/* For example "NCCL's all_reduce", or "all_reduce at 12:00:03 UTC, 21 s into the soak". */
static muster_error run_name(const struct acceptance *acceptance, int index, uint64_t unix_us)
{
    const bool soaks = index / SWEEP_COUNT == SERIES_SOAK && unix_us > 0;
    return phrase("%s%s%s%s", is_nccl(acceptance, index) ? "NCCL's " : "",
                  operation_names[sweep_collectives[index % SWEEP_COUNT]], soaks ? " at " : "",
                  soaks ? soak_checks_time_text(acceptance, unix_us).text : "");
}

/* ---- Naming parts */

static const char *host_of(const struct acceptance *acceptance, int rank)
{
    const json_t *entry = json_field_item(acceptance->links[BEFORE_LOAD], "ranks", (size_t)rank);
    return entry ? json_field_text(entry, "host") : acceptance_device(acceptance, rank)->host;
}

/* Uses the rank's name in `muster links`, so that both checks give a part the same name. */
static void name_rank(struct accept_check *check, const struct acceptance *acceptance, int rank)
{
    const json_t *entry = json_field_item(acceptance->links[BEFORE_LOAD], "ranks", (size_t)rank);
    const char *host = host_of(acceptance, rank),
               *part = entry ? json_field_text(entry, "part") : NULL;
    const bool has_gpu = acceptance_measures_links(acceptance);
    check->subject = part ? phrase("%s %s", host, part) : phrase("%s rank %d", host, rank);
    check->suspect =
        (struct suspected_part){SUSPECT_PART, BLAME_GPU, .hosts = {host}, .devices = {part},
                                .bus = has_gpu ? acceptance_device(acceptance, rank)->bus : NULL};
}

static bool is_at(const struct acceptance *acceptance, const struct run_fact *fact,
                  const char *host, const char *nic)
{
    return (strcmp(fact->nic, nic) == 0 && strcmp(host_of(acceptance, fact->rank), host) == 0) ||
           (strcmp(fact->peer_nic, nic) == 0 && strcmp(host_of(acceptance, fact->peer), host) == 0);
}

/* Names a NIC if it is the only NIC that all facts of this kind share, and otherwise the link. */
static void name_link(struct accept_check *check, const struct acceptance *acceptance,
                      const struct saved_facts *facts, const struct run_fact *fact)
{
    const char *hosts[2] = {host_of(acceptance, fact->rank), host_of(acceptance, fact->peer)};
    const char *nics[2] = {fact->nic, fact->peer_nic};
    bool is_common[2] = {*nics[0], *nics[1]};
    for (const struct run_fact *other = facts->list; other < facts->list + facts->count; other++)
        for (int end = 0; end < 2 && other->kind == fact->kind && other->degrades; end++)
            is_common[end] &= is_at(acceptance, other, hosts[end], nics[end]);
    const int end = is_common[1];
    if (fact->kind == FACT_FAILOVER && is_common[0] != is_common[1]) {
        check->subject = phrase("%s %s", hosts[end], nics[end]);
        check->suspect = (struct suspected_part){SUSPECT_PART, BLAME_NIC, .hosts = {hosts[end]},
                                                 .devices = {nics[end]}};
        check->advice = phrase("Check its cable and switch port.");
        return;
    }
    check->subject = phrase("%s%s%s to %s%s%s", hosts[0], *nics[0] ? " " : "", nics[0], hosts[1],
                            *nics[1] ? " " : "", nics[1]);
    check->suspect =
        (struct suspected_part){SUSPECT_PART, BLAME_LINK, true, .hosts = {hosts[0], hosts[1]},
                                .devices = {nics[0], nics[1]}};
    check->advice = phrase("Either end may be at fault; check both, and what lies between them.");
}

/* A collective spreads a fault to healthy parts, so what doctor or links names comes first. */
static void describe_fact(const struct benchmark_judge *judge, int index,
                          const struct run_fact *fact, struct accept_check *check)
{
    const struct acceptance *acceptance = judge->acceptance;
    const muster_error name = run_name(acceptance, index, fact->unix_us);
    check->outcome = VERDICT_FAIL;
    check->subject = name;
    check->sweep = run_at(acceptance, index)->document;
    if (judge->hardware_blamed) {
        check->measured = phrase("%s, because of the fault that is named below",
                                 fact->kind == FACT_CAUSE      ? "it stalled"
                                 : fact->kind == FACT_FAILOVER ? "a rail failed over"
                                 : fact->kind == FACT_FALLBACK ? "it took a slower path"
                                                               : "a link was slow");
        return;
    }
    check->measured = phrase("%s (in %s)", fact->text.text, name.text);
    if (fact->rank >= 0 && fact->peer >= 0 &&
        !(fact->kind == FACT_FALLBACK && fact->subkind == FALLBACK_POORER_RAILS))
        name_link(check, acceptance, &run_at(acceptance, index)->saved.facts, fact);
    else if (fact->rank >= 0)
        name_rank(check, acceptance, fact->rank);
    check->suspect.in_doubt |= fact->in_doubt;
}

static bool have_finished(const struct acceptance *acceptance, enum run_series series)
{
    for (int i = 0; i < SWEEP_COUNT; i++)
        if (!accept_run_curve(&acceptance->runs[series][i]))
            return false;
    return true;
}

/* `check` has the texts for a pass. It cannot pass unless all sweeps have finished. */
static void add_pass(const struct benchmark_judge *judge, struct accept_check check)
{
    const bool whole = have_finished(judge->acceptance, acceptance_series(judge->acceptance));
    check.outcome = whole ? VERDICT_PASS : VERDICT_INCONCLUSIVE;
    check.measured = whole ? check.measured : accept_checks_skip_text(judge->acceptance);
    accept_checks_add(judge->checks, &check);
}

/* The same for a check that needs facts, which older benchmarks do not write. */
static void add_pass_if_facts_complete(const struct benchmark_judge *judge,
                                       struct accept_check check)
{
    for (int i = 0; i < SWEEP_COUNT; i++) {
        const struct accept_run *run = &judge->acceptance->runs[SERIES_MUSTER][i];
        if (!accept_run_curve(run) || run->saved.facts.is_complete)
            continue;
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured =
            phrase("not measured: %s_perf is older than this muster, and does not report it",
                   operation_names[sweep_collectives[i]]);
        check.advice = phrase("Put the benchmarks of the same build beside muster.");
        accept_checks_add(judge->checks, &check);
        return;
    }
    add_pass(judge, check);
}

/* ---- How runs ended */

/* A diagnosis of a link or a GPU is a fault. A process may die for any reason, such as a limit. */
static const struct run_fact *find_fault(const struct saved_facts *facts)
{
    static const enum cause_kind faults[] = {CAUSE_NO_RAIL, CAUSE_LINK, CAUSE_STUCK};
    const struct run_fact *found = NULL;
    for (size_t i = 0; i < COUNT_OF(faults) && !found; i++)
        found = saved_facts_find(facts, FACT_CAUSE, faults[i]);
    return found ? found : saved_facts_find(facts, FACT_FALLBACK, FALLBACK_LINK_TEST_FAILED);
}

static void judge_unfinished(const struct benchmark_judge *judge, int index,
                             struct accept_check *check)
{
    const struct acceptance *acceptance = judge->acceptance;
    const struct accept_run *run = run_at(acceptance, index);
    const struct run_fact *fault = find_fault(&run->saved.facts);
    const struct run_fact *cause = saved_facts_find(&run->saved.facts, FACT_CAUSE, FACT_ANY);
    check->outcome = VERDICT_INCONCLUSIVE;
    check->subject = run_name(acceptance, index, 0);
    check->sweep = run->document;
    check->measured =
        phrase("it did not finish: %s",
               cause && !is_nccl(acceptance, index) ? cause->text.text : run->failure.text);
    if (run->was_refused)
        return;
    if (is_nccl(acceptance, index)) {
        check->outcome = VERDICT_FAIL;
        check->advice = phrase("Run that benchmark with --engine nccl and NCCL_DEBUG=INFO.");
    } else if (fault) {
        describe_fact(judge, index, fault, check);
        accept_checks_attribute(judge->checks, acceptance, judge->checks->nccl, VERDICT_FAIL,
                                check);
    } else if (judge->checks->nccl == NCCL_PASSES) {
        accept_checks_attribute(judge->checks, acceptance, judge->checks->nccl,
                                VERDICT_INCONCLUSIVE, check);
    }
}

static void check_series(const struct benchmark_judge *judge, enum run_series series)
{
    const struct acceptance *acceptance = judge->acceptance;
    const bool soaks = series == SERIES_SOAK;
    const bool whole = soaks ? acceptance->soak_finished : have_finished(acceptance, series);
    struct accept_check check = {
        soaks                                     ? "soak"
        : series == acceptance_series(acceptance) ? "sweeps"
                                                  : "nccl",
        .outcome = whole ? VERDICT_PASS : VERDICT_INCONCLUSIVE,
        .measured = whole ? phrase("all finished, with %d rank%s", acceptance->ranks,
                                   acceptance->ranks == 1 ? "" : "s")
                          : accept_checks_skip_text(acceptance),
        .needed = soaks ? phrase("%g s of checked traffic", acceptance->options.soak_seconds)
                        : phrase("all %d finish", SWEEP_COUNT),
        .source = phrase(soaks ? "--soak" : "always")};
    if (soaks)
        check.brief = check.needed;
    for (int i = 0; i < SWEEP_COUNT; i++)
        if (*acceptance->runs[series][i].failure.text)
            judge_unfinished(judge, (int)series * SWEEP_COUNT + i, &check);
    if (series == SERIES_NCCL && !acceptance->options.only_nccl)
        check.advisory =
            acceptance->runs[series][0].was_refused && !acceptance_measures_links(acceptance);
    accept_checks_add(judge->checks, &check);
}

/* ---- Wrong data */

static bool links_show_wrong_data(const struct acceptance *acceptance)
{
    const json_t *finding;
    for (enum accept_phase phase = 0; phase < PHASES; phase++)
        for (size_t i = 0; (finding = json_field_item(acceptance->links[phase], "findings", i));
             i++)
            if (json_field_is(finding, "problem", "wrong") && !link_checks_is_engine_only(finding))
                return true;
    return false;
}

static void check_data(const struct benchmark_judge *judge)
{
    const struct acceptance *acceptance = judge->acceptance;
    struct accept_check check = {"wrong", .measured = {"0 wrong elements"},
                                 .needed = {"0 wrong elements"}, .source = {"always"},
                                 .brief = {"0 wrong elements"}};
    const struct run_fact *wrong = NULL;
    int index = 0;
    bool in_nccl = false;
    for (int i = ACCEPT_RUNS - 1; i >= 0; i--) {
        const struct run_fact *found =
            saved_facts_find(&run_at(acceptance, i)->saved.facts, FACT_WRONG_DATA, FACT_ANY);
        wrong = found ? found : wrong;
        index = found ? i : index;
        in_nccl |= found && is_nccl(acceptance, i);
    }
    if (!wrong) {
        add_pass(judge, check);
        return;
    }
    check.outcome = VERDICT_FAIL;
    check.subject = phrase("%s", operation_names[sweep_collectives[index % SWEEP_COUNT]]);
    check.sweep = run_at(acceptance, index)->document;
    check.measured =
        phrase("%" PRIu64 " wrong element%s at %" PRIu64 " bytes in %s: expected %s, found %s",
               wrong->count, wrong->count == 1 ? "" : "s", wrong->bytes,
               run_name(acceptance, index, wrong->unix_us).text, wrong->expected, wrong->found);
    if (!links_show_wrong_data(acceptance)) {
        name_rank(&check, acceptance, wrong->rank);
        check.suspect.in_doubt = true;
        check.advice = phrase("That is the first rank with a wrong result; another rank may have "
                              "sent it the wrong data.");
        if (!in_nccl)
            accept_checks_attribute(judge->checks, acceptance, judge->checks->nccl, VERDICT_FAIL,
                                    &check);
    }
    accept_checks_add(judge->checks, &check);
}

/* ---- Fallbacks */

static bool is_built_for_gpudirect(const struct acceptance *acceptance)
{
    for (int host = 0; host < acceptance->host_count; host++)
        if (acceptance->hosts[host].has_near_nics)
            return true;
    return false;
}

static bool is_fault(const struct acceptance *acceptance, const struct run_fact *fact)
{
    if (fact->kind == FACT_FALLBACK && fact->subkind == FALLBACK_NO_GPUDIRECT)
        return is_built_for_gpudirect(acceptance);
    return (fact->kind == FACT_FAILOVER || fact->kind == FACT_FALLBACK) && fact->degrades;
}

/* The engine tests NVLS and NVLink between hosts with code that nothing else confirms. */
static bool is_from_self_test(const struct run_fact *fact)
{
    return fact->kind == FACT_FALLBACK && fact->subkind >= FALLBACK_NO_NVLS;
}

static void judge_fallback(const struct benchmark_judge *judge, int index,
                           const struct run_fact *fact, struct accept_check *check)
{
    describe_fact(judge, index, fact, check);

    /* These fallbacks are about a host or the job, whichever rank reports them. */
    if (!judge->hardware_blamed && fact->kind == FACT_FALLBACK &&
        check->suspect.scope == SUSPECT_PART && check->suspect.blame == BLAME_GPU &&
        fact->subkind != FALLBACK_NVLINKS_DOWN && fact->subkind != FALLBACK_NOT_IN_FABRIC) {
        check->suspect = (struct suspected_part){SUSPECT_HOST, BLAME_HOST, true,
                                                 .hosts = {check->suspect.hosts[0]}};
        check->subject = phrase("%s", check->suspect.hosts[0]);
        check->advice = phrase("`muster doctor` on that host may say more.");
    }
    if (check->suspect.scope == SUSPECT_UNKNOWN)
        accept_checks_guess_part(judge->acceptance, false, check);
    if (fact->source == SOURCE_MUSTER)
        accept_checks_attribute(judge->checks, judge->acceptance, judge->checks->nccl,
                                is_from_self_test(fact) ? VERDICT_INCONCLUSIVE : VERDICT_FAIL,
                                check);
}

static void check_fallbacks(const struct benchmark_judge *judge)
{
    const struct accept_check base = {"fallback", .measured = {"none"},
                                      .needed = {"nothing falls back or fails over"},
                                      .source = {"always"}};
    struct accept_check worst = {.outcome = VERDICT_PASS};
    for (int index = 0; index < ACCEPT_RUNS && worst.outcome != VERDICT_FAIL; index++) {
        const struct saved_facts *facts = &run_at(judge->acceptance, index)->saved.facts;
        for (int i = 0; i < facts->count && worst.outcome != VERDICT_FAIL; i++) {
            if (!is_fault(judge->acceptance, &facts->list[i]))
                continue;
            struct accept_check check = base;
            judge_fallback(judge, index, &facts->list[i], &check);
            worst = check.outcome > worst.outcome ? check : worst;
        }
    }
    if (worst.outcome == VERDICT_PASS)
        add_pass_if_facts_complete(judge, base);
    else
        accept_checks_add(judge->checks, &worst);
}

/* ---- Stragglers */

static bool names_same_part(const struct acceptance *acceptance, const struct run_fact *one,
                            const struct run_fact *other)
{
    if (other->kind != FACT_STRAGGLER || other->subkind != one->subkind)
        return false;
    return other->rank == one->rank ||
           (one->subkind == STRAGGLER_LINK && other->peer == one->peer) ||
           (one->subkind == STRAGGLER_LINK && *one->nic &&
            is_at(acceptance, other, host_of(acceptance, one->rank), one->nic));
}

/* Each turn of a soak counts as a run. */
static int count_runs_with_straggler(const struct acceptance *acceptance,
                                     const struct run_fact *fact, const struct run_fact **first)
{
    int count = 0;
    for (int index = ACCEPT_RUNS - 1; index >= 0; index--) {
        const struct saved_facts *facts = &run_at(acceptance, index)->saved.facts;
        int seen = 0;
        for (int i = facts->count; i-- > 0;) {
            if (!names_same_part(acceptance, fact, &facts->list[i]))
                continue;
            seen++;
            *first = &facts->list[i];
        }
        count += index / SWEEP_COUNT == SERIES_SOAK ? seen : seen > 0;
    }
    return count;
}

/* Other work on a host can make a rank late once. It seldom makes a link several times as slow. */
static void judge_straggler(const struct benchmark_judge *judge, int index,
                            const struct run_fact *fact, int runs_seen, struct accept_check *check)
{
    const bool is_rank = fact->subkind == STRAGGLER_RANK;
    struct benchmark_judge own = *judge;
    own.hardware_blamed &= !is_rank;
    describe_fact(&own, index, fact, check);
    if (is_rank) {
        check->measured = phrase("it arrives %s late in %s%s",
                                 format_duration((uint64_t)(fact->value * 1e3)).text,
                                 run_name(judge->acceptance, index, fact->unix_us).text,
                                 runs_seen > 1 ? ", and is late in other runs too" : "");
        check->advice = phrase("Look at its clocks and its cores, and for other work there.");
        check->suspect.in_doubt = judge->hardware_blamed || runs_seen == 1;
        check->advisory = runs_seen == 1;
    }
    if (runs_seen > 1 || judge->hardware_blamed)
        accept_checks_attribute(judge->checks, judge->acceptance, judge->checks->nccl, VERDICT_FAIL,
                                check);
    else
        check->outcome = VERDICT_INCONCLUSIVE;
}

static void check_stragglers(const struct benchmark_judge *judge)
{
    const struct acceptance *acceptance = judge->acceptance;
    struct accept_check base = {"straggler", .measured = {"none"},
                                .needed = {"no slow link, and no rank that is late in two runs"},
                                .source = {"the flight records"}};
    bool has_required = false, was_recorded = true;
    for (int index = 0; index < ACCEPT_RUNS; index++) {
        const struct saved_facts *facts = &run_at(acceptance, index)->saved.facts;
        was_recorded &= !saved_facts_find(facts, FACT_FALLBACK, FALLBACK_NO_FLIGHT_RECORDER);
        for (const struct run_fact *fact = facts->list; fact < facts->list + facts->count; fact++) {
            const struct run_fact *first = NULL;
            const int runs_seen = fact->kind == FACT_STRAGGLER
                                      ? count_runs_with_straggler(acceptance, fact, &first)
                                      : 0;
            if (first != fact)
                continue;
            struct accept_check check = base;
            judge_straggler(judge, index, fact, runs_seen, &check);
            accept_checks_add(judge->checks, &check);
            has_required |= !check.advisory;
        }
    }
    if (!was_recorded) {
        base.outcome = VERDICT_INCONCLUSIVE;
        base.measured = phrase("not measured: the flight recorder is off; see NCCL_RASP_DISABLE");
        accept_checks_add(judge->checks, &base);
    } else if (!has_required) {
        add_pass_if_facts_complete(judge, base);
    }
}

void benchmark_checks_add(struct accept_checks *checks, const struct acceptance *acceptance)
{
    const struct benchmark_judge judge = {checks, acceptance, accept_checks_blame_hardware(checks)};
    const enum run_series own = acceptance_series(acceptance);
    check_series(&judge, own);
    if (own == SERIES_MUSTER && acceptance->runs[SERIES_NCCL][0].was_started)
        check_series(&judge, SERIES_NCCL);
    if (acceptance->options.soak_seconds > 0)
        check_series(&judge, SERIES_SOAK);
    check_data(&judge);
    if (own == SERIES_MUSTER) {
        check_fallbacks(&judge);
        check_stragglers(&judge);
    }
}
