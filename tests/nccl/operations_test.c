/* What NCCL's operations compute, and what they refuse. */
#include "tests/nccl/nccl_fixture.h"

TestSuite(nccl_operations, .timeout = 120, .init = fixture_in_host_memory,
          .fini = fixture_clean_up);
TestSuite(gpu_nccl_operations, .timeout = 120, .init = fixture_on_gpu, .fini = fixture_clean_up);

#define ON_BOTH(name)               \
    static void name(void);         \
    Test(nccl_operations, name)     \
    {                               \
        name();                     \
    }                               \
    Test(gpu_nccl_operations, name) \
    {                               \
        name();                     \
    }                               \
    static void name(void)

enum { SHARD = 1001, WHOLE = JOB_RANKS * SHARD, LARGE = 1 << 20 };

static int32_t *in[JOB_RANKS], *out[JOB_RANKS];

/* Element i of rank r is r * SHARD + i, so that a sum is WHOLE + 3 i. */
static void open_with_numbers(size_t count)
{
    fixture_init_comms();
    EACH_RANK (rank) {
        in[rank] = fixture_new_series(count, rank * SHARD, 1);
        out[rank] = fixture_new_series(count, -1, 0);
    }
}

ON_BOTH(reductions_give_their_results)
{
    open_with_numbers(WHOLE);
    IN_ONE_GROUP(ncclAllReduce(in[rank], out[rank], WHOLE, INT, SUM, comms[rank], streams[rank]));
    fixture_require_series(out[1], WHOLE, WHOLE, 3);
    IN_ONE_GROUP(
        ncclAllReduce(in[rank], out[rank], WHOLE, INT, MUSTER_AVG, comms[rank], streams[rank]));
    fixture_require_series(out[0], WHOLE, SHARD, 1);
    IN_ONE_GROUP(
        ncclReduceScatter(in[rank], out[rank], SHARD, INT, SUM, comms[rank], streams[rank]));
    fixture_require_series(out[2], SHARD, WHOLE + 6 * SHARD, 3);
    IN_ONE_GROUP(ncclReduce(in[rank], rank == 1 ? out[1] : NULL, WHOLE, INT, MUSTER_MAX, 1,
                            comms[rank], streams[rank]));
    fixture_require_series(out[1], WHOLE, 2 * SHARD, 1);
}

ON_BOTH(the_other_collectives_move_elements_to_their_places)
{
    open_with_numbers(WHOLE);
    IN_ONE_GROUP(ncclAllGather(in[rank], out[rank], SHARD, INT, comms[rank], streams[rank]));
    fixture_require_series(out[0], WHOLE, 0, 1);
    IN_ONE_GROUP(ncclAlltoAll(in[rank], out[rank], SHARD, INT, comms[rank], streams[rank]));
    fixture_require_series(out[2], WHOLE, 2 * SHARD, 1);
    IN_ONE_GROUP(ncclGather(in[rank], out[rank], SHARD, INT, 2, comms[rank], streams[rank]));
    fixture_require_series(out[2], WHOLE, 0, 1);
    IN_ONE_GROUP(ncclScatter(in[rank], out[rank], SHARD, INT, 2, comms[rank], streams[rank]));
    fixture_require_series(out[1], SHARD, 3 * SHARD, 1);
    IN_ONE_GROUP(ncclBroadcast(in[rank], out[rank], WHOLE, INT, 1, comms[rank], streams[rank]));
    fixture_require_series(out[0], WHOLE, SHARD, 1);
    IN_ONE_GROUP(ncclBcast(in[rank], WHOLE, INT, 2, comms[rank], streams[rank]));
    fixture_require_series(in[0], WHOLE, 2 * SHARD, 1);
}

ON_BOTH(nested_groups_run_at_the_outermost_end)
{
    open_with_numbers(LARGE);
    OK(ncclGroupStart());
    IN_ONE_GROUP(
        ncclSend(in[rank], LARGE, INT, (rank + 1) % JOB_RANKS, comms[rank], streams[rank]));
    IN_ONE_GROUP(
        ncclRecv(out[rank], LARGE, INT, (rank + 2) % JOB_RANKS, comms[rank], streams[rank]));
    fixture_require_series(out[0], LARGE, -1, 0);
    OK(ncclGroupEnd());
    fixture_require_series(out[0], LARGE, 2 * SHARD, 1);
    REFUSED(NCCL_INVALID_USAGE, "no ncclGroupStart", ncclGroupEnd());
}

