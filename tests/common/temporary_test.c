/* Temporary files are removed when their process has ended, and not before. */
#include "common/temporary.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "formats/atomic_append.h"
#include "tests/support/temp_folder.h"

TestSuite(temporary, .timeout = 30, .fini = temp_folder_remove);

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

Test(temporary, a_folder_stays_while_it_is_locked_and_goes_with_its_files_afterwards)
{
    struct temporary_folder first, second, third;
    cr_assert(temporary_folder_create(&first, temp_folder_path()));
    temp_folder_write(phrase("%s/run.json", strrchr(first.path, '/')).text, "{}");
    cr_assert(temporary_folder_create(&second, temp_folder_path()));
    cr_assert(exists(phrase("%s/run.json", first.path).text));
    close(first.lock);
    cr_assert(temporary_folder_create(&third, temp_folder_path()));
    cr_assert(!exists(first.path) && exists(second.path));
    temporary_folder_remove(&second);
    temporary_folder_remove(&third);
    temp_folder_require_empty(opendir(temp_folder_path()));
}

Test(temporary, other_files_stay_even_behind_a_link_with_a_temporary_name)
{
    struct temporary_folder folder;
    temp_folder_write("muster-backup/kept", "");
    temp_folder_write(".muster-temporary-1", "");
    cr_assert_eq(
        symlink("muster-backup", phrase("%s/.muster-temporary-1.d", temp_folder_path()).text), 0);
    cr_assert(temporary_folder_create(&folder, temp_folder_path()));
    cr_assert(exists(phrase("%s/muster-backup/kept", temp_folder_path()).text));
    cr_assert(!exists(phrase("%s/.muster-temporary-1", temp_folder_path()).text));
    temporary_folder_remove(&folder);
}

Test(temporary, an_appended_file_keeps_its_shadow_beside_another_run)
{
    struct atomic_append_file file, other;
    const muster_error path = phrase("%s/run", temp_folder_path());
    cr_assert_eq(atomic_append_create(&file, path.text, NULL), MUSTER_OK);
    for (int piece = 0; piece < 2; piece++) {
        cr_assert_eq(atomic_append_piece(&file, (struct append_piece){strdup("a."), 2, 1}), 0);
        cr_assert_eq(atomic_append_create(&other, path.text, NULL), MUSTER_OK);
        atomic_append_close(&other);
        cr_assert_eq(exists(file.shadow_name.path), file.shadow >= 0);
    }
    atomic_append_close(&file);
}
