/* An NVML that can only start, and does that as MOCK_NVML says: mismatch, wedged, or else well. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "topology/probe/nvml.h"

nvml_result nvmlInit_v2(void); /* NOLINT(readability-identifier-naming) */

nvml_result nvmlInit_v2(void)
{
    const char *behaviour = getenv("MOCK_NVML");
    while (behaviour && strcmp(behaviour, "wedged") == 0)
        pause();
    return behaviour && strcmp(behaviour, "mismatch") == 0 ? NVML_VERSION_MISMATCH : NVML_OK;
}
