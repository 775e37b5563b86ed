/*
 * How the emulated multimem instructions find the memory behind a multicast address.
 *
 * A process reserves one aligned arena of addresses, which is divided into equal regions. Multicast
 * addresses lie in the first region, where nothing is mapped, so an ordinary access to them faults.
 * The memory of an object's member m is mapped at the same offset in region m + 1. The last region
 * starts with a directory, whose byte for each unit of the first region is its number of members.
 */
#ifndef MUSTER_TESTS_VIRTUAL_SERVER_CUDA_MULTICAST_LAYOUT_H
#define MUSTER_TESTS_VIRTUAL_SERVER_CUDA_MULTICAST_LAYOUT_H

#include <stdint.h>

#define MULTICAST_MIN_BYTES (UINT64_C(1) << 21)  /* the minimum granularity */
#define MULTICAST_UNIT_BYTES (UINT64_C(1) << 29) /* the recommended granularity */
#define MULTICAST_REGION_BYTES (UINT64_C(1) << 36)
#define MULTICAST_ARENA_BYTES (16 * MULTICAST_REGION_BYTES)
#define MULTICAST_DIRECTORY_OFFSET (MULTICAST_ARENA_BYTES - MULTICAST_REGION_BYTES)

#endif
