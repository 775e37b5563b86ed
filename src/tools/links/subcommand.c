/* `muster links`: a thread for each rank, under a watchdog that reports whatever befalls them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/threads.h"
#include "tools/command.h"
#include "tools/judge/link_rules.h"
#include "tools/judge/links.h"
#include "tools/links/print.h"
#include "tools/links/run.h"

enum { FORMAT_VERSION = 1 };
enum {
    FLAG_GPUS,
    FLAG_DEVICE,
    FLAG_OVERSUBSCRIBE,
    FLAG_TIMEOUT,
    FLAG_QUICK,
    FLAG_TOLERANCE,
    FLAG_NIC_SPEED,
    FLAG_RAW,
    FLAG_NO_RAILS
};

static const struct flag flags[] = {
    [FLAG_GPUS] = {"ngpus", "N", "ranks in this process; its share of the GPUs that it sees", 'g'},
    [FLAG_DEVICE] = {"device", "auto|gpu|cpu", "where the ranks run; also MUSTER_DEVICE", 0},
    [FLAG_OVERSUBSCRIBE] = {"oversubscribe", NULL,
                            "lets ranks share a GPU; also MUSTER_OVERSUBSCRIBE", 0},
    [FLAG_TIMEOUT] = {"timeout", "SECONDS", "the longest wait for another process; 60", 'T'},
    [FLAG_QUICK] = {"quick", NULL, "shorter transfers", 0},
    [FLAG_TOLERANCE] = {"tolerance", "PERCENT",
                        "how much slower a link may be; 10, or 15 for PCIe and TCP", 0},
    [FLAG_NIC_SPEED] = {"nic-gbps", "GBIT",
                        "the Gb/s that each rail is held to; an RDMA port's own", 0},
    [FLAG_RAW] = {"raw", NULL, "only plain copies and connections, and not the engine", 0},
    [FLAG_NO_RAILS] = {"no-rails", NULL, "only the links inside each host", 0},
};

struct scout {
    struct outpost outpost;
    struct scoreboard *board;
    pthread_t thread;
};

struct inspection {
    struct watchdog watchdog;
    const struct call_line *line;
    struct party party;
    struct scoreboard board;
    struct scout *scouts;
    uint64_t started_ns;
    int output; /* the standard output, while logs and libraries get the standard error for it */
    bool printed;
};

/* With the board's lock held. */
static enum exit_status print_results(struct inspection *inspection)
{
    const struct call_line *line = inspection->line;
    struct mesh *mesh = inspection->board.mesh;
    const double seconds = (double)(clock_now() - inspection->started_ns) / NS_PER_S;
    struct links_judgement judgement = {0};
    muster_error error;
    inspection->printed = true;
    dup2(inspection->output, STDOUT_FILENO);
    muster_status status =
        inspection->board.compared ? MUSTER_OK : link_rules_set_usual(mesh, &error);
    if (status == MUSTER_OK)
        status = judge_links(&judgement, mesh, &error);
    enum exit_status verdict = verdict_exit_status(judgement.verdict);
    if (status == MUSTER_OK && line->json)
        verdict = command_print_json(line,
                                     json_merged(command_json(line, FORMAT_VERSION),
                                                 mesh_json(mesh, &judgement.findings, seconds)),
                                     verdict);
    else if (status == MUSTER_OK)
        status = mesh_print(mesh, &judgement.findings, seconds, &error);
    links_judgement_free(&judgement);
    fflush(stdout);
    return status == MUSTER_OK ? verdict : command_fail(line, status, &error);
}

static int report(void *context, muster_status status, const char *text, const char *activity)
{
    struct inspection *inspection = context;
    const struct launch *launch = &inspection->party.launch;
    struct mesh_finding gap =
        mesh_gap(PROBLEM_UNMEASURED, BLAME_LINK, phrase("the remaining links"));
    pthread_mutex_lock(&inspection->board.lock);
    struct mesh *mesh = inspection->printed ? NULL : inspection->board.mesh;
    error_format(&gap.text, "the run ended early, while %s: %s", activity, text);
    fprintf(stderr, "muster links: %s\n", mesh || launch->process ? gap.text.text : text);
    if (mesh && mesh_add_finding(&mesh->gaps, &gap, NULL) == MUSTER_OK)
        (void)print_results(inspection);
    return watchdog_exit_status(status);
}

static void interrupt(void *context, muster_status status, const char *text)
{
    struct bootstrap *meeting = ((struct inspection *)context)->party.meeting;
    if (meeting)
        bootstrap_fail(meeting, status, text);
}

static muster_status inquire(void *context, muster_error *error)
{
    (void)context, (void)error;
    return MUSTER_OK;
}

static void *run_scout(void *argument)
{
    struct scout *scout = argument;
    struct outpost *outpost = &scout->outpost;
    muster_error error;
    muster_status status = outpost_open(outpost, &error);
    if (status == MUSTER_OK)
        status = course_run(outpost, scout->board, &error);
    if (status == MUSTER_OK)
        outpost_close(outpost);
    else
        watchdog_fail(outpost->party->watchdog, status, error.text);
    return NULL;
}

