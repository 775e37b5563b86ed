/* Running jobs in rounds. */
#include "nccl/group_job.h"

#include <stdlib.h>

#include "common/threads.h"

/* Whether any job from `list` up to `end` uses the communicator. */
static bool uses_comm(const struct group_job *list, const struct group_job *end,
                      const nccl_comm *comm)
{
    for (; comm && list != end; list = list->next)
        if (list->comms[0] == comm || list->comms[1] == comm)
            return true;
    return false;
}

/* Takes out of the list the jobs that have no earlier job to wait for. */
static struct group_job *next_round(struct group_job **list)
{
    struct group_job *round = NULL, **last = &round;
    for (struct group_job **link = list; *link;) {
        struct group_job *job = *link;
        bool waits = false;
        for (int i = 0; i < 2; i++)
            waits |= uses_comm(round, NULL, job->comms[i]) || uses_comm(*list, job, job->comms[i]);
        if (waits) {
            link = &job->next;
            continue;
        }
        *link = job->next;
        job->next = NULL;
        *last = job;
        last = &job->next;
    }
    return round;
}

static void finish_job(struct group_job *job, const struct group_job *left)
{
    for (int i = 0; i < 2; i++)
        if (job->comms[i] && !uses_comm(left, NULL, job->comms[i]))
            comm_state_release(job->comms[i]);
    free(job);
}

static nccl_result run_rounds(struct group_job *list)
{
    nccl_result first = NCCL_SUCCESS;
    while (list) {
        struct group_job *round = next_round(&list);
        for (struct group_job *job = round; job; job = job->next)
            job->result = job->begin ? job->begin(job) : NCCL_SUCCESS;
        for (struct group_job *job = round; job; job = job->next)
            if (job->result != NCCL_SUCCESS && job->fail_others)
                job->fail_others(job, round);
        while (round) {
            struct group_job *job = round;
            round = round->next;
            if (job->result == NCCL_SUCCESS)
                job->result = job->end(job);
            first = first != NCCL_SUCCESS ? first : job->result;
            finish_job(job, list);
        }
    }
    return first;
}

static void *run_async(void *list)
{
    (void)run_rounds(list);
    return NULL;
}

nccl_result group_job_run_all(struct group_job *list)
{
    bool async = list != NULL;
    for (const struct group_job *job = list; job; job = job->next)
        async &= job->may_run_async;
    for (const struct group_job *job = list; job; job = job->next)
        for (int i = 0; i < 2; i++)
            if (job->comms[i] && !uses_comm(list, job, job->comms[i]))
                comm_state_acquire(job->comms[i], async);
    pthread_t thread;
    if (!async || thread_start(&thread, run_async, list, NULL) != MUSTER_OK)
        return run_rounds(list);
    pthread_detach(thread);
    return NCCL_IN_PROGRESS;
}
