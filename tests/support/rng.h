/* Seeded random numbers for property tests. */
#ifndef MUSTER_TESTS_SUPPORT_RNG_H
#define MUSTER_TESTS_SUPPORT_RNG_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct dice {
    uint64_t state;
};

/* Fixed, so that a run can be repeated. Set MUSTER_TEST_SEED to try other cases. */
static inline uint64_t dice_seed(void)
{
    const char *text = getenv("MUSTER_TEST_SEED");
    return text ? strtoull(text, NULL, 0) : 1;
}

/* Each `stream` gives other numbers from the same seed. */
static inline struct dice dice_for(uint64_t stream)
{
    return (struct dice){dice_seed() << 32 ^ stream};
}

/* A linear congruential generator, whose weak low bits are mixed with the high ones. */
static inline uint64_t dice_bits(struct dice *dice)
{
    dice->state = dice->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    const uint64_t bits = (dice->state ^ dice->state >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return bits ^ bits >> 32;
}

static inline uint64_t dice_below(struct dice *dice, uint64_t limit)
{
    return dice_bits(dice) % limit;
}

static inline bool dice_one_in(struct dice *dice, uint64_t times)
{
    return dice_below(dice, times) == 0;
}

#endif
