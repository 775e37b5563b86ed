/* Exporting GPU memory for a NIC, as a dma-buf. */
#include <fcntl.h>

#include "common/device/driver_cuda.h"
#include "common/error.h"
#include "transport/proxy/staging.h"

bool staging_has_dma_buf(void)
{
    struct cuda_driver driver;
    return cuda_driver_open(&driver, NULL) == MUSTER_OK &&
           cuda_driver_has(&driver, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
}

muster_status staging_export_dma_buf(void *memory, size_t bytes, int *descriptor,
                                     muster_error *error)
{
    struct cuda_driver driver;
    TRY(cuda_driver_open(&driver, error));
    TRY(cuda_driver_status(
        &driver,
        driver.cuMemGetHandleForAddressRange(descriptor, (uintptr_t)memory, bytes,
                                             CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
        "export GPU memory as a dma-buf", error));
    (void)fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
    return MUSTER_OK;
}
