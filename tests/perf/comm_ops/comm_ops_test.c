/* comm_ops_perf in host memory: with Muster's engine, with libmuster-nccl, and with a fake grow. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "perf/comm_ops/comm_ops.h"
#include "perf/comm_ops/sizes.h"
#include "tests/support/command.h"
#include "tests/support/saved_results.h"

#define ONCE " --device cpu -w 0 -i 1"
#define ON_MUSTER_NCCL "MUSTER_NCCL_LIB=\"$BUILD/libmuster-nccl.so\" "
#define SAYS(words) REQUIRE(strstr(command.out, words))

TestSuite(perf_comm_ops, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_comm_ops, .timeout = 240, .fini = command_clean_up);

/* The number of calls in a line of the summary; 0 if there is no such line. */
static int calls_in(const char *text, int ranks, const char *call)
{
    const char *line = strstr(
        text,
        phrase("\nSUMMARY: Comm size %4d, %36s: Max ", ranks, phrase("NCCL %s", call).text).text);
    if (!line)
        return 0;
    const double max = strtod(strstr(line, "Max ") + 4, NULL),
                 mean = strtod(strstr(line, "Avg ") + 4, NULL);
    cr_assert(mean > 0 && mean <= max, "%s", text);
    return (int)strtol(strstr(line, "Collectives ") + strlen("Collectives "), NULL, 10);
}

static int calls(int ranks, const char *call)
{
    return calls_in(command.out, ranks, call);
}

Test(perf_comm_ops, init_sweeps_down_to_one_rank_and_times_no_warm_up)
{
    command_run(0, "comm_ops_perf init --device cpu -g 3 -i 2 -W 3 -F 5");
    for (int ranks = 1; ranks <= 3; ranks++)
        REQUIRE(calls(ranks, "ncclCommInitRankScalable") == 2 &&
                calls(ranks, "ncclAllReduce") == 6 && calls(ranks, "ncclCommDestroy") == 2);
    REQUIRE(occurrences(command.out, "SUMMARY") == 9);
    SAYS("# Out of bounds values : 0 OK\n#\n# Collective test concluded: comm_ops_perf\n");
}

Test(perf_comm_ops, only_the_ranks_that_stay_take_part_in_a_shrink)
{
    command_run(
        0,
        "comm_ops_perf shrink --device cpu -g 3 -w 0 -s fixed -r step-1 --abort -v --all-timers");
    REQUIRE(calls(3, "ncclCommShrink") == 2 && calls(3, "ncclCommAbort") == 2);
    REQUIRE(occurrences(command.out, "[   2/   3]\n") == 12 &&
            strstr(command.out, "(Bootstrap) Barrier"));
}

Test(perf_comm_ops, wrong_data_in_a_child_fails_the_run_even_without_timed_work)
{
    command_run(1, "MUSTER_FAULT=corrupt:1 comm_ops_perf split -g 4 -s fixed -W 0" ONCE);
    REQUIRE(calls(4, "ncclCommSplit") == 1 && calls(4, "ncclAllReduce") == 0);
    SAYS("# Wrong data, with 4 ranks: rank 1, byte offset 2048 in the output");
    SAYS("# Out of bounds values : 2 FAILED\n# Test failure: wrong data\n");
}

Test(perf_comm_ops, a_stalled_rank_ends_the_run)
{
    command_run(3, "MUSTER_FAULT=stall:1 comm_ops_perf init -g 2 -T 0.5" ONCE);
    REQUIRE(strstr(command.err, "in init with 2 ranks") && !strstr(command.out, " OK"));
}

Test(mpi_comm_ops, the_calls_of_nccl_work_across_processes)
{
    require_mpi();
    command_run(0, ON_MUSTER_NCCL MPIRUN " -np 2 comm_ops_perf split --engine nccl -g 2 -R 2" ONCE);
    REQUIRE(calls(4, "ncclCommSplit") == 1 && calls(2, "ncclCommFinalize") == 1);
    command_run(0, ON_MUSTER_NCCL "comm_ops_perf shrink --engine nccl -g 2 --device cpu -a");
    REQUIRE(calls(2, "ncclCommShrink") == 2 && calls(2, "ncclCommAbort") == 2);
}

