/* The driver table of the fake GPUs. Each CHECK is a rule of cuda.h. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"
#include "tests/transport/p2p/fake_gpu_state.h"

#define ENTER_OR_FAIL() \
    ENTER();            \
    TRY(count_call(__func__, error))

static struct fake_gpu *gpu(void)
{
    return &fake_state->public.gpus[fake_current];
}

static _Thread_local int last_error;

static int take_error(void)
{
    const int code = last_error;
    last_error = 0;
    return code;
}

static muster_status count_call(const char *name, muster_error *error)
{
    if (++gpu()->calls != gpu()->failing_call)
        return MUSTER_OK;
    snprintf(gpu()->failed_call, sizeof gpu()->failed_call, "%s", name);
    last_error = 1; /* an invalid value */
    return FAIL(error, MUSTER_DEVICE, "cannot %s: on purpose", name);
}

static gpu_handle new_handle(int object)
{
    CHECK(++fake_state->handle_count < MAX_ENTRIES);
    fake_state->handles[fake_state->handle_count] = (struct fake_handle){object, fake_current};
    fake_state->objects[object].references++;
    return fake_state->handle_count;
}

static struct fake_object *object_of(gpu_handle vmm_handle)
{
    CHECK(vmm_handle < MAX_ENTRIES && fake_state->handles[vmm_handle].object);
    CHECK(fake_state->handles[vmm_handle].gpu == fake_current);
    return &fake_state->objects[fake_state->handles[vmm_handle].object];
}

static bool is_complete(const struct fake_object *object)
{
    return __builtin_popcount(object->joined) == object->devices;
}

static struct fake_range *range_at(const char *base, size_t bytes)
{
    struct fake_range *range = fake_state_range_holding(base);
    CHECK(range && range->base == base && range->bytes == bytes);
    return range;
}

static bool has(enum gpu_feature feature)
{
    const bool features[] = {[GPU_HAS_VMM] = true,
                             [GPU_HAS_MULTICAST] = gpu()->multicast,
                             [GPU_HAS_FABRIC] = gpu()->fabric,
                             [GPU_HAS_IMEX_CHANNEL] = gpu()->imex_channel};
    return features[feature];
}

static muster_status p2p_type(const struct device_info *peer, enum p2p_type *found,
                              muster_error *error)
{
    (void)error;
    const int other = peer->uuid[0] - 1;
    const bool seen = fake_state->public.gpus[other].host == gpu()->host && !gpu()->masked;
    *found = other == fake_current ? P2P_TYPE_SAME_GPU : seen ? P2P_TYPE_NVLINK : P2P_TYPE_HIDDEN;
    return MUSTER_OK;
}

static muster_status find(const void *memory, struct gpu_allocation *found, muster_error *error)
{
    ENTER();
    const struct fake_range *range = fake_state_range_holding(memory);
    if (!range || !range->object)
        return FAIL(error, MUSTER_INVALID, "%p is not GPU memory", memory);
    *found = (struct gpu_allocation){range->base, range->bytes,
                                     fake_state->objects[range->object].legacy};
    return MUSTER_OK;
}

static muster_status granularity(bool fabric, size_t *bytes, muster_error *error)
{
    (void)fabric;
    ENTER_OR_FAIL();
    *bytes = FAKE_MEMORY_UNIT;
    return MUSTER_OK;
}

static muster_status check_imex(bool fabric, muster_error *error)
{
    return fabric && !(gpu()->fabric && gpu()->imex_channel)
               ? FAIL(error, MUSTER_DEVICE, "cannot have a fabric handle: not permitted")
               : MUSTER_OK;
}

static muster_status create(gpu_handle *vmm_handle, size_t bytes, bool fabric, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(bytes % FAKE_MEMORY_UNIT == 0);
    TRY(check_imex(fabric, error));
    *vmm_handle = new_handle(fake_state_add_object((struct fake_object){bytes, .fabric = fabric}));
    return MUSTER_OK;
}

static muster_status retain(gpu_handle *vmm_handle, char *base, muster_error *error)
{
    ENTER_OR_FAIL();
    const struct fake_range *range = fake_state_range_holding(base);
    CHECK(range && range->object && !fake_state->objects[range->object].legacy);
    *vmm_handle = new_handle(range->object);
    return MUSTER_OK;
}

