/* Conns of the verbs provider over the fake library: connecting, frames, and failures. */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/net/verbs/pair_fixture_verbs.h"
#include "transport/net/verbs/internal_verbs.h"

static struct verbs_end ends[2];
static struct test_conn conns[2];
static struct fake_device *const near = &fake.devices[0];
static struct fake_device *const far = &fake.devices[1];

static void close_all(void)
{
    test_conns_close(conns);
    end_close(&ends[0]);
    end_close(&ends[1]);
    cr_assert_eq(fake.live, 0);
}

TestSuite(verbs_traffic, .timeout = 60, .fini = temp_folder_remove);

static void add_roce(void)
{
    fake_add_roce("a0", "::ffff:192.0.2.1");
    fake_add_roce("b0", "::ffff:192.0.2.2");
}

static void add_infiniband(void)
{
    fake_add_infiniband("a0");
    fake_add_infiniband("b0");
}

static void connect_ends(void)
{
    end_start(&ends[0], "a");
    end_start(&ends[1], "b");
    test_conns_connect(conns, ends, 0);
}

static void reconnect(void)
{
    test_conns_close(conns);
    test_conns_connect(conns, ends, 0);
}

static struct fake_qp *qp_of(const struct test_conn *conn)
{
    return (struct fake_qp *)((struct verbs_conn *)conn->net_conn)->qp;
}

static void send_and_push(struct test_conn *conn, uint64_t until)
{
    test_conn_send(conn, until);
    net_provider_verbs.push(conn->net_conn);
}

Test(verbs_traffic, frames_arrive_in_order_within_the_depth_of_every_queue)
{
    add_infiniband();
    connect_ends();
    test_conns_exchange(conns, 3000, 3000);
    test_conns_exchange(conns, 3000, 0);
    test_conns_exchange(conns, 10, 3000);
    close_all();
}

Test(verbs_traffic, nics_with_little_or_no_inline_data_work_too)
{
    add_roce();
    near->max_inline = 64;
    far->max_inline = 0;
    connect_ends();
    test_conns_exchange(conns, 500, 500);
    close_all();
}

Test(verbs_traffic, a_burst_takes_one_doorbell_and_few_completions)
{
    add_infiniband();
    connect_ends();
    send_and_push(&conns[0], 1000);
    cr_assert_eq(conns[0].sent, VERBS_WINDOW);
    cr_assert_geq(conns[0].sent, 120, "too few for 800 Gb/s");
    cr_assert(fake.doorbells == 1 && fake.signals <= VERBS_WINDOW / 8 &&
              fake.inlined > VERBS_WINDOW);
    close_all();
}

Test(verbs_traffic, the_settings_reach_a_roce_queue_pair)
{
    setenv("NCCL_IB_TC", "106", 1);
    setenv("NCCL_IB_SL", "3", 1);
    setenv("NCCL_IB_TIMEOUT", "22", 1);
    setenv("NCCL_IB_RETRY_CNT", "5", 1);
    setenv("NCCL_IB_QPS_PER_CONNECTION", "4", 1);
    add_roce();
    far->ports[0].attributes.active_mtu = IBV_MTU_1024;
    connect_ends();
    const struct ibv_qp_attr *set = &qp_of(&conns[0])->attributes;
    cr_assert(set->timeout == 22 && set->retry_cnt == 5 && set->path_mtu == IBV_MTU_1024);
    cr_assert(set->ah_attr.sl == 3 && set->ah_attr.grh.traffic_class == 106);
    cr_assert(set->ah_attr.grh.sgid_index == 3 && set->ah_attr.grh.hop_limit == 255);
    cr_assert_eq(set->qp_access_flags, IBV_ACCESS_REMOTE_WRITE, "peers cannot read");
    cr_assert_eq(ends[0].provider->conns_per_pair, 4);
    test_conns_exchange(conns, 10, 10);
    close_all();
}