/* Rank r multiplies by r + 1, in every protocol; the last time in windows. */
static void require_scaled_sums(const nccl_op *ops, int32_t factor)
{
    nccl_window *windows[JOB_RANKS][2];
    for (size_t count = 4; count <= LARGE; count *= 8) {
        IN_ONE_GROUP(
            ncclAllReduce(in[rank], out[rank], count, INT, ops[rank], comms[rank], streams[rank]));
        fixture_require_series(out[2], count, factor * 8 * SHARD, factor * 6);
    }
    OK(ncclGroupStart());
    IN_ONE_GROUP(ncclCommWindowRegister(comms[rank], in[rank], sizeof(int32_t[LARGE]),
                                        &windows[rank][0], 1));
    IN_ONE_GROUP(ncclCommWindowRegister(comms[rank], out[rank], sizeof(int32_t[LARGE]),
                                        &windows[rank][1], 0));
    OK(ncclGroupEnd());
    fixture_set_series(out[0], LARGE, -1, 0);
    IN_ONE_GROUP(
        ncclAllReduce(in[rank], out[rank], LARGE, INT, ops[rank], comms[rank], streams[rank]));
    fixture_require_series(out[0], LARGE, factor * 8 * SHARD, factor * 6);
    for (int i = 0; i < 2; i++)
        IN_ONE_GROUP(ncclCommWindowDeregister(comms[rank], windows[rank][i]));
    REFUSED(NCCL_INVALID_ARGUMENT, "no such", ncclCommWindowDeregister(comms[0], windows[0][0]));
}

ON_BOTH(a_scalar_is_read_at_creation_or_at_the_run_as_its_residence_says)
{
    nccl_op at_once[JOB_RANKS], later[JOB_RANKS];
    int32_t *scalars[JOB_RANKS];
    open_with_numbers(LARGE);
    EACH_RANK (rank) {
        scalars[rank] = fixture_new_series(1, 0, 0);
        OK(ncclRedOpCreatePreMulSum(&at_once[rank], &(int32_t){rank + 1}, INT,
                                    NCCL_SCALAR_HOST_IMMEDIATE, comms[rank]));
        OK(ncclRedOpCreatePreMulSum(&later[rank], scalars[rank], INT, NCCL_SCALAR_DEVICE,
                                    comms[rank]));
        fixture_set_series(scalars[rank], 1, -300 * (rank + 1), 0);
    }
    require_scaled_sums(later, -300);
    require_scaled_sums(at_once, 1);
    REFUSED(NCCL_INVALID_ARGUMENT, "made for int32, not float",
            ncclAllReduce(in[0], out[0], 1, MUSTER_FLOAT, later[0], comms[0], streams[0]));
    OK(ncclRedOpDestroy(later[0], comms[0]));
    REFUSED(NCCL_INVALID_ARGUMENT, "no operator", ncclRedOpDestroy(later[0], comms[0]));
    REFUSED(NCCL_INVALID_ARGUMENT, "no operator",
            ncclAllReduce(in[0], out[0], 1, INT, later[0], comms[0], streams[0]));
}

Test(nccl_operations, a_refused_call_cancels_its_group_and_leaves_the_communicators_usable)
{
    open_with_numbers(WHOLE);
    for (int bad = 0; bad < 3; bad++) {
        OK(ncclGroupStart());
        IN_ONE_GROUP(ncclAllReduce(in[rank], out[rank], WHOLE, INT, SUM, comms[rank], NULL));
        if (bad == 0)
            REFUSED(NCCL_INVALID_ARGUMENT, "no type", ncclSend(in[0], 1, 12, 1, comms[0], NULL));
        if (bad == 1)
            REFUSED(NCCL_INVALID_ARGUMENT, "no root 3",
                    ncclBcast(in[1], 1, INT, 3, comms[1], NULL));
        if (bad == 2)
            REFUSED(NCCL_INVALID_USAGE, "not supported", ncclGroupSimulateEnd(NULL));
        else
            cr_assert_eq(ncclGroupEnd(), NCCL_INVALID_ARGUMENT);
        fixture_require_series(out[2], WHOLE, -1, 0);
    }
    IN_ONE_GROUP(ncclAllReduce(in[rank], out[rank], WHOLE, INT, SUM, comms[rank], NULL));
    fixture_require_series(out[2], WHOLE, WHOLE, 3);
}

Test(nccl_operations, handles_that_are_not_ours_or_no_longer_are_refused)
{
    uint64_t foreign[64] = {0};
    void *registration = NULL;
    open_with_numbers(WHOLE);
    REFUSED(NCCL_INVALID_ARGUMENT, "is NULL", ncclBcast(in[0], 1, INT, 0, NULL, NULL));
    REFUSED(NCCL_INVALID_ARGUMENT, "another NCCL", ncclCommDestroy((nccl_comm *)foreign));
    REFUSED(NCCL_INVALID_ARGUMENT, "not from ncclMemAlloc", ncclMemFree(foreign));
    OK(ncclCommRegister(comms[0], in[0], WHOLE, &registration));
    REFUSED(NCCL_INVALID_ARGUMENT, "no such", ncclCommDeregister(comms[1], registration));
    OK(ncclCommDeregister(comms[0], registration));
    OK(ncclCommFinalize(comms[0]));
    REFUSED(NCCL_INVALID_USAGE, "is finalized", ncclBcast(in[0], 1, INT, 0, comms[0], NULL));
    OK(ncclCommDestroy(comms[0]));
    REFUSED(NCCL_INVALID_ARGUMENT, "is destroyed", ncclCommDestroy(comms[0]));
}
