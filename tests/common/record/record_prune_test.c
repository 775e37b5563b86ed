/* Which old flight records a new job removes. */

#include <criterion/criterion.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/host.h"
#include "common/record/record_file.h"
#include "tests/support/temp_folder.h"

TestSuite(record_prune, .timeout = 60, .fini = temp_folder_remove);

struct communicator {
    uint64_t id; /* a higher one is newer */
    int ranks;
    uint64_t first_process;
    bool failed;
    bool last_rank_runs;
};

/* Only the start of each record, which is all that pruning reads. */
static void write_records(struct communicator made)
{
    static struct record_front front;
    for (int rank = 0; rank < made.ranks; rank++) {
        const bool runs = made.last_rank_runs && rank == made.ranks - 1;
        front.head = (struct record_head){
            RECORD_MAGIC,
            RECORD_VERSION,
            record_size(&(struct record_head){.ranks = made.ranks}),
            made.id,
            rank,
            made.ranks,
            .opened_ns = made.id * 1000 + rank,
            .rank_info = {.pid_namespace = host_pid_namespace(),
                          .process = runs ? host_process_hash() : made.first_process + rank,
                          .pid = runs ? getpid() : INT32_MAX}};
        front.failure.at_ns = made.failed && rank == 0;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%d-%d" RECORD_SUFFIX, temp_folder_path(), (int)made.id,
                 rank);
        FILE *file = fopen(path, "wb");
        cr_assert(file && fwrite(&front, 1024, 1, file) == 1 && fclose(file) == 0);
    }
}

static void require_records(int id, size_t expected)
{
    char pattern[PATH_MAX];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/%d-*", temp_folder_path(), id);
    (void)glob(pattern, 0, NULL, &found);
    cr_assert_eq(found.gl_pathc, expected, "communicator %d has %zu records", id, found.gl_pathc);
    globfree(&found);
}

Test(record_prune, a_large_job_is_kept_whole_and_older_ones_go_whole)
{
    write_records((struct communicator){1, 30, 100, .failed = true});
    write_records((struct communicator){2, 80, 200, .failed = true});
    write_records((struct communicator){3, 2, 300, .failed = false});
    record_prune(temp_folder_path());
    require_records(1, 0);
    require_records(2, 80);
    require_records(3, 2);
}

Test(record_prune, the_latest_failure_outlasts_newer_jobs_with_all_its_communicators)
{
    write_records((struct communicator){1, 4, 100, .failed = true});
    write_records((struct communicator){2, 80, 200, .failed = false});
    write_records((struct communicator){3, 8, 272, .failed = true}); /* a split of the one before */
    write_records((struct communicator){4, 4, 400, .failed = false});
    write_records((struct communicator){5, RECORDS_KEPT, 500, .failed = false});
    record_prune(temp_folder_path());
    const size_t expected[] = {0, 80, 8, 0, RECORDS_KEPT};
    for (int id = 1; id <= 5; id++)
        require_records(id, expected[id - 1]);
}

Test(record_prune, a_job_with_one_living_process_keeps_the_records_of_its_dead_ranks)
{
    write_records((struct communicator){1, 4, 100, .last_rank_runs = true});
    write_records((struct communicator){2, RECORDS_KEPT, 200, .failed = true});
    record_prune(temp_folder_path());
    require_records(1, 4);
}

Test(record_prune, later_communicators_of_a_process_do_not_search_the_folder_again)
{
    record_prune(temp_folder_path());
    write_records((struct communicator){1, 4, 100, .failed = false});
    write_records((struct communicator){2, RECORDS_KEPT, 200, .failed = false});
    record_prune(temp_folder_path());
    require_records(1, 4);
}
