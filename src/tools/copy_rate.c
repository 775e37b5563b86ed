/*
 * copy_rate: how fast a device copies within its own memory, counting bytes read plus bytes
 * written. Ranks that share the device cannot move data faster, so scripts/bench derives its limit
 * from this.
 */
#include <stdio.h>

#include "tools/stopwatch.h"

int main(int argc, char **argv)
{
    int device = 0;
    if (argc != 2 || !stopwatch_read_device(argv[1], &device)) {
        fputs("usage: copy_rate gpu|cpu\n", stderr);
        return 2;
    }
    struct stopwatch watch;
    muster_error error;
    double ns = 0;
    muster_status status = stopwatch_open(&watch, device, STOPWATCH_BYTES, &error);
    if (status == MUSTER_OK)
        status = stopwatch_time(&watch, stopwatch_copy, NULL, &ns, &error);
    stopwatch_close(&watch);
    if (status != MUSTER_OK) {
        fprintf(stderr, "copy_rate: %s\n", error.text);
        return 3;
    }
    printf("%.1f GB/s\n", 2.0 * STOPWATCH_BYTES / ns);
    return 0;
}
