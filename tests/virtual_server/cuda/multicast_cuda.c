/* Multicast objects, with the rules of cuda.h. multicast_layout.h says how kernels use them. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/sizes.h"
#include "tests/virtual_server/cuda/multicast_layout.h"
#include "tests/virtual_server/cuda/shim.h"

enum { UNITS = MULTICAST_REGION_BYTES / MULTICAST_UNIT_BYTES, POLL_US = 1000 };

/* In a file that every importer of the object has. The bits and the tokens are by GPU. */
struct object_state {
    int devices;
    atomic_uint added, bound;
    struct token memory[VIRTUAL_MAX_GPUS];
};

/* The bytes that each member has mapped at a multicast address. */
struct unit {
    bool reserved;
    size_t member_bytes[VIRTUAL_MAX_GPUS];
};

static pthread_once_t arena_made = PTHREAD_ONCE_INIT;
static CUresult arena_result;
static _Atomic CUdeviceptr arena;
static cudaStream_t directory_stream;
static struct unit units[UNITS];

static void make_arena(void)
{
    CUdeviceptr start = 0;
    arena_result = REAL(cuMemAddressReserve)(&start, 2 * MULTICAST_ARENA_BYTES, 0, HIGH_ADDRESS, 0);
    if (arena_result)
        return;
    arena = (start + MULTICAST_ARENA_BYTES - 1) & ~(MULTICAST_ARENA_BYTES - 1);
    arena_result = map_real_memory(arena + MULTICAST_DIRECTORY_OFFSET, MULTICAST_MIN_BYTES, 0);
    if (!arena_result)
        arena_result =
            (CUresult)REAL(cudaStreamCreateWithFlags)(&directory_stream, cudaStreamNonBlocking);
}

/* UNITS or more for an address outside the first region. */
static size_t unit_of(CUdeviceptr address)
{
    return arena ? (address - arena) / MULTICAST_UNIT_BYTES : UNITS;
}

