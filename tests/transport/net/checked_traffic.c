/* Checked traffic. The sender overwrites its source as soon as network_send's promise allows. */
#include "tests/transport/net/checked_traffic.h"

#include <string.h>
#include <sys/mman.h>

#include "common/sizes.h"
#include "tests/support/rng.h"
#include "tests/transport/bootstrap/job_fixture.h"

enum { DATA, CREDIT };
enum { SPOILT = 0xee };

/*
 * ThreadSanitizer notes what an I/O thread's sendmsg read only once the call has returned, by when
 * the peer's credit may have freed the source. So writes to a source are hidden from it.
 */
void AnnotateIgnoreWritesBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreWritesEnd(const char *file, int line) __attribute__((weak));

static void hide_writes(bool hidden)
{
    if (AnnotateIgnoreWritesBegin)
        (hidden ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
}

/* For each peer, a region holds the slots that it writes and then those that are sent to it. */
static char *slot_of(const struct checked_traffic *traffic, int peer, uint64_t number,
                     bool outgoing)
{
    return traffic->regions[number % REGION_COUNT].start + traffic->ranges[peer].start[0] +
           (number % TRAFFIC_SLOTS + (outgoing ? TRAFFIC_SLOTS : 0)) * traffic->slot_bytes;
}

void traffic_create(struct checked_traffic *traffic)
{
    const uint64_t range_bytes = TRAFFIC_SLOTS * traffic->slot_bytes;
    traffic->ranges = calloc((size_t)traffic->ranks, sizeof *traffic->ranges);
    traffic->flows = calloc((size_t)traffic->ranks, sizeof *traffic->flows);
    CHECK(traffic->ranges && traffic->flows);
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        const uint64_t bytes = size_round_up(2 * range_bytes * (uint64_t)traffic->ranks, 4 * KIB);
        char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(start != MAP_FAILED);
        traffic->regions[kind] = (struct net_region){start, bytes, .dma_buf = -1};
        for (int peer = 0; peer < traffic->ranks; peer++) {
            traffic->ranges[peer].start[kind] = 2 * range_bytes * (uint64_t)peer;
            traffic->ranges[peer].bytes[kind] = range_bytes;
        }
    }
}

void traffic_destroy(struct checked_traffic *traffic)
{
    for (int kind = 0; kind < REGION_COUNT; kind++)
        munmap(traffic->regions[kind].start, traffic->regions[kind].bytes);
    free(traffic->ranges);
    free(traffic->flows);
}

struct content {
    uint32_t length;
    uint8_t first;
};

static struct content content_of(const struct checked_traffic *traffic, int from, int to,
                                 uint64_t number)
{
    struct rng rng = rng_create(number << 16 ^ (uint64_t)from << 8 ^ (uint64_t)to);
    const uint64_t most = rng_one_in(&rng, 2) ? traffic->slot_bytes : 16;
    const uint64_t length = rng_one_in(&rng, 8) ? most : rng_below(&rng, most);
    return (struct content){(uint32_t)length, (uint8_t)rng_bits(&rng)};
}

/* Never 0, which is what a scrubbed slot holds. The period is a prime, so that shifts show. */
enum { PERIOD = 251 };

static void write_content(char *slot, struct content content)
{
    for (uint32_t i = 0; i < size_min(content.length, PERIOD); i++)
        slot[i] = (char)(1 + (content.first + i) % PERIOD);
    for (uint64_t done = PERIOD; done < content.length; done *= 2)
        memcpy(slot + done, slot, size_min(done, content.length - done));
}

static void check_content(const char *slot, uint64_t slot_bytes, struct content content)
{
    for (uint32_t i = 0; i < size_min(content.length, PERIOD); i++)
        CHECK(slot[i] == (char)(1 + (content.first + i) % PERIOD));
    CHECK(content.length <= PERIOD || memcmp(slot, slot + PERIOD, content.length - PERIOD) == 0);
    const char *rest = slot + content.length;
    const uint64_t untouched = slot_bytes - content.length;
    CHECK(untouched == 0 || (rest[0] == 0 && memcmp(rest, rest + 1, untouched - 1) == 0));
}

void traffic_send(struct checked_traffic *traffic)
{
    for (int peer = 0; peer < traffic->ranks; peer++) {
        struct peer_traffic *flow = &traffic->flows[peer];
        for (; flow->sent < size_min(flow->to_send, flow->credited + TRAFFIC_SLOTS); flow->sent++) {
            const struct content content = content_of(traffic, traffic->rank, peer, flow->sent);
            char *source = slot_of(traffic, peer, flow->sent, true);
            hide_writes(true);
            write_content(source, content);
            hide_writes(false);
            const struct net_message message = {{{DATA, flow->sent}},
                                                source,
                                                flow->sent % TRAFFIC_SLOTS * traffic->slot_bytes,
                                                content.length,
                                                .region = flow->sent % REGION_COUNT};
            traffic->send(traffic->context, peer, &message);
        }
    }
}

void traffic_deliver(void *context, int peer, struct net_tag tag)
{
    struct checked_traffic *traffic = context;
    struct peer_traffic *flow = &traffic->flows[peer];
    const uint64_t number = tag.words[1];
    if (tag.words[0] == CREDIT) {
        CHECK(number == flow->credited++);
        hide_writes(true);
        memset(slot_of(traffic, peer, number, true), SPOILT,
               content_of(traffic, traffic->rank, peer, number).length);
        hide_writes(false);
        return;
    }
    CHECK(tag.words[0] == DATA && number == flow->received++);
    const struct content content = content_of(traffic, peer, traffic->rank, number);
    char *slot = slot_of(traffic, peer, number, false);
    check_content(slot, traffic->slot_bytes, content);
    memset(slot, 0, content.length);
    traffic->send(traffic->context, peer, &(struct net_message){.tag = {{CREDIT, number}}});
}

bool traffic_is_done(const struct checked_traffic *traffic)
{
    for (int peer = 0; peer < traffic->ranks; peer++) {
        const struct peer_traffic *flow = &traffic->flows[peer];
        if (flow->credited < flow->to_send || flow->received < flow->to_receive)
            return false;
    }
    return true;
}
