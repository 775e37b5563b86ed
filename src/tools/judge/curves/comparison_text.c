/* The findings of a comparison, in words. */
#include "common/error.h"
#include "common/format.h"
#include "tools/judge/curves/comparison.h"
#include "tools/judge/three_digits.h"

const char *comparison_finding_subject(const struct comparison *comparison,
                                       const struct comparison_finding *finding)
{
    return finding->run && finding->problem != COMPARISON_ACCEPTANCE
               ? finding->run->source
               : comparison->request.inputs[finding->input].path;
}

static const char *reference_name(const struct comparison *comparison)
{
    return comparison->request.is_fleet ? "the fleet" : "the baseline";
}

static muster_error missing_text(const struct comparison *comparison,
                                 const struct compared_curve *example)
{
    const int ranks = example->curve->run->ranks;
    muster_error size = {""};
    if (!comparison->request.is_fleet && ranks > 0)
        error_format(&size, " on %d rank%s", ranks, ranks == 1 ? "" : "s");
    return phrase("it lacks %s%s, which %s has", example->kind.text, size.text,
                  reference_name(comparison));
}

static muster_error published_text(const struct run_check *published, enum verdict verdict)
{
    const struct busbw_result *speed = &published->speed;
    return phrase("%s is below the published figures (%s against %s GB/s at %s)%s; muster check "
                  "gives the likely cause",
                  published->run->collective, three_digits(speed->measured).text,
                  three_digits(speed->expected.busbw).text, format_size(speed->expected.bytes).text,
                  verdict != VERDICT_FAIL ? ", so most of the fleet may be slow" : "");
}

/* Describes a problem of a curve that has a reference. */
static muster_error curve_text(const struct comparison *comparison,
                               const struct compared_curve *compared,
                               enum comparison_problem problem)
{
    const char *name = reference_name(comparison), *kind = compared->kind.text;
    const struct saved_run *run = compared->curve->run, *usual = &compared->reference->system;
    const struct regression *regression = &compared->regression;
    const struct curve *reference = &compared->reference->curve;
    if (problem == COMPARISON_OTHER_SYSTEM)
        return runs_differ_text(run, usual, name);
    if (problem == COMPARISON_OTHER_ENGINE && runs_differ(run, usual).engine)
        return phrase("engines differ: %s, and %s in %s; only plateaus are compared", run->engine,
                      usual->engine, name);
    if (problem == COMPARISON_OTHER_ENGINE)
        return phrase("versions of %s differ: %s, and %s in %s", run->engine, run->engine_version,
                      usual->engine_version, name);
    if (problem == COMPARISON_STOPS_EARLIER)
        return phrase("%s lines up only to %s, and %s goes on to %s", kind,
                      format_size(regression->largest_bytes).text, name,
                      format_size(reference->points[reference->count - 1].bytes).text);
    if (problem == COMPARISON_NOISY_SIZE)
        return phrase("%s is %s%% slower than %s at %s alone, which counts as noise", kind,
                      three_digits(100 * regression->worst.slowdown).text, name,
                      format_size(regression->worst.first_bytes).text);
    if (problem == COMPARISON_FASTER)
        return phrase("%s is %s%% faster than the fleet, most of which may be slow", kind,
                      three_digits(100 * regression->change).text);
    return phrase("%s %s", kind, regression_text(regression, name).text);
}

muster_error comparison_finding_text(const struct comparison *comparison,
                                     const struct comparison_finding *finding)
{
    const struct saved_run *run = finding->run;
    switch (finding->problem) {
    case COMPARISON_UNREADABLE:
        return phrase("no result was read from %s",
                      comparison->request.inputs[finding->input].unreadable.text);
    case COMPARISON_MISSING_CURVE:
        return missing_text(comparison, finding->curve);
    case COMPARISON_BELOW_PUBLISHED:
        return published_text(&comparison->published[run - comparison->request.runs->list],
                              finding->verdict);
    case COMPARISON_UNKNOWN_END:
        return (muster_error){"this CSV has no status column, so it does not say whether the run "
                              "passed; give the run's log or JSON, or repeat the run"};
    case COMPARISON_UNCHECKED_DATA:
        return (muster_error){"its data was not checked"};
    case COMPARISON_NO_DATA:
        return (muster_error){"nothing was tested, because no row has a size above 0"};
    case COMPARISON_NO_LINK:
        return (muster_error){"nothing was tested, because a single rank uses no link"};
    case COMPARISON_ACCEPTANCE:
        return phrase("the verdict of muster accept was %s", run->acceptance);
    case COMPARISON_NOTHING_COMPARED:
        return phrase("nothing in it lines up with %s by collective and type",
                      reference_name(comparison));
    case COMPARISON_BAD_END:
        return phrase("%s: %s", run->end == RUN_FAILED ? "failed" : "did not finish",
                      run->reason.text);
    case COMPARISON_NAMING:
        return phrase("%s%s", run->naming_note.text,
                      run->collective[0] ? "" : "; give --collective to muster compare");
    case COMPARISON_NO_REFERENCE:
        return phrase(
            "%s on %s is not compared, because %s%s", finding->curve->kind.text, run->engine,
            comparison->request.is_fleet ? "no other run is like it" : "the baseline lacks it",
            finding->verdict == VERDICT_PASS
                ? ""
                : " and no published figure decides; muster check says why");
    default:
        return curve_text(comparison, finding->curve, finding->problem);
    }
}

json_t *comparison_findings_by_text(const struct comparison *comparison, enum verdict verdict)
{
    json_t *findings = json_object();
    for (int i = 0; i < comparison->finding_count; i++) {
        const struct comparison_finding *finding = &comparison->findings[i];
        if (finding->verdict != verdict)
            continue;
        const muster_error sentence = comparison_finding_text(comparison, finding);
        if (!json_object_get(findings, sentence.text))
            json_object_set_new_nocheck(findings, sentence.text, json_object());
        if (json_object_set_new_nocheck(json_object_get(findings, sentence.text),
                                        comparison_finding_subject(comparison, finding),
                                        json_null()) != 0) {
            json_decref(findings);
            return NULL;
        }
    }
    return findings;
}