Test(verbs_traffic, infiniband_has_a_global_header_only_across_subnets_or_on_demand)
{
    add_infiniband();
    connect_ends();
    cr_assert_not(qp_of(&conns[0])->attributes.ah_attr.is_global);
    far->ports[0].attributes.flags = IBV_QPF_GRH_REQUIRED;
    reconnect();
    cr_assert(qp_of(&conns[0])->attributes.ah_attr.is_global);
    far->ports[0].attributes.flags = 0;
    fake_set_gid(far, 0, "fec0:0:0:1::2", IBV_GID_TYPE_IB);
    reconnect();
    cr_assert(qp_of(&conns[0])->attributes.ah_attr.is_global);
    test_conns_exchange(conns, 10, 10);
    close_all();
}

Test(verbs_traffic, another_infiniband_subnet_is_reached_by_the_flid_in_gid_1)
{
    add_infiniband();
    fake_set_gid(near, 0, "fec0:0:0:1::1", IBV_GID_TYPE_IB);
    fake_set_gid(near, 1, "fec0:0:101:1::1", IBV_GID_TYPE_IB);
    fake_set_gid(far, 0, "fec0:0:0:1::2", IBV_GID_TYPE_IB);
    fake_set_gid(far, 1, "fec0:0:102:1::2", IBV_GID_TYPE_IB);
    connect_ends();
    cr_assert(
        ip_same_subnet(&ends[0].provider->nics[0].address, &ends[1].provider->nics[0].address));
    cr_assert_not(qp_of(&conns[0])->attributes.ah_attr.is_global, "only the leaf switches differ");
    test_conns_exchange(conns, 10, 10);

    fake_set_gid(far, 0, "fec0:0:0:2::2", IBV_GID_TYPE_IB);
    fake_set_gid(far, 1, "fec0:0:202:2::2", IBV_GID_TYPE_IB);
    reconnect();
    const struct ibv_ah_attr *way = &qp_of(&conns[0])->attributes.ah_attr;
    cr_assert(way->is_global && way->dlid == 0x202 && way->grh.sgid_index == 1);
    test_conns_exchange(conns, 10, 10);
    close_all();
}

Test(verbs_traffic, an_unused_gid_1_has_no_flid_whatever_the_subnet_prefix)
{
    add_infiniband();
    fake_set_gid(near, 0, "fd12:3456:c89a:1::1", IBV_GID_TYPE_IB);
    fake_set_gid(near, 1, "fd12:3456:c89a:1::", IBV_GID_TYPE_IB);
    fake_set_gid(far, 0, "fd12:3456:c89a:1::2", IBV_GID_TYPE_IB);
    fake_set_gid(far, 1, "fd12:3456:c89a:1::", IBV_GID_TYPE_IB);
    far->ports[0].attributes.flags = IBV_QPF_GRH_REQUIRED;
    connect_ends();
    const struct ibv_ah_attr *way = &qp_of(&conns[0])->attributes.ah_attr;
    cr_assert(way->is_global && way->grh.sgid_index == 0 && way->grh.dgid.raw[15] == 2);
    test_conns_exchange(conns, 10, 10);
    close_all();
}

static void require_ece(uint32_t options)
{
    reconnect();
    cr_assert_eq(qp_of(&conns[0])->ece_options, options);
    test_conns_exchange(conns, 10, 10);
}

Test(verbs_traffic, both_ends_use_the_ece_options_that_they_share_or_none)
{
    add_roce();
    near->ece = (struct ibv_ece){.vendor_id = 0x15b3, .options = 0x7};
    far->ece = (struct ibv_ece){.vendor_id = 0x15b3, .options = 0xd};
    connect_ends();
    require_ece(0x5);
    cr_assert_eq(qp_of(&conns[0])->ece_wanted, 0x5, "the dialing end sets the answer");
    for (int end = 0; end < 2; end++) {
        struct verbs_library *library = &((struct verbs_provider *)ends[end].provider)->library;
        library->query_ece = NULL;
        library->set_ece = NULL;
        require_ece(0);
        *library = fake_library();
        ends[end].settings.ib_ece = FEATURE_OFF;
        require_ece(0);
        ends[end].settings.ib_ece = FEATURE_AUTO;
    }
    fake_fail("set_ece", 0, 1, EOPNOTSUPP);
    require_ece(0);
    far->ece.vendor_id = 0x14e4;
    require_ece(0);

    struct test_conn conn;
    fake_fail("query_ece", 0, 1, EIO);
    cr_assert_eq(test_conn_open(&conn, &ends[0], 0), MUSTER_DEVICE);
    REQUIRE_TEXT(ends[0].error.text, "NCCL_IB_ECE_ENABLE=0");
    close_all();
}

