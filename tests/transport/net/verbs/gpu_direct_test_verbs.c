/* GPUDirect's decisions and the order of its calls, over the fake library. */
#include <errno.h>

#include "tests/transport/net/verbs/pair_fixture_verbs.h"
#include "transport/net/verbs/internal_verbs.h"

TestSuite(verbs_gpu_direct, .timeout = 60, .fini = temp_folder_remove);

/* The first end has the GPU. */
static struct verbs_end ends[2];
static struct test_conn conns[2];

static void open_ends(bool nic_has_dma_buf, int dma_buf)
{
    fake_add_infiniband("a0")->has_dma_buf = nic_has_dma_buf;
    fake_add_infiniband("b0");
    end_start(&ends[1], "b");
    REQUIRE_OK(&ends[0], end_open(&ends[0], "a"));
    ends[0].regions[REGION_DATA] = (struct net_region){
        fake_add_gpu(FIXTURE_REGION_BYTES), FIXTURE_REGION_BYTES, true, .dma_buf = dma_buf};
}

static void connect_ends(void)
{
    open_ends(true, FAKE_DMA_BUF);
    REQUIRE_OK(&ends[0], end_reg_mr(&ends[0]));
    test_conns_connect(conns, ends, 0);
}

static void close_all(void)
{
    test_conns_close(conns);
    end_close(&ends[0]);
    end_close(&ends[1]);
    cr_assert_eq(fake.live, 0);
}

static bool reaches(enum pci_distance distance, bool gpu_has_dma_buf)
{
    return net_provider_verbs.reaches_gpu(ends[0].provider, 0, distance, gpu_has_dma_buf,
                                          &ends[0].error);
}

static void require_registration(bool by_dma_buf)
{
    REQUIRE_OK(&ends[0], end_reg_mr(&ends[0]));
    const struct fake_mr *key = fake.mrs[fake.last_lkey];
    cr_assert(key->mr.addr == fake.gpu && key->by_dma_buf == by_dma_buf);
    cr_assert(key->access & IBV_ACCESS_RELAXED_ORDERING);
    REQUIRE_TEXT(end_log(&ends[0]), by_dma_buf ? "memory by dma-buf" : "memory by peermem");
}

/* Until the frames that are under way have arrived, or wait for a flush. */
static void poll_both_ends(void)
{
    while (end_poll(&ends[0]))
        continue;
}

Test(verbs_gpu_direct, the_level_limits_the_distance)
{
    open_ends(true, FAKE_DMA_BUF);
    cr_assert(reaches(PCI_PIX, true) && reaches(PCI_PXB, true) && !reaches(PCI_PHB, true));
    REQUIRE_TEXT(ends[0].error.text,
                 "a0:1 is at distance PHB from the GPU, and NCCL_NET_GDR_LEVEL is PXB");
    REQUIRE_TEXT(ends[0].error.text, "set NCCL_NET_GDR_LEVEL=PHB");
    ends[0].settings.gdr_level = PCI_SYS;
    cr_assert(reaches(PCI_SYS, true));
    ends[0].settings.gdr_level = PCI_LOC;
    cr_assert(!reaches(PCI_LOC, true) && !reaches(PCI_PIX, true));
    REQUIRE_TEXT(ends[0].error.text, "NCCL_NET_GDR_LEVEL is LOC");
    close_all();
}

Test(verbs_gpu_direct, a_gpu_without_dma_buf_needs_peermem)
{
    open_ends(true, -1);
    cr_assert_not(reaches(PCI_PIX, false));
    REQUIRE_TEXT(ends[0].error.text, "peermem is not loaded, and the GPU's driver has no dma-buf");
    fake_load_peermem();
    cr_assert(reaches(PCI_PIX, false));
    require_registration(false);
    close_all();
}

Test(verbs_gpu_direct, a_nic_without_dma_buf_needs_peermem)
{
    open_ends(false, FAKE_DMA_BUF);
    cr_assert_not(reaches(PCI_PIX, true));
    cr_assert_eq(end_reg_mr(&ends[0]), MUSTER_UNSUPPORTED);
    REQUIRE_TEXT(ends[0].error.text, "peermem is not loaded, and a0:1 has no dma-buf");
    fake_load_peermem();
    require_registration(false);
    close_all();
}

Test(verbs_gpu_direct, dma_buf_comes_first_and_peermem_is_the_fallback)
{
    open_ends(true, FAKE_DMA_BUF);
    fake_load_peermem();
    require_registration(true);
    fake_fail("reg_dmabuf_mr", 0, 1, EINVAL);
    require_registration(false);
    REQUIRE_TEXT(end_log(&ends[0]), "a0:1 refuses the dma-buf (Invalid argument)");
    close_all();
}

Test(verbs_gpu_direct, dma_buf_can_be_turned_off)
{
    setenv("NCCL_DMABUF_ENABLE", "0", 1);
    open_ends(true, FAKE_DMA_BUF);
    cr_assert_not(reaches(PCI_PIX, true));
    REQUIRE_TEXT(ends[0].error.text, "peermem is not loaded, and NCCL_DMABUF_ENABLE is 0");
    fake_load_peermem();
    require_registration(false);
    close_all();
}

