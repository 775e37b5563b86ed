/*
 * The four tests. A communicator of N ranks has the job's first N ranks. The other ranks take all
 * the same steps without calling the backend, so that the harness's exchanges stay in step.
 */
#include "perf/comm_ops/comm_ops.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "launch/progress_line.h"
#include "perf/annotations/failovers.h"
#include "perf/annotations/notes.h"
#include "perf/comm_ops/sizes.h"
#include "perf/comm_ops/timers.h"
#include "perf/measure/checking.h"
#include "perf/run/session.h"

enum { WORK_ELEMENTS = 1024 };

struct comm_test {
    struct rank *rank;
    const struct comm_ops_options *options;
    const struct backend_comm_ops *backend;
    struct comm_timers timers;
    int ranks;   /* of the current size */
    int smaller; /* from comm_sizes_smaller */
    void *input;
    void *output;
    bool has_noted_session;
};

/* Some neighbouring ranks of the job, which form one communicator. */
struct members {
    int first;
    int count;
};

#define TIMED(test, kind, takes_part, call)                             \
    do {                                                                \
        const uint64_t start = clock_now();                             \
        if (takes_part)                                                 \
            TRY(call);                                                  \
        TRY(comm_timers_add(&(test)->timers, kind, takes_part, start)); \
    } while (0)

static bool is_member(const struct comm_test *test, struct members members)
{
    return test->rank->index >= members.first && test->rank->index < members.first + members.count;
}

static void set_activity(const struct comm_test *test, const char *activity)
{
    if (rank_is_first_local(test->rank))
        watchdog_set_activity(&test->rank->job->watchdog, "%s, in %s with %d ranks", activity,
                              comm_op_names[test->options->op], test->ranks);
}

static muster_status timed_barrier(struct comm_test *test)
{
    const uint64_t start = clock_now();
    TRY(rank_barrier(test->rank));
    return comm_timers_add(&test->timers, TIMER_BARRIER, true, start);
}

/* ---- Proving that a communicator works */

static muster_status write_work(const struct comm_test *test, const struct span *result, int own)
{
    struct rank *rank = test->rank;
    const struct verifiable_ops *verifiable = rank->job->verifiable;
    const struct span input = {result->pattern, own, 0, WORK_ELEMENTS};
    TRY(verifiable->fill(test->input, &input, rank->stream, &rank->error));
    TRY(verifiable->poison(test->output, result, rank->stream, &rank->error));
    return rank_synchronize(rank);
}

static muster_status find_wrong_data(const struct comm_test *test, const struct span *result,
                                     struct wrong_data *found)
{
    struct rank *rank = test->rank;
    const struct verifiable_ops *verifiable = rank->job->verifiable;
    TRY(verifiable->check(rank->scratch, test->output, result, rank->stream, &rank->error));
    TRY(rank_synchronize(rank));
    const struct wrong_elements verdict = verifiable->verdict(rank->scratch);
    *found = (struct wrong_data){verdict.wrong,    verdict.index * sizeof(int32_t),
                                 verdict.expected, verdict.found,
                                 REGION_OUTPUT,    rank->index};
    return MUSTER_OK;
}

static muster_status report_wrong_data(const struct comm_test *test, struct wrong_data found)
{
    struct rank *rank = test->rank;
    struct measurement all = {0};
    TRY(checking_add_wrong_data(rank, found, &all));
    rank->summary.failed_checks += all.failed_checks;
    if (all.failed_checks == 0 || rank->index != 0)
        return MUSTER_OK;
    const struct wrong_data_values values = wrong_data_format(&all.wrong_data, MUSTER_INT32);
    text_output_comment(&rank->job->output.text,
                        "Wrong data, with %d ranks: rank %d, byte offset %" PRIu64
                        " in the output: expected %s, found %s",
                        test->ranks, all.wrong_data.rank, all.wrong_data.offset, values.expected,
                        values.found);
    return MUSTER_OK;
}

/* The data differs between communicators, so a rank that has joined the wrong one shows. */
static muster_status run_checked_all_reduce(struct comm_test *test, struct members members)
{
    struct rank *rank = test->rank;
    const bool takes_part = is_member(test, members);
    const struct span result = {.pattern = {(uint64_t)members.first, ++rank->checks_done,
                                            MUSTER_INT32, MUSTER_SUM, true, members.count, false},
                                SPAN_RESULT,
                                0,
                                WORK_ELEMENTS};
    const struct op_args args = {test->input,
                                 test->output,
                                 rank->stream,
                                 WORK_ELEMENTS,
                                 .type = MUSTER_INT32,
                                 .op = MUSTER_SUM,
                                 .operation = OPERATION_ALL_REDUCE};
    struct wrong_data found = {0};
    if (takes_part)
        TRY(write_work(test, &result, rank->index - members.first));
    TRY(rank_barrier(rank));
    TIMED(test, TIMER_ALL_REDUCE, takes_part, rank->job->backend->collective(rank->session, &args));
    TIMED(test, TIMER_SYNCHRONIZE, takes_part, rank_synchronize(rank));
    if (takes_part)
        TRY(find_wrong_data(test, &result, &found));
    return report_wrong_data(test, found);
}

