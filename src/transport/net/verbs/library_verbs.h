/* libibverbs, found at run time so that programs start without it. */
#ifndef MUSTER_TRANSPORT_NET_VERBS_LIBRARY_VERBS_H
#define MUSTER_TRANSPORT_NET_VERBS_LIBRARY_VERBS_H

#include <infiniband/verbs.h>

#include "transport/net/provider.h"

/* Posting and polling are not here: verbs.h reaches them through each device's context. */
#define VERBS_FUNCTIONS(X)                    \
    X(get_device_list, ibv_get_device_list)   \
    X(free_device_list, ibv_free_device_list) \
    X(open_device, ibv_open_device)           \
    X(close_device, ibv_close_device)         \
    X(query_device, ibv_query_device)         \
    X(query_port, ibv_query_port)             \
    X(query_gid, _ibv_query_gid_ex)           \
    X(get_async_event, ibv_get_async_event)   \
    X(ack_async_event, ibv_ack_async_event)   \
    X(alloc_pd, ibv_alloc_pd)                 \
    X(dealloc_pd, ibv_dealloc_pd)             \
    X(reg_mr, ibv_reg_mr_iova2)               \
    X(reg_dmabuf_mr, ibv_reg_dmabuf_mr)       \
    X(dereg_mr, ibv_dereg_mr)                 \
    X(create_cq, ibv_create_cq)               \
    X(destroy_cq, ibv_destroy_cq)             \
    X(create_qp, ibv_create_qp)               \
    X(modify_qp, ibv_modify_qp)               \
    X(destroy_qp, ibv_destroy_qp)             \
    X(wc_status_str, ibv_wc_status_str)

struct verbs_library {
#define VERBS_FIELD(field, symbol) __typeof__(symbol) *(field);
    VERBS_FUNCTIONS(VERBS_FIELD)
#undef VERBS_FIELD
    __typeof__(ibv_query_ece) *query_ece; /* NULL, like set_ece, if the library lacks it */
    __typeof__(ibv_set_ece) *set_ece;
    const char *sysfs;
};

/* The library is never unloaded. */
muster_status verbs_library_load(struct verbs_library *library, const char *file,
                                 muster_error *error);

/* Like net_provider_verbs.open, but with any library. */
muster_status verbs_open(struct net_provider **base, const struct verbs_library *library,
                         const struct local_settings *settings, const struct log *log,
                         muster_error *error);

#endif