Test(verbs_traffic, a_repaired_port_keeps_its_address_at_another_index)
{
    add_roce();
    connect_ends();
    fake_set_gid(near, 3, "::ffff:198.51.100.9", IBV_GID_TYPE_ROCE_V2);
    fake_set_gid(near, 6, "::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2);
    reconnect();
    cr_assert_eq(qp_of(&conns[0])->attributes.ah_attr.grh.sgid_index, 6);
    test_conns_exchange(conns, 10, 10);
    close_all();
}

Test(verbs_traffic, queue_pairs_join_the_partition_that_is_asked_for)
{
    setenv("NCCL_IB_PKEY", "0x2", 1);
    fake_add_infiniband("a0")->ports[0].attributes.pkey_tbl_len = 128;
    fake_add_infiniband("b0")->ports[0].attributes.pkey_tbl_len = 128;
    connect_ends();
    cr_assert_eq(qp_of(&conns[0])->attributes.pkey_index, 2);
    close_all();

    setenv("NCCL_IB_PKEY", "0xffff", 1);
    cr_assert_eq(end_open(&ends[0], "a"), MUSTER_DEVICE);
    REQUIRE_TEXT(ends[0].error.text, "NCCL_IB_PKEY is 65535, but must be an index below 128");
}

Test(verbs_traffic, a_peer_whose_address_does_not_resolve_is_tried_again_and_then_named)
{
    add_roce();
    connect_ends();
    test_conns_close(conns);
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(&ends[i], test_conn_open(&conns[i], &ends[i], 0));
    fake_fail("modify_qp", 0, 5, ETIMEDOUT);
    cr_assert_eq(net_provider_verbs.conn_connect(conns[0].net_conn, &conns[1].info, &ends[0].error),
                 MUSTER_TIMEOUT);
    REQUIRE_TEXT(ends[0].error.text, "a0:1 cannot reach 192.0.2.2 from its GID 3 (192.0.2.1)");
    REQUIRE_OK(&ends[0],
               net_provider_verbs.conn_connect(conns[0].net_conn, &conns[1].info, &ends[0].error));
    REQUIRE_OK(&ends[1],
               net_provider_verbs.conn_connect(conns[1].net_conn, &conns[0].info, &ends[1].error));
    close_all();
}

Test(verbs_traffic, impossible_conn_info_is_refused)
{
    add_infiniband();
    connect_ends();
    const struct verbs_conn_info good = ((struct verbs_conn *)conns[1].net_conn)->mine;
    struct verbs_conn_info bad[11];
    for (int i = 0; i < 11; i++)
        bad[i] = good;
    bad[0].magic++;
    bad[1].qp_num = 1 << 24;
    bad[2].psn = 1 << 24;
    bad[3].address.mtu = 6;
    bad[4].address.infiniband = 0;
    bad[5].address.lid = 0;
    bad[6].ring.bytes--;
    bad[7].ranges[REGION_DATA].bytes++;
    bad[8].ranges[REGION_CONTROL].address = UINT64_MAX;
    bad[9].qp_num = 1;
    bad[10].address.flid = 0xc000;
    for (int i = 0; i < 11; i++) {
        struct test_conn conn;
        REQUIRE_OK(&ends[0], test_conn_open(&conn, &ends[0], 0));
        memcpy(conn.info.bytes, &bad[i], sizeof bad[i]);
        cr_assert_eq(net_provider_verbs.conn_connect(conn.net_conn, &conn.info, NULL), MUSTER_PEER,
                     "%d", i);
        net_provider_verbs.conn_close(conn.net_conn);
    }
    close_all();
}

Test(verbs_traffic, no_damaged_conn_info_makes_the_provider_break_a_rule_of_the_library)
{
    add_roce();
    connect_ends();
    int refused = 0;
    for (size_t bit = 0; bit < 8 * sizeof(struct net_conn_info); bit++) {
        struct test_conn conn;
        struct net_conn_info info = conns[1].info;
        info.bytes[bit / 8] ^= 1 << bit % 8;
        REQUIRE_OK(&ends[0], test_conn_open(&conn, &ends[0], 0));
        refused += net_provider_verbs.conn_connect(conn.net_conn, &info, NULL) == MUSTER_PEER;
        net_provider_verbs.conn_close(conn.net_conn);
    }
    cr_assert_geq(refused, 32 + 3 * 64, "the magic number and the three sizes have no spare bit");
    close_all();
}

static uint32_t flipped_bits;

static void flip_bits(struct ibv_wc *completion)
{
    completion->imm_data ^= htonl(flipped_bits);
    completion->byte_len -= !flipped_bits;
}

Test(verbs_traffic, a_damaged_immediate_or_a_short_entry_breaks_the_conn)
{
    add_infiniband();
    connect_ends();
    fake.tamper = flip_bits;
    for (int bit = 0; bit <= 32; bit++) {
        flipped_bits = (uint32_t)(UINT64_C(1) << bit);
        send_and_push(&conns[0], 3);
        ends_await(ends, &conns[1].breaks, 1);
        REQUIRE_TEXT(conns[1].cause, "impossible immediate");
        cr_assert_eq(conns[1].arrived, 0);
        reconnect();
    }
    close_all();
}

Test(verbs_traffic, a_peer_that_overruns_the_ring_breaks_the_conn)
{
    add_infiniband();
    connect_ends();
    send_and_push(&conns[0], VERBS_WINDOW);
    ((struct verbs_conn *)conns[0].net_conn)->state.credited++;
    send_and_push(&conns[0], VERBS_WINDOW + 1);
    ((struct verbs_conn *)conns[1].net_conn)->state.started = false;
    while (end_poll(&ends[1]))
        continue;
    REQUIRE_TEXT(((struct verbs_conn *)conns[1].net_conn)->state.cause, "impossible immediate");
    close_all();
}

Test(verbs_traffic, a_frame_outside_its_range_or_region_is_never_posted)
{
    add_infiniband();
    connect_ends();
    const char *start = ends[0].regions[0].start;
    const struct net_frame frames[] = {
        {.source = start, .offset = ends[0].range.bytes[0] - 1, .length = 2},
        {.source = start, .offset = UINT64_MAX, .length = 2},
        {.source = start + FIXTURE_REGION_BYTES - 1, .length = 2},
        {.source = NULL, .length = 2},
    };
    for (size_t i = 0; i < sizeof frames / sizeof *frames; i++) {
        cr_assert_not(net_provider_verbs.send(conns[0].net_conn, &frames[i]));
        ends_await(ends, &conns[0].breaks, 1);
        reconnect();
    }
    cr_assert_eq(fake.doorbells, 0);
    close_all();
}

Test(verbs_traffic, frames_that_come_before_the_start_wait_for_it)
{
    struct test_conn early[2];
    add_infiniband();
    connect_ends();
    test_conns_join(early, ends, 0);
    test_conn_start(&early[0]);
    send_and_push(&early[0], 5);
    end_poll(&ends[1]);
    cr_assert_eq(early[1].arrived, 0);
    test_conn_start(&early[1]);
    end_poll(&ends[1]);
    cr_assert_eq(early[1].arrived, 5);
    test_conns_close(early);
    close_all();
}

Test(verbs_traffic, a_failure_is_reported_once_and_after_the_frames_before_it)
{
    add_infiniband();
    connect_ends();
    send_and_push(&conns[0], 5);
    end_poll(&ends[0]);
    fake_fail_qp(qp_of(&conns[1]), IBV_WC_RETRY_EXC_ERR);
    ends_await(ends, &conns[1].breaks, 1);
    cr_assert_eq(conns[1].arrived, 5);
    send_and_push(&conns[1], 1);
    cr_assert_eq(conns[1].sent, 0);
    send_and_push(&conns[0], 9);
    ends_await(ends, &conns[0].breaks, 1);
    REQUIRE_TEXT(conns[0].cause, "retries exceeded");
    close_all();
}

Test(verbs_traffic, a_call_that_fails_amid_traffic_breaks_the_conn)
{
    static const char *const calls[] = {"post_send", "post_recv", "poll_cq"};
    add_infiniband();
    connect_ends();
    for (int i = 0; i < 3; i++) {
        send_and_push(&conns[1], 1);
        fake_fail(calls[i], 0, 1, EIO);
        send_and_push(&conns[0], 1);
        ends_await(ends, &conns[0].breaks, 1);
        reconnect();
    }
    close_all();
}

Test(verbs_traffic, the_completions_of_closed_conns_reach_no_other)
{
    add_infiniband();
    connect_ends();
    for (int round = 0; round < 200; round++) {
        send_and_push(&conns[0], 40);
        send_and_push(&conns[1], 40);
        end_poll(&ends[round % 2]);
        reconnect();
        test_conns_exchange(conns, 40, 40);
    }
    cr_assert_lt(fake.last_lkey, 10, "their places are used again");
    close_all();
}

Test(verbs_traffic, closing_stops_a_queue_pair_at_once_and_leaves_its_destruction_to_the_next_open)
{
    add_infiniband();
    connect_ends();
    test_conns_exchange(conns, 10, 10);
    const struct verbs_conn *net_conn = (const struct verbs_conn *)conns[0].net_conn;
    test_conns_close(conns);
    cr_assert(net_conn->qp && net_conn->qp->state == IBV_QPS_ERR);
    test_conns_connect(conns, ends, 0);
    cr_assert_null(net_conn->qp);
    close_all();
}

Test(verbs_traffic, a_thousand_conns_can_fail_at_once)
{
    enum { PEERS = 1000, FULL_QUEUES = 100 /* more than the first two pools hold */ };
    static struct test_conn many[PEERS][2];
    add_infiniband();
    near->attributes.max_cqe = far->attributes.max_cqe = 1 << 17;
    connect_ends();
    for (int i = 0; i < PEERS; i++)
        test_conns_connect(many[i], ends, 0);
    test_conns_exchange(many[PEERS - 1], 100, 100);
    for (int i = 0; i < PEERS; i++) {
        send_and_push(&many[i][0], i < FULL_QUEUES ? 1000 : 1);
        fake_fail_qp(qp_of(&many[i][0]), IBV_WC_RETRY_EXC_ERR);
    }
    for (int i = 0; i < PEERS; i++)
        ends_await(ends, &many[i][0].breaks, 1);
    for (int i = 0; i < PEERS; i++)
        test_conns_close(many[i]);
    test_conns_exchange(conns, 10, 10);
    close_all();
}

static void *open_and_close(void *unused)
{
    for (int i = 0; i < 300; i++) {
        struct net_conn *net_conn = NULL;
        struct net_conn_info info;
        CHECK(!net_provider_verbs.conn_open(ends[0].provider, 0, &ends[0].range, &net_conn, &info,
                                            NULL));
        CHECK(!net_provider_verbs.conn_connect(net_conn, &info, NULL));
        net_provider_verbs.conn_close(net_conn);
    }
    return unused;
}

Test(verbs_traffic, other_threads_open_and_close_conns_amid_traffic)
{
    pthread_t threads[2];
    add_infiniband();
    connect_ends();
    for (int i = 0; i < 2; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, open_and_close, NULL), 0);
    test_conns_exchange(conns, 2000, 2000);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    close_all();
}

