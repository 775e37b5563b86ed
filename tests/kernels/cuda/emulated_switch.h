/*
 * The real kernels with an emulation of only the multimem instructions, so that one GPU can run all
 * the other NVLS code. The ranks are in one process, and each has one arena behind the switch.
 */
#ifndef MUSTER_TESTS_KERNELS_CUDA_EMULATED_SWITCH_H
#define MUSTER_TESTS_KERNELS_CUDA_EMULATED_SWITCH_H

#include "common/exec/work.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The multicast address of the arenas' first byte. An ordinary access to it faults. */
#define EMULATED_SWITCH_BASE (UINT64_C(1) << 60)

enum { EMULATED_SWITCH_RANKS = 8 };

struct emulated_switch {
    char *arenas[EMULATED_SWITCH_RANKS];
    int ranks;
    unsigned long long reduced_bytes;
    unsigned long long stored_bytes;
};

/* Only while no kernel runs. The functions' addresses are NULL in a build without CUDA. */
__attribute__((weak)) bool emulated_switch_set(const struct emulated_switch *state);
__attribute__((weak)) bool emulated_switch_get(struct emulated_switch *state);

/* Takes all_gather, sums of float and double, and min and max of 32-bit integers. */
__attribute__((weak)) bool emulated_switch_launch(const struct endpoint *self,
                                                  const struct work *coll, void *stream);

#ifdef __cplusplus
}
#endif

#endif
