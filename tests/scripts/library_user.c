/* A user's program: two ranks all-reduce with the installed header and library alone. */
#include <muster.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

struct rank {
    const muster_id *id;
    int index;
    bool correct;
};

static void *run_rank(void *argument)
{
    struct rank *rank = argument;
    const muster_config config = {
        .size = sizeof config, .rank = rank->index, .ranks = 2, .device = MUSTER_HOST};
    muster_comm *comm = NULL;
    muster_error error;
    if (muster_comm_begin(&comm, rank->id, &config, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
        return NULL;
    }
    int value = rank->index == 0 ? 40 : 2;
    muster_status status = muster_comm_end(comm);
    if (status == MUSTER_OK)
        status = muster_all_reduce(comm, &value, &value, 1, MUSTER_INT32, MUSTER_SUM, NULL, NULL);
    rank->correct = status == MUSTER_OK && value == 42;
    if (!rank->correct)
        fprintf(stderr, "rank %d has %d: %s\n", rank->index, value, muster_comm_error(comm));
    muster_comm_destroy(comm);
    return NULL;
}

int main(void)
{
    muster_id id;
    muster_error error;
    if (muster_id_create(&id, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    struct rank ranks[2] = {{&id, 0, false}, {&id, 1, false}};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_rank, &ranks[1]) != 0)
        return 1;
    run_rank(&ranks[0]);
    pthread_join(thread, NULL);
    return !ranks[0].correct || !ranks[1].correct || strcmp(muster_version(), MUSTER_VERSION) != 0;
}
