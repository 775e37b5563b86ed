/* The fake libibverbs: devices, their events, and registered memory. */
#include "tests/transport/net/verbs/fake_verbs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/temp_folder.h"

struct fake fake = {.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, .last_qp_num = 16};

struct fake_context {
    struct ibv_context context;
    int events;
    int qps_initialised;
};

void fake_fail(const char *call, int calls_before_failure, int failures, int cause)
{
    fake.failing = call;
    fake.calls_before_failure = calls_before_failure;
    fake.failures = failures;
    fake.cause = cause;
}

bool fake_refuses(const char *call)
{
    if (fake.failures == 0 || (*fake.failing && strcmp(fake.failing, call) != 0) ||
        fake.calls_before_failure-- > 0)
        return false;
    fake.failures--;
    errno = fake.cause;
    return true;
}

void *fake_new(size_t size)
{
    void *object = calloc(1, size);
    CHECK(object);
    __atomic_add_fetch(&fake.live, 1, __ATOMIC_RELAXED);
    return object;
}

int fake_delete(void *object)
{
    free(object);
    __atomic_sub_fetch(&fake.live, 1, __ATOMIC_RELAXED);
    return 0;
}

struct fake_device *fake_device_of(const struct ibv_context *context)
{
    return (struct fake_device *)context->device;
}

int fake_next_physical_port(struct ibv_context *context)
{
    const int ports = fake_device_of(context)->bonded_ports;
    return ports ? ((struct fake_context *)context)->qps_initialised++ % ports : 0;
}

/* ---- What tests set up */

void fake_set_gid(struct fake_device *device, int index, const char *text, enum ibv_gid_type type)
{
    struct ibv_gid_entry *entry = &device->ports[0].gids[index];
    CHECK(inet_pton(AF_INET6, text, entry->gid.raw) == 1);
    entry->gid_type = type;
}

struct fake_device *fake_add_infiniband(const char *name)
{
    struct fake_device *device = &fake.devices[fake.device_count++];
    char text[128];
    snprintf(device->device.name, sizeof device->device.name, "%s", name);
    snprintf(device->device.ibdev_path, sizeof device->device.ibdev_path, "%s/class/infiniband/%s",
             temp_folder_path(), name);
    snprintf(text, sizeof text, "class/infiniband/%s/ports/1/rate", name);
    temp_folder_write(text, "400 Gb/sec (4X NDR)\n");

    device->device.transport_type = IBV_TRANSPORT_IB;
    device->attributes = (struct ibv_device_attr){
        .phys_port_cnt = 1, .max_cqe = 32767, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16};
    device->max_inline = 220;
    device->ports[0].attributes = (struct ibv_port_attr){
        .state = IBV_PORT_ACTIVE,
        .active_mtu = IBV_MTU_4096,
        .gid_tbl_len = FAKE_GIDS,
        .max_msg_sz = 1 << 30,
        .lid = (uint16_t)fake.device_count,
        .link_layer = IBV_LINK_LAYER_INFINIBAND,
    };
    snprintf(text, sizeof text, "fe80::%x", fake.device_count);
    fake_set_gid(device, 0, text, IBV_GID_TYPE_IB);
    return device;
}

/* The table of a ConnectX, which has each address twice. */
struct fake_device *fake_add_roce(const char *name, const char *address)
{
    struct fake_device *device = fake_add_infiniband(name);
    struct fake_port *port = &device->ports[0];
    port->attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    port->attributes.lid = 0;
    port->gids[1] = port->gids[0];
    port->gids[0].gid_type = IBV_GID_TYPE_ROCE_V1;
    port->gids[1].gid_type = IBV_GID_TYPE_ROCE_V2;
    if (address) {
        fake_set_gid(device, 2, address, IBV_GID_TYPE_ROCE_V1);
        fake_set_gid(device, 3, address, IBV_GID_TYPE_ROCE_V2);
    }
    return device;
}

char *fake_add_gpu(size_t bytes)
{
    fake.gpu = mmap(NULL, 3 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(fake.gpu != MAP_FAILED && mprotect(fake.gpu, bytes, PROT_NONE) == 0);
    fake.gpu_written = fake.gpu + bytes;
    fake.gpu_visible = fake.gpu + 2 * bytes;
    fake.gpu_bytes = bytes;
    return fake.gpu;
}

void fake_load_peermem(void)
{
    temp_folder_write("module/nvidia_peermem/version", "580.65\n");
    fake.has_peermem = true;
}

void fake_raise(struct fake_device *device, enum ibv_event_type type, int port)
{
    const struct ibv_async_event event = {.element.port_num = port, .event_type = type};
    CHECK(write(device->events, &event, sizeof event) == sizeof event);
}

/* ---- The library's functions */

static struct ibv_device **get_device_list(int *count)
{
    if (fake_refuses("get_device_list"))
        return NULL;
    struct ibv_device **list = fake_new((FAKE_DEVICES + 1) * sizeof(struct ibv_device *));
    for (*count = 0; *count < fake.device_count; ++*count)
        list[*count] = &fake.devices[*count].device;
    return list;
}

static void free_device_list(struct ibv_device **list)
{
    fake_delete(list);
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    if (fake_refuses("open_device"))
        return NULL;
    struct fake_context *opened = fake_new(sizeof *opened);
    int ends[2];
    CHECK(pipe2(ends, O_CLOEXEC) == 0);
    opened->context =
        (struct ibv_context){.device = device, .ops = fake_operations, .async_fd = ends[0]};
    ((struct fake_device *)device)->events = opened->events = ends[1];
    return &opened->context;
}

static int close_device(struct ibv_context *context)
{
    close(context->async_fd);
    close(((struct fake_context *)context)->events);
    return fake_delete(context);
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    *attributes = fake_device_of(context)->attributes;
    return fake_refuses("query_device") ? errno : 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *into)
{
    const struct fake_device *device = fake_device_of(context);
    CHECK(port >= 1 && port <= device->attributes.phys_port_cnt);
    *(struct ibv_port_attr *)into = device->ports[port - 1].attributes;
    return fake_refuses("query_port") ? errno : 0;
}

static int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
                     struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    CHECK(flags == 0 && size == sizeof *entry);
    if (index >= FAKE_GIDS || fake_refuses("query_gid"))
        return EINVAL;
    *entry = fake_device_of(context)->ports[port - 1].gids[index];
    return entry->gid.global.subnet_prefix || entry->gid.global.interface_id ? 0 : ENODATA;
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    fake.event_calls++;
    if (read(context->async_fd, event, sizeof *event) != sizeof *event)
        return -1;
    fake.live++;
    return 0;
}

