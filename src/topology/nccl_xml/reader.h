/* The state of reading NCCL's XML, shared by the files that know its elements. */
#ifndef MUSTER_TOPOLOGY_NCCL_XML_READER_H
#define MUSTER_TOPOLOGY_NCCL_XML_READER_H

#include "topology/builder.h"
#include "topology/nccl_xml/xml.h"

enum { MAX_NVLINKS = 64, MAX_HOSTS = 1024 };

/* IN_OTHER is an element that NCCL ignores too, or one of another host. */
enum scope_kind { IN_OTHER, IN_SYSTEM, IN_CPU, IN_PCI, IN_GPU, IN_NIC };

struct xml_scope {
    enum scope_kind kind;
    int node, device;
};

struct xml_reader {
    struct topology *topology;
    struct xml_scope scopes[XML_MAX_DEPTH];
    uint16_t classes[TOPOLOGY_MAX_DEVICES];
    bool described[TOPOLOGY_MAX_DEVICES]; /* by a <gpu> or a <net> */
    int host_count;
    int host; /* of the last <cpu> */
    struct fused_host {
        uint64_t hash;
        int gpus, nvlinks;
    } hosts[MAX_HOSTS];

    /* NVLinks may lead to GPUs that come later in the file. */
    int link_count;
    struct pending_link {
        int device, count;
        int class; /* of its target; 0 if not given */
        char target[BUS_ID_SIZE];
    } links[TOPOLOGY_MAX_GPUS * MAX_NVLINKS];
};

/* `scope` starts as a copy of the enclosing one. */
typedef muster_status element_reader(struct xml_reader *reader, const struct xml_element *element,
                                     struct xml_scope *scope);

element_reader read_pci, read_gpu, read_nvlink, read_c2c, read_nic, read_net;

muster_status reader_too_many(muster_error *error, int most, const char *things);

/* Makes a device of the kind that holds `element`, unless it is known to be of another. */
muster_status set_device_kind(struct xml_reader *reader, const struct xml_element *element,
                              int index, enum pci_kind kind);

/* After the last element. */
muster_status reader_finish_gpus(struct xml_reader *reader, muster_error *error);
muster_status reader_finish_nics(struct xml_reader *reader, muster_error *error);

#endif
