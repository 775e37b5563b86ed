/* Two ends of the verbs driver in one process. */
#include "tests/transport/net/verbs/pair_fixture_verbs.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/rng.h"
#include "tests/transport/bootstrap/job_fixture.h"

#define PATIENCE_NS (30 * NS_PER_S)

muster_status end_open(struct end *end, const char *devices)
{
    *end = (struct end){.log = {LOG_INFO, memfd_create("log", MFD_CLOEXEC), "# "}};
    REQUIRE_OK(end, local_settings_read(&end->settings, &end->error));
    snprintf(end->settings.ib_hca, sizeof end->settings.ib_hca, "%s", devices);
    if (getenv("RXE_VM") && fake.device_count == 0)
        return driver_verbs.open(&end->driver, &end->settings, &end->log, &end->error);
    const struct verbs_library library = fake_library();
    return verbs_open(&end->driver, &library, &end->settings, &end->log, &end->error);
}

muster_status end_enrol(struct end *end)
{
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        struct region *region = &end->regions[kind];
        if (!region->start) {
            region->start = mmap(NULL, RIG_REGION_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            region->bytes = RIG_REGION_BYTES;
            region->dma_buf = -1;
        }
        end->grant.start[kind] = RIG_GRANT_START;
        end->grant.bytes[kind] = (region->bytes - RIG_GRANT_START) / 2;
        const muster_status status = driver_verbs.enrol(end->driver, kind, region, &end->error);
        if (status != MUSTER_OK)
            return status;
    }
    return MUSTER_OK;
}

void end_start(struct end *end, const char *devices)
{
    REQUIRE_OK(end, end_open(end, devices));
    REQUIRE_OK(end, end_enrol(end));
}

void end_close(struct end *end)
{
    if (end->driver)
        driver_verbs.close(end->driver);
    end->driver = NULL;
    close(end->log.descriptor);
}

const char *end_log(const struct end *end)
{
    static char text[1 << 14];
    const ssize_t length = pread(end->log.descriptor, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

/* A mix of empty, inline and larger frames, in both regions. */
static struct frame frame_number(uint64_t number)
{
    static const uint32_t limits[] = {1, 100, 100, RIG_SLOT_BYTES + 1};
    struct dice dice = dice_for(number);
    struct frame frame = {.words = {number}, .region = dice_below(&dice, REGION_COUNT)};
    frame.length = (uint32_t)dice_below(&dice, limits[dice_below(&dice, 4)]);
    frame.offset = (number % RIG_SLOTS + 1) * RIG_SLOT_BYTES - frame.length;
    for (int i = 1; i < FRAME_WORDS; i++)
        frame.words[i] = dice_bits(&dice);
    return frame;
}

static char byte_of(const struct frame *frame, uint32_t index)
{
    return (char)((frame->words[1] >> index % 8 * 8) + index / 8);
}

static void arrived(void *context, struct strand *strand, const uint64_t words[FRAME_WORDS])
{
    const struct end *end = context;
    struct lane *lane = strand->owner;
    const struct frame frame = frame_number(lane->arrived++);
    const struct region *region = &end->regions[frame.region];
    const char *landed =
        (region->on_gpu ? fake.gpu_visible : region->start) + RIG_GRANT_START + frame.offset;
    CHECK(lane->breaks == 0 && memcmp(words, frame.words, sizeof frame.words) == 0);
    for (uint32_t i = 0; i < frame.length; i++)
        CHECK(landed[i] == byte_of(&frame, i));
}

static void broke(void *context, struct strand *strand, const char *cause)
{
    struct lane *lane = strand->owner;
    CHECK(lane->end == context && lane->breaks++ == 0);
    snprintf(lane->cause, sizeof lane->cause, "%s", cause);
}

static void port_changed(void *context, int nic, bool up)
{
    struct end *end = context;
    CHECK(nic >= 0 && nic < end->driver->nic_count);
    ++*(up ? &end->ups : &end->downs);
}

bool end_poll(struct end *end)
{
    const struct driver_events events = {end, arrived, broke, port_changed};
    return driver_verbs.poll(end->driver, &events);
}

muster_status lane_open(struct lane *lane, struct end *end, int nic)
{
    *lane = (struct lane){.end = end};
    return driver_verbs.strand_open(end->driver, nic, &end->grant, &lane->strand, &lane->card,
                                    &end->error);
}

void lane_start(struct lane *lane)
{
    lane->strand->owner = lane;
    driver_verbs.strand_start(lane->strand, -1);
}

void lanes_join(struct lane lanes[2], struct end ends[2], int nic)
{
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(&ends[i], lane_open(&lanes[i], &ends[i], nic));
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(&ends[i],
                   driver_verbs.strand_join(lanes[i].strand, &lanes[!i].card, &ends[i].error));
}

void lanes_connect(struct lane lanes[2], struct end ends[2], int nic)
{
    lanes_join(lanes, ends, nic);
    lane_start(&lanes[0]);
    lane_start(&lanes[1]);
}

void lanes_close(struct lane lanes[2])
{
    for (int i = 0; i < 2; i++) {
        if (lanes[i].strand)
            driver_verbs.strand_close(lanes[i].strand);
        lanes[i].strand = NULL;
    }
}

void lane_send(struct lane *lane, uint64_t until)
{
    for (; lane->sent < until; lane->sent++) {
        struct frame frame = frame_number(lane->sent);
        const struct region *region = &lane->end->regions[frame.region];
        const uint64_t from = RIG_GRANT_START + lane->end->grant.bytes[frame.region] + frame.offset;
        char *source = (region->on_gpu ? fake.gpu_written : region->start) + from;
        for (uint32_t i = 0; i < frame.length; i++)
            source[i] = byte_of(&frame, i);
        frame.source = frame.length ? region->start + from : NULL;
        if (!driver_verbs.send(lane->strand, &frame))
            return;
    }
}

void lanes_exchange(struct lane lanes[2], uint64_t forth, uint64_t back)
{
    const uint64_t until[2] = {lanes[0].sent + forth, lanes[1].sent + back};
    const uint64_t deadline = clock_now() + PATIENCE_NS;
    struct dice dice = dice_for(until[0]);
    while (lanes[1].arrived < until[0] || lanes[0].arrived < until[1]) {
        const uint64_t side = dice_below(&dice, 2);
        struct lane *lane = &lanes[side];
        const uint64_t burst = lane->sent + dice_below(&dice, 40);
        lane_send(lane, burst < until[side] ? burst : until[side]);
        if (!dice_one_in(&dice, 4))
            driver_verbs.push(lane->strand);
        if (!dice_one_in(&dice, 4) && !end_poll(lane->end))
            sched_yield();
        if (dice_one_in(&dice, 16))
            driver_verbs.unanswered(lane->strand);
        if (lane->breaks || clock_now() > deadline)
            cr_assert_fail("stopped after %lu frames: %s", lane->arrived, lane->cause);
    }
}

void ends_await(struct end ends[2], const int *counter, int value)
{
    const uint64_t deadline = clock_now() + PATIENCE_NS;
    while (*counter < value && clock_now() < deadline) {
        end_poll(&ends[0]);
        end_poll(&ends[1]);
        sched_yield();
    }
    cr_assert_geq(*counter, value);
}
