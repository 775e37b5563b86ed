/* Asking CUDA how the current GPU reaches another. */
#include "transport/p2p/p2p_type.h"

#include <string.h>

#include "common/device/cuda_status.h"
#include "common/device/driver_cuda.h"

/* Ordinals differ between processes, which may see different GPUs. A hidden GPU gives -1. */
static muster_status find_gpu(const struct cuda_driver *driver, const struct device_info *peer,
                              int *found, muster_error *error)
{
    int count = 0;
    TRY(device_cuda.count(&count, error));
    for (*found = count - 1; *found >= 0; --*found) {
        CUuuid uuid;
        TRY(cuda_driver_status(driver, driver->cuDeviceGetUuid_v2(&uuid, *found), "identify a GPU",
                               error));
        if (memcmp(uuid.bytes, peer->uuid, sizeof peer->uuid) == 0)
            break;
    }
    return MUSTER_OK;
}

muster_status p2p_type_query_gpu(const struct device_info *peer, enum p2p_type *p2p_type,
                                 muster_error *error)
{
    struct cuda_driver driver;
    int other = -1;
    TRY(cuda_driver_open(&driver, error));
    TRY(find_gpu(&driver, peer, &other, error));
    if (!cuda_driver_has_vmm(&driver)) {
        *p2p_type = P2P_TYPE_NO_VMM;
    } else if (other < 0) {
        *p2p_type = P2P_TYPE_HIDDEN;
    } else if (other == driver.device) {
        *p2p_type = P2P_TYPE_SAME_GPU;
    } else {
        int access = 0;
        int atomics = 0;
        TRY(cuda_status(cudaDeviceCanAccessPeer(&access, driver.device, other),
                        "ask about peer access", error));

        /* NVLink carries atomics between GPUs, and PCIe does not. */
        if (access)
            TRY(cuda_status(cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported,
                                                      driver.device, other),
                            "ask about peer access", error));
        *p2p_type = !access ? P2P_TYPE_NO_PEER_ACCESS : atomics ? P2P_TYPE_NVLINK : P2P_TYPE_PCIE;
    }
    return MUSTER_OK;
}