Test(verbs_traffic, only_a_silent_nic_counts_as_unacked)
{
    add_infiniband();
    connect_ends();
    send_and_push(&conns[0], 1);
    near->is_cut = true;
    net_provider_verbs.unacked_ns(conns[0].net_conn);
    clock_sleep(5 * NS_PER_MS);
    end_poll(&ends[0]);
    cr_assert_geq(net_provider_verbs.unacked_ns(conns[0].net_conn), 4 * NS_PER_MS);

    /* The peer's process never polls. */
    near->is_cut = false;
    send_and_push(&conns[0], 1000);
    for (int i = 0; i < 2; i++) {
        end_poll(&ends[0]);
        cr_assert_eq(net_provider_verbs.unacked_ns(conns[0].net_conn), 0);
    }
    close_all();
}

Test(verbs_traffic, events_of_the_port_and_the_death_of_the_device_are_reported)
{
    add_infiniband();
    connect_ends();
    struct pollfd news = {ends[0].provider->descriptor, POLLIN, 0};
    cr_assert_eq(poll(&news, 1, 0), 0);
    fake_raise(near, IBV_EVENT_PORT_ERR, 2);
    fake_raise(near, IBV_EVENT_SM_CHANGE, 1);
    fake_raise(near, IBV_EVENT_PORT_ERR, 1);
    fake_raise(near, IBV_EVENT_PORT_ACTIVE, 1);
    cr_assert_eq(poll(&news, 1, 0), 1);
    ends_await(ends, &ends[0].ups, 1);
    cr_assert(ends[0].downs == 1 && conns[0].breaks == 0);

    fake_raise(near, IBV_EVENT_DEVICE_FATAL, 0);
    fake_raise(near, IBV_EVENT_PORT_ACTIVE, 1);
    ends_await(ends, &ends[0].downs, 2);
    cr_assert(ends[0].ups == 1 && conns[0].breaks == 1);
    struct test_conn conn;
    cr_assert_eq(test_conn_open(&conn, &ends[0], 0), MUSTER_DEVICE);
    close_all();
}

