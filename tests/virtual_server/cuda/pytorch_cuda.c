/* What PyTorch needs beyond the product, if libvirtual-server.so is preloaded. */
#include <dlfcn.h>
#include <string.h>

#include "tests/virtual_server/cuda/shim.h"

/*
 * PyTorch finds NVML's and the driver's functions by dlsym. CUDA's runtime must still get the real
 * driver. The loader searches the folders of dlopen's caller, so the last call must become a jump.
 */
// NOLINTNEXTLINE(clang-diagnostic-unknown-attributes)
__attribute__((optimize("O2"))) void *dlopen(const char *file, int flags)
{
    static _Thread_local Dl_info caller;
    __typeof__(dlopen) *real = (__typeof__(real))dlsym(RTLD_NEXT, "dlopen");
    const bool found = file && dladdr(__builtin_return_address(0), &caller);
    if (found && ((strcmp(file, "libcuda.so.1") == 0 && strstr(caller.dli_fname, "/libtorch")) ||
                  (strcmp(file, "libnvidia-ml.so.1") == 0 && strstr(caller.dli_fname, "ctypes"))))
        file = "libvirtual-server.so";
    return real(file, flags);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active)
{
    return gpu_of_ordinal(ordinal) < 0 ? CUDA_ERROR_INVALID_DEVICE
                                       : REAL(cuDevicePrimaryCtxGetState)(0, flags, active);
}
