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
    muster_error text, size = {""};
    if (!comparison->request.is_fleet && ranks > 0)
        error_format(&size, " on %d rank%s", ranks, ranks == 1 ? "" : "s");
    error_format(&text, "it lacks %s%s, which %s has", example->kind.text, size.text,
                 reference_name(comparison));
    return text;
}

static muster_error published_text(const struct run_check *published, enum verdict verdict)
{
    const struct busbw_result *speed = &published->speed;
    muster_error text;
    error_format(&text,
                 "%s is below the published figures (%s against %s GB/s at %s)%s; muster check "
                 "gives the likely cause",
                 published->run->collective, three_digits(speed->measured).text,
                 three_digits(speed->expected.busbw).text, format_size(speed->expected.bytes).text,
                 verdict != VERDICT_FAIL ? ", so most of the fleet may be slow" : "");
    return text;
}

/* For a problem of a curve that has a reference. */
static muster_error curve_text(const struct comparison *comparison,
                               const struct compared_curve *compared,
                               enum comparison_problem problem)
{
    const char *name = reference_name(comparison), *kind = compared->kind.text;
    const struct saved_run *run = compared->curve->run, *usual = &compared->reference->system;
    const struct regression *regression = &compared->regression;
    const struct curve *reference = &compared->reference->curve;
    muster_error text;
    if (problem == COMPARISON_OTHER_SYSTEM)
        return runs_differ_text(run, usual, name);
    if (problem == COMPARISON_OTHER_ENGINE && runs_differ(run, usual).engine)
        error_format(&text, "engines differ: %s, and %s in %s; only plateaus are compared",
                     run->engine, usual->engine, name);
    else if (problem == COMPARISON_OTHER_ENGINE)
        error_format(&text, "versions of %s differ: %s, and %s in %s", run->engine,
                     run->engine_version, usual->engine_version, name);
    else if (problem == COMPARISON_STOPS_EARLIER)
        error_format(&text, "%s lines up only to %s, and %s goes on to %s", kind,
                     format_size(regression->largest_bytes).text, name,
                     format_size(reference->points[reference->count - 1].bytes).text);
    else if (problem == COMPARISON_NOISY_SIZE)
        error_format(&text, "%s is %s%% slower than %s at %s alone, which counts as noise", kind,
                     three_digits(100 * regression->worst.slowdown).text, name,
                     format_size(regression->worst.first_bytes).text);
    else if (problem == COMPARISON_FASTER)
        error_format(&text, "%s is %s%% faster than the fleet, most of which may be slow", kind,
                     three_digits(100 * regression->change).text);
    else
        error_format(&text, "%s %s", kind, regression_text(regression, name).text);
    return text;
}

muster_error comparison_finding_text(const struct comparison *comparison,
                                     const struct comparison_finding *finding)
{
    const struct saved_run *run = finding->run;
    muster_error text;
    switch (finding->problem) {
    case COMPARISON_UNREADABLE:
        error_format(&text, "no result was read from %s",
                     comparison->request.inputs[finding->input].unreadable.text);
        return text;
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
        error_format(&text, "the verdict of muster accept was %s", run->acceptance);
        return text;
    case COMPARISON_NOTHING_COMPARED:
        error_format(&text, "nothing in it lines up with %s by collective and type",
                     reference_name(comparison));
        return text;
    case COMPARISON_BAD_END:
        error_format(&text, "%s: %s", run->end == RUN_END_FAILED ? "failed" : "did not finish",
                     run->reason.text);
        return text;
    case COMPARISON_NAMING:
        error_format(&text, "%s%s", run->naming_note.text,
                     run->collective[0] ? "" : "; give --collective to muster compare");
        return text;
    case COMPARISON_NO_REFERENCE:
        error_format(
            &text, "%s on %s is not compared, because %s%s", finding->curve->kind.text, run->engine,
            comparison->request.is_fleet ? "no other run is like it" : "the baseline lacks it",
            finding->verdict == VERDICT_PASS
                ? ""
                : " and no published figure decides; muster check says why");
        return text;
    default:
        return curve_text(comparison, finding->curve, finding->problem);
    }
}
