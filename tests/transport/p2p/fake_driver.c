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
    return &books->public.gpus[fake_current];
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
    CHECK(++books->handle_count < MOST_ENTRIES);
    books->handles[books->handle_count] = (struct handle){object, fake_current};
    books->objects[object].references++;
    return books->handle_count;
}

static struct object *object_of(gpu_handle handle)
{
    CHECK(handle < MOST_ENTRIES && books->handles[handle].object);
    CHECK(books->handles[handle].gpu == fake_current);
    return &books->objects[books->handles[handle].object];
}

static bool is_complete(const struct object *object)
{
    return __builtin_popcount(object->joined) == object->team;
}

static struct range *range_at(const char *base, size_t bytes)
{
    struct range *range = books_range_holding(base);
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

static muster_status reach(const struct device_info *peer, enum reach *found, muster_error *error)
{
    (void)error;
    const int other = peer->uuid[0] - 1;
    const bool seen = books->public.gpus[other].host == gpu()->host && !gpu()->masked;
    *found = other == fake_current ? REACH_SAME_GPU : seen ? REACH_NVLINK : REACH_HIDDEN;
    return MUSTER_OK;
}

static muster_status find(const void *memory, struct gpu_allocation *found, muster_error *error)
{
    ENTER();
    const struct range *range = books_range_holding(memory);
    if (!range || !range->object)
        return FAIL(error, MUSTER_INVALID, "%p is not GPU memory", memory);
    *found =
        (struct gpu_allocation){range->base, range->bytes, books->objects[range->object].legacy};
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

static muster_status create(gpu_handle *handle, size_t bytes, bool fabric, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(bytes % FAKE_MEMORY_UNIT == 0);
    TRY(check_imex(fabric, error));
    *handle = new_handle(books_add_object((struct object){bytes, .fabric = fabric}));
    return MUSTER_OK;
}

static muster_status retain(gpu_handle *handle, char *base, muster_error *error)
{
    ENTER_OR_FAIL();
    const struct range *range = books_range_holding(base);
    CHECK(range && range->object && !books->objects[range->object].legacy);
    *handle = new_handle(range->object);
    return MUSTER_OK;
}

static void release(gpu_handle handle)
{
    ENTER();
    struct object *object = object_of(handle);
    CHECK(!object->bindings[fake_current].memory);
    object->references--;
    books->handles[handle].object = 0;
}

static muster_status export(gpu_handle handle, struct ticket *ticket, muster_error *error)
{
    ENTER_OR_FAIL();
    const struct object *object = object_of(handle);
    const int number = books->handles[handle].object;
    if (ticket->kind == TICKET_FABRIC) {
        if (!object->fabric)
            return FAIL(error, MUSTER_DEVICE, "cannot export a fabric handle: invalid argument");
        memcpy(ticket->token, &number, sizeof number);
        return MUSTER_OK;
    }
    CHECK(ticket->kind == TICKET_DESCRIPTOR && !(object->team && object->fabric));
    ticket->descriptor = memfd_create("fake", MFD_CLOEXEC);
    CHECK(write(ticket->descriptor, &number, sizeof number) == sizeof number);
    return MUSTER_OK;
}

static muster_status import(gpu_handle *handle, const struct ticket *ticket, muster_error *error)
{
    ENTER_OR_FAIL();
    const bool fabric = ticket->kind == TICKET_FABRIC;
    int number = 0;
    if (fabric)
        memcpy(&number, ticket->token, sizeof number);
    else
        CHECK(pread(ticket->descriptor, &number, sizeof number, 0) == sizeof number);
    CHECK(number > 0 && number <= books->object_count && books->objects[number].references > 0);
    const struct fake_gpu *owner = &books->public.gpus[books->objects[number].owner];
    CHECK(fabric || owner->host == gpu()->host);
    TRY(check_imex(fabric, error));
    if (gpu()->confined && owner != gpu() && owner->host == gpu()->host)
        return FAIL(error, MUSTER_DEVICE, "cannot import GPU memory: invalid device ordinal");
    if (owner->host != gpu()->host && !(owner->imex_daemon && gpu()->imex_daemon))
        return FAIL(error, MUSTER_DEVICE, "cannot import a fabric handle: not ready");
    *handle = new_handle(number);
    return MUSTER_OK;
}

static muster_status reserve(char **base, size_t bytes, size_t alignment, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(bytes % FAKE_MEMORY_UNIT == 0 && (alignment & (alignment - 1)) == 0);
    *base = books_reserve(bytes, size_max(alignment, FAKE_MEMORY_UNIT))->base;
    return MUSTER_OK;
}

static void unreserve(char *base, size_t bytes)
{
    ENTER();
    struct range *range = range_at(base, bytes);
    CHECK(!range->object);
    munmap(base, bytes);
    range->base = NULL;
}

static muster_status map(char *base, size_t bytes, gpu_handle handle, muster_error *error)
{
    ENTER_OR_FAIL();
    struct range *range = range_at(base, bytes);
    struct object *object = object_of(handle);
    CHECK(!range->object && bytes == object->bytes && is_complete(object));
    CHECK(!object->team || (uintptr_t)base % FAKE_BINDING_UNIT == 0);
    range->object = books->handles[handle].object;
    object->references++;
    return MUSTER_OK;
}

static void unmap(char *base, size_t bytes)
{
    ENTER();
    struct range *range = range_at(base, bytes);
    CHECK(range->object && mprotect(base, bytes, PROT_NONE) == 0);
    books->objects[range->object].references--;
    range->object = 0;
    range->granted = false;
}

static muster_status grant(char *base, size_t bytes, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(range_at(base, bytes)->object);
    books_open_range(range_at(base, bytes));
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
    books->public.objects_made++;
    *object = new_handle(books_add_object(
        (struct object){shape.bytes, .fabric = shape.fabric, .team = shape.devices}));
    return MUSTER_OK;
}

static muster_status join(gpu_handle handle, muster_error *error)
{
    ENTER_OR_FAIL();
    struct object *object = object_of(handle);
    CHECK(gpu()->multicast && !is_complete(object) && !(object->joined >> fake_current & 1));
    object->joined |= 1U << fake_current;
    return MUSTER_OK;
}

static muster_status bind_memory(gpu_handle handle, gpu_handle memory_handle, size_t bytes,
                                 muster_error *error)
{
    ENTER_OR_FAIL();
    struct object *object = object_of(handle);
    struct object *memory = object_of(memory_handle);
    CHECK(is_complete(object) && object->joined >> fake_current & 1);
    CHECK(!memory->team && memory->owner == fake_current && !object->bindings[fake_current].memory);
    CHECK(bytes > 0 && bytes % FAKE_BINDING_UNIT == 0);
    CHECK(bytes <= memory->bytes && bytes <= object->bytes);
    if (!gpu()->fabric_manager || gpu()->unready_binds-- > 0) {
        last_error = 802;
        return FAIL(error, MUSTER_TIMEOUT, "cannot bind memory: system not yet initialized");
    }
    int in_use = 0;
    for (int i = 1; i <= books->object_count; i++)
        in_use += books->objects[i].bindings[fake_current].memory != 0;
    if (in_use == books->public.most_objects)
        return FAIL(error, MUSTER_NO_MEMORY, "cannot bind memory: out of memory");
    object->bindings[fake_current] = (struct binding){books->handles[memory_handle].object, bytes};
    memory->references++;
    return MUSTER_OK;
}

static void unbind(gpu_handle handle, size_t bytes)
{
    ENTER();
    struct binding *binding = &object_of(handle)->bindings[fake_current];
    CHECK(binding->memory && binding->bytes == bytes);
    books->objects[binding->memory].references--;
    binding->memory = 0;
}

static muster_status enable_peer(int device, muster_error *error)
{
    ENTER_OR_FAIL();
    CHECK(books->public.gpus[device].host == gpu()->host);
    return MUSTER_OK;
}

static muster_status ipc_export(struct ticket *ticket, muster_error *error)
{
    ENTER_OR_FAIL();
    memcpy(ticket->token, &range_at((char *)ticket->base, ticket->bytes)->object, sizeof(int));
    return MUSTER_OK;
}

static muster_status ipc_open(char **base, const struct ticket *ticket, muster_error *error)
{
    ENTER_OR_FAIL();
    int number = 0;
    memcpy(&number, ticket->token, sizeof number);
    CHECK(books->objects[number].legacy && books->public.gpus[ticket->device].host == gpu()->host);
    if (gpu()->no_ipc)
        return FAIL(error, MUSTER_DEVICE, "cannot open GPU memory by CUDA IPC: invalid argument");
    *base = books_map_legacy(number);
    return MUSTER_OK;
}

const struct gpu_driver fake_driver = {&fake_device,
                                       has,
                                       reach,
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
                                       grant,
                                       multicast_granularity,
                                       multicast_create,
                                       join,
                                       bind_memory,
                                       unbind,
                                       enable_peer,
                                       ipc_export,
                                       ipc_open,
                                       books_unmap_legacy,
                                       take_error};
