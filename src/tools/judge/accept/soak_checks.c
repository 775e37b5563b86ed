/* The check of speed over time during a soak. */
#include <math.h>

#include "common/clock.h"
#include "tools/judge/accept/accept_checks.h"
#include "tools/judge/three_digits.h"

enum { MIN_POINTS = 2 };

/* A soak waits after every few operations, so it may be slower than a sweep by this fraction. */
static const double CHECKING_COST = 0.15;

/* The rate of host memory, of a shared GPU and of TCP depends on other work on the CPUs. */
static double tolerance_of(const struct acceptance *acceptance)
{
    return acceptance_measures_links(acceptance) && !acceptance_crosses_tcp(acceptance) ? 0.12
                                                                                        : 0.5;
}

/* Returns the second best point, as one may be luck, but nothing far below the sweep's rate. */
static double usual_rate(const struct acceptance *acceptance, int collective)
{
    double best[2] = {0, 0};
    uint64_t bytes = 0;
    int count = 0;
    for (int i = 0; i < acceptance->point_count; i++) {
        const struct soak_point *point = &acceptance->points[i];
        if (point->collective != collective)
            continue;
        best[1] = fmax(best[1], fmin(best[0], point->busbw));
        best[0] = fmax(best[0], point->busbw);
        bytes = point->bytes;
        count++;
    }
    const struct curve *curve =
        accept_run_curve(&acceptance->runs[acceptance_series(acceptance)][collective]);
    const struct curve_point *swept = curve ? curve_point_at(curve, bytes) : NULL;
    return fmax(best[count > 3], swept ? (1 - CHECKING_COST) * swept->min_busbw : 0);
}

struct soak_slowdown soak_checks_find_slowdown(const struct acceptance *acceptance)
{
    const double min = 1 - tolerance_of(acceptance);
    double usual[SWEEP_COUNT];
    for (int i = 0; i < SWEEP_COUNT; i++)
        usual[i] = usual_rate(acceptance, i);
    struct soak_slowdown longest = {0}, present = {0};
    for (int i = 0; i < acceptance->point_count; i++) {
        const struct soak_point *point = &acceptance->points[i];
        const double own = usual[point->collective];
        if (point->busbw >= min * own) {
            present = (struct soak_slowdown){0};
            continue;
        }
        if (present.points++ == 0)
            present.from_us = point->unix_us;
        if (present.points == 1 || point->busbw / own < present.worst.busbw / present.usual) {
            present.worst = *point;
            present.usual = own;
        }
        present.to_us = point->unix_us;
        present.lasts_to_end = i == acceptance->point_count - 1;
        if (present.points >= MIN_POINTS && present.points > longest.points)
            longest = present;
    }
    return longest;
}

muster_error soak_checks_time_text(const struct acceptance *acceptance, uint64_t unix_us)
{
    const int second = (int)(unix_us / US_PER_S % (uint64_t)(24 * 3600));
    return phrase("%02d:%02d:%02d UTC, %.0f s into the soak", second / 3600, second / 60 % 60,
                  second % 60,
                  fmax((double)unix_us - (double)acceptance->soak_began_us, 0) / US_PER_S);
}

void soak_checks_add(struct accept_checks *checks, const struct acceptance *acceptance)
{
    if (acceptance->point_count == 0 || acceptance->ranks == 1)
        return;
    const struct soak_slowdown slowdown = soak_checks_find_slowdown(acceptance);
    struct accept_check check = {
        "soak_speed",
        acceptance->host_count == 1 && !acceptance_measures_links(acceptance),
        VERDICT_PASS,
        .measured = phrase("no slowdown in %d samples", acceptance->point_count),
        .needed = phrase("no lasting fall of more than %.0f%%", 100 * tolerance_of(acceptance)),
        .source = {"the best rate of the same collective in this run"}};
    if (slowdown.points > 0) {
        check.subject = phrase("%s", operation_names[sweep_collectives[slowdown.worst.collective]]);
        check.measured =
            phrase("the soak slowed down by %.0f%% (%s against %s GB/s) at %s, %s",
                   100 * (1 - slowdown.worst.busbw / slowdown.usual),
                   three_digits(slowdown.worst.busbw).text, three_digits(slowdown.usual).text,
                   soak_checks_time_text(acceptance, slowdown.from_us).text,
                   slowdown.lasts_to_end
                       ? "and stayed slow"
                       : phrase("for about %.0f s",
                                (double)(slowdown.to_us - slowdown.from_us) / US_PER_S + 1)
                             .text);
        check.advice = phrase("Look in the logs of that time for throttling, a flapping link, or "
                              "other work on the hosts or the network.");
        accept_checks_attribute(checks, acceptance, checks->nccl, VERDICT_FAIL, &check);
    }
    accept_checks_add(checks, &check);
}
