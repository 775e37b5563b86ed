/*
 * Lets Criterion start under ThreadSanitizer on x86-64.
 *
 * Criterion's sandbox maps its shared memory at 0x200000000000 + 16 MiB * rand_r(), and gives up
 * after ten tries. ThreadSanitizer reserves nearly all of that range, so Criterion, and nobody
 * else, is given numbers that lead to the part left for programs.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_THREAD__) && defined(__x86_64__)

enum { FIRST_FREE = (0x550000000000 - 0x200000000000) >> 24, FREE_PLACES = 1 << 14 };

__attribute__((visibility("default"))) int rand_r(unsigned *seed)
{
    int (*const original)(unsigned *) = (int (*)(unsigned *))dlsym(RTLD_NEXT, "rand_r");
    const int number = original(seed);
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libcriterion"))
        return FIRST_FREE + number % FREE_PLACES;
    return number;
}

/* Criterion ignores how a worker exits after its test, so a race must end it at once. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void)
{
    return "halt_on_error=1:atexit_sleep_ms=0";
}

#endif
