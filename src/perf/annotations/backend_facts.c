/* Every rank knows the facts of the whole job and of its own group, so only groups send any. */
#include "perf/annotations/backend_facts.h"

#include "common/error.h"

static struct fact_list *list_of(const struct rank *rank, enum comm_scope scope)
{
    const struct backend *backend = rank->job->backend;
    return rank->session && backend->facts ? backend->facts(rank->session, scope) : NULL;
}

/* Where groups run, the job's communicator carries no data, and NVLS is each group's own. */
static void add_facts_of_job(const struct rank *rank, struct fact_list *found)
{
    struct fact_entry entry;
    for (int i = 0; fact_list_get(list_of(rank, SCOPE_JOB), i, &entry); i++) {
        const struct run_fact *fact = &entry.fact;
        const bool is_of_groups =
            fact->kind == FACT_TRANSPORT || (fact->subkind == FALLBACK_NO_NVLS && !fact->degrades);
        if (rank->job->split.groups == 1 || !is_of_groups)
            fact_list_add_entry(found, &entry);
    }
}

static bool read_fact_of_group(const struct rank *rank, int index, struct fact_entry *entry)
{
    struct fact_entry own;
    if (!fact_list_get(list_of(rank, SCOPE_GROUP), index, &own))
        return false;
    *entry = (struct fact_entry){.fact = own.fact};
    entry->fact.peer = rank_in_job(rank, own.fact.peer);
    for (int group_rank = 0; group_rank < rank->job->group_ranks; group_rank++)
        if (fact_entry_has_rank(&own, group_rank))
            fact_entry_add_rank(entry, rank_in_job(rank, group_rank));
    return true;
}

struct optional_fact {
    bool present;
    struct fact_entry entry;
};

static muster_status collect_from_groups(struct rank *rank, struct fact_list *found)
{
    int own = 0;
    for (struct fact_entry entry; fact_list_get(list_of(rank, SCOPE_GROUP), own, &entry);)
        own++;
    int64_t most = own;
    TRY(rank_all_max(rank, &most));
    for (int index = 0; index < most; index++) {
        struct optional_fact mine = {0};
        mine.present = rank->group_rank == 0 && read_fact_of_group(rank, index, &mine.entry);
        TRY(rank_gather(rank, &mine, sizeof mine));
        const struct optional_fact *all = rank->gathered;
        for (int other = 0; all && other < rank->job->ranks; other++)
            if (all[other].present)
                fact_list_add_entry(found, &all[other].entry);
    }
    return MUSTER_OK;
}

muster_status backend_facts_report(struct rank *rank)
{
    struct job *job = rank->job;
    for (enum comm_scope scope = 0; scope < SCOPES; scope++)
        if (list_of(rank, scope))
            TRY(fact_list_status(list_of(rank, scope), &rank->error));
    struct fact_list found = {0};
    if (rank->index == 0)
        add_facts_of_job(rank, &found);
    const muster_status status =
        job->split.groups > 1 ? collect_from_groups(rank, &found) : MUSTER_OK;
    if (rank->index == 0)
        results_file_facts(job->output.results, &found);
    fact_list_free(&found);
    return status;
}

void backend_facts_after_failure(struct job *job, struct fact_list *found)
{
    pthread_mutex_lock(&job->session_lock);
    for (int local = 0; job->locals && local < job->local_ranks; local++) {
        struct fact_entry entry;
        add_facts_of_job(&job->locals[local], found);
        for (int i = 0; read_fact_of_group(&job->locals[local], i, &entry); i++)
            fact_list_add_entry(found, &entry);
    }
    pthread_mutex_unlock(&job->session_lock);
}
