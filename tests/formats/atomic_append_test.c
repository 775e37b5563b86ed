/* A file with atomic appends never holds half a piece. */
#include "formats/atomic_append.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

/* So many pages that the writer spends most of its time within a write. */
enum { BODY_SIZE = 300001 };

TestSuite(perf_atomic_append, .timeout = 60, .fini = temp_folder_remove);

static int add_piece(struct atomic_append_file *file)
{
    char *text = malloc(BODY_SIZE + 1);
    if (!text)
        abort();
    memset(text, 'a', BODY_SIZE);
    text[BODY_SIZE] = '.';
    return atomic_append_piece(file, (struct append_piece){text, BODY_SIZE + 1, BODY_SIZE});
}

static void kill_while_writing(struct atomic_append_file *file, uint64_t delay_ns)
{
    int ready[2];
    cr_assert_eq(pipe(ready), 0);
    const pid_t writer = fork();
    if (writer == 0) {
        close(ready[1]);
        for (int i = 0; i < 100 && add_piece(file) == 0; i++)
            continue;
        _exit(0);
    }
    close(ready[1]);
    cr_assert(writer > 0 && read(ready[0], &(char){0}, 1) == 0);
    close(ready[0]);
    clock_sleep(delay_ns);
    kill(writer, SIGKILL);
    waitpid(writer, NULL, 0);
}

Test(perf_atomic_append, sigkill_at_any_moment_leaves_whole_pieces_and_one_ending)
{
    for (uint64_t attempt = 0; attempt < 40; attempt++) {
        struct atomic_append_file file;
        cr_assert_eq(atomic_append_create(&file, saved_path("a"), NULL), MUSTER_OK);
        cr_assert_eq(add_piece(&file), 0);
        if (file.shadow < 0)
            cr_skip_test("needs a file system that can swap files");
        kill_while_writing(&file, attempt * 25 * NS_PER_US);
        const char *text = saved_text("a");
        const size_t body = strspn(text, "a");
        cr_assert(body > 0 && body % BODY_SIZE == 0 && strcmp(text + body, ".") == 0,
                  "the file is torn after %zu bytes", body);
        atomic_append_close(&file);
        remove(saved_path("a"));
    }
}
