/* The method of a communicator's last collective. */
#include "engine/api/method_cache.h"

void last_choice_renew(struct method_cache *last, const struct methods *methods,
                       struct grounds grounds)
{
    struct work *work = &last->work;
    last->grounds = grounds;
    *work = (struct work){.bytes = grounds.bytes,
                          .root = grounds.root,
                          .operation = grounds.operation,
                          .type = grounds.type,
                          .op = grounds.op};
    if (methods->as_p2p[work->operation]) {
        last->method = last->staged_method = "send";
        return;
    }
    last->method = last->staged_method = select_algorithm(methods, grounds.windows, work);
    if (work->staged.slice_bytes > 0) /* only zero-copy has a second route, and a second name */
        last->method =
            select_algorithm_name(select_algorithm_fastest(methods, grounds.windows, work));
}