/* Without timed work there is still one all_reduce. Each ends with an exchange of all ranks. */
static muster_status verify(struct comm_test *test, struct members members)
{
    const bool is_timed = test->timers.on;
    const int64_t iterations = test->options->work_iterations;
    set_activity(test, "checking a new communicator");
    test->timers.on = is_timed && iterations > 0;
    for (int64_t i = 0; i < iterations || i == 0; i++)
        TRY(run_checked_all_reduce(test, members));
    test->timers.on = is_timed;
    TRY(failovers_report(test->rank));
    return session_check_links(test->rank);
}

/* ---- Creating and destroying */

/* Gives every rank the ids of the ranks 0, `every`, 2 x `every` and so on. */
static muster_status exchange_ids(struct comm_test *test, muster_id *ids, int count, int every)
{
    struct rank *rank = test->rank;
    const struct job *job = rank->job;
    muster_id own = {0};
    if (rank->index % every == 0 && rank->index / every < count)
        TRY(job->backend->id_create(job->library.state, job->processes.one_host, &own,
                                    &rank->error));
    const uint64_t start = clock_now();
    bootstrap_mask_id(rank->bootstrap, &own);
    TRY(rank_gather(rank, &own, sizeof own));
    for (int i = 0; rank->gathered && i < count; i++)
        ids[i] = ((const muster_id *)rank->gathered)[(size_t)i * (size_t)every];
    TRY(rank_broadcast(rank, ids, (size_t)count * sizeof *ids));
    for (int i = 0; i < count; i++)
        bootstrap_mask_id(rank->bootstrap, &ids[i]);
    return comm_timers_add(&test->timers, TIMER_IDS, true, start);
}

static struct session describe(const struct comm_test *test, int ranks, int id_count)
{
    struct session session = session_describe(test->rank);
    session.config.ranks = session.job_ranks = ranks;
    session.id_count = id_count;
    session.will_shrink = test->options->op == COMM_SHRINK;
    session.shares_resources = test->options->share;
    return session;
}

static muster_status connect_by_ids(struct comm_test *test, const struct session *description,
                                    muster_id *ids, int every)
{
    const bool takes_part = test->rank->index < description->job_ranks;
    TRY(exchange_ids(test, ids, description->id_count, every));
    TRY(timed_barrier(test));
    TIMED(test, TIMER_INIT, takes_part, session_open(test->rank, description, ids));
    return MUSTER_OK;
}

static muster_status create(struct comm_test *test, int ranks)
{
    struct rank *rank = test->rank;
    const int every = test->options->root_every ? (int)test->options->root_every : ranks;
    const struct session description = describe(test, ranks, 1 + (ranks - 1) / every);
    muster_id *ids = calloc((size_t)description.id_count, sizeof *ids);
    if (!ids)
        return FAIL_MEMORY(&rank->error, "out of host memory");
    set_activity(test, "creating a communicator");
    const muster_status status = connect_by_ids(test, &description, ids, every);
    free(ids);
    TRY(status);
    if (rank->index == 0 && !test->has_noted_session)
        notes_on_session(rank->job, rank->session, UINT64_MAX);
    test->has_noted_session = true;
    return verify(test, (struct members){0, ranks});
}

static muster_status time_destruction(struct comm_test *test, struct session *session,
                                      bool takes_part)
{
    const bool aborts = test->options->aborts;
    if (test->backend->finalize && !aborts)
        TIMED(test, TIMER_FINALIZE, takes_part, test->backend->finalize(session));
    TIMED(test, aborts ? TIMER_ABORT : TIMER_DESTROY, takes_part,
          test->backend->destroy(session, aborts));
    return MUSTER_OK;
}

/* No other thread may look at a communicator that is being destroyed. */
static muster_status destroy(struct comm_test *test, bool takes_part, bool ends_session)
{
    struct rank *rank = test->rank;
    struct session *session = rank->session;
    set_activity(test, "destroying a communicator");
    session_publish(rank, NULL);
    TRY(rank_barrier(rank));
    const muster_status status = time_destruction(test, session, takes_part);
    rank->failovers.cursor.next[ends_session ? SCOPE_JOB : SCOPE_GROUP] = 0;
    if (ends_session || status != MUSTER_OK)
        free(session);
    else
        session_publish(rank, session);
    return status == MUSTER_OK ? rank_barrier(rank) : status;
}

/* ---- One iteration of each test */

static muster_status run_init(struct comm_test *test)
{
    TRY(create(test, test->ranks));
    return destroy(test, test->rank->index < test->ranks, true);
}

static muster_status run_split(struct comm_test *test)
{
    struct rank *rank = test->rank;
    const bool takes_part = rank->index < test->ranks;
    const int color = rank->index >= test->smaller;
    TIMED(test, TIMER_SPLIT, takes_part, test->backend->split(rank->session, color));
    TRY(verify(test, color ? (struct members){test->smaller, test->ranks - test->smaller}
                           : (struct members){0, test->smaller}));
    return destroy(test, takes_part, false);
}

