/*
 * Jobs on the fake NCCL, in every version of the interface, with seeded faults. The real plug-in
 * records them, and the real muster analyze must name the culprit alone.
 */
#include <jansson.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/sizes.h"
#include "tests/profiler/fake_nccl.h"
#include "tests/profiler/loaded_plugin.h"
#include "tests/support/command.h"
#include "tests/support/rng.h"
#include "tests/support/temp_folder.h"

enum { RANKS = 6, GROUP_RANKS = 3, STEPS = 12, ANALYSIS_SECONDS = 30 };

enum fault { NONE, KILL, STOP, EXIT, HANG, SKIP, MISMATCH, CUT, SLOW };

/* The calls of a step. */
enum call { GROUP_GATHER, GROUP_SCATTER, EXCHANGE, REPLAY, ALL_REDUCE, CALLS };

/* What NCCL is, and whether it is set up so that the plug-in gets the times of kernels. */
static const struct setup {
    int version;
    bool timed;
} setups[] = {{3, true}, {3, false}, {4, true}, {4, false},
              {5, true}, {6, true},  {7, true}, {7, false}};

static struct job {
    struct setup setup;
    uint64_t seed;
    enum fault fault;
    int culprit, step;
    enum call call;
    muster_error folder;
    pid_t pids[RANKS];
} jobs[COUNT_OF(setups)];

static void end_jobs(void)
{
    for (struct job *job = jobs; job < jobs + COUNT_OF(jobs); job++)
        for (int rank = 0; rank < RANKS; rank++)
            if (job->pids[rank] > 0 && kill(job->pids[rank], SIGKILL) == 0)
                waitpid(job->pids[rank], NULL, 0);
    command_clean_up();
}

TestSuite(profiler_jobs, .timeout = 120, .fini = end_jobs);

/* ---- A rank */

static void make_fault(enum fault fault)
{
    fake_nccl_synchronize();
    if (fault == KILL || fault == STOP)
        raise(fault == KILL ? SIGKILL : SIGSTOP);
    if (fault == EXIT)
        exit(0);
    if (fault == CUT)
        fake_nccl_cut();
    if (fault == HANG)
        clock_sleep(1000 * NS_PER_S);
}

static void make_call(const struct job *job, struct fake_comm *comms[2], int rank, enum call call,
                      uint64_t count)
{
    /* NCCL reports graphs only together with kernels. */
    if (call == REPLAY && job->setup.timed)
        fake_nccl_replay(comms[0], "AllReduce", count);
    else if (call == EXCHANGE)
        fake_nccl_exchange(comms[0], (rank + 1) % RANKS, (rank + RANKS - 1) % RANKS, count);
    else if (call == GROUP_GATHER || call == GROUP_SCATTER)
        fake_nccl_collective(comms[1], call == GROUP_GATHER ? "AllGather" : "ReduceScatter", count);
    else
        fake_nccl_collective(comms[0], "AllReduce", count);
}

static void run_rank(const struct job *job, int rank)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const char *folder = job->folder.text;
    freopen(phrase("%s/log", folder).text, "a", stderr);
    setenv("MUSTER_RECORD_DIR", phrase("%s/records", folder).text, 1);
    setenv("RANK", phrase("%d", rank).text, 1);
    setenv("WORLD_SIZE", phrase("%d", RANKS).text, 1);
    if (job->setup.timed)
        putenv(job->setup.version < 5 ? "MUSTER_PROFILE_KERNELS=1" : "NCCL_ALLGATHERV_ENABLE=0");
    fake_nccl_start(phrase("%s/" PLUGIN_FILE, command_build_folder()).text, job->setup.version,
                    job->seed, job->fault == CUT || job->seed % 2);
    struct fake_comm *comms[] = {
        fake_nccl_init(folder, 1, RANKS, rank),
        fake_nccl_init(folder, 2 + rank / GROUP_RANKS, GROUP_RANKS, rank % GROUP_RANKS)};
    fake_nccl_collective(comms[0], "Broadcast", 64);
    for (int step = 0; step < STEPS; step++) {
        for (enum call call = 0; call < CALLS; call++) {
            const enum fault own = rank == job->culprit && call == job->call ? job->fault : NONE;
            const enum fault now = step == job->step ? own : NONE;
            if (own == SLOW || now != NONE)
                make_fault(own);
            if (own == SLOW)
                clock_sleep(60 * NS_PER_MS);
            if (now != SKIP)
                make_call(job, comms, rank, call,
                          (UINT64_C(1024) << call) / (1 + (now == MISMATCH)));
        }
        fake_nccl_synchronize();
    }
    /* Programs end with and without destroying their communicators. */
    if (job->seed % 4 < 2)
        fake_nccl_finish();
    exit(0);
}

