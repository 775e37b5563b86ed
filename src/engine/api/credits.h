/*
 * The last stores of peers on other hosts. A peer returns a credit after this rank's kernel may
 * have ended. Inside a host its mapping keeps the memory alive, but between hosts, over NVLink,
 * memory that its owner has freed may be out of reach.
 */
#ifndef MUSTER_ENGINE_API_CREDITS_H
#define MUSTER_ENGINE_API_CREDITS_H

#include "muster.h"

/*
 * Once the rank's own operations have ended: waits until those peers have returned every credit
 * that they owe. It needs their operations alone, and not that they also destroy their
 * communicators.
 */
muster_status credits_await(muster_comm *comm, muster_error *error);

#endif
