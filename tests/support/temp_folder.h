/* Temporary folders of fixture files. */
#ifndef MUSTER_TESTS_SUPPORT_TEMP_FOLDER_H
#define MUSTER_TESTS_SUPPORT_TEMP_FOLDER_H

#include <dirent.h>

/* Where the folder is made. A program that writes many trees is faster with "/dev/shm". */
extern const char *temp_folder_parent;

/* The test's own folder, which is created on first use. */
const char *temp_folder_path(void);

/* Writes a file at a path below the folder, and creates the folders in between. */
void temp_folder_write(const char *file, const char *text);

/* Requires any open folder to be empty, and closes it. */
void temp_folder_require_empty(DIR *opened);

/* Removes the folder, if there is one. Fits a suite's `.fini`. */
void temp_folder_remove(void);

#endif
