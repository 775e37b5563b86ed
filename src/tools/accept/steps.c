/* The steps of an acceptance. All processes take the same, and process 0 decides where they could
 * differ. */
#include "tools/accept/steps.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "common/parse.h"
#include "tools/accept/checks.h"
#include "tools/accept/hosts.h"
#include "tools/accept/raw_links.h"

enum { MOST_WORDS = 16, SHARING_RANKS = 8, SLOW_LINKS_GBPS = 70 };

/* Every step ends a stall of its own accord. This is for one that cannot. */
enum { STEP_SECONDS = 1800 };

struct tour {
    struct acceptance *acceptance;
    struct crew *crew;
    const struct programs *programs;
    uint64_t began;
    int gpus; /* of each process */
    uint64_t last_size;
};

struct wording {
    char *arguments[MOST_WORDS + 1];
    char words[MOST_WORDS][PATH_MAX + 2];
    int count;
};

__attribute__((format(printf, 2, 3))) static void add_word(struct wording *line, const char *format,
                                                           ...)
{
    FORMAT_INTO(line->words[line->count], format);
    line->arguments[line->count] = line->words[line->count];
    line->count++;
}

muster_status steps_find_programs(struct programs *programs, muster_error *error)
{
    if (!realpath("/proc/self/exe", programs->self))
        return FAIL_ERRNO(error, "cannot find this program in /proc");
    for (int i = 0; i < SWEPT_COUNT; i++)
        TRY(child_find(operation_names[swept[i]], programs->benchmarks[i], error));
    return MUSTER_OK;
}

static void announce(const struct tour *tour, const char *step, const char *detail)
{
    if (tour->crew->launch.process == 0)
        fprintf(stderr, "muster accept: %3.0f s: %s%s\n",
                (double)(clock_now() - tour->began) / NS_PER_S, step, detail);
}

/* 0 if some host has none to use. */
static int choose_gpus(const struct tour *tour)
{
    const struct acceptance *acceptance = tour->acceptance;
    const struct demands *demands = &acceptance->demands;
    const bool alone = tour->crew->launch.processes == 1;
    int share = INT_MAX;
    for (int i = 0; i < acceptance->host_count && !demands->on_cpu; i++) {
        const struct inventory *host = &acceptance->hosts[i];
        if (host->gpus_visible == 0)
            return 0;
        share = (int)size_min(share, size_max(host->gpus_visible / host->processes, 1));
    }
    if (demands->gpus != NOT_GIVEN)
        return (int)demands->gpus;
    if (demands->on_cpu)
        return 1 + alone;
    return demands->oversubscribe && alone ? (int)size_max(share, SHARING_RANKS) : share;
}

/* Runs a line, and gives process 0 the JSON that it leaves in its stdout, or else by -J. */
static muster_status run_line(const struct tour *tour, struct wording *line, struct errand *errand,
                              bool prints, json_t **document, muster_error *error)
{
    const struct demands *demands = &tour->acceptance->demands;
    const bool leads = tour->crew->launch.process == 0;
    char file[PATH_MAX];
    add_word(line, "--device=%s", demands->on_cpu ? "cpu" : "gpu");
    add_word(line, "-g%d", tour->gpus);
    add_word(line, "-T%g", demands->timeout_seconds);
    if (demands->oversubscribe)
        add_word(line, "--oversubscribe");
    if (leads)
        TRY(errand_name_file(errand, "step.json", file, error));
    if (leads && !prints)
        add_word(line, "-J%s", file);
    errand->arguments = line->arguments;
    errand->output = leads && prints ? file : NULL;
    errand->limit_seconds = STEP_SECONDS + 2 * demands->timeout_seconds + demands->soak_seconds;
    /* These would hide a fault, or test something else. */
    errand->variables[0] = (struct variables){5,
                                              {{.name = "MUSTER_ALLOW_DEGRADED"},
                                               {.name = "MUSTER_DEVICE"},
                                               {.name = "NCCL_TESTS_MIN_BW"},
                                               {.name = "NCCL_TESTS_SPLIT"},
                                               {.name = "NCCL_TESTS_SPLIT_MASK"}}};
    const muster_status status = errand_run(errand, tour->crew, error);
    errand->output = NULL;
    TRY(status);
    *document = leads ? json_load_file(file, 0, NULL) : NULL;
    errand_close(errand);
    return MUSTER_OK;
}

static bool has_finished(const struct errand *errand)
{
    return errand->state == ERRAND_PASSED || errand->state == ERRAND_FAULTY;
}

static muster_status run_links(const struct tour *tour, muster_error *error)
{
    struct acceptance *acceptance = tour->acceptance;
    struct wording line = {0};
    struct errand errand = {.variables[1] = {1, {{"NCCL_DEBUG_FILE", "/dev/stderr"}}}};
    announce(tour, "links", "");
    add_word(&line, "%s", tour->programs->self);
    add_word(&line, "links");
    add_word(&line, "--json");
    if (acceptance->demands.quick)
        add_word(&line, "--quick");
    errand.variables[1].count = !parse_environment("NCCL_DEBUG_FILE");
    TRY(run_line(tour, &line, &errand, true, &acceptance->links, error));
    if (!has_finished(&errand) || !acceptance->links)
        error_format(&acceptance->links_trouble, "%s",
                     *errand.reason.text ? errand.reason.text : "it said nothing");
    return MUSTER_OK;
}

