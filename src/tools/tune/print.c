/* The result of a search, as a shell script or as JSON. */
#include "tools/tune/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const char *const purposes[PURPOSES] = {"noise", "search", "recheck", "confirm"};
static const char *const outcomes[] = {"measured", "faulty", "refused", "failed", "abandoned"};
static const char *const verdicts[] = {"no_gain", "unconfirmed", "gain"};

/* Gives a percentage of the rate: half the time is a gain of 100%. */
static double percent(double logarithm)
{
    return 100 * expm1(logarithm);
}

static bool loses(const struct size_figures *size)
{
    return size->gain.max < 0;
}

void tune_print_progress(const struct tune_result *tuning, const struct experiment *experiment,
                         double seconds)
{
    char figure[32];
    if (experiment->outcome == EXPERIMENT_MEASURED)
        snprintf(figure, sizeof figure, "%.2f us",
                 exp(experiment_score(experiment, tuning->first.sizes)));
    else
        snprintf(figure, sizeof figure, "%s", outcomes[experiment->outcome]);
    fprintf(stderr, "%6.1f s  %-7s %13s  %s\n", seconds, purposes[experiment->purpose], figure,
            search_space_choice_text(&tuning->space, experiment->choice).text);
}

static void print_omissions(const struct tune_result *tuning)
{
    const struct search_result *result = &tuning->result;
    for (enum knob knob = 0; knob < KNOBS; knob++)
        if (tuning->space.knobs[knob].not_tuned_reason)
            printf("# Not tuned: %s, because %s\n", knob_names[knob],
                   tuning->space.knobs[knob].not_tuned_reason);
    for (const struct experiment *experiment = result->experiments;
         experiment < result->experiments + result->experiment_count; experiment++)
        if (experiment->outcome != EXPERIMENT_MEASURED)
            printf("# %s %s: %s\n",
                   experiment->outcome == EXPERIMENT_FOUND_FAULT ? "FAULT with"
                   : experiment->outcome == EXPERIMENT_REFUSED   ? "Refused:"
                                                                 : "Failed:",
                   search_space_choice_text(&tuning->space, experiment->choice).text,
                   experiment->reason.text);
    if (result->untried > 0)
        printf("# Out of time: %d settings were not tried; see --budget\n", result->untried);
}

static void print_sizes(const struct tune_result *tuning)
{
    printf("#\n# %12s %14s %14s %8s\n", "size (B)", "baseline (us)", "tuned (us)", "gain");
    for (int i = 0; i < tuning->first.sizes; i++) {
        const struct size_figures *size = &tuning->result.sizes[i];
        printf("# %12" PRIu64 " %14.2f %14.2f %+7.1f%%%s\n", tuning->first.bytes[i],
               exp(size->baseline), exp(size->tuned), percent(size->gain.estimate),
               loses(size)          ? "  SLOWER"
               : size->gain.min > 0 ? ""
                                    : "  within the noise");
    }
    puts("#");
}

static void print_gain(const struct tune_result *tuning)
{
    const struct search_result *result = &tuning->result;
    const struct env_changes variables = search_space_variables(&tuning->space, result->winner);
    print_sizes(tuning);
    printf("# Gain: %.1f%% (%.1f%% to %.1f%%) in %d fresh pairs of runs, for this job and these "
           "sizes\n",
           percent(result->gain.estimate), percent(result->gain.min), percent(result->gain.max),
           result->pairs);
    for (const struct env_variable *set = variables.list; set < variables.list + variables.count;
         set++)
        if (*set->value)
            printf("export %s='%s'\n", set->name, set->value);
        else
            printf("unset %s\n", set->name);
}

