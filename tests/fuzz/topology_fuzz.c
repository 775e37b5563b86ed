/* NCCL's XML: whatever is accepted must answer every question, and be read back once written. */
#include <stdlib.h>

#include "topology/sources.h"
#include "transport/net/nic/nic.h"

static void require_read_back(const struct topology *topology)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    topology_print(topology, file);
    fclose(file);
    struct topology *again = NULL;
    muster_error error;
    if (topology_parse(&again, "dump", text, size, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n%s", error.text, text);
        abort();
    }
    if (again->gpu_count != topology->gpu_count || again->device_count != topology->device_count)
        abort();
    for (int i = 0; i < again->gpu_count; i++)
        if (gpu_link_count(&again->gpus[i]) != gpu_link_count(&topology->gpus[i]))
            abort();
    free(again);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct topology *topology = NULL;
    if (topology_parse(&topology, "input", (const char *)data, size, NULL) != MUSTER_OK)
        return 0;
    uint64_t ports[TOPOLOGY_MAX_GPUS];
    nic_forecast_ports(topology, NULL, ports);
    require_read_back(topology);
    topology_assume_gpu_model(topology, NULL, NULL);
    topology_describe(topology);
    free(topology);
    return 0;
}
