/* What a communicator keeps from one operation to the next. */
#ifndef MUSTER_ENGINE_API_DISPATCH_H
#define MUSTER_ENGINE_API_DISPATCH_H

#include "engine/api/method_cache.h"
#include "engine/api/progress.h"

struct dispatch {
    struct method_cache cache;
    struct progress_state progress;
    uint64_t operations; /* submitted so far */
    const char *last_method;
    bool scalars_on_gpu; /* see comm_control_use_gpu_scalars */
    bool fault_injected; /* a fault that is injected only once has been injected */
};

#endif
