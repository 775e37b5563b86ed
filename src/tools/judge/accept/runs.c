/* The checks of the runs' typed records: endings, wrong data, fallbacks and stragglers. */
#include <inttypes.h>
#include <string.h>

#include "engine/diagnosis/format.h"
#include "tools/judge/accept/checks.h"

enum { ATTEMPTS = SERIES_COUNT * SWEPT_COUNT };

struct judge {
    struct checks *checks;
    const struct acceptance *acceptance;
    enum nccl_opinion nccl;
    bool has_culprit; /* doctor or links has named a part of the hardware */
};

static const struct attempt *attempt_at(const struct acceptance *acceptance, int index)
{
    return &acceptance->attempts[index / SWEPT_COUNT][index % SWEPT_COUNT];
}

static bool is_nccl(const struct acceptance *acceptance, int index)
{
    return acceptance->demands.only_nccl || index / SWEPT_COUNT == SERIES_NCCL;
}

/* "all_reduce", "NCCL's all_reduce", or "all_reduce at 12:00:03 UTC, 21 s into the soak". */
static muster_error name_attempt(const struct acceptance *acceptance, int index, uint64_t unix_us)
{
    const bool soaks = index / SWEPT_COUNT == SERIES_SOAK && unix_us > 0;
    return phrase("%s%s%s%s", is_nccl(acceptance, index) ? "NCCL's " : "",
                  operation_names[swept[index % SWEPT_COUNT]], soaks ? " at " : "",
                  soaks ? soak_name_time(acceptance, unix_us).text : "");
}

/* ---- Naming parts */

static const char *host_of(const struct acceptance *acceptance, int rank)
{
    const json_t *entry = field_item(acceptance->links[BEFORE_LOAD], "ranks", (size_t)rank);
    return entry ? field_text(entry, "host")
                 : field_text(json_array_get(acceptance_devices(acceptance), (size_t)rank),
                              "hostname");
}

/* By the name that `muster links` gives it, so that both checks name one part alike. */
static void name_rank(struct check *check, const struct acceptance *acceptance, int rank)
{
    const json_t *entry = field_item(acceptance->links[BEFORE_LOAD], "ranks", (size_t)rank);
    const char *host = host_of(acceptance, rank), *part = entry ? field_text(entry, "part") : NULL;
    const bool has_gpu = acceptance_measures_links(acceptance);
    const json_t *device = json_array_get(acceptance_devices(acceptance), (size_t)rank);
    check->subject = part ? phrase("%s %s", host, part) : phrase("%s rank %d", host, rank);
    check->suspect = (struct suspect){NAMES_PART, BLAME_GPU, .hosts = {host}, .devices = {part},
                                      .bus = has_gpu ? field_text(device, "device_hex") : NULL};
}

static bool is_at(const struct acceptance *acceptance, const struct run_record *record,
                  const char *host, const char *nic)
{
    return (strcmp(record->nic, nic) == 0 &&
            strcmp(host_of(acceptance, record->rank), host) == 0) ||
           (strcmp(record->peer_nic, nic) == 0 &&
            strcmp(host_of(acceptance, record->peer), host) == 0);
}

/* A NIC if all records like this one have it, and no other NIC, in common; otherwise the link. */
static void name_link(struct check *check, const struct acceptance *acceptance,
                      const struct run_evidence *evidence, const struct run_record *record)
{
    const char *hosts[2] = {host_of(acceptance, record->rank), host_of(acceptance, record->peer)};
    const char *nics[2] = {record->nic, record->peer_nic};
    bool is_common[2] = {*nics[0], *nics[1]};
    for (const struct run_record *other = evidence->list; other < evidence->list + evidence->count;
         other++)
        for (int end = 0; end < 2 && other->kind == record->kind && other->degrades; end++)
            is_common[end] &= is_at(acceptance, other, hosts[end], nics[end]);
    const int end = is_common[1];
    if (record->kind == RECORD_FAILOVER && is_common[0] != is_common[1]) {
        check->subject = phrase("%s %s", hosts[end], nics[end]);
        check->suspect =
            (struct suspect){NAMES_PART, BLAME_NIC, .hosts = {hosts[end]}, .devices = {nics[end]}};
        check->advice = phrase("Check its cable and switch port.");
        return;
    }
    check->subject = phrase("%s%s%s to %s%s%s", hosts[0], *nics[0] ? " " : "", nics[0], hosts[1],
                            *nics[1] ? " " : "", nics[1]);
    check->suspect = (struct suspect){NAMES_PART, BLAME_LINK, true, .hosts = {hosts[0], hosts[1]},
                                      .devices = {nics[0], nics[1]}};
    check->advice = phrase("Either end may be at fault; check both, and what lies between them.");
}