static void release(gpu_handle vmm_handle)
{
    ENTER();
    struct fake_object *object = object_of(vmm_handle);
    CHECK(!object->bindings[fake_current].memory);
    object->references--;
    fake_state->handles[vmm_handle].object = 0;
}

static muster_status export(gpu_handle vmm_handle, struct ipc_handle *handle, muster_error *error)
{
    ENTER_OR_FAIL();
    const struct fake_object *object = object_of(vmm_handle);
    const int number = fake_state->handles[vmm_handle].object;
    if (handle->kind == IPC_HANDLE_FABRIC) {
        if (!object->fabric)
            return FAIL(error, MUSTER_DEVICE, "cannot export a fabric handle: invalid argument");
        memcpy(handle->token, &number, sizeof number);
        return MUSTER_OK;
    }
    CHECK(handle->kind == IPC_HANDLE_FD && !(object->devices && object->fabric));
    handle->descriptor = memfd_create("fake", MFD_CLOEXEC);
    CHECK(write(handle->descriptor, &number, sizeof number) == sizeof number);
    return MUSTER_OK;
}

static muster_status import(gpu_handle *vmm_handle, const struct ipc_handle *handle,
                            muster_error *error)
{
    ENTER_OR_FAIL();
    const bool fabric = handle->kind == IPC_HANDLE_FABRIC;
    int number = 0;
    if (fabric)
        memcpy(&number, handle->token, sizeof number);
    else
        CHECK(pread(handle->descriptor, &number, sizeof number, 0) == sizeof number);
    CHECK(number > 0 && number <= fake_state->object_count &&
          fake_state->objects[number].references > 0);
    const struct fake_gpu *owner = &fake_state->public.gpus[fake_state->objects[number].owner];
    CHECK(fabric || owner->host == gpu()->host);
    TRY(check_imex(fabric, error));
    if (gpu()->confined && owner != gpu() && owner->host == gpu()->host)
        return FAIL(error, MUSTER_DEVICE, "cannot import GPU memory: invalid device ordinal");
    if (owner->host != gpu()->host && !(owner->imex_daemon && gpu()->imex_daemon))
        return FAIL(error, MUSTER_DEVICE, "cannot import a fabric handle: not ready");
    *vmm_handle = new_handle(number);
    return MUSTER_OK;
}

static muster_status reserve(char **base, size_t bytes, size_t alignment, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(bytes % FAKE_MEMORY_UNIT == 0 && (alignment & (alignment - 1)) == 0);
    *base = fake_state_reserve(bytes, size_max(alignment, FAKE_MEMORY_UNIT))->base;
    return MUSTER_OK;
}

static void unreserve(char *base, size_t bytes)
{
    ENTER();
    struct fake_range *range = range_at(base, bytes);
    CHECK(!range->object);
    munmap(base, bytes);
    range->base = NULL;
}

static muster_status map(char *base, size_t bytes, gpu_handle vmm_handle, muster_error *error)
{
    ENTER_OR_FAIL();
    struct fake_range *range = range_at(base, bytes);
    struct fake_object *object = object_of(vmm_handle);
    CHECK(!range->object && bytes == object->bytes && is_complete(object));
    CHECK(!object->devices || (uintptr_t)base % FAKE_BINDING_UNIT == 0);
    range->object = fake_state->handles[vmm_handle].object;
    object->references++;
    return MUSTER_OK;
}

static void unmap(char *base, size_t bytes)
{
    ENTER();
    struct fake_range *range = range_at(base, bytes);
    CHECK(range->object && mprotect(base, bytes, PROT_NONE) == 0);
    fake_state->objects[range->object].references--;
    range->object = 0;
    range->has_access = false;
}

static muster_status set_access(char *base, size_t bytes, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(range_at(base, bytes)->object);
    fake_state_open_range(range_at(base, bytes));
    return MUSTER_OK;
}

static muster_status multicast_granularity(struct multicast_shape shape, bool recommended,
                                           size_t *bytes, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(gpu()->multicast && shape.devices > 1 && shape.bytes > 0);
    *bytes = recommended ? FAKE_OBJECT_UNIT : FAKE_BINDING_UNIT;
    return MUSTER_OK;
}