static void add_later_range(struct verbs_end *end, struct net_remote_range *later, char *memory)
{
    const struct net_region region = {memory, PADDING_BYTES, .dma_buf = -1, .segment = 1};
    REQUIRE_OK(end, net_provider_verbs.reg_mr(end->provider, REGION_DATA, &region, &end->error));
    *later = (struct net_remote_range){{0, 64}, {0, 64}, .segments = {0, 1}};
    end->range.later[1] = later;
}

Test(verbs_traffic, only_a_device_that_has_failed_may_refuse_a_later_segment)
{
    static _Alignas(PADDING_BYTES) char memory[PADDING_BYTES];
    struct net_region region = {memory, PADDING_BYTES, .dma_buf = -1, .segment = 1};
    add_infiniband();
    connect_ends();
    struct verbs_end *end = &ends[0];
    fake_fail("reg_mr", 0, 3, EIO);
    cr_assert_eq(net_provider_verbs.reg_mr(end->provider, REGION_DATA, &region, &end->error),
                 MUSTER_SYSTEM);

    /* Before the failure has been reported, and afterwards. */
    fake_raise(near, IBV_EVENT_DEVICE_FATAL, 0);
    REQUIRE_OK(end, net_provider_verbs.reg_mr(end->provider, REGION_DATA, &region, &end->error));
    ends_await(ends, &conns[0].breaks, 1);
    region.segment++;
    REQUIRE_OK(end, net_provider_verbs.reg_mr(end->provider, REGION_DATA, &region, &end->error));
    close_all();
}

