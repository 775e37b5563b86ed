/* For tests that need a GPU. */
#include "tests/support/gpu.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#include "common/device/device.h"

void require_gpu(void)
{
    /* Streams that share a hardware queue take turns, and ranks would wait for each other. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);

    const struct device_ops *gpu = NULL;
    muster_error error;
    int count = 0;
    if (device_lookup(0, &gpu, &error) != MUSTER_OK || gpu->count(&count, &error) != MUSTER_OK)
        cr_skip_test("needs a GPU: %s", error.text);
    cr_assert_eq(gpu->select(0, &error), MUSTER_OK, "%s", error.text);
}