static void ack_async_event(struct ibv_async_event *event)
{
    (void)event;
    fake.live--;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
    if (fake_refuses("alloc_pd"))
        return NULL;
    struct ibv_pd *pd = fake_new(sizeof *pd);
    pd->context = context;
    return pd;
}

static int dealloc_pd(struct ibv_pd *pd)
{
    pthread_mutex_lock(&fake.lock);
    for (int i = 0; i < FAKE_OBJECTS; i++)
        CHECK((!fake.mrs[i] || fake.mrs[i]->mr.pd != pd) &&
              (!fake.qps[i] || fake.qps[i]->qp.pd != pd));
    pthread_mutex_unlock(&fake.lock);
    return fake_delete(pd);
}

static struct ibv_mr *add_mr(struct ibv_pd *pd, uint64_t address, size_t length, unsigned access,
                             bool by_dma_buf)
{
    CHECK(length > 0 && (access & IBV_ACCESS_LOCAL_WRITE || !(access & IBV_ACCESS_REMOTE_WRITE)));
    struct fake_mr *key = fake_new(sizeof *key);
    pthread_mutex_lock(&fake.lock);

    /* Every access needs an MR of its own device, so a distant NIC cannot touch these bytes. */
    for (const struct fake_gpu_memory *gpu = fake.gpu_memories;
         gpu < fake.gpu_memories + FAKE_GPU_MEMORIES; gpu++)
        CHECK(address + length <= (uintptr_t)gpu->start ||
              address >= (uintptr_t)gpu->start + gpu->bytes ||
              gpu->near >> (fake_device_of(pd->context) - fake.devices) & 1);
    const uint32_t number = ++fake.last_lkey;
    CHECK(number < FAKE_OBJECTS);
    *key = (struct fake_mr){
        {pd->context, pd, (void *)address, length, 0, number, ~number}, access, by_dma_buf};
    fake.mrs[number] = key;
    pthread_mutex_unlock(&fake.lock);
    return &key->mr;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *start, size_t length, uint64_t address,
                             unsigned access)
{
    errno = EFAULT;
    if ((start == fake.gpu && !fake.has_peermem) || fake_refuses("reg_mr"))
        return NULL;
    CHECK(address == (uintptr_t)start);
    return add_mr(pd, address, length, access, false);
}

static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                    uint64_t address, int descriptor, int access)
{
    const bool supported = fake_device_of(pd->context)->has_dma_buf;
    errno = supported ? EBADF : EOPNOTSUPP;
    if (!supported || descriptor != FAKE_DMA_BUF || fake_refuses("reg_dmabuf_mr"))
        return NULL;
    CHECK(offset == 0 && length == fake.gpu_bytes && address == (uintptr_t)fake.gpu);
    return add_mr(pd, address, length, (unsigned)access, true);
}

static int dereg_mr(struct ibv_mr *key)
{
    pthread_mutex_lock(&fake.lock);
    fake.mrs[key->lkey] = NULL;
    pthread_mutex_unlock(&fake.lock);
    return fake_delete(key);
}

static const char *wc_status_str(enum ibv_wc_status status)
{
    return status == IBV_WC_RETRY_EXC_ERR ? "retries exceeded" : "request failed";
}

struct verbs_library fake_library(void)
{
    struct verbs_library library = {
        .get_device_list = get_device_list,
        .free_device_list = free_device_list,
        .open_device = open_device,
        .close_device = close_device,
        .query_device = query_device,
        .query_port = query_port,
        .query_gid = query_gid,
        .get_async_event = get_async_event,
        .ack_async_event = ack_async_event,
        .alloc_pd = alloc_pd,
        .dealloc_pd = dealloc_pd,
        .reg_mr = reg_mr,
        .reg_dmabuf_mr = reg_dmabuf_mr,
        .dereg_mr = dereg_mr,
        .wc_status_str = wc_status_str,
        .sysfs = temp_folder_path(),
    };
    fake_add_queues(&library);
    return library;
}
