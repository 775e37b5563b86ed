/* Threads for errands that block. */
#include "transport/net/connect/thread_pool.h"
#include "common/threads.h"

#include "transport/bootstrap/protocol.h"

void crew_init(struct crew *crew, int most_hands, crew_work *work, void *context)
{
    *crew = (struct crew){.work = work, .context = context, .most_hands = most_hands};
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->wanted, NULL);
    STAILQ_INIT(&crew->errands);
}

static void *run_errands(void *argument)
{
    struct crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    while (!crew->dismissed || !STAILQ_EMPTY(&crew->errands)) {
        struct errand *errand = STAILQ_FIRST(&crew->errands);
        if (!errand) {
            pthread_cond_wait(&crew->wanted, &crew->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&crew->errands, link);
        pthread_mutex_unlock(&crew->lock);
        crew->work(crew->context, errand);
        pthread_mutex_lock(&crew->lock);
        crew->unfinished--;
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

muster_status crew_send(struct crew *crew, struct errand *errand, muster_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&crew->lock);
    if (crew->unfinished >= crew->hand_count && crew->hand_count < crew->most_hands) {
        status = thread_start(&crew->hands[crew->hand_count], run_errands, crew, error);
        crew->hand_count += status == MUSTER_OK;
    }
    if (crew->hand_count > 0) {
        status = MUSTER_OK;
        STAILQ_INSERT_TAIL(&crew->errands, errand, link);
        crew->unfinished++;
        pthread_cond_signal(&crew->wanted);
    }
    pthread_mutex_unlock(&crew->lock);
    return status;
}

void crew_dismiss(struct crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    crew->dismissed = true;
    pthread_cond_broadcast(&crew->wanted);
    pthread_mutex_unlock(&crew->lock);
    for (int i = 0; i < crew->hand_count; i++)
        pthread_join(crew->hands[i], NULL);
    pthread_cond_destroy(&crew->wanted);
    pthread_mutex_destroy(&crew->lock);
}
