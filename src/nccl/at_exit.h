/*
 * Many programs exit without destroying their communicators. Other ranks would take that for a
 * crash, which fails their unfinished operations. So an exit with status 0 closes them.
 */
#ifndef MUSTER_NCCL_AT_EXIT_H
#define MUSTER_NCCL_AT_EXIT_H

/* Call it once a communicator is connected, to run before the hooks of CUDA and the engine. */
void at_exit_install(void);

#endif