/* A collective spreads a fault to healthy parts, so a part that doctor or links names comes first.
 */
static void describe(const struct judge *judge, int index, const struct run_record *record,
                     struct check *check)
{
    const struct acceptance *acceptance = judge->acceptance;
    const muster_error attempt = name_attempt(acceptance, index, record->unix_us);
    check->outcome = VERDICT_FAIL;
    check->subject = attempt;
    if (judge->has_culprit) {
        check->measured = phrase("%s, because of the fault that is named below",
                                 record->kind == RECORD_CAUSE      ? "it stalled"
                                 : record->kind == RECORD_FAILOVER ? "a rail failed over"
                                 : record->kind == RECORD_FALLBACK ? "it took a slower path"
                                                                   : "a link was slow");
        return;
    }
    check->measured = phrase("%s (in %s)", record->text.text, attempt.text);
    if (record->rank >= 0 && record->peer >= 0 &&
        !(record->kind == RECORD_FALLBACK && record->what == FALLBACK_POORER_RAILS))
        name_link(check, acceptance, &attempt_at(acceptance, index)->evidence, record);
    else if (record->rank >= 0)
        name_rank(check, acceptance, record->rank);
    check->suspect.in_doubt |= record->in_doubt;
}

static bool have_finished(const struct acceptance *acceptance, enum series series)
{
    for (int i = 0; i < SWEPT_COUNT; i++)
        if (!attempt_curve(&acceptance->attempts[series][i]))
            return false;
    return true;
}

/* `check` is how it reads when it passes. It cannot pass unless all sweeps have finished. */
static void add_clean(const struct judge *judge, struct check check)
{
    const bool whole = have_finished(judge->acceptance, acceptance_series(judge->acceptance));
    check.outcome = whole ? VERDICT_PASS : VERDICT_INCONCLUSIVE;
    check.measured = whole ? check.measured : checks_excuse(judge->acceptance);
    checks_add(judge->checks, &check);
}

/* Likewise for a check that rests on typed records, of which older benchmarks write none. */
static void add_clean_records(const struct judge *judge, struct check check)
{
    for (int i = 0; i < SWEPT_COUNT; i++) {
        const struct attempt *attempt = &judge->acceptance->attempts[SERIES_MUSTER][i];
        if (!attempt_curve(attempt) || attempt->evidence.typed)
            continue;
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured =
            phrase("not measured: %s_perf is older than this muster, and does not report it",
                   operation_names[swept[i]]);
        check.advice = phrase("Put the benchmarks of the same build beside muster.");
        checks_add(judge->checks, &check);
        return;
    }
    add_clean(judge, check);
}

/* ---- Endings */

/* A diagnosis of a link or a GPU is a fault. A process may have died of anything, such as a limit.
 */
static const struct run_record *find_fault(const struct run_evidence *evidence)
{
    static const enum cause_kind faults[] = {CAUSE_NO_RAIL, CAUSE_LINK, CAUSE_STUCK};
    const struct run_record *found = NULL;
    for (size_t i = 0; i < COUNT_OF(faults) && !found; i++)
        found = run_evidence_find(evidence, RECORD_CAUSE, faults[i]);
    return found ? found : run_evidence_find(evidence, RECORD_FALLBACK, FALLBACK_LINK_TEST_FAILED);
}