CUresult multicast_reserve(CUdeviceptr *address, size_t bytes)
{
    pthread_once(&arena_made, make_arena);
    if (arena_result)
        return arena_result;
    size_t end = 0;
    size_t run = 0;
    pthread_mutex_lock(&shim_lock);
    for (; end < UNITS && run < size_divide_up(bytes, MULTICAST_UNIT_BYTES); end++)
        run = units[end].reserved ? 0 : run + 1;
    const bool fits = run == size_divide_up(bytes, MULTICAST_UNIT_BYTES);
    for (size_t unit = end - run; fits && unit < end; unit++)
        units[unit].reserved = true;
    pthread_mutex_unlock(&shim_lock);
    *address = arena + (end - run) * MULTICAST_UNIT_BYTES;
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void multicast_unreserve(CUdeviceptr address, size_t bytes)
{
    const size_t first = unit_of(address);
    pthread_mutex_lock(&shim_lock);
    for (size_t unit = first;
         unit < first + size_divide_up(bytes, MULTICAST_UNIT_BYTES) && unit < UNITS; unit++)
        units[unit].reserved = false;
    pthread_mutex_unlock(&shim_lock);
}

/* NULL if the handle is no multicast object. The caller unmaps the state. */
static struct object_state *map_state(const struct handle *object)
{
    void *state = object && object->info.owner < 0
                      ? mmap(NULL, sizeof(struct object_state), PROT_READ | PROT_WRITE, MAP_SHARED,
                             object->object_descriptor, 0)
                      : MAP_FAILED;
    return state == MAP_FAILED ? NULL : state;
}

static CUresult unmap_state(struct object_state *state, CUresult result)
{
    if (state)
        munmap(state, sizeof *state);
    return result;
}

/* As in CUDA, this wait has no deadline. */
static void await_all_devices(struct object_state *state)
{
    while (__builtin_popcount(state->added) < state->devices)
        usleep(POLL_US);
}

bool multicast_has_gpu(const struct handle *object, int gpu)
{
    struct object_state *state = map_state(object);
    const bool has = state && (state->added >> gpu & 1);
    unmap_state(state, CUDA_SUCCESS);
    return has;
}

static CUresult map_member(CUdeviceptr address, int member, struct token token)
{
    struct handle *memory = NULL;
    CUresult result = handle_import(token, &memory);
    if (result)
        return result;
    result = map_real_memory(address + (member + 1) * MULTICAST_REGION_BYTES, memory->info.bytes,
                             memory->real);
    if (!result)
        units[unit_of(address)].member_bytes[member] = memory->info.bytes;
    handle_release(memory);
    return result;
}

static CUresult write_directory(CUdeviceptr address, size_t bytes, int members)
{
    unsigned char counts[UNITS];
    memset(counts, members, sizeof counts);
    void *entry = (void *)(uintptr_t)(arena + MULTICAST_DIRECTORY_OFFSET + unit_of(address));
    const cudaError_t result =
        REAL(cudaMemcpyAsync)(entry, counts, size_divide_up(bytes, MULTICAST_UNIT_BYTES),
                              cudaMemcpyHostToDevice, directory_stream);
    return (CUresult)(result ? result : cudaStreamSynchronize(directory_stream));
}

/* CUDA also lets a member bind after others have mapped the object. That is not emulated. */
CUresult multicast_map(CUdeviceptr address, const struct handle *object)
{
    struct object_state *state = map_state(object);
    if (!state || unit_of(address) >= UNITS)
        return unmap_state(state,
                           refuse(CUDA_ERROR_NOT_SUPPORTED,
                                  "multicast at addresses without its recommended alignment"));
    await_all_devices(state);
    if (state->bound != state->added)
        return unmap_state(state, refuse(CUDA_ERROR_NOT_SUPPORTED,
                                         "to map a multicast object before all GPUs have bound"));
    CUresult result = CUDA_SUCCESS;
    int members = 0;
    for (int gpu = 0; !result && gpu < VIRTUAL_MAX_GPUS; gpu++)
        if (state->added >> gpu & 1)
            result = map_member(address, members++, state->memory[gpu]);
    if (!result)
        result = write_directory(address, object->info.bytes, members);
    if (result)
        multicast_unmap(address);
    return unmap_state(state, result);
}

void multicast_unmap(CUdeviceptr address)
{
    size_t *bytes = units[unit_of(address)].member_bytes;
    for (int member = 0; member < VIRTUAL_MAX_GPUS && bytes[member]; member++) {
        REAL(cuMemUnmap)(address + (member + 1) * MULTICAST_REGION_BYTES, bytes[member]);
        bytes[member] = 0;
    }
}

CUresult cuMulticastGetGranularity(size_t *bytes, const CUmulticastObjectProp *properties,
                                   CUmulticastGranularity_flags which)
{
    (void)properties;
    *bytes = which == CU_MULTICAST_GRANULARITY_MINIMUM ? MULTICAST_MIN_BYTES : MULTICAST_UNIT_BYTES;
    return virtual_host()->has_multicast ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *number,
                           const CUmulticastObjectProp *properties)
{
    if (!virtual_host()->has_multicast)
        return refuse(CUDA_ERROR_NOT_SUPPORTED, "multicast on GPUs that do not have it");
    if (properties->size == 0 || properties->size % MULTICAST_MIN_BYTES ||
        properties->numDevices < 2 || properties->numDevices > VIRTUAL_MAX_GPUS)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a multicast object of %zu bytes for %u GPUs",
                      properties->size, properties->numDevices);
    struct handle *object =
        handle_create((struct handle_info){properties->size, -1, properties->handleTypes});
    const struct object_state state = {.devices = (int)properties->numDevices};
    object->object_descriptor = memfd_create("virtual-server-multicast", MFD_CLOEXEC);
    if (write(object->object_descriptor, &state, sizeof state) != sizeof state) {
        handle_release(object);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *number = object->key;
    return CUDA_SUCCESS;
}

static bool has_nvlink_to_all(int gpu, unsigned peers)
{
    bool has = true;
    for (int peer = 0; peer < VIRTUAL_MAX_GPUS; peer++)
        has = has && (!(peers >> peer & 1) || virtual_path(gpu, peer) >= VIRTUAL_NVLINK);
    return has;
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle number, CUdevice ordinal)
{
    struct object_state *state = map_state(handle_of(number));
    const int gpu = gpu_of_ordinal(ordinal);
    if (!state || gpu < 0)
        return unmap_state(state, refuse(CUDA_ERROR_INVALID_VALUE, "to add GPU %d", ordinal));
    const unsigned before = atomic_fetch_or(&state->added, 1U << gpu);
    if (before >> gpu & 1 || __builtin_popcount(before) >= state->devices)
        return unmap_state(state,
                           refuse(CUDA_ERROR_INVALID_VALUE,
                                  "to add GPU %d twice, or to a full multicast object", gpu));
    return unmap_state(state,
                       has_nvlink_to_all(gpu, before) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle number, size_t object_offset,
                            CUmemGenericAllocationHandle memory_number, size_t memory_offset,
                            size_t bytes, unsigned long long flags)
{
    const struct handle *object = handle_of(number);
    const struct handle *memory = handle_of(memory_number);
    struct object_state *state = map_state(object);
    const char *problem = NULL;
    if (!state || !memory || memory->info.owner < 0 || flags)
        problem = "with a wrong handle";
    else if (object_offset || memory_offset)
        problem = "at an offset, which is not emulated";
    else if (bytes % MULTICAST_MIN_BYTES || bytes > object->info.bytes ||
             bytes > memory->info.bytes)
        problem = "with a wrong size";
    else if (!(state->added >> memory->info.owner & 1))
        problem = "memory of a GPU that was not added";
    else if (object->info.types & ~memory->info.types)
        problem = "memory that cannot be shared in the same way as the object";
    if (problem)
        return unmap_state(state, refuse(CUDA_ERROR_INVALID_VALUE, "to bind %s", problem));
    await_all_devices(state);
    if (virtual_host()->bind_result)
        return unmap_state(state, virtual_host()->bind_result);
    state->memory[memory->info.owner] = handle_export(memory);
    state->bound |= 1U << memory->info.owner;
    return unmap_state(state, CUDA_SUCCESS);
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle number, CUdevice ordinal, size_t offset,
                           size_t bytes)
{
    struct object_state *state = map_state(handle_of(number));
    const int gpu = gpu_of_ordinal(ordinal);
    const bool was_bound = state && gpu >= 0 && !offset && bytes % MULTICAST_MIN_BYTES == 0 &&
                           (atomic_fetch_and(&state->bound, ~(1U << gpu)) >> gpu & 1);
    return unmap_state(state, was_bound ? CUDA_SUCCESS
                                        : refuse(CUDA_ERROR_INVALID_VALUE,
                                                 "to unbind GPU %d, which has not bound", ordinal));
}
