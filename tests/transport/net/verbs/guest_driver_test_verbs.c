/* The verbs driver alone, over Soft-RoCE. */
#include "common/clock.h"
#include "tests/transport/net/verbs/guest.h"
#include "tests/transport/net/verbs/pair_fixture_verbs.h"

TestSuite(rdma_driver, .timeout = 120);

static struct end ends[2];
static struct lane lanes[2];

static void connect_rail(int rail)
{
    require_guest();
    end_start(&ends[0], "rxe_a");
    end_start(&ends[1], "rxe_b");
    lanes_connect(lanes, ends, rail);
}

static void close_all(void)
{
    lanes_close(lanes);
    end_close(&ends[0]);
    end_close(&ends[1]);
}

Test(rdma_driver, frames_cross_both_ways_between_ports_found_by_their_routable_gids)
{
    connect_rail(1);
    cr_assert_eq(ends[0].driver->nic_count, 2);
    REQUIRE_TEXT(end_log(&ends[0]), "using rxe_a1:1: RoCE, GID 1 (10.0.1.1/24), MTU 4096");
    REQUIRE_TEXT(end_log(&ends[0]), "passing over rxe_b0: left out by NCCL_IB_HCA");
    lanes_exchange(lanes, 600, 600);
    lanes_exchange(lanes, 300, 0);
    close_all();
}

Test(rdma_driver, a_port_that_goes_down_is_reported_and_works_again_after_its_repair)
{
    connect_rail(0);
    lanes_exchange(lanes, 20, 20);
    guest_cut('a', 0, GUEST_NIC_DOWN);
    ends_await(ends, &ends[0].downs, 1);
    lanes_close(lanes);
    cr_assert_neq(lane_open(&lanes[0], &ends[0], 0), MUSTER_OK);
    REQUIRE_TEXT(ends[0].error.text, "rxe_a0:1: port down");

    guest_repair('a', 0);
    ends_await(ends, &ends[0].ups, 1);
    lanes_connect(lanes, ends, 0);
    lanes_exchange(lanes, 50, 50);
    close_all();
}

Test(rdma_driver, a_frame_can_arrive_although_its_sender_sees_the_strand_break)
{
    setenv("NCCL_IB_TIMEOUT", "15", 1);
    setenv("NCCL_IB_RETRY_CNT", "2", 1);
    connect_rail(0);
    lanes_exchange(lanes, 20, 20);
    guest_cut('a', 0, GUEST_LOST_ACKS);
    lane_send(&lanes[0], 21);
    cr_assert(driver_verbs.push(lanes[0].strand));
    ends_await(ends, &lanes[0].breaks, 1);
    REQUIRE_TEXT(lanes[0].cause, "retry counter exceeded");
    cr_assert_eq(lanes[1].arrived, 21);
    close_all();
}

Test(rdma_driver, nothing_lands_after_a_strand_is_closed)
{
    setenv("NCCL_IB_TIMEOUT", "15", 1);
    setenv("NCCL_IB_RETRY_CNT", "2", 1);
    connect_rail(0);
    driver_verbs.strand_close(lanes[1].strand);
    lanes[1].strand = NULL;
    lane_send(&lanes[0], 20);
    cr_assert(driver_verbs.push(lanes[0].strand));
    ends_await(ends, &lanes[0].breaks, 1);
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        const char *bytes = ends[1].regions[kind].start;
        cr_assert(bytes[0] == 0 && memcmp(bytes, bytes + 1, RIG_REGION_BYTES - 1) == 0);
    }
    cr_assert_eq(lanes[1].arrived, 0);
    close_all();
}

/* Host memory that is said to be a GPU's runs the real loopback read. */
Test(rdma_driver, the_flush_works_on_a_real_queue_pair, .fini = folder_remove)
{
    require_guest();
    struct verbs_library library;
    end_start(&ends[0], "rxe_a0");
    end_start(&ends[1], "rxe_b0");
    driver_verbs.close(ends[1].driver);
    REQUIRE_OK(&ends[1], verbs_library_load(&library, "libibverbs.so.1", &ends[1].error));
    fake_load_peermem();
    library.sysfs = fake_library().sysfs;
    REQUIRE_OK(&ends[1], verbs_open(&ends[1].driver, &library, &ends[1].settings, &ends[1].log,
                                    &ends[1].error));
    ends[1].regions[REGION_BULK].on_gpu = true;
    fake.gpu_visible = fake.gpu_written = ends[1].regions[REGION_BULK].start;
    REQUIRE_OK(&ends[1], end_enrol(&ends[1]));
    lanes_connect(lanes, ends, 0);
    lanes_exchange(lanes, 200, 50);
    close_all();
}
