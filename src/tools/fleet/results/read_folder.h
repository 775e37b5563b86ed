/* Reading every result below a folder. */
#ifndef MUSTER_TOOLS_FLEET_RESULTS_READ_FOLDER_H
#define MUSTER_TOOLS_FLEET_RESULTS_READ_FOLDER_H

#include "tools/judge/fleet_hosts/fleet_result.h"

struct folder_request {
    const char *folder;
    const char *skipped[3]; /* files and folders that may lie in it, and are no results; or NULL */
    const char *out;        /* a folder that may lie in it, and be empty; or NULL */
    const char *collective; /* of logs that leave it open; or NULL */
};

/*
 * A file that cannot be read becomes a RESULT_FLAW. It is MUSTER_INVALID only if the folder gives
 * no other result. Free the results in either case.
 */
muster_status fleet_read_folder(struct fleet_results *results, const struct folder_request *request,
                                muster_error *error);

#endif
