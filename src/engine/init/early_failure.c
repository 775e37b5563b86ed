/* Passing an early failure to the other ranks of the same process. */
#include "engine/init/early_failure.h"

#include <string.h>

#include "common/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, early_failure_entry) connecting;

static void pass_failure(const struct early_failure_entry *from,
                         const struct early_failure_entry *to)
{
    if (from->failed_early && from != to && memcmp(&from->id, &to->id, sizeof to->id) == 0)
        async_error_raise_nowait(
            to->async_error, MUSTER_PEER,
            phrase(REMOTE_ERROR_TAG "%s", from->rank, from->async_error->error.text).text);
}

void early_failure_register(struct early_failure_entry *entry, const muster_id *id, int rank,
                            struct async_error *async_error)
{
    *entry = (struct early_failure_entry){*id, rank, .async_error = async_error};
    pthread_mutex_lock(&lock);
    for (const struct early_failure_entry *other = LIST_FIRST(&connecting); other;
         other = LIST_NEXT(other, link))
        pass_failure(other, entry);
    LIST_INSERT_HEAD(&connecting, entry, link);
    pthread_mutex_unlock(&lock);
}

void early_failure_broadcast(struct early_failure_entry *failed)
{
    pthread_mutex_lock(&lock);
    failed->failed_early = true;
    for (const struct early_failure_entry *other = LIST_FIRST(&connecting); other;
         other = LIST_NEXT(other, link))
        pass_failure(failed, other);
    pthread_mutex_unlock(&lock);
}

void early_failure_unregister(struct early_failure_entry *entry)
{
    pthread_mutex_lock(&lock);
    if (entry->async_error)
        LIST_REMOVE(entry, link);
    entry->async_error = NULL;
    pthread_mutex_unlock(&lock);
}
