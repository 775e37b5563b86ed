/* Threads for errands that block. They are started as they are needed, up to a limit. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_THREAD_POOL_H
#define MUSTER_TRANSPORT_NET_CONNECT_THREAD_POOL_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "muster.h"

enum { CREW_MAX_HANDS = 16 };

/* The start of the caller's own structure. */
struct errand {
    STAILQ_ENTRY(errand) link;
};

typedef void crew_work(void *context, struct errand *errand);

struct crew {
    crew_work *work;
    void *context;
    pthread_mutex_t lock;
    pthread_cond_t wanted;
    STAILQ_HEAD(, errand) errands;
    int unfinished;
    bool dismissed;
    int hand_count, most_hands;
    pthread_t hands[CREW_MAX_HANDS];
};

void crew_init(struct crew *crew, int most_hands, crew_work *work, void *context);

/* From any thread. It fails, and leaves the errand with the caller, if it can have no thread. */
muster_status crew_send(struct crew *crew, struct errand *errand, muster_error *error);

/* Returns when every errand has been run. */
void crew_dismiss(struct crew *crew);

#endif
