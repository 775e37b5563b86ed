/* GPUs in host memory. Their memory is one sparse file, and their state is in shared memory. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/transport/p2p/fake_gpu_state.h"

struct fake_gpu_state *fake_state;
_Thread_local int fake_current = -1;
struct device_ops fake_device;

/* A process that has broken a rule dies with the lock, and the others follow it here. */
int fake_state_lock(void)
{
    CHECK(fake_current >= 0 && pthread_mutex_lock(&fake_state->lock) == 0);
    return 0;
}

void fake_state_unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&fake_state->lock);
}

int fake_state_add_object(struct fake_object object)
{
    CHECK(++fake_state->object_count < MAX_ENTRIES && object.bytes > 0 && object.bytes <= GIB);
    object.owner = fake_current;
    fake_state->objects[fake_state->object_count] = object;
    return fake_state->object_count;
}

struct fake_range *fake_state_range_holding(const void *address)
{
    for (struct fake_range *range = fake_state->ranges;
         range < fake_state->ranges + fake_state->range_count; range++)
        if (range->base && range->gpu == fake_current &&
            (uintptr_t)address - (uintptr_t)range->base < range->bytes)
            return range;
    return NULL;
}

/* Never better aligned than was asked for. */
struct fake_range *fake_state_reserve(size_t bytes, size_t alignment)
{
    CHECK(fake_state->range_count < MAX_ENTRIES);
    const size_t room = bytes + 3 * alignment;
    char *start = mmap(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    char *base = (char *)size_round_up((uintptr_t)start, 2 * alignment) + alignment;
    munmap(start, base - start);
    munmap(base + bytes, start + room - base - bytes);
    fake_state->ranges[fake_state->range_count] =
        (struct fake_range){base, bytes, .gpu = fake_current};
    return &fake_state->ranges[fake_state->range_count++];
}

/* The host cannot use a multicast address. */
void fake_state_open_range(struct fake_range *range)
{
    range->has_access = true;
    CHECK(fake_state->objects[range->object].devices ||
          mmap(range->base, range->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
               fake_state->file, (off_t)(range->object * GIB)) == range->base);
}

char *fake_state_map_legacy(int object)
{
    struct fake_range *range = fake_state_reserve(fake_state->objects[object].bytes, 4 * KIB);
    range->object = object;
    fake_state->objects[object].references++;
    fake_state_open_range(range);
    return range->base;
}

void fake_state_unmap_legacy(char *base)
{
    ENTER();
    struct fake_range *range = fake_state_range_holding(base);
    CHECK(range && range->base == base && fake_state->objects[range->object].legacy);
    fake_state->objects[range->object].references--;
    munmap(base, range->bytes);
    range->base = NULL;
}

/* ---- The device table: the host's, but for these */

static muster_status describe(int device, struct device_info *info, muster_error *error)
{
    (void)error;
    *info = (struct device_info){
        .name = "fake", .uuid = {device + 1}, .processors = fake_state->public.processors};
    snprintf(info->bus_id, sizeof info->bus_id, "0000:%02x:00", device + 1);
    return MUSTER_OK;
}

static void *save(void)
{
    return (void *)(intptr_t)fake_current;
}

static void restore(void *context)
{
    fake_current = (int)(intptr_t)context;
}

static muster_status select_gpu(int device, muster_error *error)
{
    (void)error;
    fake_current = device;
    return MUSTER_OK;
}

static int current_gpu(void)
{
    return fake_current;
}

static muster_status allocate(void **memory, size_t bytes, muster_error *error)
{
    (void)error;
    ENTER();
    *memory = fake_state_map_legacy(
        fake_state_add_object((struct fake_object){size_round_up(bytes, 4 * KIB), .legacy = true}));
    return MUSTER_OK;
}

static void release_legacy(void *memory)
{
    if (memory)
        fake_state_unmap_legacy(memory);
}

/* Touching all the slots of the links would take most of a test's time. */
static muster_status fill(void *memory, int byte, size_t bytes, void *stream, muster_error *error)
{
    const size_t pages = bytes / FAKE_MEMORY_UNIT * FAKE_MEMORY_UNIT;
    const size_t done = byte == 0 && madvise(memory, pages, MADV_REMOVE) == 0 ? pages : 0;
    return device_host.fill((char *)memory + done, byte, bytes - done, stream, error);
}

/* ---- For tests */

struct fake_gpus *fake_gpus_start(void)
{
    fake_device = device_host;
    fake_device.describe = describe;
    fake_device.save = save;
    fake_device.restore = restore;
    fake_device.select = select_gpu;
    fake_device.current = current_gpu;
    fake_device.allocate = allocate;
    fake_device.release = release_legacy;
    fake_device.fill = fill;

    fake_state =
        mmap(NULL, sizeof *fake_state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(fake_state != MAP_FAILED);
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&fake_state->lock, &shared);
    fake_state->file = memfd_create("gpus", MFD_CLOEXEC);
    CHECK(ftruncate(fake_state->file, (off_t)(MAX_ENTRIES * GIB)) == 0);
    for (int i = 0; i < FAKE_GPUS; i++)
        fake_state->public.gpus[i] =
            (struct fake_gpu){.multicast = true, .fabric = true, .fabric_manager = true};
    fake_state->public.max_objects = 128;
    fake_state->public.processors = 1;
    return &fake_state->public;
}

uint64_t fake_gpu_allocated(void)
{
    ENTER();
    uint64_t bytes = 0;
    for (const struct fake_object *object = &fake_state->objects[1];
         object <= &fake_state->objects[fake_state->object_count]; object++)
        if (object->owner == fake_current && object->references > 0 && !object->devices)
            bytes += object->bytes;
    return bytes;
}

void fake_gpus_spread(struct fake_gpus *gpus, const char *hosts)
{
    for (int i = 0; hosts[i]; i++) {
        gpus->gpus[i].host = hosts[i] - 'a';
        gpus->gpus[i].imex_channel = gpus->gpus[i].imex_daemon = true;
    }
}

void fake_gpus_check_idle(void)
{
    for (int i = 1; i <= fake_state->object_count; i++)
        CHECK(fake_state->objects[i].references == 0);
    for (int i = 0; i < fake_state->range_count; i++)
        CHECK(!fake_state->ranges[i].base);
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        char path[32];
        char target[32] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        CHECK(readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "memfd:fake"));
    }
}

void fake_gpus_stop(void)
{
    close(fake_state->file);
    munmap(fake_state, sizeof *fake_state);
}

uint64_t fake_multicast_place(const char *address, const char *buffer, size_t bytes)
{
    ENTER();
    const struct fake_range *multicast = fake_state_range_holding(address);
    const struct fake_range *own = fake_state_range_holding(buffer);
    CHECK(multicast && multicast->has_access && own);
    const struct fake_object *object = &fake_state->objects[multicast->object];
    const size_t offset = address - multicast->base;
    CHECK(object->bindings[fake_current].memory == own->object && buffer == own->base + offset);
    for (int i = 0; i < FAKE_GPUS; i++)
        CHECK(!(object->joined >> i & 1) ||
              (object->bindings[i].memory && offset + bytes <= object->bindings[i].bytes));
    return multicast->object * GIB + offset;
}
