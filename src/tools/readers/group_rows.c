/* Choosing the slowest group, and putting its figures into the rows. */
#include "tools/readers/group_rows.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/list.h"
#include "tools/readers/reader.h"

static struct saved_group *find_group(struct saved_groups *groups, int number)
{
    const json_t *index = json_object_get(groups->indexes, phrase("%d", number).text);
    return index ? &groups->list[json_integer_value(index)] : NULL;
}

muster_status group_rows_add_members(struct saved_run *run, int group, int ranks, int hosts,
                                     const char *host, muster_error *error)
{
    struct saved_group *known = find_group(&run->groups, group);
    if (known) {
        known->ranks = reader_to_count((double)known->ranks + ranks);
        known->hosts += hosts;
        return MUSTER_OK;
    }
    struct saved_group added = {.number = group, .ranks = ranks, .hosts = hosts};
    READER_COPY(added.host, host);
    struct saved_groups *groups = &run->groups;
    TRY(list_append(&groups->list, &groups->count, &added, sizeof added, error));
    groups->indexes = groups->indexes ? groups->indexes : json_object();
    if (json_object_set_new(groups->indexes, phrase("%d", group).text,
                            json_integer(groups->count - 1)) != 0)
        return FAIL_MEMORY(error, "out of host memory");
    return MUSTER_OK;
}

muster_status group_rows_add(struct saved_run *run, const struct saved_group_row *row,
                             muster_error *error)
{
    TRY(reader_check_figures(run, row->bytes, row->placements, error));
    if (!find_group(&run->groups, row->group))
        TRY(group_rows_add_members(run, row->group, row->ranks, 0, "", error));
    return list_append(&run->groups.rows, &run->groups.row_count, row, sizeof *row, error);
}

/* A file may have only some rows of a group, so groups are compared by way of the table's rows. */
static void add_deficits(struct saved_run *run)
{
    for (int i = 0; i < run->groups.row_count; i++) {
        const struct saved_group_row *row = &run->groups.rows[i];
        struct saved_group *group = find_group(&run->groups, row->group);
        if (row->row >= run->row_count)
            continue;
        group->has_rows = true;
        for (int placement = 0; placement < 2; placement++)
            group->deficit +=
                run->rows[row->row].placements[placement].busbw - row->placements[placement].busbw;
    }
}

static bool are_alike(const struct saved_group *one, const struct saved_group *other)
{
    return one->ranks == other->ranks && one->hosts == other->hosts;
}

/* Returns the slowest of the groups that are like `first`, and marks them all as done. */
static const struct saved_group *take_slowest(struct saved_groups *groups,
                                              struct saved_group *first)
{
    const struct saved_group *slowest = first;
    for (struct saved_group *group = first; group < groups->list + groups->count; group++) {
        if (!group->has_rows || !are_alike(group, first))
            continue;
        slowest = group->deficit > slowest->deficit ? group : slowest;
        group->has_rows = false;
    }
    return slowest;
}

static void note_group(struct saved_run *run, const struct saved_group *group, size_t rows)
{
    const muster_error where =
        *group->host ? phrase(", which begins on %s,", group->host) : phrase("%s", "");
    error_format(&run->group_note, "group %d%s is the slowest%s, and %s", group->number, where.text,
                 group->ranks ? phrase(" of the groups of %d ranks", group->ranks).text : "",
                 rows == run->row_count ? "the figures are its own"
                                        : phrase("the file has its own figures for %zu of %zu rows",
                                                 rows, run->row_count)
                                              .text);
}

static void replace_rows(struct saved_run *run, const struct saved_group *group)
{
    size_t replaced = 0;
    for (int i = 0; i < run->groups.row_count; i++) {
        const struct saved_group_row *row = &run->groups.rows[i];
        if (row->group != group->number || row->row >= run->row_count)
            continue;
        run->rows[row->row].placements[0] = row->placements[0];
        run->rows[row->row].placements[1] = row->placements[1];
        replaced++;
    }
    note_group(run, group, replaced);
}

static muster_status add_run_of_group(struct saved_runs *runs, size_t index,
                                      const struct saved_group *group, muster_error *error)
{
    struct saved_run *added;
    TRY(reader_add_run(runs, &added, error));
    const struct saved_run *run = &runs->list[index];
    *added = *run;
    added->rows = NULL;
    added->row_count = 0;
    added->devices = NULL;
    added->device_count = 0;
    added->host_ranks = json_incref(run->host_ranks);
    added->facts = (struct saved_facts){0};
    added->groups = (struct saved_groups){0};
    added->group_ranks = group->ranks;
    added->group_hosts = group->hosts;
    added->has_uneven_hosts = group->hosts > 0 && group->ranks % group->hosts != 0;
    for (int i = 0; i < run->groups.row_count; i++) {
        const struct saved_group_row *of_group = &run->groups.rows[i];
        if (of_group->group != group->number || of_group->row >= run->row_count)
            continue;
        struct saved_row row = run->rows[of_group->row];
        row.bytes = of_group->bytes;
        row.placements[0] = of_group->placements[0];
        row.placements[1] = of_group->placements[1];
        TRY(reader_add_row(added, &row, error));
    }
    note_group(added, group, added->row_count);
    return MUSTER_OK;
}

static muster_status apply_to_run(struct saved_runs *runs, size_t index, muster_error *error)
{
    add_deficits(&runs->list[index]);
    for (int i = 0; i < runs->list[index].groups.count; i++) {
        struct saved_run *run = &runs->list[index];
        struct saved_group *group = &run->groups.list[i];
        /* A single rank uses no link. */
        if (!group->has_rows || group->ranks == 1)
            continue;
        const struct saved_group *slowest = take_slowest(&run->groups, group);
        if (are_alike(group, run->groups.list))
            replace_rows(run, slowest);
        else
            TRY(add_run_of_group(runs, index, slowest, error));
    }
    return MUSTER_OK;
}

muster_status group_rows_apply(struct saved_runs *runs, muster_error *error)
{
    for (size_t index = 0, count = runs->count; index < count; index++)
        TRY(apply_to_run(runs, index, error));
    return MUSTER_OK;
}
