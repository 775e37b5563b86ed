/* The verbs provider alone, over Soft-RoCE. */
#include "common/clock.h"
#include "tests/transport/net/verbs/pair_fixture_verbs.h"
#include "tests/transport/net/verbs/rxe_vm.h"

TestSuite(rdma_provider, .timeout = 120);

static struct verbs_end ends[2];
static struct test_conn conns[2];

static void connect_rail(int rail)
{
    require_rxe_vm();
    end_start(&ends[0], "rxe_a");
    end_start(&ends[1], "rxe_b");
    test_conns_connect(conns, ends, rail);
}

static void close_all(void)
{
    test_conns_close(conns);
    end_close(&ends[0]);
    end_close(&ends[1]);
}

Test(rdma_provider, frames_cross_both_ways_between_ports_found_by_their_routable_gids)
{
    connect_rail(1);
    cr_assert_eq(ends[0].provider->nic_count, 2);
    REQUIRE_TEXT(end_log(&ends[0]), "using rxe_a1:1: RoCE, GID 1 (10.0.1.1/24), MTU 4096");
    REQUIRE_TEXT(end_log(&ends[0]), "passing over rxe_b0: left out by NCCL_IB_HCA");
    test_conns_exchange(conns, 600, 600);
    test_conns_exchange(conns, 300, 0);
    close_all();
}

Test(rdma_provider, a_port_that_goes_down_is_reported_and_works_again_after_its_repair)
{
    connect_rail(0);
    test_conns_exchange(conns, 20, 20);
    rxe_cut('a', 0, RXE_NIC_DOWN);
    ends_await(ends, &ends[0].downs, 1);
    test_conns_close(conns);
    cr_assert_neq(test_conn_open(&conns[0], &ends[0], 0), MUSTER_OK);
    REQUIRE_TEXT(ends[0].error.text, "rxe_a0:1: port down");

    rxe_repair('a', 0);
    ends_await(ends, &ends[0].ups, 1);
    test_conns_connect(conns, ends, 0);
    test_conns_exchange(conns, 50, 50);
    close_all();
}

Test(rdma_provider, a_frame_can_arrive_although_its_sender_sees_the_conn_break)
{
    setenv("NCCL_IB_TIMEOUT", "15", 1);
    setenv("NCCL_IB_RETRY_CNT", "2", 1);
    connect_rail(0);
    test_conns_exchange(conns, 20, 20);
    rxe_cut('a', 0, RXE_LOST_ACKS);
    test_conn_send(&conns[0], 21);
    cr_assert(net_provider_verbs.push(conns[0].net_conn));
    ends_await(ends, &conns[0].breaks, 1);
    REQUIRE_TEXT(conns[0].cause, "retry counter exceeded");
    cr_assert_eq(conns[1].arrived, 21);
    close_all();
}

Test(rdma_provider, nothing_lands_after_a_conn_is_closed)
{
    setenv("NCCL_IB_TIMEOUT", "15", 1);
    setenv("NCCL_IB_RETRY_CNT", "2", 1);
    connect_rail(0);
    net_provider_verbs.conn_close(conns[1].net_conn);
    conns[1].net_conn = NULL;
    test_conn_send(&conns[0], 20);
    cr_assert(net_provider_verbs.push(conns[0].net_conn));
    ends_await(ends, &conns[0].breaks, 1);
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        const char *bytes = ends[1].regions[kind].start;
        cr_assert(bytes[0] == 0 && memcmp(bytes, bytes + 1, FIXTURE_REGION_BYTES - 1) == 0);
    }
    cr_assert_eq(conns[1].arrived, 0);
    close_all();
}

/* Host memory that is said to be a GPU's runs the real loopback read. */
Test(rdma_provider, the_flush_works_on_a_real_queue_pair, .fini = temp_folder_remove)
{
    require_rxe_vm();
    struct verbs_library library;
    end_start(&ends[0], "rxe_a0");
    end_start(&ends[1], "rxe_b0");
    net_provider_verbs.close(ends[1].provider);
    REQUIRE_OK(&ends[1], verbs_library_load(&library, "libibverbs.so.1", &ends[1].error));
    fake_load_peermem();
    library.sysfs = fake_library().sysfs;
    REQUIRE_OK(&ends[1], verbs_open(&ends[1].provider, &library, &ends[1].settings, &ends[1].log,
                                    &ends[1].error));
    ends[1].regions[REGION_DATA].on_gpu = true;
    fake.gpu_visible = fake.gpu_written = ends[1].regions[REGION_DATA].start;
    REQUIRE_OK(&ends[1], end_reg_mr(&ends[1]));
    test_conns_connect(conns, ends, 0);
    test_conns_exchange(conns, 200, 50);
    close_all();
}
