/* The half of GPUDirect that needs no NIC: a real GPU's memory becomes a dma-buf. */
#include <criterion/criterion.h>
#include <unistd.h>

#include "common/sizes.h"
#include "tests/support/gpu.h"
#include "transport/proxy/staging.h"

TestSuite(gpu_staging, .timeout = 60);

static muster_status accept_region(void *context, enum net_region_kind kind,
                                   const struct net_region *region, muster_error *error)
{
    (void)context, (void)kind, (void)region, (void)error;
    return MUSTER_OK;
}

Test(gpu_staging, the_data_region_is_exported_as_a_dma_buf_of_its_own_size)
{
    require_gpu();
    muster_error error;
    cr_assert_eq(device_cuda.select(0, &error), MUSTER_OK, "%s", error.text);
    if (!staging_has_dma_buf())
        cr_skip_test("needs a GPU whose driver exports dma-bufs");
    struct staging staging = {&device_cuda, staging_export_dma_buf, .reg_mr = accept_region};
    cr_assert_eq(staging_open(&staging, (uint64_t[]){MIB, 5 * MIB + 1}, true, &error), MUSTER_OK,
                 "%s", error.text);
    const struct net_region *bulk = &staging.regions[REGION_DATA];
    cr_assert(bulk->on_gpu && bulk->dma_buf >= 0, "%s", staging.no_gdr_reason.text);
    cr_expect_eq(lseek(bulk->dma_buf, 0, SEEK_END), (off_t)bulk->bytes);
    staging_close(&staging);
}