static void count_arrival(void *count, struct net_conn *conn, const uint64_t words[FRAME_WORDS])
{
    (void)conn, (void)words;
    ++*(int *)count;
}

Test(verbs_traffic, a_later_range_can_be_written_once_both_ends_have_it_and_only_within_it)
{
    static _Alignas(PADDING_BYTES) char memories[2][PADDING_BYTES] = {"later"};
    static struct net_remote_range later[2];
    add_infiniband();
    connect_ends();
    struct net_frame frame = {
        .source = memories[0], .offset = 58, .length = 6, .region = REGION_DATA, .range = 2};
    add_later_range(&ends[0], &later[0], memories[0]);
    test_conns_exchange(conns, 3, 3);
    cr_assert_not(net_provider_verbs.send(conns[0].net_conn, &frame));

    /* The notice must wait, because the window is full. */
    test_conn_send(&conns[1], UINT64_MAX);
    add_later_range(&ends[1], &later[1], memories[1]);
    test_conns_exchange(conns, 3, 3);
    int arrivals = 0;
    cr_assert(net_provider_verbs.send(conns[0].net_conn, &frame) &&
              net_provider_verbs.push(conns[0].net_conn));
    net_provider_verbs.poll(ends[1].provider,
                            &(struct net_provider_events){&arrivals, .arrived = count_arrival});
    cr_assert(arrivals == 1 && strcmp(&memories[1][64 + 58], "later") == 0);

    frame.offset++;
    cr_assert_not(net_provider_verbs.send(conns[0].net_conn, &frame));
    ends_await(ends, &conns[0].breaks, 1);
    REQUIRE_TEXT(conns[0].cause, "outside its region or its remote range");
    close_all();
}

