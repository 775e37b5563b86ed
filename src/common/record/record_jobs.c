/* Grouping flight records into jobs, with a union-find forest whose roots are the lowest indices.
 */
#include <stdlib.h>

#include "common/error.h"
#include "common/record/record_file.h"

struct keyed_record {
    uint64_t key;
    int index;
};

static int by_key(const void *a, const void *b)
{
    const struct keyed_record *one = a, *other = b;
    return (one->key > other->key) - (one->key < other->key);
}

static int root_of(int *parents, int index)
{
    while (parents[index] != index)
        index = parents[index] = parents[parents[index]];
    return index;
}

static void join_equal_keys(struct keyed_record *keyed, int count, int *parents)
{
    qsort(keyed, (size_t)count, sizeof *keyed, by_key);
    for (int i = 1; i < count; i++) {
        if (keyed[i].key != keyed[i - 1].key)
            continue;
        const int one = root_of(parents, keyed[i].index);
        const int other = root_of(parents, keyed[i - 1].index);
        parents[one > other ? one : other] = one > other ? other : one;
    }
}

muster_status record_group_into_jobs(const struct record_head *heads, size_t stride, int count,
                                     int *jobs, muster_error *error)
{
    struct keyed_record *by_comm = calloc(2 * (size_t)count + 1, sizeof *by_comm);
    if (!by_comm)
        return FAIL_MEMORY(error, "out of memory");
    struct keyed_record *by_process = by_comm + count;
    for (int i = 0; i < count; i++) {
        const struct record_head *head = (const void *)((const char *)heads + (size_t)i * stride);
        by_comm[i] = (struct keyed_record){head->job, i};
        by_process[i] = (struct keyed_record){head->rank_info.process, i};
        jobs[i] = i;
    }
    join_equal_keys(by_comm, count, jobs);
    join_equal_keys(by_process, count, jobs);
    for (int i = 0; i < count; i++)
        jobs[i] = root_of(jobs, i);
    free(by_comm);
    return MUSTER_OK;
}
