/* What NCCL's INFO lines and a run's settings say about the paths that its data took. */
#ifndef MUSTER_TOOLS_READERS_NCCL_INFO_H
#define MUSTER_TOOLS_READERS_NCCL_INFO_H

#include "tools/readers/saved_run.h"

/* Parses a message that begins with "NCCL INFO", and ignores all others. */
void nccl_info_parse_message(struct saved_paths *paths, const char *message);

/* Parses a text that may hold NAME=VALUE words, such as a command line. */
void nccl_info_parse_settings(struct saved_paths *paths, const char *text);

#endif