static muster_status run_scouts(struct inspection *inspection, muster_error *error)
{
    const struct party *party = &inspection->party;
    const size_t count = (size_t)party->options.gpus;
    struct scout *scouts = inspection->scouts = calloc(count, sizeof *scouts);
    if (!scouts)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (size_t i = 0; i < count; i++) {
        scouts[i].outpost.party = party;
        scouts[i].outpost.rank = party->first + (int)i;
        scouts[i].board = &inspection->board;
        TRY(thread_start(&scouts[i].thread, run_scout, &scouts[i], error));
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(scouts[i].thread, NULL);
    return watchdog_failed(party->watchdog) ? FAIL(error, MUSTER_ABORTED, "aborted") : MUSTER_OK;
}

static muster_status inspect(struct inspection *inspection, muster_error *error)
{
    struct party *party = &inspection->party;
    TRY(party_join(party, error));
    if (party->ranks == 1 && party->device == &device_host)
        return FAIL(error, MUSTER_INVALID, "one rank in host memory has no link; give -g 2");
    TRY(run_scouts(inspection, error));
    enum exit_status verdict = EXIT_PASSED;
    pthread_mutex_lock(&inspection->board.lock);
    if (inspection->board.mesh)
        verdict = print_results(inspection);
    pthread_mutex_unlock(&inspection->board.lock);

    /* Only now, since mpirun kills process 0 when another exits with a failure. */
    TRY(bootstrap_broadcast(party->meeting, 0, true, &verdict, sizeof verdict, error));
    inspection->watchdog.verdict = (int)verdict;
    return MUSTER_OK;
}

static void work(void *context)
{
    struct inspection *inspection = context;
    muster_error error;
    const muster_status status = inspect(inspection, &error);
    if (status != MUSTER_OK)
        watchdog_fail(&inspection->watchdog, status, error.text);
}

/* The benchmarks' reader knows these options, their variables and their limits. */
static muster_status read_options(const struct call_line *line, struct party *party,
                                  muster_error *error)
{
    muster_error texts[1 + FLAG_QUICK] = {{"muster"}};
    char *words[2 + FLAG_QUICK] = {texts[0].text};
    int count = 1;
    for (int i = 0; i < FLAG_QUICK; i++) {
        if (!line->values[i])
            continue;
        error_format(&texts[count], "--%s%s%s", flags[i].name, flags[i].value ? "=" : "",
                     line->values[i]);
        words[count] = texts[count].text;
        count++;
    }
    TRY(options_read(&party->options, count, words, error));
    party->options.min_bandwidth = OPTION_UNSET;
    party->options.engine = ENGINE_MUSTER;
    party->options.gpus = line->values[FLAG_GPUS] ? party->options.gpus : OPTION_UNSET;
    party->quick = line->values[FLAG_QUICK] != NULL;
    party->skips_rails = line->values[FLAG_NO_RAILS] != NULL;
    party->limits.raw_only = line->values[FLAG_RAW] != NULL;
    TRY(link_limits_read(&party->limits, line->values[FLAG_TOLERANCE], line->values[FLAG_NIC_SPEED],
                         error));

    /* Streams that share one of the GPU's queues would wait for each other's kernels. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    return launcher_detect(&party->launch, error);
}

static enum exit_status run(const struct call_line *line)
{
    struct inspection inspection = {
        .watchdog = {.work = work,
                     .inquire = inquire,
                     .report = report,
                     .interrupt = interrupt,
                     .context = &inspection},
        .line = line,
        .party = {.watchdog = &inspection.watchdog},
        .board = {.lock = PTHREAD_MUTEX_INITIALIZER},
        .started_ns = clock_now(),
    };
    muster_error error;
    const muster_status status = read_options(line, &inspection.party, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);
    inspection.output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    if (inspection.output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return command_fail(line, FAIL_ERRNO(&error, "cannot use the standard output"), &error);
    inspection.watchdog.patience_ns = party_patience(&inspection.party);
    inspection.watchdog.launched = inspection.party.launch.holds_output;

    const enum exit_status verdict = watchdog_run(&inspection.watchdog);
    for (int i = 0; i < inspection.party.options.gpus; i++)
        mesh_free(&inspection.scouts[i].outpost.mesh);
    free(inspection.scouts);
    party_leave(&inspection.party);
    close(inspection.output);
    return verdict;
}

const struct command_entry links_command = {
    .name = "links",
    .summary = "Measures every link, and names the GPU, NIC or host behind a bad one",
    .details =
        "It takes every pair of GPUs, each GPU with host memory, and every rail between hosts:\n"
        "one way and both ways, with checked data, by plain copies or one plain connection (raw)\n"
        "and through the engine. Run it alone, or under mpirun, srun or torchrun with a process\n"
        "for each GPU or for each host.\n\n"
        "Exit status: 0 no finding; 1 a bad link; 2 bad usage; 3 could not\n"
        "measure everything.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