/* ---- The jobs. All run at once, because each must stall for some time */

/* The fault comes at one of the calls in the mask, and at `step` unless that is -1. */
static void start_jobs(enum fault fault, unsigned calls, int step, bool (*fits)(struct setup))
{
    struct rng rng = rng_create(fault << 8 | calls);
    fflush(NULL);
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        if (fits && !fits(setups[i]))
            continue;
        struct job *job = &jobs[i];
        *job = (struct job){.setup = setups[i], .seed = rng_bits(&rng), .fault = fault};
        job->culprit = (int)rng_below(&rng, RANKS);
        job->step = step < 0 ? 1 + (int)rng_below(&rng, 3) : step;
        do
            job->call = rng_below(&rng, CALLS);
        while (!(calls & 1U << job->call));
        job->folder = phrase("%s/%zu", temp_folder_path(), i);
        cr_assert_eq(mkdir(job->folder.text, 0700), 0);
        for (int rank = 0; rank < RANKS; rank++) {
            cr_assert_geq(job->pids[rank] = fork(), 0);
            if (job->pids[rank] == 0)
                run_rank(job, rank);
        }
    }
}

static bool has_string(const json_t *list, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strstr(wanted, json_string_value(json_array_get(list, i))))
            return true;
    return false;
}

/* A link has two ends, and each of the culprit's links may be a cause. */
static bool names_culprit(const json_t *cause, const struct job *job, const char *kinds)
{
    const json_t *ranks = json_object_get(cause, "ranks");
    bool found = false;
    for (size_t i = 0; i < json_array_size(ranks); i++)
        found |= json_integer_value(json_array_get(ranks, i)) == job->culprit;
    /* Without kernels, the rank that leaves out a call may look like those that it holds up. */
    const bool is_exact = json_is_true(json_object_get(cause, "in_doubt"))
                              ? (job->fault == SKIP || job->fault == HANG) && !job->setup.timed
                              : json_array_size(ranks) <= (job->fault == CUT ? 2 : 1);
    return found && is_exact && has_string(json_object_get(cause, "kinds"), kinds);
}

static json_t *analyze(const struct job *job)
{
    command_run(0, "sh -c 'muster analyze --json --stall 0.3 \"%s/records\"; true'",
                job->folder.text);
    return json_loads(command.out, 0, NULL);
}

static bool is_diagnosed(const struct job *job, const char *kinds)
{
    json_t *analysis = analyze(job);
    const json_t *causes = json_object_get(analysis, "causes");
    bool right = json_array_size(causes) > 0;
    for (size_t i = 0; i < json_array_size(causes); i++)
        right &= names_culprit(json_array_get(causes, i), job, kinds);
    json_decref(analysis);
    return right;
}

/* On a busy machine, other ranks may be late for as long as such a short stall. */
static void require_causes(const char *kinds)
{
    clock_sleep(400 * NS_PER_MS);
    const uint64_t deadline = clock_now() + ANALYSIS_SECONDS * NS_PER_S;
    for (const struct job *job = jobs; job < jobs + COUNT_OF(jobs); job++) {
        while (job->pids[0] && !is_diagnosed(job, kinds)) {
            cr_assert(clock_now() < deadline, "version %d, timed %d: rank %d at call %d\n%s",
                      job->setup.version, job->setup.timed, job->culprit, job->call,
                      command_transcript());
            clock_sleep(100 * NS_PER_MS);
        }
    }
}

static void await_end(struct job *job)
{
    for (int rank = 0; rank < RANKS; rank++) {
        int status = -1;
        cr_assert(waitpid(job->pids[rank], &status, 0) > 0 && status == 0, "status %d", status);
        job->pids[rank] = 0;
    }
}

enum { ANY_CALL = (1 << CALLS) - 1, ANY_COLLECTIVE = ANY_CALL & ~(1 << EXCHANGE) };