Test(perf_comm_ops, what_cannot_be_done_is_refused)
{
    static const char *const cases[][2] = {
        {"-g 2", "the first argument must be init, split, shrink or grow"},
        {"merge", "the test"},
        {"grow -g 2", "Muster's engine cannot grow a communicator; give --engine nccl"},
        {"split -g 2 -S", "-S (--share)"},
        {"init -R 2", "-R (--root_every)"},
        {"split -g 2 -S -a --engine nccl", "cannot take both"},
        {"grow -g 2 --engine nccl", "grow needs NCCL itself, not libmuster-nccl"},
        {"split", "needs at least two ranks"},
        {"shrink -g 4 -r step-4", "makes 0 ranks of 4"},
        {"init -s factor-0", "factor-X or step-N"},
        {"init -n 5", "unknown or ambiguous option '-n'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        command_refused(2, cases[i][1], ON_MUSTER_NCCL "comm_ops_perf %s --device cpu",
                        cases[i][0]);
}

Test(perf_comm_ops, sweeps_go_up_or_down_and_always_advance)
{
    static const struct {
        struct comm_ops_options options;
        const char *sizes;
    } cases[] = {
        {{.last_ranks = 1, .sweep = 2}, " 12 6 3 2 1"},
        {{.first_ranks = 1, .last_ranks = 99, .sweep = 1.2}, " 1 2 3 4 5 6 7 8 10 12"},
        {{.first_ranks = 2, .last_ranks = 9, .sweep = -3}, " 2 5 8"},
        {{.last_ranks = 4, .sweep = -5}, " 12 7"},
        {{.first_ranks = 5, .last_ranks = 9}, " 5"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        muster_error sizes = {""};
        for (int ranks = 0; (ranks = comm_sizes_next(&cases[i].options, 12, ranks));)
            sizes = phrase("%s %d", sizes.text, ranks);
        cr_assert_str_eq(sizes.text, cases[i].sizes);
    }
}

/* ---- No library grows in host memory, so this backend makes a new communicator of Muster's */

struct growing_session {
    struct session base;
    struct session *comms[2];
    int count;
};

static muster_status add_comm(struct session *session, const muster_id *id, int ranks)
{
    struct growing_session *self = (struct growing_session *)session;
    struct session *comm = self->comms[self->count++] = calloc(1, backend_muster.session_size);
    cr_assert_not_null(comm);
    *comm = *session;
    comm->config.ranks = comm->job_ranks = ranks;
    TRY(backend_muster.begin(comm, id));
    return backend_muster.end(comm, id);
}

static muster_status create(struct session *session, const muster_id *id)
{
    return add_comm(session, id, session->job_ranks);
}

static muster_status grow_id(struct session *session, muster_id *id)
{
    return backend_muster.id_create(NULL, true, id, session->error);
}

static muster_status collective(struct session *session, const struct op_args *args)
{
    const struct growing_session *self = (struct growing_session *)session;
    return backend_muster.collective(self->comms[self->count - 1], args);
}

static muster_status destroy(struct session *session, bool aborts)
{
    struct growing_session *self = (struct growing_session *)session;
    struct session *comm = self->comms[--self->count];
    const muster_status status = backend_muster.comm_ops->destroy(comm, aborts);
    free(comm);
    return status;
}

static void *run_rank(void *rank)
{
    return comm_ops_run(rank) == MUSTER_OK ? rank : NULL;
}

Test(perf_comm_ops, grow_adds_the_other_ranks_to_one_parent_again_and_again)
{
    enum { RANKS = 3 };
    static const struct backend_comm_ops comm_ops = {
        .grow_id = grow_id, .grow = add_comm, .destroy = destroy};
    const struct backend backend = {sizeof(struct growing_session), .comm_ops = &comm_ops,
                                    .id_create = backend_muster.id_create, .end = create,
                                    .collective = collective};
    static const struct rank_info info = {.device = MUSTER_HOST};
    static struct rank ranks[RANKS];
    static struct job job = {.device = &device_host,
                             .verifiable = &verifiable_host,
                             .ranks = RANKS,
                             .locals = ranks,
                             .processes.one_host = true};
    char *words[] = {"comm_ops_perf", "grow", "-w0", "-W1", NULL};
    job.backend = &backend;
    job.invocation = &(struct invocation){0};
    job.output.text = (struct text_output){
        .program = "comm_ops_perf",
        .descriptor = open(saved_path("out"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    cr_assert_eq(options_parse_comm_ops(&job.options, COUNT_OF(words) - 1, words, NULL), MUSTER_OK);
    muster_id id;
    cr_assert_eq(bootstrap_create_loopback_id(&id, NULL), MUSTER_OK);
    for (int i = 0; i < RANKS; i++) {
        const struct bootstrap_config config = {i, RANKS, .timeout_ns = 60 * NS_PER_S};
        ranks[i] = (struct rank){&job, i, i, .info = &info};
        cr_assert_eq(bootstrap_join(&ranks[i].bootstrap, &id, &config, NULL), MUSTER_OK);
        cr_assert_eq(verifiable_host.open(&ranks[i].scratch, NULL), MUSTER_OK);
        cr_assert_eq(pthread_create(&ranks[i].thread, NULL, run_rank, &ranks[i]), 0);
    }
    for (int i = RANKS - 1; i >= 0; i--) {
        void *finished = NULL;
        pthread_join(ranks[i].thread, &finished);
        cr_assert(finished && !ranks[i].session && summary_passes(&ranks[i].summary), "%s",
                  ranks[i].error.text);
    }
    for (int i = RANKS - 1; i >= 0; i--)
        bootstrap_leave(ranks[i].bootstrap);
    const char *out = saved_text("out");
    cr_assert(calls_in(out, 3, "ncclCommGrow") == 2 && calls_in(out, 2, "ncclCommGrow") == 2, "%s",
              out);
}