static muster_status run_shrink(struct comm_test *test)
{
    struct rank *rank = test->rank;
    const bool stays = rank->index < test->smaller;
    TIMED(test, TIMER_SHRINK, stays,
          test->backend->shrink(rank->session, test->smaller, test->options->aborts));
    TRY(verify(test, (struct members){0, test->smaller}));
    return destroy(test, stays, false);
}

static muster_status run_grow(struct comm_test *test)
{
    struct rank *rank = test->rank;
    const bool takes_part = rank->index < test->ranks;
    const struct session description = describe(test, test->ranks, 1);
    muster_id id = {0};
    if (takes_part && !rank->session)
        TRY(session_open(rank, &description, NULL));
    if (rank->index == 0)
        TRY(test->backend->grow_id(rank->session, &id));
    TRY(bootstrap_broadcast_id(rank->bootstrap, 0, &id, &rank->error));
    TIMED(test, TIMER_GROW, takes_part, test->backend->grow(rank->session, &id, test->ranks));
    TRY(verify(test, (struct members){0, test->ranks}));
    return destroy(test, takes_part, false);
}

/* ---- The sweep */

/* The parent is not timed. One parent serves all iterations, but Muster shrinks a parent once. */
static muster_status run_with_parent(struct comm_test *test, bool is_first, bool is_last)
{
    static muster_status (*const tests[COMM_OPS])(struct comm_test *) = {
        [COMM_SPLIT] = run_split, [COMM_SHRINK] = run_shrink, [COMM_GROW] = run_grow};
    const int64_t op = test->options->op;
    const int parent_ranks = op == COMM_GROW ? test->smaller : test->ranks;
    const bool is_timed = test->timers.on;
    test->timers.on = false;
    if (is_first || op == COMM_SHRINK)
        TRY(create(test, parent_ranks));
    test->timers.on = is_timed;
    set_activity(test, "creating a communicator from its parent");
    TRY(timed_barrier(test));
    TRY(tests[op](test));
    test->timers.on = false;
    return is_last || op == COMM_SHRINK ? destroy(test, test->rank->index < parent_ranks, true)
                                        : MUSTER_OK;
}

static muster_status run_size(struct comm_test *test)
{
    const struct comm_ops_options *options = test->options;
    test->smaller = comm_sizes_smaller(options, test->ranks);
    TRY(comm_timers_begin_size(&test->timers, test->ranks));
    for (int64_t i = -options->warmups; i < options->iterations; i++) {
        test->timers.on = i >= 0;
        TRY(options->op == COMM_INIT
                ? run_init(test)
                : run_with_parent(test, i == -options->warmups, i == options->iterations - 1));
    }
    return comm_timers_flush(&test->timers);
}

static void note_options(struct job *job)
{
    const struct comm_ops_options *options = &job->options.comm;
    output_note(job, "Test: %s, with %" PRId64 " untimed and %" PRId64 " timed iterations",
                comm_op_names[options->op], options->warmups, options->iterations);
    if (job->options.engine == ENGINE_MUSTER)
        output_note(job, "The lines have the names of NCCL's calls, and time Muster's equivalents");
    if (options->first_ranks > job->ranks || options->last_ranks > job->ranks)
        output_note(job, "Lowering -b or -e to the job's %d ranks", job->ranks);
}

static muster_status print_summary(const struct comm_test *test)
{
    struct rank *rank = test->rank;
    struct text_output *text = &rank->job->output.text;
    progress_line_stop();
    comm_timers_print(&test->timers);
    if (test->options->root_every)
        output_note(rank->job, "There was a bootstrap root for every %" PRId64 " ranks",
                    test->options->root_every);
    text_output_wrong_data_total(text, &rank->summary);
    text_output_conclusion(text, &rank->summary);
    return text_output_status(text, &rank->error);
}

static muster_status run_sizes(struct comm_test *test)
{
    struct rank *rank = test->rank;
    struct job *job = rank->job;
    const uint64_t startup_timeout_ns = job->watchdog.timeout_ns;
    if (rank->index == 0)
        note_options(job);
    TRY(session_load_kernels(rank));
    TRY(job->device->allocate(&test->input, WORK_ELEMENTS * sizeof(int32_t), &rank->error));
    TRY(job->device->allocate(&test->output, WORK_ELEMENTS * sizeof(int32_t), &rank->error));
    TRY(rank_barrier(rank));
    rank_set_timeout(rank, (uint64_t)(job->options.timeout_seconds * NS_PER_S));
    while ((test->ranks = comm_sizes_next(test->options, job->ranks, test->ranks)))
        if (comm_sizes_can_test(test->options, test->ranks))
            TRY(run_size(test));
    rank_set_timeout(rank, startup_timeout_ns);
    job->device->release(test->input);
    job->device->release(test->output);
    return rank->index == 0 ? print_summary(test) : MUSTER_OK;
}

muster_status comm_ops_run(struct rank *rank)
{
    const struct job *job = rank->job;
    struct comm_test test = {rank, &job->options.comm, job->backend->comm_ops, .timers.rank = rank};
    const muster_status status = run_sizes(&test);
    comm_timers_close(&test.timers);
    return status;
}
