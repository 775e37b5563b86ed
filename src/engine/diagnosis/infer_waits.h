/* Finding whom the ranks of NCCL wait for, which their own records cannot say. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_INFER_WAITS_H
#define MUSTER_ENGINE_DIAGNOSIS_INFER_WAITS_H

#include "engine/diagnosis/diagnosis.h"

/*
 * Rewrites the waits and outages in the snapshots of the profiler plug-in, so that they mean what
 * the engine's mean. A wait stays one for RECORD_ANY_PEER if no other rank is behind. False if
 * there is no memory.
 */
bool infer_waits(struct evidence *evidence);

#endif
