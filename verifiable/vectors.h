/*
 * Writing and checking a span, one aligned 16-byte vector at a time, on the host and on the GPU.
 * The first and the last vector may be partial; no byte outside the span is touched.
 */
#ifndef MUSTER_VERIFIABLE_VECTORS_H
#define MUSTER_VERIFIABLE_VECTORS_H

#include "verifiable/values.h"

enum { VECTOR_BYTES = 16 };

/* Poison differs from the right value in every bit, so that even a partial write shows. */
#define FLIP_NONE UINT64_C(0)
#define FLIP_TO_POISON UINT64_MAX

struct __attribute__((aligned(VECTOR_BYTES), may_alias)) vector {
    uint64_t low;
    uint64_t high;
};

SPECIALISED struct vector vector_expected(const struct generator *generator, unsigned size,
                                          uint64_t vector)
{
    /* Unless memory and index are aligned alike, a vector straddles three words. */
    const uint32_t shift = generator->shift;
    const unsigned words = shift == 0 ? 2 : 3;
    uint64_t oldest = 0;
    struct vector bits = {0, 0};
    ROLLED
    for (unsigned i = 0; i < words; i++) {
        oldest = bits.low;
        bits.low = bits.high;
        bits.high = word_at(generator, size, generator->first_word + 2 * vector + i);
    }
    if (shift == 0)
        return bits;
    const struct vector shifted = {oldest >> shift | bits.low << (64 - shift),
                                   bits.low >> shift | bits.high << (64 - shift)};
    return shifted;
}

SPECIALISED bool vector_is_whole(const struct generator *generator, uint64_t offset)
{
    return offset >= generator->begin && offset + VECTOR_BYTES <= generator->end;
}

SPECIALISED uint64_t vector_element(struct vector bits, unsigned size, unsigned byte)
{
    return element_bits(size, (byte < 8 ? bits.low : bits.high) >> (byte % 8 * 8));
}

SPECIALISED void vector_write(const struct generator *generator, unsigned size, uint8_t *memory,
                              uint64_t vector, uint64_t flip)
{
    struct vector bits = vector_expected(generator, size, vector);
    bits.low ^= flip;
    bits.high ^= flip;
    const uint64_t offset = vector * VECTOR_BYTES;
    if (vector_is_whole(generator, offset)) {
        *(struct vector *)(memory + (offset - generator->begin)) = bits;
        return;
    }
    const uint64_t end = size_min(offset + VECTOR_BYTES, generator->end);
    ROLLED
    for (uint64_t at = size_max(offset, generator->begin); at < end; at++)
        memory[at - generator->begin] = (uint8_t)vector_element(bits, 1, at % VECTOR_BYTES);
}

/* `bits` with those bytes replaced that the span has in the vector at `offset`. */
SPECIALISED struct vector vector_read_part(const struct generator *generator, const uint8_t *memory,
                                           uint64_t offset, struct vector bits)
{
    const uint64_t end = size_min(offset + VECTOR_BYTES, generator->end);
    ROLLED
    for (uint64_t at = size_max(offset, generator->begin); at < end; at++) {
        const unsigned byte = at % VECTOR_BYTES;
        const uint64_t change = (memory[at - generator->begin] ^ vector_element(bits, 1, byte))
                                << (byte % 8 * 8);
        bits.low ^= byte < 8 ? change : 0;
        bits.high ^= byte < 8 ? 0 : change;
    }
    return bits;
}

/* One bit for each wrong element, at its first byte. Neighbouring floats differ by 1 as bits. */
SPECIALISED uint32_t vector_compare(const struct generator *generator, unsigned size,
                                    struct vector expected, struct vector found)
{
    uint32_t wrong = 0;
    UNROLLED
    for (unsigned byte = 0; byte < VECTOR_BYTES; byte += size) {
        const uint64_t error =
            vector_element(found, size, byte) - vector_element(expected, size, byte);
        if (to_word_size(size, error + generator->tolerance) >
            to_word_size(size, 2 * (uint64_t)generator->tolerance))
            wrong |= 1U << byte;
    }
    return wrong;
}

/* Adds to a verdict, which starts as zeros. Take the vectors in rising order. */
SPECIALISED void vector_check(const struct generator *generator, unsigned size,
                              const uint8_t *memory, uint64_t vector,
                              struct wrong_elements *verdict)
{
    /* The load comes first, so that the arithmetic hides its latency. */
    const uint64_t offset = vector * VECTOR_BYTES;
    const bool whole = vector_is_whole(generator, offset);
    struct vector found = {0, 0};
    if (whole)
        found = *(const struct vector *)(memory + (offset - generator->begin));
    const struct vector expected = vector_expected(generator, size, vector);
    if (!whole)
        found = vector_read_part(generator, memory, offset, expected);
    if (found.low == expected.low && found.high == expected.high)
        return;

    ROLLED
    for (uint32_t wrong = vector_compare(generator, size, expected, found); wrong;
         wrong &= wrong - 1) {
        if (verdict->wrong++ > 0)
            continue;
        const unsigned byte = highest_bit(4, wrong & -wrong);
        verdict->index = (offset + byte - generator->begin) / size;
        verdict->expected = vector_element(expected, size, byte);
        verdict->found = vector_element(found, size, byte);
    }
}

#endif
