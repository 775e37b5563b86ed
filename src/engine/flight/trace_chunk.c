/* Taking a flight record's history in pieces. */
#include "engine/flight/trace_chunk.h"

#include "transport/bootstrap/bootstrap.h"

_Static_assert(sizeof(struct excerpt) <= BOOTSTRAP_MAX_BYTES, "one exchange takes it");

/* Of the items after `taken`, those that a ring of that length still holds. */
static uint64_t held(const uint64_t *written, uint64_t taken, uint64_t length)
{
    const uint64_t count = record_word(written);
    return count > taken ? size_min(count - taken, length) : 0;
}

uint64_t excerpt_count(const struct record *record, const struct excerpt_cursor *cursor)
{
    const struct record_network *network = &record->front.network;
    const uint64_t calls = held(&record->front.calls, cursor->calls, TIMESTAMP_COUNT);
    const uint64_t samples = held(&network->samples, cursor->samples, RECORD_SAMPLES);
    const uint64_t failovers = held(&network->failovers, cursor->failovers, RECORD_FAILOVERS);
    return size_max(
        size_max(size_divide_up(calls, EXCERPT_DEEDS), size_divide_up(samples, EXCERPT_SAMPLES)),
        size_divide_up(failovers, EXCERPT_FAILOVERS));
}

/* Passes over what has left the ring, and returns how many to take now. */
static uint64_t advance(uint64_t written, uint64_t *taken, uint64_t length, uint64_t room)
{
    const uint64_t count = held(&written, *taken, length);
    *taken = count ? written - count : *taken;
    return size_min(count, room);
}

static void take_deeds(struct excerpt *excerpt, const struct record *record, uint64_t *taken)
{
    const uint64_t before = *taken;
    uint64_t count =
        advance(record_word(&record->front.calls), taken, TIMESTAMP_COUNT, EXCERPT_DEEDS);
    excerpt->lost = *taken - before;
    while (count-- > 0)
        excerpt->deed_count += record_deed(record, ++*taken, &excerpt->deeds[excerpt->deed_count]);
}

static void take_samples(struct excerpt *excerpt, const struct record *record, uint64_t *taken)
{
    const uint64_t written = record_word(&record->front.network.samples);
    for (uint64_t count = advance(written, taken, RECORD_SAMPLES, EXCERPT_SAMPLES); count-- > 0;) {
        struct record_sample *sample = &excerpt->samples[excerpt->sample_count];
        RECORD_GET(*sample, record->samples[(*taken)++ % RECORD_SAMPLES]);
        excerpt->sample_count +=
            sample->bytes > 0 && sample->span_ns > 0 && sample->nic < RECORD_NICS;
    }
}

static void take_failovers(struct excerpt *excerpt, const struct record *record, uint64_t *taken)
{
    const uint64_t written = record_word(&record->front.network.failovers);
    for (uint64_t count = advance(written, taken, RECORD_FAILOVERS, EXCERPT_FAILOVERS);
         count-- > 0;) {
        struct failover *one = &excerpt->failovers[excerpt->failover_count];
        RECORD_GET(*one, record->failovers[(*taken)++ % RECORD_FAILOVERS]);
        if (!one->at_ns || (uint32_t)one->kind > FAILOVER_UNREACHABLE ||
            (uint32_t)one->peer >= excerpt->head.ranks)
            continue;
        one->peer = record->seats[one->peer].job_rank;
        record_tidy_text(one->nic, sizeof one->nic);
        record_tidy_text(one->peer_nic, sizeof one->peer_nic);
        record_tidy_text(one->cause, sizeof one->cause);
        excerpt->failover_count++;
    }
}

void excerpt_take(struct excerpt *excerpt, const struct record *record,
                  struct excerpt_cursor *cursor)
{
    const struct record_front *front = &record->front;
    memset(excerpt, 0, sizeof *excerpt);
    excerpt->head = front->head;
    const uint64_t failed_ns = record_word(&front->failure.at_ns);
    excerpt->ended_ns = failed_ns ? failed_ns : record_word(&front->pulse.beat_ns);
    take_deeds(excerpt, record, &cursor->calls);
    take_samples(excerpt, record, &cursor->samples);
    take_failovers(excerpt, record, &cursor->failovers);
    RECORD_GET(excerpt->methods, front->methods);
    for (int i = 0; i < RECORD_METHODS; i++)
        record_tidy_text(excerpt->methods[i].name, sizeof excerpt->methods[i].name);
    for (int i = 0; i < RECORD_NICS; i++) {
        RECORD_GET(excerpt->nics[i], front->network.nics[i].name);
        record_tidy_text(excerpt->nics[i], sizeof excerpt->nics[i]);
    }
}