static void judge_ending(const struct judge *judge, int index, struct check *check)
{
    const struct acceptance *acceptance = judge->acceptance;
    const struct attempt *attempt = attempt_at(acceptance, index);
    const struct run_record *fault = find_fault(&attempt->evidence);
    const struct run_record *cause =
        run_evidence_find(&attempt->evidence, RECORD_CAUSE, RECORD_ANY);
    check->outcome = VERDICT_INCONCLUSIVE;
    check->subject = name_attempt(acceptance, index, 0);
    check->measured =
        phrase("it did not finish: %s",
               cause && !is_nccl(acceptance, index) ? cause->text.text : attempt->trouble.text);
    if (attempt->was_refused)
        return;
    if (is_nccl(acceptance, index)) {
        check->outcome = VERDICT_FAIL;
        check->advice = phrase("Run that benchmark with --engine nccl and NCCL_DEBUG=INFO.");
    } else if (fault) {
        describe(judge, index, fault, check);
        checks_attribute(judge->checks, acceptance, judge->nccl, VERDICT_FAIL, check);
    } else if (judge->nccl == NCCL_PASSES) {
        checks_attribute(judge->checks, acceptance, judge->nccl, VERDICT_INCONCLUSIVE, check);
    }
}

static void check_series(const struct judge *judge, enum series series)
{
    const struct acceptance *acceptance = judge->acceptance;
    const bool soaks = series == SERIES_SOAK;
    const bool whole = soaks ? acceptance->soak_finished : have_finished(acceptance, series);
    struct check check = {
        soaks                                     ? "soak"
        : series == acceptance_series(acceptance) ? "sweeps"
                                                  : "nccl",
        .outcome = whole ? VERDICT_PASS : VERDICT_INCONCLUSIVE,
        .measured = whole ? phrase("all finished, with %d rank%s", acceptance->ranks,
                                   acceptance->ranks == 1 ? "" : "s")
                          : checks_excuse(acceptance),
        .needed = soaks ? phrase("%g s of checked traffic", acceptance->demands.soak_seconds)
                        : phrase("all %d finish", SWEPT_COUNT),
        .source = phrase(soaks ? "--soak" : "always")};
    if (soaks)
        check.brief = check.needed;
    for (int i = 0; i < SWEPT_COUNT; i++)
        if (*acceptance->attempts[series][i].trouble.text)
            judge_ending(judge, (int)series * SWEPT_COUNT + i, &check);
    if (series == SERIES_NCCL && !acceptance->demands.only_nccl)
        check.advisory =
            acceptance->attempts[series][0].was_refused && !acceptance_measures_links(acceptance);
    checks_add(judge->checks, &check);
}

/* ---- Wrong data */

static bool links_show_wrong_data(const struct acceptance *acceptance)
{
    const json_t *finding;
    for (enum phase phase = 0; phase < PHASES; phase++)
        for (size_t i = 0; (finding = field_item(acceptance->links[phase], "findings", i)); i++)
            if (field_is(finding, "problem", "wrong") && !finding_is_of_engine(finding))
                return true;
    return false;
}

static void check_data(const struct judge *judge)
{
    const struct acceptance *acceptance = judge->acceptance;
    struct check check = {"wrong", .measured = {"0 wrong elements"}, .needed = {"0 wrong elements"},
                          .source = {"always"}, .brief = {"0 wrong elements"}};
    const struct run_record *wrong = NULL;
    int index = 0;
    bool in_nccl = false;
    for (int i = ATTEMPTS - 1; i >= 0; i--) {
        const struct run_record *found =
            run_evidence_find(&attempt_at(acceptance, i)->evidence, RECORD_WRONG_DATA, RECORD_ANY);
        wrong = found ? found : wrong;
        index = found ? i : index;
        in_nccl |= found && is_nccl(acceptance, i);
    }
    if (!wrong) {
        add_clean(judge, check);
        return;
    }
    check.outcome = VERDICT_FAIL;
    check.subject = phrase("%s", operation_names[swept[index % SWEPT_COUNT]]);
    check.measured =
        phrase("%" PRIu64 " wrong element%s at %" PRIu64 " bytes in %s: expected %s, found %s",
               wrong->count, wrong->count == 1 ? "" : "s", wrong->bytes,
               name_attempt(acceptance, index, wrong->unix_us).text, wrong->expected, wrong->found);
    if (!links_show_wrong_data(acceptance)) {
        name_rank(&check, acceptance, wrong->rank);
        check.suspect.in_doubt = true;
        check.advice = phrase("That is the first rank with a wrong result; another rank may have "
                              "sent it the wrong data.");
        if (!in_nccl)
            checks_attribute(judge->checks, acceptance, judge->nccl, VERDICT_FAIL, &check);
    }
    checks_add(judge->checks, &check);
}

