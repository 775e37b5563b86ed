/* The entry point of every benchmark program. */
#include "perf/run/harness.h"

int main(int argc, char **argv)
{
    return harness_main(&(struct invocation){&benchmark, argc, argv, NULL});
}
