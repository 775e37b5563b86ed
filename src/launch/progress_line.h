/*
 * The progress line: on stderr, only if that is a terminal, and only once nothing else has appeared
 * there for a second. A process has one terminal, so this state is global. Any thread may call.
 */
#ifndef MUSTER_LAUNCH_PROGRESS_LINE_H
#define MUSTER_LAUNCH_PROGRESS_LINE_H

#include <stdint.h>

/* In the process of rank 0 alone. Without this call or a terminal, no line is drawn. */
void progress_line_start(void);

/* Rows finished so far, of `total`, which is 0 if it is not known. */
void progress_line_set_rows(uint64_t done, uint64_t total);

/*
 * Draws the line if it is due. Call it a few times a second from a thread that measures nothing,
 * with what the process is doing. It skips its turn rather than wait for the terminal.
 */
void progress_line_show(const char *activity);

/* Erases the line for good. */
void progress_line_stop(void);

/* Put these around each line of other output, so that it is not mixed with the progress line. */
void progress_line_pause(int descriptor);
void progress_line_resume(int descriptor);

#endif