void tune_print_text(const struct tune_result *tuning)
{
    const struct search_result *result = &tuning->result;
    const struct experiment_result *first = &tuning->first;
    printf("# %s on %s %s: %d ranks %s, %" PRIu64 " to %" PRIu64 " bytes\n", tuning->collective,
           tuning->engine, first->engine_version, first->job.ranks,
           first->job.on_gpu ? "on GPUs" : "in host memory", first->bytes[0],
           first->bytes[first->sizes - 1]);
    printf("# Tried %d setting%s in %d runs; the noise is %.1f%% over %d runs of the baseline\n",
           result->tried, result->tried == 1 ? "" : "s", result->experiment_count,
           percent(result->noise), result->baseline_runs);
    print_omissions(tuning);
    if (result->verdict == SEARCH_GAIN) {
        print_gain(tuning);
        return;
    }
    if (result->pairs > 0)
        printf("# Not confirmed: %s gained %.1f%% (%.1f%% to %.1f%%) in %d fresh pairs of runs\n",
               search_space_choice_text(&tuning->space, result->winner).text,
               percent(result->gain.estimate), percent(result->gain.min), percent(result->gain.max),
               result->pairs);
    puts("# Nothing that was tried beats the baseline by more than the noise: change nothing");
}

static json_t *settings_json(const struct tune_result *tuning, struct knob_choice choice)
{
    const struct env_changes variables = search_space_variables(&tuning->space, choice);
    json_t *object = json_object();
    for (const struct env_variable *set = variables.list; set < variables.list + variables.count;
         set++)
        object = json_with(object, set->name, json_text_or_null(set->value));
    return object;
}

static json_t *gain_json(bool known, struct speed_gain gain)
{
    if (!known)
        return json_null();
    return json_pack("{s:f, s:f, s:f}", "percent", percent(gain.estimate), "least",
                     percent(gain.min), "most", percent(gain.max));
}

static json_t *sizes_json(const struct tune_result *tuning)
{
    const bool gains = tuning->result.verdict == SEARCH_GAIN;
    json_t *list = json_array();
    for (int i = 0; i < tuning->first.sizes; i++) {
        const struct size_figures *size = &tuning->result.sizes[i];
        list = json_appended(list, json_pack("{s:I, s:f, s:o, s:o}", "size",
                                             (json_int_t)tuning->first.bytes[i], "baseline_us",
                                             exp(size->baseline), "tuned_us",
                                             gains ? json_real(exp(size->tuned)) : json_null(),
                                             "gain", gain_json(gains, size->gain)));
    }
    return list;
}

static json_t *experiment_json(const struct tune_result *tuning,
                               const struct experiment *experiment)
{
    const bool measured = experiment->outcome == EXPERIMENT_MEASURED;
    return json_pack("{s:s, s:o, s:s, s:o, s:o}", "purpose", purposes[experiment->purpose],
                     "settings", settings_json(tuning, experiment->choice), "outcome",
                     outcomes[experiment->outcome], "time_us",
                     measured ? json_real(exp(experiment_score(experiment, tuning->first.sizes)))
                              : json_null(),
                     "reason", measured ? json_null() : json_text(experiment->reason.text));
}

json_t *tune_json(const struct tune_result *tuning)
{
    const struct search_result *result = &tuning->result;
    const bool gains = result->verdict == SEARCH_GAIN;
    json_t *experiments = json_array();
    for (int i = 0; i < result->experiment_count; i++)
        experiments = json_appended(experiments, experiment_json(tuning, &result->experiments[i]));
    json_t *not_tuned = json_object();
    for (enum knob knob = 0; knob < KNOBS; knob++)
        if (tuning->space.knobs[knob].not_tuned_reason)
            not_tuned = json_with(not_tuned, knob_names[knob],
                                  json_string(tuning->space.knobs[knob].not_tuned_reason));

    json_t *out = json_object();
    out = json_with(out, "collective", json_string(tuning->collective));
    out = json_with(out, "engine", json_string(tuning->engine));
    out = json_with(out, "engine_version", json_text(tuning->first.engine_version));
    out = json_with(out, "device", json_string(tuning->first.job.on_gpu ? "gpu" : "cpu"));
    out = json_with(out, "ranks", json_integer(tuning->first.job.ranks));
    out = json_with(out, "verdict", json_string(verdicts[result->verdict]));
    out = json_with(out, "settings", gains ? settings_json(tuning, result->winner) : json_object());
    out = json_with(out, "gain", gain_json(gains, result->gain));
    out = json_with(out, "noise_percent", json_real(percent(result->noise)));
    out = json_with(out, "untried", json_integer(result->untried));
    out = json_with(out, "not_tuned", not_tuned);
    out = json_with(out, "sizes", sizes_json(tuning));
    return json_with(out, "runs", experiments);
}
