/*
 * Lets clang-tidy 14, which predates CUDA 12, read device code. It includes a header of this name
 * that CUDA has dropped, so this one declares what else it lacks. Nothing is compiled with it.
 */
#define __noinline__

template <typename T>
__device__ T __ldcg(const T *address);
template <typename T>
__device__ T __ldcs(const T *address);
template <typename T, typename Value>
__device__ void __stcg(T *address, Value value);
template <typename T, typename Value>
__device__ void __stcs(T *address, Value value);
