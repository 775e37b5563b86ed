/* The fake libibverbs, with the devices of a fake server. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/fake_doctor_host.h"
#include "tests/transport/net/verbs/fake_verbs.h"

const struct verbs_library *fake_doctor_host_verbs(const struct fake_server *server)
{
    static struct verbs_library library;
    static char sysfs[128];
    memset(fake.devices, 0, sizeof fake.devices);
    fake.device_count = 0;
    fake.last_lkey = fake.last_qp_num = 0; /* or a long campaign would use them up */
    snprintf(sysfs, sizeof sysfs, "%s/sys", temp_folder_path());
    for (int i = 0; i < server->port_count; i++) {
        const struct fake_nic *port = &server->ports[i];
        char address[32];
        if (port->kind == FAKE_ETHERNET || port->device->absent)
            continue;
        snprintf(address, sizeof address, "::ffff:192.0.2.%d", 10 + i);
        struct fake_device *device = port->kind == FAKE_ROCE ? fake_add_roce(port->name, address)
                                                             : fake_add_infiniband(port->name);
        snprintf(device->device.ibdev_path, sizeof device->device.ibdev_path,
                 "%s/class/infiniband/%s", sysfs, port->name);
        device->has_dma_buf = true;
        device->attributes.vendor_id = port->kind == FAKE_EFA ? FAKE_AMAZON : 0x02c9;
        device->ports[0].attributes.state = strtol(port->state, NULL, 10);
        if (port->kind == FAKE_ROCE && port->mtu == 1500)
            device->ports[0].attributes.active_mtu = IBV_MTU_1024;
    }
    library = fake_library();
    library.sysfs = sysfs;
    return &library;
}
