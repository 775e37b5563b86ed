/* The findings of a comparison, in words. */
#include "common/error.h"
#include "engine/diagnosis/format.h"
#include "tools/judge/comparison.h"
#include "tools/judge/digits.h"

const char *comparison_subject(const struct comparison *comparison,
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

static muster_error missing_sentence(const struct comparison *comparison,
                                     const struct compared_curve *example)
{
    const int ranks = example->curve->run->ranks;
    muster_error sentence, size = {""};
    if (!comparison->request.is_fleet && ranks > 0)
        error_format(&size, " on %d rank%s", ranks, ranks == 1 ? "" : "s");
    error_format(&sentence, "it lacks %s%s, which %s has", example->kind.text, size.text,
                 reference_name(comparison));
    return sentence;
}

static muster_error published_sentence(const struct run_check *published, enum verdict verdict)
{
    const struct speed_result *speed = &published->speed;
    muster_error sentence;
    error_format(&sentence,
                 "%s is below the published figures (%s against %s GB/s at %s)%s; muster check "
                 "gives the likely cause",
                 published->run->collective, three_digits(speed->measured).text,
                 three_digits(speed->expected.busbw).text,
                 words_for_bytes(speed->expected.bytes).text,
                 verdict != VERDICT_FAIL ? ", so most of the fleet may be slow" : "");
    return sentence;
}

/* For a problem of a curve that has a reference. */
static muster_error curve_sentence(const struct comparison *comparison,
                                   const struct compared_curve *compared,
                                   enum comparison_problem problem)
{
    const char *name = reference_name(comparison), *kind = compared->kind.text;
    const struct saved_run *run = compared->curve->run, *usual = &compared->reference->facts;
    const struct regression *regression = &compared->regression;
    const struct curve *reference = &compared->reference->curve;
    muster_error sentence;
    if (problem == COMPARISON_OTHER_SYSTEM)
        return runs_differ_sentence(run, usual, name);
    if (problem == COMPARISON_OTHER_ENGINE && runs_differ(run, usual).engine)
        error_format(&sentence, "engines differ: %s, and %s in %s; only plateaus are compared",
                     run->engine, usual->engine, name);
    else if (problem == COMPARISON_OTHER_ENGINE)
        error_format(&sentence, "versions of %s differ: %s, and %s in %s", run->engine,
                     run->engine_version, usual->engine_version, name);
    else if (problem == COMPARISON_STOPS_EARLIER)
        error_format(&sentence, "%s lines up only to %s, and %s goes on to %s", kind,
                     words_for_bytes(regression->largest_bytes).text, name,
                     words_for_bytes(reference->points[reference->count - 1].bytes).text);
    else if (problem == COMPARISON_NOISY_SIZE)
        error_format(&sentence, "%s is %s%% slower than %s at %s alone, which counts as noise",
                     kind, three_digits(100 * regression->worst.slowdown).text, name,
                     words_for_bytes(regression->worst.first_bytes).text);
    else if (problem == COMPARISON_FASTER)
        error_format(&sentence, "%s is %s%% faster than the fleet, most of which may be slow", kind,
                     three_digits(100 * regression->change).text);
    else
        error_format(&sentence, "%s %s", kind, regression_sentence(regression, name).text);
    return sentence;
}

muster_error comparison_sentence(const struct comparison *comparison,
                                 const struct comparison_finding *finding)
{
    const struct saved_run *run = finding->run;
    muster_error sentence;
    switch (finding->problem) {
    case COMPARISON_UNREADABLE:
        error_format(&sentence, "no result was read from %s",
                     comparison->request.inputs[finding->input].unreadable.text);
        return sentence;
    case COMPARISON_MISSING_CURVE:
        return missing_sentence(comparison, finding->curve);
    case COMPARISON_BELOW_PUBLISHED:
        return published_sentence(&comparison->published[run - comparison->request.runs->list],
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
        error_format(&sentence, "the verdict of muster accept was %s", run->acceptance);
        return sentence;
    case COMPARISON_NOTHING_COMPARED:
        error_format(&sentence, "nothing in it lines up with %s by collective and type",
                     reference_name(comparison));
        return sentence;
    case COMPARISON_BAD_END:
        error_format(&sentence, "%s: %s", run->end == ENDED_FAILED ? "failed" : "did not finish",
                     run->reason.text);
        return sentence;
    case COMPARISON_NAMING:
        error_format(&sentence, "%s%s", run->naming.text,
                     run->collective[0] ? "" : "; give --collective to muster compare");
        return sentence;
    case COMPARISON_NO_REFERENCE:
        error_format(&sentence, "%s on %s is not compared, because %s%s", finding->curve->kind.text,
                     run->engine,
                     comparison->request.is_fleet ? "no other run is like it"
                                                  : "the baseline lacks it",
                     finding->verdict == VERDICT_PASS
                         ? ""
                         : " and no published figure decides; muster check says why");
        return sentence;
    default:
        return curve_sentence(comparison, finding->curve, finding->problem);
    }
}
