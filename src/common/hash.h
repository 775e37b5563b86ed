/* Fast hashes that tell names and calls apart. They are not cryptographic. */
#ifndef MUSTER_COMMON_HASH_H
#define MUSTER_COMMON_HASH_H

#include "common/sizes.h"

#define HASH_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a. The text's end counts too, so that "ab" then "c" differs from "a" then "bc". */
static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return hash;
}

/* Two hashes that differ still differ after the same word. Flight records hold its results. */
PORTABLE uint64_t hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

#endif
