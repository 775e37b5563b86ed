/* The checks that all sweeps share: wrong data, fallbacks, stragglers, and whether they finished.
 */
#include <string.h>

#include "common/parse.h"
#include "perf/records.h"
#include "tools/accept/checks.h"

static const char *note_with(const struct attempt *attempt, const char *words)
{
    const json_t *notes = muster_part(attempt->document, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const char *note = json_string_value(json_array_get(notes, i));
        if (note && strstr(note, words))
            return note;
    }
    return NULL;
}

static long long integer_at(const json_t *object, const char *key)
{
    return (long long)json_number_value(json_object_get(object, key));
}

static const json_t *device_of(const struct attempt *attempt, long long rank)
{
    return json_array_get(json_object_get(json_object_get(attempt->document, "config"), "devices"),
                          (size_t)rank);
}

static muster_error name_rank(const struct attempt *attempt, long long rank)
{
    const json_t *device = device_of(attempt, rank);
    return integer_at(device, "device") == MUSTER_HOST
               ? phrase("%s rank %lld", field_text(device, "hostname"), rank)
               : phrase("%s rank %lld, GPU %s", field_text(device, "hostname"), rank,
                        field_text(device, "device_hex"));
}

/* Each of these fills in a failure and returns true, if the attempt shows one. */
typedef bool finder(const struct attempt *attempt, struct check *check);

static bool find_wrong_data(const struct attempt *attempt, struct check *check)
{
    const json_t *rows = json_object_get(attempt->document, "results");
    for (size_t i = 0; i < json_array_size(rows) * PLACEMENTS; i++) {
        const json_t *row = json_array_get(rows, i / PLACEMENTS);
        const char *half = placement_keys[i % PLACEMENTS];
        const json_t *first = json_object_get(muster_part(row, half), "first_wrong");
        if (!json_is_object(first))
            continue;
        check->subject = name_rank(attempt, integer_at(first, "rank"));
        check->measured = phrase(
            "%lld wrong in %s's %s of %lld bytes: expected %s, found %s",
            integer_at(json_object_get(row, half), "nwrong"),
            field_text(muster_part(attempt->document, "config"), "engine"),
            field_text(json_object_get(attempt->document, "muster"), "program"),
            integer_at(row, "size"), field_text(first, "expected"), field_text(first, "found"));
        check->advice =
            phrase("that is the first rank with a wrong result, which another may have sent it");
        return true;
    }
    check->measured =
        phrase("%lld checks failed",
               integer_at(json_object_get(attempt->document, "out_of_bounds"), "count"));
    return integer_at(json_object_get(attempt->document, "out_of_bounds"), "count") > 0;
}

static bool find_failover(const struct attempt *attempt, struct check *check)
{
    const json_t *failovers = muster_part(attempt->document, "failovers");
    for (size_t i = 0; i < json_array_size(failovers); i++) {
        const json_t *failover = json_array_get(failovers, i);
        if (!json_is_true(json_object_get(failover, "degrades")))
            continue;
        check->subject =
            phrase("%s %s to %s %s",
                   field_text(device_of(attempt, integer_at(failover, "rank")), "hostname"),
                   field_text(failover, "nic"),
                   field_text(device_of(attempt, integer_at(failover, "peer")), "hostname"),
                   field_text(failover, "peer_nic"));
        check->measured =
            phrase("rail %s: %s", field_text(failover, "event"), field_text(failover, "cause"));
        return true;
    }
    return false;
}

static bool find_fallback(const struct attempt *attempt, struct check *check)
{
    static const char *const signs[] = {"fail", "down", "because", "cannot", "fewer", "slower"};
    if (find_failover(attempt, check))
        return true;
    const char *staging =
        note_with(attempt, "use RDMA") ? note_with(attempt, "No GPUDirect") : NULL;
    const char *reason = staging;
    const json_t *errors = json_object_get(attempt->document, "errors");
    const bool failed =
        strcmp(field_text(json_object_get(attempt->document, "muster"), "status"), "failed") == 0;
    for (size_t i = 0; failed && !reason && i < json_array_size(errors); i++) {
        const char *said = json_string_value(json_array_get(errors, i));
        reason = said && strcmp(said, "wrong data") != 0 ? said : NULL;
    }
    if (!reason)
        return false;
    const char *note = staging;
    for (size_t i = 0; !note && i < COUNT_OF(signs); i++)
        note = note_with(attempt, signs[i]);
    check->measured = phrase("%s", note ? note : reason);
    return true;
}

static int count_finished(const struct acceptance *acceptance, enum series series)
{
    int count = 0;
    for (int i = 0; i < SWEPT_COUNT; i++)
        count += attempt_curve(&acceptance->attempts[series][i]) != NULL;
    return count;
}

