/*
 * Handles of memory and of multicast objects, and sharing them between processes.
 *
 * An exported handle is a token, in a file or in the bytes of a fabric handle. The importer shows
 * the token to a thread of the exporter, which answers with a file descriptor.
 */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/threads.h"
#include "tests/virtual_server/cuda/shim.h"

union descriptor_message {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static struct handle *handles;
static pthread_once_t server_started = PTHREAD_ONCE_INIT;
static int server_socket;

static void require(bool succeeded, const char *action)
{
    if (succeeded)
        return;
    fprintf(stderr, "virtual server: cannot %s: %m\n", action);
    _Exit(3);
}

struct handle *handle_create(struct handle_info info)
{
    struct handle *handle = shim_allocate(sizeof *handle);
    *handle = (struct handle){.references = 1, .info = info};
    require(getrandom(&handle->key, sizeof handle->key, 0) > 0, "make a key");
    pthread_mutex_lock(&shim_lock);
    handle->next = handles;
    handles = handle;
    pthread_mutex_unlock(&shim_lock);
    return handle;
}

/* CUDA's number for a handle is its key. */
static struct handle *find(uint64_t key, int more_references)
{
    pthread_mutex_lock(&shim_lock);
    struct handle *handle = handles;
    while (handle && handle->key != key)
        handle = handle->next;
    if (handle)
        handle->references += more_references;
    pthread_mutex_unlock(&shim_lock);
    return handle;
}

struct handle *handle_of(CUmemGenericAllocationHandle number)
{
    return find(number, 0);
}

void handle_retain(struct handle *handle)
{
    find(handle->key, 1);
}

void handle_release(struct handle *handle)
{
    pthread_mutex_lock(&shim_lock);
    const bool last = --handle->references == 0;
    for (struct handle **link = &handles; last && *link; link = &(*link)->next) {
        if (*link == handle) {
            *link = handle->next;
            break;
        }
    }
    pthread_mutex_unlock(&shim_lock);
    if (!last)
        return;
    if (handle->info.owner < 0)
        close(handle->object_descriptor);
    else
        REAL(cuMemRelease)(handle->real);
    free(handle);
}

/* A switch has few multicast objects, so a program that ends normally must have released them. */
__attribute__((destructor)) static void report_unreleased(void)
{
    pthread_mutex_lock(&shim_lock);
    for (const struct handle *handle = handles; handle; handle = handle->next)
        if (handle->info.owner < 0)
            refuse(0, "to end with a multicast object that was not released");
    pthread_mutex_unlock(&shim_lock);
}

static socklen_t address_of(int pid, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           sprintf(address->sun_path + 1, "muster-virtual-server-%d", pid);
}

static void answer(int connection, struct handle *handle)
{
    int descriptor = -1;
    if (handle->info.owner < 0)
        descriptor = dup(handle->object_descriptor);
    else if (REAL(cuMemExportToShareableHandle)(&descriptor, handle->real,
                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0))
        return;
    union descriptor_message control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct iovec data = {&handle->info, sizeof handle->info};
    sendmsg(connection,
            &(struct msghdr){.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control},
            MSG_NOSIGNAL);
    close(descriptor);
}

static void *serve(void *unused)
{
    REAL(cudaSetDevice)(0);
    for (;;) {
        const int connection = accept4(server_socket, NULL, NULL, SOCK_CLOEXEC);
        require(connection >= 0, "accept an importer");
        uint64_t key = 0;
        struct handle *handle = recv(connection, &key, sizeof key, 0) > 0 ? find(key, 1) : NULL;
        if (handle) {
            answer(connection, handle);
            handle_release(handle);
        }
        close(connection);
    }
    return unused;
}

static void start_server(void)
{
    struct sockaddr_un address;
    const socklen_t length = address_of(getpid(), &address);
    server_socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    require(server_socket >= 0 && bind(server_socket, (struct sockaddr *)&address, length) == 0 &&
                listen(server_socket, SOMAXCONN) == 0,
            "listen for importers");
    pthread_t thread;
    require(thread_start(&thread, serve, NULL, NULL) == MUSTER_OK, "start a thread");
}

struct token handle_export(const struct handle *handle)
{
    pthread_once(&server_started, start_server);
    return (struct token){getpid(), handle->key};
}

/* Returns -1 if the exporter has ended, or has released the handle. */
static int ask_exporter(struct token token, struct handle_info *info)
{
    struct sockaddr_un address;
    const socklen_t length = address_of(token.pid, &address);
    const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    require(connection >= 0, "open a socket");
    union descriptor_message control = {0};
    struct iovec data = {info, sizeof *info};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    int descriptor = -1;
    if (connect(connection, (struct sockaddr *)&address, length) == 0 &&
        send(connection, &token.key, sizeof token.key, MSG_NOSIGNAL) > 0 &&
        recvmsg(connection, &message, MSG_CMSG_CLOEXEC) > 0 && CMSG_FIRSTHDR(&message))
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    close(connection);
    return descriptor;
}

CUresult handle_import(struct token token, struct handle **imported)
{
    struct handle_info info = {0};
    const int descriptor = ask_exporter(token, &info);
    if (descriptor < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    CUmemGenericAllocationHandle real = 0;
    if (info.owner >= 0) {
        const CUresult result = REAL(cuMemImportFromShareableHandle)(
            &real, (void *)(uintptr_t)descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        close(descriptor);
        if (result)
            return result;
    }
    *imported = handle_create(info);
    (*imported)->real = real;
    (*imported)->object_descriptor = descriptor;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle number)
{
    struct handle *handle = handle_of(number);
    if (!handle)
        return refuse(CUDA_ERROR_INVALID_VALUE, "to release a handle that does not exist");
    handle_release(handle);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle number,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    const struct handle *handle = handle_of(number);
    if (!handle || flags)
        return refuse(CUDA_ERROR_INVALID_VALUE, "to export a handle that does not exist");
    if (!(handle->info.types & type))
        return CUDA_ERROR_INVALID_VALUE;
    const struct token token = handle_export(handle);
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        memcpy(shareable, &token, sizeof token);
        return CUDA_SUCCESS;
    }
    const int descriptor = memfd_create("virtual-server-token", 0);
    require(descriptor >= 0 && write(descriptor, &token, sizeof token) > 0, "export a handle");
    *(int *)shareable = descriptor;
    return CUDA_SUCCESS;
}

static bool any_gpu_reaches(int owner, bool by_fabric)
{
    bool reaches = owner < 0;
    for (int ordinal = 0; !reaches && ordinal < virtual_host()->gpu_count; ordinal++) {
        const int gpu = gpu_of_ordinal(ordinal);
        reaches = has_path_in_host(gpu, owner) ||
                  (by_fabric && virtual_path(gpu, owner) == VIRTUAL_NVLINK_OTHER_HOST);
    }
    return reaches;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *number, void *shareable,
                                        CUmemAllocationHandleType type)
{
    const bool by_fabric = type == CU_MEM_HANDLE_TYPE_FABRIC;
    struct token token;
    if (by_fabric && !virtual_host()->has_fabric_handles)
        return CUDA_ERROR_NOT_PERMITTED;
    if (by_fabric)
        memcpy(&token, shareable, sizeof token);
    else if (pread((int)(uintptr_t)shareable, &token, sizeof token, 0) != sizeof token)
        return refuse(CUDA_ERROR_INVALID_VALUE, "to import a descriptor that was not exported");
    struct handle *handle = NULL;
    const CUresult result = handle_import(token, &handle);
    if (result)
        return result;
    if (!any_gpu_reaches(handle->info.owner, by_fabric)) {
        handle_release(handle);
        return CUDA_ERROR_INVALID_DEVICE;
    }
    handle->from_fabric = by_fabric;
    *number = handle->key;
    return CUDA_SUCCESS;
}