Test(verbs_traffic, the_providers_of_a_process_share_a_device_and_each_gets_its_events)
{
    add_infiniband();
    end_start(&ends[0], "a0");
    fake_raise(near, IBV_EVENT_PORT_ERR, 1);
    end_start(&ends[1], "a0");
    const struct verbs_port *const ports[] = {((struct verbs_provider *)ends[0].provider)->ports,
                                              ((struct verbs_provider *)ends[1].provider)->ports};
    cr_assert(ports[0]->context == ports[1]->context && ports[0]->pd != ports[1]->pd);
    fake_raise(near, IBV_EVENT_PORT_ACTIVE, 1);
    ends_await(ends, &ends[0].ups, 1);
    ends_await(ends, &ends[1].ups, 1);
    cr_assert(ends[0].downs == 1 && ends[1].downs == 0);

    /* A device that has failed may come back, but its old context does not. */
    fake_raise(near, IBV_EVENT_DEVICE_FATAL, 0);
    ends_await(ends, &ends[1].downs, 1);
    end_close(&ends[1]);
    end_start(&ends[1], "a0");
    cr_assert_neq(((struct verbs_provider *)ends[1].provider)->ports->context, ports[0]->context);
    close_all();
}

Test(verbs_traffic, a_port_that_stops_a_queue_pair_is_reported_down_before_its_event)
{
    add_infiniband();
    connect_ends();
    fake_fail_qp(qp_of(&conns[0]), IBV_WC_WR_FLUSH_ERR);
    fake_fail_qp(qp_of(&conns[1]), IBV_WC_WR_FLUSH_ERR);
    near->ports[0].attributes.state = IBV_PORT_DOWN;
    ends_await(ends, &conns[0].breaks, 1);
    cr_assert(ends[0].downs == 1 && ends[1].downs == 0 && conns[1].breaks == 1);
    close_all();
}

Test(verbs_traffic, events_are_looked_for_at_most_once_in_a_period)
{
    add_infiniband();
    connect_ends();
    const uint64_t start = clock_now();
    uint64_t looks = 0;
    for (int i = 0; i < 200; i++) {
        const int calls = fake.event_calls;
        fake_raise(near, IBV_EVENT_SM_CHANGE, 1);
        end_poll(&ends[0]);
        looks += fake.event_calls > calls;
    }
    cr_assert(looks >= 1 && looks <= 1 + (clock_now() - start) / VERBS_EVENT_PERIOD_NS);
    close_all();
}

Test(verbs_traffic, an_idle_poll_touches_only_nics_with_conns)
{
    add_infiniband();
    const struct fake_device *unused = fake_add_infiniband("a1");
    connect_ends();
    end_poll(&ends[0]);
    for (int i = 0; i < 100; i++)
        cr_assert_not(end_poll(&ends[0]));
    cr_assert(near->polls == 101 && unused->polls == 0 && fake.event_calls == 0);
    close_all();
}
