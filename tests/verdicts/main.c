/* verdict_campaign: how often `muster accept` misjudges generated clusters. */
#include <getopt.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/parse.h"
#include "tests/support/temp_folder.h"
#include "tests/verdicts/score.h"

static const char help[] =
    "usage: verdict_campaign [OPTION...]\n"
    "Generates clusters, feeds their measurements to the judge of muster accept, and scores it.\n"
    "  --clusters N     how many; 10000\n"
    "  --seed N         chooses them; 1\n"
    "  --first N        the number of the first; 1\n"
    "  --jobs N         worker processes; one for each core\n"
    "  --most-hosts N   of a cluster; 256. Another limit gives other clusters\n"
    "  --show N         prints that cluster's truth, and what links and accept say about it\n"
    "\n"
    "Each measurement has normal noise with a deviation of 2%, and one in 500 loses 10% to 70%.\n"
    "Faults are planted only in parts that the job uses.\n"
    "\n"
    "A fault is serious if its part is 20% or more below its rate, is dead, has corrupted a\n"
    "transfer, flaps, reports a grave Xid, or has 50 or more link errors a second. Healthy\n"
    "hosts have the errors that their links' specifications allow, and those of other jobs.\n"
    "A PASS with a serious fault is false. The measurements can tell a fault that the\n"
    "driver reports, and a serious one unless it is excluded. Exclusions follow from the truth "
    "and\n"
    "from the links that are always measured, and never from what the judge said or asked for.\n"
    "\n"
    "A part is named exactly by a finding without doubt that has its hosts and devices. A host\n"
    "stands for its missing GPU and its PCIe switch. A part is named loosely by such a finding in\n"
    "doubt; by a finding in doubt that lists it and no healthy device; or by findings for all its\n"
    "pieces, where those are ports or NVLinks that are down, or rails of a leaf, trunk or fabric.\n"
    "A leaf or a trunk may leave out hosts that have a fault of their own.\n"
    "\n"
    "Any other finding without doubt names a healthy part, with two exceptions. \"The cluster\" "
    "names\n"
    "no part. A host or link that holds a faulty part is right if that part is named too, or if "
    "the\n"
    "measurements cannot tell it.\n"
    "\n"
    "Exit status: 0 all targets are met; 1 one is missed; 2 bad usage; 3 a worker crashed.\n";

enum { CLUSTERS, SEED, FIRST, JOBS, MAX_HOSTS_OPTION, SHOW, OPTIONS };

static const char *const mistake_names[MISTAKES] = {"false PASS", "false alarm", "not named",
                                                    "healthy part", "engine FAIL"};

static struct cluster_score judge_cluster(const int64_t *options, int number, bool prints)
{
    struct cluster cluster;
    generate_cluster(&cluster, (uint64_t)options[SEED], number, (int)options[MAX_HOSTS_OPTION]);
    json_t *document = simulate_accept(&cluster, prints);
    const struct cluster_score score = score_cluster(&cluster, document);
    for (size_t i = 0; prints && i < json_field_count(document, "findings"); i++) {
        printf("%s", i ? "" : "\n---- findings\n");
        json_dumpf(json_field_item(document, "findings", i), stdout, 0);
        putchar('\n');
    }
    json_decref(document);
    cluster_release(&cluster);
    return score;
}

static bool print_mistakes(int number, const struct cluster_score *score, bool always)
{
    muster_error names = {""};
    for (int i = 0; i < MISTAKES; i++)
        if (score->mistakes[i])
            names = phrase("%s%s%s", names.text, *names.text ? ", " : "", mistake_names[i]);
    if (!score->is_done)
        printf("%d: its worker crashed\n", number);
    else if (*names.text || always)
        printf("%d: %s | %s | %s\n", number, *names.text ? names.text : "right", score->truth.text,
               score->said.text);
    return score->is_done;
}

static void print_kinds(const struct cluster_score *scores, int count)
{
    printf("\n%-24s %7s %7s %10s %8s %7s %7s %9s %12s\n", "fault", "planted", "serious",
           "false PASS", "tellable", "exactly", "loosely", "not named", "healthy part");
    for (int kind = 0; kind < FAULT_TYPES; kind++) {
        int planted = 0, serious = 0, passed = 0, wrongly_blamed = 0, results[FAULT_RESULTS] = {0};
        for (const struct cluster_score *score = scores; score < scores + count; score++) {
            for (int i = 0; i < score->fault_count; i++) {
                if (score->faults[i].kind != kind)
                    continue;
                planted++;
                serious += score->faults[i].is_serious;
                passed += score->faults[i].is_serious && score->mistakes[FALSE_PASS];
                wrongly_blamed += score->mistakes[HEALTHY_PART];
                results[score->faults[i].result]++;
            }
        }
        printf("%-24s %7d %7d %10d %8d %7d %7d %9d %12d\n", fault_types[kind].name, planted,
               serious, passed,
               results[NAMED_EXACTLY] + results[NAMED_LOOSELY] + results[NOT_NAMED],
               results[NAMED_EXACTLY], results[NAMED_LOOSELY], results[NOT_NAMED], wrongly_blamed);
    }
}

/* A target above 50% is a minimum, and any other is a maximum. A negative target is no target. */
static bool print_figure(const char *name, int some, int all, double target)
{
    const double percent = all ? 100.0 * some / all : target;
    const bool is_met = target < 0 || (target > 50 ? percent >= target : percent <= target);
    printf("%-58s %5d of %5d  %6.2f%%", name, some, all, all ? percent : 0);
    if (target >= 0)
        printf("  %s %g%%: %s", target > 50 ? "at least" : "at most", target,
               is_met ? "met" : "MISSED");
    putchar('\n');
    return is_met;
}

