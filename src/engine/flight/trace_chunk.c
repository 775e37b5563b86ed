/* Reading a flight record's history in chunks, for a trace. */
#include "engine/flight/trace_chunk.h"

#include "transport/bootstrap/bootstrap.h"

_Static_assert(sizeof(struct trace_chunk) <= BOOTSTRAP_MAX_BYTES, "one exchange takes it");

/* How many of the items after `taken` a ring of that length still holds. */
static uint64_t held(const uint64_t *written, uint64_t taken, uint64_t length)
{
    const uint64_t count = record_word(written);
    return count > taken ? size_min(count - taken, length) : 0;
}

uint64_t trace_chunk_count(const struct record *record, const struct trace_chunk_cursor *cursor)
{
    const struct record_network *network = &record->front.network;
    const uint64_t calls = held(&record->front.calls, cursor->calls, TIMESTAMP_COUNT);
    const uint64_t samples = held(&network->samples, cursor->samples, RECORD_SAMPLES);
    const uint64_t failovers = held(&network->failovers, cursor->failovers, RECORD_FAILOVERS);
    return size_max(size_max(size_divide_up(calls, TRACE_CHUNK_OPS),
                             size_divide_up(samples, TRACE_CHUNK_SAMPLES)),
                    size_divide_up(failovers, TRACE_CHUNK_FAILOVERS));
}

/* Skips the items that have left the ring, and returns how many to take now. */
static uint64_t advance(uint64_t written, uint64_t *taken, uint64_t length, uint64_t room)
{
    const uint64_t count = held(&written, *taken, length);
    *taken = count ? written - count : *taken;
    return size_min(count, room);
}

static void take_ops(struct trace_chunk *chunk, const struct record *record, uint64_t *taken)
{
    const uint64_t before = *taken;
    uint64_t count =
        advance(record_word(&record->front.calls), taken, TIMESTAMP_COUNT, TRACE_CHUNK_OPS);
    chunk->lost = *taken - before;
    while (count-- > 0)
        chunk->op_count += record_get_op(record, ++*taken, &chunk->ops[chunk->op_count]);
}

static void take_samples(struct trace_chunk *chunk, const struct record *record, uint64_t *taken)
{
    const uint64_t written = record_word(&record->front.network.samples);
    for (uint64_t count = advance(written, taken, RECORD_SAMPLES, TRACE_CHUNK_SAMPLES);
         count-- > 0;) {
        struct record_sample *sample = &chunk->samples[chunk->sample_count];
        RECORD_GET(*sample, record->samples[(*taken)++ % RECORD_SAMPLES]);
        chunk->sample_count +=
            sample->bytes > 0 && sample->span_ns > 0 && sample->nic < RECORD_NICS;
    }
}

static void take_failovers(struct trace_chunk *chunk, const struct record *record, uint64_t *taken)
{
    const uint64_t written = record_word(&record->front.network.failovers);
    for (uint64_t count = advance(written, taken, RECORD_FAILOVERS, TRACE_CHUNK_FAILOVERS);
         count-- > 0;) {
        struct failover *one = &chunk->failovers[chunk->failover_count];
        RECORD_GET(*one, record->failovers[(*taken)++ % RECORD_FAILOVERS]);
        if (!one->at_ns || (uint32_t)one->kind > FAILOVER_UNREACHABLE ||
            (uint32_t)one->peer >= chunk->head.ranks)
            continue;
        if (!record_is_from_nccl(&chunk->head))
            one->peer = record_rank_infos(record)[one->peer].job_rank;
        record_sanitize_text(one->nic, sizeof one->nic);
        record_sanitize_text(one->peer_nic, sizeof one->peer_nic);
        record_sanitize_text(one->cause, sizeof one->cause);
        chunk->failover_count++;
    }
}

void trace_chunk_take(struct trace_chunk *chunk, const struct record *record,
                      struct trace_chunk_cursor *cursor)
{
    const struct record_front *front = &record->front;
    memset(chunk, 0, sizeof *chunk);
    chunk->head = front->head;
    const uint64_t failed_ns = record_word(&front->failure.at_ns);
    chunk->ended_ns = failed_ns ? failed_ns : record_word(&front->heartbeat.beat_ns);
    take_ops(chunk, record, &cursor->calls);
    take_samples(chunk, record, &cursor->samples);
    take_failovers(chunk, record, &cursor->failovers);
    RECORD_GET(chunk->methods, front->methods);
    for (int i = 0; i < RECORD_METHODS; i++)
        record_sanitize_text(chunk->methods[i].name, sizeof chunk->methods[i].name);
    for (int i = 0; i < RECORD_NICS; i++) {
        RECORD_GET(chunk->nics[i], front->network.nics[i].name);
        record_sanitize_text(chunk->nics[i], sizeof chunk->nics[i]);
    }
}
