/*
 * Removing the flight records of old jobs. As for muster analyze, a job is all communicators that
 * share processes, and a diagnosis needs all of its records.
 */

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/host.h"
#include "common/list.h"
#include "common/record/record_file.h"

struct found_record {
    char name[48];
    struct record_head head;

    /* A job's newest record holds these fields for the whole job. */
    int count;
    bool failed;
    bool kept;
};

struct found_records {
    struct found_record *items;
    int count;
};

/* False if a record may have been missed, because then its job cannot be removed whole. */
static bool add_record(struct found_records *found, const char *folder, const char *name)
{
    struct found_record record = {0};
    char path[PATH_MAX];
    struct stat info;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (!record_has_suffix(name) || strlen(name) >= sizeof record.name || lstat(path, &info) != 0 ||
        !S_ISREG(info.st_mode) || info.st_uid != geteuid())
        return true;
    struct record_front front;
    const muster_status status = record_read_front(path, &front, NULL);
    if (status != MUSTER_OK)
        return status == MUSTER_INVALID || !error_is_shortage(errno);
    record.head = front.head;
    record.failed =
        record_is_from_nccl(&front.head) ? !front.heartbeat.closed_ns : front.failure.at_ns != 0;
    memcpy(record.name, name, strlen(name));
    return list_append(&found->items, &found->count, &record, sizeof record, NULL) == MUSTER_OK;
}

static int newest_first(const void *a, const void *b)
{
    const struct record_head *one = &((const struct found_record *)a)->head;
    const struct record_head *other = &((const struct found_record *)b)->head;
    return (one->opened_ns < other->opened_ns) - (one->opened_ns > other->opened_ns);
}

static void choose_kept_jobs(struct found_record *records, const int *jobs, int count)
{
    const uint64_t here = host_pid_namespace();
    for (int i = 0; i < count; i++) {
        struct found_record *job = &records[jobs[i]];
        const struct record_rank_info *rank_info = &records[i].head.rank_info;
        job->count++;
        job->failed |= records[i].failed;
        job->kept = job->kept || rank_info->pid_namespace != here ||
                    host_process_state(rank_info->pid, rank_info->process) != PROCESS_GONE;
    }
    int kept_records = 0;
    bool has_failure = false;
    for (struct found_record *job = records; job < records + count; job++) {
        if (job->count == 0 || job->kept)
            continue;
        job->kept = kept_records < RECORDS_KEPT || (job->failed && !has_failure);
        kept_records += job->count;
        has_failure |= job->failed;
    }
}

static void remove_old_jobs(DIR *listing, const struct found_records *found)
{
    struct found_record *records = found->items;
    int *jobs = calloc((size_t)found->count, sizeof *jobs);
    qsort(records, found->count, sizeof *records, newest_first);
    if (jobs && record_group_into_jobs(&records->head, sizeof *records, found->count, jobs, NULL) ==
                    MUSTER_OK) {
        choose_kept_jobs(records, jobs, found->count);
        for (int i = 0; i < found->count; i++)
            if (!records[jobs[i]].kept)
                unlinkat(dirfd(listing), records[i].name, 0);
    }
    free(jobs);
}

void record_prune(const char *folder)
{
    static atomic_int pruned_by;
    DIR *listing = atomic_exchange(&pruned_by, getpid()) == getpid() ? NULL : opendir(folder);
    if (!listing)
        return;
    struct found_records found = {0};
    bool complete = true;
    for (const struct dirent *entry = NULL; complete && (entry = readdir(listing));)
        complete = add_record(&found, folder, entry->d_name);
    if (complete && found.count > RECORDS_KEPT)
        remove_old_jobs(listing, &found);
    free(found.items);
    closedir(listing);
}
