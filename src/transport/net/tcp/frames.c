/* Finding frames in a TCP stream. */
#include "transport/net/tcp/frames.h"

#include <string.h>

#include "common/sizes.h"

static void finish(struct tcp_reader *reader)
{
    reader->header_bytes = 0;
    reader->arrived(reader->context, reader->header.words);
}

void tcp_reader_advance(struct tcp_reader *reader, size_t bytes)
{
    reader->into += bytes;
    reader->missing -= bytes;
    if (reader->missing == 0)
        finish(reader);
}

static bool parse_header(struct tcp_reader *reader)
{
    const struct tcp_frame_header *header = &reader->header;
    if (header->length == 0) {
        finish(reader);
        return true;
    }
    if (header->region == REGION_PADDING && header->length == PADDING_BYTES) {
        reader->into = reader->padding;
        reader->missing = PADDING_BYTES;
        return true;
    }
    const struct net_remote_range *range = net_range_at(reader->range, header->range);
    if (!range || header->region >= REGION_COUNT || header->length > NET_MESSAGE_MAX_BYTES ||
        !net_lies_within(header->offset, header->length, range->bytes[header->region]))
        return false;
    reader->into = reader->regions[net_range_region(range, header->region)].start +
                   range->start[header->region] + header->offset;
    reader->missing = header->length;
    return true;
}

bool tcp_reader_feed(struct tcp_reader *reader, const char *bytes, size_t count)
{
    while (count > 0) {
        size_t taken;
        if (reader->missing > 0) {
            taken = size_min(count, reader->missing);
            memcpy(reader->into, bytes, taken);
            tcp_reader_advance(reader, taken);
        } else {
            taken = size_min(count, sizeof reader->header - reader->header_bytes);
            memcpy((char *)&reader->header + reader->header_bytes, bytes, taken);
            reader->header_bytes += taken;
            if (reader->header_bytes == sizeof reader->header && !parse_header(reader))
                return false;
        }
        bytes += taken;
        count -= taken;
    }
    return true;
}