Test(profiler_jobs, a_rank_that_is_killed_is_named)
{
    start_jobs(KILL, ANY_CALL, -1, NULL);
    require_causes("died");
}

Test(profiler_jobs, a_rank_that_exits_early_is_named)
{
    start_jobs(EXIT, ANY_CALL, -1, NULL);
    require_causes("died");
}

Test(profiler_jobs, a_rank_that_is_stopped_is_named)
{
    start_jobs(STOP, ANY_CALL, -1, NULL);
    require_causes("frozen");
}

Test(profiler_jobs, a_rank_that_hangs_in_its_own_code_is_named)
{
    start_jobs(HANG, ANY_CALL, -1, NULL);
    require_causes("absent");
}

static bool reports_calls(struct setup setup)
{
    return setup.version >= 5;
}

Test(profiler_jobs, a_rank_that_leaves_the_others_connecting_is_named)
{
    start_jobs(HANG, 1 << GROUP_GATHER, 0, reports_calls);
    require_causes("absent");
}

Test(profiler_jobs, a_rank_that_skips_a_call_is_named)
{
    start_jobs(SKIP, ANY_COLLECTIVE, -1, NULL);
    require_causes("absent mismatch");
}

Test(profiler_jobs, a_rank_that_mismatches_a_call_is_named)
{
    start_jobs(MISMATCH, ANY_COLLECTIVE, -1, NULL);
    require_causes("mismatch");
}

Test(profiler_jobs, a_link_that_delivers_nothing_is_named)
{
    start_jobs(CUT, ANY_CALL, -1, NULL);
    require_causes("link");
}

static bool is_timed_and_even(struct setup setup)
{
    return setup.timed && setup.version % 2 == 0;
}

Test(profiler_jobs, a_straggler_is_named)
{
    start_jobs(SLOW, ANY_CALL, -1, is_timed_and_even);
    for (struct job *job = jobs; job < jobs + COUNT_OF(jobs); job++) {
        if (!job->pids[0])
            continue;
        await_end(job);
        command_run(1, "muster analyze '%s/records'", job->folder.text);
        REQUIRE(occurrences(command.out, "traggler: ") == 1 && !strstr(command.out, "cause"));
        REQUIRE(strstr(command.out, phrase("traggler: rank %d (", job->culprit).text));
    }
}

/* So many ranks on a few cores may have a real straggler, so the campaign judges that. */
Test(profiler_jobs, a_healthy_job_has_no_cause_and_its_timed_operations_are_summed_up)
{
    start_jobs(NONE, ANY_CALL, -1, NULL);
    for (struct job *job = jobs; job < jobs + COUNT_OF(jobs); job++) {
        await_end(job);
        json_t *analysis = analyze(job);
        const json_t *causes = json_object_get(analysis, "causes"), *row = NULL;
        size_t index = 0;
        json_int_t all_reduces = 0;
        json_array_foreach(json_object_get(analysis, "summary"), index,
                           row) if (strcmp(json_string_value(json_object_get(row, "collective")),
                                           "all_reduce") == 0) all_reduces +=
            json_integer_value(json_object_get(row, "count"));
        REQUIRE(causes && json_array_size(causes) == 0);
        REQUIRE(all_reduces == (job->setup.timed ? 2 * STEPS : 0));
        json_decref(analysis);
    }
}

/* Written under PyTorch on NCCL 2.32.3. The healthy job also had sends, an alltoall and a graph. */
Test(profiler_jobs, records_from_nccl_itself_name_their_culprits)
{
    static const char *const cases[][2] = {
        {"healthy", "summary of 251 operations"},
        {"kill", "rank 6 (vm, GPU 0, pid 756) died or was frozen"},
        {"link", "and rank 2 (vm, GPU 0, pid 719) delivers nothing"},
        {"skip", "cause: rank 5 (vm, GPU 0, pid 753) called all_reduce of 1048576 bytes"}};
    command_run(0, "tar -xzf tests/profiler/nccl-2.32.3-records.tar.gz -C \"$TMPDIR\"");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        command_run(i > 0, "muster analyze --stall 3 \"$TMPDIR\"/%s", cases[i][0]);
        REQUIRE(strstr(command.out, cases[i][1]) && occurrences(command.out, "\ncause") == (i > 0));
    }
}