/* `check` is how it reads when it passes. */
static void search(struct checks *checks, const struct acceptance *acceptance, struct check check,
                   finder *find)
{
    for (int i = 0; i < SERIES_COUNT * SWEPT_COUNT; i++) {
        const struct attempt *attempt = &acceptance->attempts[i / SWEPT_COUNT][i % SWEPT_COUNT];
        struct check failure = check;
        failure.outcome = CHECK_FAIL;
        if (attempt->document && find(attempt, &failure)) {
            checks_add(checks, &failure);
            return;
        }
    }
    const bool whole = count_finished(acceptance, SERIES_MUSTER) == SWEPT_COUNT;
    check.outcome = whole ? CHECK_PASS : CHECK_INCONCLUSIVE;
    check.measured = whole ? check.measured : checks_excuse(acceptance);
    checks_add(checks, &check);
}

static long long latecomer_of(const struct attempt *attempt)
{
    static const char start[] = "Straggler: rank ";
    const char *note = note_with(attempt, start);
    return note ? strtoll(note + strlen(start), NULL, 10) : -1;
}

/* One sweep may have met a passing load. */
static void judge_stragglers(struct checks *checks, const struct acceptance *acceptance)
{
    const struct attempt *attempts = acceptance->attempts[SERIES_MUSTER];
    struct check check = {"straggler", .outcome = CHECK_PASS, .measured = {"none"},
                          .needed = {"no rank that is late in two sweeps"},
                          .source = {"the flight records"}};
    for (int i = 0; i < SWEPT_COUNT * SWEPT_COUNT && check.outcome == CHECK_PASS; i++) {
        const struct attempt *one = &attempts[i / SWEPT_COUNT], *other = &attempts[i % SWEPT_COUNT];
        if (one >= other || latecomer_of(one) < 0 || latecomer_of(one) != latecomer_of(other))
            continue;
        check.outcome = CHECK_FAIL;
        check.subject = name_rank(one, latecomer_of(one));
        check.measured = phrase("%s", strstr(note_with(one, "Straggler: rank "), "rank "));
        check.advice = phrase("look at that GPU's clocks, at its cores, and for other work there");
    }
    if (check.outcome == CHECK_PASS && parse_environment("NCCL_RASP_DISABLE") &&
        strcmp(parse_environment("NCCL_RASP_DISABLE"), "0") != 0) {
        check.outcome = CHECK_INCONCLUSIVE;
        check.measured = phrase("not measured: NCCL_RASP_DISABLE turns the recorder off");
    } else if (check.outcome == CHECK_PASS &&
               count_finished(acceptance, SERIES_MUSTER) < SWEPT_COUNT) {
        check.outcome = CHECK_INCONCLUSIVE;
        check.measured = checks_excuse(acceptance);
    }
    checks_add(checks, &check);
}

/* A diagnosis of a link or a GPU is a fault. A process may have died of anything, such as a limit.
 */
static bool shows_fault(const char *trouble)
{
    return strstr(trouble, "delivers nothing") || strstr(trouble, "no progress") ||
           strstr(trouble, "failed its pattern test") || strstr(trouble, "no rail left");
}

static void judge_series(struct checks *checks, const struct acceptance *acceptance,
                         enum series series)
{
    const bool soaks = series == SERIES_SOAK;
    const int finished = count_finished(acceptance, series);
    struct check check = {
        soaks ? "soak" : "sweeps",
        .outcome = finished == SWEPT_COUNT ? CHECK_PASS : CHECK_INCONCLUSIVE,
        .measured = finished == SWEPT_COUNT
                        ? phrase("all finished, with %d rank%s", acceptance->ranks,
                                 acceptance->ranks == 1 ? "" : "s")
                        : checks_excuse(acceptance),
        .needed = soaks ? phrase("%g s of checked traffic", acceptance->demands.soak_seconds)
                        : phrase("all %d finish", SWEPT_COUNT),
        .source = phrase(soaks ? "--soak" : "always")};
    for (int i = 0; i < SWEPT_COUNT; i++) {
        const struct attempt *attempt = &acceptance->attempts[series][i];
        if (!*attempt->trouble.text)
            continue;
        const char *cause = note_with(attempt, "cause: ");
        check.subject = phrase("%s", operation_names[swept[i]]);
        check.measured = cause ? phrase("%s", cause) : attempt->trouble;
        const bool diagnosed =
            strstr(check.measured.text, "cause") || !strstr(check.measured.text, "no progress");
        const bool nccl_copes = attempt_curve(&acceptance->attempts[SERIES_NCCL][i]) != NULL;
        check.outcome = diagnosed && shows_fault(check.measured.text) && !nccl_copes
                            ? CHECK_FAIL
                            : CHECK_INCONCLUSIVE;
        if (nccl_copes)
            check.advice = phrase("NCCL finished this sweep, so it may be Muster's engine");
    }
    checks_add(checks, &check);
}

void judge_runs(struct checks *checks, const struct acceptance *acceptance)
{
    judge_series(checks, acceptance, SERIES_MUSTER);
    if (acceptance->demands.soak_seconds > 0)
        judge_series(checks, acceptance, SERIES_SOAK);
    search(checks, acceptance,
           (struct check){"wrong", .measured = {"0 wrong elements"}, .needed = {"0"},
                          .source = {"always"}},
           find_wrong_data);
    search(checks, acceptance,
           (struct check){"fallback", .measured = {"none"},
                          .needed = {"nothing falls back or fails over"}, .source = {"always"}},
           find_fallback);
    judge_stragglers(checks, acceptance);
}