Test(verbs_gpu_direct, relaxed_ordering_can_be_turned_off)
{
    setenv("NCCL_IB_PCI_RELAXED_ORDERING", "0", 1);
    connect_ends();
    for (uint32_t key = 1; key <= fake.last_lkey; key++)
        cr_assert_not(fake.mrs[key]->access & IBV_ACCESS_RELAXED_ORDERING);
    test_conns_exchange(conns, 20, 20);
    close_all();
}

Test(verbs_gpu_direct, host_memory_can_take_the_place_of_refused_gpu_memory_and_needs_no_flush)
{
    open_ends(true, FAKE_DMA_BUF);
    fake_fail("reg_dmabuf_mr", 0, 1, EINVAL);
    cr_assert_eq(end_reg_mr(&ends[0]), MUSTER_DEVICE);
    REQUIRE_TEXT(ends[0].error.text,
                 "a0:1 cannot register GPU memory by dma-buf: Invalid argument");
    ends[0].regions[REGION_DATA] = (struct net_region){0};
    REQUIRE_OK(&ends[0], end_reg_mr(&ends[0]));
    test_conns_connect(conns, ends, 0);
    test_conns_exchange(conns, 100, 100);
    cr_assert_eq(fake.reads, 0);
    close_all();
}

Test(verbs_gpu_direct, a_standby_port_may_refuse_gpu_memory_and_then_opens_no_conn)
{
    fake_add_roce("a1", "::ffff:192.0.2.1");
    open_ends(true, FAKE_DMA_BUF);
    cr_assert_eq(end_reg_mr(&ends[0]), MUSTER_UNSUPPORTED);
    ends[0].provider->standby_nics = 2;
    REQUIRE_OK(&ends[0], end_reg_mr(&ends[0]));
    cr_assert_eq(ends[0].provider->refused, 2);
    cr_assert_eq(test_conn_open(&conns[0], &ends[0], 1), MUSTER_DEVICE);
    test_conns_connect(conns, ends, 0);
    test_conns_exchange(conns, 50, 50);
    close_all();
}

static bool never_copy(void *context, char *to, const char *from, uint32_t bytes)
{
    (void)context, (void)to, (void)from, (void)bytes;
    cr_assert_fail("the mirror was copied");
    return false;
}

static void add_mirror(uint32_t distant_nics)
{
    static char mirror[FIXTURE_REGION_BYTES];
    ends[0].regions[REGION_DATA].mirror = (struct net_mirror){mirror, never_copy, NULL};
    ends[0].provider->standby_nics = ends[0].provider->distant_nics = distant_nics;
}

Test(verbs_gpu_direct, if_one_distant_port_refuses_the_mirror_then_none_keeps_it_locked)
{
    fake_add_infiniband("a1");
    fake_add_infiniband("a2");
    open_ends(true, FAKE_DMA_BUF);
    add_mirror(6);
    fake_fail("reg_mr", 3 + 1, 1, ENOMEM); /* after the control region of each port */
    REQUIRE_OK(&ends[0], end_reg_mr(&ends[0]));
    const struct verbs_port *ports = ((struct verbs_provider *)ends[0].provider)->ports;
    cr_assert(ends[0].provider->refused == 6 && !ports[1].mrs[REGION_DATA]);
    REQUIRE_TEXT(end_log(&ends[0]), "no distant NIC will stand by: a2:1 cannot register memory");
    test_conns_connect(conns, ends, 0);
    test_conns_exchange(conns, 50, 50);
    close_all();
}

Test(verbs_gpu_direct, a_copy_from_the_mirror_never_leaves_the_range)
{
    open_ends(true, FAKE_DMA_BUF);
    add_mirror(1);
    REQUIRE_OK(&ends[0], end_reg_mr(&ends[0]));
    const uint64_t bad[][2] = {{ends[0].range.bytes[REGION_DATA] + 1, 1}, {1, 2}, {1, 0}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        if (i > 0)
            test_conns_close(conns);
        test_conns_connect(conns, ends, 0);
        cr_assert(net_provider_verbs.send(conns[1].net_conn, &(struct net_frame){0}));
        ((struct verbs_conn *)conns[1].net_conn)->memory->out[0] =
            (struct verbs_ring_entry){.data_end = bad[i][0], .data_bytes = bad[i][1]};
        net_provider_verbs.push(conns[1].net_conn);
        ends_await(ends, &conns[0].breaks, 1);
        REQUIRE_TEXT(conns[0].cause, "outside its remote range");
    }
    close_all();
}

Test(verbs_gpu_direct, bytes_are_visible_to_the_gpu_when_their_frame_arrives)
{
    connect_ends();
    test_conns_exchange(conns, 300, 0);
    cr_assert_eq(fake.reads, 0, "sending needs no flush");
    test_conns_exchange(conns, 1500, 1500);
    cr_assert_gt(fake.reads, 0);
    close_all();
}

