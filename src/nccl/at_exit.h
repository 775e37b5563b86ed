/*
 * Many programs exit without destroying their communicators. To the other ranks that would be a
 * death, which fails the operations that they have yet to finish. So a good exit says goodbye.
 */
#ifndef MUSTER_NCCL_AT_EXIT_H
#define MUSTER_NCCL_AT_EXIT_H

/* Call it once a communicator is connected, so that it runs before CUDA's and the engine's ends. */
void at_exit_install(void);

#endif
