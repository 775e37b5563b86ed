/* Every way to make a communicator. */
#include <stdlib.h>

#include "common/clock.h"
#include "nccl/process_settings.h"
#include "tests/nccl/nccl_fixture.h"
#include "tests/support/ports.h"

TestSuite(nccl_comm_init, .timeout = 120, .init = fixture_in_host_memory, .fini = fixture_clean_up);

/* `group` is in the order of its ranks. */
static void require_working(nccl_comm *const *group, int ranks)
{
    int32_t values[JOB_RANKS];
    OK(ncclGroupStart());
    for (int rank = 0; rank < ranks; rank++) {
        int found[2];
        OK(ncclCommUserRank(group[rank], &found[0]));
        OK(ncclCommCount(group[rank], &found[1]));
        cr_assert(found[0] == rank && found[1] == ranks, "rank %d of %d", found[0], found[1]);
        values[rank] = 1 << rank;
        OK(ncclAllReduce(&values[rank], &values[rank], 1, INT, SUM, group[rank], NULL));
    }
    OK(ncclGroupEnd());
    fixture_require_series(values, ranks, (1 << ranks) - 1, 0);
}

Test(nccl_comm_init, one_thread_makes_its_ranks_in_a_group_by_any_form_of_init)
{
    nccl_id ids[2];
    nccl_config config = fixture_config();
    config.max_ctas = 8;
    OK(ncclGetUniqueId(&ids[0]));
    OK(ncclGetUniqueId(&ids[1]));
    OK(ncclGroupStart());
    OK(ncclCommInitRank(&comms[0], JOB_RANKS, ids[0], 0));
    OK(ncclCommInitRankConfig(&comms[1], JOB_RANKS, ids[0], 1, &config));
    OK(ncclCommInitRankScalable(&comms[2], JOB_RANKS, 2, 2, ids, NULL));
    OK(ncclGroupEnd());
    require_working(comms, JOB_RANKS);
}

Test(nccl_comm_init, without_blocking_it_needs_no_group_and_can_be_aborted)
{
    nccl_id id;
    nccl_config config = fixture_config();
    nccl_comm *alone = NULL, *children[JOB_RANKS];
    nccl_result state = NCCL_SUCCESS;
    config.blocking = 0;
    OK(ncclGetUniqueId(&id));
    cr_assert_eq(ncclCommInitRankConfig(&alone, 2, id, 0, &config), NCCL_IN_PROGRESS);
    clock_sleep(100 * NS_PER_MS);
    OK(ncclCommGetAsyncError(alone, &state));
    cr_assert_eq(state, NCCL_IN_PROGRESS);
    OK(ncclCommAbort(alone));

    OK(ncclGetUniqueId(&id));
    EACH_RANK (rank)
        cr_assert_eq(ncclCommInitRankConfig(&comms[rank], JOB_RANKS, id, rank, &config),
                     NCCL_IN_PROGRESS);
    EACH_RANK (rank)
        cr_assert_eq(ncclCommSplit(comms[rank], 0, 0, &children[rank], NULL), NCCL_IN_PROGRESS);
    require_working(children, JOB_RANKS);
    EACH_RANK (rank) {
        cr_assert_eq(ncclCommFinalize(children[rank]), NCCL_IN_PROGRESS);
        OK(fixture_wait_result(children[rank]));
        OK(ncclCommDestroy(children[rank]));
    }
    require_working(comms, JOB_RANKS);
}

static void name_a_free_port(void)
{
    char place[32];
    snprintf(place, sizeof place, "localhost:%d", ports_reserve(1));
    setenv("NCCL_COMM_ID", place, 1);
}

Test(nccl_comm_init, with_nccl_comm_id_each_rank_makes_its_own_id_for_each_communicator)
{
    nccl_comm *second[JOB_RANKS];
    nccl_id ids[JOB_RANKS];
    name_a_free_port();
    EACH_RANK (rank)
        OK(ncclGetUniqueId(&ids[rank]));
    IN_ONE_GROUP(ncclCommInitRank(&comms[2 - rank], JOB_RANKS, ids[rank], 2 - rank));
    IN_ONE_GROUP(ncclCommInitRank(&second[rank], JOB_RANKS, ids[rank], rank));
    require_working(comms, JOB_RANKS);
    require_working(second, JOB_RANKS);
    IN_ONE_GROUP(ncclCommDestroy(second[rank]));
    setenv("NCCL_COMM_ID", "nowhere", 1);
    REFUSED(NCCL_INVALID_ARGUMENT, "NCCL_COMM_ID must be HOST:PORT", ncclGetUniqueId(ids));
}

Test(nccl_comm_init, with_nccl_comm_id_an_abort_ends_the_wait_for_any_rank)
{
    nccl_id id;
    nccl_config config = fixture_config();
    config.blocking = 0;
    setenv("MUSTER_TIMEOUT", "600", 1);
    name_a_free_port();
    OK(ncclGetUniqueId(&id));
    for (int rank = 1; rank >= 0; rank--) {
        nccl_comm *alone = NULL;
        cr_assert_eq(ncclCommInitRankConfig(&alone, 2, id, rank, &config), NCCL_IN_PROGRESS);
        clock_sleep(50 * NS_PER_MS);
        OK(ncclCommAbort(alone));
    }
}