Test(verbs_gpu_direct, one_flush_covers_a_burst_but_no_frame_that_completes_later)
{
    connect_ends();
    fake.holds_reads = true;
    test_conn_send(&conns[1], VERBS_WINDOW / 2);
    net_provider_verbs.push(conns[1].net_conn);
    poll_both_ends();
    test_conn_send(&conns[1], VERBS_WINDOW);
    net_provider_verbs.push(conns[1].net_conn);
    poll_both_ends();
    cr_assert_lt(conns[0].arrived, VERBS_WINDOW / 2);
    fake.holds_reads = false;
    poll_both_ends();
    cr_assert(conns[0].arrived == VERBS_WINDOW && fake.reads == 2);
    close_all();
}

Test(verbs_gpu_direct, a_failed_flush_breaks_the_conn_and_withholds_its_frames)
{
    connect_ends();
    fake.read_status = IBV_WC_REM_ACCESS_ERR;
    test_conn_send(&conns[1], VERBS_WINDOW);
    net_provider_verbs.push(conns[1].net_conn);
    ends_await(ends, &conns[0].breaks, 1);
    REQUIRE_TEXT(conns[0].cause, "GPU flush: ");
    cr_assert_lt(conns[0].arrived, VERBS_WINDOW);

    fake.read_status = IBV_WC_SUCCESS;
    test_conns_close(conns);
    test_conns_connect(conns, ends, 0);
    test_conns_exchange(conns, 50, 50);
    close_all();
}

Test(verbs_gpu_direct, a_flush_never_reads_outside_the_range)
{
    connect_ends();
    const struct net_frame empty = {0};
    cr_assert(net_provider_verbs.send(conns[1].net_conn, &empty));
    ((struct verbs_conn *)conns[1].net_conn)->memory->out[0].data_end =
        ends[0].range.bytes[REGION_DATA] + 1;
    net_provider_verbs.push(conns[1].net_conn);
    ends_await(ends, &conns[0].breaks, 1);
    REQUIRE_TEXT(conns[0].cause, "outside its remote range");
    cr_assert_eq(fake.reads, 0);
    close_all();
}

Test(verbs_gpu_direct, the_conns_of_a_bonded_port_take_its_physical_ports_in_turn)
{
    struct test_conn more[4][2];
    int on_second_port = 0;
    open_ends(true, FAKE_DMA_BUF);
    fake.devices[0].bonded_ports = 2;
    REQUIRE_OK(&ends[0], end_reg_mr(&ends[0]));
    for (int i = 0; i < 4; i++) {
        test_conns_connect(more[i], ends, 0);
        const struct verbs_conn *conn = (struct verbs_conn *)more[i][0].net_conn;
        on_second_port += ((struct fake_qp *)conn->qp)->physical_port;
    }
    cr_assert_eq(on_second_port, 2);
    for (int i = 0; i < 4; i++) {
        test_conns_exchange(more[i], 0, 20);
        test_conns_close(more[i]);
    }
    close_all();
}

static void send_burst(struct test_conn *conn)
{
    test_conn_send(conn, 20);
    net_provider_verbs.push(conn->net_conn);
    poll_both_ends();
}

Test(verbs_gpu_direct, the_flush_of_a_closed_conn_does_not_count_for_the_next_conn_in_its_place)
{
    connect_ends();
    const struct net_conn *place = conns[0].net_conn;
    fake.holds_reads = true;
    send_burst(&conns[1]);
    for (int i = 0; i < 2; i++) {
        test_conns_close(conns);
        for (int polls = 0; polls < VERBS_RECEIVE_DEPTH; polls++)
            end_poll(&ends[0]);
        test_conns_connect(conns, ends, 0);
    }
    cr_assert_eq(conns[0].net_conn, place);
    send_burst(&conns[1]);

    /* Only the closed conn's read completes. */
    struct fake_qp *flush_qp = (struct fake_qp *)((struct verbs_conn *)place)->flush_qp->qp;
    cr_assert_eq(flush_qp->posted--, 2);
    fake.holds_reads = false;
    poll_both_ends();
    cr_assert(fake.reads == 1 && conns[0].arrived < 20);
    flush_qp->posted++;
    poll_both_ends();
    cr_assert_eq(conns[0].arrived, 20);
    close_all();
}

Test(verbs_gpu_direct, a_port_that_was_down_or_has_a_new_address_gets_a_new_flush_qp)
{
    connect_ends();
    fake_fail_qp((struct fake_qp *)((struct verbs_conn *)conns[0].net_conn)->flush_qp->qp,
                 IBV_WC_WR_FLUSH_ERR);
    fake_raise(&fake.devices[0], IBV_EVENT_PORT_ERR, 1);
    ends_await(ends, &ends[0].downs, 1);
    for (int i = 0; i < 2; i++) {
        test_conns_close(conns);
        fake.devices[0].ports[0].attributes.lid += i * 10;
        test_conns_connect(conns, ends, 0);
        test_conns_exchange(conns, 0, 20);
    }
    close_all();
}
