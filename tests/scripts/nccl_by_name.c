/* Opens NCCL by its name, as JAX and vLLM do, and prints the file that has answered. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stdio.h>

int main(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    void *function = library ? dlsym(library, "ncclAllReduce") : NULL;
    Dl_info found;
    if (!function || !dladdr(function, &found)) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    puts(found.dli_fname);
    return 0;
}
