/* Communicators from a split: who ends up where, and that they work beside each other. */
#include <string.h>

#include "engine/api/comm_create.h"
#include "engine/comm.h"
#include "tests/engine/test_job.h"

TestSuite(engine_split, .timeout = 60);
TestSuite(gpu_engine_split, .timeout = 120);

enum { RANKS = 6, COUNT = 1 << 20 };

/* Rank 5 is alone, and ranks 0 and 4 have the same key. */
static const int colors[RANKS] = {7, -3, 7, -3, 7, 0};
static const int keys[RANKS] = {5, 9, -1, 2, 5, 0};
static const int places[RANKS] = {1, 1, 0, 0, 2, 0};
static const int sizes[RANKS] = {3, 2, 3, 2, 3, 1};
static const int32_t members[RANKS][3] = {{2, 0, 4}, {3, 1}, {2, 0, 4}, {3, 1}, {2, 0, 4}, {5}};

static void split(struct test_job *job, muster_comm **children)
{
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = &job->locals[i];
        REQUIRE_COMM(job, self,
                     muster_comm_split_begin(self->comm, colors[self->rank], keys[self->rank],
                                             &children[i]));
        REQUIRE(job, muster_comm_rank(children[i]) == -1, "a child has a rank before its end");
    }
    for (int i = 0; i < job->count; i++) {
        const int rank = job->locals[i].rank;
        REQUIRE(job, muster_comm_end(children[i]) == MUSTER_OK, "%s",
                muster_comm_error(children[i]));
        REQUIRE(job,
                muster_comm_rank(children[i]) == places[rank] &&
                    muster_comm_ranks(children[i]) == sizes[rank],
                "rank %d became %d of %d", rank, muster_comm_rank(children[i]),
                muster_comm_ranks(children[i]));
    }
    test_job_sync(job);
}

/* The reduction takes every channel, which on a shared GPU must leave room for the other groups. */
static void run_in_groups(struct test_job *job, const void *context)
{
    const int damaged = *(const int *)context;
    muster_comm *children[RANKS] = {0};
    split(job, children);
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = test_job_select(job, i);
        test_job_copy(job, self, self->plain, &(int32_t){self->rank}, sizeof(int32_t));
    }
    test_job_sync(job);
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = test_job_select(job, i);
        REQUIRE(job,
                muster_group_begin(children[i]) == MUSTER_OK &&
                    muster_all_reduce(children[i], self->registered, self->registered, COUNT,
                                      MUSTER_INT32, MUSTER_SUM, NULL, self->stream) == MUSTER_OK &&
                    muster_all_gather(children[i], self->plain, self->plain + 64, sizeof(int32_t),
                                      self->stream) == MUSTER_OK,
                "%s", muster_comm_error(children[i]));
    }
    REQUIRE(job, muster_group_end(children, job->count) == MUSTER_OK, "%s",
            muster_comm_error(children[0]));
    test_job_sync(job);
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = test_job_select(job, i);
        int32_t seen[3];
        const size_t bytes = sizes[self->rank] * sizeof *seen;
        test_job_copy(job, self, seen, self->plain + 64, bytes);
        REQUIRE(job, muster_comm_status(children[i]) == MUSTER_OK, "%s",
                muster_comm_error(children[i]));
        REQUIRE(job, (memcmp(seen, members[self->rank], bytes) != 0) == (self->rank == damaged),
                "rank %d gathered %d first", self->rank, seen[0]);
    }
    test_job_sync(job);
    for (int i = 0; i < job->count; i++)
        muster_comm_destroy(children[i]);
}

TEST_ON_BOTH(engine_split, groups_are_ordered_by_key_run_at_once_and_inherit_an_injected_fault)
{
    struct test_job_config config = {
        .gpu = gpu, .ranks = RANKS, .arena_bytes = COUNT * sizeof(int32_t)};
    test_job_run(&config, run_in_groups, &(int){-1});
    config.hosts = "aabbcc";
    test_job_run(&config, run_in_groups, &(int){-1});
    config.hosts = NULL;
    config.style = TEST_JOB_THREADS;
    setenv("MUSTER_FAULT", "corrupt:4", 1);
    test_job_run(&config, run_in_groups, &(int){4});
}

/* Ranks 1 and 4 have no colour. `context` is how many colours the others have. */
static void run_without_colors(struct test_job *job, const void *context)
{
    const int color_count = *(const int *)context;
    muster_comm *children[RANKS] = {0};
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = &job->locals[i];
        const int color = self->rank % color_count;
        REQUIRE_COMM(job, self,
                     comm_create_split(self->comm, self->rank % 3 == 1 ? NULL : &color, -self->rank,
                                       NULL, &children[i]));
    }
    for (int i = 0; i < job->count; i++) {
        const muster_comm *child = children[i];
        const bool has_color = job->locals[i].rank % 3 != 1;
        REQUIRE(job, muster_comm_end(children[i]) == MUSTER_OK, "%s",
                muster_comm_error(children[i]));
        REQUIRE(job, child->ranks == (has_color ? 4 / color_count : 0), "%d ranks", child->ranks);
        REQUIRE(job,
                has_color || (!child->bootstrap && !child->device.executor &&
                              !child->recorder.file.record && !child->link_map.p2p_type),
                "a rank without a colour has opened something");
    }
    for (int i = 0; i < job->count; i++)
        muster_comm_destroy(children[i]);
}

TEST_ON_BOTH(engine_split, a_rank_without_a_colour_opens_nothing)
{
    const struct test_job_config config = {.gpu = gpu, .ranks = RANKS, .arena_bytes = MIB};
    for (int color_count = 1; color_count <= 2; color_count++)
        test_job_run(&config, run_without_colors, &color_count);
}

/* Rank 1 never splits, so only the abort can end rank 0's wait. */
static void run_lonely_split(struct test_job *job, const void *context)
{
    (void)context;
    muster_comm *parent = job->locals[0].comm;
    muster_comm *child = NULL;
    REQUIRE(job, muster_comm_split_begin(parent, 0, 0, &child) == MUSTER_OK, "cannot split");
    REQUIRE(job,
            muster_group_begin(parent) == MUSTER_INVALID &&
                strstr(muster_comm_error(parent), "its child first"),
            "the parent took a call during the split");
    muster_comm_abort(child);
    REQUIRE(job, muster_comm_end(child) == MUSTER_ABORTED, "%s", muster_comm_error(child));
    muster_comm_destroy(child);
}

Test(engine_split, aborting_a_child_ends_its_wait_for_the_parents_other_ranks)
{
    test_job_run(&(struct test_job_config){.ranks = 2, .arena_bytes = MIB, .timeout_seconds = 1000},
                 run_lonely_split, NULL);
}