static bool print_figures(const struct cluster_score *scores, int count)
{
    static const char *const reasons[FAULT_RESULTS] = {
        [TOO_MILD] = "are less than 20% below their rate, or never corrupted anything",
        [EITHER_END] = "show only between the same two ends, either of which may be at fault",
        [HIDDEN] = "are hidden by another fault, or by a slower part on the same path",
        [ONLY_IN_SWEEPS] = "lie on no link that is measured, as with EFA, and show only in sweeps",
        [NO_SECOND_LIBRARY] = "are in NCCL or the engine, and the other did not run"};
    int mistakes[MISTAKES] = {0}, results[FAULT_RESULTS] = {0};
    int healthy = 0, serious = 0, engine = 0, large = 0;
    for (const struct cluster_score *score = scores; score < scores + count; score++) {
        for (int i = 0; i < MISTAKES; i++)
            mistakes[i] += score->mistakes[i];
        for (int i = 0; i < score->fault_count; i++)
            results[score->faults[i].result]++;
        healthy += score->is_done && score->fault_count == 0;
        serious += score->has_serious_fault;
        engine += score->has_only_engine_bugs;
        large += score->hosts > 64;
    }
    printf("\n%d clusters, of which %d have more than 64 hosts. These faults need not be named:\n",
           count, large);
    for (int i = TOO_MILD; i < FAULT_RESULTS; i++)
        printf("%6d %s\n", results[i], reasons[i]);
    putchar('\n');
    const int named = results[NAMED_EXACTLY] + results[NAMED_LOOSELY];
    const int tellable = named + results[NOT_NAMED];
    bool met = print_figure("PASS with a serious fault", mistakes[FALSE_PASS], serious, 0);
    met &= print_figure("FAIL or INCONCLUSIVE on a healthy cluster", mistakes[FALSE_ALARM], healthy,
                        0.5);
    met &= print_figure("The faulty part is named, where the measurements can tell", named,
                        tellable, 99);
    met &= print_figure("  exactly, and without doubt", results[NAMED_EXACTLY], tellable, -1);
    met &=
        print_figure("A healthy part is named without doubt", mistakes[HEALTHY_PART], count, 0.5);
    return print_figure("FAIL for a bug of the engine, where NCCL passes", mistakes[ENGINE_FAILS],
                        engine, 0) &&
           met;
}

static enum exit_status run_campaign(const int64_t *options)
{
    const int count = (int)options[CLUSTERS];
    const uint64_t began = clock_now();
    struct shared {
        atomic_int next;
        struct cluster_score scores[];
    } *shared = mmap(NULL, sizeof *shared + count * sizeof(struct cluster_score),
                     PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    for (int running = 0; running > 0 || shared->next < count;) {
        if (running == options[JOBS] || shared->next >= count) {
            running -= wait(NULL) > 0;
            continue;
        }
        const pid_t worker = fork();
        CHECK(worker >= 0);
        running++;
        for (int i; worker == 0 && (i = shared->next++) < count;)
            shared->scores[i] = judge_cluster(options, (int)options[FIRST] + i, false);
        if (worker == 0) {
            temp_folder_remove();
            _exit(0);
        }
    }
    bool all_done = true;
    for (int i = 0; i < count; i++)
        all_done &= print_mistakes((int)options[FIRST] + i, &shared->scores[i], false);
    print_kinds(shared->scores, count);
    const bool met = print_figures(shared->scores, count);
    printf("\nSeed %d took %.0f s.\n", (int)options[SEED],
           (double)(clock_now() - began) / NS_PER_S);
    return !all_done ? EXIT_UNFINISHED : met ? EXIT_PASSED : EXIT_TEST_FAILED;
}

int main(int count, char **words)
{
    static const struct option known[] = {{"clusters", 1, NULL, CLUSTERS},
                                          {"seed", 1, NULL, SEED},
                                          {"first", 1, NULL, FIRST},
                                          {"jobs", 1, NULL, JOBS},
                                          {"most-hosts", 1, NULL, MAX_HOSTS_OPTION},
                                          {"show", 1, NULL, SHOW},
                                          {"help", 0, NULL, 'h'},
                                          {0}};
    static const int64_t limits[OPTIONS] = {1000000, 1000000000, 1000000000, 256, 256, 1000000000};
    int64_t options[OPTIONS] = {10000, 1, 1, sysconf(_SC_NPROCESSORS_ONLN), 256, 0};
    muster_error error = {""};
    for (int option; (option = getopt_long(count, words, "h", known, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option >= OPTIONS)
            return EXIT_BAD_USAGE;
        (void)parse_integer(phrase("--%s", known[option].name).text, optarg, option != SEED,
                            limits[option], &options[option], &error);
    }
    if (optind < count)
        error = phrase("'%s' is no option; see --help", words[optind]);
    if (*error.text) {
        fprintf(stderr, "verdict_campaign: %s\n", error.text);
        return EXIT_BAD_USAGE;
    }

    /* The doctor and the probe read settings, which must not change the score. */
    clearenv();
    temp_folder_parent = "/dev/shm";
    if (!options[SHOW])
        return run_campaign(options);
    const struct cluster_score score = judge_cluster(options, (int)options[SHOW], true);
    temp_folder_remove();
    putchar('\n');
    print_mistakes((int)options[SHOW], &score, true);
    return EXIT_PASSED;
}