Test(nccl_comm_init, the_properties_say_that_there_is_no_device_api)
{
    struct {
        nccl_properties known;
        bool features[32], beyond;
    } all;
    memset(&all, 1, sizeof all);
    fixture_init_comms();
    REFUSED(NCCL_INVALID_ARGUMENT, "INITIALIZER", ncclCommQueryProperties(comms[2], &all.known));
    all.known.size = sizeof all.known + sizeof all.features;
    all.known.magic = NCCL_CONFIG_MAGIC;
    OK(ncclCommQueryProperties(comms[2], &all.known));
    cr_assert(all.known.rank == 2 && all.known.ranks == JOB_RANKS);
    cr_assert(!memchr(all.features, 1, sizeof all.features) && all.beyond);
}

Test(nccl_comm_init, a_rank_that_never_comes_is_named)
{
    nccl_id id;
    nccl_config config = fixture_config();
    config.blocking = 0;
    setenv("MUSTER_TIMEOUT", "0.5", 1);
    OK(ncclGetUniqueId(&id));
    cr_assert_eq(ncclCommInitRankConfig(&comms[0], 2, id, 0, &config), NCCL_IN_PROGRESS);
    REFUSED(NCCL_REMOTE_ERROR, "rank 1", fixture_wait_result(comms[0]));
}

Test(nccl_comm_init, splits_follow_colours_and_keys_and_leave_out_the_colourless)
{
    nccl_comm *pairs[JOB_RANKS], *reversed[JOB_RANKS];
    fixture_init_comms();
    OK(ncclGroupStart());
    IN_ONE_GROUP(ncclCommSplit(comms[rank], rank == 1 ? NCCL_NO_COLOR : 7, 0, &pairs[rank], NULL));
    IN_ONE_GROUP(ncclCommSplit(comms[rank], 0, -rank, &reversed[2 - rank], NULL));
    OK(ncclGroupEnd());
    cr_assert_null(pairs[1]);
    require_working((nccl_comm *[]){pairs[0], pairs[2]}, 2);
    require_working(reversed, JOB_RANKS);
    require_working(comms, JOB_RANKS);
    IN_ONE_GROUP(ncclCommDestroy(pairs[rank]));
    IN_ONE_GROUP(ncclCommDestroy(reversed[rank]));
}

Test(nccl_comm_init, shrinking_leaves_the_parent_working_and_says_when_it_cannot_be_done_again)
{
    nccl_comm *pair[2], *again = NULL;
    fixture_init_comms();
    OK(ncclGroupStart());
    OK(ncclCommShrink(comms[0], (int[]){1}, 1, &pair[0], NULL, 0));
    OK(ncclCommShrink(comms[2], (int[]){1}, 1, &pair[1], NULL, 0));
    OK(ncclGroupEnd());
    require_working(pair, 2);
    require_working(comms, JOB_RANKS);
    REFUSED(NCCL_INVALID_USAGE, "shrunk once",
            ncclCommShrink(comms[0], (int[]){1}, 1, &again, NULL, 0));
    OK(ncclCommDestroy(again));
    REFUSED(NCCL_INVALID_ARGUMENT, "cannot exclude 0",
            ncclCommShrink(comms[0], (int[]){0}, 1, &again, NULL, 0));
    OK(ncclCommDestroy(pair[0]));
    OK(ncclCommDestroy(pair[1]));
}

Test(nccl_comm_init, bad_input_is_refused_with_its_cause)
{
    nccl_id id = {{0}};
    nccl_config config = fixture_config();
    REFUSED(NCCL_INVALID_ARGUMENT, "no rank 2", ncclCommInitRank(&comms[0], 2, id, 2));
    REFUSED(NCCL_INVALID_ARGUMENT, "1 to 16384", ncclCommInitRank(&comms[0], 16385, id, 0));
    REFUSED(NCCL_INVALID_USAGE, "id was not made", ncclCommInitRank(&comms[0], 1, id, 0));
    config.min_ctas = 4;
    config.max_ctas = 2;
    REFUSED(NCCL_INVALID_ARGUMENT, "maxCTAs", ncclCommInitRankConfig(&comms[0], 1, id, 0, &config));
    config.magic = 0;
    REFUSED(NCCL_INVALID_ARGUMENT, "INITIALIZER",
            ncclCommInitRankConfig(&comms[0], 1, id, 0, &config));
    setenv("MUSTER_TIMEOUT", "soon", 1);
    REFUSED(NCCL_INVALID_ARGUMENT, "MUSTER_TIMEOUT", ncclCommInitAll(comms, JOB_RANKS, NULL));
}

Test(nccl_comm_init, only_none_silences_the_warnings)
{
    static const char *const values[] = {"NONE", "none", "WARNING", "1", "VERSION"};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        struct local_settings local;
        setenv("NCCL_DEBUG", values[i], 1);
        cr_assert_eq(process_settings_local(&local, NULL), MUSTER_OK);
        cr_expect_eq(local.debug, i < 2 ? LOG_NONE : LOG_WARN, "%s", values[i]);
    }
}
