/* Checked traffic. The sender spoils its source as soon as network_send's promise allows. */
#include "tests/transport/net/checked_traffic.h"

#include <string.h>
#include <sys/mman.h>

#include "common/sizes.h"
#include "tests/support/rng.h"
#include "tests/transport/bootstrap/job_fixture.h"

enum { DATA, CREDIT };
enum { SPOILT = 0xee };

/*
 * ThreadSanitizer notes what a porter's sendmsg read only once the call has returned, by when the
 * peer's credit may have freed the source. So writes to a source are hidden from it.
 */
void AnnotateIgnoreWritesBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreWritesEnd(const char *file, int line) __attribute__((weak));

static void hide_writes(bool hidden)
{
    if (AnnotateIgnoreWritesBegin)
        (hidden ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
}

/* For each peer, a region holds the slots that it writes and then those that are sent to it. */
static char *slot_of(const struct cargo *cargo, int peer, uint64_t number, bool outgoing)
{
    return cargo->regions[number % REGION_COUNT].start + cargo->grants[peer].start[0] +
           (number % CARGO_SLOTS + (outgoing ? CARGO_SLOTS : 0)) * cargo->slot_bytes;
}

void cargo_create(struct cargo *cargo)
{
    const uint64_t granted = CARGO_SLOTS * cargo->slot_bytes;
    cargo->grants = calloc((size_t)cargo->ranks, sizeof *cargo->grants);
    cargo->flows = calloc((size_t)cargo->ranks, sizeof *cargo->flows);
    CHECK(cargo->grants && cargo->flows);
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        const uint64_t bytes = size_round_up(2 * granted * (uint64_t)cargo->ranks, 4 * KIB);
        char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(start != MAP_FAILED);
        cargo->regions[kind] = (struct region){start, bytes, false, -1};
        for (int peer = 0; peer < cargo->ranks; peer++) {
            cargo->grants[peer].start[kind] = 2 * granted * (uint64_t)peer;
            cargo->grants[peer].bytes[kind] = granted;
        }
    }
}

void cargo_destroy(struct cargo *cargo)
{
    for (int kind = 0; kind < REGION_COUNT; kind++)
        munmap(cargo->regions[kind].start, cargo->regions[kind].bytes);
    free(cargo->grants);
    free(cargo->flows);
}

struct content {
    uint32_t length;
    uint8_t first;
};

static struct content content_of(const struct cargo *cargo, int from, int to, uint64_t number)
{
    struct dice dice = dice_for(number << 16 ^ (uint64_t)from << 8 ^ (uint64_t)to);
    const uint64_t most = dice_one_in(&dice, 2) ? cargo->slot_bytes : 16;
    const uint64_t length = dice_one_in(&dice, 8) ? most : dice_below(&dice, most);
    return (struct content){(uint32_t)length, (uint8_t)dice_bits(&dice)};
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

void cargo_pump(struct cargo *cargo)
{
    for (int peer = 0; peer < cargo->ranks; peer++) {
        struct flow *flow = &cargo->flows[peer];
        for (; flow->sent < size_min(flow->to_send, flow->credited + CARGO_SLOTS); flow->sent++) {
            const struct content content = content_of(cargo, cargo->rank, peer, flow->sent);
            char *source = slot_of(cargo, peer, flow->sent, true);
            hide_writes(true);
            write_content(source, content);
            hide_writes(false);
            const struct parcel parcel = {{{DATA, flow->sent}},
                                          source,
                                          flow->sent % CARGO_SLOTS * cargo->slot_bytes,
                                          content.length,
                                          (enum region_kind)(flow->sent % REGION_COUNT)};
            cargo->send(cargo->context, peer, &parcel);
        }
    }
}

void cargo_deliver(void *context, int peer, struct notice notice)
{
    struct cargo *cargo = context;
    struct flow *flow = &cargo->flows[peer];
    const uint64_t number = notice.words[1];
    if (notice.words[0] == CREDIT) {
        CHECK(number == flow->credited++);
        hide_writes(true);
        memset(slot_of(cargo, peer, number, true), SPOILT,
               content_of(cargo, cargo->rank, peer, number).length);
        hide_writes(false);
        return;
    }
    CHECK(notice.words[0] == DATA && number == flow->received++);
    const struct content content = content_of(cargo, peer, cargo->rank, number);
    char *slot = slot_of(cargo, peer, number, false);
    check_content(slot, cargo->slot_bytes, content);
    memset(slot, 0, content.length);
    cargo->send(cargo->context, peer, &(struct parcel){.notice = {{CREDIT, number}}});
}

bool cargo_is_done(const struct cargo *cargo)
{
    for (int peer = 0; peer < cargo->ranks; peer++) {
        const struct flow *flow = &cargo->flows[peer];
        if (flow->credited < flow->to_send || flow->received < flow->to_receive)
            return false;
    }
    return true;
}
