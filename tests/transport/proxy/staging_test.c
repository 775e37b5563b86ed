/* Where the data region goes, and in which order it is set up, with a fake GPU. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/proxy/staging.h"

TestSuite(staging, .timeout = 60);

enum { DATA_BYTES = 100000, PAGE = 64 * KIB };

static struct {
    char calls[256];
    const char *failing; /* the calls that fail */
    int descriptor;
} fake;

static muster_status called(const char *name, muster_error *error)
{
    const size_t used = strlen(fake.calls);
    snprintf(fake.calls + used, sizeof fake.calls - used, "%s%s", used ? " " : "", name);
    return strstr(fake.failing, name) ? FAIL(error, MUSTER_DEVICE, "%s refused", name) : MUSTER_OK;
}

static muster_status allocate(void **memory, size_t bytes, muster_error *error)
{
    TRY(called("allocate", error));
    return device_host.allocate(memory, bytes, error);
}

static void release(void *memory)
{
    if (memory)
        called(fake.descriptor >= 0 && fcntl(fake.descriptor, F_GETFD) >= 0 ? "leak" : "release",
               NULL);
    device_host.release(memory);
}

static muster_status pin(void *memory, size_t bytes, void **on_device, muster_error *error)
{
    TRY(called("pin", error));
    return device_host.pin(memory, bytes, on_device, error);
}

static void unpin(void *memory)
{
    (void)memory;
    called("unpin", NULL);
}

static muster_status export_dma_buf(void *memory, size_t bytes, int *descriptor,
                                    muster_error *error)
{
    cr_expect((uintptr_t)memory % PAGE == 0 && bytes % PAGE == 0 && bytes >= DATA_BYTES);
    TRY(called("export", error));
    *descriptor = fake.descriptor = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return MUSTER_OK;
}

static muster_status reg_mr(void *context, enum net_region_kind kind,
                            const struct net_region *region, muster_error *error)
{
    (void)context;
    memset(region->start, 0, region->bytes);
    return called(kind == REGION_CONTROL ? "ports"
                  : !region->on_gpu      ? "host"
                  : region->dma_buf >= 0 ? "dma-buf"
                                         : "peermem",
                  error);
}

Test(staging, gpu_memory_is_tried_by_dma_buf_then_by_peermem_and_a_fallback_has_its_reason)
{
    static const struct {
        bool direct;
        bool has_dma_buf;
        const char *failing;
        const char *calls;
        const char *reason;
    } cases[] = {
        {false, true, "", "pin ports pin host unpin unpin", ""},
        {true, true, "", "pin ports allocate export dma-buf release unpin", ""},
        {true, false, "", "pin ports allocate peermem release unpin", ""},
        {true, true, "export", "pin ports allocate export peermem release unpin", ""},
        {true, true, "export peermem",
         "pin ports allocate export peermem release pin host unpin unpin",
         "export refused; peermem refused"},
        {true, true, "dma-buf", "pin ports allocate export dma-buf release pin host unpin unpin",
         "dma-buf refused"},
        {true, true, "allocate", "pin ports allocate pin host unpin unpin", "allocate refused"},
        {true, true, "ports", "pin ports unpin", NULL},
        {false, true, "host", "pin ports pin host unpin unpin", NULL},
        {true, true, "pin", "pin", NULL},
    };
    const struct device_ops gpu = {
        .allocate = allocate, .release = release, .pin = pin, .unpin = unpin};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fake.calls[0] = '\0';
        fake.failing = cases[i].failing;
        fake.descriptor = -1;
        struct staging staging = {&gpu, cases[i].has_dma_buf ? export_dma_buf : NULL,
                                  .reg_mr = reg_mr};
        const muster_status status = staging_open(&staging, (uint64_t[]){1000, DATA_BYTES},
                                                  cases[i].direct, &(muster_error){0});
        cr_assert_eq(status == MUSTER_OK, cases[i].reason != NULL, "case %zu", i);
        if (cases[i].reason) {
            cr_expect_str_eq(staging.no_gdr_reason.text, cases[i].reason);
            cr_expect_eq(staging.regions[REGION_DATA].on_gpu, cases[i].direct && !*cases[i].reason);
        }
        staging_close(&staging);
        cr_expect_str_eq(fake.calls, cases[i].calls);
    }
}

Test(staging, a_segment_that_could_not_be_registered_is_never_handed_out)
{
    const struct device_ops gpu = {.release = release, .pin = pin, .unpin = unpin};
    const uint64_t bytes[REGION_COUNT] = {PAGE, PAGE}, most[REGION_COUNT] = {GIB, GIB};
    struct staging staging = {&gpu, .reg_mr = reg_mr};
    struct staging_place place;
    muster_error error;
    fake.failing = "";
    cr_assert_eq(staging_open(&staging, bytes, false, &error), MUSTER_OK);
    cr_assert_eq(staging_take(&staging, bytes, most, &place, &error), MUSTER_OK);
    fake.failing = "host";
    for (int attempt = 0; attempt < 2; attempt++)
        cr_expect_eq(staging_take(&staging, bytes, most, &place, &error), MUSTER_DEVICE);
    staging_close(&staging);
}
