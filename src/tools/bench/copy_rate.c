/*
 * copy_rate: how fast a device copies within its own memory, counting bytes read plus bytes
 * written. Ranks that share the device cannot move data faster, so scripts/bench derives its limit
 * from this.
 */
#include <stdio.h>

#include "tools/bench/device_timer.h"

int main(int argc, char **argv)
{
    int device = 0;
    if (argc != 2 || !device_timer_read_device(argv[1], &device)) {
        fputs("usage: copy_rate gpu|cpu\n", stderr);
        return 2;
    }
    struct device_timer timer;
    muster_error error;
    double ns = 0;
    muster_status status = device_timer_open(&timer, device, DEVICE_TIMER_BYTES, &error);
    if (status == MUSTER_OK)
        status = device_timer_time(&timer, device_timer_copy, NULL, &ns, &error);
    device_timer_close(&timer);
    if (status != MUSTER_OK) {
        fprintf(stderr, "copy_rate: %s\n", error.text);
        return 3;
    }
    printf("%.1f GB/s\n", 2.0 * DEVICE_TIMER_BYTES / ns);
    return 0;
}
