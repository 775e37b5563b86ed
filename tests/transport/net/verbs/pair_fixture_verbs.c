/* Two ends of the verbs provider in one process. */
#include "tests/transport/net/verbs/pair_fixture_verbs.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/rng.h"
#include "tests/transport/bootstrap/job_fixture.h"

#define PATIENCE_NS (30 * NS_PER_S)

muster_status end_open(struct verbs_end *end, const char *devices)
{
    *end = (struct verbs_end){.log = {LOG_INFO, memfd_create("log", MFD_CLOEXEC), "# "}};
    REQUIRE_OK(end, local_settings_read(&end->settings, &end->error));
    snprintf(end->settings.ib_hca, sizeof end->settings.ib_hca, "%s", devices);
    if (getenv("RXE_VM") && fake.device_count == 0)
        return net_provider_verbs.open(&end->provider, &end->settings, &end->log, &end->error);
    const struct verbs_library library = fake_library();
    return verbs_open(&end->provider, &library, &end->settings, &end->log, &end->error);
}

muster_status end_reg_mr(struct verbs_end *end)
{
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        struct net_region *region = &end->regions[kind];
        if (!region->start) {
            region->start = mmap(NULL, FIXTURE_REGION_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            region->bytes = FIXTURE_REGION_BYTES;
            region->dma_buf = -1;
        }
        end->range.start[kind] = FIXTURE_RANGE_START;
        end->range.bytes[kind] = (region->bytes - FIXTURE_RANGE_START) / 2;
        const muster_status status =
            net_provider_verbs.reg_mr(end->provider, kind, region, &end->error);
        if (status != MUSTER_OK)
            return status;
    }
    return MUSTER_OK;
}

void end_start(struct verbs_end *end, const char *devices)
{
    REQUIRE_OK(end, end_open(end, devices));
    REQUIRE_OK(end, end_reg_mr(end));
}

void end_close(struct verbs_end *end)
{
    if (end->provider)
        net_provider_verbs.close(end->provider);
    end->provider = NULL;
    close(end->log.descriptor);
}

