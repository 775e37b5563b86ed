/* Seeded random numbers for property tests. */
#ifndef MUSTER_TESTS_SUPPORT_RNG_H
#define MUSTER_TESTS_SUPPORT_RNG_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct rng {
    uint64_t state;
};

/* Fixed, so that a run can be repeated. Set MUSTER_TEST_SEED to try other cases. */
static inline uint64_t rng_seed(void)
{
    const char *text = getenv("MUSTER_TEST_SEED");
    return text ? strtoull(text, NULL, 0) : 1;
}

/* Each `stream` gives other numbers from the same seed. */
static inline struct rng rng_create(uint64_t stream)
{
    return (struct rng){rng_seed() << 32 ^ stream};
}

/* A linear congruential generator, whose weak low bits are mixed with the high ones. */
static inline uint64_t rng_bits(struct rng *rng)
{
    rng->state = rng->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    const uint64_t bits = (rng->state ^ rng->state >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return bits ^ bits >> 32;
}

static inline uint64_t rng_below(struct rng *rng, uint64_t limit)
{
    return rng_bits(rng) % limit;
}

static inline bool rng_one_in(struct rng *rng, uint64_t times)
{
    return rng_below(rng, times) == 0;
}

#endif
