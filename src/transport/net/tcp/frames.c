/* Finding frames in a TCP stream. */
#include "transport/net/tcp/frames.h"

#include <string.h>

#include "common/sizes.h"

static void finish(struct tcp_reader *reader)
{
    reader->head_bytes = 0;
    reader->arrived(reader->context, reader->head.words);
}

void tcp_reader_landed(struct tcp_reader *reader, size_t bytes)
{
    reader->into += bytes;
    reader->missing -= bytes;
    if (reader->missing == 0)
        finish(reader);
}

static bool take_head(struct tcp_reader *reader)
{
    const struct tcp_head *head = &reader->head;
    if (head->length == 0) {
        finish(reader);
        return true;
    }
    if (head->region == REGION_PADDING && head->length == PADDING_BYTES) {
        reader->into = reader->padding;
        reader->missing = PADDING_BYTES;
        return true;
    }
    if (head->region >= REGION_COUNT || head->length > PARCEL_MAX_BYTES)
        return false;
    const uint64_t granted = reader->grant->bytes[head->region];
    if (head->offset > granted || head->length > granted - head->offset)
        return false;
    reader->into =
        reader->regions[head->region].start + reader->grant->start[head->region] + head->offset;
    reader->missing = head->length;
    return true;
}

bool tcp_reader_feed(struct tcp_reader *reader, const char *bytes, size_t count)
{
    while (count > 0) {
        size_t taken;
        if (reader->missing > 0) {
            taken = size_min(count, reader->missing);
            memcpy(reader->into, bytes, taken);
            tcp_reader_landed(reader, taken);
        } else {
            taken = size_min(count, sizeof reader->head - reader->head_bytes);
            memcpy((char *)&reader->head + reader->head_bytes, bytes, taken);
            reader->head_bytes += taken;
            if (reader->head_bytes == sizeof reader->head && !take_head(reader))
                return false;
        }
        bytes += taken;
        count -= taken;
    }
    return true;
}
