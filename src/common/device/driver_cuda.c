/* The CUDA driver's own functions, found at run time. */
#include "common/device/driver_cuda.h"

#include <dlfcn.h>
#include <pthread.h>

#include "common/device/cuda_status.h"

#define QUOTED(name) #name

static void *load_driver(void)
{
    return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
}

/* Looked up once, because every operation needs them. Both stay NULL without a driver. */
static pthread_once_t context_calls_found = PTHREAD_ONCE_INIT;
static __typeof__(cuCtxGetCurrent) *get_context;
static __typeof__(cuCtxSetCurrent) *set_context;

static void find_context_calls(void)
{
    void *library = load_driver();
    if (library) {
        get_context = (__typeof__(get_context))dlsym(library, "cuCtxGetCurrent");
        set_context = (__typeof__(set_context))dlsym(library, "cuCtxSetCurrent");
    }
}

void *cuda_driver_save_context(void)
{
    CUcontext context = NULL;
    pthread_once(&context_calls_found, find_context_calls);
    return get_context && get_context(&context) == CUDA_SUCCESS ? context : NULL;
}

void cuda_driver_restore_context(void *context)
{
    if (cuda_driver_save_context() != context)
        (void)set_context(context);
}

muster_status cuda_driver_open(struct cuda_driver *driver, muster_error *error)
{
    TRY(cuda_status(cudaGetDevice(&driver->device), "find the current GPU", error));
    void *library = load_driver();
    if (!library)
        return FAIL(error, MUSTER_DEVICE, "cannot load the NVIDIA driver: %s", dlerror());
    const char *missing = NULL;
#define DRIVER_LOOKUP(name)                                          \
    driver->name = (__typeof__(name) *)dlsym(library, QUOTED(name)); \
    missing = driver->name ? missing : QUOTED(name);
    DRIVER_MULTICAST_FUNCTIONS(DRIVER_LOOKUP)
    driver->has_multicast_calls = !missing;
    missing = NULL;
    DRIVER_FUNCTIONS(DRIVER_LOOKUP)
#undef DRIVER_LOOKUP
    dlclose(library);
    return missing ? FAIL(error, MUSTER_DEVICE, "the NVIDIA driver lacks %s; update it", missing)
                   : MUSTER_OK;
}

muster_status cuda_driver_status(const struct cuda_driver *driver, CUresult result,
                                 const char *action, muster_error *error)
{
    if (result == CUDA_SUCCESS)
        return MUSTER_OK;
    const char *text = NULL;
    driver->cuGetErrorString(result, &text);
    return FAIL(error, result == CUDA_ERROR_OUT_OF_MEMORY ? MUSTER_NO_MEMORY : MUSTER_DEVICE,
                "cannot %s: %s (CUDA error %d)", action, text ? text : "unknown", (int)result);
}

bool cuda_driver_has(const struct cuda_driver *driver, CUdevice_attribute attribute)
{
    int value = 0;
    return driver->cuDeviceGetAttribute(&value, attribute, driver->device) == CUDA_SUCCESS && value;
}

bool cuda_driver_has_vmm(const struct cuda_driver *driver)
{
    return cuda_driver_has(driver, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
           cuda_driver_has(driver, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}
