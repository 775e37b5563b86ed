/* The ranks of one communicator that connect in the same process. */
#include "engine/init/siblings.h"

#include <string.h>

#include "common/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, sibling) connecting;

static void pass_failure(const struct sibling *from, const struct sibling *to)
{
    if (from->failed_alone && from != to && memcmp(&from->id, &to->id, sizeof to->id) == 0)
        fate_announce(to->fate, MUSTER_PEER,
                      phrase(REMOTE_ERROR_TAG "%s", from->rank, from->fate->error.text).text);
}

void siblings_add(struct sibling *sibling)
{
    pthread_mutex_lock(&lock);
    for (const struct sibling *other = LIST_FIRST(&connecting); other;
         other = LIST_NEXT(other, link))
        pass_failure(other, sibling);
    LIST_INSERT_HEAD(&connecting, sibling, link);
    pthread_mutex_unlock(&lock);
}

void siblings_tell(struct sibling *failed)
{
    pthread_mutex_lock(&lock);
    failed->failed_alone = true;
    for (const struct sibling *other = LIST_FIRST(&connecting); other;
         other = LIST_NEXT(other, link))
        pass_failure(failed, other);
    pthread_mutex_unlock(&lock);
}

void siblings_remove(struct sibling *sibling)
{
    pthread_mutex_lock(&lock);
    if (sibling->fate)
        LIST_REMOVE(sibling, link);
    sibling->fate = NULL;
    pthread_mutex_unlock(&lock);
}