static muster_status multicast_create(gpu_handle *object, struct multicast_shape shape,
                                      muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(gpu()->multicast && shape.devices > 1 && shape.bytes % FAKE_BINDING_UNIT == 0);
    TRY(check_imex(shape.fabric, error));
    fake_state->public.objects_made++;
    *object = new_handle(fake_state_add_object(
        (struct fake_object){shape.bytes, .fabric = shape.fabric, .devices = shape.devices}));
    return MUSTER_OK;
}

static muster_status multicast_add_device(gpu_handle vmm_handle, muster_error *error)
{
    ENTER_OR_FAIL();
    struct fake_object *object = object_of(vmm_handle);
    CHECK(gpu()->multicast && !is_complete(object) && !(object->joined >> fake_current & 1));
    object->joined |= 1U << fake_current;
    return MUSTER_OK;
}

static muster_status bind_memory(gpu_handle vmm_handle, gpu_handle memory_handle, size_t bytes,
                                 muster_error *error)
{
    ENTER_OR_FAIL();
    struct fake_object *object = object_of(vmm_handle);
    struct fake_object *memory = object_of(memory_handle);
    CHECK(is_complete(object) && object->joined >> fake_current & 1);
    CHECK(!memory->devices && memory->owner == fake_current &&
          !object->bindings[fake_current].memory);
    CHECK(bytes > 0 && bytes % FAKE_BINDING_UNIT == 0);
    CHECK(bytes <= memory->bytes && bytes <= object->bytes);
    if (!gpu()->fabric_manager || gpu()->unready_binds-- > 0) {
        last_error = 802;
        return FAIL(error, MUSTER_TIMEOUT, "cannot bind memory: system not yet initialized");
    }
    int in_use = 0;
    for (int i = 1; i <= fake_state->object_count; i++)
        in_use += fake_state->objects[i].bindings[fake_current].memory != 0;
    if (in_use == fake_state->public.max_objects)
        return FAIL(error, MUSTER_NO_MEMORY, "cannot bind memory: out of memory");
    object->bindings[fake_current] =
        (struct fake_binding){fake_state->handles[memory_handle].object, bytes};
    memory->references++;
    return MUSTER_OK;
}

static void unbind(gpu_handle vmm_handle, size_t bytes)
{
    ENTER();
    struct fake_binding *binding = &object_of(vmm_handle)->bindings[fake_current];
    CHECK(binding->memory && binding->bytes == bytes);
    fake_state->objects[binding->memory].references--;
    binding->memory = 0;
}

static muster_status enable_peer(int device, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(fake_state->public.gpus[device].host == gpu()->host);
    return MUSTER_OK;
}

static muster_status ipc_export(struct ipc_handle *handle, muster_error *error)
{
    ENTER_OR_FAIL();
    memcpy(handle->token, &range_at((char *)handle->base, handle->bytes)->object, sizeof(int));
    return MUSTER_OK;
}

static muster_status ipc_open(char **base, const struct ipc_handle *handle, muster_error *error)
{
    ENTER_OR_FAIL();
    int number = 0;
    memcpy(&number, handle->token, sizeof number);
    CHECK(fake_state->objects[number].legacy &&
          fake_state->public.gpus[handle->device].host == gpu()->host);
    if (gpu()->no_ipc)
        return FAIL(error, MUSTER_DEVICE, "cannot open GPU memory by CUDA IPC: invalid argument");
    *base = fake_state_map_legacy(number);
    return MUSTER_OK;
}

const struct gpu_driver fake_driver = {&fake_device,
                                       has,
                                       p2p_type,
                                       find,
                                       granularity,
                                       create,
                                       retain,
                                       release,
                                       export,
                                       import,
                                       reserve,
                                       unreserve,
                                       map,
                                       unmap,
                                       set_access,
                                       multicast_granularity,
                                       multicast_create,
                                       multicast_add_device,
                                       bind_memory,
                                       unbind,
                                       enable_peer,
                                       ipc_export,
                                       ipc_open,
                                       fake_state_unmap_legacy,
                                       take_error};
