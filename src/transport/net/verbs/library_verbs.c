/* libibverbs, found at run time. */
#include "transport/net/verbs/library_verbs.h"

#include <dlfcn.h>
#include <pthread.h>

#include "common/error.h"

/* libibverbs has one state for the process, and sets it up without a lock. */
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;

/*
 * Before Linux 5.12, a fork can separate a process from pages that its NICs still write to.
 * ibv_fork_init hides registered pages from children. That is safe for our pages, which are whole
 * mappings and not from hugetlbfs. The call fails if other code has registered memory already, and
 * then that code has made the choice.
 */
static void prepare_for_forks(void *loaded)
{
    enum { DISABLED = 0 }; /* rdma-core 34 has neither this constant nor the query */
    int (*status)(void) = (int (*)(void))dlsym(loaded, "ibv_is_fork_initialized");
    int (*prepare)(void) = (int (*)(void))dlsym(loaded, "ibv_fork_init");
    pthread_mutex_lock(&fork_lock);
    if (prepare && (!status || status() == DISABLED))
        prepare();
    pthread_mutex_unlock(&fork_lock);
}

muster_status verbs_library_load(struct verbs_library *library, const char *file,
                                 muster_error *error)
{
    void *loaded = dlopen(file, RTLD_NOW | RTLD_NODELETE);
    if (!loaded)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "%s cannot be loaded; RDMA needs the package ibverbs-providers", file);
    const char *missing = NULL;
#define VERBS_LOOKUP(field, symbol)                                \
    library->field = (__typeof__(symbol) *)dlsym(loaded, #symbol); \
    missing = library->field ? missing : #symbol;
    VERBS_FUNCTIONS(VERBS_LOOKUP)
#undef VERBS_LOOKUP
    library->query_ece = (__typeof__(ibv_query_ece) *)dlsym(loaded, "ibv_query_ece");
    library->set_ece = (__typeof__(ibv_set_ece) *)dlsym(loaded, "ibv_set_ece");
    library->sysfs = "/sys";
    if (!missing)
        prepare_for_forks(loaded);
    dlclose(loaded);
    if (missing)
        return FAIL(error, MUSTER_UNSUPPORTED, "%s lacks %s; RDMA needs rdma-core 34 or later",
                    file, missing);
    return MUSTER_OK;
}
