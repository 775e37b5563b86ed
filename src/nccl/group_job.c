/* Running errands in rounds. */
#include "nccl/group_job.h"

#include <stdlib.h>

#include "common/threads.h"

/* Among those from `list` up to `end`. */
static bool concerns(const struct errand *list, const struct errand *end, const nccl_comm *comm)
{
    for (; comm && list != end; list = list->next)
        if (list->comms[0] == comm || list->comms[1] == comm)
            return true;
    return false;
}

/* Takes out of the list those that have no earlier one to wait for. */
static struct errand *next_round(struct errand **list)
{
    struct errand *round = NULL, **last = &round;
    for (struct errand **link = list; *link;) {
        struct errand *errand = *link;
        bool waits = false;
        for (int i = 0; i < 2; i++)
            waits |= concerns(round, NULL, errand->comms[i]) ||
                     concerns(*list, errand, errand->comms[i]);
        if (waits) {
            link = &errand->next;
            continue;
        }
        *link = errand->next;
        errand->next = NULL;
        *last = errand;
        last = &errand->next;
    }
    return round;
}

static void conclude(struct errand *errand, const struct errand *left)
{
    for (int i = 0; i < 2; i++)
        if (errand->comms[i] && !concerns(left, NULL, errand->comms[i]))
            handle_release(errand->comms[i]);
    free(errand);
}

static nccl_result run_rounds(struct errand *list)
{
    nccl_result first = NCCL_SUCCESS;
    while (list) {
        struct errand *round = next_round(&list);
        for (struct errand *errand = round; errand; errand = errand->next)
            errand->result = errand->begin ? errand->begin(errand) : NCCL_SUCCESS;
        for (struct errand *errand = round; errand; errand = errand->next)
            if (errand->result != NCCL_SUCCESS && errand->release_others)
                errand->release_others(errand, round);
        while (round) {
            struct errand *errand = round;
            round = round->next;
            if (errand->result == NCCL_SUCCESS)
                errand->result = errand->end(errand);
            first = first != NCCL_SUCCESS ? first : errand->result;
            conclude(errand, list);
        }
    }
    return first;
}

static void *run_behind(void *list)
{
    (void)run_rounds(list);
    return NULL;
}

nccl_result errands_run(struct errand *list)
{
    bool behind = list != NULL;
    for (const struct errand *errand = list; errand; errand = errand->next)
        behind &= errand->may_run_behind;
    for (const struct errand *errand = list; errand; errand = errand->next)
        for (int i = 0; i < 2; i++)
            if (errand->comms[i] && !concerns(list, errand, errand->comms[i]))
                handle_take(errand->comms[i], behind);
    pthread_t thread;
    if (!behind || thread_start(&thread, run_behind, list, NULL) != MUSTER_OK)
        return run_rounds(list);
    pthread_detach(thread);
    return NCCL_IN_PROGRESS;
}