/* ---- Fallbacks */

static bool is_built_for_gpudirect(const struct acceptance *acceptance)
{
    for (int host = 0; host < acceptance->host_count; host++)
        if (acceptance->hosts[host].has_near_nics)
            return true;
    return false;
}

static bool is_fault(const struct acceptance *acceptance, const struct run_record *record)
{
    if (record->kind == RECORD_FALLBACK && record->what == FALLBACK_NO_GPUDIRECT)
        return is_built_for_gpudirect(acceptance);
    return (record->kind == RECORD_FAILOVER || record->kind == RECORD_FALLBACK) && record->degrades;
}

/* The engine tests NVLS and NVLink between hosts with code that nothing else confirms. */
static bool rests_on_self_test(const struct run_record *record)
{
    return record->kind == RECORD_FALLBACK && record->what >= FALLBACK_NO_NVLS;
}

static void judge_fallback(const struct judge *judge, int index, const struct run_record *record,
                           struct check *check)
{
    describe(judge, index, record, check);

    /* These are about a host or the job, whichever of its ranks reports them. */
    if (!judge->has_culprit && record->kind == RECORD_FALLBACK &&
        check->suspect.naming == NAMES_PART && check->suspect.blame == BLAME_GPU &&
        record->what != FALLBACK_NVLINKS_DOWN && record->what != FALLBACK_NOT_IN_FABRIC) {
        check->suspect =
            (struct suspect){NAMES_HOST, BLAME_HOST, true, .hosts = {check->suspect.hosts[0]}};
        check->subject = phrase("%s", check->suspect.hosts[0]);
        check->advice = phrase("`muster doctor` on that host may say more.");
    }
    if (check->suspect.naming == NAMES_NOTHING)
        checks_guess_place(judge->acceptance, false, check);
    if (record->source == SOURCE_MUSTER)
        checks_attribute(judge->checks, judge->acceptance, judge->nccl,
                         rests_on_self_test(record) ? VERDICT_INCONCLUSIVE : VERDICT_FAIL, check);
}

static void check_fallbacks(const struct judge *judge)
{
    const struct check usual = {"fallback", .measured = {"none"},
                                .needed = {"nothing falls back or fails over"},
                                .source = {"always"}};
    struct check worst = {.outcome = VERDICT_PASS};
    for (int index = 0; index < ATTEMPTS && worst.outcome != VERDICT_FAIL; index++) {
        const struct run_evidence *evidence = &attempt_at(judge->acceptance, index)->evidence;
        for (int i = 0; i < evidence->count && worst.outcome != VERDICT_FAIL; i++) {
            if (!is_fault(judge->acceptance, &evidence->list[i]))
                continue;
            struct check check = usual;
            judge_fallback(judge, index, &evidence->list[i], &check);
            worst = check.outcome > worst.outcome ? check : worst;
        }
    }
    if (worst.outcome == VERDICT_PASS)
        add_clean_records(judge, usual);
    else
        checks_add(judge->checks, &worst);
}

/* ---- Stragglers */

static bool names_same_part(const struct acceptance *acceptance, const struct run_record *one,
                            const struct run_record *other)
{
    if (other->kind != RECORD_STRAGGLER || other->what != one->what)
        return false;
    return other->rank == one->rank || (one->what == STRAGGLER_LINK && other->peer == one->peer) ||
           (one->what == STRAGGLER_LINK && *one->nic &&
            is_at(acceptance, other, host_of(acceptance, one->rank), one->nic));
}

