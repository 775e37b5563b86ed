/* SipHash-2-4, as Aumasson and Bernstein define it. */
#include "common/siphash.h"

static uint64_t little_endian(const uint8_t *bytes, size_t count)
{
    uint64_t word = 0;
    while (count-- > 0)
        word = word << 8 | bytes[count];
    return word;
}

static void mix(uint64_t *sum, uint64_t *other, int bits)
{
    *sum += *other;
    *other = (*other << bits | *other >> (64 - bits)) ^ *sum;
}

static void sip_rounds(uint64_t state[4], int rounds)
{
    while (rounds-- > 0) {
        mix(&state[0], &state[1], 13);
        mix(&state[2], &state[3], 16);
        state[0] = state[0] << 32 | state[0] >> 32;
        mix(&state[0], &state[3], 21);
        mix(&state[2], &state[1], 17);
        state[2] = state[2] << 32 | state[2] >> 32;
    }
}

static void absorb(uint64_t state[4], uint64_t word)
{
    state[3] ^= word;
    sip_rounds(state, 2);
    state[0] ^= word;
}

uint64_t siphash(const uint8_t key[16], const void *bytes, size_t size)
{
    uint64_t state[4] = {0x736f6d6570736575, 0x646f72616e646f6d, 0x6c7967656e657261,
                         0x7465646279746573};
    for (size_t i = 0; i < 4; i++)
        state[i] ^= little_endian(key + i % 2 * 8, 8);
    const uint8_t *rest = bytes;
    for (size_t words = size / 8; words > 0; words--, rest += 8)
        absorb(state, little_endian(rest, 8));
    absorb(state, (uint64_t)size << 56 | little_endian(rest, size % 8));
    state[2] ^= 0xff;
    sip_rounds(state, 4);
    return state[0] ^ state[1] ^ state[2] ^ state[3];
}