static muster_status choose_last_size(struct tour *tour, muster_error *error)
{
    tour->last_size = steps_last_size(&tour->acceptance->demands,
                                      raw_links_capacity(tour->acceptance, OPERATION_ALL_REDUCE));
    return crew_share(tour->crew, &tour->last_size, sizeof tour->last_size, error);
}

uint64_t steps_last_size(const struct demands *demands, double links_gbps)
{
    if (demands->max_bytes)
        return demands->max_bytes;
    const bool slow = links_gbps > 0 && links_gbps < SLOW_LINKS_GBPS;
    const uint64_t quick = demands->on_cpu          ? 16 * MIB
                           : slow                   ? 256 * MIB
                           : demands->oversubscribe ? GIB
                                                    : 4 * GIB;
    return demands->quick ? quick : 2 * quick;
}

/* Sizes are counted down from the last, so that it is one of them. */
static void describe_sweep(struct wording *line, const struct tour *tour, enum series series)
{
    const struct demands *demands = &tour->acceptance->demands;
    const bool soaks = series == SERIES_SOAK;
    const uint64_t factor = soaks ? 16 : demands->quick ? 4 : 2;
    const uint64_t last = soaks ? size_min(tour->last_size, 256 * MIB) : tour->last_size;
    uint64_t first = last;
    while (first / factor >= KIB)
        first /= factor;
    add_word(line, "-b%" PRIu64, first);
    add_word(line, "-e%" PRIu64, last);
    add_word(line, "-f%" PRIu64, factor);
    add_word(line, "-n10");
    if (soaks)
        add_word(line, "--soak=%g", demands->soak_seconds / SWEPT_COUNT);
    else
        add_word(line, "-N%d", series == SERIES_NCCL ? 1 : demands->quick ? 2 : 3);
    if (series == SERIES_NCCL)
        add_word(line, "--engine=nccl");
}

/* Sets `finished` alike in all processes. */
static muster_status run_sweep(const struct tour *tour, enum series series, int index,
                               bool *finished, muster_error *error)
{
    static const char *const details[SERIES_COUNT] = {"", ", on NCCL", ", soaking"};
    struct attempt *attempt = &tour->acceptance->attempts[series][index];
    struct wording line = {0};
    struct errand errand = {.variables[1] = {series == SERIES_NCCL, {{.name = "MUSTER_FAULT"}}}};
    json_t *document = NULL;
    announce(tour, operation_names[swept[index]], details[series]);
    add_word(&line, "%s", tour->programs->benchmarks[index]);
    describe_sweep(&line, tour, series);
    TRY(run_line(tour, &line, &errand, false, &document, error));
    *finished = has_finished(&errand);
    if (!*finished)
        attempt->trouble = errand.reason;
    attempt_take(attempt, document);
    return MUSTER_OK;
}

/* After a sweep that does not finish, the others would each wait out the timeout too. */
static muster_status run_series(const struct tour *tour, enum series series, unsigned wanted,
                                bool *finished, muster_error *error)
{
    for (int i = 0; i < SWEPT_COUNT && *finished; i++)
        if (wanted >> i & 1)
            TRY(run_sweep(tour, series, i, finished, error));
    return MUSTER_OK;
}

/* One that MUSTER_NCCL_LIB names counts, so that a wrong name is reported. */
static bool is_nccl_installed(void)
{
    return parse_environment("MUSTER_NCCL_LIB") || dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
}

/* A bit for each collective: all_reduce unless time is short, and those that fall short. */
static unsigned want_of_nccl(struct acceptance *acceptance)
{
    acceptance->has_nccl = !acceptance->demands.on_cpu && is_nccl_installed();
    unsigned wanted = !acceptance->demands.quick;
    for (int i = 0; i < SWEPT_COUNT; i++)
        wanted |= (unsigned)speed_falls_short(acceptance, i) << i;
    return acceptance->has_nccl && acceptance->ranks > 1 ? wanted : 0;
}

muster_status steps_take(struct acceptance *acceptance, struct crew *crew,
                         const struct programs *programs, muster_error *error)
{
    struct tour tour = {acceptance, crew, programs, clock_now(), 0, 0};
    announce(&tour, "doctor", "");
    TRY(hosts_examine(acceptance, crew, programs->self, error));
    tour.gpus = choose_gpus(&tour);
    acceptance->ranks = tour.gpus * crew->launch.processes;
    if (tour.gpus == 0) {
        error_format(&acceptance->cut_short, "a host has no GPU to use");
        return MUSTER_OK;
    }
    TRY(run_links(&tour, error));
    TRY(choose_last_size(&tour, error));
    bool finished = true;
    TRY(run_series(&tour, SERIES_MUSTER, ~0U, &finished, error));
    unsigned wanted = crew->launch.process == 0 ? want_of_nccl(acceptance) | !finished : 0;
    wanted = acceptance->has_nccl ? wanted : 0;
    TRY(crew_share(crew, &wanted, sizeof wanted, error));
    TRY(run_series(&tour, SERIES_NCCL, wanted, &(bool){true}, error));
    return run_series(&tour, SERIES_SOAK, acceptance->demands.soak_seconds > 0 ? ~0U : 0, &finished,
                      error);
}
