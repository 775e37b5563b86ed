/* Entering a device, on a table of two fake GPUs. */
#include "common/device/device.h"

#include <criterion/criterion.h>

static char contexts[2];
static void *current;
static int selections;

static void *save(void)
{
    return current;
}

static muster_status select_gpu(int device, muster_error *error)
{
    (void)error;
    selections++;
    current = &contexts[device];
    return MUSTER_OK;
}

/* Enters GPU 1 from the context `from`, and returns how often that selected a device. */
static int enter(void *from, void *known)
{
    const struct device_ops ops = {.save = save, .select = select_gpu};
    void *before = &current;
    current = from;
    selections = 0;
    cr_assert_eq(device_enter(&ops, 1, known, &before, NULL), MUSTER_OK);
    cr_assert_eq(before, from);
    cr_assert_eq(current, &contexts[1]);
    return selections;
}

Test(device, is_not_selected_again_while_its_context_is_current)
{
    cr_assert_eq(enter(&contexts[1], &contexts[1]), 0);
}

Test(device, is_selected_from_another_context_or_from_none)
{
    cr_assert_eq(enter(&contexts[0], &contexts[1]), 1);
    cr_assert_eq(enter(NULL, &contexts[1]), 1);
}

Test(device, is_selected_when_its_context_is_unknown)
{
    cr_assert_eq(enter(NULL, NULL), 1);
    cr_assert_eq(enter(&contexts[1], NULL), 1);
}