const char *end_log(const struct verbs_end *end)
{
    static char text[1 << 14];
    const ssize_t length = pread(end->log.descriptor, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

/* A mix of empty, inline and larger frames, in both regions. */
static struct net_frame frame_number(uint64_t number)
{
    static const uint32_t limits[] = {1, 100, 100, FIXTURE_SLOT_BYTES + 1};
    struct rng rng = rng_create(number);
    struct net_frame frame = {.words = {number}, .region = rng_below(&rng, REGION_COUNT)};
    frame.length = (uint32_t)rng_below(&rng, limits[rng_below(&rng, 4)]);
    frame.offset = (number % FIXTURE_SLOTS + 1) * FIXTURE_SLOT_BYTES - frame.length;
    for (int i = 1; i < FRAME_WORDS; i++)
        frame.words[i] = rng_bits(&rng);
    return frame;
}

static char byte_of(const struct net_frame *frame, uint32_t index)
{
    return (char)((frame->words[1] >> index % 8 * 8) + index / 8);
}

static void arrived(void *context, struct net_conn *net_conn, const uint64_t words[FRAME_WORDS])
{
    const struct verbs_end *end = context;
    struct test_conn *conn = net_conn->owner;
    const struct net_frame frame = frame_number(conn->arrived++);
    const struct net_region *region = &end->regions[frame.region];
    const char *landed =
        (region->on_gpu ? fake.gpu_visible : region->start) + FIXTURE_RANGE_START + frame.offset;
    CHECK(conn->breaks == 0 && memcmp(words, frame.words, sizeof frame.words) == 0);
    for (uint32_t i = 0; i < frame.length; i++)
        CHECK(landed[i] == byte_of(&frame, i));
}

static void broke(void *context, struct net_conn *net_conn, const char *cause)
{
    struct test_conn *conn = net_conn->owner;
    CHECK(conn->end == context && conn->breaks++ == 0);
    snprintf(conn->cause, sizeof conn->cause, "%s", cause);
}

static void port_changed(void *context, int nic, bool up)
{
    struct verbs_end *end = context;
    CHECK(nic >= 0 && nic < end->provider->nic_count);
    ++*(up ? &end->ups : &end->downs);
}

bool end_poll(struct verbs_end *end)
{
    const struct net_provider_events events = {end, arrived, broke, port_changed};
    return net_provider_verbs.poll(end->provider, &events);
}

muster_status test_conn_open(struct test_conn *conn, struct verbs_end *end, int nic)
{
    *conn = (struct test_conn){.end = end};
    return net_provider_verbs.conn_open(end->provider, nic, &end->range, &conn->net_conn,
                                        &conn->info, &end->error);
}

void test_conn_start(struct test_conn *conn)
{
    conn->net_conn->owner = conn;
    net_provider_verbs.conn_start(conn->net_conn, -1);
}

void test_conns_join(struct test_conn conns[2], struct verbs_end ends[2], int nic)
{
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(&ends[i], test_conn_open(&conns[i], &ends[i], nic));
    /* The second end accepts. */
    for (int i = 1; i >= 0; i--) {
        REQUIRE_OK(&ends[i], net_provider_verbs.conn_connect(conns[i].net_conn, &conns[!i].info,
                                                             &ends[i].error));
        net_provider_verbs.conn_answer(conns[i].net_conn, &conns[i].info);
    }
}

void test_conns_connect(struct test_conn conns[2], struct verbs_end ends[2], int nic)
{
    test_conns_join(conns, ends, nic);
    test_conn_start(&conns[0]);
    test_conn_start(&conns[1]);
}

void test_conns_close(struct test_conn conns[2])
{
    for (int i = 0; i < 2; i++) {
        if (conns[i].net_conn)
            net_provider_verbs.conn_close(conns[i].net_conn);
        conns[i].net_conn = NULL;
    }
}

void test_conn_send(struct test_conn *conn, uint64_t until)
{
    for (; conn->sent < until; conn->sent++) {
        struct net_frame frame = frame_number(conn->sent);
        const struct net_region *region = &conn->end->regions[frame.region];
        const uint64_t from =
            FIXTURE_RANGE_START + conn->end->range.bytes[frame.region] + frame.offset;
        char *source = (region->on_gpu ? fake.gpu_written : region->start) + from;
        for (uint32_t i = 0; i < frame.length; i++)
            source[i] = byte_of(&frame, i);
        frame.source = frame.length ? region->start + from : NULL;
        if (!net_provider_verbs.send(conn->net_conn, &frame))
            return;
    }
}

void test_conns_exchange(struct test_conn conns[2], uint64_t forth, uint64_t back)
{
    const uint64_t until[2] = {conns[0].sent + forth, conns[1].sent + back};
    const uint64_t deadline = clock_now() + PATIENCE_NS;
    struct rng rng = rng_create(until[0]);
    while (conns[1].arrived < until[0] || conns[0].arrived < until[1]) {
        const uint64_t side = rng_below(&rng, 2);
        struct test_conn *conn = &conns[side];
        const uint64_t burst = conn->sent + rng_below(&rng, 40);
        test_conn_send(conn, burst < until[side] ? burst : until[side]);
        if (!rng_one_in(&rng, 4))
            net_provider_verbs.push(conn->net_conn);
        if (!rng_one_in(&rng, 4) && !end_poll(conn->end))
            sched_yield();
        if (rng_one_in(&rng, 16))
            net_provider_verbs.unacked_ns(conn->net_conn);
        if (conn->breaks || clock_now() > deadline)
            cr_assert_fail("stopped after %lu frames: %s", conn->arrived, conn->cause);
    }
}

void ends_await(struct verbs_end ends[2], const int *counter, int value)
{
    const uint64_t deadline = clock_now() + PATIENCE_NS;
    while (*counter < value && clock_now() < deadline) {
        end_poll(&ends[0]);
        end_poll(&ends[1]);
        sched_yield();
    }
    cr_assert_geq(*counter, value);
}
