/* The files of --out: a verdict as JSON, as JUnit's XML and as a page. */
#ifndef MUSTER_TOOLS_REPORT_OUT_FOLDER_H
#define MUSTER_TOOLS_REPORT_OUT_FOLDER_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "muster.h"

enum { OUT_FILES = 3 };

struct out_file {
    const char *name;
    const char *mark; /* that only this command's file of that name has near its start */
    muster_status (*write)(FILE *stream, const json_t *document, muster_error *error);
};

struct out_folder {
    const char *path;
    const struct out_file *files; /* OUT_FILES of them */
    bool replaces;                /* a file that has its mark */
    bool has_written[OUT_FILES];
};

/* Creates the folder. It is MUSTER_INVALID if it is not writable, or a name in it is taken. */
muster_status out_folder_prepare(const struct out_folder *folder, muster_error *error);

/*
 * Each file appears atomically. A PASS is saved only if all of its files can be, and any other
 * verdict as far as it can be. A second call replaces what the first call has written.
 */
muster_status out_folder_fill(struct out_folder *folder, const json_t *document,
                              muster_error *error);

muster_status out_folder_write_json(FILE *stream, const json_t *document, muster_error *error);

/* Whether both paths exist, and are the same file or folder. */
bool out_folder_is_same(const char *one, const char *other);

#endif
