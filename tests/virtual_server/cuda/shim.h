/*
 * CUDA for a virtual server. These files define functions of CUDA's runtime and driver, check the
 * rules that hold between several GPUs, and pass each call on to the one real GPU.
 *
 * A GPU is known by its ordinal only in CUDA's interface. Everything else uses its id, which is the
 * same in all processes.
 */
#ifndef MUSTER_TESTS_VIRTUAL_SERVER_CUDA_SHIM_H
#define MUSTER_TESTS_VIRTUAL_SERVER_CUDA_SHIM_H

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <pthread.h>

#include "tests/virtual_server/profile.h"

/* ---- device_cuda.c */

/* The real function of that name. CUDA's headers may rename it to its current version. */
#define REAL(function) ((__typeof__(function) *)real_function(QUOTED(function)))
#define QUOTED(name) #name
void *real_function(const char *name);

/* Guards all tables. It is never held during a real call, which may wait for a kernel. */
extern pthread_mutex_t shim_lock;

/* Prints which rule a call has broken, and returns `code`. Both APIs number their errors alike. */
int refuse(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Like calloc, but ends the process if it fails. */
void *shim_allocate(size_t bytes);

int current_gpu(void);
int gpu_of_ordinal(int ordinal); /* -1 if there is no such ordinal */
int ordinal_of_gpu(int gpu);     /* -1 if CUDA hides the GPU */
bool peer_access_is_enabled(int gpu, int peer);
bool has_path_in_host(int gpu, int peer);

/* The fault of either GPU, if they differ. */
enum virtual_peer_fault fault_between(int gpu, int peer);

/* ---- memory_cuda.c */

enum range_kind { RANGE_MALLOC, RANGE_IPC, RANGE_MAPPED };

/* Addresses of GPU memory. */
struct range {
    uintptr_t base;
    size_t bytes;
    enum range_kind kind;
    int owner;             /* the GPU that holds the memory; -1 for multicast */
    unsigned granted;      /* a bit for each GPU that has been given access */
    struct handle *handle; /* what is mapped */
    uintptr_t ungranted;   /* an address that was copied here, and that the owner could not use */
};

void range_add(struct range range);
bool range_find(uintptr_t address, struct range *found);
bool range_remove(uintptr_t base, struct range *removed);
void range_grant(uintptr_t base, int gpu);

/* Refuses a kernel's parameter that holds an address which the current GPU may not use. */
int check_addresses(const void *parameter, size_t bytes);

/* ---- handle_cuda.c */

/* Lets another process import a handle for as long as its exporter has it. */
struct token {
    int32_t pid;
    uint64_t key;
};

/* What an importer learns about a handle. */
struct handle_info {
    size_t bytes;
    int owner; /* -1 for a multicast object */
    unsigned long long types;
};

/* Memory from cuMemCreate, or a multicast object. */
struct handle {
    struct handle *next;
    int references;
    uint64_t key;
    struct handle_info info;
    bool from_fabric;
    CUmemGenericAllocationHandle real;
    int object_descriptor; /* of a multicast object's shared state */
};

struct handle *handle_create(struct handle_info info);
struct handle *handle_of(CUmemGenericAllocationHandle number); /* NULL if it is not alive */
void handle_retain(struct handle *handle);
void handle_release(struct handle *handle);
struct token handle_export(const struct handle *handle);
CUresult handle_import(struct token token, struct handle **imported);

/* ---- mapping_cuda.c */

/* CUDA's own choice is a low address, which two small numbers in a parameter can equal. */
#define HIGH_ADDRESS UINT64_C(0x6d0000000000)

/* Maps real memory for the real GPU, at reserved addresses. A `real` of 0 takes new memory. */
CUresult map_real_memory(CUdeviceptr address, size_t bytes, CUmemGenericAllocationHandle real);
CUresult create_real_memory(CUmemGenericAllocationHandle *real, size_t bytes);

/* ---- multicast_cuda.c */

CUresult multicast_reserve(CUdeviceptr *address, size_t bytes);
void multicast_unreserve(CUdeviceptr address, size_t bytes); /* ignores other addresses */
CUresult multicast_map(CUdeviceptr address, const struct handle *object);
void multicast_unmap(CUdeviceptr address);
bool multicast_has_gpu(const struct handle *object, int gpu);

#endif