/* In how many runs that straggler was seen. Each turn of a soak is a run of its own. */
static int count_sightings(const struct acceptance *acceptance, const struct run_record *record,
                           const struct run_record **first)
{
    int count = 0;
    for (int index = ATTEMPTS - 1; index >= 0; index--) {
        const struct run_evidence *evidence = &attempt_at(acceptance, index)->evidence;
        int seen = 0;
        for (int i = evidence->count; i-- > 0;) {
            if (!names_same_part(acceptance, record, &evidence->list[i]))
                continue;
            seen++;
            *first = &evidence->list[i];
        }
        count += index / SWEPT_COUNT == SERIES_SOAK ? seen : seen > 0;
    }
    return count;
}

/* Other work on a host can make a rank late once. A link that is several times as slow is rarer. */
static void judge_straggler(const struct judge *judge, int index, const struct run_record *record,
                            int sightings, struct check *check)
{
    const bool is_rank = record->what == STRAGGLER_RANK;
    struct judge own = *judge;
    own.has_culprit &= !is_rank;
    describe(&own, index, record, check);
    if (is_rank) {
        check->measured = phrase("it arrives %s late in %s%s",
                                 words_for_time((uint64_t)(record->value * 1e3)).text,
                                 name_attempt(judge->acceptance, index, record->unix_us).text,
                                 sightings > 1 ? ", and is late in other runs too" : "");
        check->advice = phrase("Look at its clocks and its cores, and for other work there.");
        check->suspect.in_doubt = judge->has_culprit || sightings == 1;
        check->advisory = sightings == 1;
    }
    if (sightings > 1 || judge->has_culprit)
        checks_attribute(judge->checks, judge->acceptance, judge->nccl, VERDICT_FAIL, check);
    else
        check->outcome = VERDICT_INCONCLUSIVE;
}

static void check_stragglers(const struct judge *judge)
{
    const struct acceptance *acceptance = judge->acceptance;
    struct check usual = {"straggler", .measured = {"none"},
                          .needed = {"no slow link, and no rank that is late in two runs"},
                          .source = {"the flight records"}};
    bool has_required = false, was_recorded = true;
    for (int index = 0; index < ATTEMPTS; index++) {
        const struct run_evidence *evidence = &attempt_at(acceptance, index)->evidence;
        was_recorded &= !run_evidence_find(evidence, RECORD_FALLBACK, FALLBACK_NO_FLIGHT_RECORDER);
        for (const struct run_record *record = evidence->list;
             record < evidence->list + evidence->count; record++) {
            const struct run_record *first = NULL;
            const int sightings =
                record->kind == RECORD_STRAGGLER ? count_sightings(acceptance, record, &first) : 0;
            if (first != record)
                continue;
            struct check check = usual;
            judge_straggler(judge, index, record, sightings, &check);
            checks_add(judge->checks, &check);
            has_required |= !check.advisory;
        }
    }
    if (!was_recorded) {
        usual.outcome = VERDICT_INCONCLUSIVE;
        usual.measured = phrase("not measured: the flight recorder is off; see NCCL_RASP_DISABLE");
        checks_add(judge->checks, &usual);
    } else if (!has_required) {
        add_clean_records(judge, usual);
    }
}

void check_runs(struct checks *checks, const struct acceptance *acceptance, enum nccl_opinion nccl)
{
    const struct judge judge = {checks, acceptance, nccl, checks_blame_hardware(checks)};
    const enum series own = acceptance_series(acceptance);
    check_series(&judge, own);
    if (own == SERIES_MUSTER && acceptance->attempts[SERIES_NCCL][0].made)
        check_series(&judge, SERIES_NCCL);
    if (acceptance->demands.soak_seconds > 0)
        check_series(&judge, SERIES_SOAK);
    check_data(&judge);
    if (own == SERIES_MUSTER) {
        check_fallbacks(&judge);
        check_stragglers(&judge);
    }
}
